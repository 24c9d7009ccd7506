"""Markdown for a pull-request comment or a step summary: the verdict first, and the detail folded."""

import re
from collections.abc import Iterable, Iterator, Sequence

from autoscaler.model.plan import JobPlan
from autoscaler.model.quantity import format_resources
from autoscaler.reports.report import Report
from autoscaler.reports.sections import queues, reserves, summary, teams
from autoscaler.reports.text import change, counted, percent, plain

# Bytes for each part's rows. Together, with every gate, they leave 4,000 for headings under GitHub's limit of 65,536.
_ROOM = {
    "gate": 1200,
    "differences": 10_000,
    "changes": 13_000,
    "commands": 3500,
    "load": 2500,
    "waiting": 6000,
    "rest": 6500,
    "teams": 2500,
    "queues": 1500,
    "pauses": 1000,
    "reserves": 1500,
    "notes": 4000,
}
_LONGEST = 500
"""Characters of one name or message."""
_OPEN_ROWS = 15
"""The most warnings, changes or differences that are shown unfolded."""

_MARKUP = re.compile(r"[\\`*_\[\]|~$!]|%(?=[\w\"])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# Forges find mentions, references, links and emoji after they parse escapes, so only an unseen character stops them.
_LINKED = re.compile(r"@|#|\bwww(?=\.)|\bGH-|:(?=//|[\w+-]+:)(?!\d\d:\d\d)", re.IGNORECASE)
_UNSEEN = "&#8288;"


def escape(text: str) -> str:
    """Text from a cluster, to be shown as it is. It must not begin a line."""
    text = plain(text)
    if len(text) > _LONGEST:
        text = text[:_LONGEST] + "…"
    text = _LINKED.sub("\\g<0>\0", text).translate(_ENTITIES)
    return _MARKUP.sub(r"\\\g<0>", text).replace("\0", _UNSEEN)


def to_markdown(report: Report) -> str:
    return "\n\n".join(block for block in _blocks(report) if block) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    plan = report.plan
    mark = "❌ " if report.tripped else "✅ " if report.gates else ""
    if pauses := summary.pauses(plan):
        yield "**⏸️ PAUSED**\n\n" + _list(pauses, _ROOM["pauses"])
    yield f"### {mark}autoscale · {report.verdicts[0]}"
    yield " ".join([*report.verdicts[1:], escape(summary.scope(plan))])
    for gate in report.gates:
        yield f"**Gate `{gate.name}` {gate.outcome}**"
        yield _list(gate.findings, _ROOM["gate"])

    # A typo that leaves a job out of the plan would otherwise pass review under a green mark.
    if warnings := summary.warnings(plan):
        texts = _list(warnings, _ROOM["notes"] // 2)
        yield _folded(f"⚠️ {counted(len(warnings), 'warning')}", texts, len(warnings) <= _OPEN_ROWS)

    if differences := report.differences:
        rows = ([found.label, found.figures, found.message] for found in differences)
        table = _table(["Differs", "Baseline → plan", "How"], rows, len(differences), _ROOM["differences"])
        yield _folded(counted(len(differences), "difference"), table, len(differences) <= _OPEN_ROWS)

    jobs = summary.changes_first(plan.jobs)
    changes = [job for job in jobs if job.target != job.current]
    if changes:
        unfolded = differences is None and len(changes) <= _OPEN_ROWS
        yield _folded(f"{counted(len(changes), 'job')} resized", _jobs(changes, _ROOM["changes"]), unfolded)
    if rest := [job for job in jobs if job.target == job.current]:
        yield _folded(f"{counted(len(rest), 'job')} not resized", _jobs(rest, _ROOM["rest"]))
    if not jobs:
        yield report.no_jobs
    if commands := report.commands:
        # Each line begins with `kubectl`, so none can end the block.
        lines = _within(map(plain, commands), len(commands), _ROOM["commands"]).partition("\n\n")
        yield f"{summary.TO_OPT_IN}\n\n```sh\n{lines[0]}\n```{lines[1]}{lines[2]}"

    if shares := teams.rows(plan.teams):
        table = _table(teams.HEADINGS, shares, len(shares), _ROOM["teams"])
        yield _folded(counted(len({row[0] for row in shares}), "team"), table)

    if kept := reserves.rows(plan.reserves):
        yield _folded(counted(len(kept), "reserve"), _table(reserves.HEADINGS, kept, len(kept), _ROOM["reserves"]))

    if quotas := queues.rows(plan.queues):
        table = _table(queues.HEADINGS, quotas, len(quotas), _ROOM["queues"])
        yield _folded(counted(len(plan.queues), "queue"), table)

    if waiting := summary.stuck_first(plan.waiting):
        rows = (
            [
                f"{w.namespace}/{w.name}",
                str(w.count),
                format_resources(w.requests),
                summary.WAITING_STATUS[w.status],
                w.message,
            ]
            for w in waiting
        )
        table = _table(["Waiting", "Pods", "Each", "Outcome", "Why"], rows, len(waiting), _ROOM["waiting"])
        stuck = sum(pods.count for pods in waiting if summary.is_stuck(pods))
        title = counted(sum(pods.count for pods in waiting), "waiting pod")
        yield _folded(title + (f", {stuck:,} with no room" if stuck else ""), table)

    loads = summary.main_loads(plan.load)
    rows = (
        [name, percent(load.before), percent(load.after) + (" (over)" if load.over else ""), percent(load.max)]
        for name, load in loads.items()
    )
    title = "Load, over a ceiling" if any(load.over for load in loads.values()) else "Load"
    yield _folded(title, _table(["Resource", "Before", "After", "Ceiling"], rows, len(loads), _ROOM["load"]))

    if plan.hints:
        yield _folded(counted(len(plan.hints), "hint"), _list(plan.hints, _ROOM["notes"] // 2), not jobs)


def _jobs(jobs: Sequence[JobPlan], room: int) -> str:
    gpus = summary.has_gpus(jobs)
    rows = (
        [
            *(str(job.key), job.kind, job.action, change(job.current, job.target)),
            *[summary.gpus(job)] * gpus,
            *(summary.bounds(job), summary.why(job)),
        ]
        for job in jobs
    )
    return _table(["Job", "Kind", "Action", "Workers", *["GPUs"] * gpus, "Min–max", "Why"], rows, len(jobs), room)


def _folded(title: str, body: str, unfolded: bool = False) -> str:
    return f"<details{' open' if unfolded else ''}><summary>{title}</summary>\n\n{body}\n\n</details>"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]], count: int, room: int) -> str:
    lines = (f"| {' | '.join(map(escape, row))} |" for row in rows)
    return f"| {' | '.join(headings)} |\n|{' --- |' * len(headings)}\n{_within(lines, count, room)}"


def _list(texts: Sequence[str], room: int) -> str:
    # At the start of an item, the likes of `1.` and `-` would open a block.
    lines = (f"- {'' if text[:1].isalpha() else _UNSEEN}{escape(text)}" for text in texts)
    return _within(lines, len(texts), room)


def _within(lines: Iterable[str], count: int, room: int) -> str:
    kept: list[str] = []
    for line in lines:
        room -= len(line.encode()) + 1
        if room < 0:
            kept.append(f"\n… and {count - len(kept):,} more, which `-o html` and `-o json` list.")
            break
        kept.append(line)
    return "\n".join(kept)
