"""`remember` and `recall`, within the scopes that an agent and all agents above it may use."""

from typing import Annotated

from pydantic import Field

from wakeful.engine.actions import Call, External, Failed, Outcome, Succeeded
from wakeful.engine.arguments import BuiltIn, InternalBuiltIn
from wakeful.ledger.store import Ledger
from wakeful.ledger.transaction import Transaction
from wakeful.memory import facts, search
from wakeful.memory.spec import SESSION_SCOPE


class Remember(InternalBuiltIn):
    name = "remember"
    effect = "idempotent"

    def perform(
        self,
        tx: Transaction,
        call: Call,
        text: str,
        scope: str | None = None,
        key: str | None = None,
    ) -> Succeeded | Failed:
        """Keep a fact for later runs.

        Args:
            text: The fact, in words that make sense alone.
            scope: Where to keep it. Leave it out for the usual place.
            key: A name for what the fact is about. It replaces the earlier fact of that key.
        """
        allowed = _scopes(call, write=True)
        scope = scope or next(iter(call.authorities[0].scopes(write=True)))
        if scope not in allowed:
            return _out_of_scope("write", scope, allowed)
        fact = facts.remember(
            tx,
            tx.open(facts.MEMORY, _stream_name(scope, call)),
            text,
            key or None,
            call.agent,
            user=call.input.user,
            origin=call.input.origin,
            causes=((call.stream, call.effect.id),),
        )
        return Succeeded({"id": fact.id, "scope": scope})


class Recall(BuiltIn, External):
    name = "recall"

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    async def execute(self, call: Call) -> Outcome:
        return await self.perform(call, **call.arguments)

    async def perform(
        self,
        call: Call,
        query: str = "",
        scope: str | None = None,
        key: str | None = None,
        limit: Annotated[int, Field(gt=0, le=search.MOST_RESULTS)] = 10,
    ) -> Outcome:
        """Search the facts that are remembered.

        Args:
            query: Words to look for.
            scope: One scope to look in. Leave it out for all that you may read.
            key: Fetch the fact with exactly this key, instead of searching.
        """
        allowed = _scopes(call, write=False)
        if scope and scope not in allowed:
            return _out_of_scope("read", scope, allowed)
        names = [_stream_name(each, call) for each in ([scope] if scope else allowed)]
        if key:
            return Succeeded(await search.get(self._ledger, names, key))
        return Succeeded(await search.search(self._ledger, names, query, limit))


def _scopes(call: Call, *, write: bool) -> list[str]:
    own, *above = (agent.scopes(write=write) for agent in call.authorities)
    return [scope for scope in dict.fromkeys(own) if all(scope in theirs for theirs in above)]


def _stream_name(scope: str, call: Call) -> str:
    return f"{SESSION_SCOPE}/{call.session}" if scope == SESSION_SCOPE else scope


def _out_of_scope(verb: str, scope: str, allowed: list[str]) -> Failed:
    return Failed(f'you may not {verb} "{scope[:200]}", only: {", ".join(allowed)}', "scope")
