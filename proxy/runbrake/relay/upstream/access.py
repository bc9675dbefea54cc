"""How each upstream is reached: the keys that only the sidecar has, a private CA, and an outbound proxy."""

import os
import re
import ssl
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from runbrake.config import templates
from runbrake.config.schema import Upstream
from runbrake.core.faults import Cause, Fault
from runbrake.relay import redaction

MAX_SECRET_BYTES = 16 * 1024
SHORTEST_SURE_KEY = 12
SHORTEST_UNNAMED_KEY = 16
"""A variable or a file this long may be a key, whatever its header is called. A region's name is shorter."""


class _File(NamedTuple):
    version: tuple[int, int, int] | None = None
    value: str = ""


class Access:
    """Making one raises a Fault if something that the config names is missing, so `serve` does not start without it."""

    def __init__(self, name: str, upstream: Upstream) -> None:
        self.name = name
        self.proxy = self._proxy_for(upstream.url)
        self.tls = self._tls_for(upstream.ca_file)
        self._templates = upstream.headers
        self._files: dict[str, _File] = {}
        self.headers()

    def headers(self) -> dict[str, str]:
        """Return the headers to set, with the current values of their variables and files."""
        return {name: templates.REFERENCE.sub(self._value, template) for name, template in self._templates.items()}

    def sure_keys(self) -> list[str]:
        """Return what in those headers is surely a key, and not an account's name or number that a result may hold."""
        found = redaction.in_headers(self.headers())
        return [value for value in found if len(value) >= SHORTEST_SURE_KEY and not value.isdigit()]

    def possible_keys(self) -> list[str]:
        """Return whatever in those headers might be a key."""
        if not self._templates:
            return []
        found = list(redaction.in_headers(self.headers()))
        for template in self._templates.values():
            values = map(self._value, templates.REFERENCE.finditer(template))
            found += [value for value in values if len(value) >= SHORTEST_UNNAMED_KEY]
        return found

    def _tls_for(self, ca_file: str | None) -> ssl.SSLContext | bool:
        if not ca_file:
            return True
        try:
            return ssl.create_default_context(cafile=ca_file)
        except (OSError, ValueError):
            raise self._fault(f"its ca_file {ca_file} is missing, or holds no PEM certificate") from None

    def _proxy_for(self, url: str) -> str | None:
        # aiohttp's own reading of the environment would also send the logins in `.netrc`.
        parts = urlsplit(url)
        proxies = getproxies_environment()
        if parts.scheme not in proxies or proxy_bypass_environment(parts.netloc, proxies):
            return None
        proxy = proxies[parts.scheme]
        if "://" not in proxy:
            proxy = f"http://{proxy}"
        if not re.fullmatch(r"https?://(\S*@)?[\w.\[\]:-]+/?", proxy):
            raise self._fault(f"{parts.scheme.upper()}_PROXY must be an http:// or https:// URL")
        return proxy

    def _value(self, reference: re.Match[str]) -> str:
        if reference["file"]:
            value = self._read(reference["file"].strip())
        else:
            value = os.environ.get(reference["variable"], "").strip()
        if not value:
            raise self._fault(f"{reference[0]} is not set, or is empty")
        if not templates.is_sendable(value):
            raise self._fault(f"{reference[0]} is not one line of printable ASCII")
        return value

    def _read(self, path: str) -> str:
        """Read a file again whenever it changes. While it is missing or empty, as in a swap, the last value stands."""
        known = self._files.get(path, _File())
        try:
            status = os.stat(path)
            version = (status.st_ino, status.st_mtime_ns, status.st_size)
            if version != known.version:
                with Path(path).open("rb") as file:
                    value = file.read(MAX_SECRET_BYTES).decode("utf-8-sig", "replace").strip()
                known = self._files[path] = _File(version, value or known.value)
        except OSError as error:
            if not known.value:
                raise self._fault(f"cannot read {path}: {error.strerror}") from None
        return known.value

    def _fault(self, problem: str) -> Fault:
        return Fault(Cause.NO_CREDENTIAL, f"upstream {self.name!r}: {problem}")
