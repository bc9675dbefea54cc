"""Builds the Dockerfile with no registry: on a Debian base, from the mirror and the index that this machine uses."""

import ast
import json
import os
import platform
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tests.deploy.programs import PATH, ROOT, Failed, run

NAMES_THE_MIRROR = ("etc/apt", "var/lib/apt", "var/cache/apt", "var/log")
PIP_KEYS = ("index-url", "proxy", "trusted-host", "cert")


@dataclass
class Image:
    root: Path
    config: dict
    """Its `User`, `Env`, `Entrypoint` and `Cmd`."""
    history: str


def _contained(*command, folder, seconds=900):
    """Whatever it mounts or leaves running ends with it."""
    namespaces = "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"
    return run(*namespaces, *command, environment=os.environ | {"PATH": PATH, "TMPDIR": str(folder)}, seconds=seconds)


def _downloading(attempt):
    for pause in (5, 20):
        try:
            return attempt()
        except (Failed, subprocess.TimeoutExpired) as error:
            print(error)
            time.sleep(pause)
    return attempt()


def _bootstrap(folder):
    suite, root = platform.freedesktop_os_release()["VERSION_CODENAME"], folder / "debian"
    targets = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", f"Release: {suite}")
    shutil.rmtree(root, ignore_errors=True)
    packages = "--include=python3,python3-venv,ca-certificates"
    _contained("debootstrap", "--variant=minbase", packages, suite, root, targets.split()[0], folder=folder)
    for path in (*NAMES_THE_MIRROR, "usr/share/doc", "usr/share/locale", "usr/share/man"):
        shutil.rmtree(root / path, ignore_errors=True)
    return root


def _pip_secrets(folder):
    listed = run(sys.executable, "-m", "pip", "config", "list", environment=dict(os.environ))
    found = dict(line.split("=", 1) for line in listed.splitlines())
    settings = {
        key: ast.literal_eval(found[f"{section}.{key}"])
        for section in ("global", "install", ":env:")
        for key in PIP_KEYS
        if f"{section}.{key}" in found
    }
    secrets = [f"--secret=id=pip.conf,src={folder / 'pip.conf'}"]
    if authority := settings.get("cert") or os.environ.get("SSL_CERT_FILE"):
        secrets.append(f"--secret=id=ca.pem,src={authority}")
        settings["cert"] = "/run/secrets/ca.pem"
    lines = ["[global]", "timeout = 180", *(f"{key} = {value}" for key, value in settings.items())]
    (folder / "pip.conf").write_text("\n".join(lines) + "\n")
    return secrets


def build(folder):
    def buildah(*arguments):
        storage = f"--root={folder / 'storage'}", f"--runroot={folder / 'run'}", "--storage-driver=vfs"
        return _contained("buildah", *storage, *arguments, folder=folder).strip()

    debian = _downloading(lambda: _bootstrap(folder))
    empty = buildah("from", "scratch")
    buildah("add", empty, debian, "/")
    buildah("commit", "--rm", empty, "localhost/base")
    options = "--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base", *_pip_secrets(folder)
    _downloading(lambda: buildah("bud", *options, "--tag=localhost/runbrake", ROOT))
    described = json.loads(buildah("inspect", "--type=image", "localhost/runbrake"))["OCIv1"]
    root = buildah("mount", buildah("from", "--pull-never", "localhost/runbrake"))
    return Image(Path(root), described["config"], json.dumps(described["history"]))
