import re
from typing import Literal

import msgspec
import pytest

from autoscaler.model.settings import Duration
from autoscaler.sources.config.notations import PARSERS
from autoscaler.sources.config.reader import read


class Inner(msgspec.Struct):
    settle_time: Duration
    weight: int = 1
    by: Literal["namespace", "label"] = "namespace"


class Outer(msgspec.Struct):
    one: Inner | None = None
    named: dict[str, Inner] = {}
    listed: tuple[Inner, ...] = ()


def test_a_nested_setting_needs_only_its_declaration():
    given = {"one": {"settleTime": "1m"}, "named": {"a": {"settle-time": "2s"}}, "listed": [{"settle_time": 0}]}
    assert read(Outer, given, PARSERS) == Outer(Inner(60), {"a": Inner(2)}, (Inner(0),))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"one": {"wieght": 1}}, "one: unknown key 'wieght'; did you mean 'weight'?"),
        ({"named": {"a": {"settle_time": 5}}}, "named: a: settle_time: 5 has no unit"),
        ({"listed": [{}]}, "listed: entry 1: it needs settle_time"),
        ({"one": {"settle_time": 0, "by": "lable"}}, "one: by: unknown value 'lable'; did you mean 'label'?"),
        ({"one": {"settle_time": 0, "weight": "x"}}, "one: weight: 'x' is not a whole number"),
    ],
)
def test_a_mistake_in_one_names_its_place(given, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(Outer, given, PARSERS)
