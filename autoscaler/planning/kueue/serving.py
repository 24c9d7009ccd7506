"""Queued Workloads wait for room too: jobs that share their quota shrink, if that gets them admitted and running."""

from collections.abc import Container, Iterator, Sequence
from functools import cached_property, partial

from autoscaler.model.reasons import Reason, listed
from autoscaler.planning.growth_order import in_growth_order
from autoscaler.planning.job_state import JobState
from autoscaler.planning.kueue.accounts import Accounts
from autoscaler.planning.kueue.queued import Queued, just_admitted
from autoscaler.planning.kueue.queues import LeftWaiting, QueueState, assign, choices
from autoscaler.planning.kueue.requests import KueueRequest, name_of, of_workers, queue_order, requests_of, usage_of
from autoscaler.planning.kueue.tree import QuotaHolder
from autoscaler.planning.pending.groups import PendingGroup, PendingResult
from autoscaler.planning.pending.reservations import Placed, Reservations
from autoscaler.planning.quotas import Excess, RoomRequest
from autoscaler.planning.reclaim.constraints import Constraints
from autoscaler.planning.reclaim.reclaimer import Reclaimer
from autoscaler.planning.state import PlanState

_ROUNDS = 4
_MOST_LISTED = 50
"""Of the Workloads that are left waiting in one queue. A queue may hold thousands."""


def serve_queued(state: PlanState, reservations: Reservations) -> None:
    if not (accounts := state.capacity.kueue):
        return
    with state.after_terminations():
        for queue, usage in accounts.queues.releasing:
            queue.charge(usage, -1)
        _WaitingWorkloads(state, accounts, reservations).serve()
        if state.capacity.settings.kueue_borrowing != "always":
            _stop_borrowing(state, accounts)
        for queue, usage in accounts.queues.releasing:
            queue.charge(usage)


def _stop_borrowing(state: PlanState, accounts: Accounts) -> None:
    """A queue that growth has filled borrows for its next job. A lender may then evict either, so growth is undone."""
    grown = [planned for planned in state.jobs if planned.account and planned.target > planned.job.submitted]
    for queue in dict.fromkeys(planned.account.queue for planned in grown if planned.account):
        if not queue or not (exposed := queue.reclaimable()) or queue.root in accounts.queues.out_of_date:
            continue
        jobs = [planned for planned in grown if planned.account and planned.account.queue is queue]
        before = {planned: planned.target for planned in jobs}
        with state.capacity.undo.trial() as trial:
            for planned in reversed(in_growth_order(jobs)):
                assert planned.account
                while queue.reclaimable().keys() & planned.account.cost.keys():
                    if (size := planned.size_below(planned.job.submitted)) is None:
                        break
                    planned.resize(size)
            if not queue.reclaimable():
                trial.keep()
        risk = f"{queue} borrows quota, for which ClusterQueue {min(exposed.values())} could evict its jobs"
        for planned in jobs:
            if planned.target < before[planned]:
                planned.reasons.cause = Reason("kueue-quota", risk)


class _WaitingWorkloads:
    """The Workloads that still wait for quota which some elastic job shares, in Kueue's order."""

    def __init__(self, state: PlanState, accounts: Accounts, reservations: Reservations) -> None:
        self._state, self._accounts, self._reservations = state, accounts, reservations
        self._capacity = state.capacity
        self._jobs: dict[QuotaHolder, list[JobState]] = {}
        for planned in state.jobs:
            if planned.account and planned.account.queue:
                self._jobs.setdefault(planned.account.queue.root, []).append(planned)
        self._waiting = dict.fromkeys(self._gather())
        self._overtaken = False

    def serve(self) -> None:
        for admitted, missing in just_admitted(self._state, self._accounts, self._jobs):
            if placed := self._reservations.place(group := admitted.pending_pods(missing)):
                self._record(group, placed, f"Kueue has admitted it to {admitted.queue}, and its pods are due")
        # Kueue admits what fits without waiting for us, whatever is ahead of it, unless the queue is strict.
        blocked: set[QueueState] = set()
        for queued in list(self._waiting):
            free = queued.queue not in blocked and not queued.refusal and not self._ahead(queued)
            if free and (requests := assign(queued.queue, queued.requests)):
                self._await_admission(queued, requests)
            elif queued.queue.strict:
                blocked.add(queued.queue)
        # One that had to let another go first is tried again, so that a job shrinks once for both.
        for _ in range(_ROUNDS):
            count, self._overtaken = len(self._waiting), False
            refused = self._shrink_in_order()
            if not self._overtaken or len(self._waiting) == count:
                break
        for queued in self._waiting:
            self._leave_waiting(queued, self._ahead(queued) or refused[queued.equivalence_key])

    def _shrink_in_order(self) -> dict[object, str]:
        """Returns, by their `equivalence_key`, why those that are left are not admitted."""
        refused: dict[object, str] = {}
        blocked: set[QueueState] = set()
        for queued in list(self._waiting):
            if queued.queue in blocked or self._ahead(queued):
                continue
            if why := refused.get(queued.equivalence_key) or self._shrink_for(queued):
                refused[queued.equivalence_key] = why
                if queued.queue.strict and not queued.queue.ordered_by_usage:
                    blocked.add(queued.queue)
        return refused

    def _gather(self) -> Iterator[Queued]:
        accounts = self._accounts
        passed_over = accounts.of_running_jobs | set(self._too_large())
        for workload in accounts.workloads:
            if workload.status.admission or not workload.spec.active or name_of(workload) in passed_over:
                continue
            queue = accounts.queues.find(workload.metadata.namespace, workload.spec.queue_name)
            if isinstance(queue, QueueState) and queue.root in self._jobs:
                queued = Queued(workload, queue, self._capacity)
                if workload.metadata.annotations.replaces:  # The growth of a job that runs already.
                    queue.left_waiting.append(LeftWaiting(str(queued.key), queued.priority))
                elif queued.requests:
                    yield queued

    def _too_large(self) -> Iterator[str]:
        """The Workloads that Kueue is about to make smaller, as their job is. Nobody shrinks for their old size."""
        for planned in self._state.all_jobs:
            job = planned.job
            if job.kueue and not job.kueue.per_pod and job.templates and not job.assigned:
                for name, workload in self._accounts.workloads_of(job).items():
                    request = of_workers(requests_of(self._capacity.cluster, workload), job.key)
                    if request and request.pods > planned.target * len(job.templates):
                        yield name

    def _ahead(self, queued: Queued) -> str | None:
        ahead = queued.queue.ahead_of(queued.priority)
        return f"the queue is StrictFIFO, and {ahead[0]} is ahead of it" if ahead else None

    def _await_admission(self, queued: Queued, requests: list[KueueRequest]) -> None:
        """Its room is kept only for a while, or an outage of Kueue would hold up the jobs outside it."""
        queue, group = queued.queue, queued.pending_pods(requests)
        resized = (planned.job.last_resize or 0 for planned in self._jobs[queue.root])
        until = max(queued.since, *resized) + self._state.context.timing.bind_timeout
        self._state.replan_times.append(until)
        recent = self._capacity.now < until or any(planned.shrunk for planned in self._jobs[queue.root])
        placed = self._reservations.place(group) if recent else None
        if not placed and queue.by_topology(requests) and self._capacity.misfit(group.pod_sets, ""):
            return  # It waits for room, and has no pods to show for it.
        self._keep_quota(queued, requests)
        if placed:
            self._record(group, placed, f"{queue} has quota for it, which is kept until Kueue admits it")
        else:
            why = "its pods have no room yet" if recent else "Kueue has not admitted it"
            self._list(group, f"{queue} has quota for it, which is kept, but {why}")

    def _shrink_for(self, queued: Queued) -> str | None:
        """Returns why not."""
        if queued.refusal:
            return queued.refusal
        if queued.queue.root in self._accounts.queues.out_of_date:
            return "Kueue counts quota for Workloads that are not seen, so no job shrinks for it yet"
        refusals = []
        for requests in choices(queued.queue, queued.requests):
            if not (why := self._try(queued, requests)):
                return None
            refusals.append(why)
        return refusals[0]

    def _try(self, queued: Queued, wanted: list[KueueRequest]) -> str | None:
        queue, usage = queued.queue, usage_of(wanted)
        lacks = next((queue.describe(key, usage[key], "the job needs") for key in queue.shortfall(usage)), "")
        if lacks and self._reclaimer.budget_spent:
            return lacks
        with self._capacity.undo.trial() as trial:
            gave = self._free_quota(queued, wanted) if lacks else []
            if not (requests := assign(queue, queued.requests)):
                return f"{lacks}; no job of its priority or lower can shrink enough to help"
            if why := queue.unjudged(requests):
                return why
            if gave and (
                why := self._order_unknown(queued, requests, gave) or self._admitted_instead(queued, requests)
            ):
                return why
            group = queued.pending_pods(requests)
            if group.refusal:
                return group.refusal.message
            if not (placed := self._reservations.place(group)):
                gave += self._reclaimer.make_room(RoomRequest(group.pod_sets), self._constraints(group, group.priority))
                if not (placed := self._reservations.place(group)):
                    why = self._reservations.refusal(group).message
                    return f"no job shrinks for it, as its pods would not run: {why}"
            trial.keep()
        gave = list(dict.fromkeys(gave))
        self._keep_quota(queued, requests)
        self._record(group, placed, f"it waits in {queue}", gave)
        for planned in gave:
            if len(planned.reasons.receivers) == 1:
                planned.reasons.cause = Reason("make-room", f"gives way to {queued.key}, which waits in {queue}")
        return None

    def _free_quota(self, queued: Queued, wanted: list[KueueRequest]) -> list[JobState]:
        """Shrinks the jobs whose Workloads have the lowest priority first."""
        queue, usage, levels = queued.queue, usage_of(wanted), dict[int, set[JobState]]()

        def gives(among: Container[JobState], planned: JobState, short: Excess) -> bool:
            return planned in among and bool(
                planned.account and planned.account.gives_to(queue, queued.priority, short)
            )

        for planned in self._jobs[queue.root]:
            if planned.account and planned.target > planned.floor and gives([planned], planned, queue.shortfall(usage)):
                levels.setdefault(planned.account.priority, set()).add(planned)
        if not levels:
            return []
        before, gave = {planned: planned.target for level in levels.values() for planned in level}, []
        group = queued.pending_pods(wanted)
        for _, level in sorted(levels.items()):
            constraints = self._constraints(group, max(group.priority, *(planned.priority for planned in level)))
            gave += self._reclaimer.reduce_excess(
                self._reclaimer.donors.for_pods(group.pod_sets, constraints),
                partial(queue.shortfall, usage),
                partial(gives, level),
            )
        # One job's large step may have made some of another's shrink needless.
        for planned in () if queue.shortfall(usage) else reversed(gave):
            while (start := planned.target) < before[planned]:
                with self._capacity.undo.trial() as trial:
                    planned.resize(min(planned.job.size_above(start) or before[planned], before[planned]))
                    if queue.shortfall(usage):
                        break
                    trial.keep()
        return [planned for planned in gave if planned.target < before[planned]]

    def _admitted_instead(self, queued: Queued, requests: list[KueueRequest]) -> str | None:
        """A Workload that would get the freed quota instead. Among queues, those that need not borrow lead."""
        order, seen = (queued.queue.would_borrow(usage_of(requests)), queue_order(queued.workload)), set()
        sharing = {queue for queue in self._accounts.queues.by_name.values() if queue.root is queued.queue.root}
        for other in self._waiting:
            if other is queued:
                # Those after it lead only by not borrowing.
                sharing = {queue for queue in sharing if order[0] and queue is not queued.queue}
                if not sharing:
                    break
            if other.queue not in sharing or other.equivalence_key in seen:
                continue
            seen.add(other.equivalence_key)
            if other.refusal or not (theirs := assign(other.queue, other.requests)):
                continue
            borrows = order[0] if other.queue is queued.queue else other.queue.would_borrow(usage_of(theirs))
            if (borrows, queue_order(other.workload)) < order and queued.is_displaced_by(other, theirs):
                self._overtaken = True
                return f"Kueue would give the quota that a shrink frees to {other.key}"
        return None

    def _order_unknown(self, queued: Queued, requests: list[KueueRequest], gave: Sequence[JobState]) -> str | None:
        """Fair sharing's order is not modelled, so a shrink must be right whichever Workload Kueue takes first."""
        queue, seen = queued.queue, set()
        by_share = queue.status.fair_sharing is not None and queue.would_borrow(usage_of(requests))
        least = max(planned.account.priority for planned in gave if planned.account)
        for other in self._waiting if by_share or queue.ordered_by_usage else ():
            if other.queue is queue:
                may_lead = queue.ordered_by_usage and other.local_queue != queued.local_queue
            else:
                may_lead = by_share and other.queue.root is queue.root
            if not may_lead or other.equivalence_key in seen:
                continue
            seen.add(other.equivalence_key)
            if theirs := None if other.refusal else assign(other.queue, other.requests):
                wasted = other.priority < least and queued.is_displaced_by(other, theirs)
            else:
                wasted = other.queue is queue and queue.strict
            if wasted:
                self._overtaken = True
                return f"Kueue's fair sharing may put {other.key} first, so a shrink may not get it admitted"
        return None

    def _constraints(self, group: PendingGroup, priority: int) -> Constraints:
        return Constraints.for_need(priority, self._reservations.team_of(group), group.requests)

    def _keep_quota(self, queued: Queued, requests: Sequence[KueueRequest]) -> None:
        del self._waiting[queued]
        queued.queue.charge(usage := usage_of(requests))
        for key in usage:
            self._accounts.reserved_for.setdefault((queued.queue.root, key), []).append(str(queued.key))

    def _leave_waiting(self, queued: Queued, why: str) -> None:
        queue, left = queued.queue, LeftWaiting(str(queued.key), queued.priority)
        queue.left_waiting.append(left)
        if len(queue.left_waiting) > _MOST_LISTED:
            return
        self._list(queued.pending_pods(queued.requests), f"it waits in Kueue: {why}")
        for requests in () if queued.refusal else choices(queue, queued.requests):
            self._accounts.pending_usage.append((queue, usage := usage_of(requests)))
            for key in usage:
                self._accounts.waiting_for.setdefault((queue.root, key), {})[queue] = left

    def _record(self, group: PendingGroup, placed: Placed, message: str, gave: Sequence[JobState] = ()) -> None:
        results, start = self._reservations.results, len(self._reservations.results)
        self._reservations.record(group, placed, gave)
        for i, result in enumerate(results[start:], start):
            if names := sorted(map(str, result.helped_by)):
                verb = "gives" if len(names) == 1 else "give"
                results[i] = result._replace(reason=Reason("make-room", f"{message}; {listed(names)} {verb} way"))
            else:
                results[i] = result._replace(status="fits", reason=Reason("fits", message))

    def _list(self, group: PendingGroup, message: str) -> None:
        reason = Reason("kueue-quota", message)
        self._reservations.results += [PendingResult(group, pods, "unplaceable", reason) for pods in group.pod_sets]

    @cached_property
    def _reclaimer(self) -> Reclaimer:
        return Reclaimer(self._capacity, self._state.jobs)
