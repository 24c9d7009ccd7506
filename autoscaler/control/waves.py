"""Which of a plan's resizes to make now.

The scheduler spreads pods and knows nothing of our packing, so a correct plan made all at once strands its large pods.
Shrinks go first. Then come the hardest pods, with every job that can neither harm them nor be harmed. The rest wait
for a later plan, which starts from where the scheduler really put them.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import closing
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from autoscaler.control.contention import AlikePods, Contention
from autoscaler.dryrun import initial_state
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import JobKey
from autoscaler.model.plan import JobPlan
from autoscaler.model.quantity import devices
from autoscaler.model.reasons import listed
from autoscaler.model.timing import Timing
from autoscaler.planning.job_reasons import Receiver
from autoscaler.planning.job_state import JobState
from autoscaler.planning.pending.groups import PendingPods
from autoscaler.planning.pending.queue import PendingQueue
from autoscaler.planning.replicas import PodOnNode
from autoscaler.planning.result import PlanResult
from autoscaler.planning.worst_case import room_for

_WAVE_PODS = 1000
"""Controllers create some 20 pods a second. A larger wave would outlast the time that its pods are given to bind."""


class _PlannedGrowth(NamedTuple):
    """A planned growth, the pods that it adds, and when the job was resized, if that was lately."""

    plan: JobPlan
    new_pods: list[tuple[AlikePods, int]]
    resized: float

    def order(self) -> tuple[bool, float, int, int, JobKey]:
        """The pods with the fewest places first, and those without devices last, or they may strand some.

        A job with no cooldown that has just been resized goes after the others. Otherwise it would nibble at their
        room, a restart at a time, wherever the scheduler leaves a gap that the plan did not.
        """
        count, places = devices(self.plan.requests), min(int(alike.room.sum()) for alike, _ in self.new_pods)
        return not count, self.resized, places, -count, self.plan.key


def next_wave(
    result: PlanResult,
    expected: Sequence[PendingPods],
    going: Sequence[PodOnNode],
    deferred: Collection[JobKey] = (),
    overdue: Collection[JobKey] = (),
) -> list[JobPlan]:
    """`expected` are the pending pods that should bind soon, and `going` the pods that we removed.

    The `deferred` jobs may not be resized yet. They keep their room, and hold up only the growths that need theirs.
    The `overdue` growths wait no longer for more room.
    """
    plan, _, state = result
    shrinks = [job for job in plan.jobs if job.action == "shrink"]
    if ready := [job for job in shrinks if job.key not in deferred]:
        return ready
    growing = [job for job in plan.jobs if job.action == "grow"]
    coming = Counter[str]()
    for pods in expected:
        coming[pods.row.namespace] += pods.row.count * pods.row.above_minimum
    # No one namespace may hold up the others by numbers alone.
    busiest, most = max(coming.items(), key=itemgetter(1), default=("", 0))
    if (in_flight := coming.total()) > _WAVE_PODS // 2:
        growing, in_flight = [job for job in growing if job.namespace != busiest], in_flight - most
    if not growing or in_flight > _WAVE_PODS // 2:
        return []

    # Room is judged as it will be once the pods that are leaving have left, for a pod may bind before or after.
    node_state = NodeState(state.capacity.cluster)
    for pod, node in state.leaving:
        node_state.add(pod, node, -1)
    contention = Contention(node_state)
    for room in state.capacity.reserves.active:
        contention.keep_free(room.fit.pod, room.kept)
    for pods in expected:
        contention.expect(contention.alike(pods.pod, growth=False, planned=pods.row.placements), pods.row.count)

    states = {planned.job.key: planned for planned in state.jobs if planned.target > planned.job.size}

    def growth(job: JobPlan) -> _PlannedGrowth:
        steps = states[job.key].pod_sets_between(job.current, job.target)
        new_pods = [(contention.alike(fit.pod, growth=True), pods) for fit, pods in steps]
        return _PlannedGrowth(job, new_pods, 0 if states[job.key].job.cooldown else _resized_lately(states[job.key]))

    growths = sorted(map(growth, growing), key=_PlannedGrowth.order)

    # A job that took room as it came free, pod by pod, would restart once for each.
    to_go = [held for p in state.jobs if p.shrunk for replica in p.replicas[p.target :] for held in replica.room]
    short = [g for g in growths if (going or to_go) and g.plan.target != g.plan.max and g.plan.key not in overdue]
    gaining = _would_gain(node_state, {alike for g in short for alike, _ in g.new_pods}, going, to_go)
    waiting = {g.plan.key for g in short if any(alike in gaining for alike, _ in g.new_pods)} | {*deferred}

    if shrinks:
        waiting |= _need_shrinks(result, [g.plan for g in growths if g.plan.key not in waiting])

    wave = []
    for job, new_pods, _ in growths:
        if job.key not in waiting and contention.safe(new_pods):
            wave.append(job)
            for alike, count in new_pods:
                contention.expect(alike, count)
                in_flight += count
            if in_flight >= _WAVE_PODS:
                break
        else:
            for alike, count in new_pods:
                alike.wanted += count
    return wave


def _would_gain(
    node_state: NodeState, groups: Collection[AlikePods], going: Sequence[PodOnNode], to_go: Sequence[PodOnNode]
) -> set[AlikePods]:
    """Those that have more room once all these pods have gone. The node state has `to_go`, and lacks `going`."""
    nodes = np.unique(np.array([node for _, node in (*going, *to_go)], dtype=np.intp))

    def room(pods: Sequence[PodOnNode], sign: int) -> dict[AlikePods, int]:
        with node_state.undo.trial():
            for pod, node in pods:
                node_state.add(pod, node, sign)
            return {c: int(room_for(c.fit, nodes).sum()) for c in groups}

    before, after = room(going, +1), room(to_go, -1)
    return {alike for alike in groups if after[alike] > before[alike]}


def _need_shrinks(result: PlanResult, growths: Sequence[JobPlan]) -> set[JobKey]:
    """Those of the growths that do not fit, on the nodes or within a quota, until the plan's shrinks are made."""
    capacity = result.state.capacity
    with closing(
        initial_state(capacity.cluster, capacity.jobs, capacity.settings, capacity.now, result.state.context)
    ) as present:
        PendingQueue(present).reserve_free_room()
        jobs = {planned.job.key: planned for planned in present.jobs}
        return {job.key for job in growths if not jobs[job.key].grow(job.target)}


def _resized_lately(planned: JobState) -> float:
    """When, if that was within the time that a wave has to bind. Otherwise 0."""
    at = planned.job.last_resize or 0
    return at if planned.capacity.now < at + planned.capacity.moment.timing.bind_timeout else 0


WITHDRAWAL_DELAY = 2.0
"""Seconds for which a withdrawal must stay in the plan. A quota may count a new pod before its watch shows the pod."""


class Waves:
    """What the next wave waits for."""

    def __init__(self, timing: Timing) -> None:
        self.awaited = ""
        """In words. Empty when all is done."""
        self._timing = timing
        self._withdrawals: dict[JobKey, float] = {}
        self._helped: set[Receiver] = set()
        self._leaving_until: list[float] = []
        self._growths: dict[JobKey, float] = {}
        """Until when each planned growth waits for what others do."""

    def deadlines(self) -> list[float]:
        return [*self._withdrawals.values(), *self._leaving_until, *self._growths.values()]

    def choose(
        self,
        result: PlanResult,
        expected: Sequence[PendingPods],
        unread: Collection[JobKey] = (),
        saving: Collection[JobKey] = (),
        deferred: Collection[JobKey] = (),
    ) -> list[JobPlan]:
        """The logs of the `unread` jobs have yet to be read, and the `saving` ones have yet to answer a request.

        The `deferred` ones wait for something else.
        """
        now = result.state.capacity.now
        going = self._going(result, now)
        self._helped &= {pods.key for pods in expected}
        self._helped |= {pods.key for pods in expected if pods.row.helped_by}
        joining = (planned.job.key for planned in result.state.jobs if planned.job.status.phase == "Requested")
        if asked := sorted(map(str, {*saving, *joining})):
            self.awaited = f"{listed(asked)} to save"
        elif unread:
            self.awaited = f"the first report of {listed(sorted(map(str, unread)))}"
        else:
            self.awaited = self._describe_wait(result, expected, bool(going))

        withdrawn = (job.key for job in result.plan.jobs if job.reason == "withdrawn" and job.action == "shrink")
        self._withdrawals = {key: self._withdrawals.get(key, now + WITHDRAWAL_DELAY) for key in withdrawn}
        early = (key for key, at in self._withdrawals.items() if now < at)
        growths = (job.key for job in result.plan.jobs if job.action == "grow")
        self._growths = {key: self._growths.get(key, now + self._timing.leave_timeout) for key in growths}
        overdue = {key for key, at in self._growths.items() if now >= at}
        wave = next_wave(result, expected, going, {*unread, *saving, *deferred, *early}, overdue)
        for job in wave:
            self._growths.pop(job.key, None)
        return wave

    def _going(self, result: PlanResult, now: float) -> list[PodOnNode]:
        """The pods that a recent shrink is removing."""
        timeout, jobs = self._timing.leave_timeout, (planned.job for planned in result.state.all_jobs)
        recent = [
            (job, end) for job in jobs if job.last_resize is not None and now < (end := job.last_resize + timeout)
        ]
        owners = {pod.owner for job, _ in recent for replica in job.replicas for pod in replica.pods if pod.owner}
        surplus = {pod.key for job, _ in recent for pod in job.surplus}
        going = [(pod, node) for pod, node in result.state.leaving if pod.owner in owners or pod.key in surplus]
        self._leaving_until = [end for _, end in recent if going]
        return going

    def _describe_wait(self, result: PlanResult, expected: Sequence[PendingPods], going: bool) -> str:
        jobs, states = result.plan.jobs, result.state.jobs
        if binding := [str(planned) for planned in states if planned.job.status.phase == "Binding"]:
            return f"the new workers of {listed(binding)} to bind"
        if going and (any(map(_resized_lately, states)) or any(job.reason == "terminating-pods" for job in jobs)):
            return "the pods that were removed to end"
        unfinished = any(job.current != job.target for job in jobs)
        if keys := self._helped or {pods.key for pods in expected if unfinished}:
            return f"{listed(sorted(map(str, keys)))} to bind"
        return "the next wave" if unfinished else ""
