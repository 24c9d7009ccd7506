"""`report` as a table, as Markdown and as CSV."""

import csv
import io
from collections.abc import Iterator

from rich.console import RenderableType

from autoscaler.recording.report import GainReport, JobGains
from autoscaler.reports.gains import words
from autoscaler.reports.markdown import escape
from autoscaler.reports.terminal.console import Labelled, Rows, left_out, sections, styled
from autoscaler.reports.terminal.plan import notes
from autoscaler.reports.text import counted, plain

_MOST_ROWS, _MOST_GAPS, _MOST_IN_MARKDOWN = 20, 5, 100


def gains_table(report: GainReport, everything: bool = False) -> RenderableType:
    def lines(table: words.Table) -> Iterator[RenderableType]:
        first = table.title if table.title.startswith("Waits") else table.headings[0]
        rows = Rows(*map(str.upper, (first, *table.headings[1:])), right=range(1, len(table.headings)))
        for row in table.rows[: None if everything else _MOST_ROWS]:
            rows.add(row)
        yield rows
        count = len(report.jobs if table.title == "Jobs" else table.rows)
        if not everything and count > _MOST_ROWS:
            yield left_out(counted(count - _MOST_ROWS, f"more {table.headings[0].lower()}"))

    advice = words.advice(report)
    return sections(
        [styled(words.scope(report), "dim")],
        *map(lines, words.tables(report, wide=False, most=None if everything else _MOST_ROWS)),
        [styled(words.legend(words.columns(report)), "dim")] if report.jobs else [],
        notes("Gap", "yellow", words.gaps(report), None if everything else _MOST_GAPS),
        [styled(words.verdict(report), "bold"), *([Labelled("Hint: ", advice, "cyan")] if advice else [])],
    )


def gains_markdown(report: GainReport, everything: bool = False) -> str:
    most = None if everything else _MOST_IN_MARKDOWN
    blocks = [f"### {words.verdict(report)}", f"{words.scope(report)} {words.advice(report)}".strip()]
    gaps = words.gaps(report)
    blocks += ["\n".join(f"- Gap: {gap}." for gap in gaps[:most]), _rest(len(gaps), most)]
    for table in words.tables(report):
        rows = [table.headings, ["---"] * len(table.headings), *([*map(escape, row)] for row in table.rows[:most])]
        body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        blocks += [f"#### {table.title}", body, _rest(len(table.rows), most)]
    return "\n\n".join(filter(None, [*blocks, words.legend(words.columns(report))])) + "\n"


def _rest(count: int, most: int | None) -> str:
    return f"… and {count - most:,} more, which `--all` lists." if most and count > most else ""


def gains_csv(report: GainReport) -> str:
    """A row for each team and then for each job, with the fields of the JSON."""
    fields, text = JobGains.__struct_fields__, io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("type", *fields))
    for kind, rows in (("team", report.teams), ("job", report.jobs)):
        writer.writerows((kind, *(_cell(getattr(row, field, None)) for field in fields)) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + plain(value)
