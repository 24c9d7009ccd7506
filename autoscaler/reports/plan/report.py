"""A plan with its baseline, gates and headlines: the one value from which every format of `plan` is made."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import asdict

from autoscaler.explain.opting_in import OptIn
from autoscaler.model.plan import Plan
from autoscaler.reports.plan.baseline import Difference, compare
from autoscaler.reports.plan.gates import Gate, judge
from autoscaler.reports.plan.summary import NO_JOBS, NONE_ELASTIC, is_stuck
from autoscaler.reports.text import counted, signed


@dataclass(frozen=True)
class Report:
    """A plan, its differences from a baseline, the gates that judged it, and whether it was applied."""

    plan: Plan
    differences: list[Difference] | None = None
    """None without a baseline."""
    gates: list[Gate] = field(default_factory=list)
    applied: bool = False
    opt_in: OptIn | None = None
    """None without `--assume-opted-in`."""

    @property
    def tripped(self) -> list[Gate]:
        return [gate for gate in self.gates if gate.tripped]

    @property
    def headline(self) -> str:
        return _headline(self.plan, self.applied)

    @property
    def opt_in_headline(self) -> str:
        """Empty without `--assume-opted-in`."""
        if self.opt_in is None:
            return ""
        other, jobs = "other " * bool(self.plan.jobs), self.opt_in.jobs
        if not jobs:
            return f"No {other}job trains on GPUs or looks elastic, so none was assumed to have opted in."
        if count := sum(not job.skipped for job in jobs):
            outcome = _outcome(self.opt_in.workers, self.opt_in.gpus)
            said = [f"Opted in, the {counted(count, 'job')} that look{'s' * (count == 1)} elastic would {outcome}."]
        else:
            said = ["No job would be resized by opting in alone."]
        if cured := sum(job.skipped and job.workers_after_fix is not None for job in jobs):
            outcome = _outcome(sum(j.workers_after_fix or 0 for j in jobs), sum(j.gpus_after_fix or 0 for j in jobs))
            more = counted(cured, "more job" if count else "job")
            # A cluster keeps no commands, so a script that hides its launcher is counted too.
            said.append(f"`autoscale check --fix` would make up to {more} resizable, and all would then {outcome}.")
        if rest := len(jobs) - count - cured:
            said.append(f"{counted(rest, 'job')} would be skipped even then.")
        return " ".join(said)

    @property
    def headlines(self) -> list[str]:
        """The one that answers what was asked comes first."""
        return [text for text in (self.baseline_headline, self.opt_in_headline, self.headline) if text]

    @property
    def no_jobs(self) -> str:
        """What stands in place of an empty table of jobs."""
        return NO_JOBS if self.opt_in is None else NONE_ELASTIC

    @property
    def commands(self) -> list[str]:
        return self.opt_in.commands if self.opt_in else []

    @property
    def baseline_headline(self) -> str:
        """Empty without a baseline."""
        if not self.differences:
            return "" if self.differences is None else "Nothing differs from the baseline."
        jobs = [found for found in self.differences if found.subject == "job"]
        parts = []
        for verb, moves in (("lose", [d for d in jobs if d.gain < 0]), ("gain", [d for d in jobs if d.gain > 0])):
            if moves:
                amounts = counted(sum(abs(found.gain) for found in moves), "worker")
                if gpus := sum(found.gpus for found in moves):
                    amounts += f" ({signed(gpus, 'GPU')})"
                parts.append(f"{counted(len(moves), 'job')} {verb}{'s' * (len(moves) == 1)} {amounts}")
        for word, count in (
            ("added", sum(d.baseline is None for d in jobs)),
            ("removed", sum(d.plan is None for d in jobs)),
        ):
            if count:
                parts.append(f"{counted(count, 'job')} {word}")
        said = ", ".join(parts) or f"the same sizes, with {counted(len(self.differences), 'other difference')}"
        return f"Against the baseline: {said}."

    def as_data(self) -> dict[str, Any]:
        """For JSON and YAML: the plan's own fields, so that the result can serve as a baseline in its turn."""
        data = asdict(self.plan)
        if self.differences is not None:
            data["differences"] = self.differences
        if self.gates:
            data["gates"] = self.gates
        if self.opt_in is not None:
            data["opt_in"] = self.opt_in
        return data


def review(plan: Plan, gates: Iterable[str] = (), baseline: Plan | None = None, applied: bool = False) -> Report:
    """Compares the plan with any baseline, and has these gates judge it."""
    return Report(plan, None if baseline is None else compare(baseline, plan), judge(gates, plan, baseline), applied)


def _headline(plan: Plan, applied: bool = False) -> str:
    """Such as `Plan: 2 to grow (+12 workers, +96 GPUs), 3 unchanged.`"""
    jobs = Counter[str](job.action for job in plan.jobs)
    parts = []
    for action, done in (("grow", "grown"), ("shrink", "shrunk")):
        if moved := [job for job in plan.jobs if job.action == action]:
            amounts = signed(sum(job.target - job.current for job in moved), "worker")
            if gpus := sum(job.gpus.target - job.gpus.current for job in moved):
                amounts += f", {signed(gpus, 'GPU')}"
            parts.append(f"{len(moved):,} {done if applied else f'to {action}'} ({amounts})")
    parts = parts or ["no changes"]
    parts += [
        f"{jobs[action]:,} {word}" for action, word in (("hold", "unchanged"), ("skip", "skipped")) if jobs[action]
    ]
    clauses = [", ".join(parts)]
    if stuck := sum(pods.count for pods in plan.waiting if is_stuck(pods)):
        clauses.append(f"no room for {counted(stuck, 'waiting pod')}")
    if any(load.over for load in plan.load.values()):
        clauses.append("load ends over a ceiling")
    return f"{'Applied' if applied else 'Plan'}: {'; '.join(clauses)}."


def _outcome(workers: int, gpus: int) -> str:
    amounts = f"{counted(abs(gpus), 'GPU')} ({signed(workers, 'worker')})" if gpus else counted(abs(workers), "worker")
    return f"{'gain' if (gpus or workers) > 0 else 'give up'} {amounts}" if gpus or workers else "gain nothing now"
