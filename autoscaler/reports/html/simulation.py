"""A simulation as a web page, with a timeline of each policy on one shared axis."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import count

from autoscaler.reports.html.page import asset, cell, escape, page, section, table, table_filter
from autoscaler.reports.html.plan import notice
from autoscaler.reports.terminal.simulation import figures, scope, span, times, verdict, warnings
from autoscaler.reports.text import counted
from autoscaler.simulation.results import JobResult, PolicyResult, Simulation

_WIDTH = 1000
"""Of a drawing, in its own units. It is stretched to the page."""
_ROW, _TALLEST = 8, 480
_TICKS = 8
_LEGEND = (
    '<p class="legend muted"><i class="waits"></i>waiting <i class="runs few"></i>few workers '
    '<i class="runs"></i>many workers <span>A row for each job, in order of arrival. Point at one for more.</span></p>'
)


def simulation_page(simulation: Simulation) -> str:
    return page(f"autoscale · {verdict(simulation)}", "\n".join(_parts(simulation)), style=asset("timeline.css"))


def _parts(simulation: Simulation) -> Iterator[str]:
    yield (
        f'<header><p class="brand">autoscale simulate</p><h1>{escape(verdict(simulation))}</h1>'
        f'<p class="muted">{escape(scope(simulation))}</p></header>'
    )
    if found := warnings(simulation):
        yield notice("warn", counted(len(found), "warning"), found)
    rows = (
        [cell(label, "name"), *(cell(value, "figure") for value in values)] for label, *values in figures(simulation)
    )
    yield section("policies", "Policies", table("Policies", ["Figure", *simulation.policies], rows, sortable=False))
    if any(result.jobs for result in simulation.policies.values()):
        timeline = _Timeline(simulation)
        yield section("timeline", "Timeline", _LEGEND, *(timeline.of(*item) for item in simulation.policies.items()))
        yield _jobs(simulation)


class _Timeline:
    def __init__(self, simulation: Simulation) -> None:
        jobs = [job for result in simulation.policies.values() for job in result.jobs]
        self._start = min(job.submit_s for job in jobs)
        self._length = max(max(job.finish_s for job in jobs) - self._start, 1)
        self._largest = max(size for job in jobs for _, size in job.sizes)
        self._gpus, self._background = simulation.gpus, simulation.background_gpus

    def of(self, policy: str, result: PolicyResult) -> str:
        if not result.jobs:
            return ""
        height = min(_ROW * len(result.jobs), _TALLEST)
        bars = "".join(bar for row, job in enumerate(result.jobs) for bar in self._bars(row, job))
        return (
            f'<figure><figcaption><b>{policy}</b> <span class="muted">mean completion '
            f"{span(result.mean_completion_s or 0)}</span></figcaption>"
            f"{self._drawing(f'Jobs under {policy}', len(result.jobs), height, bars)}"
            f"{self._load(policy, result) if self._gpus else ''}{self._axis()}</figure>"
        )

    def _bars(self, row: int, job: JobResult) -> Iterator[str]:
        def bar(start: float, end: float, style: str, what: str) -> str:
            return (
                f'<rect {style} x="{self._x(start):.2f}" y="{row}" width="{self._x(end) - self._x(start):.2f}" '
                f'height=".85"><title>{escape(job.name)}: {what} for {span(end - start)}</title></rect>'
            )

        if job.start_s > job.submit_s:
            yield bar(job.submit_s, job.start_s, 'class="waits"', "waits")
        for start, end, size in job.spans():
            shade = 0.3 + 0.7 * math.log(size) / math.log(max(self._largest, 2))
            yield bar(start, end, f'class="runs" opacity="{shade:.2f}"', counted(size, "worker"))

    def _load(self, policy: str, result: PolicyResult) -> str:
        changes = Counter[float]()
        for job in result.jobs:
            for start, end, size in job.spans():
                changes[start] += size * job.gpu
                changes[end] -= size * job.gpu
        steps = "".join(f"H{self._x(at):.2f}v{-change}" for at, change in sorted(changes.items()) if change)
        area = f'<path class="load" d="M0 {self._gpus}v{-self._background}{steps}H{_WIDTH}V{self._gpus}z"/>'
        label = f"GPUs in use, of {self._gpus:,}"
        return f'<p class="muted">{label}</p>{self._drawing(f"{label}, under {policy}", self._gpus, 48, area)}'

    def _drawing(self, label: str, rows: int, pixels: int, content: str) -> str:
        grid = "".join(f"M{self._x(self._start + tick):.2f} 0V{rows}" for tick in self._ticks())
        return (
            f'<svg role="img" aria-label="{label}" viewBox="0 0 {_WIDTH} {rows}" preserveAspectRatio="none" '
            f'style="height:{pixels}px"><path class="grid" d="{grid}"/>{content}</svg>'
        )

    def _axis(self) -> str:
        labels = (f'<span style="left:{tick / self._length:.2%}">{span(tick)}</span>' for tick in self._ticks())
        return f'<div class="axis muted">{"".join(labels)}</div>'

    def _ticks(self) -> range:
        short = (n * unit for unit in (1, 60) for n in (1, 2, 5, 10, 15, 30))
        steps = (step for some in (short, (3600 * 2**n for n in count())) for step in some)
        return range(0, math.ceil(self._length * 0.97), next(s for s in steps if s * _TICKS >= self._length))

    def _x(self, second: float) -> float:
        return (second - self._start) / self._length * _WIDTH


def _jobs(simulation: Simulation) -> str:
    results = {policy: {job.name: job for job in result.jobs} for policy, result in simulation.policies.items()}
    arrivals = {job.name: job.submit_s for jobs in results.values() for job in jobs.values()}
    first = min(arrivals.values())
    headings = ["Job", "Arrives"]
    for policy in results:
        headings += [f"Time, {policy}"] + (["Against static", "Resizes"] if policy != "static" else [])

    def row(name: str) -> Iterator[str]:
        yield from (cell(name, "name"), cell(span(arrivals[name] - first), "figure", arrivals[name]))
        for policy, jobs in results.items():
            job = jobs.get(name)
            yield cell(span(job.completion), "figure", job.completion) if job else cell("never fits", "muted", 0)
            if policy != "static":
                slowdown, resizes = (job.slowdown or 0, len(job.sizes) - 1) if job else (0, 0)
                yield cell(times(slowdown) if slowdown else "–", "figure" + (" slower" * (slowdown > 1.005)), slowdown)
                yield cell(str(resizes), "figure", resizes)

    rows = map(row, sorted(arrivals, key=arrivals.__getitem__))
    return section("jobs", "Completion time of each job", table_filter("Filter jobs"), table("Jobs", headings, rows))
