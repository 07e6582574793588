"""A real API server on loopback, with the components that a recording asks for."""

import json
import secrets
import socket
import ssl
import subprocess
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

HOST = "127.0.0.1"
_CLUSTER_WIDE = ("Node", "Namespace", "PriorityClass")


def eventually(ask, seconds=60):
    """Return the first true answer."""
    deadline = time.monotonic() + seconds
    while not (answer := ask()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{ask.__qualname__} gave nothing in {seconds} s")
        time.sleep(0.05)
    return answer


def path_of(obj):
    version, kind, metadata = obj["apiVersion"], obj["kind"], obj["metadata"]
    namespace = "" if kind in _CLUSTER_WIDE else f"namespaces/{metadata.get('namespace', 'default')}/"
    plural = kind.lower().replace("class", "classe") + "s"
    return f"{'apis' if '/' in version else 'api'}/{version}/{namespace}{plural}/{metadata['name']}"


class LocalCluster:
    """Talks to the API server, and runs the other binaries against it."""

    def __init__(self, binaries, folder, port):
        self.binaries, self.folder, self.port, self.token = binaries, folder, port, secrets.token_urlsafe()
        self.kubeconfig, self.certificate = folder / "kubeconfig", folder / "apiserver.crt"
        self._opener = None

    @contextmanager
    def running(self, name, **flags):
        """Yield the path of its log."""
        log = self.folder / f"{name}.log"
        command = [
            self.binaries / name,
            *(f"--{key.replace('_', '-')}={value}" for key, value in flags.items()),
        ]
        with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
            try:
                yield log
            finally:
                process.kill()

    def scheduler(self, configuration=None, **flags):
        head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
        connection = {"clientConnection": {"kubeconfig": str(self.kubeconfig)}}
        path = self.folder / "scheduler.json"
        path.write_text(json.dumps((configuration or head) | connection))
        return self.running("kube-scheduler", config=path, leader_elect=False, secure_port=0, **flags)

    def request(self, method, path, body=None, kind="merge-patch+json"):
        if self._opener is None:
            https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.certificate))
            self._opener = urllib.request.build_opener(https, urllib.request.ProxyHandler({}))
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(f"https://{HOST}:{self.port}/{path}", data, headers, method=method)
        with self._opener.open(request, timeout=30) as reply:
            return json.load(reply)

    def apply(self, obj):
        self.request("PATCH", f"{path_of(obj)}?fieldManager=recorder&force=true", obj, "apply-patch+yaml")
        if "status" in obj:
            self.request("PATCH", f"{path_of(obj)}/status", {"status": obj["status"]})

    def remove(self, obj):
        self.request("DELETE", f"{path_of(obj)}?gracePeriodSeconds=0")

    def pods(self):
        return [
            {"apiVersion": "v1", "kind": "Pod"} | pod for pod in self.request("GET", "api/v1/pods")["items"]
        ]

    def is_up(self):
        with suppress(OSError):
            return self.request("GET", "api/v1/namespaces/default")
        self._opener = None  # The certificate may have been half written.
        return None


@contextmanager
def local_cluster(binaries):
    with ExitStack() as sockets:
        listeners = [sockets.enter_context(socket.create_server((HOST, 0))) for _ in range(3)]
        port, *etcd_ports = (listener.getsockname()[1] for listener in listeners)
    clients, peers = (f"http://{HOST}:{number}" for number in etcd_ports)
    with tempfile.TemporaryDirectory() as name:
        cluster = LocalCluster(binaries, folder := Path(name), port)
        key, tokens = folder / "accounts.key", folder / "tokens"
        subprocess.run(
            ["openssl", "ecparam", "-genkey", "-noout", "-name", "prime256v1", "-out", key], check=True
        )
        tokens.write_text(f"{cluster.token},recorder,1,system:masters")
        server = {"server": f"https://{HOST}:{port}", "certificate-authority": str(cluster.certificate)}
        entries = {
            "cluster": server,
            "user": {"token": cluster.token},
            "context": {"cluster": "it", "user": "it"},
        }
        kubeconfig = {f"{kind}s": [{"name": "it", kind: entry}] for kind, entry in entries.items()}
        cluster.kubeconfig.write_text(json.dumps(kubeconfig | {"current-context": "it"}))
        etcd = cluster.running(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=clients,
            advertise_client_urls=clients,
            listen_peer_urls=peers,
        )
        api_server = cluster.running(
            "kube-apiserver",
            etcd_servers=clients,
            bind_address=HOST,
            advertise_address=HOST,
            secure_port=port,
            cert_dir=folder,
            token_auth_file=tokens,
            authorization_mode="RBAC",
            service_account_issuer="recorder",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            endpoint_reconciler_type="none",
            disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
        )
        with etcd, api_server:
            eventually(cluster.is_up)
            yield cluster
