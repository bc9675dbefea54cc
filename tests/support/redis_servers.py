"""Real Redis servers on free loopback ports: alone, with TLS, behind Sentinel and as a Cluster."""

import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import redis
import trustme
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.proxy import free_port

FETCHED = Path(__file__).parents[2] / ".tools" / "redis" / "bin" / "redis-server"
PASSWORD = "fake-p@ss/word"
DURABLE = ("appendonly yes", "appendfsync no")
"""Settings under which no write is lost when Redis is killed. That needs no fsync, which a busy disk makes slow."""


def binary():
    found = shutil.which("redis-server") or shutil.which("valkey-server") or shutil.which(FETCHED)
    return found or pytest.skip("no redis-server: `make test` fetches one, or install Redis 7 or later")


def until(check, seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(redis.RedisError):
            if result := check():
                return result
        time.sleep(0.05)
    raise TimeoutError("Redis did not reach the expected state")


class Server:
    def __init__(self, folder, *settings, mode=(), password=None):
        self.port = free_port()
        self.folder = folder / str(self.port)
        self.folder.mkdir()
        lines = [f"port {self.port}", "bind 127.0.0.1", *settings, *([f"requirepass {password}"] if password else [])]
        (self.folder / "redis.conf").write_text("\n".join(lines) + "\n")
        self._mode = mode
        options = {"password": password, "socket_timeout": 2, "retry": Retry(NoBackoff(), 0), "protocol": 2}
        self.client = redis.Redis("127.0.0.1", self.port, decode_responses=True, **options)
        self.start()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def start(self):
        command = [binary(), self.folder / "redis.conf", *self._mode]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        until(self.client.ping)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.client.close()

    def has_caught_up(self):
        return self.client.info("replication").get("master_link_status") == "up"


class Servers(ExitStack):
    """Each method starts a deployment, and returns its URL and its servers."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder

    def _start(self, *settings, **options):
        server = Server(self._folder, *settings, **options)
        self.callback(server.kill)
        return server

    def _data(self, *settings, **options):
        return self._start('save ""', "repl-diskless-sync-delay 0", *settings, **options)

    def standalone(self, *settings):
        server = self._data(*settings)
        return f"redis://{server.address}", [server]

    def tls(self):
        authority, port = trustme.CA(), free_port()
        ca, pair = self._folder / "ca.pem", self._folder / "server.pem"
        authority.cert_pem.write_to_path(ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
        settings = [f"tls-port {port}", f'tls-cert-file "{pair}"', f'tls-key-file "{pair}"', "tls-auth-clients no"]
        server = self._data(*settings, password=PASSWORD)
        return f"rediss://:fake-p%40ss%2Fword@127.0.0.1:{port}/2?ssl_ca_certs={ca}", [server]

    def sentinel(self):
        primary = self._data()
        replica = self._data(f"replicaof 127.0.0.1 {primary.port}")
        until(replica.has_caught_up)
        settings = [
            f"monitor main 127.0.0.1 {primary.port} 1",
            "down-after-milliseconds main 1500",
            "failover-timeout main 3000",
        ]
        sentinel = self._start(*(f"sentinel {line}" for line in settings), mode=["--sentinel"])
        until(lambda: [each for each in sentinel.client.sentinel_slaves("main") if each["master-link-status"] == "ok"])
        return f"redis+sentinel://{sentinel.address}/main", [primary, replica]

    def sentinel_with_tls(self, name):
        """The primary's certificate is for a host name alone, and Sentinel knows it by its address."""
        authority, ca = trustme.CA(), self._folder / "ca.pem"
        authority.cert_pem.write_to_path(ca)

        def listening(port, host):
            pair = self._folder / f"{port}.pem"
            authority.issue_cert(host).private_key_and_cert_chain_pem.write_to_path(pair)
            files = [f'tls-cert-file "{pair}"', f'tls-key-file "{pair}"', f'tls-ca-cert-file "{ca}"']
            return [f"tls-port {port}", *files, "tls-auth-clients no", "tls-replication yes"]

        port, sentinels_port = free_port(), free_port()
        primary = self._data(*listening(port, name))
        monitor = f"sentinel monitor main 127.0.0.1 {port} 1"
        self._start(*listening(sentinels_port, "127.0.0.1"), monitor, mode=["--sentinel"])
        return f"rediss+sentinel://127.0.0.1:{sentinels_port}/main?ssl_ca_certs={ca}", [primary]

    def cluster(self, replicas=False):
        buses = [free_port() for _ in range(6 if replicas else 3)]
        timeout = f"cluster-node-timeout {1500 if replicas else 15000}"
        nodes = [self._data("cluster-enabled yes", f"cluster-port {bus}", timeout) for bus in buses]
        for at, node in enumerate(nodes[:3]):
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", at * 16384 // 3, (at + 1) * 16384 // 3 - 1)
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", at + 1)
        for node in nodes[1:]:
            node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
        for primary, replica in zip(nodes, nodes[3:], strict=False):
            name = primary.client.execute_command("CLUSTER", "MYID")
            until(lambda replica=replica, name=name: replica.client.execute_command("CLUSTER", "REPLICATE", name))
            until(replica.has_caught_up)

        def is_settled(node):
            roles = node.client.execute_command("CLUSTER", "NODES")
            return (
                "cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO")
                and roles.count("slave") == len(nodes) - 3
            )

        until(lambda: all(map(is_settled, nodes)))
        return f"redis+cluster://{','.join(node.address for node in nodes[:3])}", nodes
