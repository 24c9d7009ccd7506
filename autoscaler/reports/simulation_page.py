"""A simulation as a web page, with a timeline of each policy on one shared axis."""

import math
from collections import Counter
from itertools import chain

from autoscaler.reports import simulation as words
from autoscaler.reports.page import render, tick_step
from autoscaler.reports.table import Cell, Table
from autoscaler.reports.text import span, times
from autoscaler.simulation.results import PolicyResult, Simulation


def simulation_page(simulation: Simulation) -> str:
    timeline = _Timeline(simulation) if any(result.jobs for result in simulation.policies.values()) else None
    return render("simulation.html", simulation=simulation, words=words, jobs=_job_table(simulation), timeline=timeline)


def _job_table(simulation: Simulation) -> Table:
    """Each job's completion time under each policy, in order of arrival."""
    results = {policy: {job.name: job for job in result.jobs} for policy, result in simulation.policies.items()}
    arrivals = {job.name: job.submit_s for jobs in results.values() for job in jobs.values()}
    headings = ([f"Time, {policy}", *["Against static", "Resizes"] * (policy != "static")] for policy in results)
    table, start = Table("Job", "Arrives", *chain.from_iterable(headings)), min(arrivals.values(), default=0)
    for name in sorted(arrivals, key=arrivals.__getitem__):
        cells = [Cell(span(arrivals[name] - start), order=arrivals[name])]
        for policy, jobs in results.items():
            job = jobs.get(name)
            cells.append(Cell(span(job.completion), order=job.completion) if job else Cell("never fits", "dim", 0))
            if policy != "static":
                slowdown, resizes = (job.slowdown or 0, len(job.sizes) - 1) if job else (0, 0)
                cells.append(Cell(times(slowdown) if slowdown else "–", "red" * (slowdown > 1.005), slowdown))
                cells.append(Cell(str(resizes), order=resizes))
        table.add(name, *cells)
    return table


class _Timeline:
    """The scales that the drawings of all policies share: of time, and of a job's size."""

    width = 1000
    """Of a drawing, in its own units. It is stretched to the page."""

    def __init__(self, simulation: Simulation) -> None:
        jobs = [job for result in simulation.policies.values() for job in result.jobs]
        self.start = min(job.submit_s for job in jobs)
        self.length = max(max(job.finish_s for job in jobs) - self.start, 1)
        self._largest = max(size for job in jobs for _, size in job.sizes)

    def x(self, second: float) -> float:
        return (second - self.start) / self.length * self.width

    def shade(self, size: int) -> float:
        return 0.3 + 0.7 * math.log(size) / math.log(max(self._largest, 2))

    def ticks(self) -> range:
        return range(0, math.ceil(self.length * 0.97), tick_step(self.length))

    def gpu_steps(self, result: PolicyResult) -> str:
        """The GPUs in use, as the steps of an SVG path."""
        changes = Counter[float]()
        for job in result.jobs:
            for start, end, size in job.spans():
                changes[start] += size * job.gpu
                changes[end] -= size * job.gpu
        return "".join(f"H{self.x(at):.2f}v{-change}" for at, change in sorted(changes.items()) if change)
