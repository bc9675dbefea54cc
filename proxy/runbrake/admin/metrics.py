"""Prometheus metrics. Every label has a bound: no caller or model can add series without end."""

import re

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics

from runbrake import money
from runbrake.config.schema import Config
from runbrake.core import events as ev
from runbrake.core.state import OTHER_TOOLS, State
from runbrake.core.terms import Outcome

MAX_UNCONFIGURED_TOOLS = 100
_PLAIN_NAME = re.compile(r"[\w.:/-]{1,64}", re.ASCII)
_STEP_BUCKETS = (1, 2, 3, 5, 8, 12, 20, 30, 50, 100, 200, 500, 1000)
_COST_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 500)


class Metrics:
    def __init__(self, config: Config) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"runbrake_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"runbrake_{name}", meaning, ["policy"], registry=registry, buckets=buckets)

        self._trajectories = counter("trajectories", "Trajectories, when first stopped or closed.", "policy", "outcome")
        self._steps = histogram("trajectory_steps", "Steps of each counted trajectory.", _STEP_BUCKETS)
        self._cost = histogram(
            "trajectory_cost", "Cost of each counted trajectory, in the config's currency.", _COST_BUCKETS
        )
        self._calls = counter("tool_calls", "Tool calls, granted or refused.", "policy", "tool", "verdict")
        self._notices = counter("notices", "Notices on calls and replies.", "policy", "code")
        self._truncations = counter("truncations", "Requests whose agent had dropped earlier turns.", "policy")
        self._critiques = counter("critiques", "Verdicts of the critic.", "policy", "verdict")
        self._grades = counter("verdicts", "Ground truths that were given later.", "policy", "outcome", "success")
        self._false = counter("false_completions", "Completed trajectories that proved wrong.", "policy")
        self._shadow = counter("shadow_verdicts", "What shadow mode would have done.", "policy", "action", "code")
        self._tokens = counter("tokens", "Tokens of settled model calls.", "policy", "direction")
        self._overshoots = counter("overshoots", "Times that an unforeseen cost passed a ceiling.", "policy", "limit")
        self._estimates = counter("estimated_calls", "Model calls that were charged an estimate.", "policy", "why")
        self.unidentified = counter(
            "unidentified_requests", "Counted requests that came with no trajectory id.", "result"
        )
        self._configured = {name for policy in config.policies for name in policy.tools}
        self._configured.update(name for upstream in config.upstreams.values() for name in upstream.tools)
        self._unconfigured: set[str] = set()

    def on_event(self, policy: str, event: ev.Event) -> None:
        if isinstance(event, ev.CallGranted | ev.Replied) and event.notice:
            self._notices.labels(policy, event.notice).inc()
        if isinstance(event, ev.CallGranted | ev.CallRefused):
            verdict = "granted" if isinstance(event, ev.CallGranted) else "refused"
            self._calls.labels(policy, self._tool_label(event.tool), verdict).inc()
        elif isinstance(event, ev.StepSettled) and event.lapsed:
            self._estimates.labels(policy, "lease_lapsed").inc()
        elif isinstance(event, ev.StepSettled):
            self._tokens.labels(policy, "input").inc(event.usage.input)
            self._tokens.labels(policy, "output").inc(event.usage.output)
            if event.estimated:
                self._estimates.labels(policy, "no_usage").inc()
        elif isinstance(event, ev.Critiqued):
            self._critiques.labels(policy, event.verdict).inc()
        elif isinstance(event, ev.Shadowed):
            self._shadow.labels(policy, event.action, event.code).inc()
        elif isinstance(event, ev.Truncated):
            self._truncations.labels(policy).inc()
        elif isinstance(event, ev.Overshot):
            self._overshoots.labels(policy, event.limit).inc()

    def count_grade(self, state: State, success: bool) -> None:
        self._grades.labels(state.policy, state.outcome or "none", str(success).lower()).inc()
        if state.outcome is Outcome.COMPLETED and not success:
            self._false.labels(state.policy).inc()

    def count_trajectory(self, state: State) -> None:
        self._trajectories.labels(state.policy, state.outcome).inc()
        self._steps.labels(state.policy).observe(state.steps)
        self._cost.labels(state.policy).observe(state.cost / money.UNIT)

    def _tool_label(self, tool: str) -> str:
        if tool in self._configured or tool in self._unconfigured:
            return tool
        if len(self._unconfigured) >= MAX_UNCONFIGURED_TOOLS or not _PLAIN_NAME.fullmatch(tool):
            return OTHER_TOOLS
        self._unconfigured.add(tool)
        return tool
