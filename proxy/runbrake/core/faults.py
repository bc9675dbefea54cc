"""Errors that are not stops. Each says whose fault it is, and one table gives its status."""

from enum import Enum


class Cause(Enum):
    """A kind of error. Each row gives its code, whose fault it is, and its HTTP status."""

    BAD_REQUEST = "bad_request", "caller", 400
    NOT_SIGNED = "not_signed", "caller", 403
    NOT_FOUND = "not_found", "caller", 404
    CONFLICT = "conflict", "caller", 409
    TOO_LARGE = "too_large", "caller", 413
    BAD_ENCODING = "unsupported_encoding", "caller", 415
    NO_UPGRADE = "no_upgrade", "caller", 426
    NO_POLICY = "no_policy", "policy", None
    UNENFORCEABLE = "unenforceable", "policy", None
    UNPRICED = "unpriced_model", "policy", None
    MODEL_NOT_ALLOWED = "model_not_allowed", "policy", None
    NO_BUDGET_VALUE = "no_budget_value", "policy", None
    BUDGET_HELD = "budget_held", "policy", 503
    UPSTREAM_FAILED = "upstream_failed", "upstream", 502
    UPSTREAM_TIMEOUT = "upstream_timeout", "upstream", 504
    STORE_FAILED = "store_failed", "store", 503
    NO_CREDENTIAL = "no_credential", "proxy", 503
    OVERLOADED = "overloaded", "proxy", 503
    CANNOT_WAIT = "cannot_wait", "proxy", 503
    SHUTTING_DOWN = "shutting_down", "proxy", 503
    INTERNAL = "internal_error", "proxy", 500

    def __init__(self, code: str, whose: str, status: int | None) -> None:
        self.code = code
        self.whose = whose
        self.status = status
        """This is None for a policy's refusal, which takes the status of a stop in the format at hand."""


class Fault(Exception):
    """An error that runbrake expects and can explain. Its text is fit to show to the caller."""

    def __init__(self, cause: Cause, message: str, guardrail: str = "") -> None:
        super().__init__(f"[runbrake] {cause.code}: {message}")
        self.cause = cause
        self.guardrail = guardrail
        """The guardrail that refuses the request, if one does."""
        self.problem = message
        """The message alone, without the prefix and the code."""
