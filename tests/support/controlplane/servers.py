"""The four programs of a control plane, their flags and their credentials."""

import base64
import json
import secrets
from pathlib import Path
from typing import Any

from tests.support.controlplane import audit
from tests.support.controlplane.processes import Processes, free_ports

UNLOGGED = ("harness", "kube-scheduler", "kube-controller-manager")
ADMINS = ("admin", *UNLOGGED)
USERS = tuple(f"user-{number}" for number in range(1000))
"""The API server reads its tokens once, so users are made in advance."""


class Kubeconfig(str):
    """The path of a kubeconfig, which knows who it logs in as."""

    user: str
    token: str


class Servers(Processes):
    def __init__(self) -> None:
        super().__init__()
        self.port, self.etcd_port, self._peer_port = free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca_file = self.directory / "apiserver.crt"
        self.audit_file = self.directory / "audit.log"
        self.tokens = {user: secrets.token_hex(16) for user in (*ADMINS, *USERS)}
        lines = (
            f"{token},{user},{user}" + (",system:masters" if user in ADMINS else "")
            for user, token in self.tokens.items()
        )
        (self.directory / "tokens.csv").write_text("\n".join(lines))

    def kubeconfig(self, user: str, token: str = "") -> Kubeconfig:
        token = token or self.tokens[user]
        authority = base64.b64encode(self.ca_file.read_bytes()).decode()
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority-data": authority}}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        # KUBECONFIG is a list separated by colons, and a ServiceAccount's user name has some.
        kubeconfig = Kubeconfig(self._write(f"{user.replace(':', '-')}.kubeconfig", content))
        kubeconfig.user, kubeconfig.token = user, token
        return kubeconfig

    def start_etcd(self) -> None:
        clients, peers = f"http://127.0.0.1:{self.etcd_port}", f"http://127.0.0.1:{self._peer_port}"
        self.start(
            "etcd",
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )

    def start_apiserver(self) -> None:
        self.start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self.etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            # It writes its serving key before it reads these, so that one key can do for both.
            "--service-account-key-file=apiserver.key",
            "--service-account-signing-key-file=apiserver.key",
            f"--service-account-issuer={self.url}",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            f"--audit-policy-file={self._write('audit-policy.json', audit.policy(UNLOGGED))}",
            f"--audit-log-path={self.audit_file}",
            "--audit-log-maxsize=100000",
        )

    def start_scheduler(self) -> None:
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": self.kubeconfig("kube-scheduler"), "qps": 5000, "burst": 5000},
            "leaderElection": {"leaderElect": False},
            "podInitialBackoffSeconds": 1,
            "podMaxBackoffSeconds": 1,
        }
        self.start("kube-scheduler", f"--config={self._write('scheduler.json', config)}", "--secure-port=0")

    def start_controllers(self) -> None:
        self.start(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig('kube-controller-manager')}",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=5000",
            "--kube-api-burst=5000",
            "--controllers=persistentvolume-binder,ephemeral-volume,pvc-protection,pv-protection",
            "--controllers=job,deployment,replicaset,statefulset,garbagecollector,resourcequota,resourceclaim-controller",
        )

    def _write(self, name: str, content: Any) -> Path:
        path = self.directory / name
        path.touch(mode=0o600)
        path.write_text(json.dumps(content))
        return path
