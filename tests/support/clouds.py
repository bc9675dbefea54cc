"""The three clouds' token services on loopback, and a gate before the provider that checks what they issued.

The signature is checked as AWS's documentation describes it, with no code of botocore's.
"""

import hashlib
import hmac
import json
import re
import secrets
import ssl
import time
from base64 import b64encode
from datetime import UTC, datetime
from urllib.parse import quote, unquote

import jwt
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

REGION = "eu-west-2"
AUTH = {"aws": {"aws": {"region": REGION}}, "google": {"google": {}}, "azure": {"azure": {}}}
POD_TOKEN = "fake-service-account-token-0123456789"
NO_METADATA = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "AZURE_TOKEN_CREDENTIALS": "WorkloadIdentityCredential",
}
_SIGNED = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<key>[^/]+)/(?P<scope>\S+), "
    r"SignedHeaders=(?P<names>\S+), Signature=(?P<signature>[0-9a-f]{64})"
)
_STS = """<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>{AccessKeyId}</AccessKeyId><SecretAccessKey>{SecretAccessKey}</SecretAccessKey>
<SessionToken>{Token}</SessionToken><Expiration>{Expiration}</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""
_STS_REFUSAL = "<ErrorResponse><Error><Code>AccessDenied</Code><Message>{}</Message></Error></ErrorResponse>"


class Clouds:
    def __init__(self, folder):
        self.folder = folder
        self.is_refusing = False
        self.scopes = []
        """What each token was asked for."""
        self.keys = {}
        """Each AWS key's secret and session token, by its id."""
        self.tokens = []
        self.passed = []
        """The requests that the gate has let through."""
        self.turned_away = []

    @property
    def secrets(self):
        return [POD_TOKEN, *self.tokens, *self.keys, *(part for pair in self.keys.values() for part in pair if part)]

    async def start(self, stack, provider):
        """`url` is then the provider's, behind the gate."""
        service = web.Application()
        service.router.add_post("/sts/", self._sts)
        service.router.add_get("/pod-identity", self._pod_identity)
        service.router.add_post("/google", self._google)
        self._service = await _serve(stack, service)

        # Entra's client takes only HTTPS.
        authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        authority.cert_pem.write_to_path(self.folder / "entra.pem")
        entra = web.Application()
        entra.router.add_post("/fake-tenant/oauth2/v2.0/token", self._entra)
        self._entra_url = await _serve(stack, entra, ssl=tls)

        models = provider.application()
        models.middlewares.append(self._gate)
        # A signature covers the body as it is sent.
        self.url = await _serve(stack, models, auto_decompress=False)
        (self.folder / "pod-token").write_text(POD_TOKEN)

    # What a pod is given

    def environment(self, *identities):
        found = dict(NO_METADATA)
        for identity in identities:
            found |= getattr(self, f"_as_{identity}")(str(self.folder / "pod-token"))
        return found

    def _as_aws(self, token_file):
        return {
            "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/fake",
            "AWS_WEB_IDENTITY_TOKEN_FILE": token_file,
            "AWS_ENDPOINT_URL_STS": f"{self._service}/sts/",
        }

    def _as_pod_identity(self, token_file):
        return {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self._service}/pod-identity",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": token_file,
        }

    def _as_aws_keys(self, _):
        self.keys["AKIAFAKELASTINGKEY00"] = ("fake/lasting+secret", None)
        return {"AWS_ACCESS_KEY_ID": "AKIAFAKELASTINGKEY00\n", "AWS_SECRET_ACCESS_KEY": "fake/lasting+secret"}

    def _as_google(self, _):
        self._google_key = rsa.generate_private_key(65537, 2048)
        form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        account = {
            "type": "service_account",
            "project_id": "fake-project",
            "client_email": "fake@fake-project.invalid",
            "private_key": self._google_key.private_bytes(*form).decode(),
            "token_uri": f"{self._service}/google",
        }
        (self.folder / "google.json").write_text(json.dumps(account))
        return {
            "GOOGLE_APPLICATION_CREDENTIALS": str(self.folder / "google.json"),
            "GOOGLE_CLOUD_QUOTA_PROJECT": "the-sidecars-project",
        }

    def _as_azure(self, token_file):
        return {
            "AZURE_AUTHORITY_HOST": self._entra_url,
            "AZURE_CLIENT_ID": "fake-client",
            "AZURE_TENANT_ID": "fake-tenant",
            "AZURE_FEDERATED_TOKEN_FILE": token_file,
            "REQUESTS_CA_BUNDLE": str(self.folder / "entra.pem"),
        }

    # The token services. A refusal quotes the pod's token, which no log may then show.

    async def _sts(self, request):
        form = await request.post()
        if self.is_refusing or form["WebIdentityToken"] != POD_TOKEN:
            return web.Response(status=403, text=_STS_REFUSAL.format(POD_TOKEN))
        return web.Response(text=_STS.format(**self._new_keys()))

    async def _pod_identity(self, request):
        if self.is_refusing or request.headers["Authorization"] != POD_TOKEN:
            return web.Response(status=403, text=POD_TOKEN)
        return web.json_response(self._new_keys())

    def _new_keys(self):
        key, secret = f"ASIA{secrets.token_hex(8).upper()}", secrets.token_urlsafe(30)
        token = b64encode(secrets.token_bytes(700)).decode()
        self.keys[key] = (secret, token)
        expiry = datetime.fromtimestamp(time.time() + 3600, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return {"AccessKeyId": key, "SecretAccessKey": secret, "Token": token, "Expiration": expiry}

    async def _google(self, request):
        assertion = (await request.post())["assertion"]
        claims = jwt.decode(assertion, self._google_key.public_key(), ["RS256"], {"verify_aud": False})
        return self._new_token(claims["scope"], "invalid_grant")

    async def _entra(self, request):
        form = await request.post()
        assert form["client_assertion"] == POD_TOKEN
        return self._new_token(form["scope"], "invalid_client", "AADSTS700213: ")

    def _new_token(self, scope, error, code=""):
        if self.is_refusing:
            return web.json_response({"error": error, "error_description": code + POD_TOKEN}, status=400)
        self.scopes.append(scope)
        self.tokens.append(f"fake.{secrets.token_urlsafe(600)}")
        return web.json_response({"access_token": self.tokens[-1], "expires_in": 3600, "token_type": "Bearer"})

    # The gate

    @web.middleware
    async def _gate(self, request, handler):
        problem = await self._problem_with(request)
        if problem:
            self.turned_away.append(problem)
            return web.json_response({"message": problem}, status=403)
        self.passed.append(request)
        return await handler(request)

    async def _problem_with(self, request):
        logins = request.headers.getall("Authorization", [])
        others = {"x-api-key", "api-key", "x-goog-api-key"} & set(map(str.lower, request.headers))
        if len(logins) != 1 or others or "key" in request.query:
            return "there must be exactly one credential"
        if logins[0].startswith("Bearer "):
            return None if logins[0].removeprefix("Bearer ") in self.tokens else "the token is unknown"
        signed = _SIGNED.fullmatch(logins[0])
        if not signed or signed["key"] not in self.keys:
            return "the key is unknown"
        secret, token = self.keys[signed["key"]]
        if request.headers.get("X-Amz-Security-Token") != token:
            return "the session token is not this key's"
        return _problem_with_signature(request, await request.read(), signed, secret)


async def _serve(stack, application, **options):
    server = TestServer(application)
    await server.start_server(**options)
    stack.push_async_callback(server.close)
    return str(server.make_url("")).rstrip("/")


def _problem_with_signature(request, body, signed, secret):
    date = request.headers["X-Amz-Date"]
    if abs(datetime.strptime(date, "%Y%m%dT%H%M%S%z").timestamp() - time.time()) > 300:
        return "the signature has expired"
    if signed["scope"] != f"{date[:8]}/{REGION}/bedrock/aws4_request":
        return "the scope is wrong"
    names = signed["names"].split(";")
    required = {"host", *(name.lower() for name in request.headers if name.lower().startswith("x-amz-"))}
    if not required <= set(names):
        return "a header is not signed"
    digest = hashlib.sha256(body).hexdigest()
    if request.headers.get("X-Amz-Content-Sha256", digest) != digest:
        return "the body's digest is wrong"

    path, _, query = request.raw_path.partition("?")
    pairs = [pair.partition("=")[::2] for pair in query.split("&") if pair]
    pairs = sorted([quote(unquote(part), safe="") for part in pair] for pair in pairs)
    lines = [request.method, quote(path), "&".join(map("=".join, pairs))]
    lines += [f"{name}:{','.join(' '.join(each.split()) for each in request.headers.getall(name))}" for name in names]
    canonical = "\n".join([*lines, "", signed["names"], digest])
    text = "\n".join(["AWS4-HMAC-SHA256", date, signed["scope"], hashlib.sha256(canonical.encode()).hexdigest()])
    key = f"AWS4{secret}".encode()
    for part in [*signed["scope"].split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    return None if key.hex() == signed["signature"] else f"the canonical string should have been {canonical!r}"
