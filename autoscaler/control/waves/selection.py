"""Which of a plan's resizes to make now.

The scheduler spreads pods and knows nothing of our packing, so a correct plan made all at once strands its large pods.
Shrinks go first. Then come the hardest pods, with every job that can neither harm them nor be harmed. The rest wait
for a later plan, which starts from where the scheduler really put them. Where GPUs could be stranded, `gpu_order` says
whose pods come next.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce
from itertools import takewhile
from operator import or_
from typing import NamedTuple

from autoscaler.control.waves.contention import Contender, Contention
from autoscaler.control.waves.gpu_order import GpuOrder
from autoscaler.control.waves.gpus_at_risk import GpusAtRisk, gpus_at_risk
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import JobKey
from autoscaler.model.limits import JobLimits
from autoscaler.model.plan import JobPlan
from autoscaler.model.quantity import devices, gpus
from autoscaler.model.reasons import Reason
from autoscaler.planning.pending.results import PendingPods
from autoscaler.planning.result import PlanResult

_WAVE_PODS = 1000
"""Controllers create some 20 pods a second. A larger wave would outlast the time that its pods are given to bind."""
_LEFT_TO_OTHERS = Reason("no-node-fits", "the rest of the room is left to other jobs, so that fewer GPUs are stranded")

Replan = Callable[[Mapping[JobKey, JobLimits]], Sequence[JobPlan]]
"""Plans the same cluster again, with these limits besides."""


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
    replan: Replan,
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

    states = {planned.job.key: planned for planned in state.jobs if planned.target > planned.job.size}

    def growth(job: JobPlan) -> _PlannedGrowth:
        steps = states[job.key].pod_sets_between(job.current, job.target)
        demands = [(contention.contender(fit.pod, growth=True), pods) for fit, pods in steps]
        return _PlannedGrowth(job, demands, turns.get(job.key, 0))

    growths = sorted(map(growth, growing), key=_PlannedGrowth.order)

    # A job that took room as it came free, pod by pod, would restart once for each.
    emptying = sorted(set(going))
    waiting = {g.plan.key for g in growths if g.plan.target != g.plan.max and g.has_room_on(emptying)}
    if not waiting and (at_risk := gpus_at_risk(result, node_state, binding)):
        # Pods that were mixed with the last wave's would not go where they were forecast to.
        waiting = _sharing_nodes(growths, busy)
        gpu_order.shares.follow(result, at_risk, node_state)
        ready = [g for g in growths if g.plan.key not in waiting and gpus(g.plan.requests)]
        sizes = _forecast_first(ready, at_risk, gpu_order) if any(contention.safe(g.demands) for g in ready) else {}
        first = [growth(job) for job in _with_sizes(growing, sizes, gpu_order.shares.jobs, replan)]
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


def _sharing_nodes(growths: Sequence[_PlannedGrowth], nodes: int) -> set[JobKey]:
    """The jobs with room on these nodes, and those that could get ahead of such a GPU job on its other nodes."""
    while True:
        found = [g for g in growths if any(contender.nodes & nodes for contender, _ in g.demands)]
        more = reduce(or_, (each.nodes for g in found if gpus(g.plan.requests) for each, _ in g.demands), nodes)
        if more == nodes:
            return {g.plan.key for g in found}
        nodes = more


def _forecast_first(growths: Sequence[_PlannedGrowth], at_risk: GpusAtRisk, gpu_order: GpuOrder) -> dict[JobKey, int]:
    """The sizes of the job that the forecast puts first, and of those right after it whose pods are the same."""
    by_key = {g.plan.key: g for g in growths}
    hardest_first = sorted(by_key, key=lambda key: by_key[key]._replace(turn=0).order())
    sizes = gpu_order.best(at_risk, list(by_key), hardest_first)
    first = by_key[next(iter(sizes))].demands[0][0]
    return {key: sizes[key] for key in takewhile(lambda key: by_key[key].demands[0][0] is first, sizes)}


def _with_sizes(
    growing: Sequence[JobPlan], sizes: Mapping[JobKey, int], others: Collection[JobKey], replan: Replan
) -> list[JobPlan]:
    """A size that the plan did not give must pass every check all the same, so it comes from a plan as well."""
    planned = {job.key: job for job in growing}
    if any(planned[key].target != size for key, size in sizes.items()):
        needy = {job.key for job in growing if job.current < (job.min or 0)}
        limits = {key: JobLimits(no_growth=_LEFT_TO_OTHERS) for key in others if key not in needy}
        limits |= {key: JobLimits(refused_growth=(size + 1, _LEFT_TO_OTHERS)) for key, size in sizes.items()}
        again = {job.key: job for job in replan(limits) if job.target != job.current}
        reached = (key in again and again[key].target >= min(size, planned[key].target) for key, size in sizes.items())
        if all(reached) and all(job.action == "grow" for job in again.values()):
            planned = again
    return [planned[key] for key in sizes]
