"""The plan as a web page."""

from collections.abc import Iterator, Mapping, Sequence

from autoscaler.model.plan import JobPlan, Load, Plan, Waiting
from autoscaler.model.quantity import Resources, format_resources
from autoscaler.reports import summary
from autoscaler.reports.baseline import Difference
from autoscaler.reports.gates import Gate
from autoscaler.reports.html.node_map import node_map
from autoscaler.reports.html.page import asset, cell, escape, page, section, table, table_filter
from autoscaler.reports.report import Report
from autoscaler.reports.text import change, counted, percent

_UNFOLDED = 8


def to_html(report: Report) -> str:
    title = f"autoscale · {report.baseline_verdict or report.verdict}"
    return page(title, "\n".join(_parts(report)), script=asset("plan.js"), style=asset("plan.css"))


def _parts(report: Report) -> Iterator[str]:
    plan = report.plan
    detail = f"{report.verdict if report.baseline_verdict else ''} {summary.scope(plan)}".strip()
    yield (
        f'<header><p class="brand">autoscale</p><h1>{escape(report.baseline_verdict or report.verdict)}</h1>'
        f'<p class="muted">{escape(detail)}</p></header>'
    )
    yield from map(_gate, report.gates)
    if warnings := summary.warnings(plan):
        yield notice("warn", counted(len(warnings), "warning"), warnings)
    if report.differences:
        yield _differences(report.differences)
    yield section("load", "Load", _load(summary.main_loads(plan.load)))
    yield _jobs(plan)
    if plan.waiting:
        yield _waiting(plan.waiting)
    yield node_map(plan)
    if plan.hints:
        yield notice("info", counted(len(plan.hints), "hint"), plan.hints)


def notice(style: str, title: str, items: Sequence[str]) -> str:
    if not items:
        return f'<p class="notice {style}"><b>{escape(title)}</b></p>'
    listed = "".join(f"<li>{escape(item)}</li>" for item in items)
    return (
        f'<details class="notice {style}"{" open" if len(items) <= _UNFOLDED else ""}>'
        f"<summary>{escape(title)}</summary><ul>{listed}</ul></details>"
    )


def _gate(gate: Gate) -> str:
    return notice("bad" if gate.tripped else "good", f"Gate {gate.name} {gate.outcome}", gate.findings)


def _differences(differences: Sequence[Difference]) -> str:
    rows = (
        [
            cell(found.name, "name"),
            cell(found.subject),
            cell(
                found.figures, "figure" + (" shrink" if found.gain < 0 else " grow" if found.gain else ""), found.gain
            ),
            cell(found.message, "why"),
        ]
        for found in differences
    )
    subjects = dict.fromkeys(found.subject for found in differences)
    return section(
        "differences",
        "Against the baseline",
        table_filter("Filter differences", 1, subjects) if len(differences) > _UNFOLDED else "",
        table("Differences", ["Name", "What", "Baseline → plan", "How"], rows),
    )


def _load(loads: Mapping[str, Load]) -> str:
    lines = []
    for name, load in loads.items():
        low, high = sorted(min(share, 1) for share in (load.before, load.after))
        moved = "planned" if load.after > load.before else "freed"
        lines.append(
            f'<div class="load{" over" if load.over else ""}"><span class="name">{escape(name)}</span>'
            f'<span class="bar" aria-hidden="true"><i class="used" style="width:{low:.2%}"></i>'
            f'<i class="{moved}" style="width:{high - low:.2%}"></i><b style="left:{load.max:.2%}"></b></span>'
            f'<span class="figure">{change(percent(load.before), percent(load.after))}</span>'
            f'<span class="muted">{"over its " if load.over else ""}ceiling {percent(load.max)}</span></div>'
        )
    return f'<div class="loads">{"".join(lines)}</div>'


def _jobs(plan: Plan) -> str:
    if not plan.jobs:
        return section("jobs", "Jobs", f"<p>{escape(summary.NO_JOBS)}</p>")
    jobs = summary.changes_first(plan.jobs)
    headings = ["Job", "Kind", "Action", "Size", "Change", "Min–max", "Each worker", "Why"]
    actions = dict.fromkeys(job.action for job in jobs)
    return section("jobs", "Jobs", table_filter("Filter jobs", 2, actions), table("Jobs", headings, map(_job, jobs)))


def _job(job: JobPlan) -> list[str]:
    gain = job.target - job.current
    return [
        cell(str(job.key), "name"),
        cell(job.kind),
        f'<td><span class="badge {escape(job.action)}">{escape(job.action)}</span></td>',
        cell(change(job.current, job.target), "figure", job.target),
        cell(f"{gain:+}".replace("-", "−") if gain else "", f"figure {escape(job.action)}", gain),
        cell(summary.bounds(job), "figure", job.max or 0),
        _requests(job.requests),
        f'<td class="why">{escape(job.message)} <code>{escape(job.reason)}</code></td>',
    ]


def _requests(amounts: Resources) -> str:
    parts = format_resources(amounts).split(", ") if amounts else []
    return '<td class="muted">' + ", ".join(f'<span class="figure">{escape(part)}</span>' for part in parts) + "</td>"


def _waiting(waiting: Sequence[Waiting]) -> str:
    rows = (
        [
            cell(f"{pods.namespace}/{pods.name}", "name"),
            cell(f"{pods.count:,}", "figure", pods.count),
            cell(summary.WAITING_STATUS[pods.status], "figure stuck" if summary.is_stuck(pods) else "figure"),
            _requests(pods.requests),
            cell(pods.message, "why"),
        ]
        for pods in summary.stuck_first(waiting)
    )
    return section(
        "waiting",
        "Waiting pods",
        table_filter("Filter waiting pods") if len(waiting) > _UNFOLDED else "",
        table("Waiting pods", ["Name", "Pods", "Outcome", "Each pod", "Why"], rows),
    )
