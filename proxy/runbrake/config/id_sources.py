"""Checks the items of `trajectories.id_from`. Each says where in a request the agent puts its own name for the run."""

import re

from runbrake.config.values import may_be_secret

TRACEPARENT = "traceparent"
_HEADER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_BODY_KEY = re.compile(r"[^\s\[\]*,\"']{1,64}")
_OTHER_SECRET_NAMES = re.compile("jwt|bearer|credential|assertion|passw", re.IGNORECASE)
_NOT_A_SECRET = "prompt_cache_key"
"""OpenAI's field, in which several clients put the id of their session."""


def checked(text: str) -> str:
    """Return a source in its normal form, which is in lower case but for the keys of a body."""
    kind, *names = (part.strip() for part in text.split("."))
    kind = kind.lower()
    if kind == TRACEPARENT and not names:
        return kind
    if kind not in ("header", "body") or not names:
        raise ValueError(f"{text!r} is not traceparent, header.NAME or body.KEY, such as body.metadata.run_id")

    path = ".".join(names)
    if kind == "header":
        path = path.lower()
        _check_header(text, path)
    elif not all(_BODY_KEY.fullmatch(key) for key in names):
        raise ValueError(f"{text!r} is not a path of keys with dots between them, such as body.metadata.run_id")
    if path != _NOT_A_SECRET and (may_be_secret(path) or _OTHER_SECRET_NAMES.search(path)):
        raise ValueError(f"{text!r} may hold a credential, and a trajectory's id is stored, logged and shown")
    return f"{kind}.{path}"


def _check_header(text: str, name: str) -> None:
    if not _HEADER_NAME.fullmatch(name):
        raise ValueError(f"{text!r} does not end in the name of one header, such as header.X-Run-Id")
    if name == TRACEPARENT:
        raise ValueError(f"{text!r} differs in each request; write traceparent, which gives the id of the trace")
