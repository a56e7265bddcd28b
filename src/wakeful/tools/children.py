"""`delegate`: starts a child run in a session of its own, and waits for its output."""

from collections.abc import Collection
from typing import Any

from wakeful.engine import runs
from wakeful.engine.actions import Authority, Call, Failed
from wakeful.engine.arguments import InternalBuiltIn
from wakeful.engine.control import control_of
from wakeful.engine.events import Delivery, InputReceived, Parent, Wait
from wakeful.engine.sessions import SESSION
from wakeful.ledger.transaction import Transaction
from wakeful.names import unknown

DEEPEST = 8


class Delegate(InternalBuiltIn):
    name = "delegate"
    # Whatever the child then does must be allowed by every agent above it.
    authority = Authority.AGENT

    def __init__(self, agents: Collection[str]) -> None:
        self._offered = list(agents)

    @property
    def parameters(self) -> dict[str, Any]:
        schema = super().parameters
        agent = {**schema["properties"]["agent"], "enum": self._offered}
        message = {**schema["properties"]["message"], "type": "string"}
        return {**schema, "properties": {"agent": agent, "message": message}}

    def perform(self, tx: Transaction, call: Call, agent: str, message: Any) -> Wait | Failed:
        """Hand a task to another agent, and get its answer. Several calls at once run in parallel.

        Args:
            agent: The agent to ask.
            message: The whole task. The agent sees nothing of this conversation.
        """
        # Like policy, the list that counts is the current one.
        known = call.authorities[0].delegates or control_of(tx).state.agents
        if agent not in known:
            return Failed(unknown("agent", agent, known), "invalid")
        lineage = (*(call.input.parent.lineage if call.input.parent else ()), call.agent)
        if len(lineage) > DEEPEST:
            return Failed(f"children may be nested {DEEPEST} deep at most", "limit")

        child = tx.open(SESSION, f"{agent}/{call.id}")
        runs.enqueue(
            child,
            Delivery(message),
            InputReceived(
                parent=Parent(call.session, call.effect.id, lineage), origin=call.input.origin
            ),
            user=call.input.user,
            causes=((call.stream, call.effect.id),),
        )
        return Wait("child", child.name)
