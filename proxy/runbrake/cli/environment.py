"""Points an agent at the proxy through its environment."""

import secrets
from collections.abc import Mapping
from urllib.parse import urlsplit

from pydantic import ValidationError

from runbrake.config import templates
from runbrake.config.schema import Config, Upstream

BASE_URLS = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"),
    "gemini": ("GOOGLE_GEMINI_BASE_URL",),
}
"""By kind. The first is the SDK's own; frameworks read the others before it, so those are changed if they are set."""
_OWN_KEYS = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "gemini": "GEMINI_API_KEY"}
_AZURE = "AZURE_OPENAI_ENDPOINT"
STAND_IN = "held-by-runbrake"


def base_url(prefix: str, upstream: Upstream) -> str:
    """The openai SDK wants the version in its base URL."""
    needs_version = upstream.kind == "openai" and not urlsplit(upstream.url).path.strip("/")
    return f"{prefix}/v1" if needs_version else prefix


class Routes:
    """The config with the upstreams that the environment already names, and the variables that lead to each."""

    def __init__(self, config: Config, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._upstreams = dict(config.upstreams)
        self._routes: dict[str, tuple[str, bool]] = {}
        self._secrets = {
            found["variable"]
            for upstream in config.upstreams.values()
            for template in upstream.headers.values()
            for found in templates.REFERENCE.finditer(template)
        }
        for kind, variables in BASE_URLS.items():
            of_kind = [name for name, upstream in config.upstreams.items() if upstream.kind == kind]
            name = kind if kind in of_kind else next(iter(of_kind), None)
            if name:
                self._routes[variables[0]] = name, False
            for variable in variables:
                self._keep(variable, kind, name)
        self._keep(_AZURE, "openai", "azure" if "azure" in config.upstreams else None)
        # The command is one trajectory, so no header that it sends may name another.
        as_one = config.trajectories.model_copy(update={"header": f"X-Runbrake-{secrets.token_hex(4)}"})
        self.config = config.model_copy(update={"upstreams": self._upstreams, "trajectories": as_one})

    def _keep(self, variable: str, kind: str, name: str | None) -> None:
        if not (url := self._environment.get(variable, "").strip()):
            return
        try:
            named = Upstream.model_validate({"kind": kind, "url": url})
        except ValidationError as error:
            raise ValueError(f"{variable}: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
        if configured := self._upstreams.get(name or ""):
            # A key in the config is for the config's host alone.
            same_host = urlsplit(configured.url)[:2] == urlsplit(named.url)[:2]
            named = configured.model_copy(
                update={"url": named.url} | ({} if same_host else {"headers": {}, "ca_file": None})
            )
        if not named.headers:  # the agent logs in to the upstream that it named, as it would without runbrake
            self._secrets.discard("AZURE_OPENAI_API_KEY" if variable == _AZURE else _OWN_KEYS[kind])
        own_name = variable.lower().replace("_", "-")
        self._upstreams[own_name] = named
        self._routes[variable] = own_name, True

    def environment(self, base: str) -> dict[str, str]:
        """`base` is the proxy's URL with the trajectory's prefix."""
        variables = {"CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1", **self._environment, "RUNBRAKE_URL": base}
        for variable, (name, as_given) in self._routes.items():
            prefix = f"{base}/{name}"
            variables[variable] = prefix if as_given else base_url(prefix, self._upstreams[name])
        variables |= dict.fromkeys(filter(None, self._secrets), STAND_IN)
        variables.pop("RUNBRAKE_ADMIN_TOKEN", None)  # with it, an agent could resume a run at another sidecar
        exempt = variables.get("no_proxy") or variables.get("NO_PROXY") or ""
        exempt = exempt if exempt.strip() == "*" else f"{exempt},127.0.0.1".lstrip(",")
        return variables | {"NO_PROXY": exempt, "no_proxy": exempt}
