"""Stands in for a kubelet: runs one container of a pod from the built image, with what the pod's spec gives it."""

import asyncio
import base64
import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import aiohttp

from tests.deploy.programs import Failed, running
from tests.support.proxy import Proxy, eventually

PATIENCE = 120


def expand(text, variables):
    """As in Kubernetes, a reference to a variable that is not yet set stays as it is."""
    return re.sub(r"\$\((\w+)\)", lambda found: variables.get(found[1], found[0]), text)


def project(folder, files):
    """Each version is a folder of its own, and the link `..data` is swapped to it."""
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    version.chmod(0o755)
    for name, text in files.items():
        (version / name).write_text(text)
        (version / name).chmod(0o644)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").rename(folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


class Pod:
    def __init__(self, namespace, document, folder):
        self._namespace, self._metadata, self._spec = namespace, document["metadata"], document["spec"]
        self._folder = folder / self._metadata["name"]
        self.containers = {
            each["name"]: each for each in self._spec.get("initContainers", []) + self._spec["containers"]
        }

    def _data(self, kind, name, optional):
        try:
            return self._namespace.get(kind, name).get("data", {})
        except Failed:
            if not optional:
                raise
            return {}

    def _secret(self, name, optional=False):
        data = self._data("secret", name, optional)
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _field(self, source):
        value = self._metadata[source["fieldRef"]["fieldPath"].removeprefix("metadata.")]
        return value if isinstance(value, str) else "\n".join(f'{key}="{text}"' for key, text in value.items())

    def environment(self, name):
        variables = {}
        for source in self.containers[name].get("envFrom", []):
            variables |= self._secret(**source["secretRef"])
        for variable in self.containers[name].get("env", []):
            match variable.get("valueFrom"):
                case None:
                    value = expand(variable.get("value", ""), variables)
                case {"secretKeyRef": reference}:
                    value = self._secret(reference["name"])[reference["key"]]
                case source:
                    value = self._field(source)
            variables[variable["name"]] = value
        return variables

    def arguments(self, name):
        variables = self.environment(name)
        return [expand(argument, variables) for argument in self.containers[name]["args"]]

    def sync_volumes(self):
        for volume in self._spec["volumes"]:
            (folder := self._folder / volume["name"]).mkdir(parents=True, exist_ok=True)
            folder.chmod(0o777)
            match volume:
                case {"configMap": source}:
                    project(folder, self._data("configmap", source["name"], source.get("optional")))
                case {"secret": source}:
                    project(folder, self._secret(source["secretName"], source.get("optional")))
                case {"downwardAPI": source}:
                    project(folder, {item["path"]: self._field(item) for item in source["items"]})

    def start(self, name, node):
        self.sync_volumes()
        spec = self.containers[name]
        security = spec["securityContext"]
        assert security["readOnlyRootFilesystem"]
        mounts = [
            (self._folder / each["name"], each["mountPath"], each.get("readOnly")) for each in spec["volumeMounts"]
        ]
        user = f"{security['runAsUser']}:{security['runAsGroup']}"
        return node.start(self.arguments(name), self.environment(name), mounts, user)


class Node(ExitStack):
    def __init__(self, image, folder, http):
        super().__init__()
        self._image, self._folder, self._http = image, folder, http
        self.services = []
        """Host names that lead to loopback."""

    def start(self, arguments=None, environment=None, mounts=(), user=None):
        """As process 1 on a read-only root, with no capabilities. A mount is (folder, path, whether read-only)."""
        root, config = self._image.root, self._image.config
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        (folder / "hosts").write_text(" ".join(["127.0.0.1", "localhost", *self.services]) + "\n")
        (folder / "hosts").chmod(0o644)
        (root / "etc/hosts").touch()
        steps = [("mount", "--bind", root, root)]
        for source, path, read_only in mounts:
            Path(f"{root}{path}").mkdir(parents=True, exist_ok=True)
            steps.append(("mount", "--bind", "-o", "ro" if read_only else "rw", source, f"{root}{path}"))
        variables = [*config["Env"], *(f"{name}={value}" for name, value in (environment or {}).items())]
        command = "env", "-i", *variables, *config["Entrypoint"], *(arguments or config["Cmd"])
        steps += [
            ("mount", "--bind", folder / "hosts", root / "etc/hosts"),
            ("mount", "-t", "proc", "proc", root / "proc"),
            ("mount", "-o", "remount,bind,ro", root),
            ("exec", "setpriv", "--no-new-privs", "chroot", f"--userspec={user or config['User']}", root, *command),
        ]
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        with (folder / "log").open("w") as log:
            namespaces = "unshare", "--mount", "--pid", "--fork"
            process = self.enter_context(
                running(*namespaces, "sh", "-ec", script, stdout=log, stderr=subprocess.STDOUT)
            )
        self.callback(lambda: print((folder / "log").read_text()))
        container = Container(process, folder / "log", self._http)
        self.callback(container.kill)
        return container


class Container(Proxy):
    def __init__(self, process, log, http):
        super().__init__("http://127.0.0.1:4100", "http://127.0.0.1:4101", http, None)
        self._process, self.log = process, log

    @property
    def pid(self):
        """The one child of `unshare`."""
        return int(Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children").read_text())

    def status(self):
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return {name.rstrip(":"): values for name, *values in map(str.split, lines)}

    def logged(self, event):
        lines = self.log.read_text().split("\n")[:-1]
        return [entry for line in lines if line.startswith("{") and (entry := json.loads(line))["event"] == event]

    async def probe(self, port, path):
        """The status, or None while nothing listens."""
        assert self._process.poll() is None, self.log.read_text()
        try:
            async with self.http.get(f"http://127.0.0.1:{port}{path}") as reply:
                return reply.status
        except aiohttp.ClientConnectionError:
            return None

    async def passes(self, port=4101, path="/readyz", **_):
        async def check():
            return await self.probe(port, path) == 200

        await eventually(check, PATIENCE)

    async def exit_status(self):
        return await asyncio.to_thread(self._process.wait, PATIENCE)

    async def terminate(self):
        os.kill(self.pid, signal.SIGTERM)
        return await self.exit_status()

    def kill(self):
        """`unshare` ends after its child, so once this returns the ports are free."""
        if self._process.poll() is None:
            with suppress(OSError, ValueError):
                os.kill(self.pid, signal.SIGKILL)
                self._process.wait(PATIENCE)
