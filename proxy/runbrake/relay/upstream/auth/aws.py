"""Gets AWS keys from botocore's default chain, and signs requests with them."""

import asyncio
import re
from urllib.parse import parse_qsl

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import ReadOnlyCredentials
from botocore.session import Session
from yarl import URL

from runbrake.core.faults import Cause, Fault
from runbrake.relay.upstream.auth.credential import CALL_SECONDS, Credential, NoIdentity, Outgoing

LARGE_BODY_BYTES = 256 * 2**10
"""A larger body is hashed in a thread, so that no stream waits for it."""
_OWN_SERVICE = re.compile(r"(?:^|\.)(bedrock-mantle|aws-external-anthropic)\.")
"""These hosts serve models under a signing name of their own."""


def fetch(region: str) -> Credential:
    session = Session()
    # Without a region botocore would ask the global STS endpoint, which a private network may not reach.
    if not session.get_config_variable("region"):
        session.set_config_variable("region", region)
    patience = Config(connect_timeout=CALL_SECONDS, read_timeout=CALL_SECONDS, retries={"total_max_attempts": 2})
    session.set_default_client_config(patience)
    found = session.get_credentials()
    if found is None:
        raise NoIdentity
    keys = found.get_frozen_credentials()
    # A key that a Secret has put in a variable often ends in a line break, which no header may hold.
    keys = ReadOnlyCredentials(keys.access_key.strip(), keys.secret_key.strip(), (keys.token or "").strip() or None)
    # botocore has no public name for the expiry. Keys without one are read again every minute.
    expiry = getattr(found, "_expiry_time", None)
    return _Keys(keys, region, expiry.timestamp() if expiry else None)


class _Keys(Credential):
    def __init__(self, keys: ReadOnlyCredentials, region: str, expires_at: float | None) -> None:
        super().__init__(expires_at)
        self._keys = keys
        self._region = region

    async def sign(self, request: Outgoing) -> list[str]:
        if len(request.body) > LARGE_BODY_BYTES:
            added = await asyncio.to_thread(self._signature_headers, request)
        else:
            added = self._signature_headers(request)
        request.headers.update(added)
        signature = added["Authorization"].rpartition("=")[2]
        return [self._keys.access_key, self._keys.secret_key, self._keys.token or "", signature]

    def _signature_headers(self, request: Outgoing) -> dict[str, str]:
        url, _, query = request.url.partition("?")
        host = URL(url).host_port_subcomponent or ""
        # Given as pairs, the query is escaped as AWS does it, however the agent has spelt it.
        parameters = parse_qsl(query, keep_blank_values=True)
        signed = AWSRequest(request.method, url, {"Host": host}, request.body, parameters)
        for name, value in request.headers.items():
            # AWS asks for these. Any other may be changed on the way, which would void the signature.
            if name.lower().startswith(("x-amz", "content-type")):
                signed.headers.add_header(name, value)
        own_service = _OWN_SERVICE.search(host)
        service = own_service[1] if own_service else "bedrock"
        try:
            SigV4Auth(self._keys, service, self._region).add_auth(signed)
        except UnicodeError:
            raise Fault(Cause.BAD_REQUEST, "a request whose path or headers are not UTF-8 cannot be signed") from None
        names = ("Host", "Authorization", "X-Amz-Date", "X-Amz-Security-Token")
        return {name: signed.headers[name] for name in names if name in signed.headers}
