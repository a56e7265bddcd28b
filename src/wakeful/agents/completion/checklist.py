"""The task ledger. The agent commits a plan and claims entries; only a gate's verdict moves on."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from msgspec.structs import replace
from pydantic import Field

from wakeful.agents.completion.spec import MOST_ENTRIES, Entry, PlannedEntry
from wakeful.engine import events as ev
from wakeful.engine.actions import Action, Authority, Call, Succeeded
from wakeful.engine.arguments import InternalBuiltIn
from wakeful.engine.events import Value
from wakeful.engine.sessions import SESSION
from wakeful.engine.state import Session
from wakeful.errors import InvalidInput
from wakeful.ledger.events import Event, EventData, event_type
from wakeful.ledger.streams import Facet
from wakeful.ledger.transaction import Stream, Transaction

VERIFY = "(gates)"


@event_type("plan.committed")
class PlanCommitted(EventData, frozen=True):
    # The call whose arguments are the entries.
    at: int


@event_type("plan.claimed")
class EntryClaimed(EventData, frozen=True):
    entry: int


@event_type("plan.introduced")
class PlanIntroduced(EventData, frozen=True):
    pass


@event_type("gates.judged")
class GatesJudged(EventData, frozen=True):
    """`subject` is `entry:N`, or `calls:` or `answer:` with the number of the reply."""

    subject: str
    passed: bool
    # The tools whose latest call has failed its gates.
    owed: tuple[str, ...] = ()


class Progress(Value, frozen=True):
    run: int = 0
    introduced: bool = False
    plan: int | None = None
    passed: int = 0
    claimed: bool = False
    # The open check and its subject, and then its outcome, until that is judged.
    checking: tuple[int, str] | None = None
    verdict: tuple[int, str] | None = None
    # For each subject, the outcome that holds how things stood before the work.
    before: dict[str, int] = {}  # noqa: RUF012
    judged: str = ""
    accepted: str = ""
    owed: tuple[str, ...] = ()
    failures: int = 0


def _reduce(progress: Progress, event: Event) -> Progress:
    match data := event.data:
        case ev.EffectRequested(tool=tool, step=step) if tool == VERIFY:
            return replace(progress, checking=(event.seq, step))
        case ev.EffectSettled() if progress.checking and data.effect == progress.checking[0]:
            mode, _, subject = progress.checking[1].partition(" ")
            if mode == "before" and data.status == "succeeded":
                kept = {s: seq for s, seq in progress.before.items() if not s.startswith("calls")}
                return replace(progress, checking=None, before=kept | {subject: event.seq})
            return replace(progress, checking=None, verdict=(event.seq, subject))
        case ev.RunStarted(run) if run == progress.run:
            return replace(progress, failures=0, checking=None, verdict=None, claimed=False)
        case ev.RunStarted(run):
            return Progress(run)
        case PlanIntroduced():
            return replace(progress, introduced=True)
        case PlanCommitted(at):
            return replace(progress, plan=at)
        case EntryClaimed():
            return replace(progress, claimed=True)
        case GatesJudged():
            return _judged(progress, data)
    return progress


def _judged(progress: Progress, judged: GatesJudged) -> Progress:
    kind, failures = judged.subject.partition(":")[0], progress.failures + (not judged.passed)
    # Only a pass of what had failed wipes the slate, so other passes buy no further tries.
    if judged.passed and (kind == "entry" or (progress.owed and not judged.owed)):
        failures = 0
    progress = replace(progress, verdict=None, owed=judged.owed, failures=failures)
    if kind == "entry":
        return replace(progress, claimed=False, passed=progress.passed + judged.passed)
    if kind == "calls":
        return replace(progress, judged=judged.subject)
    return replace(progress, accepted=judged.subject if judged.passed else "")


PROGRESS = Facet("progress", SESSION, Progress(), _reduce)


def entries_of(session: Stream[Session], from_file: Sequence[Entry]) -> list[Entry]:
    plan = session.facet(PROGRESS).plan
    planned = [] if plan is None else session.event(plan).read()["entries"]
    return [*from_file, *map(Entry.model_validate, planned)]


class CommitPlan(InternalBuiltIn):
    name = "commit_plan"
    authority = Authority.AGENT

    def __init__(self, from_file: Sequence[Entry], tools: Mapping[str, Action]) -> None:
        self._from_file, self._tools = from_file, tools

    def perform(
        self,
        tx: Transaction,
        call: Call,
        entries: Annotated[list[PlannedEntry], Field(min_length=1, max_length=MOST_ENTRIES)],
    ) -> Succeeded:
        """Commit to a checklist, with the gates that will decide whether each entry is done.

        A later call must repeat it unchanged, and may add entries at its end. A gate looks at an
        artifact, or at a read-only tool's answer; `if` is CEL over that `value`.
        """
        session = tx.open(SESSION, call.session)
        before = entries_of(session, ())
        after = [Entry.model_validate(each) for each in call.arguments["entries"]]
        if after[: len(before)] != before:
            raise InvalidInput(
                "a committed entry and its gates cannot be changed or removed", code="weakened"
            )
        for gate in (gate for entry in after for gate in entry.gates):
            self._check(gate.tool, gate.artifact, gate.json_schema)
        session.append(PlanCommitted(call.effect.id))
        passed = session.facet(PROGRESS).passed
        return Succeeded({"entries": len(self._from_file) + len(after), "current": passed + 1})

    def _check(self, tool: str | None, artifact: str | None, schema: Any) -> None:
        if not tool and not artifact:
            raise InvalidInput('each gate needs an "artifact" or a "tool" to look at')
        if tool and (tool not in self._tools or self._tools[tool].effect != "read"):
            raise InvalidInput(f'"{tool:.80}" is not one of your read-only tools')
        if isinstance(schema, str):
            raise InvalidInput('give "schema" as an object')


class ClaimEntry(InternalBuiltIn):
    name = "claim_entry"
    authority = Authority.AGENT

    def __init__(self, from_file: Sequence[Entry]) -> None:
        self._from_file = from_file

    def perform(self, tx: Transaction, call: Call, entry: int) -> Succeeded:
        """Say that the current entry of your checklist is done. Its gates will then decide."""
        session = tx.open(SESSION, call.session)
        current = session.facet(PROGRESS).passed + 1
        if current > len(entries_of(session, self._from_file)):
            raise InvalidInput("no entry of the checklist is open")
        if entry != current:
            raise InvalidInput(f"entries are done one at a time, and the current one is {current}")
        session.append(EntryClaimed(entry))
        return Succeeded("Its gates will be checked now.")
