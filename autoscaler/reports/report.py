"""A plan with what was asked about it: the one value from which every format is made."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import asdict

from autoscaler.model.plan import Plan
from autoscaler.reports.baseline import Difference, compare
from autoscaler.reports.gates import Gate, judge
from autoscaler.reports.summary import verdict
from autoscaler.reports.text import counted


@dataclass(frozen=True)
class Report:
    """A plan, its differences from a baseline, the gates that judged it, and whether it was applied."""

    plan: Plan
    differences: list[Difference] | None = None
    """None without a baseline."""
    gates: list[Gate] = field(default_factory=list)
    applied: bool = False

    @property
    def tripped(self) -> list[Gate]:
        return [gate for gate in self.gates if gate.tripped]

    @property
    def verdict(self) -> str:
        return verdict(self.plan, self.applied)

    @property
    def baseline_verdict(self) -> str:
        """Empty without a baseline."""
        if not self.differences:
            return "" if self.differences is None else "Nothing differs from the baseline."
        jobs = [found for found in self.differences if found.subject == "job"]
        gains = [found.gain for found in jobs]
        parts = []
        for verb, moves in (("lose", [-g for g in gains if g < 0]), ("gain", [g for g in gains if g > 0])):
            if moves:
                parts.append(
                    f"{counted(len(moves), 'job')} {verb}{'s' * (len(moves) == 1)} {counted(sum(moves), 'worker')}"
                )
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
        return data


def review(plan: Plan, gates: Iterable[str] = (), baseline: Plan | None = None, applied: bool = False) -> Report:
    return Report(plan, None if baseline is None else compare(baseline, plan), judge(gates, plan, baseline), applied)
