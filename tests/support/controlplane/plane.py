"""The control plane as a test sees it."""

from __future__ import annotations

import itertools
import os
import subprocess
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from tests.support.builders import Manifest
from tests.support.controlplane import settling
from tests.support.controlplane.audit import AuditLog
from tests.support.controlplane.binaries import find_binary
from tests.support.controlplane.client import DISCONNECTED, ApiError, Client
from tests.support.controlplane.etcd import Etcd
from tests.support.controlplane.kubelet import Kubelet
from tests.support.controlplane.servers import USERS, Kubeconfig, Servers
from tests.support.controlplane.waiting import TIMEOUT, T, wait_until

RBAC = "rbac.authorization.k8s.io"
WORKLOAD_KEYS = tuple(f"/registry/{kind}/" for kind in ("jobs", "deployments", "replicasets", "statefulsets"))
QUIET = 0.2
"""Seconds without a change that `settle` also asks for, since a binding in flight shows nowhere."""


class ControlPlane(Client):
    """etcd, kube-apiserver, kube-scheduler, kube-controller-manager and a stand-in for the kubelets.

        with ControlPlane() as live:
            live.create_all([node("a", gpu=4), job("bert", 2, max=8, gpu=1)])
            live.settle()
            subprocess.run(["autoscale", "plan", "--kubeconfig", live.kubeconfig])
            assert not live.audit.writes()

    `get`, `list`, `patch`, `delete` and `request` come from `Client`.
    """

    kubeconfig: Kubeconfig
    """Of the user "admin". The harness acts as another user, whom the audit log leaves out."""

    def __init__(self) -> None:
        self.servers = Servers()
        super().__init__(self.servers.port, self.servers.ca_file, self.servers.tokens["harness"])
        self.url = self.servers.url
        self.kubelet = Kubelet(self)
        self.audit = AuditLog(self.servers.audit_file)
        self._etcd = Etcd(self.servers.etcd_port)
        self._users = itertools.cycle(USERS)

    def __enter__(self) -> Self:
        try:
            self.servers.start_etcd()
            self.start_apiserver()
            self.servers.start_scheduler()
            self.servers.start_controllers()
            self.kubeconfig = self.servers.kubeconfig("admin")
            self._own_kubeconfig = self.servers.kubeconfig("harness")
            self.wait_until(lambda: len(self.list("Namespace")) == 4, "the built-in namespaces")
            self._built_in, self._built_in_kinds = self._etcd.keys(), self.discover()
            self.kubelet.start()
            self.wait_until(lambda: settling.scheduler_sees(self, 0), "the scheduler")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kubelet.close()
        self.servers.close()
        self._etcd.close()
        self.disconnect()

    def create(self, manifest: Manifest) -> Manifest:
        """Creates the object with its status, and its namespace if need be.

        A bound pod with a deletionTimestamp stays terminating until `kubelet.release`.
        """
        kind, meta = _kind(manifest), manifest["metadata"]
        namespace = meta.get("namespace", "default")
        terminating = manifest["kind"] == "Pod" and "deletionTimestamp" in meta
        if terminating:
            self.kubelet.hold(meta["name"], namespace)
        created = self._post(self.path(kind, namespace), manifest, namespace)
        name = created["metadata"]["name"]
        if manifest["kind"] == "ResourceQuota":
            # Admission ignores a quota until its controller has filled in the status.
            self.wait_until(lambda: self.get(kind, name, namespace)["status"], f"the status of quota {name}")
        elif manifest["kind"] == "CustomResourceDefinition":
            served = f"{manifest['spec']['names']['kind']}.{manifest['spec']['group']}"
            self.wait_until(lambda: served in self.discover() and self._answers(self.path(served)), served)
        elif manifest["kind"] != "Node" and manifest.get("status") not in (None, {}, {"phase": "Pending"}):
            created = self.patch(kind, name, {"status": manifest["status"]}, namespace, subresource="status")
        return self.delete(kind, name, namespace) if terminating else created

    def create_all(self, manifests: Iterable[Manifest]) -> list[Manifest]:
        """Creates them in order, except that a run of nodes, or of bound pods, goes in parallel."""
        created: list[Manifest] = []
        with ThreadPoolExecutor(8) as pool:
            for kind, neighbours in itertools.groupby(manifests, key=lambda manifest: manifest["kind"]):
                run = list(neighbours)
                unordered = kind == "Node" or all("nodeName" in item.get("spec", ()) for item in run)
                created += (pool.map if unordered else map)(self.create, run)
                if kind == "Node":
                    # Or the first pods would be placed among only some of the nodes.
                    self._wait_for_scheduler()
        return created

    def install_crd(self, crd: Manifest) -> None:
        """Returns once the kind is served. It stays until `reset`."""
        self.create(crd)

    def kubeconfig_for(self, rules: Iterable[Manifest] = (), *, service_account: str = "") -> Kubeconfig:
        """A new user, or the ServiceAccount "NAMESPACE/NAME", given these cluster-wide RBAC rules until `reset`."""
        if service_account:
            namespace, name = service_account.split("/")
            path = self.path("ServiceAccount", namespace, name)
            if not self._answers(path):
                self._post(self.path("ServiceAccount", namespace), {"metadata": {"name": name}}, namespace)
            token = self.request("POST", f"{path}/token", {"spec": {}})["status"]["token"]
            kubeconfig = self.servers.kubeconfig(f"system:serviceaccount:{namespace}:{name}", token)
        else:
            kubeconfig = self.servers.kubeconfig(next(self._users))
        if rules := list(rules):
            self._grant(kubeconfig.user, rules)
        return kubeconfig

    def kubectl(self, *args: str | Path, input: str | None = None) -> str:
        """Its standard output. A failure raises."""
        return self._run("kubectl", args, input)

    def helm(self, *args: str | Path, input: str | None = None) -> str:
        return self._run("helm", args, input)

    def start_apiserver(self) -> None:
        self.servers.start_apiserver()
        self.wait_until(lambda: self._answers("/readyz"), "the API server")

    def stop_apiserver(self) -> None:
        self.servers.stop("kube-apiserver")
        self.audit.lost_before = self.audit.mark()
        self.disconnect()

    def restart_apiserver(self) -> None:
        """Kills it, and starts it again with the same port, certificate and objects."""
        self.stop_apiserver()
        self.start_apiserver()

    def wait_until(self, predicate: Callable[[], T], what: str, timeout: float = TIMEOUT) -> T:
        """The predicate's first true result. Gives up at once if a server has died or a kubelet hook has raised."""

        def checked() -> T:
            self.servers.check()
            self.kubelet.check()
            return predicate()

        return wait_until(checked, what, timeout)

    def settle(self, timeout: float = TIMEOUT) -> None:
        """Waits until workloads have their pods, bound pods run, and the scheduler has refused all the others.

        While any pod is unassigned, a pod that fits nowhere passes briefly through kube-system.
        """
        left: list[str] = []

        def read() -> list[Manifest]:
            return [manifest for kind in settling.KINDS for manifest in self.list(kind)]

        def settled() -> bool:
            objects = read()
            left[:] = settling.unfinished(objects, self, self.kubelet)
            if left:
                return False
            if any(item["kind"] == "Pod" and "nodeName" not in item["spec"] for item in objects):
                # A refusal may date from before room was made.
                self._wait_for_scheduler()
                time.sleep(QUIET)
            return read() == objects

        try:
            self.wait_until(settled, "the cluster to settle", timeout)
        except TimeoutError as error:
            raise TimeoutError("\n".join([str(error), *left[:10]])) from None

    def reset(self) -> None:
        """Removes everything that was created, CRDs and RBAC included, and the kubelet's hooks."""
        if "kube-apiserver" not in self.servers.running:
            self.start_apiserver()

        def empty() -> bool:
            created = self._etcd.keys() - self._built_in
            self._etcd.delete(created)
            if any(key.startswith(WORKLOAD_KEYS) for key in created):
                # A controller that lags would go on making pods for a workload that is gone, in the next test.
                settling.wait_for_controllers(self)
                self._etcd.delete({key for key in self._etcd.keys() - self._built_in if "/kube-system/probe-" in key})
            self._wait_for_scheduler()
            # A controller may have been creating something meanwhile. Each probe of the scheduler leaves an event.
            return all(key.startswith("/registry/events/kube-system/") for key in self._etcd.keys() - self._built_in)

        wait_until(empty, "the cluster to empty")
        for namespace in self.list("Namespace"):
            meta = namespace["metadata"]
            if len(meta["labels"]) > 1 or "annotations" in meta:
                self.patch("Namespace", meta["name"], {"metadata": {"labels": None, "annotations": None}})
        wait_until(lambda: self.discover() <= self._built_in_kinds, "custom kinds to go")
        self.kubelet.reset()
        self.audit.reset()

    def _wait_for_scheduler(self) -> None:
        wait_until(lambda: settling.scheduler_sees(self, len(self.list("Node"))), "the scheduler to see every node")

    def _post(self, path: str, manifest: Manifest, namespace: str) -> Manifest:
        def attempt() -> Manifest | None:
            try:
                return self.request("POST", path, manifest)
            except ApiError as error:
                if f'namespaces "{namespace}" not found' in str(error):
                    self._create_namespace(namespace)
                elif not self._admission_lags(error, manifest):
                    raise
                return None

        return self.wait_until(attempt, f"{path} to accept {manifest['metadata']}")

    def _create_namespace(self, name: str) -> None:
        try:
            self.request("POST", self.path("Namespace"), {"metadata": {"name": name}})
        except ApiError as error:
            if error.status != 409:
                raise

    def _admission_lags(self, error: ApiError, pod: Manifest) -> bool:
        """Admission looks priority classes up in a cache, which may not have a new one yet."""
        if "no PriorityClass with name" not in str(error):
            return False
        return self._answers(self.path("PriorityClass", name=pod["spec"]["priorityClassName"]))

    def _grant(self, user: str, rules: list[Manifest]) -> None:
        # The authorizer works from a cache. A right to a URL of the role's own shows when that has the role.
        name = f"granted-{os.urandom(4).hex()}"
        marker = {"nonResourceURLs": [f"/{name}"], "verbs": ["get"]}
        self.request("POST", self.path("ClusterRole"), {"metadata": {"name": name}, "rules": [*rules, marker]})
        binding = {
            "metadata": {"name": name},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
        }
        self.request("POST", self.path("ClusterRoleBinding"), binding)
        review = {"spec": {"user": user, "nonResourceAttributes": {"path": f"/{name}", "verb": "get"}}}
        path = self.path("SubjectAccessReview")
        self.wait_until(lambda: self.request("POST", path, review)["status"]["allowed"], f"the rights of {user}")

    def _answers(self, path: str) -> bool:
        try:
            self.request("GET", path)
        except (*DISCONNECTED, ApiError):
            return False
        return True

    def _run(self, program: str, args: Iterable[str | Path], input: str | None) -> str:
        command = [find_binary(program), f"--kubeconfig={self._own_kubeconfig}", *args]
        env = {"HOME": str(self.servers.directory), "PATH": os.environ.get("PATH", os.defpath)}
        done = subprocess.run(command, input=input or "", env=env, capture_output=True, text=True, timeout=TIMEOUT)
        if done.returncode:
            raise RuntimeError(f"{program} {' '.join(map(str, args))} failed:\n{done.stderr}")
        return done.stdout


def _kind(manifest: Manifest) -> str:
    return f"{manifest['kind']}.{manifest['apiVersion'].rpartition('/')[0]}"
