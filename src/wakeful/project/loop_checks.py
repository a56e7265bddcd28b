"""Checks on a model agent's gates, and that its fixed text leaves room in its window."""

from collections.abc import Iterator

from wakeful.agents.definition import Agent
from wakeful.agents.window.offer import instructions_of
from wakeful.errors import Problem
from wakeful.names import unknown
from wakeful.project.code import Code
from wakeful.project.origin import Origin
from wakeful.tokens import estimate


def check_loop(agent: Agent, origin: Origin, code: Code) -> Iterator[Problem]:
    if agent.workflow is not None:
        return
    for section, text in instructions_of(agent).items():
        size, budget = estimate(text), agent.context.budget(section)
        if section == "blocks":
            size += sum(b.max_tokens for b in agent.memory.blocks.values() if b.stored_in)
        if size > budget:
            message = (
                f'"{section}" needs about {size:,} tokens and its budget is {budget:,}; '
                'shorten it, or raise "max_tokens" or its entry under "sections"'
            )
            yield origin.problem(message, "context")
    if not code.problems:
        yield from _gate_tools(agent, origin, code)


def _gate_tools(agent: Agent, origin: Origin, code: Code) -> Iterator[Problem]:
    for gated in agent.after_call.keys() - {*agent.tools, "write_artifact", "delegate"}:
        yield origin.problem(unknown("tool", gated, agent.tools), "after_call", gated)
    for path, gate in agent.gates():
        for key, name in (("tool", gate.tool), ("function", gate.function)):
            if name is None:
                continue
            if (tool := code.tools.get(name)) is None:
                yield origin.problem(unknown("tool", name, code.tools), *path, key)
            elif tool.effect != "read":
                message = f'a gate may only read, and "{name}" is not @tool(effect="read")'
                yield origin.problem(message, *path, key)
            elif key == "function" and not tool.arguments.names:
                yield origin.problem(f'"{name}" must take the value to check', *path, key)
