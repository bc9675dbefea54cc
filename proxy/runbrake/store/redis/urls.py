"""Makes a client from a Redis URL. No message here quotes the URL, which may hold a password."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError

from runbrake.store.base import StoreError
from runbrake.store.redis.connection import MAX_CONNECTIONS
from runbrake.store.redis.named_primary import NamedPrimaryConnection
from runbrake.store.redis.store import RedisStore

SCHEMES = [f"{base}{kind}" for base in ("redis", "rediss") for kind in ("", "+cluster", "+sentinel")]
SOCKET_SECONDS = 1.0
"""This is below a request's patience, so that the client sees the timeout and looks for a new primary."""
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
    transport: dict[str, Any] = _tls_options(base == "rediss", query) | {"protocol": 2}
    options = transport | _client_options(parts["login"] or "")

    if kind == "cluster":
        if _database(parts["path"]):
            raise StoreError("a Redis Cluster has no numbered databases")
        nodes = [ClusterNode(*host) for host in hosts]
        return RedisStore(RedisCluster(startup_nodes=nodes, dynamic_startup_nodes=False, **options), tenant)

    if kind == "sentinel":
        name, _, database = parts["path"].partition("/")
        if not name:
            raise StoreError("the URL must name the primary: redis+sentinel://HOST:PORT[,HOST:PORT]/NAME[/DB]")
        sentinel = Sentinel(hosts, sentinel_kwargs=transport | _sentinel_options(sentinel_password))
        if server_name:
            options |= {"connection_class": NamedPrimaryConnection, "server_name": _server_name(server_name)}
        primary = sentinel.master_for(unquote(name), db=_database(database), **options)
        return RedisStore(primary, tenant, sentinel.sentinels)

    if len(hosts) > 1:
        raise StoreError("several hosts need redis+cluster:// or redis+sentinel://")
    host, port = hosts[0]
    return RedisStore(Redis(host=host, port=port, db=_database(parts["path"]), **options), tenant)


def _client_options(login: str) -> dict[str, Any]:
    user, _, password = login.partition(":")
    return {
        "username": unquote(user) or None,
        "password": unquote(password) or None,
        "socket_timeout": SOCKET_SECONDS,
        "socket_connect_timeout": SOCKET_SECONDS,
        "max_connections": 2 * MAX_CONNECTIONS,
        # One retry covers a pooled connection that a restart has closed. Every write may be repeated.
        "retry": Retry(NoBackoff(), 1, (RedisConnectionError,)),
    }


def _sentinel_options(password: str | None) -> dict[str, Any]:
    """Give up on a sentinel quickly, so that there is time to ask the next one."""
    return {
        "password": password,
        "socket_timeout": _SENTINEL_SECONDS,
        "socket_connect_timeout": _SENTINEL_SECONDS,
        "retry": Retry(NoBackoff(), 0),
    }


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
