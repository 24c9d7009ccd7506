"""The sizes that a job may be given: what it asks for, within what its kind and its launcher allow."""

from collections.abc import Sequence
from typing import NamedTuple

from autoscaler.model.reasons import Reason
from autoscaler.workloads.annotations.options import PREFIX, JobOptions
from autoscaler.workloads.part import Limit


class Bounds(NamedTuple):
    """The sizes that a job may be given and where they come from, or why there are none."""

    sizes: Sequence[int] = ()
    source: str = ""
    warnings: tuple[str, ...] = ()
    skip: Reason | None = None


def bounds(options: JobOptions, limits: Sequence[Limit]) -> Bounds:
    low, high = options.min_replicas or 1, options.max_replicas
    if high is not None and low > high:
        return _bad(f"{PREFIX}min-replicas ({low}) is above {PREFIX}max-replicas ({high})")
    if high is None and options.sizes:
        high = options.sizes[-1]
    asked = high
    sources = [] if high is None else ["the jobs rule" if options.from_rule else "annotations"]
    if high is None and not any(limit.is_range and limit.high is not None for limit in limits):
        return Bounds(skip=Reason("no-bounds", f"it has no maximum of its own; set {PREFIX}max-replicas"))

    warnings = []
    for limit in limits:
        narrowed = False
        if limit.low is not None and limit.low > low:
            low, narrowed = limit.low, True
            if options.min_replicas is not None:
                warnings.append(f"its minimum is {low}, not {options.min_replicas}, because of {limit.source}")
        if limit.high is not None and (high is None or limit.high < high):
            high, narrowed = limit.high, True
            if asked is not None and limit.is_range:
                warnings.append(f"its maximum is {high}, not {asked}, because of {limit.source}")
        if narrowed:
            sources.append(limit.source)
    assert high is not None
    source = " and ".join(sources)
    if low > high:
        message = f"its minimum ({low}) is above its maximum ({high}), going by {source}; make them agree"
        return Bounds(skip=Reason("no-bounds", message), warnings=(message,))

    sizes: Sequence[int] = range(low + -low % options.step, high + 1, options.step)
    if options.sizes:
        sizes = tuple(size for size in options.sizes if size in sizes)
    if not sizes:
        return _bad(f"{PREFIX}{'sizes' if options.sizes else 'step'} allows no size from {low} to {high}")
    return Bounds(sizes, source, tuple(warnings))


def _bad(message: str) -> Bounds:
    return Bounds(warnings=(message,), skip=Reason("bad-annotation", message))
