"""What a simulation of a recording assumed, in words and figures. A trace assumes nothing, and gets none."""

from autoscaler.model.reasons import listed
from autoscaler.reports.text import percent
from autoscaler.simulation.recorded.comparison import RecordedSimulation
from autoscaler.simulation.results import Simulation
from autoscaler.speed.curve import DEFAULT_EXPONENT

HEADING = "If twice the workers are"


def sentence(simulation: Simulation) -> str:
    if not isinstance(simulation, RecordedSimulation):
        return ""
    curves = simulation.curves
    known = ", ".join(f"{len(names):,} {source}" for source, names in curves.jobs.items() if names)
    said = f"Speed curves: {known.replace('fixed', 'not needed')}."
    if not (assumed := curves.jobs["assumed"]):
        return f"{said} None was assumed."
    return (
        f"{said} Twice the workers are assumed to be {_gain(DEFAULT_EXPONENT)} for {listed(assumed)}, "
        f"which had {percent(curves.assumed_share)} of the recorded use. "
        "Mean completion time against static, with that and with a worse and a better curve:"
    )


def rows(simulation: Simulation) -> list[list[str]]:
    assumptions = simulation.curves.assumptions if isinstance(simulation, RecordedSimulation) else []
    return [
        [_gain(each.exponent), *("–" if r is None else f"{r:,.2f}×" for r in each.completion_vs_static.values())]
        for each in assumptions
    ]


def _gain(exponent: float) -> str:
    return f"{2**exponent - 1:.0%} faster"
