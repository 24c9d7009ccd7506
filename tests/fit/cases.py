"""Seeded random clusters, each with one job, that mix the scheduler's rules.

Many cases can share a control plane. Each has its own nodes, namespaces and topology keys, and its workers select its
nodes. A pod on a node that lacks a key counts for no rule on that key, so no selector, however wide, sees another case.
"""

import random
from fractions import Fraction

from autoscaler import dryrun
from autoscaler.model.settings import MaxLoad, Settings
from autoscaler.sources.decode import collect
from tests.fit import manifests
from tests.fit.manifests import ZONE, expression
from tests.support import builders

MAXIMUM = 24
_APPS = ("worker", "db", "cache")
_PORTS = [
    {},
    {"hostIP": "10.0.0.1"},
    {"hostIP": "10.0.0.2"},
    {"protocol": "UDP"},
    {"hostPort": 81, "containerPort": 81},
]


class Case:
    def __init__(self, seed):
        self.seed, self.name = seed, f"c{seed}"
        self.random = random.Random(seed)
        self.host, self.rack, self.zone, self.model = (f"{self.name}/{k}" for k in ("host", "rack", "zone", "model"))
        self.namespaces = [self.name, f"{self.name}-other"]

        self.nodes = [self._node(i) for i in range(self.random.randint(3, 8))]
        self.policies = [manifests.namespace(name, team=self.pick("red", "blue")) for name in self.namespaces]
        """All but nodes and pods."""
        self.pods = [self._bystander(i) for i in range(self.random.randint(0, 6))]
        self.spec = self._worker_spec()

        self.running = self.pick(0, 0, 1, 2)
        size = self.running or 1  # A job with no pods is due its first.
        labels = {"app": "worker", "run": "1"}
        self.job = builders.job("train", size, 1, MAXIMUM, namespace=self.name, labels=labels, **self.spec)
        self.pods += builders.workers(self.job, [self._some_node() for _ in range(self.running)])
        if not self.running and self.chance(0.15):
            self._add_quota()

    def chance(self, share):
        return self.random.random() < share

    def pick(self, *options):
        return self.random.choice(options)

    @property
    def objects(self):
        return [*self.policies, *self.nodes, *self.pods]

    def promise(self, objects):
        """How many workers beyond those that run the plan says will be bound, and the plan's line for the job."""
        settings = Settings(max_load_desired=MaxLoad(Fraction(1)))
        plan = dryrun.plan(collect([*objects, self.job], settings), settings, now=2e9)
        (line,) = plan.jobs
        stuck = sum(waiting.count for waiting in plan.waiting if waiting.name == "train" and not self.fits(waiting))
        return line.target - self.running - stuck, line

    def fits(self, waiting):
        return waiting.status == "fits"

    def more_workers(self, count):
        """With no owner, since the job is never created."""
        pods = builders.workers(self.job, [None] * (self.running + count))[self.running :]
        return [unowned(pod) for pod in pods]

    def _node(self, i):
        name, zone = f"{self.name}-{i}", self.pick("a", "b", "c")
        labels = {"case": self.name, self.host: name, self.model: self.pick("x", "y"), "generation": self.pick(*"1239")}
        if self.chance(0.93):
            labels |= {self.zone: zone, ZONE: zone, self.rack: zone + self.pick("1", "2")}
        if self.chance(0.7):
            labels["pool"] = self.pick("train", "train", "serve")
        taint = {"key": "dedicated", "value": self.pick("ml", "web")}
        return builders.node(
            name,
            self.pick(2, 3, 4, 5, "3500m"),
            self.pick("4Gi", "8Gi"),
            self.pick(0, 2, 4, 4),
            pods=self.pick(3, 110, 110, 110),
            labels=labels,
            taints=[taint | {"effect": self.pick("NoSchedule", "NoExecute", "PreferNoSchedule")}] * self.chance(0.15),
            cordoned=self.chance(0.06),
            ready=self.chance(0.96),
        )

    def _some_node(self):
        return self.pick(*self.nodes)["metadata"]["name"]

    def _bystander(self, i):
        spec = {"containers": [manifests.container(requests={"cpu": self.pick("100m", "500m", "1", "3")})]}
        if self.chance(0.25):
            spec["containers"][0]["ports"] = manifests.listening(80, **self.pick(*_PORTS))["ports"]
        if self.chance(0.15):
            spec |= manifests.rules(away=[self._term(self.pick(self.host, self.host, self.rack, self.zone), *_APPS)])
        state = self.random.choices(["running", "terminating", "finished", "nominated"], [82, 7, 5, 6])[0]
        if state == "nominated":
            spec["schedulingGates"] = [{"name": "example.com/hold"}]  # Or it would not stay nominated.
        pod = builders.pod(
            f"other-{i}",
            None if state == "nominated" else self._some_node(),
            namespace=self.pick(*self.namespaces, self.name),
            labels={"app": self.pick(*_APPS), "run": self.pick("1", "2")},
            terminating=state == "terminating",
            phase="Succeeded" if state == "finished" else None,
            **spec,
        )
        return manifests.nominated(pod, self._some_node()) if state == "nominated" else pod

    def _selector(self, *apps):
        app = self.pick(*apps)
        if self.chance(0.75):
            return {"matchLabels": {"app": app}}
        others = [expression("app", "In", app, "db"), expression("app", "NotIn", "db"), expression("app", "Exists")]
        return self.pick({}, *({"matchExpressions": [other]} for other in others))

    def _term(self, key, *apps):
        term = {"topologyKey": key, "labelSelector": self._selector(*apps)}
        if self.chance(0.15):
            term[self.pick("matchLabelKeys", "mismatchLabelKeys")] = [self.pick("run", "run", "absent")]
        if self.chance(0.12):
            term["namespaces"] = self.random.sample(self.namespaces, self.pick(1, 2))
        if self.chance(0.2):
            not_red = {"matchExpressions": [expression("team", "NotIn", "red")]}
            term["namespaceSelector"] = self.pick({}, {"matchLabels": {"team": "red"}}, not_red)
        return term

    def _constraint(self, key):
        constraint = manifests.spread(key, self.pick(1, 1, 2), labelSelector=self._selector("worker", "worker", "db"))
        extras = {
            "minDomains": self.pick(2, 3),
            "nodeAffinityPolicy": "Ignore",
            "nodeTaintsPolicy": "Honor",
            "matchLabelKeys": ["run"],
        }
        return constraint | {name: value for name, value in extras.items() if self.chance(0.2)}

    def _node_term(self):
        if self.chance(0.15):
            return {"matchFields": [expression("metadata.name", self.pick("In", "NotIn"), self._some_node())]}
        options = [
            expression("pool", "In", "train"),
            expression("pool", "NotIn", "serve"),
            expression("pool", self.pick("Exists", "DoesNotExist")),
            expression("generation", self.pick("Gt", "Lt"), "2"),
            expression(self.zone, "In", "a", "b"),
        ]
        return {"matchExpressions": self.random.sample(options, self.pick(1, 1, 2))}

    def _some(self, share, *pool):
        """None of them, or with this chance one, or now and then two."""
        return list(dict.fromkeys(self.pick(*pool) for _ in range(self.pick(1, 1, 2) * self.chance(share))))

    def _worker_spec(self):
        host, rack, zone, model = self.host, self.rack, self.zone, self.model
        gpus = {builders.GPU: self.pick("1", "2")} if self.chance(0.4) else {}
        main = manifests.container(requests={"cpu": self.pick("1", "1", "1500m")}, limits=gpus)
        spec = {"containers": [main], "nodeSelector": {"case": self.name}}
        if self.chance(0.1):
            spec["nodeSelector"]["pool"] = "train"
        if self.chance(0.15):
            start = manifests.container("start", limits={"cpu": self.pick("250m", "2")})
            spec["initContainers"] = [start | self.pick({}, {"restartPolicy": "Always"})]
        if self.chance(0.1):
            main["ports"] = manifests.listening(80, **self.pick(*_PORTS))["ports"]
        elif self.chance(0.08):
            spec["hostNetwork"], main["ports"] = True, [{"containerPort": 80}]
        if self.chance(0.35):
            toleration = self.pick({"operator": "Exists"}, {"value": "ml"}, {"value": "ml", "effect": "NoSchedule"})
            spec["tolerations"] = [{"key": "dedicated", **toleration}]
        spec |= manifests.rules(
            nodes=[self._node_term() for _ in range(self.pick(1, 2) * self.chance(0.25))],
            near=[self._term(key, "worker", "worker", "db") for key in self._some(0.2, zone, zone, rack, host)],
            away=[self._term(key, "worker", *_APPS) for key in self._some(0.35, host, host, host, rack, zone, model)],
            even=[self._constraint(key) for key in self._some(0.35, zone, zone, host, host, rack, model)],
        )
        if self.chance(0.2):
            spec |= self._add_volume()
        if self.chance(0.1):
            self.policies.append(manifests.limit_range(namespace=self.name, default={"memory": "3Gi"}))
        if self.chance(0.1):
            spec["runtimeClassName"] = self.name
            tolerations = [{"key": "dedicated", "operator": "Exists"}] * self.chance(0.5)
            scheduling = {"nodeSelector": {self.model: "x"} if self.chance(0.5) else {}, "tolerations": tolerations}
            self.policies.append(manifests.runtime_class(self.name, {"cpu": "250m"}, **scheduling))
        return spec

    def _add_volume(self):
        terms = [self._node_term()] * self.chance(0.5)
        labels = {ZONE: self.pick("a", "a__b")} if self.chance(0.3) else {}
        mode = self.pick("ReadWriteMany", "ReadWriteMany", "ReadOnlyMany", "ReadWriteOncePod")
        self.policies.append(manifests.volume(self.name, *terms, labels=labels))
        if self.chance(0.95):
            # A class that no volume has, or the binder would give an unbound claim that of another case.
            bound = self.chance(0.95)
            self.policies.append(
                manifests.claim(self.name, mode, namespace=self.name, bound=bound, storageClassName="none")
            )
        return manifests.mounts(self.name)

    def _add_quota(self):
        """Scoped to the workers, so that it refuses none of the other pods."""
        self.job["spec"]["template"]["spec"]["activeDeadlineSeconds"] = 3600
        hard = self.pick({"pods": 2}, {"requests.cpu": "3500m"}, {f"requests.{builders.GPU}": 3})
        scope = {"matchExpressions": [{"scopeName": "Terminating", "operator": "Exists"}]}
        self.policies.append(builders.quota("team", hard, namespace=self.name, scopeSelector=scope))


def unowned(pod):
    return pod | {"metadata": {key: value for key, value in pod["metadata"].items() if key != "ownerReferences"}}
