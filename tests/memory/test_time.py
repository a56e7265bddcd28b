"""Valid time, expiry and eviction. The clock starts on 7 January 2030."""

import pytest

from tests.memory.team import TEAM
from wakeful.errors import InvalidInput


async def test_a_fact_about_the_past_leaves_the_present_one_alone(team):
    t = await team()

    async def add(text, start=None, end=None):
        await t.memory.add(text, scope=TEAM, key="city", valid_from=start, valid_until=end)

    async def city(at=None):
        return (await t.memory.get("city", scope=TEAM, valid_at=at)).text

    await add("Berlin")
    await add("Paris", "2010-01-01", "2020-01-01")
    await add("Rome", "2020-01-01", "2025-01-01")
    await add("Lyon", "2010-01-01", "2020-01-01")
    assert [await city(at) for at in (None, "2015-01-01", "2020-01-01")] == [
        "Berlin",
        "Lyon",
        "Rome",
    ]
    assert await t.memory.conflicts() == []
    with pytest.raises(InvalidInput, match="end after it begins"):
        await add("Oslo", "2020-01-01", "2019-01-01")


async def test_future_facts_take_over_in_turn_even_if_the_runtime_was_down(team):
    t = await team()
    for price, start in (("10", None), ("30", "2030-03-01"), ("20", "2030-02-01")):
        await t.memory.add(price, scope=TEAM, key="price", valid_from=start)
    await t.memory.add("planned", scope=TEAM, key="other", valid_from="2030-02-01")
    await t.memory.add("meanwhile", scope=TEAM, key="other")
    await t.fleet.advance("1d")
    assert await t.visible() == ["10", "meanwhile"]

    await t.fleet.restart(after="90d")
    assert await t.history("price") == [("10", "superseded"), ("30", "live"), ("20", "superseded")]
    assert await t.history("other") == [("planned", "disputed"), ("meanwhile", "disputed")]


async def test_a_fact_expires_by_its_own_time_or_its_scopes_and_so_leaves_its_dispute(team):
    t = await team(rules={"team/*": {"expire_after": "10d"}})
    start = t.fleet.now
    await t.memory.add("kept", scope=TEAM, key="k")
    await t.memory.add("brief", scope=TEAM, key="k", expires="1d", user="bob")
    await t.fleet.restart(after="1d")
    assert await t.history("k") == [("kept", "live"), ("brief", "expired")]

    await t.fleet.advance("9d")
    assert await t.visible() == []
    assert await t.visible(as_of=start) == ["brief", "kept"]
    assert (await t.memory.add("new", scope=TEAM, key="k", user="bob")).status == "live"


async def test_a_full_scope_evicts_the_expired_then_the_least_trusted_then_the_oldest(team):
    t = await team(rules={TEAM: {"max_facts": 4}})
    await t.memory.add("procedure", scope=TEAM, kind="procedural", user="bob")
    await t.memory.add("oldest", scope=TEAM)
    await t.memory.add("weak", scope=TEAM, user="bob")
    await t.memory.add("expired", scope=TEAM, expires="1h")
    await t.fleet.restart(after="1h")

    left = []
    for text in "123":
        await t.memory.add(text, scope=TEAM)
        await t.fleet.settle()
        left.append(" ".join(await t.visible()))
    assert left == ["1 oldest procedure weak", "1 2 oldest procedure", "1 2 3 procedure"]
