"""Gets an Entra token from azure-identity's default chain."""

from azure.core.exceptions import ClientAuthenticationError
from azure.identity import DefaultAzureCredential

from runbrake.relay.upstream.auth.credential import CALL_SECONDS, BearerToken, Credential, NoIdentity


def fetch(scope: str) -> Credential:
    with DefaultAzureCredential(connection_timeout=CALL_SECONDS, read_timeout=CALL_SECONDS, retry_total=1) as chain:
        try:
            token = chain.get_token(scope)
        except ClientAuthenticationError as error:
            # Unless Entra itself has refused, this is how the chain says that it has come to its end.
            if "AADSTS" in str(error):
                raise
            raise NoIdentity from None
    return BearerToken(token.token, token.expires_on)
