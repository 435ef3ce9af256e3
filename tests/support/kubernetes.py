"""Helm, and a real kube-apiserver on loopback. It has no controllers and no nodes, so no pod runs."""

import base64
import json
import os
import secrets
import shlex
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

import yaml

from tests.support.fleet import free_port, run
from tests.support.requirements import REPOSITORY, require_program
from tests.support.waiting import DEADLINE_S, wait_until

CHART = REPOSITORY / "helm"
_GROUPS = {
    "apis/apps/v1": ("daemonsets", "deployments"),
    "apis/monitoring.coreos.com/v1": ("prometheusrules", "servicemonitors"),
}


def helm(*arguments, values=None):
    return subprocess.run(
        [require_program("helm"), *map(str, arguments), *(("--values", "-") if values is not None else ())],
        input=json.dumps(values),
        # Helm ends within moments, so collecting its garbage only costs time.
        env=os.environ | {"GOGC": "off"},
        capture_output=True,
        text=True,
        timeout=DEADLINE_S,
    )


def render(values=None, release="hashfleet", chart=CHART):
    """The chart's objects by kind and name, with no cluster."""
    result = helm("template", release, chart, "--kube-version", "1.34.0", values=values)
    assert result.returncode == 0, result.stderr
    # PyYAML reads YAML 1.1, as Kubernetes does. There 0440 is octal.
    objects = yaml.load_all(result.stdout, yaml.CSafeLoader)
    return {(each["kind"], each["metadata"]["name"]): each for each in objects if each}


class Cluster:
    def __init__(self, folder):
        self.port, self.token = free_port(), secrets.token_hex(16)
        self._url, self._certificate = f"https://127.0.0.1:{self.port}", folder / "apiserver.crt"
        self.kubeconfig = folder / "kubeconfig"
        server = {"server": self._url, "certificate-authority": str(self._certificate)}
        settings = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.touch(mode=0o600)
        self.kubeconfig.write_text(json.dumps(settings))

    def request(self, path, body=None, method=None, content_type="application/json"):
        context = ssl.create_default_context(cafile=self._certificate)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        request = Request(f"{self._url}/{path}", body and json.dumps(body).encode(), headers, method=method)
        opener = build_opener(ProxyHandler({}), HTTPSHandler(context=context))
        with opener.open(request, timeout=DEADLINE_S) as response:
            return response.read()

    def patch(self, path, changes):
        self.request(path, changes, "PATCH", "application/merge-patch+json")

    def serves(self, path):
        with suppress(OSError):
            return bool(self.request(path))
        return False

    def namespace(self, labels=None):
        name = f"test-{secrets.token_hex(4)}"
        self.request("api/v1/namespaces", {"metadata": {"name": name, "labels": labels or {}}})
        return Namespace(self, name)


class Namespace:
    """It holds one release, named hashfleet."""

    def __init__(self, cluster, name):
        self._cluster, self.name = cluster, name

    def helm(self, *arguments, values=None):
        return helm(
            *arguments, "--kubeconfig", self._cluster.kubeconfig, "--namespace", self.name, values=values
        )

    def deploy(self, verb, values=None):
        """Install or upgrade. Returns Helm's warnings."""
        result = self.helm(verb, "hashfleet", CHART, values=values)
        assert result.returncode == 0, result.stderr
        return result.stderr

    def _path(self, plural):
        group = next((group for group, plurals in _GROUPS.items() if plural in plurals), "api/v1")
        return f"{group}/namespaces/{self.name}/{plural}"

    def objects(self, plural):
        listing = json.loads(self._cluster.request(self._path(plural)))
        return {each["metadata"]["name"]: each for each in listing["items"]}

    def volumes(self):
        """The cluster's PersistentVolumes that are meant for this namespace."""
        listing = json.loads(self._cluster.request("api/v1/persistentvolumes"))
        return [each for each in listing["items"] if each["spec"]["claimRef"]["namespace"] == self.name]

    def secret(self, name):
        return {key: base64.b64decode(text) for key, text in self.objects("secrets")[name]["data"].items()}

    def create(self, plural, body):
        self._cluster.request(self._path(plural), body)

    def create_secret(self, name, texts):
        self.create("secrets", {"metadata": {"name": name}, "stringData": texts})


@contextmanager
def running_cluster(folder):
    cluster = Cluster(folder)
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    (folder / "tokens.csv").write_text(f"{cluster.token},admin,1,system:masters\n")
    made = run(require_program("openssl"), "ecparam", "-genkey", "-noout", "-name", "prime256v1")
    (folder / "signing.key").write_text(made.stdout)
    commands = (
        f"""etcd --data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store}
            --listen-peer-urls={peer} --initial-advertise-peer-urls={peer}
            --initial-cluster=default={peer}""",
        f"""kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
            --endpoint-reconciler-type=none --secure-port={cluster.port} --cert-dir=.
            --token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24
            --service-account-key-file=signing.key --service-account-signing-key-file=signing.key
            --service-account-issuer=https://127.0.0.1 --allow-privileged""",
    )
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        processes = []
        for program, *arguments in map(shlex.split, commands):
            process = subprocess.Popen(
                [require_program(program), *arguments], cwd=folder, stdout=log, stderr=log
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)

        def is_ready():
            assert all(each.poll() is None for each in processes), (folder / "log").read_text()[-3000:]
            return cluster.serves("readyz")

        wait_until(is_ready, "kube-apiserver to be ready", deadline_s=2 * DEADLINE_S)
        yield cluster
