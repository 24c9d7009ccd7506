"""A simulation as a web page, with a timeline of each policy on one shared axis."""

import math
from collections import Counter

from autoscaler.reports import simulation as words
from autoscaler.reports.html.page import render, tick_step
from autoscaler.simulation.results import PolicyResult, Simulation


def simulation_page(simulation: Simulation) -> str:
    results = {policy: {job.name: job for job in result.jobs} for policy, result in simulation.policies.items()}
    arrivals = {job.name: job.submit_s for jobs in results.values() for job in jobs.values()}
    timeline = _Timeline(simulation) if arrivals else None
    return render(
        "simulation.html",
        simulation=simulation,
        words=words,
        results=results,
        arrivals=arrivals,
        timeline=timeline,
    )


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
