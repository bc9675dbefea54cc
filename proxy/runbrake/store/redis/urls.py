"""Makes a client from a Redis URL. No message here quotes the URL, which may hold a password."""

import re
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from redis.asyncio import RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from runbrake.store.base import StoreError
from runbrake.store.redis.connection import Connection
from runbrake.store.redis.node import MAX_CONNECTIONS
from runbrake.store.redis.store import RedisStore
from runbrake.store.redis.topology import Address, ClusterTopology, SentinelTopology, Topology
from runbrake.store.redis.wires import TlsWire, Wire

SCHEMES = [f"{base}{kind}" for base in ("redis", "rediss") for kind in ("", "+cluster", "+sentinel")]
_CLUSTER_SECONDS = 0.7
"""A node that is asked for the map of the slots gets this long, so that there is time to ask another."""
_SENTINEL_SECONDS = 0.3
_URL = re.compile(
    r"(?P<scheme>[a-z+]+)://(?:(?P<login>.*)@)?(?P<hosts>[^/?@]+)/?(?P<path>[^?@]*)(?:\?(?P<query>[^@]*))?"
)
_HOST = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+))(?::(\d{1,5}))?", re.ASCII)
_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


def open_redis(url: str, tenant: str) -> RedisStore:
    """Return the store without connecting, so that a sidecar can start while Redis is down."""
    parts = _URL.fullmatch(url)
    if not parts:
        raise StoreError("the Redis URL must look like redis://[USER:PASSWORD@]HOST[:PORT][/DB]")
    base, _, kind = parts["scheme"].partition("+")
    query = dict(parse_qsl(parts["query"] or ""))

    default_port = 6379
    sentinel_password = None
    if kind == "sentinel":
        default_port = 26379
        sentinel_password = query.pop("sentinel_password", None)
    server_name = None
    if parts["scheme"] == "rediss+sentinel":
        server_name = query.pop("ssl_server_name", None)
    hosts = [_host(text, default_port) for text in parts["hosts"].split(",")]
    tls = _tls_options(base == "rediss", query)
    # With no `driver_info`, a new connection is spared two commands and a round trip.
    transport: dict[str, Any] = tls | {"protocol": 2, "driver_info": None}
    user, _, password = (parts["login"] or "").partition(":")
    options: dict[str, Any] = transport | {"username": unquote(user) or None, "password": unquote(password) or None}

    database = parts["path"]
    if kind == "cluster":
        if _database(database):
            raise StoreError("a Redis Cluster has no numbered databases")
        topology = _cluster(hosts, options)
    elif kind == "sentinel":
        name, _, database = parts["path"].partition("/")
        if not name:
            raise StoreError("the URL must name the primary: redis+sentinel://HOST:PORT[,HOST:PORT]/NAME[/DB]")
        sentinel_options = transport | _giving_up_after(_SENTINEL_SECONDS) | {"password": sentinel_password}
        topology = SentinelTopology(Sentinel(hosts, sentinel_kwargs=sentinel_options), unquote(name))
    elif len(hosts) > 1:
        raise StoreError("several hosts need redis+cluster:// or redis+sentinel://")
    else:
        topology = Topology(hosts[0])

    # redis-py's timeouts would count the time in which this process is busy, so `Silence` takes their place.
    options |= _giving_up_after(None) | {"db": _database(database)}
    if server_name:
        options["server_name"] = _server_name(server_name)
    wire = TlsWire if options.pop("ssl", False) else Wire
    return RedisStore(Connection(topology, partial(wire, **options)), tenant)


def _cluster(hosts: list[Address], options: dict[str, Any]) -> Topology:
    nodes = [ClusterNode(*host) for host in hosts]
    options = options | _giving_up_after(_CLUSTER_SECONDS) | {"max_connections": 2 * MAX_CONNECTIONS}
    return ClusterTopology(RedisCluster(startup_nodes=nodes, dynamic_startup_nodes=False, **options))


def _giving_up_after(seconds: float | None) -> dict[str, Any]:
    return {"socket_timeout": seconds, "socket_connect_timeout": seconds, "retry": Retry(NoBackoff(), 0)}


def _host(text: str, default_port: int) -> tuple[str, int]:
    found = _HOST.fullmatch(text)
    if not found or int(found[3] or 0) > 65535:
        raise StoreError("each host in the Redis URL must be HOST or HOST:PORT")
    ipv6_address, name, port = found.groups()
    return ipv6_address or name, int(port or default_port)


def _server_name(text: str) -> str:
    if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", text, re.ASCII):
        raise StoreError("ssl_server_name in the Redis URL must be a host name")
    return text


def _database(text: str) -> int:
    if not re.fullmatch(r"[0-9]{0,5}", text):
        raise StoreError("the database in the Redis URL must be a number")
    return int(text or 0)


def _tls_options(wanted: bool, query: dict[str, str]) -> dict[str, Any]:
    allowed = set(_FILES) if wanted else set()
    if query.keys() - allowed:
        raise StoreError(
            f"the Redis URL takes only {', '.join(_FILES)} (with rediss), sentinel_password (with Sentinel) "
            "and ssl_server_name (with both)"
        )
    for key, file in query.items():
        if not Path(file).is_file():
            raise StoreError(f"{key} in the Redis URL: {file} is not a file")
    if not wanted:
        return {}
    return {"ssl": True, **query}
