"""Makes a self-contained web page from the templates in `pages/`, each of which extends `page.html`."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from itertools import chain, count
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from autoscaler.reports import text


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values) + "\n"


def tick_step(seconds: float) -> int:
    """The least round time that parts an axis of this length into at most eight."""
    short = (*(n * unit for unit in (1, 60) for n in (1, 2, 5, 10, 15, 30)), *(n * 3600 for n in (1, 2, 3, 6, 12)))
    return next(step for step in chain(short, (86400 * 2**n for n in count())) if step * 8 >= seconds)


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
