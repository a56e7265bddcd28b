"""The model agent as a state machine. Nothing here does I/O or reads a clock."""

from msgspec import Struct
from msgspec.structs import replace

from wakeful.engine import events as ev
from wakeful.engine.events import Value
from wakeful.engine.outcomes import backoff
from wakeful.engine.sessions import SESSION
from wakeful.ledger.events import Event, EventData, event_type
from wakeful.ledger.streams import Facet
from wakeful.memory.briefing import BRIEFING
from wakeful.models.messages import Trouble

# No tool can have this name.
MODEL = "(model)"

MOST_ROUNDS = 10
MOST_BAD_REPLIES = 3
MOST_REPEATS = 3
MOST_RUNS_IN_VIEW = 200

PASSING = (Trouble.RATE_LIMIT, Trouble.OUTAGE, "timeout")
BAD_REPLY = (Trouble.CUT_OFF, Trouble.MALFORMED)

Runs = tuple[tuple[int, int], ...]
"""Runs, each with the event at which it began."""


@event_type("history.trimmed")
class HistoryTrimmed(EventData, frozen=True):
    """The model now sees only this many of the latest runs. The log keeps them all."""

    keep: int


class Setback(Value, frozen=True):
    code: str
    seq: int
    at: int
    token: bytes


class Turn(Value, frozen=True):
    # The runs that the model sees, oldest first.
    view: Runs = ()
    # Retried runs that wait their turn. No trim may lose their place, or they would start over.
    returning: Runs = ()
    # The model call that is open, and whether it went to the first choice of model.
    asking: int | None = None
    first_choice: bool = True
    # A reply or a failed call that has not been acted on.
    reply: int | None = None
    setback: Setback | None = None
    steered: bool = False
    briefed: bool = False
    replies: int = 0
    repeats: int = 0
    # Since the last good reply.
    tries: int = 0
    retry_after: int = 0
    bad_replies: int = 0


def reduce(turn: Turn, event: Event) -> Turn:
    match data := event.data:
        case ev.EffectRequested(tool=tool, step=step) if tool == MODEL:
            return replace(
                turn,
                asking=event.seq,
                first_choice=step == "0",
                reply=None,
                setback=None,
                steered=False,
            )
        case ev.EffectRequested(tool=tool) if tool == BRIEFING:
            return replace(turn, briefed=True)
        case ev.EffectRequested() if turn.reply is not None:
            return replace(turn, reply=None)
        case ev.EffectSettled() if data.effect == turn.asking:
            return _answered(turn, data, event)
        case ev.EffectSettled(code="rejected_again"):
            return replace(turn, repeats=turn.repeats + 1)
        case ev.RunSteered():
            return replace(turn, steered=True)
        case ev.RunRetried(retried) if retried.began:
            return replace(turn, returning=(*turn.returning, (retried.run, retried.began)))
        case ev.RunStarted(run, fresh=fresh):
            began = dict(turn.returning).get(run, event.seq)
            earlier = () if fresh else _without(run, turn.view)[-MOST_RUNS_IN_VIEW:]
            return Turn((*earlier, (run, began)), _without(run, turn.returning))
        case ev.RunEnded(run) if turn.returning:
            return replace(turn, returning=_without(run, turn.returning))
        case ev.RunUnblocked():
            return replace(turn, setback=None, tries=0)
        case HistoryTrimmed(keep):
            return replace(turn, view=turn.view[-keep:], setback=None)
    return turn


def _without(run: int, runs: Runs) -> Runs:
    return tuple(entry for entry in runs if entry[0] != run)


def _answered(turn: Turn, settled: ev.EffectSettled, event: Event) -> Turn:
    if settled.status == "succeeded":
        return replace(
            turn, asking=None, reply=event.seq, replies=turn.replies + 1, tries=0, bad_replies=0
        )
    code = settled.code or "error"
    return replace(
        turn,
        asking=None,
        setback=Setback(code, event.seq, event.at, event.id),
        tries=turn.tries + (code in PASSING),
        retry_after=(settled.retry_after or 0) if turn.first_choice else turn.retry_after,
        bad_replies=turn.bad_replies + (code in BAD_REPLY),
    )


TURN = Facet("turn", SESSION, Turn(), reduce)


class AskModel(Struct, frozen=True):
    choice: int


class ActOn(Struct, frozen=True):
    reply: int


class Trim(Struct, frozen=True):
    keep: int


class Rest(Struct, frozen=True):
    until: int
    why: int


class Stop(Struct, frozen=True):
    """End the run, or with `block` park it for a person. `why` is an event that says more."""

    code: str
    reason: str = ""
    why: int | None = None
    block: bool = False


Move = AskModel | ActOn | Trim | Rest | Stop


def decide(turn: Turn, now: int, models: int, max_steps: int) -> Move:
    """The next move of a run that has no effect open."""
    if turn.reply is not None:
        return ActOn(turn.reply)
    if turn.setback is not None:
        return _respond(turn, turn.setback, now, models)
    if turn.repeats >= MOST_REPEATS:
        return Stop("no_progress", "the model kept asking for a call that a person had denied")
    return next_question(turn, models, max_steps)


def next_question(turn: Turn, models: int, max_steps: int) -> Move:
    if turn.replies >= max_steps:
        return Stop("max_steps", f"the model was not done after {max_steps} steps (max_steps)")
    if len(turn.view) > MOST_RUNS_IN_VIEW:
        return Trim(MOST_RUNS_IN_VIEW // 2)
    return AskModel(turn.tries % models)


def _respond(turn: Turn, setback: Setback, now: int, models: int) -> Move:
    """Each kind of trouble gets its own response, and only that one."""
    code, (rounds, choice) = setback.code, divmod(turn.tries, models)
    if code in PASSING and rounds < MOST_ROUNDS:
        until = setback.at + max(turn.retry_after, backoff(max(rounds - 1, 0), setback.token))
        return Rest(until, setback.seq) if choice == 0 and now < until else AskModel(choice)
    if code in BAD_REPLY and turn.bad_replies < MOST_BAD_REPLIES:
        return AskModel(choice)
    if code == Trouble.OVERFLOW and len(turn.view) > 1:
        return Trim((len(turn.view) + 1) // 2)
    return Stop(code, why=setback.seq, block=code == Trouble.BILLING)
