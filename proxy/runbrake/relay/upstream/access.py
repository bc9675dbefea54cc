"""How each upstream is reached: the keys that only the sidecar has, a private CA, and an outbound proxy."""

import re
import ssl
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from runbrake.config import templates
from runbrake.config.references import References
from runbrake.config.schema import Upstream
from runbrake.core.faults import Cause, Fault
from runbrake.relay import redaction

SHORTEST_SURE_KEY = 12
SHORTEST_UNNAMED_KEY = 16
"""A variable or a file this long may be a key, whatever its header is called. A region's name is shorter."""


def proxy_for(url: str) -> str | None:
    """Return the outbound proxy that the environment names for a URL. Raise ValueError if that is no URL itself."""
    # aiohttp's own reading of the environment would also send the logins in `.netrc`.
    parts = urlsplit(url)
    proxies = getproxies_environment()
    host = parts.netloc.rpartition("@")[2]
    if parts.scheme not in proxies or proxy_bypass_environment(host, proxies):
        return None
    proxy = proxies[parts.scheme]
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    if not re.fullmatch(r"https?://(\S*@)?[\w.\[\]:-]+/?", proxy):
        raise ValueError(f"{parts.scheme.upper()}_PROXY must be an http:// or https:// URL")
    return proxy


class Access:
    """Making one raises a Fault if something that the config names is missing, so `serve` does not start without it."""

    def __init__(self, name: str, upstream: Upstream) -> None:
        self.name = name
        try:
            self.proxy = proxy_for(upstream.url)
        except ValueError as error:
            raise self._fault(str(error)) from None
        self.tls = self._tls_for(upstream.ca_file)
        self._templates = upstream.headers
        self._references = References()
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

    def _value(self, reference: re.Match[str]) -> str:
        try:
            return self._references.value_of(reference)
        except ValueError as error:
            raise self._fault(str(error)) from None

    def _fault(self, problem: str) -> Fault:
        return Fault(Cause.NO_CREDENTIAL, f"upstream {self.name!r}: {problem}")
