"""Hosted agents get the same safe defaults as Wakeful's own."""

import urllib.request

import pydantic_ai as ai
import pytest
from langgraph.graph import START, MessagesState, StateGraph

from tests.tools.faulty_servers import faulty  # noqa: F401
from wakeful import Agent
from wakeful.integrations import langgraph, pydantic_ai
from wakeful.testing import fleet


def hosting(act, options=None, **keys):
    """Its model calls the tool once, and again if the tool asks for a retry."""
    agent = ai.Agent("test", tools=[ai.Tool(act, name="pay")])
    workflows = [pydantic_ai.as_workflow(agent, name="w", tools={"pay": options or {}})]
    agents = [Agent(name="a", workflow="w", tools=["pay"], **keys)]
    return fleet(None, agents=agents, workflows=workflows)


@pytest.mark.parametrize("asks_for_a_retry", [False, True])
@pytest.mark.parametrize("fault", ["drop", "503", "404"])
async def test_a_pydantic_ai_tool_that_may_have_acted_is_unknown(fault, asks_for_a_retry, faulty):  # noqa: F811
    def pay() -> None:
        try:
            urllib.request.urlopen(faulty.url(fault), b"x")
        except OSError as error:
            if asks_for_a_retry:
                raise ai.ModelRetry("Try again.") from error
            raise

    async with hosting(pay) as f:
        run = await (await f.send("a", "Pay.")).wait()
    if fault == "404":
        assert run.status == "failed"
    else:
        assert (run.code, faulty.requests) == ("unknown", [fault])


@pytest.mark.parametrize(("fault", "code"), [("drop", "unknown"), ("404", "error")])
async def test_a_graphs_node_that_may_have_acted_is_unknown(fault, code, faulty):  # noqa: F811
    def pay(state):
        urllib.request.urlopen(faulty.url(fault), b"x")

    graph = StateGraph(MessagesState).add_node(pay).add_edge(START, "pay").compile()
    agents, workflows = [Agent(name="a", workflow="w")], [langgraph.as_workflow(graph, name="w")]
    async with fleet(None, agents=agents, workflows=workflows) as f:
        assert (await (await f.send("a", "Pay.")).wait()).code == code


@pytest.mark.parametrize(
    ("effect", "policy", "decision"),
    [("once", {}, "ask"), ("read", {}, "allow"), ("once", {"tainted": {"allow": "pay"}}, "allow")],
)
async def test_a_tainted_pydantic_ai_agent_is_asked_before_it_acts(effect, policy, decision):
    async with hosting(lambda: "paid", {"effect": effect}, policy=policy) as f:
        run = await (await f.send("a", "Pay.", untrusted=True)).wait()
        assert run.code == ("approval" if decision == "ask" else None)
        assert (await f.policy.explain("a", "pay", tainted=True)).decision == decision
        assert (await f.policy.test()).changed == []
