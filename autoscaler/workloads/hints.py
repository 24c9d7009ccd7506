"""Lines about workloads that are not managed, though their owners may want them to be."""

from autoscaler.model.kube.workload import Workload
from autoscaler.workloads.annotations import PREFIX, JobOptions
from autoscaler.workloads.fields.paths import get
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.launchers.command import launch_of
from autoscaler.workloads.launchers.hazards import launcher_limit
from autoscaler.workloads.other_controllers import other_controller
from autoscaler.workloads.part import Limit

_NAMED = 3


def looks_elastic(kind: Kind, workload: Workload, children: tuple[Workload, ...]) -> bool:
    """Whether it states a range of sizes of its own, and could be resized if it opted in."""
    # Most of a cluster's Deployments and Jobs end here, unread.
    if kind.validated and not launch_of(get(workload.body, kind.spec.template)):
        return False
    for part in kind.parts(workload, children, ()):
        if not part.skip and not other_controller(kind, part.workload, "", False):
            for limit in (*part.limits, launcher_limit(part)):
                if isinstance(limit, Limit) and limit.is_range and (limit.high or 0) > (limit.low or 1):
                    return True
    return False


def hints(elastic: list[Workload], misannotated: list[tuple[Workload, JobOptions]]) -> list[str]:
    lines = sorted(
        f"{_name(workload)} has not opted in: " + next(iter(options.unknown), f"it needs {PREFIX}max-replicas too")
        for workload, options in misannotated
    )
    if len(lines) > _NAMED:
        lines[_NAMED:] = [f"{len(lines) - _NAMED} more have {PREFIX} annotations, and have not opted in"]
    if names := sorted(map(_name, elastic)):
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        verbs = "looks elastic and has" if len(names) == 1 else "look elastic and have"
        lines.append(f'{", ".join(names[:_NAMED])}{more} {verbs} not opted in; add {PREFIX}enabled: "true"')
    return lines


def _name(workload: Workload) -> str:
    return f"{workload.resource.kind} {workload.namespace}/{workload.name}"
