"""The models of a scenario file: transcripts with the verdicts that their author expects."""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from runbrake.admin.actions import Action, Approve, Deny, Grant
from runbrake.config.values import AnyCase, Count, Duration, Model, Money, read_word, suggestion
from runbrake.core.faults import Cause
from runbrake.core.types import LIMIT_BEHIND, Code, Outcome

MAX_REPEATS = 10_000
FREE_FORM = ("arguments", "result", "error", "answer")
"""Keys whose values belong to the agent, and so may be empty."""
PAUSED = "paused"
"""The verdict on a request that waits for a person, and the outcome of a run that is left so."""
APPROVAL = "approval"
_CODES: dict[str, list[str]] = {
    "granted": [],
    "notice": [Code.REPEATED_CALL, Code.NO_PROGRESS, Code.BUDGET_LOW],
    "refused": [*Code, *(cause.code for cause in Cause if cause.whose == "policy")],
    "stopped": [*Outcome],
    PAUSED: [*LIMIT_BEHIND, APPROVAL],
}
"""The verdicts that a step may expect, and the codes that go with each."""
_YES = ("true", "yes")
_OF_A_CALL = ("arguments", "result", "error")
_OF_THE_MODEL = ("model", "tokens", "repeat", "expect")
_KINDS = {
    "call": (*_OF_A_CALL, *_OF_THE_MODEL, "critic"),
    "calls": (*_OF_THE_MODEL, "critic"),
    "answer": (*_OF_THE_MODEL, "result", "critic"),
    "outage": ("model", "repeat", "expect"),
    "endpoint": (*_OF_A_CALL, "cost", "repeat", "expect"),
    "user": (),
    "grant": ("expect",),
    "approve": ("expect",),
    "deny": ("expect",),
}
"""What a step may be, and the keys that go with each. Any step may have a `wait`."""


class Verdict(NamedTuple):
    """What became of a call or a step, or what a scenario expects of it."""

    action: str
    code: str = ""
    evidence: str = ""

    def __str__(self) -> str:
        text = f"{self.action} {self.code}".strip()
        if self.evidence:
            text += f": {self.evidence}"
        return text

    def allows(self, got: "Verdict") -> bool:
        """Say whether a verdict meets this expected one. An expectation with no code takes any."""
        return self.action == got.action and self.code in ("", got.code)


GRANTED = Verdict("granted")


def _one_of(word: str, known: list[str], what: str) -> str:
    if word not in known:
        raise ValueError(f"{word!r} is not {what}; {suggestion(word, list(map(str, known)))}")
    return word


def _verdict(value: object) -> Verdict:
    words = re.findall(r"[^\s:,]+", value.lower()) if isinstance(value, str) else []
    if not 1 <= len(words) <= 2:
        raise ValueError("expected a verdict and perhaps a code, such as `granted` or `refused budget_exceeded`")
    action = _one_of(words[0], list(_CODES), "a verdict")
    if len(words) == 1:
        return Verdict(action)
    if not _CODES[action]:
        raise ValueError(f"`{action}` has no code")
    return Verdict(action, _one_of(words[1], _CODES[action], f"a code of `{action}`"))


def _outcome(value: object) -> str:
    return _one_of(str(value).strip().lower(), [*Outcome, PAUSED], "an outcome")


def _approval(value: object) -> Approve:
    if read_word(value) not in _YES:
        raise ValueError("expected `true`; to refuse the call, write `deny`")
    return Approve(note="")


def _denial(value: object) -> Deny:
    if not isinstance(value, str) or read_word(value) == "false":
        raise ValueError("expected `true` or a note; to let the call run, write `approve: true`")
    if read_word(value) in _YES:
        return Deny(note="")
    return Deny(note=value)


Expected = Annotated[Verdict, PlainValidator(_verdict)]


class Tokens(Model):
    input: Count = 0
    output: Count = 0


class _Use(Model):
    """The keys that describe one use of a tool, in a step or in an item of its `calls`."""

    arguments: Any = Field(default_factory=dict)
    result: Any = None
    error: Any = None
    expect: Expected | None = None

    @model_validator(mode="after")
    def _has_one_result(self) -> Self:
        if self.result is not None and self.error is not None:
            raise ValueError("a call has a `result` or an `error`, not both")
        return self


class Parallel(_Use):
    """One item of a step's `calls`."""

    call: str


class Line(_Use):
    """One entry of `steps`."""

    call: str | None = None
    calls: tuple[Parallel, ...] = ()
    answer: str | None = None
    outage: str | None = None
    endpoint: str | None = None
    user: str | None = None
    grant: Grant | None = None
    approve: Annotated[Approve, PlainValidator(_approval)] | None = None
    deny: Annotated[Deny, PlainValidator(_denial)] | None = None
    wait: Duration = 0
    repeat: Annotated[Count, Field(ge=1, le=MAX_REPEATS)] = 1
    model: str | None = None
    tokens: Tokens = Tokens()
    cost: Money | None = None
    critic: Annotated[Literal["pass", "fail", "error"], AnyCase] = "pass"

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        given = self.model_fields_set - {"wait"}
        kinds = [kind for kind in _KINDS if kind in given]
        if given <= {"expect"} and self.wait:
            return self
        if len(kinds) != 1:
            problem = f"a step has one of {', '.join(_KINDS)}, or only a wait"
            if kinds:
                problem += f"; this one has {' and '.join(kinds)}, so start the second with `- `"
            raise ValueError(problem)
        [kind] = kinds
        stray = given - {kind, *_KINDS[kind]}
        if stray:
            raise ValueError(f"`{min(stray)}` does not go with `{kind}`")
        if kind == "calls" and not self.calls:
            raise ValueError("`calls` lists no call")
        return self

    @property
    def uses(self) -> tuple[Parallel, ...]:
        """The step's calls, whether it is written with `call`, `endpoint` or `calls`."""
        tool = self.call or self.endpoint
        if not tool:
            return self.calls
        return (Parallel(call=tool, arguments=self.arguments, result=self.result, error=self.error),)

    @property
    def action(self) -> Action | None:
        """What a person does in this step, as the API takes it."""
        return self.grant or self.approve or self.deny

    @property
    def is_a_request(self) -> bool:
        """Whether the step is a request of the agent's. A wait, a user's message or a person's action is none."""
        return bool(self.uses or self.outage) or self.answer is not None


class Scenario(Model):
    name: str
    labels: dict[str, str] = Field(default_factory=dict)
    headers: dict[str, str] = Field(default_factory=dict)
    user: str | None = None
    model: str | None = None
    offered: tuple[str, ...] | None = None
    spent: dict[str, Money] = Field(default_factory=dict)
    policy: str | None = None
    steps: tuple[Line, ...] = ()
    outcome: Annotated[str, BeforeValidator(_outcome)] | None = None

    @model_validator(mode="after")
    def _asserts_something(self) -> Self:
        expects = any(each.expect for line in self.steps for each in (line, *line.calls))
        if not (expects or self.policy or self.outcome):
            advice = "give it an `outcome`, a `policy`, or a step with `expect`"
            raise ValueError(f"{self.name!r} asserts nothing; {advice}")
        if self.outcome and not any(line.is_a_request for line in self.steps):
            raise ValueError(f"{self.name!r} has an `outcome`, and no step that could lead to it")
        return self


class ScenarioFile(Model):
    scenarios: tuple[Scenario, ...] = ()
