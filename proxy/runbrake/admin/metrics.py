"""The Prometheus metrics that are counted. Every label has a bound: no caller or model can add series without end."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics

from runbrake import money
from runbrake.config.policy import Policy
from runbrake.config.schema import Config
from runbrake.core import events as ev
from runbrake.core.state import State
from runbrake.core.state.status import Tally
from runbrake.core.state.totals import OTHER_TOOLS
from runbrake.core.transaction import Transaction
from runbrake.core.types import Code, Outcome

MAX_CACHED_SERIES = 1024
MAX_UNCONFIGURED_TOOLS = 100
MAX_UNPRICED_MODELS = 50
_MODEL_NAME = re.compile(r"[\w.:/@-]{1,128}", re.ASCII)
_PLAIN_NAME = re.compile(r"[\w.:/-]{1,64}", re.ASCII)
_STEP_BUCKETS = (1, 2, 3, 5, 8, 12, 20, 30, 50, 100, 200, 500, 1000)
_COST_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 500)
_TOKEN_BUCKETS = tuple(digit * 10**power for power in range(3, 9) for digit in (1, 3))
_DURATION_BUCKETS = (1, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 14_400, 86_400)
_OVERHEAD_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_NOTICES = (Code.REPEATED_CALL, Code.NO_PROGRESS)
_DECISIONS = ("granted", "approved", "denied", "timed_out")
_NOTIFICATION_RESULTS = ("sent", "failed", "dropped", "summarised")
_SHADOW_CODES = {
    "notice": _NOTICES,
    "refuse": (Code.BUDGET_EXCEEDED, *_NOTICES),
    "stop": (Outcome.STEP_LIMIT, Outcome.TIME_LIMIT, Outcome.TOKEN_LIMIT, Outcome.COST_LIMIT, *_NOTICES),
}


class Metrics:
    def __init__(self, config: Config) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = CollectorRegistry()
        self.registry = registry
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"runbrake_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...], label: str = "policy") -> Histogram:
            return Histogram(f"runbrake_{name}", meaning, [label], registry=registry, buckets=buckets)

        self._trajectories = counter("trajectories", "Trajectories, when first stopped or closed.", "policy", "outcome")
        self._spend = counter("outcome_cost", "Cost of counted trajectories, by how they ended.", "policy", "outcome")
        self._size_histograms = [
            histogram("trajectory_steps", "Steps of each counted trajectory.", _STEP_BUCKETS),
            histogram("trajectory_tokens", "Tokens of each counted trajectory.", _TOKEN_BUCKETS),
            histogram("trajectory_cost", "Cost of each counted trajectory, in the config's currency.", _COST_BUCKETS),
            histogram("trajectory_duration_seconds", "From its first request to its last.", _DURATION_BUCKETS),
        ]
        self._overhead = histogram(
            "added_latency_seconds", "What runbrake adds to a request.", _OVERHEAD_BUCKETS, "kind"
        )
        self._calls = counter("tool_calls", "Tool calls, granted or refused.", "policy", "tool", "verdict")
        self._refusals = counter("refusals", "Refused calls, by their observation's code.", "policy", "tool", "code")
        self._repeats = counter("repeated_calls", "Calls that the same agent had made before.", "policy", "tool")
        self._matches = counter("tool_rule_matches", "Calls that each of a policy's tool rules met.", "policy", "rule")
        self._notices = counter("notices", "Notices on calls and replies.", "policy", "code")
        self._truncations = counter("truncations", "Requests whose agent had dropped earlier turns.", "policy")
        self._critiques = counter("critiques", "Verdicts of the critic.", "policy", "verdict")
        self._grades = counter("verdicts", "Ground truths that were given later.", "policy", "outcome", "success")
        self._false_completions = counter("false_completions", "Completed trajectories that proved wrong.", "policy")
        self._shadow = counter("shadow_verdicts", "What shadow mode would have done.", "policy", "action", "code")
        self._tokens = counter("tokens", "Tokens of settled model calls.", "policy", "direction")
        self._overshoots = counter("overshoots", "Times that an unforeseen cost passed a ceiling.", "policy", "limit")
        self._estimates = counter("estimated_calls", "Model calls that were charged an estimate.", "policy", "why")
        self._unpriced = counter("unpriced_calls", "Model calls that were not fully priced.", "policy", "model", "why")
        self._pauses = counter("pauses", "Limits and calls that were put to a person.", "policy", "kind")
        self._decisions = counter("decisions", "What people decided, or failed to in time.", "policy", "decision")
        self._notifications = counter("notifications", "Notifications, and attempts that failed.", "hook", "result")
        self.unidentified = counter(
            "unidentified_requests", "Counted requests that came with no trajectory id.", "result"
        )
        self._unconfigured_tools: set[str] = set()
        self._unpriced_models: set[str] = set()
        self._rules: set[tuple[str, str]] = set()
        self._series = lru_cache(MAX_CACHED_SERIES)(_find_series)
        """Finds a series by its labels, several times faster than the library does."""
        self.adopt(config)

    def adopt(self, config: Config) -> None:
        """Start the config's series at zero, since `rate` misses the first count of one that does not."""
        self._policies = {policy.name: policy for policy in config.policies}
        rules = {(policy.name, rule) for policy in config.policies for rule in policy.tool_patterns}
        for gone in self._rules - rules:
            self._matches.remove(*gone)
        self._rules = rules
        self._series.cache_clear()

        self._configured_tools = {rule for _, rule in rules}
        for upstream in config.upstreams.values():
            self._configured_tools.update(upstream.tools)
            self._overhead.labels(upstream.kind)
        for name, rule in rules:
            self._matches.labels(name, rule)
            # A rule that is a pattern names no tool.
            if _PLAIN_NAME.fullmatch(rule):
                self._start_tool(name, rule)
        for result in ("inferred", "lost"):
            self.unidentified.labels(result)
        for place in range(1, len(config.notify) + 1):
            for result in _NOTIFICATION_RESULTS:
                self._notifications.labels(place, result)
        for policy in config.policies:
            self._start_policy(policy)

    def _start_policy(self, policy: Policy) -> None:
        def start(counter: Counter, values: Iterable[str]) -> None:
            for value in values:
                counter.labels(policy.name, value)

        for series in (*self._size_histograms, self._false_completions, self._truncations):
            series.labels(policy.name)
        start(self._trajectories, Outcome)
        start(self._spend, Outcome)
        start(self._notices, _NOTICES)
        start(self._tokens, ("input", "output"))
        start(self._overshoots, ("cost", "tokens"))
        start(self._estimates, ("no_usage", "lease_lapsed"))
        start(self._pauses, ("limit", "call"))
        start(self._decisions, _DECISIONS)
        for success in ("true", "false"):
            self._grades.labels(policy.name, Outcome.COMPLETED, success)
        if policy.limits.warn_at:
            start(self._notices, [Code.BUDGET_LOW])
        if policy.critique:
            start(self._critiques, ("pass", "fail", "error"))
        if policy.mode == "shadow" or policy.rulebook.has_shadow:
            for action, codes in _SHADOW_CODES.items():
                for code in codes:
                    self._shadow.labels(policy.name, action, code)

    def _start_tool(self, policy: str, tool: str) -> None:
        self._series(self._refusals, policy, tool, Code.BUDGET_EXCEEDED)
        self._series(self._repeats, policy, tool)

    def on_decision(self, before: State, transaction: Transaction) -> None:
        policy = transaction.state.status.policy or ""
        calls_so_far = set()
        for event in transaction.events:
            if isinstance(event, ev.CallGranted | ev.CallRefused):
                call = event.fingerprint, event.agent
                is_a_repeat = call in calls_so_far or before.loops.history_of(*call).attempts > 0
                self._on_call(policy, event, is_a_repeat)
                calls_so_far.add(call)
            # A verdict that is given again is not counted again.
            if isinstance(event, ev.Graded) and event.success not in before.status.grades:
                self._on_grade(policy, event.success, transaction.state.outcome)
            self._on_event(policy, event)

    def _on_call(self, policy: str, event: ev.CallGranted | ev.CallRefused, is_a_repeat: bool) -> None:
        tool = self._tool_label(event.tool)
        self._start_tool(policy, tool)
        if isinstance(event, ev.CallRefused):
            self._series(self._calls, policy, tool, "refused").inc()
            self._series(self._refusals, policy, tool, event.code).inc()
        else:
            self._series(self._calls, policy, tool, "granted").inc()
        if is_a_repeat:
            self._series(self._repeats, policy, tool).inc()

        # The trajectory's policy may have left the config.
        if policy in self._policies:
            for rule in self._policies[policy].patterns_met(event.tool):
                self._series(self._matches, policy, rule).inc()

    def _on_grade(self, policy: str, success: bool, outcome: Outcome | None) -> None:
        self._grades.labels(policy, outcome or "none", str(success).lower()).inc()
        false_completions = self._false_completions.labels(policy)
        if outcome is Outcome.COMPLETED and not success:
            false_completions.inc()

    def _on_event(self, policy: str, event: ev.Event) -> None:
        match event:
            case ev.StepAdmitted() | ev.TurnDelivered() | ev.ResultsSeen():
                # Every step has these, so they are spared the other cases.
                pass
            case ev.StepSettled(lapsed=True):
                self._estimates.labels(policy, "lease_lapsed").inc()
            case ev.StepSettled():
                self._series(self._tokens, policy, "input").inc(event.usage.input)
                self._series(self._tokens, policy, "output").inc(event.usage.output)
                if event.estimated:
                    self._estimates.labels(policy, "no_usage").inc()
                for why in event.unpriced:
                    self._unpriced.labels(policy, self.unpriced_label(event.model), why).inc()
            case ev.CallGranted() | ev.Replied():
                if event.notice:
                    self._notices.labels(policy, event.notice).inc()
            case ev.BudgetLow():
                self._notices.labels(policy, Code.BUDGET_LOW).inc()
            case ev.Critiqued():
                self._critiques.labels(policy, event.verdict).inc()
            case ev.Shadowed():
                self._shadow.labels(policy, event.action, event.code).inc()
            case ev.Truncated():
                self._truncations.labels(policy).inc()
            case ev.Overshot():
                self._overshoots.labels(policy, event.limit).inc()
            case ev.Paused():
                self._pauses.labels(policy, "limit").inc()
            case ev.ApprovalAsked():
                self._pauses.labels(policy, "call").inc()
            case ev.LimitsGranted() | ev.Approved() | ev.Denied():
                self._decisions.labels(policy, decision_in(event)).inc()

    def on_notification(self, hook: int, result: str) -> None:
        self._notifications.labels(hook, result).inc()

    def on_overhead(self, kind: str, seconds: float) -> None:
        self._series(self._overhead, kind).observe(seconds)

    def count_trajectory(self, tally: Tally) -> None:
        self._trajectories.labels(tally.policy, tally.outcome).inc()
        self._spend.labels(tally.policy, tally.outcome).inc(max(0, tally.cost) / money.UNIT)
        sizes = (tally.steps, tally.tokens, tally.cost / money.UNIT, tally.seconds)
        for series, value in zip(self._size_histograms, sizes, strict=True):
            series.labels(tally.policy).observe(value)

    def unpriced_label(self, model: str) -> str:
        """Return the name of a model that was not fully priced, or the catch-all label. Callers choose the names."""
        if len(self._unpriced_models) < MAX_UNPRICED_MODELS and _MODEL_NAME.fullmatch(model):
            self._unpriced_models.add(model)
        if model in self._unpriced_models:
            return model
        return OTHER_TOOLS

    def _tool_label(self, tool: str) -> str:
        """Return the tool's name, or the catch-all label. A model can make up any number of names."""
        if tool in self._configured_tools or tool in self._unconfigured_tools:
            return tool
        if len(self._unconfigured_tools) >= MAX_UNCONFIGURED_TOOLS or not _PLAIN_NAME.fullmatch(tool):
            return OTHER_TOOLS
        self._unconfigured_tools.add(tool)
        return tool


def decision_in(event: ev.LimitsGranted | ev.Approved | ev.Denied) -> str:
    if isinstance(event, ev.LimitsGranted):
        return "granted"
    if isinstance(event, ev.Approved):
        return "approved"
    return "timed_out" if event.timed_out else "denied"


def _find_series(metric: Counter | Histogram, *labels: str) -> Any:
    return metric.labels(*labels)
