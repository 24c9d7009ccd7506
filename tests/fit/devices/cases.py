"""The random clusters of `tests.fit.cases`, with devices from DRA. Each case has its own driver and classes."""

from tests.fit.cases import MAXIMUM, Case
from tests.support import builders, dra


class DeviceCase(Case):
    def __init__(self, seed):
        super().__init__(seed)
        self.name_of = {kind: f"{kind}.{self.name}.example.com" for kind in ("gpu", "mig", "channel")}
        self.driver = self.name_of["gpu"]
        self.policies += [dra.device_class(name, kind, self.driver) for kind, name in self.name_of.items()]
        self.mixed, self.roomy = self.chance(0.3), self.chance(0.7)
        for node in self.nodes:
            self._add_devices(node)

        # A pod that is created on a node never has its claims allocated, so the job starts with none.
        self.pods, self.running = [pod for pod in self.pods if "ownerReferences" not in pod["metadata"]], 0
        template = self.job["spec"]["template"]
        if self.roomy:  # Or few cases would get as far as the devices.
            kept = {"nodeSelector", "tolerations", "activeDeadlineSeconds"}
            template["spec"] = builders.pod_spec("100m", None) | {
                k: template["spec"][k] for k in kept & {*template["spec"]}
            }
        spec = template["spec"] | self._claims()
        self.job = builders.job(
            "train", 1, 1, MAXIMUM, namespace=self.name, labels=template["metadata"]["labels"], **spec
        )

    def _add_devices(self, node):
        name, memory, devices = node["metadata"]["name"], self.pick("40Gi", "80Gi"), []
        for i in range(self.pick(0, 2, 3, 4, 4, 6)):
            attributes = {"uuid": f"{name}-{i}", dra.PCIE_ROOT: f"pci{i // self.pick(2, 2, 3)}"}
            own = self.pick("40Gi", "80Gi") if self.mixed else memory
            attributes["cuda"] = {"version": "9.0.0" if own == "80Gi" else "8.0.0"}
            devices.append(dra.device(f"gpu-{i}", memory=own, attributes=attributes))
        for i in range(self.pick(0, 0, 3, 5)):
            attributes = {"profile": self.pick("1g.5gb", "3g.20gb"), dra.PCIE_ROOT: f"pci{i // 3}"}
            devices.append(dra.device(f"mig-{i}", "mig", "5Gi", attributes))
        devices += [dra.device("channel-0", "channel")] * self.chance(0.8)
        parts = [devices[:2], devices[2:]] if self.chance(0.2) else [devices]
        for part, some in enumerate(parts):
            self.policies.append(
                dra.resource_slice(name, some, self.driver, part=part, slices=len(parts), generation=2)
            )
        if self.chance(0.1):
            self.policies.append(dra.resource_slice(name, dra.gpus(8, 10), self.driver, part=9))
        if taken := [one["name"] for one in devices if self.chance(0.15)]:
            holder = dra.claim(name, self._exactly("gpu", len(taken)), namespace=self.pick(*self.namespaces))
            holder = dra.allocated(holder, name, taken, driver=self.driver)
            # In use, as an allocated claim is for all but a moment. The controller leaves a consumer that is no pod.
            holder["status"]["reservedFor"] = [
                {"apiGroup": "example.com", "resource": "users", "name": "x", "uid": "x"}
            ]
            self.policies.append(holder)

    def _exactly(self, kind, count=1, *selectors, **fields):
        return dra.exactly(count, *selectors, of=self.name_of[kind], **fields)

    def _some_gpus(self):
        attributes, memory = f"device.attributes['{self.driver}']", f"device.capacity['{self.driver}'].memory"
        selectors = [
            f"{memory}.compareTo(quantity('50Gi')) >= 0",
            f"{attributes}.cuda.isLessThan(semver('9.0.0'))",
            f"cel.bind(g, {attributes}, !g.uuid.endsWith('-1'))",
            "device.attributes['other.example.com'].?model.orValue('') == ''",
        ]
        return self._exactly("gpu", self.pick(1, 1, 2, 3), *self.random.sample(selectors, self.pick(0, 0, 1)))

    def _claims(self):
        gpus, profile = self._some_gpus(), f"device.attributes['{self.driver}'].profile == '1g.5gb'"
        mig = self._exactly("mig", self.pick(1, 1, 2), *[profile] * self.chance(0.6))
        shapes = {
            "plain": [[gpus]],
            "mig": [[mig]],
            "all": [[self._exactly(self.pick("gpu", "mig"), "All")]],
            "alternatives": [[[gpus, self.pick(mig, self._some_gpus())]]],
            "matched": [self.pick([self._exactly("gpu", 2)], [gpus, mig], [self._exactly("gpu")] * 2)],
            "two": self.pick([[gpus, self._some_gpus()]], [[gpus], [mig]]),
            "channel": [[self._exactly("channel")], [gpus]],
            "admin": [[self._exactly("gpu", self.pick(2, "All"), adminAccess=True)]],
            "shared": self.pick([], [[gpus]]),
        }
        shape = self.pick("plain", *shapes)
        if shape == "admin":
            self.policies[0]["metadata"]["labels"]["resource.kubernetes.io/admin-access"] = "true"
        match = dra.PCIE_ROOT if shape == "matched" else None
        names = [f"t{i}" for i in range(len(shapes[shape]))]
        for name, requests in zip(names, shapes[shape], strict=True):
            self.policies.append(dra.claim_template(name, *requests, match=match, namespace=self.name))
        held = [o["metadata"] for o in self.policies if o["kind"] == "ResourceClaim" and shape == "shared"]
        return dra.claims(*names, shared=[meta["name"] for meta in held if meta["namespace"] == self.name][:1])
