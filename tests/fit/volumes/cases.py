"""The random clusters of `tests.fit.cases`, with workers that each need a volume of their own."""

from tests.fit import manifests
from tests.fit.cases import MAXIMUM, Case, unowned
from tests.support import builders, storage


class VolumeCase(Case):
    """Each has its own class and driver."""

    def __init__(self, seed):
        super().__init__(seed)
        self.driver = f"{self.name}.example.com"
        self.supply = self.pick("open", "open", "capacity", "capacity", "by hand", "both")
        self.immediate = self.supply == "open" and self.chance(0.12)
        self.key = self.pick(self.zone, self.zone, self.host)
        self.limits = self.chance(0.35)
        sizes = ["10Gi", *["5Gi"] * self.chance(0.15 * (not self.immediate))]
        self.claims = [storage.claim_spec(size, self.name) for size in sizes]
        self.stateful = self.chance(0.5)
        self.in_order = self.stateful and self.seed % 2

        self._add_class()
        if self.supply == "capacity" or (self.supply == "both" and self.chance(0.5)):
            self._add_capacity()
        if self.supply in ("by hand", "both"):
            self._add_available_volumes()
        if self.limits:
            self._add_attached_volumes()
        if self.stateful:
            self._make_stateful()
        else:
            spec = self.job["spec"]["template"]["spec"]
            spec["volumes"] = spec.get("volumes", []) + storage.ephemeral(*self.claims)["volumes"]
        if self.chance(0.12):
            self._add_storage_quota()

    def next_objects(self, start, count):
        """For each worker, what its controller would create. Those of an ordinal that exist are refused."""
        for pod in self.more_workers(start + count)[start:]:
            names = {f"v{i}": f"v{i}-{pod['metadata']['name']}" for i in range(len(self.claims) * self.stateful)}
            mounts = [{"name": v, "persistentVolumeClaim": {"claimName": name}} for v, name in names.items()]
            pod["spec"]["volumes"] = pod["spec"].get("volumes", []) + mounts
            claims = [
                storage.claim(name, namespace=self.name) | {"spec": spec}
                for name, spec in zip(names.values(), self.claims, strict=False)
            ]
            yield [*claims, unowned(pod)]

    def fits(self, waiting):
        """A due worker that cannot be judged has its room kept, which is no promise."""
        return super().fits(waiting) and waiting.reason != "cannot-judge"

    def _where(self, key=None):
        key = key or self.key
        return {"case": self.name, key: self.pick(*self.nodes)["metadata"]["labels"].get(key)}

    def _add_class(self):
        zones = self.random.sample("abc", self.pick(1, 2)) if self.chance(0.3) else ()
        provisioner = storage.BY_HAND if self.supply == "by hand" else self.driver
        self.policies.append(
            storage.storage_class(self.name, provisioner, zones=zones, key=self.zone, immediate=self.immediate)
        )
        keys = [] if self.immediate and self.chance(0.4) else [self.key]
        for node in self.nodes:
            limit = self.pick(1, 2, 3, None) if self.limits else None
            self.policies.append(storage.csi_node(node["metadata"]["name"], limit, driver=self.driver, keys=keys))

    def _add_capacity(self):
        self.policies.append(storage.csi_driver(self.driver))
        values = sorted({node["metadata"]["labels"].get(self.key, "none") for node in self.nodes})
        for value in values:
            size = self.pick("4Gi", "10Gi", "25Gi", "30Gi", "1Ti", "1Ti")
            largest = {"maximumVolumeSize": self.pick("8Gi", "10Gi")} if size == "1Ti" and self.chance(0.3) else {}
            self.policies.append(
                storage.capacity(value, size, {self.key: value}, self.name, namespace=self.name, **largest)
            )

    def _add_available_volumes(self):
        for i in range(self.random.randint(1, 8)):
            unsuited = self.pick({"volumeMode": "Block"}, {"accessModes": ["ReadOnlyMany"]}, *[{}] * 10)
            where = self._where(self.pick(self.zone, self.host) if self.chance(0.04) else None)
            size = self.pick("5Gi", "10Gi", "10Gi", "20Gi")
            volume = storage.volume(
                f"{self.name}-free-{i}", size, self.name, where=where, driver=self.driver, **unsuited
            )
            self.policies.append(volume)

    def _bound(self, name, **options):
        return storage.bound(name, class_name=self.name, namespace=self.name, driver=self.driver, **options)

    def _add_attached_volumes(self):
        for i in range(self.random.randint(0, 3)):
            self.policies += self._bound(f"used-{i}")
            if self.chance(0.25):
                self.policies.append(storage.attachment(f"{self.name}-used-{i}", self._some_node(), self.driver))
            else:
                mounts = manifests.mounts(f"used-{i}")
                self.pods.append(
                    builders.pod(f"user-{i}", self._some_node(), None, None, namespace=self.name, **mounts)
                )

    def _make_stateful(self):
        self.policies = [manifest for manifest in self.policies if manifest["kind"] != "ResourceQuota"]
        self.running, labels = self.running or 1, {"app": "worker", "run": "1"}
        job = builders.statefulset("train", self.running, 1, MAXIMUM, namespace=self.name, labels=labels, **self.spec)
        self.job = storage.with_claim_templates(job, *self.claims)
        self.job["spec"]["podManagementPolicy"] = "OrderedReady" if self.in_order else "Parallel"
        self.pods = [pod for pod in self.pods if "ownerReferences" not in pod["metadata"]]
        self.pods += builders.workers(job, [self._some_node() for _ in range(self.running)])
        for ordinal in range(self.running, self.running + self.pick(0, 0, 1, 2, 3)):
            where = self._where()
            for i in range(len(self.claims)):
                self.policies += self._bound(f"v{i}-train-{ordinal}", where=where)

    def _add_storage_quota(self):
        """Last, so that it refuses none of the claims that exist."""
        key = self.pick("", f"{self.name}.storageclass.storage.k8s.io/")
        hard = self.pick({f"{key}persistentvolumeclaims": 4}, {f"{key}requests.storage": "45Gi"})
        self.policies.append(builders.quota("storage", hard, namespace=self.name))
