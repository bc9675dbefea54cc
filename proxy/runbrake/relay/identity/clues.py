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
from runbrake.relay import headers
from runbrake.relay.context import RequestContext
from runbrake.relay.identity import callers, clients

_AWS_RETRY = re.compile(r"attempt=(?!1\b)")


def _is_a_retry(sent: Mapping[str, str]) -> bool:
    if "amz-sdk-request" in sent:
        return _AWS_RETRY.search(sent["amz-sdk-request"]) is not None
    return sent.get("x-stainless-retry-count", "0") != "0"


class Clues:
    def __init__(self, context: RequestContext, conversation: Conversation) -> None:
        request = context.request
        in_a_cloud = context.target.upstream.cloud is not None
        credentials = [callers.lasting_part(request.headers.get(name, ""), in_a_cloud) for name in headers.CREDENTIALS]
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
