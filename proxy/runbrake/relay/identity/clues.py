"""All that a model request offers to find its trajectory by, and that its reply will be found by."""

import re
from collections.abc import Mapping
from functools import cached_property

from runbrake.core.events import JoinedBy
from runbrake.core.types import digest
from runbrake.history.conversation import Conversation
from runbrake.history.evidence import Evidence
from runbrake.history.lineage import Lineage
from runbrake.history.profile import SHORT_DIGEST, Profile
from runbrake.history.sender import Sender
from runbrake.relay import headers, redaction
from runbrake.relay.context import RequestContext
from runbrake.relay.identity import clients

_AWS_RETRY = re.compile(r"attempt=(?!1\b)")


def _lasting_part(credential: str) -> str:
    """An AWS signature is new for each request, so it is the access key's id that says who calls."""
    return redaction.aws_access_key(credential) or credential


def _is_a_retry(sent: Mapping[str, str]) -> bool:
    if "amz-sdk-request" in sent:
        return _AWS_RETRY.search(sent["amz-sdk-request"]) is not None
    return sent.get("x-stainless-retry-count", "0") != "0"


class Clues:
    def __init__(self, context: RequestContext, conversation: Conversation) -> None:
        request = context.request
        credentials = [_lasting_part(request.headers.get(name, "")) for name in headers.CREDENTIALS]
        self.lineage = Lineage(conversation, digest(context.target.name, *credentials, request.query.get("key", "")))
        self.profile = Profile(conversation)
        self.is_resent = _is_a_retry(request.headers)
        """An SDK says that the request is a retry."""
        self._context = context

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.profile, self._context.services.labels)

    def sender(self, joined_by: JoinedBy) -> Sender:
        sub_agent = clients.sub_agent(self._context.request.headers)
        return Sender(joined_by, self.lineage.caller[:SHORT_DIGEST], sub_agent, self.is_resent)
