"""Words and numbers that every format shares."""

import re
from typing import TYPE_CHECKING

from autoscaler.model.times import format_duration

if TYPE_CHECKING:  # `--help` imports this file.
    from autoscaler.model.plan import LastGrowth

# Control characters, those that reorder or break a line, and those that XML or UTF-8 cannot hold.
UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


def plain(text: str) -> str:
    """Text from a cluster, on one line, with anything that a terminal would act on spelled out."""
    return UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def signed(count: int, noun: str) -> str:
    return f"{'−' if count < 0 else '+'}{counted(abs(count), noun)}"


def percent(share: float) -> str:
    """To a tenth. Only nothing reads 0%, and only all reads 100%."""
    tenths = round(share * 1000)
    if 0 < share < 1:
        tenths = min(max(tenths, 1), 999)
    return f"{tenths / 10:g}%"


def short(number: float) -> str:
    """To three digits, for the axis of a chart."""
    number = float(f"{number:.3g}")
    unit, suffix = next(((u, s) for u, s in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if number >= u), (1, ""))
    return f"{number / unit:.3g}{suffix}"


def change(before: object, after: object) -> str:
    return str(after) if before == after else f"{before} → {after}"


def faster(gain: float) -> str:
    return f"{percent(abs(gain))} {'faster' if gain > 0 else 'slower'}" if gain else "no faster"


def growth_outcome(growth: "LastGrowth") -> str:
    said = [change(growth.before, growth.after), "gain not measured" if growth.gain is None else faster(growth.gain)]
    if growth.undone:
        said.append("rolled back")
    if growth.probation_ends:
        said.append(f"on probation until {growth.probation_ends}")
    return ", ".join(said)


def span(seconds: float) -> str:
    """To the minute from an hour up."""
    return format_duration(seconds if seconds < 3600 else round(seconds / 60) * 60)


def times(ratio: float) -> str:
    return f"{ratio:,.2f}×"
