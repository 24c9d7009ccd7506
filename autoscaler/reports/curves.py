"""What a simulation of a recording assumed, in words and figures."""

from collections.abc import Iterator

from autoscaler.model.reasons import listed
from autoscaler.planning.policies.curve import DEFAULT_EXPONENT
from autoscaler.reports.text import percent
from autoscaler.simulation.recorded.comparison import Curves

HEADING = "If twice the workers are"


def sentence(curves: Curves) -> str:
    known = ", ".join(f"{len(names):,} {source}" for source, names in curves.jobs.items() if names)
    said = f"Speed curves: {known.replace('fixed', 'not needed')}."
    if not (assumed := curves.jobs["assumed"]):
        return f"{said} None was assumed."
    return (
        f"{said} Twice the workers are assumed to be {_gain(DEFAULT_EXPONENT)} for {listed(assumed)}, "
        f"which had {percent(curves.assumed_share)} of the recorded use. "
        "Mean completion time against static, with that and with a worse and a better curve:"
    )


def rows(curves: Curves) -> Iterator[list[str]]:
    for assumption in curves.assumptions:
        ratios = assumption.completion_vs_static.values()
        yield [_gain(assumption.exponent), *("–" if ratio is None else f"{ratio:,.2f}×" for ratio in ratios)]


def _gain(exponent: float) -> str:
    return f"{2**exponent - 1:.0%} faster"
