"""Turns an MCP server's demand for an OAuth login into an error that says what to do.

A client cannot log in through the proxy. The server's metadata names the server's own URL, and the client must reject
that, since it called another.
"""

from runbrake.core.faults import Cause, Fault
from runbrake.relay.context import RequestContext
from runbrake.relay.upstream.client import UpstreamResponse


def check_not_demanded(context: RequestContext, response: UpstreamResponse) -> None:
    """Raise a Fault in place of a response that would send the client to log in."""
    if response.status not in (401, 403):
        return
    challenge = ", ".join(response.headers.getall("WWW-Authenticate", ())).lower()
    if "bearer" not in challenge:
        return
    name = context.target.name
    if any(header.lower() == "authorization" for header in context.target.upstream.headers):
        problem = f"upstream {name!r} answered {response.status} to the token in its `headers`; renew that token"
        raise Fault(Cause.NO_CREDENTIAL, problem)
    # An agent that came with a token of its own may be able to renew it.
    if "Authorization" not in context.request.headers:
        problem = (
            f"upstream {name!r} wants an OAuth login, which cannot be done through runbrake. "
            'Give the upstream a token, with `headers: {Authorization: "Bearer ${file:PATH}"}`'
        )
        raise Fault(Cause.NO_CREDENTIAL, problem)
