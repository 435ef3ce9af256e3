"""What the chart renders, with no cluster."""

import base64
import json
import os
import re
import stat
from copy import deepcopy
from functools import cache

import pytest
from ruamel.yaml import YAML

from hashfleet_agent.hardware.options import CEILING_KEYS
from hashfleet_proto.protocol import VERSION
from tests.support.fleet import run
from tests.support.kubernetes import CHART, helm, render
from tests.support.requirements import missing, require_program

TUNING = {"tuning": {"enabled": True}}
SET_OWNER = {"state": {"setOwner": True}}


@cache
def _render_once(values_json):
    return render(json.loads(values_json))


def with_agent(agent):
    """The chart's objects for these values of `agent`. Many tests ask for the same, so Helm runs once."""
    return deepcopy(_render_once(json.dumps({"agent": agent})))


def agent_pod(**agent):
    return with_agent(agent)["DaemonSet", "hashfleet-agent"]["spec"]["template"]["spec"]


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["containers"][0]["env"]}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"agent": {"vendor": "intel"}}, "vendor"),
        ({"agent": {"tunning": {"enabled": True}}}, "tunning"),
        ({"agent": {"labels": {"site": "a,b"}}}, "site"),
        ({"agent": {"state": {"hostPath": "state"}}}, "hostPath"),
        ({"agent": {"tolerations": [{"efect": "NoSchedule"}]}}, "efect"),
        ({"agent": {"tuning": {"ceilings": {"power_limit": 400}}}}, "power_limit"),
        ({"coordinator": {"replicas": "two"}}, "replicas"),
        ({"fleet": {"pools": {"main": {"password": 7}}}}, "password"),
        ({"coordinator": {"replicas": 2}}, "cannot share SQLite"),
        ({"coordinator": {"enabled": False}}, "set agent.coordinator"),
        ({"credentials": {"create": False}}, "set agent.joinTokenSecret"),
        ({"fleetSecrets": ["pools"]}, "set fleet too"),
    ],
)
def test_a_bad_value_is_refused_by_name(values, cause):
    result = helm("template", CHART, values=values)
    assert result.returncode == 1
    assert cause in result.stderr


def test_every_ceiling_can_be_set_and_the_resources_removed():
    pod = agent_pod(tuning={"ceilings": dict.fromkeys(CEILING_KEYS, 1)}, resources=None)
    (container,) = pod["containers"]
    assert {f"--ceiling={key}=1" for key in CEILING_KEYS} <= set(container["args"])
    assert not container["resources"]


def test_the_chart_matches_the_package_and_the_image():
    assert YAML(typ="safe").load(CHART / "Chart.yaml")["appVersion"] == VERSION
    security = agent_pod()["securityContext"]
    assert f"USER {security['runAsUser']}:{security['runAsGroup']}\n" in (CHART / "Containerfile").read_text()


def test_a_packaged_chart_holds_the_linked_dashboards_and_rules(tmp_path):
    assert helm("lint", "--strict", CHART).returncode == 0
    assert helm("package", CHART, "--destination", tmp_path).returncode == 0
    values = {"monitoring": {"dashboards": {"enabled": True}, "prometheusRule": {"enabled": True}}}
    objects = render(values, chart=next(tmp_path.glob("*.tgz")))
    assert objects["PrometheusRule", "hashfleet-alerts"]["spec"]["groups"]
    assert ("ConfigMap", "hashfleet-dashboard-fleet") in objects


def test_long_release_names_give_valid_and_distinct_objects():
    first, second = (render(release=f"{'x' * 52}{last}") for last in "ab")
    assert first.keys().isdisjoint(second)
    assert all(len(name) <= 63 for _, name in first)


def test_each_install_gets_credentials_of_its_own():
    first, second = (render()["Secret", "hashfleet-credentials"]["data"] for _ in range(2))
    tokens = [
        base64.b64decode(data[key]) for data in (first, second) for key in ("join-token", "admin-token")
    ]
    assert len({token.split(b".")[2] for token in tokens}) == 4
    assert first["ca.key"] != second["ca.key"]


def test_agents_get_the_join_token_and_no_other_secret():
    [secret] = [each["secret"] for each in agent_pod()["volumes"] if "secret" in each]
    assert [each["key"] for each in secret["items"]] == ["join-token"]


def test_a_fleet_file_given_as_text_arrives_unchanged_and_replaces_the_pod():
    texts = [
        f"# {{{{ kept }}}}\r\npools:\r\n  main: {{user: 0x1F, password: {each}}}\r\n"
        for each in ("007", "008")
    ]
    first, second = (render({"fleet": text}) for text in texts)
    assert base64.b64decode(first["Secret", "hashfleet-fleet"]["data"]["fleet.yaml"]).decode() == texts[0]
    assert first["Deployment", "hashfleet-coordinator"] != second["Deployment", "hashfleet-coordinator"]


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_agents_see_every_card_and_claim_none_unless_given_a_limit(vendor):
    visible = f"{vendor.upper()}_VISIBLE_DEVICES"
    sharing = agent_pod(vendor=vendor)
    assert variables(sharing)[visible] == "all"
    assert "gpu" not in str(sharing["containers"][0]["resources"])
    assert visible not in variables(agent_pod(vendor=vendor, resources={"limits": {f"{vendor}.com/gpu": 2}}))


@pytest.mark.parametrize(
    ("agent", "granted"),
    [
        ({}, set()),
        ({"vendor": "amd"}, set()),
        ({"yielding": {"enabled": True}}, {"hostPID"}),
        (SET_OWNER, {"root", "CHOWN"}),
        (TUNING, {"root", "SYS_ADMIN", "--allow-tuning"}),
        ({**TUNING, "vendor": "amd"}, {"root", "privileged", "--allow-tuning"}),
    ],
)
def test_an_agent_gets_only_the_privileges_that_were_asked_for(agent, granted):
    pod = agent_pod(**agent)
    found = set()
    for container in (*pod.get("initContainers", ()), *pod["containers"]):
        security = {**pod["securityContext"], **container["securityContext"]}
        rights = {
            "hostPID": pod.get("hostPID"),
            "root": security["runAsUser"] == 0,
            "privileged": security.get("privileged"),
            "--allow-tuning": "--allow-tuning" in container.get("args", ()),
        }
        found |= {*filter(rights.get, rights), *security.get("capabilities", {}).get("add", ())}
    assert found == granted


def agent_volume(**agent):
    """The volume behind the agent's state folder, and the pod."""
    objects = with_agent(agent)
    pod = objects["DaemonSet", "hashfleet-agent"]["spec"]["template"]["spec"]
    mounts = {each["mountPath"]: each["name"] for each in pod["containers"][0]["volumeMounts"]}
    volumes = {each["name"]: each for each in pod["volumes"]}
    claim = volumes[mounts[variables(pod)["HASHFLEET_STATE_DIR"]]]["persistentVolumeClaim"]["claimName"]
    volume = objects["PersistentVolume", objects["PersistentVolumeClaim", claim]["spec"]["volumeName"]]
    # The kubelet makes a folder only for a hostPath that a container mounts.
    made = {"path": volume["spec"]["local"]["path"], "type": "DirectoryOrCreate"}
    assert made in [volumes[name].get("hostPath") for name in mounts.values()]
    return volume, pod


@pytest.mark.parametrize("agent", [{}, TUNING])
def test_the_kubelet_is_asked_to_make_the_state_folder_and_share_it_with_the_agents_group(agent):
    volume, pod = agent_volume(**agent)
    assert volume["spec"]["local"]["path"] == "/var/lib/hashfleet-pods/default/hashfleet"
    assert volume["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
    security = {**pod["securityContext"], **pod["containers"][0]["securityContext"]}
    assert (security["fsGroup"], security["fsGroupChangePolicy"]) == (security["runAsGroup"], "Always")


def test_placement_values_reach_the_pod():
    placement = {
        "runtimeClassName": "nvidia",
        "priorityClassName": "low",
        "nodeSelector": {"gpu": "true"},
        "tolerations": [{"operator": "Exists"}],
    }
    assert placement.items() <= agent_pod(**placement).items()


def test_set_owner_hands_the_state_folder_to_the_agents_user_as_tuning_goes_on_and_off(tmp_path):
    if os.geteuid():
        missing("changing a file's owner needs root")
    state, elsewhere = tmp_path / "state", tmp_path / "elsewhere"
    state.mkdir()
    elsewhere.touch()
    (state / "agent-key").touch(mode=0o600)
    (state / "link").symlink_to(elsewhere)
    for agent, owner in (({}, 17433), (TUNING, 0), ({}, 17433)):
        [container] = agent_pod(**agent, **SET_OWNER)["initContainers"]
        kept = "".join(f",+{each.lower()}" for each in container["securityContext"]["capabilities"]["add"])
        limited = (require_program("setpriv"), f"--bounding-set=-all{kept}", "--inh-caps=-all")
        result = run(*limited, *container["command"][:-1], state)
        assert result.returncode == 0, result.stderr
        assert (state.stat().st_uid, (state / "agent-key").stat().st_uid) == (owner, owner)
        assert (stat.S_IMODE(state.stat().st_mode), elsewhere.stat().st_uid) == (0o700, 0)


@pytest.mark.parametrize(
    ("output", "is_alive"),
    [
        ("GPU 0: NVIDIA GeForce RTX 4090", True),
        ("Unable to determine the device handle for GPU0000:0A:00.0: Unknown Error", True),
        ("Failed to initialize NVML: Unknown Error", False),
    ],
)
def test_liveness_fails_only_when_the_container_has_lost_all_its_cards(tmp_path, output, is_alive):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{output}'\nexit {255 * ('Error' in output)}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    probe = agent_pod()["containers"][0]["livenessProbe"]["exec"]["command"]
    result = run(*probe, env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"})
    assert (result.returncode == 0) == is_alive


def grpc_rule(values):
    objects = render(values)
    pod = objects["Deployment", "hashfleet-coordinator"]["spec"]["template"]
    [port] = [
        each["containerPort"] for each in pod["spec"]["containers"][0]["ports"] if each["name"] == "grpc"
    ]
    policy = objects["NetworkPolicy", "hashfleet-coordinator"]["spec"]
    assert policy["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    [rule] = [each for each in policy["ingress"] if each["ports"] == [{"port": port}]]
    return objects, rule


def test_the_network_policy_admits_agents_and_peers_and_what_is_named():
    office = {"ipBlock": {"cidr": "192.0.2.0/24"}}
    objects, rule = grpc_rule({"networkPolicy": {"grpcFrom": [office], "agentsTo": [office]}})
    assert objects["NetworkPolicy", "hashfleet-agent"]["spec"]["egress"][-1] == {"to": [office]}
    ours = [
        {"podSelector": objects[key]["spec"]["selector"]}
        for key in (("DaemonSet", "hashfleet-agent"), ("Deployment", "hashfleet-coordinator"))
    ]
    assert rule["from"] == [*ours, office]
    assert grpc_rule({})[1]["from"] == ours


def test_a_load_balancer_exposes_grpc_and_not_the_metrics():
    objects, rule = grpc_rule({"coordinator": {"service": {"type": "LoadBalancer"}}})
    assert "from" not in rule
    exposed = [
        each["spec"] for each in objects.values() if each.get("spec", {}).get("type") == "LoadBalancer"
    ]
    assert [port["name"] for service in exposed for port in service["ports"]] == ["grpc"]


def test_the_manuals_values_are_accepted():
    examples = re.findall(
        r"```yaml\n(.*?)```", (CHART.parent / "docs" / "kubernetes.md").read_text(), re.DOTALL
    )
    assert examples
    for example in examples:
        assert render(YAML(typ="safe").load(example))
