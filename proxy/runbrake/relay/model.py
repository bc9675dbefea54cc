"""A model request: admit, ask, judge the reply's calls, and ask again while every one of them is refused."""

import asyncio
from functools import partial

import aiohttp

from runbrake.config.policy import Policy
from runbrake.core import calls, limits, steps, wording
from runbrake.core.draft import Draft, Wait
from runbrake.core.events import Stopped
from runbrake.core.faults import Cause, Fault
from runbrake.core.terms import Call
from runbrake.relay import clients, inference, problems, upstream
from runbrake.relay.meter import Meter
from runbrake.relay.replies import Buffered, Replies, Streamed, Whole, pass_on_error
from runbrake.relay.visit import Visit
from runbrake.wire import history
from runbrake.wire.base import Body, Format, Reply, Terms
from runbrake.wire.conversation import Conversation
from runbrake.wire.prompt import Prompt
from runbrake.wire.text_actions import Actions

REASK_PAUSES = (0.5, 2.0)
"""Seconds before each new try of a re-ask that failed. The agent's client retries its own requests."""
MAX_REASK_PAUSE = 10
_WORTH_RETRYING = (408, 409, 429, 500, 502, 503, 504, 529)


class _Stop(Exception):
    def __init__(self, stopped: Stopped) -> None:
        self.stopped = stopped


class ModelExchange:
    meter: Meter

    def __init__(self, visit: Visit, wire: Format, body: Body, terms: Terms) -> None:
        self.visit = visit
        self.wire = wire
        self.body = body
        self.terms = terms._replace(is_step=False) if clients.is_aside(visit.request.headers) else terms
        self.agent = clients.sub_agent(visit.request.headers)
        self.conversation = Conversation(wire, body)
        self.identity = self.conversation.identity()
        self.lineage = inference.lineage_of(visit, self.conversation)
        self._parent_results: dict[str, str] = {}
        """By fingerprint: the request holds them, and not the calls that they answer."""
        self.withheld: list[history.Round] = []
        self.replies: Replies | None = None

    @property
    def is_main(self) -> bool:
        """Only the main agent's steps answer the user, or start a turn."""
        return self.terms.is_step and not self.agent

    @property
    def actions(self) -> Actions | None:
        """A title or a summary may quote an action, and makes none."""
        return Actions(rule) if (rule := self.policy.text_actions) and self.terms.is_step else None

    @property
    def policy(self) -> Policy:
        return self.meter.policy

    async def run(self) -> None:
        visit = self.visit
        if self.lineage:
            await inference.join(visit, self.conversation, self.lineage, take=self.terms.is_step)
        try:
            await self._admit()
            async with asyncio.timeout(visit.time_left(self.policy)):
                await self._converse()
            return
        except upstream.Refused as refused:
            await pass_on_error(visit, refused)
            return
        except _Stop as stop:
            stopped = stop.stopped
        except TimeoutError:
            await self.meter.close()
            stopped = await visit.stop_for_time(visit.policy(visit.state))
        finally:
            await self.meter.close()
        await problems.tell_model_client(
            visit.outlet, self.wire, problems.of_stop(visit.trajectory, visit.state, stopped)
        )

    async def _converse(self) -> None:
        while reply := await self._ask():
            assert self.replies is not None
            judged = await self._settle_and_judge(reply)
            if not judged.all_refused:
                await self._offer(judged, self.replies.shown)
                await self.replies.deliver(judged.observations)
                return
            self.withheld.append(judged)
            await self._admit()
            await self.replies.withhold(reply)

    async def _offer(self, last: history.Round, shown: history.Shown) -> None:
        if self.lineage or last.verdicts:
            seen = history.as_delivered(self.wire, self.withheld, last, shown)
            granted = self.actions.calls(seen.text) if self.actions and last.as_text else seen.calls
            await inference.offer(self.visit, self.lineage, seen, granted, edited=seen.id in self.visit.state.chains)

    async def _admit(self) -> None:
        conversation, spoke = self.conversation, None
        if self.is_main and conversation.ends_with_a_user():
            turn = conversation.last_turn
            spoke = steps.UserMessage(
                self.identity, follows_no_call=turn is not None and not conversation.calls_at(turn)
            )
        self.meter = Meter(self.visit, self.wire, self.body, self.terms, reask=bool(self.withheld), user_spoke=spoke)
        if stopped := await self.meter.open(self._prepare):
            raise _Stop(stopped)

    def _prepare(self, draft: Draft, policy: Policy) -> Prompt:
        conversation, currency = self.conversation, self.visit.config.currency
        if (loophole := self.wire.unenforceable(self.body)) and calls.guards_tools(policy):
            raise Fault(
                Cause.UNENFORCEABLE, f"policy {policy.name!r} has tool rules, which cannot hold with {loophole}"
            )
        if self.visit.state.policy is None:  # this request's first decision: not a re-ask, nor a try after a wait
            self._reconcile(draft)
            if policy.announce and self.terms.is_step and (text := wording.announcement(policy, currency)):
                history.announce(draft, conversation, text, may_be_a_pad=bool(self.actions))
        return history.restore(conversation, draft.state, self.withheld)

    def _reconcile(self, draft: Draft) -> None:
        conversation, actions = self.conversation, self.actions
        answered, results = conversation.answered_calls(), conversation.parent_results()
        if actions and not answered:
            answered = actions.answered(conversation)
            if conversation.parent and len(conversation):  # its first message observes the parent's action
                answered, results = [Call("", "", "")], {"": conversation.text(0)}
        waiting = (grant.event for grant in draft.state.grants.values())
        self._parent_results = {each.fingerprint: results[each.call_id] for each in waiting if each.call_id in results}
        steps.reconcile_grants(
            draft, self.identity, answered, {key: self.visit.quote(text) for key, text in results.items()}
        )

    async def _ask(self) -> Reply | None:
        """None if the upstream sent something other than a reply, which the agent has been given."""
        name = self.visit.target.name
        async with await self._send() as response:
            if response.status >= 300:
                raise upstream.Refused(response, await upstream.read_all(name, response))
            streamed, start = upstream.is_event_stream(response), b""
            if self.body.stream and not streamed:  # clients read a stream whatever its label says
                start = await upstream.read_some(name, response)
                streamed = not start.lstrip().startswith(b"{")
            if self.replies is None:
                stream = Buffered if self.actions and calls.guards_tools(self.policy) else Streamed
                self.replies = (
                    stream(self.visit, self.wire, self.body, self._holds) if streamed else Whole(self.visit, self.wire)
                )
            elif streamed != isinstance(self.replies, Streamed):
                raise Fault(Cause.UPSTREAM_FAILED, "the upstream streamed one reply to this request and not another")
            return await self.replies.read(response, start, self.meter)

    def _holds(self, name: str) -> bool:
        return calls.could_refuse(self.policy, Call("", name, "").tool)

    async def _send(self) -> aiohttp.ClientResponse:
        for pause in REASK_PAUSES if self.withheld else ():
            try:
                response = await self.meter.send()
            except Fault:
                asked = 0
            else:
                if response.status not in _WORTH_RETRYING:
                    return response
                response.close()
                asked = int(after) if (after := response.headers.get("Retry-After", "")[:4]).isdecimal() else 0
            await self.meter.close()
            await asyncio.sleep(min(max(pause, asked), MAX_REASK_PAUSE))
            await self._admit()
        return await self.meter.send()

    async def _settle_and_judge(self, reply: Reply) -> history.Round:
        visit, asked = self.visit, self.wire.calls(reply.turn) if self.terms.can_cap else []
        asked = asked or (self.actions.calls(self.wire.text(reply.turn)) if self.actions else [])
        counters = visit.counters() if asked else None

        def with_the_settlement(draft: Draft, cut: Stopped | None) -> history.Round | Stopped | Wait:
            if cut:
                return limits.stop(draft, cut)
            # A shared budget shows this step's hold until its settlement is posted, so calls are judged after that.
            return Wait() if counters else self._judge(draft, reply, asked, can_wait=True)

        judged = await self.meter.settle_with(with_the_settlement)
        if isinstance(judged, Wait):
            judged = await visit.patiently(
                lambda can_wait: visit.record(lambda draft: self._judge(draft, reply, asked, can_wait), counters),
                "calls",
            )
        if isinstance(judged, Stopped):
            raise _Stop(judged)
        assert isinstance(judged, history.Round)
        return judged

    def _judge(self, draft: Draft, reply: Reply, asked: list[Call], can_wait: bool) -> history.Round | Stopped | Wait:
        assert self.replies is not None
        as_text = bool(asked) and not self.wire.calls_in(reply.turn)
        source = calls.Source(
            self.meter.key,
            self.visit.quote,
            request=self.identity,
            earlier_result=partial(self._earlier_result, as_text),
            can_wait=can_wait,
            agent=self.agent,
            together=as_text,
            recalls=not self.lineage,
        )
        verdicts = calls.judge(draft, self.policy, asked, source)
        if not isinstance(verdicts, list):
            return verdicts
        judged = history.Round(self.wire.as_history(self.body, reply.turn), verdicts, reply.id, as_text)
        if not judged.all_refused:
            history.record(draft, self.conversation, self.withheld, judged, self.replies.shown)
            if self.is_main:
                botched = self.actions and self.actions.is_botched(self.wire.text(reply.turn))
                steps.note_ending(
                    draft,
                    self.policy,
                    [call for call, each in zip(asked, verdicts, strict=True) if not each.code],
                    reply.final and not botched,
                )
        return judged

    def _earlier_result(self, as_text: bool, call: Call) -> str | None:
        conversation, actions = self.conversation, self.actions
        result = (
            actions.earlier_result(conversation, call) if actions and as_text else conversation.earlier_result(call)
        )
        result = self._parent_results.get(call.fingerprint, result)
        return result and self.visit.redact(result)
