"""Points an agent at the proxy through its environment."""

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
        self.config = config.model_copy(update={"upstreams": self._upstreams})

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
        own_name = variable.lower().replace("_", "-")
        self._upstreams[own_name] = named
        self._routes[variable] = own_name, True

    def environment(self, base: str) -> dict[str, str]:
        """`base` is the proxy's URL with the trajectory's prefix."""
        variables = {"CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1", **self._environment, "RUNBRAKE_URL": base}
        for variable, (name, as_given) in self._routes.items():
            prefix = f"{base}/{name}"
            variables[variable] = prefix if as_given else base_url(prefix, self._upstreams[name])
        in_use = "".join(value for name, _ in self._routes.values() for value in self._upstreams[name].headers.values())
        kept_elsewhere = "".join(
            v for u in self._upstreams.values() if u.kind not in BASE_URLS for v in u.headers.values()
        )
        variables |= {name: STAND_IN for name in self._secrets if name and f"${{{name}}}" in in_use + kept_elsewhere}
        exempt = ",".join(filter(None, [variables.get("no_proxy") or variables.get("NO_PROXY"), "127.0.0.1"]))
        return variables | {"NO_PROXY": exempt, "no_proxy": exempt}
