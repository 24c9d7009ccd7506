"""Quota in a tree of ClusterQueues and cohorts: what each may use, lend and borrow."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from autoscaler.model.kube.kueue import ResourceGroup
from autoscaler.model.quantity import Quantity, thousandths, to_units


class FlavorResource(NamedTuple):
    """What a quota is of."""

    flavor: str
    resource: str


Usage = Mapping[FlavorResource, int]


def units(resource: str, quantity: Quantity) -> int:
    return to_units({resource: thousandths(quantity)})[resource]


class QuotaHolder:
    """A ClusterQueue or a cohort: its quota with all that its members lend it, and the use that counts against that."""

    def __init__(self, name: str, groups: Sequence[ResourceGroup] = ()) -> None:
        self.name = name
        self.parent: QuotaHolder | None = None
        self.quota, self.use = Counter[FlavorResource](), Counter[FlavorResource]()
        self.reclaimers: dict[FlavorResource, list[str]] = {}
        """The ClusterQueues, here or beneath, that evict borrowers."""
        self._borrowing_limit: dict[FlavorResource, int] = {}
        self._lending_limit: dict[FlavorResource, int] = {}
        for flavor in (flavor for group in groups for flavor in group.flavors):
            for quota in flavor.resources:
                key = FlavorResource(flavor.name, quota.name)
                self.quota[key] = units(quota.name, quota.nominal_quota)
                if quota.borrowing_limit is not None:
                    self._borrowing_limit[key] = units(quota.name, quota.borrowing_limit)
                if quota.lending_limit is not None:
                    self._lending_limit[key] = units(quota.name, quota.lending_limit)

    def join(self, parent: "QuotaHolder") -> None:
        """Once its own members have joined it, and before any use is charged."""
        self.parent = parent
        for key, amount in self.quota.items():
            parent.quota[key] += amount - self._kept(key)
        for key, names in self.reclaimers.items():
            parent.reclaimers.setdefault(key, []).extend(names)

    def path(self) -> Iterator["QuotaHolder"]:
        holder: QuotaHolder | None = self
        while holder:
            yield holder
            holder = holder.parent

    @property
    def root(self) -> "QuotaHolder":
        return self.parent.root if self.parent else self

    def charge(self, usage: Usage, times: int = 1) -> None:
        for key, amount in usage.items():
            self._charge(key, amount * times)

    def available(self, key: FlavorResource) -> int:
        """What Kueue would admit without evicting anything. Negative where quota has been overdrawn."""
        if not self.parent:
            return self.unused(key)
        shared = self.parent.available(key)
        if key in self._borrowing_limit:
            shared = min(shared, self.unused(key) - self._kept_unused(key) + self._borrowing_limit[key])
        return self._kept_unused(key) + shared

    def unused(self, key: FlavorResource) -> int:
        """Negative while it borrows."""
        return self.quota[key] - self.use[key]

    def safe_from_reclaim(self, key: FlavorResource) -> tuple[int, str] | None:
        """How much more it can use before another queue may evict its Workloads, and that queue. None if none may.

        A queue evicts only where the borrower, and each cohort between the two, is over its own quota.
        """
        most, kept = self.unused(key), 0
        for holder in self.path():
            most = max(most, kept + holder.unused(key))
            kept += holder._kept_unused(key)
            inside, around = holder.reclaimers.get(key, ()), (holder.parent or holder).reclaimers.get(key, ())
            if len(around) > len(inside):
                return most, next(name for name in around if name not in inside)
        return None

    def uses_quota_of(self, other: "QuotaHolder", key: FlavorResource) -> bool:
        """Whether `other` has a claim on its use: they are one queue, or this one borrows what they share."""
        shared = set(other.path())
        return self.root in shared and all(holder in shared or holder.unused(key) < 0 for holder in self.path())

    def _kept(self, key: FlavorResource) -> int:
        """The part of its quota that it never lends."""
        return max(0, self.quota[key] - self._lending_limit[key]) if key in self._lending_limit else 0

    def _kept_unused(self, key: FlavorResource) -> int:
        return max(0, self._kept(key) - self.use[key])

    def _charge(self, key: FlavorResource, amount: int) -> None:
        kept, before = self._kept(key), self.use[key]
        self.use[key] += amount
        if self.parent:
            self.parent._charge(key, max(0, before + amount - kept) - max(0, before - kept))
