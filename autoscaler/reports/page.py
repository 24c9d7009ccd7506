"""Makes a self-contained web page from the templates in `pages/`, each of which extends `page.html`."""

import math
from base64 import b64encode
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from itertools import chain, count
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from autoscaler.model.times import format_time
from autoscaler.reports import text

_DAY = 86400
_SHORT_STEPS = (*(n * unit for unit in (1, 60) for n in (1, 2, 5, 10, 15, 30)), *(n * 3600 for n in (1, 2, 3, 6, 12)))


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values) + "\n"


@dataclass(frozen=True)
class TimeAxis:
    """The time that a page's charts span. Each is `width` of its own units wide, and is stretched to the page."""

    start: float
    length: float
    width: int
    by_the_clock: bool
    """Whether a tick shows the time of day in UTC, or else how long after the start it is."""

    def x(self, time: float) -> float:
        return round((time - self.start) / self.length * self.width, 2)

    def ticks(self) -> list[tuple[float, str]]:
        """Where each is, and its label. There are at most eight, at round times and clear of the ends."""
        steps = chain(_SHORT_STEPS, (_DAY * 2**n for n in count()))
        step = next(step for step in steps if step * 8 >= self.length)
        zero = 0 if self.by_the_clock else self.start
        first, end = self.start - zero + 0.02 * self.length, self.start - zero + 0.97 * self.length
        times = range(math.ceil(first / step) * step, math.ceil(end), step)
        return [(self.x(zero + time), self._label(time, step)) for time in times]

    def _label(self, time: int, step: int) -> str:
        if not self.by_the_clock:
            return text.span(time)
        date, _, clock = format_time(time).partition("T")
        return clock[: 8 if step < 60 else 5] if time % _DAY else date


def _printable(value: Any) -> Any:
    return text.plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _assets(names: list[str]) -> Markup:
    return Markup("".join(files(__package__).joinpath("pages", name).read_text(encoding="utf-8") for name in names))


_TEMPLATES = Environment(
    loader=PackageLoader(__package__, "pages"),
    autoescape=True,
    finalize=_printable,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(change=text.change, counted=text.counted, growth_outcome=text.growth_outcome)
_TEMPLATES.globals.update(span=text.span)
_TEMPLATES.filters.update(
    assets=_assets,
    percent=text.percent,
    short=text.short,
    sha256=lambda script: Markup(b64encode(sha256(script.encode()).digest()).decode()),
)
