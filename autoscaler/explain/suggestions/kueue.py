"""Changes for a job that Kueue's quota holds: more of it, or leave to borrow."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from msgspec import structs

from autoscaler.explain.next_step import NextStep
from autoscaler.explain.suggestions.bisection import Bisection, single
from autoscaler.explain.suggestions.bounds import as_quantity
from autoscaler.explain.suggestions.what_if import Change
from autoscaler.model.kube.kueue import ClusterQueue, FlavorQuotas
from autoscaler.model.quantity import CPU
from autoscaler.planning.kueue.growth import shortfall
from autoscaler.planning.kueue.tree import FlavorResource


def more_kueue_quota(at: NextStep) -> Iterator[Bisection[Any]]:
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
        return as_quantity(key.resource, amount if key.resource == CPU else amount * 1000)

    def change(workers: int) -> Change:
        lacks = shortfall(accounts, account, workers, settings.kueue_borrowing)
        raised = {key: written(key, queue.quota[key] + lack) for key, lack in lacks.items()}
        words = (f"{k.resource} in flavor {k.flavor} from {written(k, queue.quota[k])} to {raised[k]}" for k in raised)
        stored = _with_quotas(capacity.cluster.all(ClusterQueue)["", queue.name], raised)
        return Change("quota", f"raise {' and '.join(words)} in {queue}", [stored])

    # Other jobs of the queue may take the first of what is added.
    yield Bisection(range(at.step, at.step + 64), change, likely=at.idle_room >= at.step)
    if at.idle_room > at.step:
        yield single(change(at.idle_room))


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
