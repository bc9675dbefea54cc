"""How each upstream is reached: the sidecar's own keys or cloud identity, a private CA, and an outbound proxy."""

import re
import ssl
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from runbrake.config import templates
from runbrake.config.references import References
from runbrake.config.schema import MODEL_KINDS, Upstream
from runbrake.core.faults import Cause, Fault
from runbrake.relay import headers, redaction
from runbrake.relay.upstream.auth.credential import Outgoing
from runbrake.relay.upstream.auth.keeper import Keeper

SHORTEST_SURE_KEY = 12
SHORTEST_UNNAMED_KEY = 16
"""A variable or a file this long may be a key, whatever its header is called. A region's name is shorter."""
_OF_AN_AWS_SIGNATURE = ("x-amz-date", "x-amz-security-token", "x-amz-content-sha256", "x-amz-region-set")
_STEER_A_CLOUD = ("x-goog-user-project", "x-http-method-override", "x-http-method", "x-method-override")
"""With these an agent would choose which project pays, or turn a request that may be signed into another."""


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


def _replaced_by_own_login(upstream: Upstream) -> tuple[list[str], list[str]]:
    """Return the agent's headers and query parameters that are not sent on."""
    names = [name.lower() for name in upstream.headers]
    parameters = []
    # An agent's stand-in must not go beside the real credential, wherever each of them is.
    if upstream.auth or any(name in headers.CREDENTIALS for name in names):
        names += headers.CREDENTIALS
        if upstream.kind in MODEL_KINDS:
            names += _OF_AN_AWS_SIGNATURE
        if upstream.kind == "gemini":
            parameters = ["key"]
    if upstream.auth:
        names += _STEER_A_CLOUD
        parameters = ["key", "api-key", "access_token", "$userProject", "%24userProject"]
    return names, parameters


class Access:
    """Making one raises a Fault if something that the config names is missing, so `serve` does not start without it."""

    def __init__(self, name: str, upstream: Upstream, keeper: Keeper | None = None) -> None:
        """`keeper` has the credential of the upstream's `auth`."""
        self.name = name
        self.keeper = keeper
        if keeper and not keeper.source.is_installed():
            extra = keeper.source.cloud
            raise self._fault(f"its `auth` needs the extra `{extra}`: pip install 'runbrake[{extra}]'")
        self.replaced_headers, self.replaced_parameters = _replaced_by_own_login(upstream)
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

    async def sign(self, request: Outgoing) -> list[str]:
        """Add the sidecar's cloud identity to a request. Return the secrets that the upstream could then quote."""
        assert self.keeper is not None
        credential = await self.keeper.credential()
        if not credential:
            raise self._fault(f"the sidecar has no {self.keeper.source.cloud} credential: {self.keeper.problem}")
        return await credential.sign(request)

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
