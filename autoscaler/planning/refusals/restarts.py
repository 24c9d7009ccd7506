"""A job is restarted only at a size that is sure to bind, whichever pending pods take its room in the gap."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from autoscaler.fit.admission.quota import Quotas
from autoscaler.fit.admission.template import admit
from autoscaler.fit.fit import Fit
from autoscaler.fit.guarantee.count import room_on
from autoscaler.fit.node_index import Positions
from autoscaler.model.kube.pod import Pod
from autoscaler.model.reasons import Code, Reason, Refusal, listed
from autoscaler.planning.capacity import PodSet
from autoscaler.planning.job_state import JobState
from autoscaler.planning.pending.groups import PendingGroup
from autoscaler.planning.replicas import room_of
from autoscaler.planning.state import PlanState
from autoscaler.workloads.jobs import missing_pods


def limit_restarts(state: PlanState, groups: Iterable[PendingGroup]) -> None:
    """Call it before any room is reserved. A growth must hold by itself, and a shrink may count on borrowed room."""
    jobs = [planned for planned in state.jobs if planned.job.restarts and not planned.job.lacks_nodes]
    if not jobs:
        return
    pending = Counter(fit for planned in state.jobs if planned.has_pending for fit in _optional_workers(planned))
    expected = (group for group in groups if not group.blocker or group.blocker.keeps_room)
    for fit, pods in (pod_set for group in expected for pod_set in group.pod_sets):
        pending[fit] += pods
    waiting = [PodSet(fit, pods) for fit, pods in pending.items() if fit.keeps_room]
    with state.after_terminations():
        _limit_by_admission(state, jobs)
        alone = {planned: _sure_size(planned, waiting) for planned in jobs}
        at_risk = [p for p in jobs if p.floor < p.job.size and (waiting or alone[p] is not None)]
        together = _sure_together(state, at_risk, waiting)
    why = "pending pods could take its room" if waiting else "they may not fit again"
    for planned, sure in alone.items():
        to_shrink = together.get(planned, planned.job.size)
        # What it loses in the gap comes back only up to its minimum, so no guarantee may depend on that.
        if sure is not None and _kept_from(planned, planned.priority) > max(sure, planned.floor):
            to_shrink = min(sure, to_shrink)
        _limit(planned, sure, to_shrink, "no-node-fits", why)


def _sure_together(state: PlanState, jobs: Sequence[JobState], waiting: Sequence[PodSet]) -> dict[JobState, int]:
    """A job that is not sure of its own minimum gives nothing back, so those like it are asked again without it."""
    groups: dict[object, list[JobState]] = {}
    for planned in sorted(jobs, key=lambda planned: planned.priority):
        groups.setdefault((planned.priority, planned.worker_size), []).append(planned)
    sizes: dict[JobState, int] = {}
    for alike in groups.values():
        while alike:
            donors = [donor for donor in state.jobs if sizes.get(donor, donor.floor) >= donor.floor]
            sizes |= _sure_with_borrowed(state, alike, waiting, donors)
            sure = [planned for planned in alike if sizes[planned] >= planned.floor]
            alike = sure if len(sure) < len(alike) else []
    return sizes


def _sure_with_borrowed(
    state: PlanState, alike: Sequence[JobState], waiting: Sequence[PodSet], donors: Sequence[JobState]
) -> dict[JobState, int]:
    """For jobs of one priority and size of worker: the sure size of each, once others have given back what they can.

    A job that restarts frees all its room to give any back, and is sure to do so only for workers of its own size.
    """
    priority, worker_size, undo = alike[0].priority, alike[0].worker_size, state.capacity.undo
    restarted = Counter[JobState]()

    def sure_size(planned: JobState) -> int:
        with undo.trial():
            planned.resize(planned.job.size)
            sure = _sure_size(planned, waiting, restarted.total() - restarted[planned])
        return planned.job.size if sure is None else sure

    with undo.trial():
        for donor in donors:
            gives = not donor.job.restarts or (donor.worker_size == worker_size and not donor.job.lacks_nodes)
            if gives and donor.priority <= priority and (kept := _kept_from(donor, priority)) < donor.target:
                donor.resize(kept)
                if donor.job.restarts:
                    restarted[donor] = kept
        for donor in restarted:
            donor.resize(0)
        sizes = {planned: sure_size(planned) for planned in alike}
        # The rest may shrink too. That can leave it less, since free room joins up and lets larger pods in.
        for donor in (rest := [donor for donor in state.jobs if donor.floor < donor.target]):
            donor.resize(donor.floor)
        return {planned: min(size, sure_size(planned)) for planned, size in sizes.items()} if rest else sizes


def _kept_from(donor: JobState, priority: float) -> int:
    """The size that it keeps when a job of this priority lacks its minimum. A team's guarantee is not borrowed."""
    if not (team := donor.team) or donor.priority < priority:
        return donor.floor
    sizes = range(donor.floor, donor.target)
    below = bisect_left(sizes, True, key=lambda size: team.score(donor.requests, size - donor.target) >= 0)
    return donor.job.size_above(donor.floor + below - 1) or donor.target


def loses_growth_in_the_gap(planned: JobState, state: PlanState) -> bool:
    """Whether a Pending pod would fit in its own room together with the room that others have just given it."""
    if not (planned.job.restarts and state.unplaced):
        return False
    with state.capacity.reserves.counting(()):  # The scheduler knows nothing of reserves.
        sure = _sure_size(planned, [pods for pods, _ in state.unplaced])
    return sure is not None and sure < planned.target


def _limit(planned: JobState, to_grow: int | None, to_shrink: int, code: Code, why: str) -> None:
    def reason(sure: int) -> Reason:
        return Reason(code, f"a restart stops all its pods, and {why}: {sure} workers are sure to start")

    size = planned.job.size
    if to_grow is not None:
        planned.refuse(Refusal.above(max(to_grow, size), reason(to_grow)))
    if to_shrink < size - 1:
        planned.refuse(Refusal(reason(to_shrink), range(to_shrink + 1 if to_shrink >= planned.floor else 0, size)))


def _limit_by_admission(state: PlanState, jobs: Sequence[JobState]) -> None:
    """Admission judges all its pods afresh, and other controllers keep trying to create those that a quota refuses."""
    capacity, quotas = state.capacity, state.capacity.quotas
    namespaces = {planned.job.key.namespace for planned in jobs} & quotas.by_namespace.keys()
    missing = list(missing_pods(capacity.cluster, capacity.settings, namespaces)) if namespaces else []
    for planned in jobs:
        job, takers = planned.job, []
        if refusal := planned.admitted[0].refusal:
            _limit(planned, 0, 0, "admission", f"new ones would be refused ({refusal.message})")
        if refusal or job.key.namespace not in namespaces:
            continue
        with capacity.undo.trial():
            for pod in job.workers:
                quotas.charge(pod, -1)
            for key, template, pods in missing:
                if key.namespace == job.key.namespace and key != job.key.workload:
                    pod = admit(capacity.cluster, key.namespace, template).pod
                    if admitted := _admitted(quotas, pod, pods):
                        quotas.charge(pod, admitted)
                        takers.append(key.name)
            sure = _admitted(quotas, planned.admitted[0].pod, job.maximum)
        if takers and sure < job.maximum:
            _limit(planned, sure, sure, "quota", f"the pods that {listed(takers)} lacks could take its ResourceQuota")
        elif sure < job.size:
            _limit(planned, sure, sure, "quota", "its ResourceQuota has been lowered")


def _admitted(quotas: Quotas, pod: Pod, most: int) -> int:
    return bisect_left(range(1, most + 1), True, key=lambda count: quotas.refusal([(pod, count)]) is not None)


def _optional_workers(planned: JobState) -> list[Fit]:
    return [fit for replica in planned.replicas[planned.needed :] for fit in replica.unplaced]


def _sure_size(planned: JobState, waiting: Sequence[PodSet], others: int = 0) -> int | None:
    """How many workers will bind once all its pods have gone. None if its own room is sure to be there.

    So many places go to `others` that start again.
    """
    job, node_state, fit = planned.job, planned.capacity.node_state, planned.pod_sets[0].fit
    position, own = node_state.index.position, room_of(planned.replicas[: planned.target])
    if not (waiting or job.fixed_pods or fit.rules) and np.isin([node for _, node in own], fit.eligible.nodes).all():
        return None
    fixed = [PodSet(Fit(node_state, pod, growth=False), 1) for pod in job.fixed_pods]
    before = _placed(fit, job.maximum - len(own))
    with node_state.undo.trial():
        for pod, node in (*own, *((pod, position[pod.node]) for pod in job.fixed_pods if pod.node in position)):
            node_state.add(pod, node, -1)
        for other, _ in fixed:
            taken = _lost(other, waiting)
            if _placed(other, taken + 1) <= taken:
                return 0
        lost = others + _lost(fit, [*waiting, *fixed])
        sure = max(_placed(fit, job.maximum + lost) - lost, 0)
    return None if sure >= min(before + len(own), job.maximum) else sure


def _placed(fit: Fit, wanted: int) -> int:
    if wanted <= 0:
        return 0
    limit = fit.guaranteed(wanted)
    with fit.node_state.undo.trial():
        return sum(pods for _, pods in fit.place(limit[0] if limit else wanted))


def _lost(fit: Fit, others: Sequence[PodSet]) -> int:
    """The most places for this pod that the others can take, whichever nodes the scheduler picks for them."""
    nodes = fit.feasible()
    room = room_on(fit.node_state, fit.pod, fit.rules, nodes)
    sharing = [(other, pods, found) for other, pods in others if len(found := other.feasible_among(nodes))]
    most, needs, clashing = int(room.max(initial=0)), fit.needs.amounts, 0
    plain: list[tuple[Fit, int, Positions]] = []
    for other, pods, found in sharing:
        # One that is just like it takes one place, whatever their rules are.
        if other.pod.shape != fit.pod.shape and (
            fit.resolved_by_removing(other.pod) or other.resolved_by_removing(fit.pod)
        ):
            clashing += pods * most
        else:
            plain.append((other, pods, found))

    def places(other: Fit, name: str) -> int:
        return min(-(-other.needs.amounts.get(name, 0) // needs[name]), most)

    by_pod = sum(pods * max(places(other, name) for name in needs) for other, pods, _ in plain)
    by_resource = 0
    for name, amount in needs.items():
        # Where a resource is plentiful, even all of them on one node take no place.
        left = fit.node_state.free_array[name][nodes].copy()
        for other, pods, found in plain:
            there = np.minimum(other.needs.room(found), pods)
            left[np.searchsorted(nodes, found)] -= there * other.needs.amounts.get(name, 0)
        on_nodes = int((room - np.clip(left // amount, 0, room)).sum())
        by_resource += min(on_nodes, sum(pods * places(other, name) for other, pods, _ in plain))
    return clashing + min(by_pod, by_resource)
