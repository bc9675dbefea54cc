"""Starts each proxy as a process of its own, and reads what it uses from /proc."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.support.proxy import free_port

ROOT = Path(__file__).parents[1]
KEY = "sk-fake-bench-key"
POLICY = """
upstreams: {{openai: {{kind: openai, url: "{model}"}}}}
prices: {{bench-model: {{input: 3, output: 15, max_output: 4000}}}}
policies:
{first_policies}  - name: bench
    limits: {{steps: 100000, cost: 100000, refusals: 100}}
    tools: {{read: {{calls: 100000}}, banned: {{calls: 0}}}}
    loops: {{identical: {{refuse_at: 3}}, no_progress: balanced}}
"""
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off; client_max_body_size 64m; client_body_buffer_size 1m;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  upstream model {{ server {address}; keepalive 8; }}
  server {{
    listen 127.0.0.1:{port}; proxy_http_version 1.1; proxy_set_header Connection "";
    location / {{ proxy_pass http://model; proxy_buffering off; }}
  }}
}}
"""
LITELLM = """
model_list:
  - {{model_name: bench-model, litellm_params: {{model: openai/bench-model, api_base: "{model}/v1", api_key: {key}}}}}
litellm_settings: {{telemetry: false}}
general_settings: {{master_key: {key}}}
"""


class Process:
    def __init__(self, stack, folder, command, port, base="", **variables):
        began = time.monotonic()
        variables |= {"PATH": os.environ["PATH"], "HOME": str(folder), "PYTHONPATH": str(ROOT)}
        self.url, self.errors = f"http://127.0.0.1:{port}{base}", folder / f"{port}.log"
        with self.errors.open("w") as errors:
            self.process = subprocess.Popen(command, cwd=folder, env=variables, stdout=errors, stderr=errors)
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)
        while not is_listening(port):
            if self.process.poll() is not None or time.monotonic() > began + 180:
                raise SystemExit(f"{command[0]} did not start:\n{self.errors.read_text()[-2000:]}")
            time.sleep(0.005)
        self.ready = time.monotonic() - began
        time.sleep(1)
        self.idle = self.memory()

    def cpu(self):
        return cpu_seconds(self.process.pid)

    def memory(self):
        return mebibytes(self.process.pid)


def cpu_seconds(pid):
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def mebibytes(pid, field="VmRSS"):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def module(stack, folder, name, *arguments):
    port = free_port()
    return Process(stack, folder, [sys.executable, "-m", f"bench.{name}", str(port), *arguments], port)


def runbrake(stack, folder, model, store, entry=("-m", "runbrake"), more_policy="", first_policies="", admin=0):
    port = free_port()
    (folder / "policy.yaml").write_text(POLICY.format(model=model, first_policies=first_policies) + more_policy)
    flags = [
        "--config",
        "policy.yaml",
        "--listen",
        f"127.0.0.1:{port}",
        "--admin",
        f"127.0.0.1:{admin}",
        "--store",
        store,
    ]
    return Process(stack, folder, [sys.executable, *entry, "serve", *flags], port, "/openai", RUNBRAKE_READ_TOKEN=KEY)


def nginx(stack, folder, model):
    port, binary = free_port(), shutil.which("nginx") or sys.exit("the benchmark needs nginx on the PATH")
    (folder / "nginx.conf").write_text(NGINX.format(address=model.removeprefix("http://"), port=port))
    return Process(stack, folder, [binary, "-p", folder, "-e", "stderr", "-c", "nginx.conf"], port)


def litellm(stack, folder, model):
    port = free_port()
    (folder / "litellm.yaml").write_text(LITELLM.format(model=model, key=KEY))
    flags = ["--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(port), "--telemetry", "False"]
    quiet = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY": "False", "LITELLM_LOG": "ERROR"}
    return Process(stack, folder, [ROOT / ".tools/litellm/bin/litellm", *flags], port, **quiet)
