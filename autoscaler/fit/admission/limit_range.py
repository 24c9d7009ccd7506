"""LimitRanger: the requests and limits that a namespace gives to containers, and the bounds that it sets."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from autoscaler.cluster import Cluster
from autoscaler.model.kube.admission import LimitRange, LimitRangeItem
from autoscaler.model.kube.pod_spec import Container, PodSpec, ResourceRequirements
from autoscaler.model.kube.shape import Thousandths, container_total, is_pod_level, pod_total, with_defaults
from autoscaler.model.kube.storage import STORAGE, ClaimTemplate
from autoscaler.model.quantity import ResourceList, format_amount, parse_list, thousandths, to_units
from autoscaler.model.reasons import Reason


def apply(ranges: Sequence[LimitRange], spec: PodSpec) -> tuple[PodSpec, str | None]:
    """The spec with the defaults, and why it would be refused.

    Several ranges apply in no promised order, so the dearest default is taken, and a refusal in any order counts.
    """
    spec = with_defaults(spec)  # It comes first: a container's own limit beats a default request.
    defaults = [_defaults(limit_range) for limit_range in ranges]
    dearest = ResourceRequirements(_dearest(d.requests for d in defaults), _dearest(d.limits for d in defaults))
    outcomes = [_filled(_filled(spec, first), dearest) for first in defaults]
    refusals = (refusal for outcome in outcomes for refusal in _refusals(ranges, outcome))
    return _filled(spec, dearest), next(refusals, None)


def fill(container: Container, defaults: ResourceRequirements) -> Container:
    own = container.resources
    resources = ResourceRequirements(defaults.requests | own.requests, defaults.limits | own.limits)
    return replace(container, resources=resources)


def _filled(spec: PodSpec, defaults: ResourceRequirements) -> PodSpec:
    return replace(
        spec,
        containers=tuple(fill(container, defaults) for container in spec.containers),
        init_containers=tuple(fill(container, defaults) for container in spec.init_containers),
    )


def _defaults(limit_range: LimitRange) -> ResourceRequirements:
    requests: ResourceList = {}
    limits: ResourceList = {}
    for item in limit_range.spec.limits:
        if item.type == "Container":
            # The API server derives these when it stores the range, but a file written by hand does not show them.
            limits |= item.max | item.default
            requests |= item.min | item.max | item.default | item.default_request
    return ResourceRequirements(requests, limits)


def _dearest(lists: Iterable[ResourceList]) -> ResourceList:
    return dict(sorted((item for amounts in lists for item in amounts.items()), key=lambda item: thousandths(item[1])))


def _refusals(ranges: Sequence[LimitRange], spec: PodSpec) -> Iterator[str]:
    subjects = [
        ("Container", f"container {c.name}", parse_list(c.resources.requests, ""), parse_list(c.resources.limits, ""))
        for c in spec.containers + spec.init_containers
    ]
    for _, subject, requests, limits in subjects:
        for name, amount in requests.items():
            if amount > limits.get(name, amount):
                yield (
                    f"with the LimitRange's defaults, {subject} requests {_shown(name, amount)}, "
                    f"above its limit of {_shown(name, limits[name])}"
                )
    if spec.resources:
        for side in ("requests", "limits"):
            own = parse_list(getattr(spec.resources, side), "")
            parts = [container_total(spec)] if side == "requests" else [s[3] for s in subjects[: len(spec.containers)]]
            for name in filter(is_pod_level, own):
                if any(part.get(name, 0) > own[name] for part in parts):
                    yield f"with the LimitRange's defaults, the containers' {name} {side} exceed the pod's own"

    bare = replace(spec, overhead={})
    subjects.append(("Pod", "the pod", pod_total(bare), pod_total(bare, "limits")))
    for limit_range in ranges:
        for item in limit_range.spec.limits:
            for kind, subject, requests, limits in subjects:
                for rule in _broken(item, requests, limits) if kind == item.type else ():
                    yield f"LimitRange {limit_range.metadata.name} needs {subject} to have {rule}"


def _broken(item: LimitRangeItem, requests: Thousandths, limits: Thousandths) -> Iterator[str]:
    for name, least in parse_list(item.min, "min").items():
        if min(requests.get(name, -1), limits.get(name, least)) < least:
            yield f"a request and any limit of at least {_shown(name, least)}"
    for name, most in parse_list(item.max, "max").items():
        if max(requests.get(name, 0), limits.get(name, most + 1)) > most:
            yield f"a limit and any request of at most {_shown(name, most)}"
    for name, ratio in parse_list(item.max_limit_request_ratio, "maxLimitRequestRatio").items():
        if not (requests.get(name) and limits.get(name)) or limits[name] * 1000 > requests[name] * ratio:
            yield f"a {name} limit of at most {ratio / 1000:g} times its request"


def _shown(name: str, amount: int) -> str:
    return f"{format_amount(name, to_units({name: amount})[name])} {name}"


def claim_out_of_range(cluster: Cluster, namespace: str, claims: Sequence[ClaimTemplate]) -> Reason | None:
    """Why a LimitRange would refuse one of these new PersistentVolumeClaims."""
    for (own, name), limit_range in sorted(cluster.all(LimitRange).items()):
        for item in limit_range.spec.limits if own == namespace else ():
            if item.type == "PersistentVolumeClaim":
                least, most = (parse_list(side, "").get(STORAGE) for side in (item.min, item.max))
                for claim in claims:
                    if least is not None and claim.spec.size < least:
                        return _claim_refused(name, "least", least)
                    if most is not None and claim.spec.size > most:
                        return _claim_refused(name, "most", most)
    return None


def _claim_refused(name: str, side: str, bound: int) -> Reason:
    size = format_amount(STORAGE, bound // 1000)
    return Reason("admission", f"a new claim would be refused: LimitRange {name} needs it to request at {side} {size}")
