"""Hosted agents get the same safe defaults as Wakeful's own."""

import urllib.request

import pydantic_ai as ai
import pytest
from langgraph.graph import START, MessagesState, StateGraph
from pydantic_ai.capabilities import ModelFallback, ResolveModelId
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel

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


class Provider:
    """It answers with its name, or with the HTTP status that it is given."""

    def __init__(self, name, status=None):
        self.name, self.status, self.requests = name, status, 0
        self.model = FunctionModel(self._reply, model_name=name)

    async def _reply(self, messages, info):
        self.requests += 1
        if self.status:
            raise ai.ModelHTTPError(self.status, self.name)
        return ModelResponse([TextPart(self.name)])


def running(agent):
    workflows = [pydantic_ai.as_workflow(agent, name="w")]
    return fleet(None, agents=[Agent(name="a", workflow="w")], workflows=workflows)


@pytest.mark.slow
async def test_hosted_runs_wait_out_an_outage_under_one_alert():
    provider = Provider("first", 503)
    async with running(ai.Agent(provider.model)) as f:
        for number in range(5):
            await f.send("a", "Hello.", session=str(number))
        await f.advance("90m")
        assert {run.status for run in await f.runs()} == {"parked"}
        assert len((await f.status()).alerts) == 1 and provider.requests < 50

        provider.status = None
        await f.advance("10m")
        assert [run.output for run in await f.runs()] == ["first"] * 5
        assert (await f.status()).healthy


@pytest.mark.parametrize("as_capability", [False, True])
async def test_a_hosted_agent_tries_its_own_fallback_before_it_waits(as_capability):
    first, second = Provider("first", 503), Provider("second")
    agent = ai.Agent(FallbackModel(first.model, second.model))
    if as_capability:
        by_name = ResolveModelId(lambda ctx, name: second.model if name == "second" else None)
        agent = ai.Agent(first.model, capabilities=[by_name, ModelFallback("second")])
    async with running(agent) as f:
        assert (await (await f.send("a", "Hello.")).wait()).output == "second"

        second.status = 429
        handle = await f.send("a", "Hello.")
        await f.advance("1m")
        assert (await f.get_run(handle.run)).status == "parked"
        second.status = None
        await f.advance("10m")
        assert (await f.get_run(handle.run)).output == "second"


async def test_a_person_hears_at_once_of_a_hosted_key_that_has_never_worked():
    async with running(ai.Agent(Provider("first", 401).model)) as f:
        run = await (await f.send("a", "Hello.")).wait()
    assert run.status == "failed" and "401" in run.reason
