"""The progress lines that are known, as data. The config's `patterns` are further ones of the same form."""

import re
import zlib
from typing import NamedTuple

from autoscaler.model.settings import SpeedSettings


class LineFormat(NamedTuple):
    """A kind of line. Its groups are those of a `LogPattern`, or for a bar: count, length, clock, rate and unit."""

    name: str
    pattern: re.Pattern[str]
    per: str = "job"
    """A bar that is not `per` GPU gives the percent of its length that is done in an hour."""


_NUMBER = r"\d[\d,]{0,30}(?:\.\d{1,30})?(?:[eE][-+]?\d{1,2})?"
_BAR = r"\d{1,3}%\|[^|]{0,300}\| *"
_RATE = r" \[(?P<clock>[\d:]{4,12})<[^,]{1,15}, *(?P<rate>\d{1,9}\.\d+)(?P<unit>it/s|s/it)"
_SHARE = r"(?P<step>\d{1,15})/(?P<total>\d{1,15})"
_LIGHTNING_BAR = re.compile(rf"Epoch (?P<epoch>\d{{1,9}}): +{_BAR}(?P<count>\d{{1,15}})/(?P<length>\d{{1,15}}){_RATE}")
_TRAINER_BAR = re.compile(rf"^ *{_BAR}(?P<count>(?P<step>\d{{1,15}}))/(?P<length>(?P<total>\d{{1,15}})){_RATE}")

LIGHTNING_BATCHES = LineFormat("lightning", _LIGHTNING_BAR, "gpu")
"""Only for a job whose stored speeds are in this unit."""
TRAINER_TOKENS = LineFormat(
    "hugging-face-tokens", re.compile(rf"\{{'loss': .{{0,400}}?'num_input_tokens_seen': '?(?P<work>{_NUMBER})")
)
TRAINER_RUN = LineFormat("hugging-face-run", _TRAINER_BAR)
TRAINER_STEPS = LineFormat("hugging-face", _TRAINER_BAR, "gpu")
"""For a run whose `epoch` is its share done. Its dataset may be a stream, of which more GPUs read more in a step."""
TRAINER_EPOCH = LineFormat("hugging-face-log", re.compile(rf"\{{'loss': .{{0,400}}?'epoch': '?(?P<work>{_NUMBER})"))

KNOWN = (
    LineFormat(
        "megatron",
        re.compile(
            rf"iteration +(?P<step>\d+)/ *(?P<total>\d+) \|.{{0,120}}?elapsed time per iteration \(ms\): "
            rf"(?P<milliseconds>{_NUMBER})(?:.{{0,300}}?global batch size: +(?P<batch>\d+))?"
        ),
    ),
    LineFormat(
        "deepspeed", re.compile(rf"RunningAvgSamplesPerSec=[^,]{{1,40}}, CurrSamplesPerSec=(?P<speed>{_NUMBER})")
    ),
    LineFormat(
        "torchtitan", re.compile(rf"(?<!validate )step: +\d+ +loss: .{{0,150}}?\btps: (?P<speed>{_NUMBER})"), "gpu"
    ),
    LineFormat("lightning-epoch", _LIGHTNING_BAR),
    LIGHTNING_BATCHES,
    TRAINER_TOKENS,
    TRAINER_RUN,
    TRAINER_STEPS,
    TRAINER_EPOCH,
    # Nothing shows what its step is, so it gives no speed. Bars with these names are of some part of the work.
    LineFormat(
        "tqdm",
        re.compile(
            rf"^(?!(?i:.{{0,40}}?(?:epoch|eval|valid|test|sanity|predict|load|fetch|map|filter|sav|writ|generat|token)"
            rf"[^|]{{0,60}}%\|)).{{0,80}}?{_BAR}{_SHARE} \[(?P<clock>[\d:]{{4,12}})?"
        ),
    ),
)


def line_formats(settings: SpeedSettings) -> tuple[LineFormat, ...]:
    """In the order in which they are tried. A pattern that is changed gets a new name, for its unit may be new."""
    own = (
        LineFormat(f"pattern-{zlib.crc32(repr(given).encode()):08x}", re.compile(given.pattern), given.per)
        for given in settings.patterns
    )
    return (*own, *KNOWN) if settings.logs else ()
