"""Where even shares would leave GPUs without CPU or memory beside them, the jobs that need least of those get more."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from autoscaler.fit.node_state import HUGE, NodeState
from autoscaler.model.quantity import CPU, MEMORY, gpus, is_gpu
from autoscaler.planning.growth_order import better_off
from autoscaler.planning.job_state import JobState
from autoscaler.planning.replicas import room_of

_PENALTIES = (1.5, 4)
"""The factors by which a job that needs more for each GPU may count as better off than it is. The last is the bound."""
_ALIKE = 1.1

_Free = Mapping[str, NDArray[np.int64]]


def fill_without_stranding(jobs: Sequence[JobState], fill: Callable[[Mapping[JobState, float]], None]) -> None:
    """Calls `fill` with the least penalties that put the most GPUs to use. Other calls are undone."""
    if len({_asks(planned) for planned in jobs if planned.gpus}) < 2:
        return fill({})
    node_state = jobs[0].capacity.node_state
    before, demanding = _copy(node_state.free_array), _demanding(node_state, jobs)
    with node_state.undo.trial() as trial:
        fill({})
        if not (demanding and (after := _stranded(node_state.free_array, jobs)) and after > _stranded(before, jobs)):
            return trial.keep()
        most, best = gpus(node_state.used), 1.0
        at_once = most - _kept_for_later(jobs)
    for penalty in _PENALTIES:
        with node_state.undo.trial():
            fill(dict.fromkeys(demanding, penalty))
            if (used := gpus(node_state.used)) > most and used - _kept_for_later(jobs) >= at_once:
                most, best = used, penalty
    return fill(dict.fromkeys(demanding, best))


def move_strands(receiver: JobState, donors: Sequence[JobState], targets: Mapping[JobState, int]) -> bool:
    """Whether the move just made from `targets` strands GPUs, to even out shares that were within the bound."""
    moved = receiver, *donors
    if sum(planned.gpus * (planned.target - targets[planned]) for planned in moved) >= 0:
        return False
    bound = better_off(receiver.policy.score(targets[receiver]), _PENALTIES[-1])
    if any(donor.priority < receiver.priority or donor.policy.score(donor.target) > bound for donor in donors):
        return False
    after = receiver.capacity.node_state.free_array
    before = _copy(after)
    for planned in moved:
        low, high = sorted((planned.target, targets[planned]))
        for pod, node in room_of(planned.replicas[low:high]):
            for name, amount in pod.requests.items():
                before[name][node] += min(amount, HUGE // 2) * (1 if planned is receiver else -1)
    return _stranded(after, moved) > _stranded(before, moved)


def _kept_for_later(jobs: Sequence[JobState]) -> int:
    """The GPUs that go to jobs in cooldown. They stay idle until it ends."""
    return sum(planned.gpus * max(planned.target - planned.job.size, 0) for planned in jobs if planned.cooling)


def _stranded(free: _Free, jobs: Sequence[JobState]) -> int:
    """The free GPUs beyond what the CPU and memory beside them, and under the ceiling, would serve."""
    asks: dict[str, set[tuple[float, float]]] = {}
    for planned in jobs:
        for name in filter(is_gpu, planned.requests) if planned.target < planned.job.maximum else ():
            asks.setdefault(name, set()).add(_asks(planned))
    count, node_state, left = 0, jobs[0].capacity.node_state, jobs[0].capacity.ceiling.left()
    for name in asks.keys() & free.keys():
        usable = idle = np.maximum(free[name], 0).astype(np.float64)
        most = math.inf
        for resource, least in zip((CPU, MEMORY), map(min, zip(*asks[name], strict=True)), strict=True):
            if least:
                usable = np.minimum(usable, np.maximum(free[resource], 0) // least)
                freed = np.subtract(free[resource], node_state.free_array[resource], dtype=np.float64).sum()
                most = min(most, max(left[resource] + freed, 0) // least)
        count += int(idle.sum() - min(usable.sum(), most))
    return count


def _demanding(node_state: NodeState, jobs: Sequence[JobState]) -> list[JobState]:
    """Those that need more for each GPU than the leanest of the jobs with the smallest workers, which fill the gaps."""
    idle = np.zeros(len(node_state.index), dtype=np.bool_)
    for name in filter(is_gpu, node_state.total):
        idle |= node_state.free_array[name] > 0
    beside = [np.maximum(node_state.free_array[name][idle], 0).sum(dtype=np.float64) + 1 for name in (CPU, MEMORY)]
    need = {
        planned: max(ask / there for ask, there in zip(_asks(planned), beside, strict=True))
        for planned in jobs
        if planned.gpus
    }
    _, least = min((planned.gpus, amount) for planned, amount in need.items())
    return [planned for planned, amount in need.items() if amount > least * _ALIKE]


def _asks(planned: JobState) -> tuple[float, float]:
    """CPU and memory for each GPU."""
    requests, count = planned.requests, planned.gpus
    return requests.get(CPU, 0) / count, requests.get(MEMORY, 0) / count


def _copy(free: _Free) -> dict[str, NDArray[np.int64]]:
    return {name: array.copy() for name, array in free.items()}
