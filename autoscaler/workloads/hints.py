"""What to tell the owners of workloads that are not managed, or not as they meant."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from autoscaler.model.kube.admission import PAUSED
from autoscaler.model.kube.meta import Workload
from autoscaler.model.kube.shape import shape_of
from autoscaler.model.quantity import gpus
from autoscaler.workloads.assessment.assessment import assess, manifest_findings
from autoscaler.workloads.assessment.bounds import launcher_limit
from autoscaler.workloads.fields.paths import get
from autoscaler.workloads.fields.templates import WORKERS
from autoscaler.workloads.findings import Finding
from autoscaler.workloads.kind import Kind
from autoscaler.workloads.launchers.command import launch_of
from autoscaler.workloads.launchers.signs import LIBRARY, LIGHTNING, TRAINER
from autoscaler.workloads.options import PREFIX, JobOptions, meant_for_us
from autoscaler.workloads.part import Part, runs_alone

_NAMED = 3
_GROWTH = 4
"""How many times its pods a job is offered."""
_NOT_A_CANDIDATE = ("unproven", "hpa", "owned", "ray-autoscaler")
_NEVER_FINISH = ("Deployment", "StatefulSet", "LeaderWorkerSet")
_WEB_PORTS = (80, 443, 8000, 8080, 8443)
_SERVING_WORD = re.compile(r"(?<![a-z])(?:k?serve|server|serving|inference|predictor|rayservice)(?![a-z])")
_ROLE_LABELS = ("app.kubernetes.io/component", "ray.io/originated-from-crd")


class Hint(NamedTuple):
    """What there is to say of one workload."""

    ignored: str = ""
    """The first of its settings that is misspelt or misplaced."""
    lacks: str = ""
    """Why its annotations do not opt it in."""
    elastic: bool = False
    """It has not opted in, though it shows a range of its own."""
    ready: bool = False
    """Opting in is all that it needs."""


def hint_for(kind: Kind, workload: Workload, children: tuple[Workload, ...], options: JobOptions) -> Hint | None:
    ignored = next(_misplaced(kind, workload, opted_in=options.opted_in), "")
    if not options.opted_in and options.enabled is None:
        if options.unknown or (options.errors and not ignored) or options.min_replicas or options.sizes:
            return Hint(ignored, next(iter(options.errors + options.unknown), f"it needs {PREFIX}max-replicas too"))
        if by_part := _findings_if_opted_in(kind, workload, children, options):
            return Hint(ignored, elastic=True, ready=not all(by_part))
    return Hint(ignored) if ignored else None


def hint_lines(hints: Sequence[tuple[Workload, Hint]]) -> list[str]:
    """The hints of a whole cluster, with a few workloads named for each kind of hint."""
    lacking = [f"{_name(workload)} has not opted in: {hint.lacks}" for workload, hint in hints if hint.lacks]
    ignored = [f"{_name(workload)}: {hint.ignored}" for workload, hint in hints if hint.ignored]
    lines = _first(lacking, f"have {PREFIX} annotations, and have not opted in")
    lines += _first(ignored, "have settings that are ignored")
    advice = {
        True: f'add {PREFIX}enabled: "true". `autoscale plan --assume-opted-in` shows what that would gain',
        False: "that alone would not do. `autoscale plan --assume-opted-in` shows what else has to change",
    }
    for ready, text in advice.items():
        if names := sorted(_name(workload) for workload, hint in hints if hint.elastic and hint.ready == ready):
            more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
            verbs = "looks elastic and has" if len(names) == 1 else "look elastic and have"
            lines.append(f"{', '.join(names[:_NAMED])}{more} {verbs} not opted in; {text}")
    return lines


def _findings_if_opted_in(
    kind: Kind, workload: Workload, children: tuple[Workload, ...], options: JobOptions
) -> list[list[Finding]]:
    """For each part that shows an elastic range of its own. A service has none."""
    # Most of a cluster's Deployments and Jobs end here, unread.
    if kind.validated and not launch_of(get(workload.body, kind.spec.template)):
        return []
    parts = kind.parts(workload, children, options.parts)
    ranged = [part for part in parts if part.running and not part.skip and has_range(part)]
    if not ranged or sign_of_service(kind, workload, parts):
        return []
    by_part = (manifest_findings(kind, part, options, assess(kind, part, options)) for part in ranged)
    return [found for found in by_part if not any(finding.code in _NOT_A_CANDIDATE for finding in found)]


def _misplaced(kind: Kind, workload: Workload, *, opted_in: bool) -> Iterator[str]:
    """Settings that have no effect where they are, or as they are spelt."""
    body, name = workload.body, kind.spec.kind
    own = body["metadata"].get("annotations", {})
    for key in own:
        if (meant := meant_for_us(key)) and meant not in own:
            yield f"{key} is ignored; did you mean {meant}?"
    for path in (kind.spec.template, *kind.other_templates):
        for entry in kind.part_names(body):
            for key in get(body, f"{path}.metadata.annotations", entry) or ():
                meant = key if key.startswith(PREFIX) else meant_for_us(key)
                if meant and key not in (PAUSED, WORKERS) and meant not in own:
                    yield f"{key[:100]} is ignored on its pod template; put {meant[:100]} on the {name} itself"
    # A jobs rule may well select on such a label.
    for key in () if opted_in else body["metadata"].get("labels", ()):
        if key.startswith(PREFIX) and key not in own:
            yield f"{key[:100]} is ignored as a label; make it an annotation"


def _first(lines: list[str], rest: str) -> list[str]:
    return sorted(lines)[:_NAMED] + [f"{len(lines) - _NAMED} more {rest}"] * (len(lines) > _NAMED)


def _name(workload: Workload) -> str:
    return f"{workload.resource.kind} {workload.namespace}/{workload.name}"


def could_be_copied(part: Part) -> bool:
    """Whether nothing ties an added pod to the others, so that only its owner may give it a maximum."""
    return runs_alone(part) or part.lacks_ranks or (part.launch is None and part.pods_at(part.size) == 1)


def usual_maximum(part: Part) -> int:
    """The maximum to suggest for a job that states none."""
    return _GROWTH * part.size + (_GROWTH - 1) * part.other_pods // len(part.templates)


def has_range(part: Part) -> bool:
    """Whether its kind or its launcher states a range of sizes."""
    limits = (*part.limits, launcher_limit(part))
    return any(limit and limit.is_range and (limit.high or 0) > (limit.low or 1) for limit in limits)


def may_train(kind: Kind, parts: list[Part]) -> bool:
    """Whether it is of a kind that is made for such work, asks for GPUs, shows training, or cannot be read."""
    unread = not all(part.templates for part in parts)
    return unread or not kind.validated or any(uses_gpus(p) or p.launch or _shows_training(p) for p in parts)


def uses_gpus(part: Part) -> bool:
    specs = [template.spec for template in part.templates]
    return any(spec.resource_claims or gpus(shape_of(spec).requests) for spec in specs[:1] + specs[-1:])


def _shows_training(part: Part) -> bool:
    return not part.signs.keys().isdisjoint((LIBRARY, TRAINER, LIGHTNING))


def sign_of_service(kind: Kind, workload: Workload, parts: list[Part]) -> str | None:
    """Why it looks like a service, whose size should follow its traffic and not the free room."""
    name = kind.spec.kind
    if name in _NEVER_FINISH:
        launches = any(part.launch and (part.order == "highest-index" or has_range(part)) for part in parts)
        if not (launches or any(map(_shows_training, parts))):
            return f"a {name} that runs no training launcher"
        containers = [c for part in parts for template in part.templates for c in template.spec.containers]
        if ports := [p.container_port for c in containers for p in c.ports if p.container_port in _WEB_PORTS]:
            return f"a {name} that listens on port {ports[0]}"
    elif name != "RayCluster":
        return None
    labels = workload.body["metadata"].get("labels", {})
    word = _SERVING_WORD.search(" ".join([workload.name, *(labels.get(key, "") for key in _ROLE_LABELS)]).lower())
    return f"a {name} with '{word[0]}' in its name or labels" if word else None
