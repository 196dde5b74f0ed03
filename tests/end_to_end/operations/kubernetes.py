"""Renders the Helm chart, and runs its containers as a kubelet would, with bubblewrap and this Python environment."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import httpx
import psutil
import yaml

from tests.support.installation import CHECKOUT, PROGRAMS
from tests.support.processes import Process
from tests.support.servers import MissingProgram, find_program

CHART = CHECKOUT / "deploy/helm/webhooks-admin"
# These stand in for the image.
IMAGE_FOLDERS = ["/usr", "/bin", "/lib", "/lib64", "/etc", sys.base_prefix, sys.prefix, CHECKOUT]

Manifest = dict[str, Any]


def helm(*arguments: object, values: dict[str, Any]) -> subprocess.CompletedProcess[str]:
    try:
        program = find_program("helm", "helm")
    except MissingProgram as missing:
        missing.args = ("helm is not installed. conda-forge has it as kubernetes-helm.",)
        raise
    command = [program, *map(str, arguments), CHART, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, timeout=120)


def render(values: dict[str, Any], release: str = "shop") -> dict[tuple[str, str], Manifest]:
    """The chart's objects, by their kind and their component."""
    done = helm("template", release, values=values)
    assert done.returncode == 0, done.stderr
    objects = filter(None, yaml.safe_load_all(done.stdout))
    return {(one["kind"], one["metadata"]["labels"]["app.kubernetes.io/component"]): one for one in objects}


def variables_of(container: Manifest) -> dict[str, str]:
    variables: dict[str, str] = {}
    for one in container["env"]:
        variables[one["name"]] = re.sub(
            r"\$\$|\$\((\w+)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", one["value"]
        )
    return variables


class Pod:
    """The pod of a Deployment or a Job. It shares the machine's network, and sees none of its variables."""

    def __init__(self, workload: Manifest, secrets: dict[str, dict[str, str]], folder: Path) -> None:
        self.spec = workload["spec"]["template"]["spec"]
        (self.container,) = self.spec["containers"]
        self._folder = folder
        self._sandbox: list[Any] = [find_program("bwrap", "bubblewrap"), "--die-with-parent"]
        folder.mkdir()

        account = self.spec["securityContext"]
        self._sandbox += ["--unshare-user", "--uid", account["runAsUser"], "--gid", account["runAsGroup"]]
        self._sandbox += ["--cap-drop", "ALL", "--unshare-pid", "--as-pid-1", "--proc", "/proc", "--dev", "/dev"]
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            (source := folder / mount["name"]).mkdir()
            if secret := volumes[mount["name"]].get("secret"):
                for item in secret["items"]:
                    (source / item["path"]).write_text(secrets[secret["secretName"]][item["key"]])
                    (source / item["path"]).chmod(secret["defaultMode"])
            self._sandbox += ["--ro-bind" if mount.get("readOnly") else "--bind", source, mount["mountPath"]]
        for image_folder in IMAGE_FOLDERS:
            self._sandbox += ["--ro-bind-try", image_folder, image_folder]
        self._sandbox += ["--dir", home := "/var/lib/webhooks-admin", "--chdir", home]
        if self.container["securityContext"]["readOnlyRootFilesystem"]:
            self._sandbox += ["--remount-ro", "/"]

        image = {"HOME": home, "PATH": f"{PROGRAMS}{os.pathsep}{os.defpath}", "PYTHONPATH": str(CHECKOUT)}
        image |= {"PYTHONUNBUFFERED": "1", "WEBHOOKS_DATA_DIR": f"{home}/data"}
        self._variables = image | variables_of(self.container)

    def start(self) -> Process:
        self.process = Process([*self._sandbox, *self.container["command"]], self._folder / "log", env=self._variables)
        return self.process

    def execute(self, *command: str) -> subprocess.CompletedProcess[str]:
        """Run a command with the container's files and variables, like `kubectl exec`."""
        words = [*map(str, self._sandbox), *command]
        return subprocess.run(words, env=self._variables, capture_output=True, text=True, timeout=120)

    def origin(self, port_name: str) -> str:
        (port,) = [one["containerPort"] for one in self.container["ports"] if one["name"] == port_name]
        return f"http://127.0.0.1:{port}"

    def passes_its_probes(self) -> bool:
        urls = {
            self.origin(probe["httpGet"]["port"]) + probe["httpGet"]["path"]
            for field, probe in self.container.items()
            if field.endswith("Probe")
        }
        assert urls
        with contextlib.suppress(httpx.TransportError):
            return all(httpx.get(url, trust_env=False, verify=False).status_code == 200 for url in urls)
        return False

    def terminate(self) -> None:
        """Run the hook for stopping, and then signal only the container's first process."""
        if hook := self.container.get("lifecycle", {}).get("preStop"):
            self.execute(*hook["exec"]["command"]).check_returncode()
        (first,) = psutil.Process(self.process.pid).children()
        first.send_signal(signal.SIGTERM)
