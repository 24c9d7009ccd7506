"""From what a user typed to one job, or to one pod."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from autoscaler.cluster import Cluster
from autoscaler.model.errors import InputError
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.meta import ApiResource, Workload
from autoscaler.model.kube.pod import Pod
from autoscaler.model.reasons import listed
from autoscaler.model.settings import Settings
from autoscaler.model.spelling import similar
from autoscaler.workloads.catalog import Catalog
from autoscaler.workloads.kind import Kind

_MOST_CHOICES = 20


class _Namespaced(Protocol):
    """A workload, or a job of a recording."""

    @property
    def namespace(self) -> str: ...


T = TypeVar("T", bound=_Namespaced)


def split_name(typed: str) -> tuple[list[str], str]:
    """The kind and namespace, as far as they are given, and the name."""
    *qualifiers, name = typed.partition(":")[0].split("/")
    if len(qualifiers) > 2 or not all((*qualifiers, name)) or typed.endswith(":"):
        raise InputError(f"{typed!r} is not a job's name; write it as [KIND/][NAMESPACE/]NAME[:PART]")
    return qualifiers, name


def qualified(
    named: list[T], qualifiers: Sequence[str], has_kind: Callable[[T, str], bool], usual: Sequence[str]
) -> list[T]:
    """Of the jobs with one name, those that its qualifiers mean. Any in the `usual` namespaces come first."""
    found = named
    if len(qualifiers) == 2:
        found = [job for job in named if has_kind(job, qualifiers[0]) and job.namespace == qualifiers[1]]
    elif qualifiers:
        found = [job for job in named if job.namespace == qualifiers[0]]
        found = found or [job for job in named if has_kind(job, qualifiers[0])]
    return [job for job in found if job.namespace in usual] or found


def find_workload(cluster: Cluster, settings: Settings, jobs: Sequence[Job], typed: str) -> Workload:
    """Where a name fits several, one in the namespaces that are managed comes first, then one that opted in."""
    qualifiers, name = split_name(typed)
    catalog = Catalog(settings.kinds)
    known = [w for key, w in sorted(cluster.workloads.items()) if catalog.kind(key.group, key.kind)]
    managed = {job.key.workload for job in jobs if job.opted_in}

    named = [w for w in known if w.name == name]
    found = qualified(named, qualifiers, lambda w, kind: is_kind(w.resource, kind), settings.namespaces)
    if not found:
        advice = _advice(cluster, name, named, known, [w for w in known if w.key in managed])
        raise InputError(f"no job is named {typed!r}{advice}")
    found = [w for w in found if w.key in managed] or found
    if len(found) > 1:
        raise ambiguous(typed, _names(found))
    return found[0]


def find_part(jobs: Sequence[Job], typed: str) -> Job:
    """Among the jobs of one workload."""
    name, _, part = typed.partition(":")
    found = [job for job in jobs if not part or job.key.part.lower() == part.lower()]
    if len(found) == 1:
        return found[0]
    choices = [f"{name}:{job.key.part}".removesuffix(":") for job in jobs]
    if found:
        raise ambiguous(typed, choices)
    raise InputError(f"{name} has no managed part named {part!r}; name one of:{_listing(choices)}")


def key_of(workload: Workload) -> JobKey:
    return JobKey(workload.namespace, workload.name, workload.resource.kind, workload.resource.group)


def kind_of(workload: Workload, settings: Settings) -> Kind:
    """Of a workload that `find_workload` gave."""
    kind = Catalog(settings.kinds).kind(workload.resource.group, workload.resource.kind)
    assert kind is not None
    return kind


def is_kind(resource: ApiResource, typed: str) -> bool:
    """As kubectl takes it: `job`, `Jobs` or `job.batch`."""
    kind, _, group = typed.lower().partition(".")
    return kind in (resource.kind.lower(), resource.plural) and group in ("", resource.group)


def _names(workloads: Sequence[Workload]) -> list[str]:
    """Each in the shortest form that tells them all apart."""
    names = [f"{w.namespace}/{w.name}" for w in workloads]
    kinds = [f"{w.resource.kind.lower()}/{name}" for w, name in zip(workloads, names, strict=True)]
    groups = [kind.replace("/", f".{w.resource.group}/", 1) for w, kind in zip(workloads, kinds, strict=True)]
    return sorted(next((form for form in (names, kinds) if len(set(form)) == len(form)), groups))


def _advice(cluster: Cluster, name: str, named: list[Workload], known: list[Workload], managed: list[Workload]) -> str:
    is_pod = any(name in pods for pods in cluster.pods.values())
    wanted, near = name.lower(), named
    for pool in (managed, known):
        names = {w.name for w in pool}
        # A controller's pods have its name, and more after a dash.
        close = [n for n in names if wanted.startswith(f"{n}-")] if is_pod else []
        close = close or similar(wanted, names) or [n for n in names if len(wanted) > 2 and wanted in n]
        near = near or [w for w in pool if w.name in close]
    said = f" (that is a pod: ask about pod/{name})" if is_pod else ""
    if len(near) == 1:
        return f"{said}; did you mean {_names(near)[0]}?"
    if near:
        return f"{said}; did you mean one of these?{_listing(_names(near))}"
    if managed:
        return f"{said}; these have opted in:{_listing(_names(managed))}"
    return f"{said}, and none has opted in. A snapshot must hold the workloads as well as their pods"


def ambiguous(typed: str, choices: Sequence[str]) -> InputError:
    return InputError(f"{typed!r} could be {len(choices)} jobs; name one in full:{_listing(choices)}")


def _listing(choices: Sequence[str]) -> str:
    more = [f"and {len(choices) - _MOST_CHOICES} more"] if len(choices) > _MOST_CHOICES else []
    return "".join(f"\n  {line}" for line in (*choices[:_MOST_CHOICES], *more))


def names_a_pod(cluster: Cluster, typed: str) -> bool:
    """`pod/bert` is still the job bert, where that is in a namespace called pod."""
    kind, slash, rest = typed.partition("/")
    is_job = any((key.namespace, key.name) == (kind, rest.partition(":")[0]) for key in cluster.workloads)
    return bool(slash) and kind.lower() in ("pod", "pods", "po") and not is_job


def find_pod(cluster: Cluster, settings: Settings, typed: str) -> Pod:
    *namespace, name = parts = typed.split("/")[1:]
    if len(namespace) > 1 or not all(parts):
        raise InputError(f"{typed!r} is not a pod's name; write it as pod/[NAMESPACE/]NAME")
    named = [pods[name] for pods in (*cluster.pods.values(), *cluster.finished.values()) if name in pods]
    found = [pod for pod in named if namespace in ([], [pod.namespace])]
    found = [pod for pod in found if pod.namespace in settings.namespaces] or found
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{typed!r} could be {len(found)} pods; name one of {_pod_names(found)}")
    for obj in cluster.unreadable.values():
        if (obj.kind, obj.name) == ("Pod", name) and namespace in ([], [obj.namespace]):
            raise InputError(f"{obj} cannot be read: {obj.problem}")
    close = similar(name, {key.name for key in cluster.waiting})
    near = named or [pod for pod in cluster.waiting.values() if pod.name in close]
    raise InputError(
        f"no unfinished pod is named {'/'.join(parts)!r}" + (f"; did you mean {_pod_names(near)}?" if near else "")
    )


def _pod_names(pods: list[Pod]) -> str:
    return listed(sorted(f"pod/{pod.key}" for pod in pods))
