"""The sizes that a job may be given: what it asks for, within what its kind, its launcher and its batch allow."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from autoscaler.model.status import Log
from autoscaler.workloads.assessment.training import batch_limit
from autoscaler.workloads.findings import Computed, Finding, SetField
from autoscaler.workloads.kind import MOST_PODS
from autoscaler.workloads.launchers.known import LIVE
from autoscaler.workloads.options import PREFIX, JobOptions
from autoscaler.workloads.part import Limit, Part, shared_run


class Bounds(NamedTuple):
    """The sizes that a job may be given and where they come from, or why there are none."""

    sizes: Sequence[int] = ()
    source: str = ""
    warnings: tuple[str, ...] = ()
    finding: Finding | None = None
    ruled: Sequence[int] = ()
    """With the smaller sizes that an enforced rule allows, if there are any."""


def limits_of(part: Part, log: Log) -> list[Limit]:
    """The bounds that a part has of its own: from its kind, its launcher, its batch and its status line."""
    reported = Limit("the sizes in its status line", only=part.sizes_of(log.sizes)) if log.sizes else None
    return [*part.limits, *filter(None, (launcher_limit(part), batch_limit(part, log), reported))]


def launcher_limit(part: Part) -> Limit | None:
    """The range of its launcher, if that has one."""
    run = shared_run(part)
    if run is None or not run.is_elastic or run.launcher is LIVE:
        return None
    launcher = run.launcher
    if launcher.elastic_with in run.flags:
        slots = run.number(launcher.slots) if launcher.slots in run.flags else 1
        if not slots:
            return None
        least, most = run.number(*launcher.least), run.number(*launcher.most)
        low, high = None if least is None else -(-least // slots), None if most is None else most // slots
        source = f"{launcher.name}'s --{launcher.least[0]} and --{launcher.most[0]}"
    else:
        assert run.nodes
        low, high = run.nodes
        source = f"{launcher.name}'s --{launcher.nodes}={run.get(launcher.nodes)}"
    # A launcher counts pods, a master's too. Whether the pods of one replica are in one run does not show, so the
    # range must hold either way.
    width, others = len(part.templates), part.other_pods
    return Limit(source, None if low is None else low - others, None if high is None else (high - others) // width)


def bounds(options: JobOptions, limits: Sequence[Limit], submitted: int) -> Bounds:
    """The sizes that the options ask for, within `limits`. With no stated minimum, none is below `submitted`."""
    low, high = options.min_replicas or 1, options.max_replicas
    if high is not None and low > high:
        return _bad(f"{PREFIX}min-replicas ({low}) is above {PREFIX}max-replicas ({high})")
    if high is None and options.sizes:
        high = options.sizes[-1]
    asked = high
    sources = [] if high is None else ["the jobs rule" if options.from_rule else "annotations"]
    if high is None and not any(limit.is_range and limit.high is not None for limit in limits):
        edit = SetField(("metadata", "annotations", name := f"{PREFIX}max-replicas"), Computed.MOST)
        return Bounds(finding=Finding("no-bounds", "it has no maximum of its own", f"set {name}", (edit,)))

    warnings, narrowing = [], []
    for limit in limits:
        narrowed = limit.only is not None
        if limit.low is not None and limit.low > low:
            low, narrowed = limit.low, True
            if options.min_replicas is not None:
                warnings.append(f"its minimum is {low}, not {options.min_replicas}, because of {limit.source}")
        if limit.high is not None and (high is None or limit.high < high):
            high, narrowed = limit.high, True
            if asked is not None and limit.is_range:
                warnings.append(f"its maximum is {high}, not {asked}, because of {limit.source}")
        if narrowed:
            narrowing.append(limit)
    assert high is not None
    # A later limit may have taken the place of an earlier one, such as the cap on Indexed Jobs.
    sources += [limit.source for limit in narrowing if limit.only is not None or low == limit.low or high == limit.high]
    source = " and ".join(sources)
    if low > high:
        message = f"its minimum ({low}) is above its maximum ({high}), going by {source}"
        return Bounds(
            warnings=(f"{message}; make them agree",), finding=Finding("no-bounds", message, "make them agree")
        )

    sizes: Sequence[int] = range(low + -low % options.step, high + 1, options.step)
    if options.sizes:
        sizes = tuple(size for size in options.sizes if size in sizes)
    if not sizes:
        return _bad(f"{PREFIX}{'sizes' if options.sizes else 'step'} allows no size from {low} to {high}")
    for limit in limits:
        if limit.only is not None and not (sizes := tuple(size for size in limit.only if size in sizes)):
            message = f"no size that it may have from {low} to {high} suits {limit.source}"
            return Bounds(finding=Finding("not-elastic", message, "change that, or its bounds"))
    stated = options.min_replicas is not None or any(limit.states_minimum for limit in limits)
    if not stated and (below := min(bisect_left(sizes, submitted), len(sizes) - 1)):
        sizes, source = sizes[below:], f"{source} and its submitted size"
    return Bounds(sizes, source, tuple(warnings))


def enforced(
    own: Bounds, options: JobOptions, rule: JobOptions, limits: Sequence[Limit], submitted: int, *, resized: bool
) -> Bounds:
    """Its `own` bounds under a rule with `enforce`, where no annotation keeps it from giving back borrowed workers."""
    ruled = bounds(
        options._replace(min_replicas=rule.min_replicas, step=rule.step, sizes=rule.sizes), limits, submitted
    )
    if ruled.finding:
        return own
    if own.finding:
        return ruled._replace(warnings=(f"{own.finding.message}; the enforced jobs rule holds instead",))
    if not (smaller := ruled.sizes[: min(bisect_left(ruled.sizes, own.sizes[0]), MOST_PODS)]):
        return own
    own = own._replace(ruled=(*smaller, *own.sizes[:MOST_PODS]))
    if not resized or (first := bisect_left(smaller, submitted)) == len(smaller):
        return own
    warning = f"its annotations allow no size below {own.sizes[0]}, but its enforced rule lets it return to"
    return own._replace(sizes=own.ruled[first:], warnings=(*own.warnings, f"{warning} {smaller[first]}"))


def _bad(message: str) -> Bounds:
    return Bounds(finding=Finding("bad-annotation", message, ""))
