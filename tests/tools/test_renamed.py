"""`@tool(renamed_from=)`: what the old name had goes with the tool."""

import json

import pytest

from wakeful import Agent, InvalidInput, ProjectError, Runtime, tool
from wakeful.testing import fleet

TOOLS = """
from wakeful import Done, OutcomeUnknown, StepFailed, ToolContext, tool, workflow

def take_back(call: ToolContext, order: str) -> None:
    (call.folder / "undone.txt").write_text(order)

def look(call: ToolContext) -> Done | None:
    return Done("found") if (call.folder / "found.txt").exists() else None

@tool({options}, undo=take_back, renamed_from={earlier})
def {name}(call: ToolContext, order: str) -> str:
    if order == "lost":
        raise OutcomeUnknown
    if (call.folder / "broken.txt").exists():
        raise ValueError("broken")
    return "{name} " + order

@workflow
async def orders(ctx, message: list) -> list:
    return [
        await ctx.sleep("1d") if order == "wait" else await ctx.call({name}, order)
        for order in message
    ]
"""


@pytest.fixture
def name_it(tmp_path):
    def write(name, *earlier, options='unique="order", reconcile=look', **keys):
        for folder in ("tools", "agents"):
            (tmp_path / folder).mkdir(exist_ok=True)
        text = TOOLS.format(name=name, earlier=earlier, options=options)
        (tmp_path / "tools/shop.py").write_text(text)
        keys = {"tools": [name], **({} if "model" in keys else {"workflow": "orders"}), **keys}
        (tmp_path / "agents/a.md").write_text(f"---\n{json.dumps(keys)}\n---\n")

    return write


async def start(f, *orders, **options):
    return await (await f.send("a", list(orders), **options)).wait()


async def ended(f, run):
    await f.settle()
    run = await f.get_run(run.run)
    return run.output if run.status == "succeeded" else run.reason


async def test_unique_values_hold_through_two_renames(name_it, tmp_path, database_url):
    name_it("pay")
    async with fleet(tmp_path, database_url=database_url) as f:
        await start(f, "1")
        name_it("settle", "pay")
        await f.restart()
        assert (await start(f, "1", "2")).output == ["pay 1", "settle 2"]
        name_it("remit", "settle", "pay")
        await f.restart()
        assert (await start(f, "1", "2", "3")).output == ["pay 1", "settle 2", "remit 3"]
        assert (len(f.outbox), (await f.verify()).ok) == (3, True)


async def test_a_parked_workflow_repeats_no_step_and_goes_on(name_it, tmp_path, database_url):
    name_it("pay", options='effect="once"')
    async with fleet(tmp_path, database_url=database_url) as f:
        run = await start(f, "1", "wait", "2", "wait", "3")
        name_it("settle", "pay", options='effect="once"')
        await f.restart(after="1d")
        await f.settle()
        await f.restart(after="1d")
        assert await ended(f, run) == ["pay 1", None, "settle 2", None, "settle 3"]
        assert len(f.outbox) == 3


async def test_a_retried_step_keeps_its_idempotency_key(name_it, tmp_path):
    name_it("pay", options='effect="idempotent"')
    (tmp_path / "broken.txt").touch()
    async with fleet(tmp_path) as f:
        run = await start(f, "1")
        (tmp_path / "broken.txt").unlink()
        name_it("settle", "pay", options='effect="idempotent"')
        await f.restart()
        await f.retry(run.run)
        assert await ended(f, run) == ["settle 1"]
        first, second = f.outbox
        assert first.idempotency_key == second.idempotency_key


@pytest.mark.parametrize("keys", [{}, {"model": "script:steps.yaml"}])
async def test_a_call_that_waits_for_approval_is_made_by_the_renamed_tool(keys, name_it, tmp_path):
    (tmp_path / "steps.yaml").write_text('[{call: pay, args: {order: "1"}}, "{{ result }}"]')
    name_it("pay", policy={"ask": ["pay"]}, **keys)
    async with fleet(tmp_path) as f:
        run = await start(f, "1")
        name_it("settle", "pay", policy={"ask": ["settle"]}, **keys)
        assert "denied" not in str(await f.apply(plan=True))
        await f.restart()
        await f.approve((await f.approvals())[0].id, edit={"order": "2"})
        assert "settle 2" in str(await ended(f, run))


async def test_a_rule_on_the_new_name_holds_a_run_that_knows_the_old_one(name_it, tmp_path):
    steps = '[{call: sleep, args: {duration: 1h}}, {call: pay, args: {order: "1"}}, Done.]'
    (tmp_path / "steps.yaml").write_text(steps)
    name_it("pay", model="script:steps.yaml", tools=["pay", "sleep"])
    async with fleet(tmp_path) as f:
        await start(f)
        keys = {"tools": ["settle", "sleep"], "policy": {"ask": ["settle"]}}
        name_it("settle", "pay", model="script:steps.yaml", **keys)
        await f.restart(after="1h")
        await f.settle()
        assert (len(await f.approvals()), f.outbox) == (1, [])


async def test_an_unknown_call_holds_its_value_and_can_be_made_again(name_it, tmp_path):
    name_it("pay")
    async with fleet(tmp_path) as f:
        run = await start(f, "lost")
        name_it("settle", "pay")
        await f.restart()
        assert (await start(f, "lost", session="other")).code == "duplicate"
        (tmp_path / "found.txt").touch()
        await f.resolve((await f.effects(unknown=True))[0].id, done=False)
        assert await ended(f, run) == ["found"]
        assert (await start(f, "lost", session="other")).output == ["found"]


async def test_a_grant_and_an_undo_follow_the_tool(name_it, tmp_path):
    name_it("pay", policy={"granted": ["pay"]})
    async with fleet(tmp_path) as f:
        await f.grant("a", "pay", purpose="returns")
        run = await start(f, "1")
        name_it("settle", "pay", policy={"granted": ["settle"]})
        await f.restart()
        assert (await start(f, "2", session="other")).output == ["settle 2"]
        assert (await f.policy.test()).changed == []
        assert (await f.policy.learn("a")).tools == ["settle"]

        await f.rollback(run.run)
        await f.settle()
        assert (tmp_path / "undone.txt").read_text() == "1"
        assert (await start(f, "1")).output == ["settle 1"]


@pytest.mark.parametrize("earlier", [7, "two words", "pay", [None]])
def test_an_earlier_name_must_be_another_name(earlier):
    with pytest.raises(InvalidInput, match="renamed_from= takes"):
        tool(name="pay", renamed_from=earlier)(lambda: None)


@pytest.mark.parametrize(
    ("earlier", "cause"),
    [("refund", "still the name of another"), ("shell", "built-in"), ("old", "earlier name of")],
)
def test_an_earlier_name_that_is_in_use_is_refused(earlier, cause):
    tools = [
        tool(name="refund", renamed_from="old")(lambda: None),
        tool(name="pay", renamed_from=earlier)(lambda: None),
    ]
    with pytest.raises(ProjectError, match=cause):
        Runtime(None, agents=[Agent(name="a")], tools=tools, database_url="sqlite://").check()
