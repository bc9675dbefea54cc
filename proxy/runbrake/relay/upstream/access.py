"""How each upstream is reached: the keys that only the sidecar has, a private CA, and an outbound proxy."""

import os
import re
import ssl
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from runbrake.config import templates
from runbrake.config.schema import Upstream
from runbrake.core.faults import Cause, Fault

MAX_SECRET_BYTES = 16 * 1024


class Access:
    """Raises Fault if something that the config names is missing, so that `serve` does not start without it."""

    def __init__(self, name: str, upstream: Upstream) -> None:
        self.name = name
        self._templates = upstream.headers
        self._files: dict[str, tuple[object, str]] = {}
        self.proxy = self._proxy_for(upstream.url)
        self.tls: ssl.SSLContext | bool = True
        if upstream.ca_file:
            try:
                self.tls = ssl.create_default_context(cafile=upstream.ca_file)
            except (OSError, ValueError):
                raise self._fault(f"its ca_file {upstream.ca_file} is missing, or holds no PEM certificate") from None
        self.headers()

    def _fault(self, problem: str) -> Fault:
        return Fault(Cause.NO_CREDENTIAL, f"upstream {self.name!r}: {problem}")

    def _proxy_for(self, url: str) -> str | None:
        """aiohttp's own reading of the environment would also send the logins in `.netrc`."""
        parts, proxies = urlsplit(url), getproxies_environment()
        if parts.scheme not in proxies or proxy_bypass_environment(parts.netloc, proxies):
            return None
        proxy = proxies[parts.scheme] if "://" in proxies[parts.scheme] else f"http://{proxies[parts.scheme]}"
        if not re.fullmatch(r"https?://(\S*@)?[\w.\[\]:-]+/?", proxy):
            raise self._fault(f"{parts.scheme.upper()}_PROXY must be an http:// or https:// URL")
        return proxy

    def headers(self) -> dict[str, str]:
        return {name: templates.REFERENCE.sub(self._value, template) for name, template in self._templates.items()}

    def _value(self, reference: re.Match[str]) -> str:
        value = (
            self._read(reference["file"].strip())
            if reference["file"]
            else os.environ.get(reference["variable"], "").strip()
        )
        if not value:
            raise self._fault(f"{reference[0]} is not set, or is empty")
        if not templates.is_sendable(value):
            raise self._fault(f"{reference[0]} is not one line of printable ASCII")
        return value

    def _read(self, path: str) -> str:
        """Again whenever it changes. While it is missing or empty, as in a swap, the last value stands."""
        version, value = self._files.get(path, (None, ""))
        try:
            status = os.stat(path)
            if (latest := (status.st_ino, status.st_mtime_ns, status.st_size)) != version:
                with Path(path).open("rb") as file:
                    value = file.read(MAX_SECRET_BYTES).decode("utf-8-sig", "replace").strip() or value
                self._files[path] = latest, value
        except OSError as error:
            if not value:
                raise self._fault(f"cannot read {path}: {error.strerror}") from None
        return value
