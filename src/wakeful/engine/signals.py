"""What the runtime notices about an agent's own state, as events that triggers can follow."""

from typing import Literal

from msgspec.structs import replace

from wakeful.engine import topics
from wakeful.engine.events import Account
from wakeful.engine.sessions import run_id
from wakeful.engine.state import Session
from wakeful.ledger.events import EventData, event_type
from wakeful.ledger.transaction import Stream, Transaction

Signal = Literal[
    "context_pressure", "gate_failures", "drift", "disputed_memory", "tools_changed", "budget_burn"
]


@event_type("self.noticed")
class Noticed(EventData, frozen=True):
    run: int
    signal: Signal


def notice(tx: Transaction, session: Stream[Session], signal: Signal, detail: str) -> None:
    """About the session's open run."""
    run, agent = session.state.run, session.head.agent
    assert run is not None
    event = session.append(Noticed(run.id, signal), Account(reason=detail))
    payload = {
        "signal": signal,
        "agent": agent,
        "session": session.name,
        "run": run_id(session.id, run.id),
        "detail": detail,
    }
    origin = replace(run.input.origin, tainted=session.state.knowledge.tainted)
    cause = (session.id, event.seq)
    topics.publish(tx, topics.SELF + agent, payload, topics.Published(origin), causes=(cause,))
