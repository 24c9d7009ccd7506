"""A change to a YAML text leaves the rest as it was typed."""

import random

import pytest
import yaml

from autoscaler.check.yaml_text import rewritten
from autoscaler.sources.files.parsed import builtin
from tests.workloads.samples import changed


def after(text, changes):
    return rewritten(text, "f", [changed(builtin(yaml.safe_load(text)), changes)])


@pytest.mark.parametrize(
    ("text", "changes", "expected"),
    [
        ("a: 'x'  # why\nb: 007\n", {"a": "y"}, "a: 'y'  # why\nb: 007\n"),
        ("a:\n    b: é😀 # last\n# of c\nc: 1\n", {"a.d": "2"}, "a:\n    b: é😀 # last\n    d: '2'\n# of c\nc: 1\n"),
        ("a:\nb: {}\n", {"a": {"x": 1}, "b.y": "2:8"}, "a: {x: 1}\nb: {y: '2:8'}\n"),
        ("a:\n  gone:\n  - 1\n  # kept\n  b: 2\n", {"a.gone": None}, "a:\n  # kept\n  b: 2\n"),
        ('a: ["x", "z"] # c\n', {"a": ["w", "x", "y", "z"]}, 'a: [w, "x", y, "z"] # c\n'),
        ("a:\n- x # c\n- z\n- gone\n", {"a": ["w", "x", "y", "z"]}, "a:\n- w\n- x # c\n- y\n- z\n"),
        (
            "a: |  # x\n  x  \\\n    n=2\n\nb: 1\n",
            {"a": "x -f  \\\n  n=3\n"},
            "a: |  # x\n  x -f  \\\n    n=3\n\nb: 1\n",
        ),
        ("a: >-\n  run\n  n=2\n", {"a": "run n=$N"}, "a: >-\n  run\n  n=$N\n"),
        ('a: "say \\"hi\\"\\nn=2"\n', {"a": 'say "hi"\nn=3'}, 'a: "say \\"hi\\"\\nn=3"\n'),
        ("a: &p\n  x: 1\nb: *p\n", {"a.y": 2, "b.y": 2}, "a: &p\n  x: 1\n  y: 2\nb: *p\n"),
        ("a: &p\n  x: 1\nb: *p\n", {"a.x": 2}, "a: &p\n  x: 2\nb: {x: 1}\n"),
        ("a: &p\n  x: 1\nb:\n  <<: *p\n", {"a.y": 2, "b.y": 2}, "a: &p\n  x: 1\n  y: 2\nb:\n  <<: *p\n"),
        ("a: &p\n  x: 1\nb:\n  <<: *p\n", {"b.x": 2}, "a: &p\n  x: 1\nb:\n  <<: *p\n  x: 2\n"),
    ],
)
def test_only_what_differs_is_touched(text, changes, expected):
    assert after(text, changes) == expected


def test_any_change_to_any_style_reads_back():
    chance = random.Random(0)
    scalars = ["a b", "x: y", "--n=2", "it's", 'q "r"', "l1\n  l2\n", "# no", "", "on", 3, None, "[z]"]

    def value(depth):
        if not depth or chance.random() < 0.25:
            return chance.choice(scalars)
        values = [value(depth - 1) for _ in range(chance.randrange(4))]
        return values if chance.random() < 0.5 else dict(zip(chance.sample("abcde", 3), values, strict=False))

    def altered(old):
        if chance.random() < 0.15:
            return value(2)
        if isinstance(old, list):
            return [new for item in old for new in [altered(item), value(1)][: chance.choice((0, 1, 1, 1, 2))]]
        if isinstance(old, dict):
            return {k: altered(v) for k, v in old.items() if chance.random() < 0.85} | {chance.choice("afg"): value(1)}
        return old

    for _ in range(400):
        shared = value(2)
        old = {"x": value(3), "y": shared, "z": [shared]}
        style = {"default_flow_style": chance.choice((None, False)), "default_style": chance.choice((None, None, "|"))}
        text = yaml.safe_dump(old, width=chance.choice((12, 80)), indent=chance.choice((2, 4)), **style)
        if "!!" not in text:
            new = {key: altered(inner) for key, inner in old.items()}
            assert yaml.safe_load(rewritten(text, text, [new])) == new
