"""A real Prometheus on loopback, `promtool`, and the queries that runbrake ships."""

import asyncio
import math
import re
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import yaml

from tests.support.proxy import eventually

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
ALERTS = ROOT / "deploy/helm/runbrake/files/alerts.yaml"
DASHBOARD = ALERTS.with_name("grafana.json")


def documented_queries():
    """By the heading above each."""
    sections = re.findall(
        r"^### (.+)\n(?:(?!#).*\n)*?```promql\n([^`]+)", (DOCS / "metrics.md").read_text("utf-8"), re.M
    )
    return dict(sections)


def alerts():
    groups = yaml.safe_load(ALERTS.read_text("utf-8"))["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}


def promtool(*arguments, text=""):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


def run_rule_tests(suite, folder):
    (folder / "cases.yaml").write_text(yaml.safe_dump(suite), "utf-8")
    promtool("test", "rules", folder / "cases.yaml")


class Prometheus:
    def __init__(self, url, http):
        self.url, self._http = url, http

    async def query(self, expression, at=None):
        """Each value that is a number, by its labels' values in the order of their names."""
        form = {"query": expression} | ({"time": str(at)} if at else {})
        async with self._http.post(f"{self.url}/api/v1/query", data=form) as reply:
            assert reply.status == 200, f"{expression}: {await reply.text()}"
            rows = (await reply.json())["data"]["result"]
        found = {" ".join(v for _, v in sorted(row["metric"].items())): float(row["value"][1]) for row in rows}
        return {labels: value for labels, value in found.items() if not math.isnan(value)}

    async def scraped(self, condition):
        """The time of a scrape at which the condition holds. Later scrapes cannot change a query at that time."""
        found = await eventually(lambda: self.query(f"max(timestamp(up) and up == 1) and on () ({condition})"), 120)
        return found[""]


@asynccontextmanager
async def scraping(admin_url, folder, http):
    job = {"job_name": "runbrake", "static_configs": [{"targets": [admin_url.removeprefix("http://")]}]}
    config, log = folder / "prometheus.yml", folder / "prometheus.log"
    config.write_text(yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={folder / 'tsdb'}", "--web.listen-address=127.0.0.1:0"]
    with log.open("w") as output:
        process = await asyncio.create_subprocess_exec("prometheus", *flags, stderr=output)

    def address():
        text = log.read_text()
        assert process.returncode is None, text
        return "Server is ready" in text and re.search(r'"Listening on".* address=(\S+)', text)

    try:
        yield Prometheus(f"http://{(await eventually(address, 120))[1]}", http)
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
