"""Kueue's own controller and webhooks, beside the test control plane."""

import base64
import gzip
import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import yaml

from tests.support import kueue
from tests.support.builders import Manifest
from tests.support.controlplane.client import ApiError
from tests.support.controlplane.plane import ControlPlane
from tests.support.controlplane.processes import free_ports

_HOOKS = ("job", "workload", "clusterqueue", "resourceflavor", "cohort")


class Kueue:
    """A running Kueue."""

    def __init__(self, live: ControlPlane, program: Path, manifests: Path, **config: object) -> None:
        """`manifests` is the folder with its CRDs and webhooks, and `config` has more keys of its Configuration."""
        self._config = config
        self._live, self._program, self._manifests = live, program, manifests
        self._folder = live.servers.directory / "kueue"
        self._port, self._health_port = free_ports(2)

    def __enter__(self) -> Self:
        live = self._live
        if not self._folder.exists():
            self._folder.mkdir()
            # The API server's own certificate is for 127.0.0.1, and ends with its authority.
            for suffix in ("crt", "key"):
                shutil.copy(live.servers.directory / f"apiserver.{suffix}", self._folder / f"tls.{suffix}")
        for crd in self._read("crds.yaml.gz"):
            live.install_crd(crd)
        authority = base64.b64encode(live.ca_file.read_bytes()).decode()
        for configuration in self._read("webhooks.yaml.gz"):
            hooks = [hook for hook in configuration["webhooks"] if hook["name"].split(".")[0][1:] in _HOOKS]
            for hook in hooks:
                url = f"https://127.0.0.1:{self._port}{hook['clientConfig']['service']['path']}"
                hook["clientConfig"] = {"url": url, "caBundle": authority}
            live.create(configuration | {"webhooks": hooks})
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        if "kueue" in self._live.servers.running:
            self.stop()

    def _start(self) -> None:
        config = {
            "apiVersion": "config.kueue.x-k8s.io/v1beta2",
            "kind": "Configuration",
            "namespace": "kube-system",
            "webhook": {"host": "127.0.0.1", "port": self._port, "certDir": str(self._folder)},
            "health": {"healthProbeBindAddress": f"127.0.0.1:{self._health_port}"},
            "metrics": {"bindAddress": "0"},
            "internalCertManagement": {"enable": False},
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"qps": 1000, "burst": 1000},
            "integrations": {"frameworks": ["batch/job"]},
            "featureGates": {"VisibilityOnDemand": False},
            **self._config,
        }
        (self._folder / "config.json").write_text(json.dumps(config))
        servers = self._live.servers
        flags = f"--config={self._folder / 'config.json'}", f"--kubeconfig={servers.kubeconfig('harness')}"
        servers.start("kueue", *flags, program=self._program)
        self._live.wait_until(self._serves, "Kueue's webhooks")

    def stop(self) -> None:
        """With its webhooks, since no Job can be written while they go unanswered."""
        for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
            for hooks in self._live.list(kind):
                self._live.delete(kind, hooks["metadata"]["name"])
        self._live.servers.stop("kueue")
        self._live.wait_until(self._serves, "the webhooks to be forgotten")

    def create_all(self, manifests: Iterable[Manifest]) -> None:
        """Waits until each queue is active, and until Kueue has admitted or refused each job, before the next."""
        live = self._live
        for manifest in manifests:
            meta = live.create(manifest)["metadata"]
            name, namespace, kind = meta["name"], meta.get("namespace", ""), manifest["kind"]
            if kind in ("ClusterQueue", "LocalQueue"):
                live.wait_until(lambda k=kind, n=name, ns=namespace: _holds(live.get(k, n, ns), "Active"), name)
            elif kind == "Job" and kueue.QUEUE_NAME in meta.get("labels", {}):
                self.decided(name, namespace)

    def workloads(self, job: str, namespace: str = "default") -> list[Manifest]:
        """With those that a growth has replaced."""
        found = self._live.list("Workload.kueue.x-k8s.io", namespace)
        return [w for w in found if w["metadata"]["ownerReferences"][0]["name"] == job]

    def admitted(self, job: str, namespace: str = "default") -> int:
        """For how many pods the job holds quota."""
        holding = [w for w in self.workloads(job, namespace) if _holds(w, "Admitted") and not _holds(w, "Finished")]
        return max((w["spec"]["podSets"][0]["count"] for w in holding), default=0)

    def pods_ready(self, job: str, namespace: str = "default") -> bool:
        return all(_holds(w, "PodsReady") for w in self.workloads(job, namespace) if not _holds(w, "Finished"))

    def decided(self, job: str, namespace: str = "default") -> bool:
        """Waits for Kueue's answer to the job's present size, and returns whether that is admitted."""
        size = self._live.get("Job", job, namespace)["spec"]["parallelism"]

        def answers() -> list[Manifest]:
            current = [w for w in self.workloads(job, namespace) if not _holds(w, "Finished")]
            tried = [w for w in current if w["spec"]["podSets"][0]["count"] == size and _tried(w)]
            return [w for w in tried if len(current) == 1 or not _holds(w, "Admitted")]

        return _holds(self._live.wait_until(answers, f"Kueue to decide on {job}")[0], "Admitted")

    def tried_again(self, job: str, namespace: str = "default") -> None:
        """Has Kueue judge a queued job afresh. Nothing else tells its last refusal from an earlier one."""
        live, (workload,) = self._live, self.workloads(job, namespace)
        path = live.path("Workload.kueue.x-k8s.io", namespace, workload["metadata"]["name"])
        live.request("DELETE", path)
        old = workload["metadata"]["uid"]
        live.wait_until(
            lambda: [w["metadata"]["uid"] for w in self.workloads(job, namespace)] not in ([], [old]), "a new Workload"
        )

    def evictions(self) -> list[str]:
        """The jobs, as NAMESPACE/NAME."""
        workloads = self._live.list("Workload.kueue.x-k8s.io")
        evicted = (w["metadata"] for w in workloads if w.get("status", {}).get("schedulingStats"))
        return sorted({f"{meta['namespace']}/{meta['ownerReferences'][0]['name']}" for meta in evicted})

    def _serves(self) -> bool:
        try:
            self._live.request("POST", f"{self._live.path('ResourceFlavor')}?dryRun=All", kueue.flavor("probe"))
        except ApiError:
            return False
        return True

    def _read(self, name: str) -> list[Manifest]:
        with gzip.open(self._manifests / name) as file:
            return [document for document in yaml.load_all(file, yaml.CSafeLoader) if document]


def _holds(manifest: Manifest, condition: str) -> bool:
    conditions = manifest.get("status", {}).get("conditions", ())
    return any((c["type"], c["status"]) == (condition, "True") for c in conditions)


def _tried(workload: Manifest) -> bool:
    conditions = workload.get("status", {}).get("conditions", ())
    refused = any(c["type"] == "QuotaReserved" and "couldn't assign flavors" in c["message"] for c in conditions)
    return refused or _holds(workload, "Admitted")
