"""What a run has been exposed to: which versions of which facts, and whether anything untrusted."""

from msgspec import Struct
from msgspec.structs import replace

MOST_SIGHTINGS = 500
MOST_SCOPES = 500


class Sighting(Struct, frozen=True, omit_defaults=True):
    scope: str
    # 0 where a key was looked up and had no fact.
    fact: int
    # A digest of its key, and when it stops being valid.
    line: bytes | None = None
    until: int | None = None
    # The run wrote it, and did not read it.
    own: bool = False
    # The session's event that brought it; 0 if a parent saw it.
    at: int = 0
    # The run wrote it in place of a version that it had read.
    revised: bool = False
    # If it was disputed, the latest fact of that dispute.
    dispute: int = 0


class Knowledge(Struct, frozen=True, omit_defaults=True):
    seen: tuple[Sighting, ...] = ()
    scopes: tuple[str, ...] = ()
    tainted: bool = False
    # In what is newly learnt: facts of which the agent has been told that they no longer hold.
    gone: tuple[Sighting, ...] = ()
    # In a session's: the event that last brought each scope. Only its parent has read the rest.
    brought: dict[str, int] = {}

    def plus(
        self, learnt: "Knowledge", at: int | None = None, *, keep_older: bool = False
    ) -> "Knowledge":
        """A newer version takes the place of an older, unless a call may still rest on that one."""
        facts = {(each.scope, each.fact) for each in (*learnt.seen, *learnt.gone) if each.fact}
        newer = (each for each in learnt.seen if each.own or each.revised or not keep_older)
        lines = {each.line for each in newer if each.line}
        looked_up = {each.line for each in learnt.seen}
        kept = [
            each
            for each in self.seen
            if (each.scope, each.fact) not in facts
            and each.line not in (lines if each.fact else looked_up)
        ]
        seen = (*kept, *(each if at is None else replace(each, at=at) for each in learnt.seen))
        scopes = (*(s for s in self.scopes if s not in learnt.scopes), *learnt.scopes)
        scopes = scopes[-MOST_SCOPES:]
        times = self.brought | (learnt.brought if at is None else dict.fromkeys(learnt.scopes, at))
        brought = {scope: times[scope] for scope in scopes if scope in times}
        tainted = self.tainted or learnt.tainted
        return Knowledge(seen[-MOST_SIGHTINGS:], scopes, tainted, brought=brought)

    def read_since(self, began: int) -> list[Sighting]:
        """The facts that one run has read, or has been handed."""
        return [s for s in self.seen if s.fact and not s.own and not 0 < s.at < began]

    def scopes_since(self, began: int) -> list[str]:
        """The scopes that one run has drawn on by itself."""
        return [scope for scope, at in self.brought.items() if at >= began]

    @property
    def handed(self) -> list[str]:
        """The scopes that only a run above it has drawn on."""
        return [scope for scope in self.scopes if scope not in self.brought]

    def shared(self, began: int) -> "Knowledge | None":
        """What a run passes to its child, or with 0 what a child passes back."""
        seen, scopes = [s for s in self.seen if s.fact and not s.own], self.scopes_since(began)
        if began:
            scopes += self.handed
        else:
            # The parent has what it handed down, and may not read the child's own session.
            scopes = [scope for scope in scopes if not scope.startswith("session/")]
            seen = [each for each in seen if each.at]
        seen = [replace(each, at=0, revised=False) for each in seen if each.scope in scopes]
        passed = Knowledge(tuple(seen), tuple(scopes), self.tainted)
        return None if passed == NOTHING else passed


NOTHING = Knowledge()
TAINT = Knowledge(tainted=True)
