"""The chart against a real API server. No pod runs, but what a pod would run does."""

import json
import re
import shutil
from contextlib import closing, suppress
from datetime import UTC, datetime
from urllib.request import ProxyHandler, build_opener

import pytest
from cryptography import x509
from ruamel.yaml import YAML

from tests.support.databases import shared_server
from tests.support.kubernetes import CHART, render, running_cluster
from tests.support.mocks.base import running
from tests.support.mocks.decred import Dcrpool
from tests.support.requirements import REPOSITORY
from tests.support.stand_in_kubelet import StandInKubelet
from tests.support.waiting import DEADLINE_S, wait_until

pytestmark = pytest.mark.xdist_group("kube-apiserver")

CREDENTIALS = "hashfleet-credentials"
POSTGRESQL = {"replicas": 2, "postgresql": {"existingSecret": "database"}}
GENTLE = {"profiles": {"default": {"duty_cycle_percent": 5}}}
PLACEMENT = {
    "priorityClassName": "low",
    "nodeSelector": {"example.com/pool": "gpu"},
    "tolerations": [{"operator": "Exists"}],
    "affinity": {"nodeAffinity": {}},
    "podLabels": {"team": "mining"},
    "podAnnotations": {"example.com/note": "1"},
    "extraEnv": [{"name": "TZ", "value": "UTC"}],
    "extraArgs": ["--log-level=debug"],
}
MODES = {
    "sqlite": {},
    "postgresql": {"coordinator": POSTGRESQL, "fleet": "pools: {}", "fleetSecrets": ["pools"]},
    "nvidia-tuning": {
        "agent": {
            "tuning": {"enabled": True, "ceilings": {"power_limit_w": 400}},
            "yielding": {"enabled": True},
        }
    },
    "amd-tuning": {"agent": {"vendor": "amd", "tuning": {"enabled": True}, "supplementalGroups": [44, 109]}},
    "agents-only": {
        "coordinator": {"enabled": False},
        "agent": {
            "vendor": "amd",
            "coordinator": "192.0.2.10:7433",
            "joinTokenSecret": "join",
            "hostLockDir": "",
            "state": {"setOwner": True},
        },
    },
    "customised": {
        "image": {"repository": "example.com/hashfleet", "tag": "1", "pullSecrets": ["registry"]},
        "credentials": {"existingSecret": "mine"},
        "coordinator": {
            **PLACEMENT,
            "ipv6": True,
            "service": {"type": "LoadBalancer", "port": 443, "annotations": {"example.com/internal": "true"}},
            "persistence": {"size": "1Gi", "storageClass": "fast"},
        },
        "agent": {**PLACEMENT, "runtimeClassName": "nvidia", "resources": {"limits": {"nvidia.com/gpu": 4}}},
        "networkPolicy": {"grpcFrom": [{"ipBlock": {"cidr": "192.0.2.0/24"}}], "metricsFrom": []},
    },
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture
def namespace(cluster):
    return cluster.namespace()


@pytest.fixture
def kubelet(namespace, tmp_path):
    with closing(StandInKubelet(namespace, tmp_path, node="gpu-7.example")) as stand_in:
        yield stand_in


def workloads(namespace):
    return [*namespace.objects("deployments").values(), *namespace.objects("daemonsets").values()]


@pytest.mark.parametrize("values", MODES.values(), ids=MODES)
def test_each_mode_installs_and_upgrades(namespace, values):
    namespace.deploy("install", values)
    namespace.deploy("upgrade", {**values, "log": {"format": "json"}})
    assert workloads(namespace)
    for workload in workloads(namespace):
        assert workload["metadata"]["generation"] == 2
        assert "--log-format=json" in workload["spec"]["template"]["spec"]["containers"][0]["args"]


def test_credentials_and_volume_outlast_changes_of_database_and_an_uninstall(namespace):
    namespace.deploy("install")
    first = namespace.secret(CREDENTIALS)
    volume = namespace.objects("persistentvolumeclaims")["hashfleet-state"]["metadata"]["uid"]
    assert (
        x509.load_pem_x509_certificate(first["ca.crt"]).not_valid_after_utc.year
        >= datetime.now(UTC).year + 99
    )

    for values, strategy in (
        ({"coordinator": POSTGRESQL}, "RollingUpdate"),
        (MODES["nvidia-tuning"], "Recreate"),
    ):
        namespace.deploy("upgrade", values)
        assert namespace.secret(CREDENTIALS) == first
        assert (
            namespace.objects("deployments")["hashfleet-coordinator"]["spec"]["strategy"]["type"] == strategy
        )

    assert namespace.helm("uninstall", "hashfleet").returncode == 0
    assert not workloads(namespace)
    namespace.deploy("install")
    assert namespace.secret(CREDENTIALS) == first
    assert namespace.objects("persistentvolumeclaims")["hashfleet-state"]["metadata"]["uid"] == volume


@pytest.mark.parametrize("state", [{"hostPath": "/srv/rigs"}, {"setOwner": True}], ids=str)
def test_the_agents_volume_outlasts_a_change_of_state_folder_and_its_rollback(namespace, state):
    namespace.deploy("install")
    [name] = [each["metadata"]["name"] for each in namespace.volumes()]
    namespace.deploy("upgrade", {"agent": {"state": state}})
    result = namespace.helm("rollback", "hashfleet")
    assert result.returncode == 0, result.stderr
    [volume] = [each for each in namespace.volumes() if each["metadata"]["name"] == name]
    for kept in (volume, namespace.objects("persistentvolumeclaims")[name]):
        assert "deletionTimestamp" not in kept["metadata"]


def test_a_volume_that_lost_its_claim_is_named_with_the_remedy(cluster, namespace):
    namespace.deploy("install")
    [name] = [each["metadata"]["name"] for each in namespace.volumes()]
    cluster.patch(f"api/v1/persistentvolumes/{name}/status", {"status": {"phase": "Released"}})
    result = namespace.helm("upgrade", "hashfleet", CHART)
    assert result.returncode == 1
    assert f"kubectl delete pv {name}" in result.stderr


def test_a_misspelt_field_is_caught(namespace, tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    template = chart / "templates" / "agent.yaml"
    template.write_text(template.read_text().replace("minReadySeconds", "minRedySeconds"))
    result = namespace.helm("install", "hashfleet", chart)
    assert result.returncode == 1
    assert "minRedySeconds" in result.stderr


def test_only_the_agents_host_folders_break_the_restricted_standard(cluster):
    namespace = cluster.namespace({"pod-security.kubernetes.io/warn": "restricted"})
    log = namespace.deploy("install")
    [warning] = [line.replace('\\"', "") for line in log.splitlines() if "PodSecurity" in line]
    assert warning.rstrip('"').endswith(
        "latest: restricted volume types (volumes host-folder, locks use restricted volume type hostPath)"
    )


def define_monitoring_kinds(cluster):
    """Stand-ins for the Prometheus operator's definitions, which take any spec."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in ("ServiceMonitor", "PrometheusRule"):
        plural = f"{kind.lower()}s"
        spec = {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        definition = {"metadata": {"name": f"{plural}.monitoring.coreos.com"}, "spec": spec}
        cluster.request("apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        wait_until(lambda plural=plural: cluster.serves(f"apis/monitoring.coreos.com/v1/{plural}"), kind)


def test_monitoring_objects_hold_the_repositorys_rules_and_dashboards(cluster, namespace):
    define_monitoring_kinds(cluster)
    on = {"enabled": True, "labels": {"release": "prometheus"}}
    for verb in ("install", "upgrade"):
        namespace.deploy(verb, {"monitoring": {"serviceMonitor": on, "prometheusRule": on, "dashboards": on}})

    [rule] = namespace.objects("prometheusrules").values()
    assert rule["spec"] == YAML(typ="safe").load(REPOSITORY / "grafana" / "alerts.yml")
    assert rule["metadata"]["labels"]["release"] == "prometheus"

    maps = [
        each
        for each in namespace.objects("configmaps").values()
        if "grafana_dashboard" in each["metadata"]["labels"]
    ]
    files = {
        f"hashfleet-{path.name}": path.read_text() for path in REPOSITORY.glob("grafana/dashboards/*.json")
    }
    assert files
    assert {name: text for each in maps for name, text in each["data"].items()} == files

    [monitor] = namespace.objects("servicemonitors").values()
    wanted = monitor["spec"]["selector"]["matchLabels"].items()
    [service] = [
        each
        for each in namespace.objects("services").values()
        if wanted <= each["metadata"]["labels"].items()
    ]
    assert [each["port"] for each in monitor["spec"]["endpoints"]] == [
        each["name"] for each in service["spec"]["ports"]
    ]


def start_coordinator(kubelet):
    """Returns the pod once it passes its probes."""
    pod = kubelet.start("deployments")

    def passes(probe):
        assert pod.process.poll() is None, pod.log
        target = pod.container[probe]["httpGet"]
        url = f"http://{pod.address(target['port'])}{target['path']}"
        with suppress(OSError), build_opener(ProxyHandler({})).open(url, timeout=DEADLINE_S):
            return True
        return False

    wait_until(lambda: all(map(passes, ("startupProbe", "readinessProbe", "livenessProbe"))), "the probes")
    return pod


def mining_agents(pod):
    check = pod.execute("coordinatorctl", "status", "--expect-devices", "1", "--within", "80s")
    assert check.returncode == 0, check.stderr
    agents = json.loads(pod.execute("coordinatorctl", "agents", "--format", "json").stdout)
    return [(each["agent"], each["labels"]) for each in agents]


def test_the_pods_commands_mine_and_go_on_after_an_upgrade(namespace, kubelet):
    labels = {"site": "garage $(NODE_NAME)"}
    with running(Dcrpool(share_work=1 << 17)) as pool:
        namespace.create_secret("pools", {"pool-password": "from a Secret"})
        keys = {key: value for key, value in pool.keys.items() if key != "password"}
        values = {
            "fleet": {**GENTLE, "pools": {"mock": {**keys, "password_file": "pool-password"}}},
            "fleetSecrets": ["pools"],
            "agent": {"devices": "cpu", "labels": labels},
        }
        namespace.deploy("install", values)
        pods = [start_coordinator(kubelet), kubelet.start("daemonsets")]
        assert mining_agents(pods[0]) == [(kubelet.node, labels)]
        wait_until(lambda: pool.accepted, "an accepted share")
        assert "from a Secret" in str(pool.logins)

        assert [pod.delete() for pod in reversed(pods)] == [0, 0]
        namespace.deploy("upgrade", values)
        coordinator = start_coordinator(kubelet)
        assert '"accepted"' in coordinator.execute("coordinatorctl", "shares", "--format", "json").stdout
        kubelet.start("daemonsets")
        assert mining_agents(coordinator) == [(kubelet.node, labels)]


def test_replicas_share_postgresql_and_an_existing_secret_and_answer_for_each_other(namespace, kubelet):
    made = render()["Secret", CREDENTIALS]["data"]
    namespace.create("secrets", {"metadata": {"name": "mine"}, "data": made})
    namespace.create_secret("database", {"uri": shared_server().create_database()})
    values = {
        "credentials": {"existingSecret": "mine"},
        "fleet": GENTLE,
        "coordinator": {**POSTGRESQL, "extraArgs": ["--algorithm=decred"]},
        "agent": {"devices": "cpu"},
    }
    namespace.deploy("install", values)
    assert CREDENTIALS not in namespace.objects("secrets")
    _, without_agent = start_coordinator(kubelet), start_coordinator(kubelet)
    kubelet.start("daemonsets")
    assert mining_agents(without_agent) == [(kubelet.node, {})]
    status = without_agent.execute("coordinatorctl", "status").stdout
    coordinators = set(re.findall(r"^coordinator +(\S+)", status, re.MULTILINE))
    assert len(coordinators) == 2
    assert set(re.findall(r"practice is live on (\S+);", status)) == coordinators
