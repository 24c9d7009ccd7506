"""Reads the manual's sections, tables and examples."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def section(page, heading=None):
    """Up to the next heading of any level. With no heading, the whole page."""
    text = (DOCS / page).read_text()
    return re.split(r"\n#+ ", re.split(rf"(?m)^#+ {re.escape(heading)}\n", text)[1])[0] if heading else text


def rows(page, heading=None):
    """The cells of each table row, without the headers."""
    tables = re.findall(r"(?m)^\| --.*\n((?:\|.*\n)+)", section(page, heading))
    return [re.split(r"(?<!\\)\|", line)[1:-1] for table in tables for line in table.splitlines()]


def quoted(text):
    return re.findall(r"`([^`\n]+)`", text)


def column(page, heading=None, number=0):
    """Every name that is set as code in this column."""
    return {name for row in rows(page, heading) for name in quoted(row[number])}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", section(page), re.S)


def shows(shown, output):
    """`…` stands for any text, and line breaks do not count."""
    pattern = ".*".join(re.escape(" ".join(passage.split())) for passage in shown.split("…"))
    return re.fullmatch(pattern, " ".join(output.split()))
