"""The shell of an HTML report: one file, light or dark, that may ask for nothing outside itself."""

import html
from base64 import b64encode
from collections.abc import Iterable, Sequence
from hashlib import sha256
from importlib.resources import files
from typing import Any

import msgspec

from autoscaler.reports.text import plain


def escape(text: str) -> str:
    """Text from a cluster, for an element's content or a quoted attribute."""
    return html.escape(plain(text))


def asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text(encoding="utf-8")


def page(title: str, body: str, script: str = "", style: str = "") -> str:
    script = asset("tables.js") + script
    digest = b64encode(sha256(script.encode()).digest()).decode()
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{escape(title)}</title>
<style>
{asset("page.css")}{style}</style>
</head>
<body>
<main>
{body}
</main>
<script>{script}</script>
</body>
</html>
"""


def section(name: str, title: str, *parts: str) -> str:
    return "\n".join([f'<section id="{name}">', f"<h2>{title}</h2>", *parts, "</section>"])


def cell(text: str, style: str = "", order: float | None = None) -> str:
    """`order` is the number that the column sorts by, where that is not the text."""
    attributes = (f' class="{style}"' if style else "") + ("" if order is None else f' data-order="{order}"')
    return f"<td{attributes}>{escape(text)}</td>"


def table(label: str, headings: Sequence[str], rows: Iterable[Iterable[str]], *, sortable: bool = True) -> str:
    """Rows of `cell`s. The page's script makes the headings sort them."""
    head = "".join(f'<th scope="col">{escape(heading)}</th>' for heading in headings)
    body = "\n".join(f"<tr>{''.join(row)}</tr>" for row in rows)
    fixed = "" if sortable else " data-fixed"
    return (
        f'<div class="scroll" tabindex="0" role="region" aria-label="{escape(label)}">'
        f"<table{fixed}><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table></div>"
    )


def table_filter(label: str, column: int | None = None, choices: Iterable[str] = ()) -> str:
    """A search box for the table of the same section, and a choice among the values of one column."""
    options = "".join(f"<option>{escape(choice)}</option>" for choice in choices)
    select = f'<label>Show <select data-column="{column}"><option value="">all</option>{options}</select></label>'
    return (
        f'<div class="controls filter"><input type="search" aria-label="{label}" placeholder="{label}">'
        f"{select if options else ''}<output></output></div>"
    )


def embedded(name: str, value: Any) -> str:
    """Data for a script. With no `<` in it, nothing can end the element early."""
    data = msgspec.json.encode(value).decode().replace("<", "\\u003c")
    return f'<script type="application/json" id="{name}">{data}</script>'
