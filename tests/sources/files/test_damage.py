"""However a file is damaged, the command gives a plan or a message that names the file, and never a traceback."""

import gzip
import json
import random
from pathlib import Path

import pytest
from click.testing import CliRunner

from autoscaler.cli import main
from tests.sources.samples import as_json, as_yaml, save

SNAPSHOT = json.loads((Path(__file__).parents[1] / "snapshot/version-1.json").read_bytes())
SEEDS = range(400)
VALUES = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    1e308,
    "",
    "x",
    "1e99",
    "-1",
    "\0",
    "List",
    "Pod",
    [],
    [[]],
    [1],
    {},
    {"a": {}},
]
SPLINTERS = [
    *(b"\0", b"\xff", b"\n", b"\t", b'"', b"'", b"{", b"}", b"[", b"]", b":", b",", b"\n---\n", b"- ", b"? ", b"|"),
    *(b"&a ", b"*a ", b"<<: ", b"!!int ", b"%TAG ", b"\\ud800", b"\\u0000", b"9" * 5000, b"1e999", b"0x", b"NaN"),
]


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


def damaged(seed: int) -> bytes:
    chance, tree = random.Random(seed), json.loads(json.dumps(SNAPSHOT))
    in_values = chance.random() < 0.6
    for _ in range(chance.randint(1, 2) if in_values else 0):
        parent, key = chance.choice(list(places(tree)) or [(tree, "items")])
        if chance.random() < 0.15 and key != "items":
            del parent[key]
        else:
            parent[key] = json.loads(json.dumps(chance.choice(VALUES)))
    text = chance.choice([as_json, as_yaml])(tree)
    data = text.encode(chance.choice(["utf-8"] * 9 + ["utf-16"]))
    data = bytearray(gzip.compress(data, mtime=0) if chance.random() < 0.1 else data)
    for _ in range(0 if in_values else chance.randint(1, 2)):
        start = chance.randrange(len(data) + 1)
        end = start + chance.choice([0, 0, 1, 1, 40, len(data)])
        data[start:end] = chance.choice([b"", data[start:end] * 2, chance.choice(SPLINTERS), chance.choice(SPLINTERS)])
    return bytes(data)


@pytest.mark.parametrize("flag", ["--snapshot", "--with"])
def test_damage_never_shows_a_traceback(tmp_path, flag):
    source = [] if flag == "--snapshot" else ["--snapshot", str(save(tmp_path / "whole", as_json(SNAPSHOT)))]
    statuses = set()
    for seed in SEEDS[flag == "--with" :: 2]:
        path = str(save(tmp_path / "damaged", damaged(seed)))
        result = CliRunner().invoke(main, ["plan", "-o", "json", *source, flag, path])
        statuses.add(result.exit_code)
        if result.exit_code == 0:
            assert json.loads(result.stdout)["nodes"], seed
        else:
            assert result.exit_code == 2, (seed, result.exception)
            assert path in result.stderr and not result.stdout, seed
    assert statuses == {0, 2}
