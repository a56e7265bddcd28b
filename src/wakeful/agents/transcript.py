"""The model's view of a session, made from the log.

Each reply is stored with a result in place for each of its calls. So whatever interrupted a turn,
the history is one that providers accept.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from wakeful.agents.turn import BAD_REPLY, MODEL
from wakeful.engine import events as ev
from wakeful.engine.events import Account, Delivery, RunStatus
from wakeful.ledger.events import ContentErased, Erased, Event
from wakeful.ledger.store import Ledger
from wakeful.memory.briefing import BRIEFING
from wakeful.models.messages import Message, Prompt, Reply, ToolResult

View = Sequence[tuple[int, int]]

NO_RESULT = "The run ended before this call had a result. It may or may not have taken effect."
WITHDRAWN = "You may no longer read the scope that this came from."
FROM_MEMORY = "[From your memory. Nobody has just said this.]"
# Without these, a model takes an unanswered request for part of the next one.
ENDINGS = {
    RunStatus.CANCELLED: "[The request above was cancelled. Do not go on with it.]",
    RunStatus.FAILED: "[The work on the request above failed. Do not go on with it unless asked.]",
}


class StoredReply(Struct, frozen=True):
    value: Reply


@dataclass
class Exchange:
    """One run's part of the conversation."""

    began: int
    message: str | None = None
    messages: list[Message] = field(default_factory=lambda: [Prompt("")])
    ending: str | None = None
    # Words that came while a turn was under way. They go in before the next question.
    steers: list[Message] = field(default_factory=list)
    results_from: int = 0
    model_calls: int = 0
    erased: bool = False
    # False for a run that a workflow did, before the agent was given a model.
    asked: bool = False

    # Lines from memory, each with its id.
    briefing: list[tuple[str, str]] = field(default_factory=list)
    # The scopes that it may hold something of, and those of each result that came from memory.
    scopes: set[str] = field(default_factory=set)
    recalls: dict[int, tuple[str, ...]] = field(default_factory=dict)

    def seen(self, told: set[str], cleared: Collection[str]) -> list[Message]:
        """`told` has the lines from memory that are in view already, and gains this one's."""
        messages = self.messages
        if forbidden := self.scopes.difference(cleared):
            messages = [
                ToolResult(each.call, each.tool, WITHDRAWN, failed=True)
                if isinstance(each, ToolResult) and forbidden & {*self.recalls.get(place, ())}
                else each
                for place, each in enumerate(messages)
            ]
        briefed = not forbidden & {*self.recalls.get(0, ())}
        if lines := [line for id_, line in self.briefing if briefed and id_ not in told]:
            told.update(id_ for id_, _ in self.briefing)
            messages = [Prompt("\n".join([FROM_MEMORY, *lines])), *messages]
        return messages if self.ending is None else [*messages, Prompt(self.ending)]


class Transcript:
    def __init__(self, ledger: Ledger, stream: int) -> None:
        self._ledger, self._stream = ledger, stream
        self._erasures_seen = 0
        self._reset(0)
        self._whole = False

    def _reset(self, after: int) -> None:
        self._after = self._seq = after
        self._exchanges: dict[int, Exchange] = {}
        # Open effects: the run of each, and for a tool the place of its result.
        self._open: dict[int, tuple[Exchange, int | None]] = {}
        self._whole = True

    def observe(self, events: Sequence[Event]) -> None:
        if self._whole and events and events[0].seq == self._seq + 1:
            for event in events:
                self._take(event)

    async def messages(
        self, view: View, through: int, cleared: Collection[str]
    ) -> tuple[list[Message], Exchange, set[str]]:
        """The history of the runs in view, the latest run's part, and the scopes that it draws on.

        An earlier run that drew on a scope which this one may not read is left out.
        """
        first = min(began for _, began in view)
        if not self._whole or first <= self._after or any(map(self._was_dropped, view)):
            self._reset(first - 1)
        async for event in self._ledger.scan(self._stream, after=self._seq, through=through):
            if event.seq == self._seq + 1:
                self._take(event)
        if not self._whole:
            return await self.messages(view, through, cleared)
        if len(self._exchanges) > len(view):
            self._exchanges = {run: self._exchanges[run] for run, _ in view}
        await self._read_inputs()
        *earlier, latest = (self._exchanges[run] for run, _ in view)
        if latest.erased:
            raise Erased("content that this run needs was erased")
        whole = (each for each in earlier if each.asked and not each.erased)
        shown, told = (
            [*(each for each in whole if each.scopes.issubset(cleared)), latest],
            set[str](),
        )
        history = [message for exchange in shown for message in exchange.seen(told, cleared)]
        return history, latest, {scope for each in shown[:-1] for scope in each.scopes}

    def _was_dropped(self, entry: tuple[int, int]) -> bool:
        """Whether the run's beginning has been read past, and not kept."""
        run, began = entry
        kept = self._exchanges.get(run)
        return began <= self._seq and (kept is None or kept.began != began)

    async def _read_inputs(self) -> None:
        unread = {run: each for run, each in self._exchanges.items() if each.message is None}
        inputs = await self._ledger.events_at((self._stream, run) for run in unread)
        for (_, run), event in inputs.items():
            _open_with(unread[run], event)

    def _take(self, event: Event) -> None:
        self._seq = event.seq
        match data := event.data:
            case ev.RunStarted(run):
                self._exchanges.setdefault(run, Exchange(event.seq)).ending = None
            case ev.RunSteered(run) if exchange := self._exchanges.get(run):
                exchange.erased |= event.erased
                if not event.erased:
                    exchange.steers.append(Prompt(as_text(event.read(Delivery).message)))
            case ev.EffectRequested(run) if exchange := self._exchanges.get(run):
                exchange.erased |= event.erased
                self._note_request(exchange, event.seq, data)
            case ev.EffectSettled(effect) if effect in self._open:
                exchange, place = self._open.pop(effect)
                if data.learnt is not None and data.learnt.scopes:
                    exchange.scopes.update(data.learnt.scopes)
                    if place is not None:
                        exchange.recalls[place] = data.learnt.scopes
                if event.erased:
                    exchange.erased = True
                elif place is None:
                    _add_answer(exchange, data, event)
                elif place == 0:
                    exchange.briefing = event.read(Account).value or []
                else:
                    _add_result(exchange, place, data, event.read(Account))
            case ev.RunEnded(run, status) if exchange := self._exchanges.get(run):
                _admit_steers(exchange)
                exchange.ending = ENDINGS.get(status)
            case ContentErased() if event.seq > self._erasures_seen:
                # What is in memory may include it, so everything is read again.
                self._erasures_seen, self._whole = event.seq, False

    def _note_request(self, exchange: Exchange, effect: int, data: ev.EffectRequested) -> None:
        if data.tool == MODEL:
            _admit_steers(exchange)
            exchange.asked = True
            self._open[effect] = (exchange, None)
        elif data.tool == BRIEFING:
            self._open[effect] = (exchange, 0)
        elif data.step.isdecimal() and not exchange.erased:
            self._open[effect] = (exchange, exchange.results_from + int(data.step))


def as_text(message: Any) -> str:
    return message if isinstance(message, str) else json.dumps(message, ensure_ascii=False)


def _open_with(exchange: Exchange, received: Event) -> None:
    exchange.erased |= received.erased
    delivery = Delivery() if received.erased else received.read(Delivery)
    exchange.message = text = as_text(delivery.message)
    exchange.messages[0] = Prompt(f"[{delivery.why}]\n{text}" if delivery.why else text)


def _admit_steers(exchange: Exchange) -> None:
    exchange.messages += exchange.steers
    exchange.steers = []


def _add_answer(exchange: Exchange, settled: ev.EffectSettled, event: Event) -> None:
    exchange.model_calls += 1
    if settled.status == "succeeded":
        reply = event.read(StoredReply).value
        exchange.messages.append(reply)
        exchange.results_from = len(exchange.messages)
        exchange.messages += [ToolResult(c.id, c.tool, NO_RESULT, failed=True) for c in reply.calls]
    elif settled.code in BAD_REPLY:
        reason = event.read(Account).reason
        exchange.messages.append(Prompt(f"[Your last reply was discarded: {reason}. Try again.]"))


def _add_result(
    exchange: Exchange, place: int, settled: ev.EffectSettled, account: Account
) -> None:
    waiting = exchange.messages[place]
    assert isinstance(waiting, ToolResult)
    failed, value = settled.status != "succeeded", account.value
    if account.reason is not None:
        value = account.reason if failed else {"note": account.reason, "result": value}
    exchange.messages[place] = ToolResult(waiting.call, waiting.tool, value, failed)
