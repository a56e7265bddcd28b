"""`runtime.memory`: the operator's own way in, which no agent's scope list binds."""

from wakeful.errors import InvalidInput
from wakeful.ledger.transaction import NeedStream, Transaction
from wakeful.memory import facts, search
from wakeful.memory.facts import MEMORY, Fact
from wakeful.memory.spec import SESSION_SCOPE, check_scope
from wakeful.runtime.commands import actor_for
from wakeful.runtime.lookup import session_name
from wakeful.runtime.parts import Parts


class Memory:
    """A session's own scope is written `session/AGENT/KEY`."""

    def __init__(self, parts: Parts) -> None:
        self._ledger = parts.ledger

    async def add(
        self, text: str, *, scope: str, key: str | None = None, user: str | None = None
    ) -> Fact:
        """Add a fact. It supersedes the scope's fact of the same key."""
        name = _stream_name(scope)

        def decide(tx: Transaction) -> Fact:
            return facts.remember(tx, tx.open(MEMORY, name), text, key, tx.actor, user=user)

        return await self._ledger.write(decide, NeedStream(MEMORY, name), actor=actor_for(user))

    async def get(self, key: str, *, scope: str) -> Fact | None:
        return next(iter(await search.get(self._ledger, [_stream_name(scope)], key)), None)

    async def search(self, query: str, *, scope: str, limit: int = 10) -> list[Fact]:
        """Live facts, best match first. With an empty query, the latest ones."""
        return await search.search(self._ledger, [_stream_name(scope)], query, limit)


def _stream_name(scope: str) -> str:
    family, _, session = scope.partition("/")
    if family == SESSION_SCOPE:
        if not session:
            raise InvalidInput('say which session: write the scope as "session/AGENT/KEY"')
        return f"{SESSION_SCOPE}/{session_name(session)}"
    return check_scope(scope)
