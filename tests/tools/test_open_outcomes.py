"""A tool whose own client gives up may have acted, so its call is not made again blindly."""

import urllib.request

import pytest

from tests.tools.faulty_servers import AMPLE, PATIENCE
from wakeful import Agent, Context, Done, StepFailed, ToolContext, tool, workflow
from wakeful.testing import fleet


def post(url):
    urllib.request.urlopen(url, b"x", PATIENCE if url.endswith("hang") else AMPLE).close()


@workflow
async def call(ctx: Context, message: list) -> object:
    try:
        return await ctx.call(message[0], **message[1])
    except StepFailed as error:
        return [error.code, str(error)]


def calling(*tools, project=None, database_url=None, **keys):
    keys = {"tools": [each.name for each in tools]} | keys
    agents = [Agent(name="a", workflow="call", **keys)]
    return fleet(project, agents=agents, tools=tools, workflows=[call], database_url=database_url)


async def start(f, name, session="main", **arguments):
    return await (await f.send("a", [name, arguments], session=session)).wait()


@pytest.mark.parametrize("fault", ["hang", "drop", "503"])
async def test_a_review_that_may_be_posted_is_not_posted_again(fault, faulty, database_url):
    @tool(unique="commit", retries=3)
    def post_review(commit: str) -> None:
        post(faulty.url(fault))

    step = {"call": "post_review", "args": {"commit": "abc"}}
    options = {"tools": [post_review], "model": [step, step, "{{ result }}"]}
    agents = [Agent(name="a", tools=["post_review"])]
    async with fleet(None, agents=agents, database_url=database_url, **options) as f:
        first = await (await f.send("a", "Review abc.")).wait()
        await f.advance("1h")
        second = await (await f.send("a", "Review abc.", session="other")).wait()

        assert (first.code, second.status) == ("unknown", "succeeded")
        assert "may have done it" in second.output
        assert (len(f.outbox), (await f.status()).healthy) == (1, False)

        await f.resolve((await f.effects(unknown=True))[0].id, done=True, result="posted")
        await f.settle()
        assert ((await f.get_run(first.run)).status, len(f.outbox)) == ("succeeded", 1)


@pytest.mark.parametrize("fault", ["404", "refused"])
async def test_a_plain_failure_is_retried_and_frees_its_unique_value(fault, faulty):
    faults = [fault, fault, "200"]

    @tool(unique="commit", retries=1)
    def post_review(commit: str) -> str:
        post(faulty.url(faults.pop(0)))
        return "posted"

    async with calling(post_review) as f:
        first = await start(f, "post_review", commit="abc")
        await f.advance("1m")
        assert (await f.get_run(first.run)).output[0] == "error"
        assert (await start(f, "post_review", commit="abc")).output == "posted"


@pytest.mark.parametrize(
    ("effect", "faults", "code", "is_told"),
    [
        ("idempotent", ["404", "drop"], "unknown", True),
        ("idempotent", ["drop", "refused"], "unknown", True),
        ("idempotent", ["404", "refused"], "error", False),
        ("read", ["drop", "drop"], "error", False),
    ],
)
async def test_a_repeatable_call_uses_its_retries_and_tells_if_any_attempt_may_have_acted(
    effect, faults, code, is_told, faulty
):
    left = iter(faults)

    @tool(effect=effect, retries=1)
    def save() -> None:
        post(faulty.url(next(left)))

    async with calling(save) as f:
        run = await start(f, "save")
        await f.advance("1m")
        found, reason = (await f.get_run(run.run)).output
    assert (found, "may have taken effect" in reason) == (code, is_told)


def payments(faulty, *faults):
    """A tool whose requests meet these faults in turn, and the list that its reconcile reads."""
    left, landed = iter(faults), []

    @tool(timeout="10m", reconcile=lambda: Done("found") if landed else False)
    def pay() -> str:
        post(faulty.url(next(left)))
        return "paid"

    return pay, landed


@pytest.mark.parametrize("fault", ["hang", "504"])
async def test_reconcile_finds_a_request_that_lands_after_its_client_gave_up(
    fault, faulty, database_url
):
    pay, landed = payments(faulty, fault)
    async with calling(pay, database_url=database_url) as f:
        run = await start(f, "pay")
        await f.advance("1m")
        await f.restart()
        landed.append("payment")
        await f.advance("2m")
        assert ((await f.get_run(run.run)).output, len(f.outbox)) == ("found", 1)
        assert (await f.verify()).ok


async def test_an_unanswered_request_is_sent_again_only_after_the_tools_timeout(faulty):
    async with calling(payments(faulty, "drop", "200")[0]) as f:
        run = await start(f, "pay")
        await f.advance("10m")
        assert len(f.outbox) == 1
        await f.advance("10s")
        assert ((await f.get_run(run.run)).output, len(f.outbox)) == ("paid", 2)


async def test_reconcile_is_believed_at_once_if_the_server_itself_answered(faulty):
    async with calling(payments(faulty, "500", "200")[0]) as f:
        run = await start(f, "pay")
        await f.settle()
        assert (await f.get_run(run.run)).output == "paid"


@pytest.mark.parametrize(("fault", "unknown"), [("drop", ["undo:book"]), ("404", [])])
async def test_an_undo_that_may_have_happened_is_unknown_too(fault, unknown, faulty):
    @tool(undo=lambda: post(faulty.url(fault)))
    def book() -> None:
        pass

    async with calling(book) as f:
        await f.rollback((await start(f, "book")).run)
        await f.settle()
        assert [each.tool for each in await f.effects(unknown=True)] == unknown


async def test_a_credential_that_cannot_be_read_is_a_plain_failure(tmp_path):
    (tmp_path / "wakeful.yaml").write_text("credentials: {key: {command: 'kill -9 $$'}}")

    @tool
    def pay(call: ToolContext) -> None:
        call.credential("key")

    async with calling(pay, project=tmp_path, credentials=["key"]) as f:
        assert (await start(f, "pay")).output[0] == "error"


@pytest.mark.parametrize(
    ("method", "status", "code"),
    [("POST", 503, "unknown"), ("POST", 404, None), ("GET", 503, None)],
)
async def test_the_http_tool_takes_a_5xx_to_a_write_as_unknown(method, status, code, faulty):
    sandbox = {"network": [f"127.0.0.1:{faulty.server_port}"]}
    async with calling(tools=["http"], sandbox=sandbox) as f:
        run = await start(f, "http", url=faulty.url(status), method=method)
        await f.advance("1h")
        assert ((await f.get_run(run.run)).code, len(faulty.requests)) == (code, 1)
