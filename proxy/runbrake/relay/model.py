"""A model request: admit, ask, judge the reply, and ask again while it is refused. After a stop, perhaps wrap up."""

import asyncio
from contextlib import suppress
from functools import partial

from runbrake.core import critique, stops, wrap_up
from runbrake.core.events import Critiqued, Stopped
from runbrake.core.faults import Fault
from runbrake.core.idle import LONGEST_CALL
from runbrake.core.rules import shadow
from runbrake.core.rules.case import Source
from runbrake.core.transaction import MustWait, Transaction
from runbrake.core.types import Outcome
from runbrake.engine.dialogue import Dialogue, Judged
from runbrake.formats.base import CostParams, Format
from runbrake.formats.body import Body
from runbrake.formats.documents import as_text
from runbrake.formats.reply import Reply
from runbrake.history import edits
from runbrake.history.conversation import Conversation
from runbrake.relay import critic, headers, problems
from runbrake.relay.asking import Asking, Stop
from runbrake.relay.context import RequestContext
from runbrake.relay.identity import clients, inference
from runbrake.relay.replies import pass_on_error
from runbrake.relay.upstream import client as upstream


class ModelExchange:
    def __init__(self, context: RequestContext, wire: Format, body: Body, cost_params: CostParams) -> None:
        self.context = context
        self.cost_params = (
            cost_params._replace(is_step=False) if clients.is_aside(context.request.headers) else cost_params
        )
        conversation = Conversation(wire, body)
        self.lineage = inference.lineage_of(context, conversation)
        agent = clients.sub_agent(context.request.headers)
        source = Source(
            "", context.quote, request=conversation.identity(), agent=agent, may_quote_stored_results=not self.lineage
        )
        self.dialogue = Dialogue(
            conversation, source, context.redact, self.cost_params.is_step, context.config.trajectories.transcripts
        )
        self.asking = Asking(context, self.dialogue, self.cost_params)

    async def run(self) -> None:
        context, asking, dialogue = self.context, self.asking, self.dialogue
        if self.lineage:
            await inference.join(context, dialogue.conversation, self.lineage, take=self.cost_params.is_step)
        try:
            await asking.admit(partial(dialogue.take_in, currency=context.config.currency))
            left = context.time_left(asking.policy)
            async with context.within(LONGEST_CALL if left is None else min(left, LONGEST_CALL)):
                await self._converse()
            return
        except upstream.Refused as refused:
            await pass_on_error(context, refused)
            return
        except Stop as stop:
            stopped = stop.stopped
            if dialogue.is_main and wrap_up.is_due(asking.policy, context.state) and await self._wrap_up(stopped):
                return
            context.writer.marks.clear()
            stopped = (await context.why_cut(asking.policy) if dialogue.wraps_up else None) or stopped
        except TimeoutError:
            await asking.meter.close()
            stopped = await context.stop_for_a_cut(context.policy(context.state))
        finally:
            await asking.meter.close()
            if self.lineage and (
                asking.meter.ending in ("failed", "left") or context.state.outcome is Outcome.RETRY_LIMIT
            ):
                await asyncio.shield(context.services.finish_later(inference.offer_failure(context, self.lineage)))
        if context.config.trajectories.transcripts and (asking.pending or context.has_stopped):
            await context.record(partial(dialogue.transcribe, last=asking.unjudged))
        problem = problems.of_stop(context.trajectory, context.state, stopped)
        await problems.tell_model_client(context.writer, dialogue.wire, problem)

    async def _converse(self) -> None:
        while reply := await self.asking.ask():
            judged, marks = await self._settle_and_judge(reply)
            if not judged.all_refused:
                await self._deliver(judged, marks)
                return
            self.dialogue.withheld.append(judged)
            await self.asking.admit()

    async def _deliver(self, last: edits.Round, marks: dict[str, str]) -> None:
        dialogue, replies = self.dialogue, self.asking.replies
        if self.lineage or last.verdicts:
            seen = edits.as_delivered(dialogue.wire, dialogue.withheld, last, replies.shown)
            actions = dialogue.actions(self.asking.policy)
            granted = actions.calls(seen.text) if actions and last.as_text else seen.calls
            await inference.offer(
                self.context, self.lineage, seen, granted, edited=seen.id in self.context.state.history.chains
            )
        await replies.mark(marks)
        await replies.deliver(last.observations)

    async def _settle_and_judge(self, reply: Reply) -> tuple[edits.Round, dict[str, str]]:
        context, dialogue, meter, policy = self.context, self.dialogue, self.asking.meter, self.asking.policy
        said = dialogue.read(policy, reply)
        said = said if self.cost_params.can_cap else said._replace(calls=())  # a compaction returns calls of the past
        counters = context.counters() if said.calls else None
        answer = critique.draft_in(policy.shadow or policy, said) if dialogue.is_main else None
        answer = as_text(reply.turn.get("refusal")) if answer == "" else answer
        is_gated, review = answer is not None and not policy.shadow, None

        def judge(transaction: Transaction, can_wait: bool = True) -> Judged | Stopped | MustWait:
            return dialogue.judge(
                transaction, policy, reply, said, meter.key, self.asking.replies.shown, can_wait, review
            )

        def with_the_settlement(transaction: Transaction, cut: Stopped | None) -> Judged | Stopped | MustWait:
            if cut:
                return stops.stop(transaction, cut)
            # A shared budget shows this step's hold until its settlement is posted, so calls are judged after that.
            return MustWait() if counters or is_gated else judge(transaction)

        judged = await meter.settle_with(with_the_settlement)
        if isinstance(judged, MustWait):
            review = await critic.review(context, policy, dialogue, answer or "") if is_gated else None
            judged = await context.patiently(
                lambda can_wait: context.record(partial(judge, can_wait=can_wait), counters), "calls"
            )
        if isinstance(judged, Stopped):
            raise Stop(judged)
        assert isinstance(judged, Judged)
        if answer is not None and not is_gated and not context.state.shadow.stop:
            context.services.finish_later(self._review_in_shadow(answer))
        marks = {headers.CRITIQUE: str(review.verdict)} if review else {}
        if judged.ending:
            marks[headers.OUTCOME if judged.ending is Outcome.CRITIQUE_FAILED else headers.ENDING] = judged.ending
        return judged.round, marks

    async def _review_in_shadow(self, answer: str) -> None:
        """The answer is on its way already."""
        context, policy = self.context, self.asking.policy
        review = await critic.review(context, policy.shadow or policy, self.dialogue, answer)

        def note(transaction: Transaction) -> None:
            shadow.observe(
                transaction,
                policy,
                lambda trial, rules: rules.critique and critique.decide(trial, rules, review, context.quote),
            )
            transaction.add(Critiqued(review.verdict, critique.stored_reasons(review, context.quote)))

        await context.record(note)

    async def _wrap_up(self, stopped: Stopped) -> bool:
        """Whether the agent has had its response. If anything goes wrong, it gets the stop."""
        context, dialogue, asking = self.context, self.dialogue, self.asking
        dialogue.start_wrap_up(stopped, asking.unjudged)
        context.writer.marks[headers.OUTCOME] = stopped.outcome
        with suppress(Stop, Fault, upstream.Refused, TimeoutError):
            try:
                await asking.admit()
            except Stop:
                await asking.admit(dialogue.shorten)
            async with context.within(wrap_up.SECONDS):
                if not (reply := await asking.ask()):
                    return context.writer.begun
                last = await asking.meter.settle_with(
                    lambda transaction, _: dialogue.finish_wrap_up(
                        transaction, asking.policy, reply, asking.replies.shown
                    )
                )
                if last:
                    await self._deliver(last, context.writer.marks)
                    return True
        return False
