"""Numbers in words, and text from a cluster made safe to show. `--help` imports this, so it must stay light."""

import re
from typing import TYPE_CHECKING

from autoscaler.model.times import format_duration

if TYPE_CHECKING:
    from autoscaler.model.plan import LastGrowth

# Control characters, those that reorder or break a line, and those that XML or UTF-8 cannot hold.
UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)
_MARKUP = re.compile(r"[\\`*_\[\]|~$!]|%(?=[\w\"])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# Forges find mentions, references, links and emoji after they parse escapes, so only an unseen character stops them.
_LINKED = re.compile(r"@|#|\bwww(?=\.)|\bGH-|:(?=//|[\w+-]+:)(?!\d\d:\d\d)", re.IGNORECASE)
UNSEEN = "&#8288;"
_LONGEST_IN_MARKDOWN = 500


def plain(text: str) -> str:
    """Text from a cluster, on one line, with anything that a terminal would act on spelled out."""
    return UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def markdown(text: str) -> str:
    """The same for Markdown, to be shown as it is. It must not begin a line."""
    text = plain(text)
    if len(text) > _LONGEST_IN_MARKDOWN:
        text = text[:_LONGEST_IN_MARKDOWN] + "…"
    text = _LINKED.sub("\\g<0>\0", text).translate(_ENTITIES)
    return _MARKUP.sub(r"\\\g<0>", text).replace("\0", UNSEEN)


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
