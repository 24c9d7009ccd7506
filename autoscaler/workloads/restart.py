"""A resize by restart: one write stops all of a job's pods, and a second starts it at its new size.

The size changes only in the second, so whoever else resumes the job finds it whole, at its old size.
"""

from collections.abc import Mapping
from copy import deepcopy

from msgspec.structs import replace

from autoscaler.model.kube.meta import Workload
from autoscaler.model.kube.shape import shape_of
from autoscaler.model.quantity import devices
from autoscaler.workloads.fields.metadata import stopped_by_us
from autoscaler.workloads.fields.paths import Writes, follow, get, steps
from autoscaler.workloads.fields.templates import check_template
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.other_controllers import has_queue_label
from autoscaler.workloads.part import JOB_DEADLINE, RUN_POLICY_DEADLINE, Part
from autoscaler.workloads.recorded import read_recorded, submitted_replicas


def is_stopped(kind: Kind, workload: Workload) -> bool:
    """Whether we have stopped it. Whoever has set that field since has taken the job over."""
    return bool(kind.stopped_by and stopped_by_us(workload.body, *kind.stopped_by)) and not has_queue_label(workload)


def as_started(kind: Kind, workload: Workload) -> Workload | None:
    """A job that we have stopped, as it will be once it is started. None for any other."""
    if not is_stopped(kind, workload):
        return None
    part = kind.parts(workload, (), ())[0]
    if not part.templates:
        return None
    annotations, name = part.annotations, kind.listed_as(part)
    status, body = read_recorded(annotations, name).status, deepcopy(workload.body)
    # Without its status, or with a size that its owner has set since, it starts at the size that it has.
    planned = status.after if status.phase == "Stopping" and part.size in (0, status.before) else None
    size = planned or part.size or submitted_replicas(annotations).get(name) or 1
    for path, value in start_writes(kind, part, size, status.node_selector).items():
        follow(body, path[:-1])[path[-1]] = value
    return replace(workload, body=body)


def stop_writes(kind: Kind, part: Part, now: float) -> Writes:
    """The fields that stop it. Its controller counts a deadline from each start, so the time used is taken off that."""
    writes: Writes = {steps(kind.stopped_by[0]): kind.stopped_by[1]} if kind.stopped_by else {}
    if (deadline := part.deadline) is not None:
        limits = ((path, get(part.body, path)) for path in (JOB_DEADLINE, RUN_POLICY_DEADLINE))
        writes |= {steps(path): max(min(int(deadline - now), old), 1) for path, old in limits if old}
    return writes


def start_writes(kind: Kind, part: Part, size: int, node_selector: Mapping[str, str]) -> Writes:
    """The fields that start it at a new size."""
    writes: Writes = {steps(kind.stopped_by[0]): False} if kind.stopped_by else {}
    return writes | kind.size_writes(part, size) | template_writes(kind, part, size, node_selector)


def template_writes(kind: Kind, part: Part, size: int, node_selector: Mapping[str, str]) -> Writes:
    """The changes that a start makes to its templates: the size that its pods are told, and a node selector."""
    writes: Writes = {} if kind.told_size(part) in (None, str(size)) else {kind.told_size_at: str(size)}
    for entry in kind.part_names(part.body) if node_selector else ():
        template = check_template(part.body, kind.spec.template, entry)
        # A master trains with its workers, and a launcher, which has no GPU, does not.
        if template and (entry == part.entry or devices(shape_of(template.spec).requests)):
            path = steps(f"{kind.spec.template}.spec.nodeSelector", entry)
            writes[path] = {**node_selector, **template.spec.node_selector}
    return writes
