"""What a run has been exposed to: which versions of which facts, and whether anything untrusted."""

from msgspec import Struct
from msgspec.structs import replace

MOST_SIGHTINGS = 500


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


class Knowledge(Struct, frozen=True, omit_defaults=True):
    seen: tuple[Sighting, ...] = ()
    scopes: tuple[str, ...] = ()
    tainted: bool = False
    # In what is newly learnt: facts of which the agent has been told that they no longer hold.
    gone: tuple[Sighting, ...] = ()

    def plus(
        self, learnt: "Knowledge", at: int | None = None, *, keep_older: bool = False
    ) -> "Knowledge":
        """A newer version takes the place of an older, unless a call may still rest on that one."""
        facts = {(each.scope, each.fact) for each in (*learnt.seen, *learnt.gone)}
        lines = {each.line for each in learnt.seen if each.line and (each.own or not keep_older)}
        kept = [s for s in self.seen if (s.scope, s.fact) not in facts and s.line not in lines]
        seen = (*kept, *(each if at is None else replace(each, at=at) for each in learnt.seen))
        scopes = tuple(dict.fromkeys((*self.scopes, *learnt.scopes)))
        return Knowledge(seen[-MOST_SIGHTINGS:], scopes, self.tainted or learnt.tainted)

    def read_since(self, began: int) -> list[Sighting]:
        """The facts that one run has read, or has been handed."""
        return [s for s in self.seen if s.fact and not s.own and not 0 < s.at < began]

    def shared(self, began: int) -> "Knowledge | None":
        """What a run passes to its child or its parent: its reading of shared scopes."""
        read = (each for each in self.read_since(began) if _is_shared(each.scope))
        seen = (replace(each, at=0) for each in read)
        passed = Knowledge(tuple(seen), tuple(filter(_is_shared, self.scopes)), self.tainted)
        return None if passed == NOTHING else passed


def _is_shared(scope: str) -> bool:
    return not scope.startswith("session/")


NOTHING = Knowledge()
TAINT = Knowledge(tainted=True)
