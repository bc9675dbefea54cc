"""The built image, started as a pod's spec or the Compose file says."""

import json
import shutil
import subprocess
from contextlib import AsyncExitStack, contextmanager
from functools import partial

import pytest
import redis
import yaml

from tests.deploy.cluster import labelled_pod
from tests.deploy.node import PATIENCE, Pod
from tests.deploy.programs import ROOT, run, running
from tests.support import redis_servers
from tests.support.agent import ERRORS, Agent, stop_in
from tests.support.clouds import AUTH, Clouds
from tests.support.provider import PRICES, Turn, asks, call
from tests.support.proxy import TOKEN, eventually, request_body

pytestmark = pytest.mark.deploy

DEPLOY = ROOT / "deploy"
KEYS = {name: f"fake-{name.lower()}" for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY")}


def policy(provider, steps, **sections):
    headers = {
        "openai": {"Authorization": "Bearer ${file:/etc/runbrake/keys/OPENAI_API_KEY}"},
        "anthropic": {"x-api-key": "${file:/etc/runbrake/keys/ANTHROPIC_API_KEY}"},
        "gemini": {"x-goog-api-key": "${file:/etc/runbrake/keys/GEMINI_API_KEY}"},
    }
    upstreams = {kind: {"kind": kind, "url": provider.url, "headers": headers[kind]} for kind in headers}
    policies = [{"name": "research", "match": {"labels": {"team": "research"}}, "limits": {"steps": steps}}]
    return yaml.safe_dump({"upstreams": upstreams, "prices": PRICES, "policies": policies, **sections})


def injected_job(namespace, folder):
    """The example's Job with the label, and without the Kustomize component."""
    job = yaml.safe_load((DEPLOY / "kustomize/examples/job/job.yaml").read_text())
    job["spec"]["template"]["metadata"]["labels"] |= {"runbrake/inject": "true", "namespace": "not-this-one"}
    namespace.secret("runbrake-keys", **KEYS)
    namespace.await_injection()
    namespace.create(job)
    return Pod(namespace, namespace.pod("job-name=research"), folder)


async def started(pod, name, node):
    container = pod.start(name, node)
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        await container.passes(**pod.containers[name][probe]["httpGet"])
    return container


async def run_until_stopped(provider, environment, style="chat", **options):
    """The stop that a stuck agent meets, and the steps that it took."""
    provider.script, before = lambda _: asks(call("search_web", query="again")), len(provider.asked)
    agent = Agent(style, environment, **options)
    try:
        with pytest.raises(ERRORS) as raised:
            await agent.run()
    finally:
        await agent.close()
    return stop_in(raised.value), len(provider.asked) - before


async def command_output(node, *arguments, token):
    """A command of the image's, as `kubectl exec` would run it."""
    command = node.start(arguments, {"RUNBRAKE_ADMIN": "0.0.0.0:4101", "RUNBRAKE_ADMIN_TOKEN": token})
    assert await command.exit_status() == 0
    return command.log.read_text()


@contextmanager
def redis_as_given(arguments, folder):
    command = redis_servers.binary(), *arguments, "--bind", "127.0.0.1"
    with running(*command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        yield process
        process.terminate()
        process.wait(PATIENCE)


async def test_the_image_serves_as_process_one_without_root_and_ends_on_sigterm(node, provider, tmp_path):
    (config := tmp_path / "config").mkdir(0o755)
    upstreams = {"openai": {"kind": "openai", "url": provider.url}}
    (config / "policy.yaml").write_text(yaml.safe_dump({"upstreams": upstreams, "policies": [{"name": "all"}]}))
    variables = {"RUNBRAKE_CONFIG": "/config", "RUNBRAKE_STORE": "memory://"}
    container = node.start(environment=variables, mounts=[(config, "/config", True)])

    await container.passes()

    status = container.status()
    assert (set(status["Uid"] + status["Gid"]), status["NSpid"][-1]) == ({"10410"}, "1")
    assert int(status["CapEff"][0], 16) == 0
    assert (await container.ask()).status == 200
    assert await container.terminate() == 0


async def test_the_image_logs_in_to_each_cloud(node, provider, tmp_path):
    (config := tmp_path / "config").mkdir(0o755)
    clouds = Clouds(config)
    async with AsyncExitStack() as stack:
        await clouds.start(stack, provider)
        upstreams = {cloud: {"kind": "openai", "url": clouds.url, "auth": auth} for cloud, auth in AUTH.items()}
        (config / "policy.yaml").write_text(yaml.safe_dump({"upstreams": upstreams, "policies": [{"name": "all"}]}))
        variables = {name: value.replace(str(config), "/config") for name, value in clouds.environment(*AUTH).items()}
        variables |= {"RUNBRAKE_CONFIG": "/config/policy.yaml", "RUNBRAKE_STORE": "memory://"}
        container = node.start(environment=variables, mounts=[(config, "/config", True)])
        await container.passes()

        replies = [await container.post(f"/{cloud}/v1/chat/completions", json=request_body("chat")) for cloud in AUTH]

    assert [reply.status for reply in replies] == [200] * 3


def test_the_image_holds_the_pinned_packages_and_nothing_of_its_build(image):
    def canonical(pin):
        return pin.lower().replace("_", "-").replace(".", "-")

    folders = image.root.glob("opt/runbrake/lib/*/site-packages/*.dist-info")
    installed = {each.stem.replace("-", "==") for each in folders if not each.stem.startswith("runbrake-")}
    pins = set(map(canonical, (ROOT / "constraints.txt").read_text().split()))

    unpinned = {each.partition("==")[0] for each in installed if canonical(each) not in pins}
    assert unpinned <= {"async_timeout"}  # redis-py wants it before Python 3.11.3, and Debian 12 has 3.11.2
    assert any(each.startswith("opentelemetry_exporter_otlp==") for each in installed)
    assert [path for path in ("etc/pip.conf", "run/secrets/ca.pem", "source") if (image.root / path).exists()] == []
    assert "://" not in image.history + json.dumps(image.config)
    assert (image.root / "var/lib/runbrake").stat().st_uid == 10410


async def test_the_injected_sidecar_bounds_a_job_and_a_swap_changes_its_limit(namespace, node, provider, tmp_path):
    namespace.install(policy(provider, steps=3), store={"kind": "sqlite"})
    pod = injected_job(namespace, tmp_path)
    sidecar, environment = await started(pod, "runbrake", node), pod.environment("researcher")
    provider.play(Turn("Done."))
    first = Agent("anthropic-stream", environment, prompt="Another conversation, in the same pod.")
    assert await first.run() == "Done."
    await first.close()

    edited = namespace.get("configmap", "runbrake-policy") | {"data": {"policy.yaml": policy(provider, steps=6)}}
    namespace.cluster.kubectl("apply", "--filename=-", given=json.dumps(edited))
    pod.sync_volumes()
    await eventually(lambda: sidecar.logged("config_reloaded"), PATIENCE)
    stop, steps = await run_until_stopped(provider, environment)

    trajectory = f"{environment['RUNBRAKE_POD_NAME']}.{environment['RUNBRAKE_POD_UID']}"
    assert (stop["trajectory"], stop["outcome"], 1 + steps) == (trajectory, "step_limit", 6)
    [row] = (
        await command_output(node, "list", "--json", token=pod.environment("runbrake")["RUNBRAKE_ADMIN_TOKEN"])
    ).splitlines()
    assert json.loads(row)["labels"] == {"team": "research", "namespace": namespace.name, "runbrake/inject": "true"}

    sidecar.kill()
    await started(pod, "runbrake", node)
    stop, steps = await run_until_stopped(provider, environment)
    assert (stop["outcome"], steps) == ("step_limit", 0)


async def test_a_service_has_a_trajectory_a_run_and_only_its_sidecar_has_the_keys(namespace, node, provider, tmp_path):
    namespace.install(policy(provider, steps=2), store={"kind": "sqlite"})
    namespace.secret("runbrake-keys", **KEYS)
    namespace.await_injection()
    pod = Pod(namespace, namespace.create(labelled_pod({"runbrake/inject": "true", "team": "research"})), tmp_path)
    await started(pod, "runbrake", node)
    environment, trajectories = pod.environment("agent"), set()

    for style, key in zip(("responses-stream", "anthropic", "gemini"), KEYS.values(), strict=True):
        stop, steps = await run_until_stopped(provider, environment, style)

        trajectories.add(stop["trajectory"])
        assert (stop["outcome"], steps) == ("step_limit", 2)
        assert key in str(dict(provider.asked[-1].request.headers))
        assert key not in str(environment)
    assert len(trajectories) == 3


async def test_a_sidecar_without_its_key_does_not_start(namespace, node, provider, tmp_path):
    namespace.install(policy(provider, steps=2), store={"kind": "sqlite"})
    namespace.await_injection()

    sidecar = Pod(namespace, namespace.create(labelled_pod()), tmp_path).start("runbrake", node)

    assert await sidecar.exit_status() == 2
    assert "cannot read /etc/runbrake/keys/" in sidecar.log.read_text()


async def test_the_console_shows_a_job_after_its_pod_has_gone_and_redis_has_restarted(
    cluster, namespace, node, provider, tmp_path
):
    team, budgets = cluster.namespace(), {"day": {"cost": 1000, "per": "day", "by": ["label.namespace"]}}
    namespace.install(policy(provider, steps=3, budgets=budgets), namespaces=[team.name], tenant="fleet")
    pod = injected_job(team, tmp_path)
    store, console = (
        Pod(namespace, namespace.pod(f"app.kubernetes.io/component={name}"), tmp_path) for name in ("redis", "console")
    )
    node.services.append(f"runbrake-redis.{namespace.name}.svc")
    serving = partial(redis_as_given, store.arguments("redis"), tmp_path)

    sidecar = pod.start("runbrake", node)
    await sidecar.passes(**pod.containers["runbrake"]["livenessProbe"]["httpGet"])
    assert await sidecar.probe(4101, pod.containers["runbrake"]["startupProbe"]["httpGet"]["path"]) == 503
    with serving():
        await sidecar.passes()
        stop, steps = await run_until_stopped(provider, pod.environment("researcher"))
        assert await sidecar.terminate() == 0
        with redis.Redis("127.0.0.1", protocol=2) as stranger, pytest.raises(redis.AuthenticationError):
            stranger.ping()
    with serving():
        await started(console, "console", node)
        listed = await command_output(
            node, "list", "--json", token=console.environment("console")["RUNBRAKE_ADMIN_TOKEN"]
        )

    row = json.loads(listed)
    assert (steps, row["id"], row["steps"], row["outcome"]) == (3, stop["trajectory"], 3, "step_limit")
    assert sidecar.logged("store_warning") + sidecar.logged("budgets_not_shared") == []


@pytest.fixture
def compose(tmp_path):
    variables = {"HOME": str(tmp_path), "RUNBRAKE_ADMIN_TOKEN": TOKEN}
    described = run("docker-compose", "config", "--format=json", cwd=DEPLOY / "compose", environment=variables)
    return json.loads(described)["services"]


def binds(service):
    return [(each["source"], each["target"], True) for each in service.get("volumes", []) if each["type"] == "bind"]


def test_compose_publishes_only_on_loopback_and_gives_prometheus_the_alerts(compose, tmp_path):
    assert {port["host_ip"] for each in compose.values() for port in each.get("ports", [])} == {"127.0.0.1"}
    assert compose["runbrake"]["build"]["context"] == str(ROOT)
    for source, target, _ in binds(compose["prometheus"]) + binds(compose["grafana"]):
        (copy := tmp_path / target.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)

    assert "rules found" in run("promtool", "check", "config", tmp_path / "etc/prometheus/prometheus.yml")


async def test_the_compose_service_starts_on_its_redis_and_is_where_prometheus_looks(compose, node, tmp_path):
    """Its policy names the public providers, so no request is sent through it."""
    service = compose["runbrake"]
    (scratch := tmp_path / "scratch").mkdir()
    scratch.chmod(0o777)
    node.services += compose
    [job] = yaml.safe_load((DEPLOY / "compose/prometheus.yml").read_text())["scrape_configs"]
    host, port = job["static_configs"][0]["targets"][0].split(":")

    with redis_as_given(compose["redis"]["command"][1:], tmp_path):
        mounts = [*binds(service), *((scratch, path, False) for path in service["tmpfs"])]
        container = node.start(service["command"], service["environment"], mounts)
        await container.passes()

        assert (host, await container.probe(port, "/metrics")) == ("runbrake", 200)
        assert (await container.api("trajectories"))["trajectories"] == []
        assert container.logged("config_warning") + container.logged("store_warning") == []
