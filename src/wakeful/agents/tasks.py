"""Work that the runtime does in an agent's name. Each task is a workflow, so it uses the door."""

from collections.abc import Callable
from typing import Any, NamedTuple

from wakeful.agents.context import Context
from wakeful.agents.definition import Agent
from wakeful.agents.workflow import Workflow, workflow
from wakeful.triggers import probes


class Task(NamedTuple):
    workflow: Workflow[..., Any]
    # The tools that it may call, in place of the agent's own.
    tools: Callable[[Agent], list[str]]


@workflow
async def check_condition(ctx: Context, call: dict[str, Any]) -> Any:
    return await ctx.call(call["tool"], **call["args"])


def _condition_tools(agent: Agent) -> list[str]:
    return [trigger.when.tool for trigger in agent.triggers if trigger.when]


TASKS = {probes.TASK: Task(check_condition, _condition_tools)}
