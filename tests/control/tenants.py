"""A simulated cluster that keeps manifests, so that the controller reads whatever a tenant writes on them."""

import math
from collections import defaultdict

import msgspec
from msgspec.structs import replace

from autoscaler.control.backend import Failure
from autoscaler.control.reconciler import Reconciler
from autoscaler.fit.node_state import NodeState
from autoscaler.model.kube.pod import STUCK_AFTER
from autoscaler.model.times import format_time
from autoscaler.model.timing import Timing
from autoscaler.simulation.replay import settle
from autoscaler.simulation.simulated_cluster import SimulatedCluster, schedule
from autoscaler.sources.decode import Decoder, collect
from autoscaler.workloads.fields.templates import WORKERS
from autoscaler.workloads.jobs import find_jobs
from autoscaler.workloads.options import LAST_RESIZE
from autoscaler.workloads.recorded import history_annotations, stored_as
from tests.planning.world import NOW
from tests.support.builders import GPU, workers

_STOPPING = 10
"""Seconds that a deleted pod takes to end, unless it asks for longer."""


class Tenants(SimulatedCluster):
    """With a Job controller, admission that may refuse a job's pods, and kubelets that honour a grace period."""

    def __init__(self, manifests, settings, now=NOW):
        super().__init__(collect(manifests, settings), now)
        self.settings, self._decoder = settings, Decoder(settings)
        self.manifests, self.refused = {}, set()
        self.resizes = defaultdict(list)
        """By job: each time, and the size that it got."""
        self.fault = lambda: None
        """For each write: None if it works, "failed" if it is given up, or "dropped" if it is left to the next plan."""
        self._pods, self._ending, self._made = {}, {}, 0
        self.lead()

    def lead(self):
        self.reconciler = Reconciler(self, self.settings, Timing(), apply=True)

    def run(self, seconds):
        end = self.time + seconds
        settle(self, self.reconciler, changed=True)
        while (at := min(self.reconciler.wake_at, *self._ending.values(), math.inf)) <= end:
            assert at > self.time, "it does not come to rest"
            self.time = at
            settle(self, self.reconciler, changed=any(until <= at for until in self._ending.values()))
        self.time = end
        return self

    def gpus(self, namespace):
        pods = self.cluster.pods.get(namespace, {}).values()
        return sum(pod.requests.get(GPU, 0) for pod in pods if pod.node and not pod.terminating)

    def idle(self):
        return sum(self.cluster.free(node).get(GPU, 0) for node in self.cluster.nodes.values())

    def size(self, name):
        return self.manifests[name]["spec"]["parallelism"]

    def create(self, manifest, nodes=()):
        """A Job, whose first pods are on these nodes, or a pod. Names are unique across namespaces."""
        meta = manifest["metadata"]
        if manifest["kind"] == "Pod":
            return self._add_pod(self._decoded(manifest))
        self._made += 1
        meta |= {"creationTimestamp": format_time(self.time), "uid": f"{meta['name']}-{self._made}"}
        self.manifests[meta["name"]], self._pods[meta["name"]] = manifest, []
        self.annotate(meta["name"], {})
        self._pods[meta["name"]] += (self._add_pod(self._decoded(pod)) for pod in workers(manifest, nodes))
        return meta["name"]

    def annotate(self, name, annotations):
        """None removes one."""
        meta = self.manifests[name]["metadata"]
        meta["annotations"] = {key: text for key, text in (meta["annotations"] | annotations).items() if text}
        self.cluster.add(self._decoded(self.manifests[name]))

    def delete_job(self, name):
        self.cluster.remove(self._decoded(self.manifests.pop(name)))
        for key in self._pods.pop(name):
            self.delete_pod(key)

    def delete_pod(self, key, grace=30):
        if (pod := self.cluster.pod(*key)) and not pod.node:
            self.cluster.remove(pod)
        elif pod and not pod.terminating:
            self.cluster.add(replace(pod, terminating=True, grace=grace, stuck_at=self.time + grace + STUCK_AFTER))
            self._ending[key] = self.time + (grace if grace > 30 else _STOPPING)

    def remove_pods(self, namespace):
        for pod in list(self.cluster.pods.get(namespace, {}).values()):
            self.cluster.remove(pod)
            self._ending.pop(pod.key, None)

    def jobs(self):
        return find_jobs(self.cluster, self.settings)[0]

    def uid(self, key):
        return self.manifests[key.name]["metadata"]["uid"]

    def resize(self, wave, now):
        for resize in wave:
            plan, manifest = resize.plan, self.manifests[resize.plan.name]
            if fault := self.fault():
                self.resume_at = now + 1
                yield from [Failure(plan, "the API server failed", size_refused=False)] * (fault == "failed")
                return
            present = manifest["metadata"]["annotations"]
            changes = [plan] * (plan.target != plan.current)
            written = {LAST_RESIZE: format_time(now)} | (history_annotations(present, changes, now) if changes else {})
            manifest["spec"]["suspend"] = stops = resize.stored.status.phase == "Stopping"
            self._annotated = True  # A start at the planned size is no resize, and its controller acts all the same.
            if not stops:
                manifest["spec"] |= {"parallelism": plan.target, "completions": plan.target}
                self.resizes[plan.name].append((now, plan.target))
                if WORKERS in (told := manifest["spec"]["template"]["metadata"].get("annotations", {})):
                    told[WORKERS] = str(plan.target)
            self.annotate(plan.name, written | stored_as(present | written, resize.stored))
            yield resize

    def store(self, key, stored):
        if not self.fault():
            self.annotate(key.name, stored_as(self.manifests[key.name]["metadata"]["annotations"], stored))
            return True
        return False

    def schedule(self):
        for key in [key for key, until in self._ending.items() if until <= self.time]:
            self.cluster.remove(self.cluster.pod(*key))
            del self._ending[key]
        for name, manifest in self.manifests.items():
            keys, size = self._pods[name], 0 if manifest["spec"].get("suspend") else self.size(name)
            while len(keys) > size:
                self.delete_pod(keys.pop())
            if len(keys) < size and name not in self.refused:
                keys += (self._add_pod(self._decoded(pod)) for pod in workers(manifest, [None] * size)[len(keys) :])
        waiting = [pod for pod in self.cluster.waiting.values() if pod.shape.spec.scheduler_name != "absent"]
        node_state = NodeState(self.cluster, self.time) if waiting else None
        for pod in sorted(waiting, key=lambda pod: (-pod.shape.priority, pod.created)):
            self.cluster.add(pod := replace(pod, seen_by_scheduler=True, unschedulable=True))
            for node in schedule(node_state, pod):
                self._bind(replace(pod, unschedulable=False), node)

    def _add_pod(self, pod):
        self._made += 1
        name = f"{pod.name}-{self._made}"
        self.cluster.add(pod := replace(pod, name=name, uid=name, created=format_time(self.time)))
        return pod.key

    def _decoded(self, manifest):
        resource = self._decoder.resource(manifest["apiVersion"], manifest["kind"])
        return self._decoder.decode(resource, msgspec.json.encode(manifest))
