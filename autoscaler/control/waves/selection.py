"""Which of a plan's resizes to make now.

The scheduler spreads pods and knows nothing of our packing, so a correct plan made all at once strands its large pods.
Shrinks go first. Then come the hardest pods, with every job that can neither harm them nor be harmed. The rest wait
for a later plan, which starts from where the scheduler really put them. Where GPUs could be stranded, `gpu_order` says
whose pods come next.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from autoscaler.control.waves.contention import Contender, Contention
from autoscaler.control.waves.gpu_order import GpuOrder, GpusAtRisk, gpus_at_risk
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import JobKey
from autoscaler.model.plan import JobPlan
from autoscaler.model.quantity import devices, gpus
from autoscaler.planning.pending.results import PendingPods
from autoscaler.planning.result import PlanResult

_WAVE_PODS = 1000
"""Controllers create some 20 pods a second. A larger wave would outlast the time that its pods are given to bind."""


class _PlannedGrowth(NamedTuple):
    """A planned growth, the pods that it adds, and when the job last had its turn."""

    plan: JobPlan
    demands: list[tuple[Contender, int]]
    turn: float

    def order(self) -> tuple[bool, float, int, int, JobKey]:
        """The pods with the fewest places first, and those without devices last, or they may strand some.

        A job that has just been resized goes after those that have not. Otherwise it would nibble at their room, a
        restart at a time, wherever the scheduler leaves a gap that the plan did not.
        """
        count, places = devices(self.plan.requests), min(int(contender.room.sum()) for contender, _ in self.demands)
        return not count, self.turn, places, -count, self.plan.key

    def has_room_on(self, nodes: Sequence[int]) -> bool:
        return any(contender.room[nodes].any() for contender, _ in self.demands)


def next_wave(
    result: PlanResult,
    expected: Sequence[PendingPods],
    going: Collection[int],
    turns: Mapping[JobKey, float],
    gpu_order: GpuOrder,
) -> list[JobPlan]:
    """`expected` are the pending pods that should bind soon, and `going` the nodes of the pods that we removed.

    `turns` has the time of each resize in the waves that led to this one.
    """
    plan, _, state = result
    if shrinks := [job for job in plan.jobs if job.action == "shrink"]:
        return shrinks
    growing = [job for job in plan.jobs if job.action == "grow"]
    in_flight = sum(row.count for _, _, row, _ in expected if row.above_minimum)
    if not growing or in_flight > _WAVE_PODS // 2:
        return []

    # Room is judged as it will be once the pods that are leaving have left, for a pod may bind before or after.
    node_state = NodeState(state.capacity.cluster)
    for pod, node in state.leaving:
        node_state.add(pod, node, -1)
    contention = Contention(node_state)
    for room in state.capacity.reserves.active:
        contention.keep_free(room.fit.pod, room.kept)
    binding, busy = set[JobKey](), 0
    for key, pod, row, _ in expected:
        contention.expect(contender := contention.contender(pod, growth=False, planned=row.placements), row.count)
        if isinstance(key, JobKey) and key in turns and gpus(row.requests):
            binding.add(key)
            busy |= contender.nodes

    steps = {p.job.key: p.pod_sets_between(p.job.size, p.target) for p in state.jobs if p.target > p.job.size}
    growths = []
    for job in growing:
        demands = [(contention.contender(fit.pod, growth=True), pods) for fit, pods in steps[job.key]]
        growths.append(_PlannedGrowth(job, demands, turns.get(job.key, 0)))
    growths.sort(key=_PlannedGrowth.order)

    # A job that took room as it came free, pod by pod, would restart once for each.
    emptying = sorted(set(going))
    waiting = {g.plan.key for g in growths if g.plan.target != g.plan.max and g.has_room_on(emptying)}
    if not waiting and (at_risk := gpus_at_risk(result, node_state, binding)):
        # Pods that were mixed with the last wave's would not go where they were forecast to.
        waiting = {g.plan.key for g in growths if any(contender.nodes & busy for contender, _ in g.demands)}
        first = _forecast_first([g for g in growths if g.plan.key not in waiting], at_risk, gpu_order)
        if first and contention.safe(first[0].demands):
            # The next plan follows at once, for the jobs on other nodes.
            growths = [*(g for g in growths if g.plan.key in waiting), *first]

    wave = []
    for job, demands, _ in growths:
        if job.key not in waiting and contention.safe(demands):
            wave.append(job)
            for contender, count in demands:
                contention.expect(contender, count)
                in_flight += count
            if in_flight >= _WAVE_PODS:
                break
        else:
            for contender, count in demands:
                contender.wanted += count
    return wave


def _forecast_first(
    growths: Sequence[_PlannedGrowth], at_risk: GpusAtRisk, gpu_order: GpuOrder
) -> list[_PlannedGrowth]:
    """The growth that the forecast puts first, and those right after it whose pods are the same to the scheduler."""
    by_key = {g.plan.key: g for g in growths if gpus(g.plan.requests)}
    if not by_key:
        return []
    hardest_first = sorted(by_key, key=lambda key: by_key[key]._replace(turn=0).order())
    best = [by_key[key] for key in gpu_order.best(at_risk, list(by_key), hardest_first)]
    return list(takewhile(lambda g: g.demands[0][0] is best[0].demands[0][0], best))
