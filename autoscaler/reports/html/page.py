"""Fills the templates. A page extends `templates/page.html`, and builds its sections from `templates/macros.html`."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from itertools import chain, count
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from autoscaler.model.quantity import format_resources
from autoscaler.reports import summary, text


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values) + "\n"


def tick_step(seconds: float) -> int:
    """The least round time that parts an axis of this length into at most eight."""
    short = (*(n * unit for unit in (1, 60) for n in (1, 2, 5, 10, 15, 30)), *(n * 3600 for n in (1, 2, 3, 6, 12)))
    return next(step for step in chain(short, (86400 * 2**n for n in count())) if step * 8 >= seconds)


def _printable(value: Any) -> Any:
    return text.plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _assets(names: list[str]) -> Markup:
    return Markup("".join(files(__package__).joinpath("assets", name).read_text(encoding="utf-8") for name in names))


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_printable,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(summary=summary, change=text.change, counted=text.counted, growth_outcome=text.growth_outcome)
_TEMPLATES.globals.update(span=text.span, times=text.times)
_TEMPLATES.filters.update(
    assets=_assets,
    percent=text.percent,
    short=text.short,
    resources=format_resources,
    sha256=lambda script: Markup(b64encode(sha256(script.encode()).digest()).decode()),
)
