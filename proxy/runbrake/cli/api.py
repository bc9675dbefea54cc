"""The admin API from a terminal."""

import json
import os
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlencode

TIMEOUT_SECONDS = 30


class ApiError(Exception):
    pass


def get(address: tuple[str, int], path: str, query: dict[str, str]) -> Any:
    token = os.environ.get("RUNBRAKE_ADMIN_TOKEN", "").strip()
    if not token or not token.isprintable():
        raise ApiError("set RUNBRAKE_ADMIN_TOKEN to the token that the sidecar was started with")
    where = f"{address[0]}:{address[1]}"
    connection = HTTPConnection(*address, timeout=TIMEOUT_SECONDS)
    try:
        connection.request("GET", f"{path}?{urlencode(query)}", headers={"Authorization": f"Bearer {token}".encode()})
        response = connection.getresponse()
        document = json.load(response)
    except (OSError, HTTPException, ValueError) as error:
        why = getattr(error, "strerror", None) or "no answer in the API's form"
        raise ApiError(f"cannot use the admin listener at {where}: {why}") from None
    finally:
        connection.close()
    if response.status == 200:
        return document
    problem = document.get("error") if isinstance(document, dict) else None
    raise ApiError(printable(problem) if isinstance(problem, str) else f"{where} is not runbrake's admin listener")


def printable(text: str) -> str:
    """Text from agents and models must not steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
