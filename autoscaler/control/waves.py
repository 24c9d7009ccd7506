"""Which of a plan's resizes to make now.

The scheduler spreads pods and knows nothing of our packing, so a correct plan made all at once strands its large pods.
Shrinks go first. Then come the hardest pods, with every job that can neither harm them nor be harmed. The rest wait
for a later plan, which starts from where the scheduler really put them.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from autoscaler.cluster import Cluster
from autoscaler.control.contention import Contender, Contention
from autoscaler.fit.admission.template import admit, admit_replica
from autoscaler.fit.node_state import NodeState
from autoscaler.model.job import Job, JobKey
from autoscaler.model.kube.pod import Pod
from autoscaler.model.plan import JobPlan, Plan, Waiting
from autoscaler.model.quantity import devices

_WAVE_PODS = 1000
"""Controllers create some 20 pods a second. A larger wave would outlast the time that its pods are given to bind."""


class _Growth(NamedTuple):
    plan: JobPlan
    demands: list[tuple[Contender, int]]
    turn: float

    def order(self) -> tuple[bool, float, int, int, JobKey]:
        """The pods with the fewest places first, and those without devices last, lest they strand some.

        A job that has just been resized goes after those that have not. Otherwise it would nibble at their room, a
        restart at a time, wherever the scheduler leaves a gap that the plan did not.
        """
        count, places = devices(self.plan.requests), min(int(contender.room.sum()) for contender, _ in self.demands)
        return not count, self.turn, places, -count, self.plan.key


def next_wave(
    cluster: Cluster,
    jobs: Mapping[JobKey, Job],
    plan: Plan,
    expected: Sequence[Waiting],
    going: Collection[Pod],
    turns: Mapping[JobKey, float],
    now: float,
) -> list[JobPlan]:
    """`expected` are the waiting pods that we expect to bind, and `going` the pods that our shrinks are removing.

    `turns` has the time of each resize in the waves that led to this one.
    """
    if shrinks := [job for job in plan.jobs if job.action == "shrink"]:
        return shrinks
    growing = [job for job in plan.jobs if job.action == "grow"]
    in_flight = sum(waiting.count for waiting in expected if waiting.above_minimum)
    if not growing or in_flight > _WAVE_PODS // 2:
        return []

    # Room is judged as it will be once the pods that are leaving have left, for a pod may bind before or after.
    node_state = NodeState(cluster)
    position = node_state.index.position
    for pod in (*cluster.terminating.values(), *(pod for job in jobs.values() for pod in job.surplus)):
        if pod.node in position and now < pod.stuck_at:
            node_state.add(pod, position[pod.node], -1)
    contention = Contention(node_state)
    by_name = {(key.namespace, key.local_name): job for key, job in jobs.items()}
    for waiting in expected:
        for pod in _waiting_pods(cluster, by_name, waiting):
            contention.expect(contention.contender(pod, growth=False, planned=waiting.placements), waiting.count)

    growths = [
        _Growth(
            job,
            [
                (contention.contender(pod, growth=True), count * (job.target - job.current))
                for pod, count in _replica_pods(cluster, jobs[job.key])
            ],
            turns.get(job.key, 0),
        )
        for job in growing
    ]
    emptying = sorted({position[pod.node] for pod in going if pod.node in position})
    wave = []
    for job, demands, _ in sorted(growths, key=_Growth.order):
        # A job that took room as it came free, pod by pod, would restart once for each.
        more_to_come = job.target != job.max and any(contender.room[emptying].any() for contender, _ in demands)
        if not more_to_come and contention.safe(demands):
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


def leaving(cluster: Cluster, jobs: Collection[Job], now: float) -> Iterator[Pod]:
    """The pods that these jobs have given up, and that are about to free their room."""
    owners = {pod.owner for job in jobs for replica in job.replicas for pod in replica.pods if pod.owner}
    yield from (pod for job in jobs for pod in job.surplus)
    yield from (pod for pod in cluster.terminating.values() if pod.owner in owners and now < pod.stuck_at)


def _replica_pods(cluster: Cluster, job: Job) -> list[tuple[Pod, int]]:
    """Each kind of pod in one more replica, and how many of it."""
    pods = [admitted.pod for admitted in admit_replica(cluster, job)]
    counts = Counter(map(id, pods))
    return list({id(pod): (pod, counts[id(pod)]) for pod in pods}.values())


def _waiting_pods(cluster: Cluster, jobs: Mapping[tuple[str, str], Job], waiting: Waiting) -> list[Pod]:
    """A pod like those of this line of the plan."""
    pods = [pod] if (pod := cluster.waiting.get((waiting.namespace, waiting.name))) else []
    if job := jobs.get((waiting.namespace, waiting.name)):
        pods += (pod for replica in job.replicas for pod in replica.pods if not pod.node)
        pods += (pod for pod in job.fixed_pods if not pod.node)
        pods += (pod for pod, _ in _replica_pods(cluster, job))
        pods += (admit(cluster, waiting.namespace, template).pod for template in job.fixed_due)
    return ([pod for pod in pods if pod.requests == waiting.requests] or pods)[:1]
