"""Makes one attempt to deliver a notification to a hook. Nothing that leaves this file quotes its URL or its secret."""

import asyncio
import base64
import hmac
import json
import time
from collections.abc import Callable
from typing import TypeVar

import aiohttp
from yarl import URL

from runbrake import __version__
from runbrake.config import hooks, urls
from runbrake.config.hooks import Hook
from runbrake.config.references import References
from runbrake.core.faults import Cause, Fault
from runbrake.core.types import digest
from runbrake.notify import slack
from runbrake.notify.messages import Notification
from runbrake.relay.upstream.access import proxy_for
from runbrake.relay.upstream.client import why_unreached

T = TypeVar("T")


class Undelivered(Exception):
    """Its message says why, and is safe to log."""


class Receiver:
    def __init__(self, place: int, hook: Hook) -> None:
        """Raise a Fault if something that the hook names is missing, so that `serve` does not start without it."""
        self.place = place
        self.hook = hook
        self._references = References()
        try:
            url = self._url()
            self._signing_key()
            proxy_for(url)
        except ValueError as error:
            raise Fault(Cause.NO_CREDENTIAL, f"hook {place}: {error}") from None
        self.key = digest(str(place), repr(hook), url)
        """Its name in the store. Sidecars with one config may each be given another URL, so that is part of it."""

    async def post(self, notification: Notification, seconds: float) -> None:
        """Raise Undelivered unless the hook answers with a 2xx in that time."""
        document = slack.message(notification) if self.hook.format == "slack" else notification.as_json()
        body = json.dumps(document).encode()
        try:
            # A file may have changed since the last attempt.
            url = self._url()
            proxy = proxy_for(url)
            headers = self._headers(notification.id, body)
        except ValueError as error:
            raise Undelivered(str(error)) from None

        # The message of an error from aiohttp can quote the URL, so none is passed on.
        try:
            async with asyncio.timeout(seconds):
                status = await _post(url, headers, body, proxy)
        except TimeoutError:
            raise Undelivered(f"it did not answer in {seconds:g} s") from None
        except aiohttp.ClientConnectorError as error:
            raise Undelivered(why_unreached(error)) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, ValueError) as error:
            raise Undelivered(f"the exchange failed ({type(error).__name__})") from None
        if 300 <= status < 400:
            raise Undelivered(f"it answered {status}, and no redirect is followed")
        if not 200 <= status < 300:
            raise Undelivered(f"it answered {status}")

    def _headers(self, name: str, body: bytes) -> dict[str, str]:
        now = int(time.time())
        headers = {
            "Content-Type": "application/json",
            "User-Agent": f"runbrake/{__version__}",
            "webhook-id": name,
            "webhook-timestamp": str(now),
        }
        key = self._signing_key()
        if key:
            signature = hmac.digest(key, f"{name}.{now}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        return headers

    def _url(self) -> str:
        return self._read("url", self.hook.url, urls.whole)

    def _signing_key(self) -> bytes | None:
        if not self.hook.secret:
            return None
        return self._read("secret", self.hook.secret, hooks.signing_key)

    def _read(self, setting: str, template: str, read: Callable[[str], T]) -> T:
        try:
            return read(self._references.fill(template))
        except ValueError as error:
            raise ValueError(f"{setting}: {error}") from None


async def _post(url: str, headers: dict[str, str], body: bytes, proxy: str | None) -> int:
    """Notifications are few, so each has a session of its own. No stale connection or cookie then meets the next."""
    async with aiohttp.ClientSession() as http:
        request = http.post(URL(url, encoded=True), data=body, headers=headers, proxy=proxy, allow_redirects=False)
        # The answer's body is never read, so its size does not matter.
        async with request as response:
            return response.status
