"""Carries out the moves of `turn.py`, and asks the model behind the effect door."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wakeful.agents import turn as moves
from wakeful.agents.definition import Agent
from wakeful.agents.transcript import StoredReply, Transcript, View
from wakeful.agents.turn import MODEL, TURN, HistoryTrimmed
from wakeful.clock import iso
from wakeful.durations import MINUTE, parse_duration
from wakeful.engine.actions import Action, Authority, Call, External, Failed, Outcome, Succeeded
from wakeful.engine.door import Request
from wakeful.engine.events import Account
from wakeful.engine.knowledge import Knowledge
from wakeful.engine.state import Session
from wakeful.engine.step import Step
from wakeful.ledger.events import Erased, Event
from wakeful.ledger.store import Ledger
from wakeful.ledger.streams import Head
from wakeful.memory.access import reader_of
from wakeful.memory.briefing import BRIEFING, fixed_blocks
from wakeful.models import messages
from wakeful.models.messages import Model, ModelError, ToolSchema, Trouble

MOST_CALLS_A_REPLY = 256
TIMEOUT_SETTINGS = ("timeout", "first_event_timeout", "request_timeout")

NO_MODEL = 'this agent has no model; set "model" in its file or in wakeful.yaml, or WAKEFUL_MODEL'


@dataclass(frozen=True)
class ModelAccess:
    ledger: Ledger
    model_named: Callable[[str], Model]
    # Hears each piece of a reply as it arrives, with the call that it belongs to.
    on_text: Callable[[Call, str], None]


class ModelProgram:
    def __init__(
        self, definition: Agent, actions: Mapping[str, Action], access: ModelAccess, stream: int
    ) -> None:
        self._definition, self._actions = definition, actions
        self._ask = _AskModel(definition, actions, access, Transcript(access.ledger, stream))

    def action(self, tool: str) -> Action | None:
        return self._ask if tool == MODEL else self._actions.get(tool)

    def decide(self, step: Step) -> None:
        turn, session = step.session.facet(TURN), step.session.state
        self._ask.view = turn.view
        if any(map(session.owns, session.effects.values())):
            return
        if not (models := len(self._ask.models)):
            step.fail("no_model", NO_MODEL)
            return
        if BRIEFING in self._actions and not turn.briefed:
            step.request(Request(BRIEFING, BRIEFING, {}))
            return
        limit = self._definition.budget.max_steps
        move = moves.decide(turn, step.now, models, limit)
        if isinstance(move, moves.ActOn):
            reply = step.session.event(move.reply).read(StoredReply).value
            if reply.calls:
                self._call_tools(step, reply)
                return
            if not turn.steered:
                step.succeed(reply.text, stored_at=move.reply)
                return
            move = moves.next_question(turn, models, limit)
        self._make(step, move)

    def _call_tools(self, step: Step, reply: messages.Reply) -> None:
        for index, call in enumerate(reply.calls):
            # What is in brackets is the runtime's own, and the stand-in is no tool's name either.
            tool = f"<{call.tool[1:-1]}>" if call.tool.startswith("(") else call.tool
            step.request(Request(str(index), tool, call.arguments, ask_once=True))

    def _make(self, step: Step, move: moves.Move) -> None:
        def account(seq: int) -> str:
            return step.session.event(seq).read(Account).reason or ""

        match move:
            case moves.AskModel(choice):
                step.request(Request(str(choice), MODEL, {}))
            case moves.Trim(keep):
                step.session.append(HistoryTrimmed(keep))
            case moves.Rest(until, why):
                step.rest_until(until, f"{account(why)}; trying again at {iso(until)}")
            case moves.Stop(code, reason, because, block):
                (step.block if block else step.fail)(code, account(because) if because else reason)

    def observe(self, events: Sequence[Event]) -> None:
        self._ask.transcript.observe(events)

    async def catch_up(self, head: Head[Session]) -> None:
        """It never falls behind: its state is in the head, and each call reads its own history."""

    def close(self) -> None:
        """It holds nothing that needs closing."""


class _AskModel(External):
    name = MODEL
    authority = Authority.NOBODY

    def __init__(
        self,
        definition: Agent,
        actions: Mapping[str, Action],
        access: ModelAccess,
        transcript: Transcript,
    ) -> None:
        self._definition, self._access, self.transcript = definition, access, transcript
        offered = (action for name, action in actions.items() if not name.startswith("("))
        self._tools = [ToolSchema(each.name, each.description, each.parameters) for each in offered]
        self._instructions = definition.instructions + fixed_blocks(definition.memory)
        self.models = (definition.model, *definition.fallback) if definition.model else ()
        self.view: View = ()
        # The door's deadline comes after any that the settings give.
        own = (definition.settings.get(key) for key in TIMEOUT_SETTINGS)
        self.timeout = max([self.timeout, *(parse_duration(each) + MINUTE for each in own if each)])

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {}

    async def execute(self, call: Call) -> Outcome:
        definition, access = self._definition, self._access
        try:
            cleared = reader_of(call).clearances
            history, exchange, scopes = await self.transcript.messages(
                self.view, call.effect.id, cleared
            )
            request = messages.Request(
                self._instructions,
                history,
                self._tools,
                definition.settings,
                exchange.message or "",
                exchange.model_calls,
            )
            model = access.model_named(
                self.models[int(call.effect.request.step) % len(self.models)]
            )
            reply = await model.reply(request, lambda text: access.on_text(call, text))
        except ModelError as error:
            return Failed(str(error), error.trouble.value, error.retry_after)
        except Erased as error:
            return Failed(str(error), error.code)
        if len(reply.calls) > MOST_CALLS_A_REPLY:
            reason = f"it had more than {MOST_CALLS_A_REPLY} tool calls"
            return Failed(reason, Trouble.MALFORMED.value)
        # The reply may repeat anything in view, so it is for readers of the same scopes alone.
        inherited = tuple(sorted(scopes - exchange.scopes))
        return Succeeded(reply, learnt=Knowledge(scopes=inherited) if inherited else None)
