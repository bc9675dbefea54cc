"""Turns stored decisions into metrics, spans and log lines. Only the process that stored one reports it."""

import time

from runbrake import log
from runbrake.admin.counters import Tallies
from runbrake.admin.metrics import Metrics
from runbrake.admin.traces import Traces
from runbrake.core import events as ev
from runbrake.core.state import State
from runbrake.core.transaction import Transaction
from runbrake.core.types import Outcome
from runbrake.core.views import report

WARN_EVERY_SECONDS = 600


class Reporter:
    def __init__(self, metrics: Metrics, tenant: str, tallies: Tallies | None, traces: Traces | None = None) -> None:
        """Without `tallies`, a trajectory is counted as soon as it ends."""
        self._metrics = metrics
        self._tenant = tenant
        self._tallies = tallies
        self._traces = traces
        self._warn_after = 0.0

    def on_decision(self, trajectory: str, before: State, transaction: Transaction) -> None:
        state = transaction.state
        if state.status.policy is None:  # all that it holds is the withdrawal of a request that was never admitted
            return
        self._metrics.on_decision(before, transaction)
        if self._traces:
            self._traces.on_decision(trajectory, before, transaction)
        for event in transaction.events:
            self._log(trajectory, event, transaction)
        has_ended = state.status.tally and not before.status.tally
        if has_ended and self._tallies:
            self._tallies.add(trajectory)
        elif state.status.tally and (has_ended or state.status.reported > before.status.reported):
            self._metrics.count_trajectory(state.status.tally)

    def _log(self, trajectory: str, event: ev.Event, transaction: Transaction) -> None:
        state = transaction.state
        if isinstance(event, ev.Shadowed) and event.action == "stop":
            log.info(
                "shadow_stop",
                trajectory=trajectory,
                policy=state.status.policy,
                outcome=event.code,
                reason=event.evidence,
            )
        elif isinstance(event, ev.Overshot):
            log.warning("ceiling_overshot", trajectory=trajectory, limit=event.limit, by=event.by)
        elif isinstance(event, ev.Stopped | ev.Answered) or (
            isinstance(event, ev.Closed) and state.outcome is Outcome.ABANDONED
        ):
            fields = report.ending(trajectory, state, state.status.stop) | report.totals(state)
            fields |= {"reason": state.status.stop.reason} if state.status.stop else {}
            if critiques := [each for each in transaction.events if isinstance(each, ev.Critiqued)]:
                fields |= {"critique": critiques[-1].verdict, "reasons": list(critiques[-1].reasons)}
            log.info(
                "trajectory_ended",
                **fields,
                tenant=self._tenant,
                labels=state.status.labels,
                revision=transaction.revision,
            )

    def on_unidentified(self, lost: bool) -> None:
        """`lost` is for a request that belongs to some run, which inference could not find."""
        self._metrics.unidentified.labels("lost" if lost else "inferred").inc()
        if lost and time.monotonic() >= self._warn_after:
            self._warn_after = time.monotonic() + WARN_EVERY_SECONDS
            log.warning(
                "request_without_trajectory_id",
                effect="a request in the middle of a run could not be joined to it, so its limits started afresh",
                remedy="put /t/ID in the base URL or send the trajectory header; `missing: reject` enforces that",
            )
