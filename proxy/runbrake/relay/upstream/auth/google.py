"""Gets an access token from Google's Application Default Credentials."""

from datetime import UTC
from typing import Any

import google.auth
from google.auth.exceptions import DefaultCredentialsError
from google.auth.transport.requests import Request

from runbrake.relay.upstream.auth.credential import CALL_SECONDS, BearerToken, Credential, NoIdentity


class _ImpatientRequest(Request):
    """The library would wait two minutes for an answer."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        options["timeout"] = options.get("timeout") or CALL_SECONDS
        return super().__call__(*arguments, **options)  # type: ignore[no-untyped-call]


def fetch(scope: str) -> Credential:
    request = _ImpatientRequest()
    with request.session:
        try:
            found, _ = google.auth.default([scope], request)
        except DefaultCredentialsError:
            raise NoIdentity from None
        found.refresh(request)  # type: ignore[no-untyped-call]
    if not found.token:
        raise NoIdentity
    # The library's times are in UTC, but do not say so.
    expires_at = found.expiry.replace(tzinfo=UTC).timestamp() if found.expiry else None
    project = found.quota_project_id
    return BearerToken(found.token, expires_at, {"x-goog-user-project": project} if project else None)
