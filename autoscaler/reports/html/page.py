"""Fills the templates. A page extends `templates/page.html`, and builds its sections from `templates/macros.html`."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from autoscaler.model.quantity import format_resources
from autoscaler.reports import text
from autoscaler.reports.sections import summary


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values) + "\n"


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
_TEMPLATES.filters.update(
    assets=_assets,
    percent=text.percent,
    short=text.short,
    resources=format_resources,
    sha256=lambda script: Markup(b64encode(sha256(script.encode()).digest()).decode()),
)
