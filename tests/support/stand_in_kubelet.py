"""Runs a workload's container as a plain process: mounts become folders, and the pod network loopback."""

import os
import re
import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

from tests.support.fleet import free_port, run
from tests.support.waiting import DEADLINE_S

_REFERENCE = re.compile(r"\$\$|\$\((\w+)\)")


class Pod:
    def __init__(self, kubelet, template, folder):
        self._kubelet, self._folder = kubelet, folder
        self.labels = template["metadata"]["labels"]
        [self.container] = template["spec"]["containers"]
        self._ports = {each["containerPort"]: free_port() for each in self.container.get("ports", ())}
        volumes = {each["name"]: self._make_volume(each) for each in template["spec"]["volumes"]}
        self._mounts = {each["mountPath"]: volumes[each["name"]] for each in self.container["volumeMounts"]}
        variables = {each["name"]: self._value(each) for each in self.container["env"]}
        self.env = {
            **os.environ,
            **{name: self._localise(value) for name, value in variables.items()},
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HASHFLEET_CPU_THREADS": "1",
        }
        # The suite's own kernel cache spares a compilation.
        self.env["XDG_CACHE_HOME"] = str(user_cache_path())
        command = [
            self._localise(_REFERENCE.sub(lambda found: variables[found[1]] if found[1] else "$", word))
            for word in (*self.container["command"], *self.container["args"])
        ]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def address(self, port_name):
        [number] = [each["containerPort"] for each in self.container["ports"] if each["name"] == port_name]
        return f"127.0.0.1:{self._ports[number]}"

    def execute(self, *command):
        return run(*command, env=self.env)

    def delete(self):
        self._kubelet.pods.remove(self)
        self.process.terminate()
        return self.process.wait(DEADLINE_S)

    def _make_volume(self, volume):
        lasting = volume.get("hostPath", {}).get("path") or volume.get("persistentVolumeClaim", {}).get(
            "claimName"
        )
        folder = (
            self._kubelet.folder / "lasting" / lasting.lstrip("/")
            if lasting
            else self._folder / volume["name"]
        )
        folder.mkdir(parents=True, exist_ok=True)
        sources = [each["secret"] for each in volume.get("projected", {}).get("sources", ())]
        for source in filter(None, [volume.get("secret"), *sources]):
            data = self._kubelet.namespace.secret(source.get("secretName") or source["name"])
            for item in source.get("items") or [{"key": key, "path": key} for key in data]:
                (folder / item["path"]).write_bytes(data[item["key"]])
        return folder

    def _value(self, variable):
        match variable:
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                return {"spec.nodeName": self._kubelet.node, "status.podIP": "127.0.0.1"}[path]
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                return self._kubelet.namespace.secret(name)[key].decode()
        return variable["value"]

    def _localise(self, word):
        flag, value = re.fullmatch(r"(--[\w-]+=)?(.*)", word).groups("")
        if value.startswith("/"):
            [mount] = [each for each in self._mounts if Path(value).is_relative_to(each)]
            return f"{flag}{self._mounts[mount] / Path(value).relative_to(mount)}"
        if own := re.fullmatch(r"(?:0\.0\.0\.0|127\.0\.0\.1):(\d+)", value):
            return f"{flag}127.0.0.1:{self._ports[int(own[1])]}"
        if service := re.fullmatch(rf"([\w-]+)\.{self._kubelet.namespace.name}\.svc:(\d+)", value):
            return flag + self._kubelet.endpoint(service[1], int(service[2]))
        return word


class StandInKubelet:
    def __init__(self, namespace, folder, node):
        self.namespace, self.folder, self.node = namespace, folder, node
        self.pods, self._started = [], []

    def start(self, plural):
        """One pod of the only workload of its kind."""
        [workload] = self.namespace.objects(plural).values()
        pod = Pod(self, workload["spec"]["template"], self.folder / f"pod-{len(self._started)}")
        self.pods.append(pod)
        self._started.append(pod)
        return pod

    def endpoint(self, name, port):
        """The first pod behind a Service."""
        service = self.namespace.objects("services")[name]["spec"]
        [target] = [each["targetPort"] for each in service["ports"] if each["port"] == port]
        return next(pod for pod in self.pods if service["selector"].items() <= pod.labels.items()).address(
            target
        )

    def close(self):
        for pod in self._started:
            pod.process.kill()
            pod.process.wait()
            print(pod.log)
