"""A client of the admin API, for the commands that talk to a running sidecar."""

import json
import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import quote, urlencode

from runbrake.cli.terminal import printable

TIMEOUT_SECONDS = 30

Query = Sequence[tuple[str, str]]


class ApiError(Exception):
    """A request to the admin API failed. `main` prints the message, and exits 2."""

    def __init__(self, problem: str, status: int = 0) -> None:
        super().__init__(problem)
        self.status = status


class Api:
    def __init__(self, address: tuple[str, int]) -> None:
        self._token = os.environ.get("RUNBRAKE_ADMIN_TOKEN", "").strip()
        if not self._token or not self._token.isprintable():
            raise ApiError("set RUNBRAKE_ADMIN_TOKEN to the token that the sidecar was started with")
        self._address = address

    def get(self, path: str, query: Query = ()) -> Any:
        return self._send("GET", f"{path}?{urlencode(query)}")

    def of_trajectory(self, trajectory: str, what: str, body: dict[str, str] | None = None) -> Any:
        """GET a route under a trajectory, or POST to it if there is a body."""
        path = f"/api/trajectories/{quote(trajectory, safe='', errors='replace')}/{what}"
        if body is None:
            return self.get(path)
        return self._send("POST", path, json.dumps(body))

    def listed(self, query: Query) -> Iterator[Any]:
        """Yield the row of each trajectory that fits a query, page after page."""
        after: Query = []
        while True:
            page = self.get("/api/trajectories", [*query, *after])
            for row in page["trajectories"]:
                yield row | {"currency": page["currency"]}
            if not page["next"]:
                return
            after = [("after", page["next"])]

    def exported(self, query: Query) -> Iterator[Any]:
        """Yield the export of each trajectory that fits a query."""
        for row in self.listed([*query, ("sort", "started"), ("limit", "1000")]):
            try:
                yield self.of_trajectory(row["id"], "export")
            except ApiError as error:
                # A trajectory may have expired since it was listed.
                if error.status != 404:
                    raise

    def _send(self, method: str, path: str, body: str | None = None) -> Any:
        host, port = self._address
        where = f"{host}:{port}"
        connection = HTTPConnection(host, port, timeout=TIMEOUT_SECONDS)
        try:
            connection.request(method, path, body, {"Authorization": f"Bearer {self._token}".encode()})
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
        if not isinstance(problem, str):
            raise ApiError(f"{where} is not runbrake's admin listener")
        raise ApiError(printable(problem.removeprefix("[runbrake] ")), response.status)


def filters(arguments: Namespace) -> Query:
    """Turn the flags that `list`, `export` and `suggest` share into a query."""
    given = vars(arguments)
    query = [(key, value) for key in ("state", "outcome", "policy") for value in given[key]]
    query += [("label", f"{key}={value}") for key, value in arguments.label]
    query += [(key, "true") for key in ("live", "refused", "shadowed") if given[key]]
    if arguments.since:
        query.append(("since", arguments.since))
    return query
