"""Gates are checked by a child of the run, so each tool that they ask goes through the door."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wakeful.agents.completion import categorising, checks, commands
from wakeful.agents.completion.checklist import VERIFY
from wakeful.agents.completion.spec import Gate
from wakeful.agents.context import Context, StepFailed
from wakeful.agents.external import ExternalBuiltIn
from wakeful.agents.workflow import workflow
from wakeful.artifacts import workspace
from wakeful.artifacts.workspace import WORKSPACE, Artifact
from wakeful.conditions import fill
from wakeful.durations import MINUTE, format_duration
from wakeful.engine import runs
from wakeful.engine.actions import Authority, Call, Failed, Outcome, Succeeded
from wakeful.engine.arguments import InternalBuiltIn
from wakeful.engine.events import Delivery, InputReceived, Parent, Wait
from wakeful.engine.sessions import GATES, OWN_KEY, SESSION
from wakeful.errors import InvalidInput
from wakeful.ledger.store import Ledger
from wakeful.ledger.transaction import Transaction
from wakeful.tools.function import LONGEST_TIMEOUT
from wakeful.tools.values import to_json

CHECK = "(check)"


class Verify(InternalBuiltIn):
    name = VERIFY
    authority = Authority.NOBODY

    def perform(self, tx: Transaction, call: Call, checks: list[Any], look: bool) -> Wait:
        child = tx.open_new(SESSION, f"{call.agent}/{OWN_KEY}{GATES}-{call.id}")
        # The gates are the operator's, so no agent above this one has a say in them.
        parent = Parent(call.session, call.effect.id, ())
        runs.enqueue(
            child,
            Delivery({"checks": checks, "look": look}),
            InputReceived(parent=parent, origin=call.origin, task=GATES),
            user=call.input.user,
            causes=((call.stream, call.effect.id),),
        )
        return Wait("child", child.name)


@workflow
async def check_gates(ctx: Context, task: dict[str, Any]) -> Any:
    """The checks that failed, or with `look` what each one's tool says now."""
    if task["look"]:
        return {check["id"]: await _ask_tool(ctx, check) for check in task["checks"]}
    failed = []
    for check in task["checks"]:
        gate = Gate.model_validate(check["gate"])
        try:
            reason = await _check(ctx, gate, check)
        except (StepFailed, InvalidInput) as error:
            reason = str(error)
        if reason:
            what = gate.artifact or gate.tool or check.get("call") or "your answer"
            failed.append({"call": check.get("call"), "reason": f"{what}: {reason}"})
    return failed


async def _ask_tool(ctx: Context, check: Mapping[str, Any]) -> Any:
    gate = check["gate"]
    arguments = fill(gate.get("args", {}), {"args": check.get("args")})
    return to_json(await ctx.call(gate["tool"], **arguments))


async def _check(ctx: Context, gate: Gate, check: dict[str, Any]) -> str | None:
    if gate.tool is not None:
        check = check | {"value": await _ask_tool(ctx, check)}
    timed = ctx.options(timeout=format_duration(min(gate.timeout + MINUTE, LONGEST_TIMEOUT)))
    found = await timed.call(CHECK, check=check)
    if found["faults"]:
        return "; ".join(found["faults"])
    if gate.function is not None:
        verdict = await ctx.call(gate.function, found["value"])
        if verdict is not True:
            return (
                verdict if isinstance(verdict, str) and verdict else f"{gate.function} refused it"
            )
    if (categories := gate.categories) is not None:
        options = [*categories.passing, *categories.failing]
        category = await ctx.call(categorising.CATEGORISE, options=options, model=categories.model)
        if category not in categories.passing:
            return f'the run was sorted as "{category}"'
    return None


class Check(ExternalBuiltIn):
    name = CHECK
    authority = Authority.NOBODY

    def __init__(self, ledger: Ledger, project: Path) -> None:
        self._ledger, self._project = ledger, project

    async def perform(self, call: Call, check: dict[str, Any]) -> Outcome:
        gate, value = Gate.model_validate(check["gate"]), check.get("value")
        assert call.input.parent is not None
        session = call.input.parent.session
        written = await self._written(session)
        if gate.artifact is not None:
            if gate.artifact not in written:
                return Failed("it has not been written in this run", "gate")
            value = await workspace.text_of(self._ledger, session, written[gate.artifact])
        found = checks.faults(gate, value, check.get("before"), check.get("args"))
        faults = await asyncio.to_thread(list, found)
        if gate.command is not None and not faults:
            files = {
                n: await workspace.text_of(self._ledger, session, a) for n, a in written.items()
            }
            faults += await commands.faults(gate.command, gate.timeout, files, self._project)
        return Succeeded({"faults": faults, "value": value if gate.function else None})

    async def _written(self, session: str) -> dict[str, Artifact]:
        """An artifact from an earlier run must not pass for this one's work."""
        head = await self._ledger.head(SESSION, session)
        latest, run = self._ledger.folds.facet(head, WORKSPACE).latest, head.state.run
        return {name: each for name, each in latest.items() if run and each.run == run.id}
