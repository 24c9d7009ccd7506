"""The changes to suggest that raise or lift a limit: a job's sizes, the ceiling, a quota, a cordon or a pause."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial

from msgspec import structs

from autoscaler.explain.subject import NextStep
from autoscaler.explain.what_if import Bisection, Change, single
from autoscaler.fit.admission.quota import Charge
from autoscaler.fit.eligible import taint_refusal
from autoscaler.model.job import Job
from autoscaler.model.kube.admission import Namespace, ResourceQuota
from autoscaler.model.kube.kueue import ClusterQueue, FlavorQuotas
from autoscaler.model.pause import CLUSTER_NAMESPACE
from autoscaler.model.quantity import CPU, format_amount, is_bytes, to_units
from autoscaler.model.reasons import listed
from autoscaler.model.status import Log
from autoscaler.planning.capacity import pauses_in
from autoscaler.planning.kueue.accounts import shortfall
from autoscaler.planning.kueue.tree import FlavorResource
from autoscaler.planning.reserves import ReservedRoom
from autoscaler.workloads.assessment.bounds import bounds, launcher_limit, limits_of
from autoscaler.workloads.options import HOLD_UNTIL, PREFIX, JobOptions
from autoscaler.workloads.part import Limit

_MOST_CORDONS = 2
_CORDON_TAINT = "node.kubernetes.io/unschedulable"


def higher_maximum(at: NextStep) -> Iterator[Bisection]:
    job, options = at.planned.job, at.subject.options
    limits, launcher = _limits(at)

    def change(size: int) -> Change:
        binding = [limit for limit in limits if limit.high is not None and limit.high < size]
        places = [limit.source for limit in binding]
        if options.sizes and size not in options.sizes:
            places.insert(0, f"{PREFIX}sizes")
        if options.max_replicas is not None and options.max_replicas < size:
            places.insert(0, "the jobs rule" if options.from_rule else f"{PREFIX}max-replicas")
        raised = options._replace(max_replicas=size, sizes=options.sizes and tuple(sorted({*options.sizes, size})))
        return Change(
            "max",
            f"raise its maximum from {job.maximum} to {size}, in {listed(places)}",
            edit=_resized(raised, [limit._replace(high=size) if limit in binding else limit for limit in limits]),
            replaces_workers=launcher in binding,
        )

    # A limit that is no range, such as the work that is left, is not there to be raised.
    cap = min((limit.high for limit in limits if limit.high is not None and not limit.is_range), default=math.inf)
    above = range(job.maximum + options.step, int(min(2 * job.maximum, cap)) + 1, options.step)
    sizes = [size for size in options.sizes if job.maximum < size <= cap] or above
    for allowed in (limit.only for limit in limits if limit.only is not None):
        sizes = [size for size in allowed if size in sizes]
    if sizes:
        yield single(change(sizes[0]))
        if further := [size for size in sizes[1:] if size <= at.workers + at.idle_room]:
            yield single(change(further[-1]))


def smaller_step(at: NextStep) -> Iterator[Bisection]:
    job, options, (limits, _) = at.planned.job, at.subject.options, _limits(at)

    def with_size(size: int) -> Change:
        sizes = tuple(sorted({*options.sizes, size}))
        return Change("step", f"add {size} to {PREFIX}sizes", edit=_resized(options._replace(sizes=sizes), limits))

    def with_step(step: int) -> Change:
        message = f"lower {PREFIX}step from {options.step} to {step}"
        return Change("step", message, edit=_resized(options._replace(step=step), limits))

    if options.sizes and not at.at_max:
        # From the top down, since the size that gains most is no larger a change than any other.
        between = range(min(at.workers + max(at.idle_room, 1), at.workers + at.step - 1), at.workers, -1)
        yield Bisection([size for size in between if size not in job.sizes], with_size, likely=at.idle_room > 0)
    elif options.step > 1:
        # Divisors, so that every size that it may have now stays allowed.
        steps = [step for step in range(min(options.step // 2, 1024), 0, -1) if options.step % step == 0]
        guess = sum(step > at.idle_room for step in steps)
        yield Bisection(steps, with_step, guess, likely=at.idle_room > 0)


def higher_ceiling(at: NextStep) -> Iterator[Bisection]:
    capacity, requests = at.planned.capacity, at.planned.requests
    max_load = capacity.settings.max_load_desired
    node_state = capacity.node_state

    def bisection(workers: int) -> Bisection:
        over = [name for name in capacity.ceiling.excess(requests, workers) if max_load.of(name) < 1]
        over = [name for name in over if node_state.total[name]]

        def change(percent: int) -> Change:
            share = Fraction(percent, 100)
            names = [name for name in over if max_load.of(name) < share]
            flag = ",".join(f"{name}={float(share):g}" for name in names)
            return Change(
                "ceiling",
                f"raise the ceiling on {listed(names)} to {percent}% (--max-load-desired {flag})",
                max_load=replace(max_load, by_resource={**max_load.by_resource, **dict.fromkeys(names, share)}),
            )

        lowest = min((math.floor(max_load.of(name) * 100) + 1 for name in over), default=101)
        loads = (Fraction(node_state.used[name] + requests[name] * workers, node_state.total[name]) for name in over)
        needed = math.ceil(max(loads, default=0) * 100)
        return Bisection(range(lowest, 101), change, needed - lowest, likely=at.idle_room >= at.step)

    yield bisection(at.step)
    if at.idle_room > at.step and (all_of_it := bisection(at.idle_room)).candidates:
        yield single(all_of_it.change(all_of_it.candidates[min(all_of_it.guess, len(all_of_it.candidates) - 1)]))


def more_quota(at: NextStep) -> Iterator[Bisection]:
    capacity, namespace = at.planned.capacity, at.planned.job.key.namespace
    per_worker: dict[tuple[str, str], Charge] = {}
    for fit, pods in at.planned.pod_sets:
        for charge in capacity.quotas.charges(fit.pod):
            others = per_worker[charge.quota, charge.key].amount if (charge.quota, charge.key) in per_worker else 0
            per_worker[charge.quota, charge.key] = charge._replace(amount=others + charge.amount * pods)

    def exceeded(workers: int) -> list[Charge]:
        return [charge for charge in per_worker.values() if charge.used + charge.amount * workers > charge.hard]

    def change(workers: int) -> Change:
        quotas, words = [], []
        for name in dict.fromkeys(charge.quota for charge in exceeded(workers)):
            own = [charge for charge in exceeded(workers) if charge.quota == name]
            hard = {charge.key: _as_quantity(charge.key, charge.used + charge.amount * workers) for charge in own}
            raised = [f"{c.key} from {_as_quantity(c.key, c.hard)} to {hard[c.key]}" for c in own]
            words.append(f"{' and '.join(raised)} in ResourceQuota {name}")
            quota = capacity.cluster.all(ResourceQuota)[namespace, name]
            spec = structs.replace(quota.spec, hard={**quota.spec.hard, **hard})
            quotas.append(structs.replace(quota, spec=spec))
        return Change("quota", f"raise {', and '.join(words)}", quotas)

    if exceeded(at.step):
        yield from _more_workers(at, change)


def more_kueue_quota(at: NextStep) -> Iterator[Bisection]:
    capacity, account = at.planned.capacity, at.planned.account
    accounts, settings = capacity.kueue, capacity.settings
    if not (accounts and account and (queue := account.queue)):
        return
    if not (short := shortfall(accounts, account, at.step, settings.kueue_borrowing)):
        return
    if shortfall(accounts, account, at.step, "always") != short:
        message = "set kueue_borrowing: always, which risks its eviction where a lender reclaims its quota"
        yield single(Change("borrowing", message, settings=replace(settings, kueue_borrowing="always")))

    def written(key: FlavorResource, amount: int) -> str:
        return _as_quantity(key.resource, amount if key.resource == CPU else amount * 1000)

    def change(workers: int) -> Change:
        lacks = shortfall(accounts, account, workers, settings.kueue_borrowing)
        raised = {key: written(key, queue.quota[key] + lack) for key, lack in lacks.items()}
        words = (f"{k.resource} in flavor {k.flavor} from {written(k, queue.quota[k])} to {raised[k]}" for k in raised)
        stored = _with_quotas(capacity.cluster.all(ClusterQueue)["", queue.name], raised)
        return Change("quota", f"raise {' and '.join(words)} in {queue}", [stored])

    yield from _more_workers(at, change)


def higher_team_limit(at: NextStep) -> Iterator[Bisection]:
    team, settings, requests = at.planned.team, at.planned.capacity.settings, at.planned.requests
    if not (team and (teams := settings.teams) and team.excess(requests, at.step)):
        return

    def change(workers: int) -> Change:
        limit = team.share.limit
        raised = {name: limit[name] + over for name, over in team.excess(requests, workers).items()}
        words = (f"{n} from {format_amount(n, limit[n])} to {format_amount(n, raised[n])}" for n in raised)
        shares = teams.shares | {team.name: replace(team.share, limit=limit | raised)}
        message = f"raise {' and '.join(words)} in the limit of team {team.name}"
        return Change("team-limit", message, settings=replace(settings, teams=replace(teams, shares=shares)))

    yield from _more_workers(at, change)


def smaller_reserve(at: NextStep) -> Iterator[Bisection]:
    capacity = at.planned.capacity

    def change(room: ReservedRoom, count: int) -> Change:
        kept = (
            replace(r, count=count) if r is room.reserve else r
            for r in capacity.settings.reserve
            if count or r is not room.reserve
        )
        message = f"lower the count of {room} from {room.reserve.count} to {count}" if count else f"do without {room}"
        return Change("reserve", message, settings=replace(capacity.settings, reserve=tuple(kept)))

    if capacity.reserves.active and any(reason.code == "reserved" for reason in at.planned.obstacles()):
        for room in capacity.reserves.active:
            yield Bisection(range(room.reserve.count - 1, -1, -1), partial(change, room))


def uncordon(at: NextStep) -> Iterator[Bisection]:
    node_state, fit = at.planned.capacity.node_state, at.planned.pod_sets[0].fit
    found = []
    for position, room in zip(
        fit.eligible.matching.tolist(), fit.needs.room(fit.eligible.matching).tolist(), strict=True
    ):
        node = node_state.index.nodes[position]
        if node.cordoned:
            taints = tuple(taint for taint in node.taints if taint.key != _CORDON_TAINT)
            node = structs.replace(node, cordoned=False, taints=taints)
            if not taint_refusal(node, fit.pod.shape.spec.tolerations, growth=True):
                found.append((room, node))
    for room, node in sorted(found, key=lambda item: -item[0])[:_MOST_CORDONS]:
        yield single(Change("uncordon", f"uncordon node {node.name}", [node]), likely=room > 0)


def release(at: NextStep) -> Iterator[Bisection]:
    """What would have a skipped, paused, held or hand-sized job resized. All that stops it is lifted at once."""
    capacity, job, own = at.planned.capacity, at.planned.job, at.subject.release
    steps, objects = ([own.message], [*own.objects]) if own else ([], [])
    pauses = [p for p in pauses_in(capacity.cluster, capacity.now).all if p.namespace in (None, job.key.namespace)]
    steps += dict.fromkeys(f"run `{pause.resume_command}`" for pause in pauses)
    for name in {pause.namespace or CLUSTER_NAMESPACE for pause in pauses}:
        namespace = capacity.cluster.all(Namespace)["", name]
        resumed = structs.replace(namespace.metadata, annotations=None)
        objects.append(structs.replace(namespace, metadata=resumed))
    if job.hold_until is not None and job.hold_until > capacity.now:
        steps.append(f"remove {HOLD_UNTIL}")
    if job.status.by_hand is not None:
        steps.append(f"run `autoscale resume {job.key}`")
    if steps:
        kind, settings = (own.kind, own.settings) if own else ("unpause", None)
        yield single(Change(kind, ", and ".join(steps), objects, _released, settings))


def _released(job: Job) -> Job:
    back_offs = tuple(back_off for back_off in job.status.back_offs if back_off.cause != "reverted")
    status = structs.replace(job.status, by_hand=None, after=job.size, back_offs=back_offs)
    by_hand = job.status.by_hand is not None or job.status.after not in (None, job.size)
    return replace(job, hold_until=None, status=status if by_hand else job.status)


def _more_workers(at: NextStep, change: Callable[[int], Change]) -> Iterator[Bisection]:
    """`change` raises a shared limit by so many workers. It is tried for the next step, and for all the idle room."""
    # Other jobs under the limit may take the first of what is added.
    yield Bisection(range(at.step, at.step + 64), change, likely=at.idle_room >= at.step)
    if at.idle_room > at.step:
        yield single(change(at.idle_room))


def _limits(at: NextStep) -> tuple[list[Limit], Limit | None]:
    """The bounds that the job has of its own, and the one among them that is in its template."""
    part = at.subject.part
    assert part is not None
    return limits_of(part, at.planned.job.status.log or Log()), launcher_limit(part)


def _resized(options: JobOptions, limits: Sequence[Limit]) -> Callable[[Job], Job]:
    return lambda job: replace(job, sizes=bounds(options, limits, job.submitted).sizes or job.sizes)


def _as_quantity(key: str, thousandths: int) -> str:
    """Bytes are rounded up to a whole Gi or Mi, so that the figure that is shown is the one that was tried."""
    resource = key.removeprefix("requests.").removeprefix("limits.")
    amount = to_units({resource: thousandths})[resource]
    if not is_bytes(resource):
        return format_amount(CPU, thousandths)
    return f"{-(-amount // 2**30)}Gi" if amount >= 2**33 or amount % 2**30 == 0 else f"{-(-amount // 2**20)}Mi"


def _with_quotas(queue: ClusterQueue, nominal: dict[FlavorResource, str]) -> ClusterQueue:
    def raised(flavor: FlavorQuotas) -> FlavorQuotas:
        resources = tuple(
            structs.replace(
                quota, nominal_quota=nominal.get(FlavorResource(flavor.name, quota.name), quota.nominal_quota)
            )
            for quota in flavor.resources
        )
        return structs.replace(flavor, resources=resources)

    groups = tuple(structs.replace(g, flavors=tuple(map(raised, g.flavors))) for g in queue.spec.resource_groups)
    return structs.replace(queue, spec=structs.replace(queue.spec, resource_groups=groups))
