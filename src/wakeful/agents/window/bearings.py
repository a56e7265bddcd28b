"""Where a run stands, said from the runtime's own records after a compaction."""

from wakeful.artifacts.workspace import WORKSPACE
from wakeful.engine import events as ev
from wakeful.engine.state import Session
from wakeful.ledger.transaction import Stream
from wakeful.models.messages import as_text
from wakeful.tokens import clip

MOST_NAMED = 40


def bearings(session: Stream[Session], plan: str, tokens: int) -> str:
    parts, run = [plan], session.state.run
    assert run is not None
    session.preload([seq for act in run.acts for seq in act])
    if done := [line for act in run.acts if (line := _describe(session, *act))]:
        parts.append("\n".join(["Calls already made in this run, the latest last:", *done]))
    if names := list(session.facet(WORKSPACE).latest)[-MOST_NAMED:]:
        parts.append(f"Artifacts in your workspace: {', '.join(names)}")
    parts = [part for part in parts if part]
    return "\n".join(f"[{clip(part, tokens // len(parts))}]" for part in parts)


def _describe(session: Stream[Session], request: int, outcome: int) -> str | None:
    asked, ended = session.event(request), session.event(outcome).data
    assert isinstance(asked.data, ev.EffectRequested) and isinstance(ended, ev.EffectSettled)
    if asked.erased or not asked.data.step.isdecimal():
        return None
    return f"- {asked.data.tool} {clip(as_text(asked.read() or {}), 20)}: {ended.status}"
