"""Says who calls, by the part of a credential that stays the same for the whole of a run.

A cloud's SDK gets a new credential every hour, or for each client that the agent makes. If that made a new caller, the
model of a run with no id would lose its hidden turns, and Claude would then reject its own signed thinking.
"""

import re
from base64 import urlsafe_b64decode

from runbrake.formats.documents import canonical, loads_object
from runbrake.relay import redaction

_TEMPORARY = re.compile(r"ASIA|Bearer ya29\.|(Bearer )?bedrock-api-key-")
"""How AWS's temporary keys, Google's access tokens and Bedrock's short-term keys begin. None says whose it is."""
_JWT = re.compile(r"Bearer eyJ[\w-]*\.(?P<claims>[\w-]+)\.[\w-]*", re.ASCII)


def lasting_part(credential: str, is_for_a_cloud: bool) -> str:
    # An AWS signature is new for each request, but the id of its access key is not.
    credential = redaction.aws_access_key(credential) or credential
    if not is_for_a_cloud:
        return credential
    temporary = _TEMPORARY.match(credential)
    if temporary:
        return temporary[0]
    return _subject_of(credential) or credential


def _subject_of(credential: str) -> str:
    """Return whom a token such as Entra's was issued to, or nothing if it does not say."""
    token = _JWT.fullmatch(credential)
    if not token:
        return ""
    try:
        claims = loads_object(urlsafe_b64decode(token["claims"] + "==")) or {}
    except ValueError:
        return ""
    if not claims.get("sub"):
        return ""
    return canonical([claims.get("iss"), claims["sub"]])
