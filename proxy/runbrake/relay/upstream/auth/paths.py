"""Which requests the sidecar's cloud identity is lent to.

A provider's key can do little but call models. A cloud identity may also start jobs, delete endpoints or read a
project's connections, all on the host that serves the models. So it signs only what an agent needs to use a model.
"""

import re

from runbrake.config.schema import route_fits
from runbrake.core.faults import Cause, Fault
from runbrake.formats import routes
from runbrake.formats.routes import Kind
from runbrake.relay.upstream.target import Target

# Each pattern covers a whole path, since any word at the end of one may be the name of some other resource.
_ROOT = r"(/api/projects/[^/]+)?(/openai|/anthropic)?(/v\d\w*)?(/projects/[^/]+/locations/[^/]+)?(/deployments/[^/]+)?"
_KEPT_FOR_AN_AGENT = re.compile(rf"{_ROOT}/(responses|conversations|files|uploads|vector_stores|cachedcontents)(/.*)?")
_LISTS = re.compile(rf"{_ROOT}(/publishers/[^/]+)?/(models|foundation-models|inference-profiles|async-invoke)(/.*)?")
_OTHER_MODEL_CALLS = re.compile(
    rf"{_ROOT}/(moderations|async-invoke|(images|audio|model|guardrail|guardrail-checks)/.+"
    r"|(publishers/[^/]+/)?models/[^/]+:(counttokens|computetokens|predict|predictlongrunning|fetchpredictoperation)"
    r"|endpoints/[^/]+:(counttokens|computetokens))"
)


def check(method: str, target: Target) -> None:
    """Raise a Fault unless the request may be signed."""
    if not _may_sign(method, target):
        problem = (
            f"the sidecar's cloud identity is only for using models, and does not sign {method} {target.path[:100]!a}. "
            "To allow it, list the route under this upstream's `unmetered`"
        )
        raise Fault(Cause.NOT_SIGNED, problem)


def _may_sign(method: str, target: Target) -> bool:
    path = target.path
    kind = routes.classify(target.upstream.kind, method, path).kind
    # A route is known by its ending, so a PUT may be for some other resource that is called `embeddings`.
    if method == "POST" and kind not in (Kind.FREE, Kind.UNMETERED):
        return True
    if _KEPT_FOR_AN_AGENT.fullmatch(path):
        return True
    if method in ("GET", "HEAD") and _LISTS.fullmatch(path):
        return True
    if method == "POST" and _OTHER_MODEL_CALLS.fullmatch(path):
        return True
    return any(route_fits(route, method, path) for route in target.upstream.unmetered)
