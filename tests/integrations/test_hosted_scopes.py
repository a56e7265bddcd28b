"""What a hosted agent was told of a user's scope stays with its history."""

import pydantic_ai as ai
import pytest
from langgraph.graph import START, MessagesState, StateGraph

from wakeful import Agent, testing, workflow
from wakeful.integrations import langgraph, pydantic_ai


@workflow
async def tell(ctx, message):
    return (await ctx.memory.get("dx")).text


@workflow
async def note(ctx, message):
    return (await ctx.memory.put(ctx.run_id)).needs


def an_agent():
    return pydantic_ai.as_workflow(ai.Agent("test"), name="hosted", history=True)


def a_graph():
    graph = StateGraph(MessagesState).add_node("say", lambda _: {"messages": [("ai", "Heard.")]})
    return langgraph.as_workflow(graph.add_edge(START, "say").compile(), name="hosted")


@pytest.mark.parametrize("hosted", [an_agent, a_graph])
async def test_a_later_run_that_sees_the_history_passes_the_need_on(hosted):
    agents = [
        Agent(name="teller", workflow="tell", memory={"read": ["user/{{ user }}"]}),
        Agent(
            name="guest",
            workflow="hosted",
            triggers=[{"name": "t", "event": "run/teller", "session": "main"}],
        ),
        Agent(
            name="noter",
            workflow="note",
            memory={"write": ["team/t"]},
            triggers=[{"name": "t", "event": "run/guest"}],
        ),
    ]
    async with testing.fleet(None, agents=agents, workflows=[tell, hosted(), note]) as fleet:
        await fleet.memory.add("Ann has diabetes", scope="user/ann", key="dx")
        await fleet.send("teller", "go", user="ann")
        await fleet.settle()
        for _ in range(2):
            await fleet.send("guest", "What did you hear?")
            await fleet.settle()
        assert [run.output for run in await fleet.runs("noter")] == [["user/ann"]] * 3
