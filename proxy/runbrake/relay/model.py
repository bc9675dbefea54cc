"""A model request: admit, ask, judge the reply, and ask again while it is refused. After a stop, perhaps wrap up."""

import asyncio
from contextlib import suppress
from functools import partial

from runbrake.core import calls, critique, limits, shadow, wrap_up
from runbrake.core.draft import Draft, Wait
from runbrake.core.events import Critiqued, Stopped
from runbrake.core.faults import Fault
from runbrake.core.idle import LONGEST_CALL
from runbrake.core.terms import Outcome
from runbrake.relay import clients, critic, headers, inference, problems, upstream
from runbrake.relay.asking import Asking, Stop
from runbrake.relay.replies import pass_on_error
from runbrake.relay.visit import Visit
from runbrake.wire import history
from runbrake.wire.base import Format, Terms
from runbrake.wire.body import Body
from runbrake.wire.conversation import Conversation
from runbrake.wire.dialogue import Dialogue, Judged
from runbrake.wire.documents import as_text
from runbrake.wire.reply import Reply


class ModelExchange:
    def __init__(self, visit: Visit, wire: Format, body: Body, terms: Terms) -> None:
        self.visit = visit
        self.terms = terms._replace(is_step=False) if clients.is_aside(visit.request.headers) else terms
        conversation = Conversation(wire, body)
        self.lineage = inference.lineage_of(visit, conversation)
        agent = clients.sub_agent(visit.request.headers)
        source = calls.Source("", visit.quote, request=conversation.identity(), agent=agent, recalls=not self.lineage)
        self.dialogue = Dialogue(
            conversation, source, visit.redact, self.terms.is_step, visit.config.trajectories.transcripts
        )
        self.asking = Asking(visit, self.dialogue, self.terms)

    async def run(self) -> None:
        visit, asking, dialogue = self.visit, self.asking, self.dialogue
        if self.lineage:
            await inference.join(visit, dialogue.conversation, self.lineage, take=self.terms.is_step)
        try:
            await asking.admit(partial(dialogue.take_in, currency=visit.config.currency))
            left = visit.time_left(asking.policy)
            async with visit.within(LONGEST_CALL if left is None else min(left, LONGEST_CALL)):
                await self._converse()
            return
        except upstream.Refused as refused:
            await pass_on_error(visit, refused)
            return
        except Stop as stop:
            stopped = stop.stopped
            if dialogue.is_main and wrap_up.is_due(asking.policy, visit.state) and await self._wrap_up(stopped):
                return
            visit.outlet.marks.clear()
            stopped = (await visit.why_cut(asking.policy) if dialogue.wraps_up else None) or stopped
        except TimeoutError:
            await asking.meter.close()
            stopped = await visit.stop_for_a_cut(visit.policy(visit.state))
        finally:
            await asking.meter.close()
            if self.lineage and (
                asking.meter.ending in ("failed", "left") or visit.state.outcome is Outcome.RETRY_LIMIT
            ):
                await asyncio.shield(visit.services.finish_later(inference.offer_failure(visit, self.lineage)))
        if visit.config.trajectories.transcripts and (asking.pending or visit.has_stopped):
            await visit.record(partial(dialogue.transcribe, last=asking.unjudged))
        problem = problems.of_stop(visit.trajectory, visit.state, stopped)
        await problems.tell_model_client(visit.outlet, dialogue.wire, problem)

    async def _converse(self) -> None:
        while reply := await self.asking.ask():
            judged, marks = await self._settle_and_judge(reply)
            if not judged.all_refused:
                await self._deliver(judged, marks)
                return
            self.dialogue.withheld.append(judged)
            await self.asking.admit()

    async def _deliver(self, last: history.Round, marks: dict[str, str]) -> None:
        dialogue, replies = self.dialogue, self.asking.replies
        if self.lineage or last.verdicts:
            seen = history.as_delivered(dialogue.wire, dialogue.withheld, last, replies.shown)
            actions = dialogue.actions(self.asking.policy)
            granted = actions.calls(seen.text) if actions and last.as_text else seen.calls
            await inference.offer(self.visit, self.lineage, seen, granted, edited=seen.id in self.visit.state.chains)
        await replies.mark(marks)
        await replies.deliver(last.observations)

    async def _settle_and_judge(self, reply: Reply) -> tuple[history.Round, dict[str, str]]:
        visit, dialogue, meter, policy = self.visit, self.dialogue, self.asking.meter, self.asking.policy
        said = dialogue.read(policy, reply)
        said = said if self.terms.can_cap else said._replace(calls=())  # a compaction returns calls of the past
        counters = visit.counters() if said.calls else None
        answer = critique.draft_in(policy.watched or policy, said) if dialogue.is_main else None
        answer = as_text(reply.turn.get("refusal")) if answer == "" else answer
        is_gated, review = answer is not None and not policy.watched, None

        def judge(draft: Draft, can_wait: bool = True) -> Judged | Stopped | Wait:
            return dialogue.judge(draft, policy, reply, said, meter.key, self.asking.replies.shown, can_wait, review)

        def with_the_settlement(draft: Draft, cut: Stopped | None) -> Judged | Stopped | Wait:
            if cut:
                return limits.stop(draft, cut)
            # A shared budget shows this step's hold until its settlement is posted, so calls are judged after that.
            return Wait() if counters or is_gated else judge(draft)

        judged = await meter.settle_with(with_the_settlement)
        if isinstance(judged, Wait):
            review = await critic.review(visit, policy, dialogue, answer or "") if is_gated else None
            judged = await visit.patiently(
                lambda can_wait: visit.record(partial(judge, can_wait=can_wait), counters), "calls"
            )
        if isinstance(judged, Stopped):
            raise Stop(judged)
        assert isinstance(judged, Judged)
        if answer is not None and not is_gated and not visit.state.shadow_stop:
            visit.services.finish_later(self._review_in_shadow(answer))
        marks = {headers.CRITIQUE: str(review.verdict)} if review else {}
        if judged.ending:
            marks[headers.OUTCOME if judged.ending is Outcome.CRITIQUE_FAILED else headers.ENDING] = judged.ending
        return judged.round, marks

    async def _review_in_shadow(self, answer: str) -> None:
        """The answer is on its way already."""
        visit, policy = self.visit, self.asking.policy
        review = await critic.review(visit, policy.watched or policy, self.dialogue, answer)

        def note(draft: Draft) -> None:
            shadow.observe(
                draft,
                policy,
                lambda trial, rules: rules.critique and critique.decide(trial, rules, review, visit.quote),
            )
            draft.add(Critiqued(review.verdict, critique.stored_reasons(review, visit.quote)))

        await visit.record(note)

    async def _wrap_up(self, stopped: Stopped) -> bool:
        """Whether the agent has had its response. If anything goes wrong, it gets the stop."""
        visit, dialogue, asking = self.visit, self.dialogue, self.asking
        dialogue.start_wrap_up(stopped, asking.unjudged)
        visit.outlet.marks[headers.OUTCOME] = stopped.outcome
        with suppress(Stop, Fault, upstream.Refused, TimeoutError):
            try:
                await asking.admit()
            except Stop:
                await asking.admit(dialogue.shorten)
            async with visit.within(wrap_up.SECONDS):
                if not (reply := await asking.ask()):
                    return visit.outlet.begun
                last = await asking.meter.settle_with(
                    lambda draft, _: dialogue.finish_wrap_up(draft, asking.policy, reply, asking.replies.shown)
                )
                if last:
                    await self._deliver(last, visit.outlet.marks)
                    return True
        return False
