"""What a run writes after reading a user's scope stays with that scope's readers."""

import pytest

from tests.memory.team import TEAM, agent, call, recall, remember
from wakeful import Agent, workflow
from wakeful.testing import fleet

OWN, TUTOR = "user/{{ user }}", "agent/tutor/{{ user }}"
LISTS = {"read": [TEAM, OWN], "write": [TEAM]}
SECRET = "Ann has diabetes"


async def with_secrets(team, *agents, rules=None):
    t = await team(*(agents or [agent("a", LISTS)]), rules=rules)
    await t.memory.add(SECRET, scope="user/ann", key="dx")
    await t.memory.add("Bob has gout", scope="user/bob", key="dx")
    return t


async def needs(runtime):
    return {f.text: f.needs for f in await runtime.memory.search("", scope=TEAM, limit=100)}


async def shared(t, user, name="a"):
    return await t.visible(name, user=user, scope=TEAM)


@workflow
async def copy(ctx, message):
    read = await ctx.memory.get("dx")
    put = await ctx.memory.put(read.text.upper(), key="note")
    again = await ctx.memory.get("note")
    return [read.id, put.needs, put.sources, again.needs, again.sources]


async def test_a_workflows_copy_needs_the_users_scope_and_says_so(database_url):
    copier = Agent(name="a", workflow="copy", memory=LISTS)
    async with fleet(None, agents=[copier], workflows=[copy], database_url=database_url) as f:
        await f.memory.add(SECRET, scope="user/ann", key="dx")
        handle = await f.send("a", "go", user="ann")
        await f.settle()
        read, put_needs, sources, got_needs, got_sources = (await f.get_run(handle.run)).output
        assert put_needs == got_needs == ["user/ann"]
        assert sources == got_sources and sources[0].startswith("fx-") and sources[1:] == [read]
        for user, count in (("ann", 1), ("bob", 0), (None, 0)):
            view = await f.memory.seen_by("a", user=user)
            assert len(await view.search("diabetes", scope=TEAM)) == count
        assert (await f.verify()).ok


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({}, ("user/ann",)),
        ({"user/*": {"max_facts": 50}, "*": {"conflicts": "latest"}}, ("user/ann",)),
        ({TEAM: {"confine": False}}, ("user/ann",)),
        ({"user/*": {"confine": False}, "user/ann": {"max_facts": 50}}, ("user/ann",)),
        ({"user/*": {"confine": False}}, ()),
    ],
)
async def test_only_the_scopes_own_confine_false_lifts_the_need(team, rules, expected):
    t = await with_secrets(team, rules=rules)
    await t.run("a", recall("dx"), remember("copy"), user="ann")
    assert await needs(t) == {"copy": expected}


async def test_a_confined_write_still_needs_the_scope_once_it_is_released(team):
    t = await with_secrets(team, rules={"user/*": {"confine": True}})
    await t.run("a", recall("dx"), remember("copy"), user="ann")
    await t.memory.release((await t.memory.quarantined())[0].id)
    assert (await shared(t, "ann"), await shared(t, "bob")) == (["copy"], [])


@pytest.mark.parametrize(
    "reading", [{"auto_load": True}, {"blocks": {"dx": {"scope": OWN}}}], ids=["load", "block"]
)
async def test_what_is_loaded_unasked_counts_as_read(team, reading):
    t = await with_secrets(team, agent("a", LISTS | reading))
    await t.memory.add(SECRET, scope="user/ann", key="block:dx")
    job = await t.run("a", remember("copy"), user="ann", message="diabetes")
    assert await needs(t) == {"copy": ("user/ann",)}
    assert "only for readers who also have user/ann" in job.shown


async def test_an_earlier_turn_counts_only_for_the_user_who_is_shown_it(team):
    t = await with_secrets(team)
    await t.run("a", remember("before"), recall("dx"), user="ann")
    await t.run("a", remember("later"), user="ann")
    await t.run("a", remember("by bob"), user="bob")
    assert await needs(t) == {"before": (), "later": ("user/ann",), "by bob": ()}


async def test_the_need_passes_down_to_a_child_and_up_to_a_parent(team):
    agents = agent("a", LISTS, delegates=["b", "c"]), agent("b"), agent("c", LISTS)
    t = await with_secrets(team, *agents)
    await t.run("a/one", recall("dx"), t.hand_over("b", t.job(remember("down"))), user="ann")
    await t.run("a/two", t.hand_over("c", t.job(recall("dx"))), remember("up"), user="ann")
    assert await needs(t) == {"down": ("user/ann",), "up": ("user/ann",)}


async def test_the_need_passes_through_copies_episodes_and_sharing(team):
    t = await with_secrets(team, agent("a", LISTS), agent("saver", LISTS | {"auto_save": True}))
    await t.run("a/one", recall("dx"), remember("first", "note"), user="ann")
    await t.run("a/two", recall("note"), remember("second"), user="ann")
    await t.run("saver", "Booked a clinic.", user="ann")
    await t.run("a/three", recall(query="clinic"), remember("third"), user="ann")
    found = await needs(t)
    assert (found["second"], found["third"]) == (("user/ann",), ("@ann",))
    assert await shared(t, "bob") == []
    note = await t.memory.get("note", scope=TEAM)
    assert (await t.memory.share(note.id, to="fleet")).needs == ("user/ann",)


async def test_a_templated_scope_is_a_users_even_for_an_agent_that_names_it_in_full(team):
    tutor = agent("tutor", {"read": [TEAM, TUTOR], "write": [TEAM]})
    head = agent("head", {"read": [TEAM, "agent/tutor/ann", "agent/tutor"], "write": [TEAM]})
    t = await team(tutor, head)
    await t.memory.add("Ann failed", scope="agent/tutor/ann", key="mark")
    await t.memory.add("Be kind", scope="agent/tutor", key="style")
    await t.run("tutor", recall("mark"), remember("by tutor"), user="ann")
    await t.run("head", recall("style"), remember("open"), recall("mark"), remember("by head"))
    own = ("agent/tutor/ann",)
    assert await needs(t) == {"by tutor": own, "open": (), "by head": own}

    t.set_rules({"agent/tutor/*": {"confine": False}})
    await t.fleet.restart()
    await t.run("tutor", remember("freed"), user="ann")
    assert (await needs(t))["freed"] == ()


async def test_a_template_over_a_whole_family_makes_only_that_users_scope_theirs(team):
    t = await team(agent("a", {"read": [TEAM, "team/{{ user }}"], "write": [TEAM]}))
    await t.memory.add("open", scope=TEAM, key="one")
    await t.memory.add("own", scope="team/ann", key="two")
    await t.run("a", recall("one"), remember("first"), recall("two"), remember("next"), user="ann")
    assert await needs(t) == {"open": (), "first": (), "next": ("team/ann",)}


@workflow
async def tell(ctx, message):
    text = (await ctx.memory.get("dx", scope="user/ann")).text
    await ctx.call("publish_event", topic="news", data=text)
    return text


@workflow
async def note(ctx, message):
    await ctx.memory.put("heard")
    await ctx.memory.put("kept", scope="session")


@workflow
async def relay(ctx, message):
    await ctx.call("publish_event", topic="relayed", data=ctx.event)


@pytest.mark.parametrize(
    "trigger",
    [
        {"event": "news"},
        {"event": "relayed"},
        {"event": "run/teller"},
        {"event": "memory/user/ann"},
        {"after": ["teller"]},
    ],
    ids=str,
)
async def test_the_need_passes_to_the_runs_that_an_event_or_output_starts(trigger):
    reads = {"read": ["user/ann"]}
    hears = reads if "memory" in str(trigger) else {}
    nightly, news = {"name": "t", "cron": "0 1 * * *"}, {"name": "t", "event": "news"}
    trigger, publishes = trigger | {"name": "t"}, {"tools": ["publish_event"]}
    agents = [
        Agent(name="teller", workflow="tell", memory=reads, triggers=[nightly], **publishes),
        Agent(name="relay", workflow="relay", triggers=[news], **publishes),
        Agent(name="noter", workflow="note", memory={"write": [TEAM]} | hears, triggers=[trigger]),
    ]
    async with fleet(None, agents=agents, workflows=[tell, note, relay]) as f:
        await f.memory.add(SECRET, scope="user/ann", key="dx")
        await f.advance("2h")
        written = [fact for fact in await f.memory.search("") if fact.author == "noter"]
        assert {f.text: f.needs for f in written} == dict.fromkeys(("heard", "kept"), ("user/ann",))


async def test_the_need_passes_to_a_wakeup_that_starts_afresh(team):
    keys = {"tools": ["schedule_wakeup"], "context": {"history": "run"}}
    t = await with_secrets(team, agent("a", LISTS, **keys))
    await t.run(
        "a", recall("dx"), call("schedule_wakeup", message="No sugar", after="1h"), user="ann"
    )
    t.job(remember("copy"), message="*")
    await t.fleet.advance("2h")
    assert await needs(t) == {"copy": ("user/ann",)}


async def test_the_need_and_a_taint_pass_to_a_run_that_lists_the_wakeup(team):
    keys = {"tools": ["browse", "schedule_wakeup", "list_wakeups"], "context": {"history": "run"}}
    t = await with_secrets(team, agent("a", LISTS, **keys))
    remind = call("schedule_wakeup", message="No sugar", after="30d")
    await t.run("a", recall("dx"), call("browse"), remind, user="ann")
    await t.run("a", remember("before"), call("list_wakeups"), remember("after"), user="ann")
    found = {f.text: (f.needs, f.tainted) for f in await t.memory.search("", scope=TEAM)}
    assert found == {"before": ((), False), "after": (("user/ann",), True)}


async def test_the_need_passes_through_a_search_that_finds_only_a_retelling(team):
    keys = {"context": {"history": "run"}, "triggers": [{"name": "t", "event": "news"}]}
    t = await with_secrets(team, agent("a", LISTS), agent("b", **keys))
    t.job("Noted: diabetes.", message="*")
    await t.run("a", recall("dx"), call("publish_event", topic="news", data=SECRET), user="ann")
    await t.run("b/@ann", call("search_history", query="diabetes"), "No sugar.", user="ann")
    await t.run("b/@ann", call("search_history", query="sugar"), remember("copy"), user="ann")
    assert await needs(t) == {"copy": ("user/ann",)}


async def test_each_user_has_their_own_version_of_a_key(team):
    t = await with_secrets(team)
    await t.run("a/all", remember("for all", "plan"))
    for user, text in (("ann", "old"), ("bob", "same"), ("ann", "same"), ("bob", "bob's")):
        job = await t.run(
            f"a/{user}", recall("dx"), recall("plan"), remember(text, "plan"), user=user
        )
        assert (job.results[-1]["user"], job.results[-1].get("status")) == (user, None)

    seen = [await shared(t, user) for user in ("ann", "bob", "cy")]
    assert seen == [["same"], ["bob's"], ["for all"]]
    assert (await t.memory.get("plan", scope=TEAM)).text == "for all"
    assert await t.memory.conflicts() == []

    await t.run("a/cy", remember("by cy", "plan"), user="cy")
    assert (await (await t.memory.seen_by("a", user="ann")).get("plan", scope=TEAM)).text == "same"
    await t.memory.add("corrected", scope=TEAM, key="plan")
    assert await shared(t, "ann") == await shared(t, "cy") == ["corrected"]


async def test_a_user_can_set_a_key_back_to_a_version_that_is_hidden_from_them(team):
    t = await with_secrets(team)
    await t.run("a/all", remember("eu", "region"))
    await t.run("a/one", recall("region"), recall("dx"), remember("us", "region"), user="ann")
    await t.run("a/one", remember("eu", "region"), user="ann")
    assert await shared(t, "ann") == ["eu"]

    await t.run("a/all", remember("ap", "region"))
    await t.run("a/two", recall("dx"), remember("eu", "region"), user="ann")
    assert (await shared(t, "ann"), await shared(t, "bob")) == (["eu"], ["ap"])


async def test_what_draws_on_one_user_replaces_nothing_in_anothers_scope(team):
    head = agent("head", {"read": ["user/bob"], "write": ["user/ann"]})
    t = await with_secrets(team, agent("a", LISTS), head)
    await t.run("head", recall("dx"), remember("Like Bob", "dx"))
    assert await t.visible(user="ann") == [SECRET]


async def test_a_users_own_session_keeps_one_version_of_a_key(team):
    t = await with_secrets(team)
    first, second = (remember(text, "plan", scope="session") for text in ("first", "second"))
    await t.run("a/@ann", first, recall("dx"), second, user="ann")
    history = await t.history("plan", "session/a/@ann")
    assert history == [("first", "superseded"), ("second", "live")]


async def test_a_person_corrects_a_users_version_by_naming_it(team):
    t = await with_secrets(team)
    await t.run("a", recall("dx"), remember("wrong", "plan"), user="ann")
    wrong = await t.memory.get("plan", scope=TEAM)
    await t.memory.add("right", scope=TEAM, key="plan", based_on=wrong.id)
    assert (await shared(t, "ann"), await shared(t, "bob")) == (["right"], [])


async def test_a_shared_block_that_one_user_edits_stays_as_it_was_for_the_others(team):
    lists = LISTS | {"blocks": {"notes": {"scope": TEAM, "writable": True}}}
    t = await with_secrets(team, agent("a", lists))
    await t.run("a/all", call("edit_block", name="notes", text="Be brief"))
    await t.run(
        "a/one", recall("dx"), call("edit_block", name="notes", text="No sugar"), user="ann"
    )
    ann, bob = await t.run("a/two", user="ann"), await t.run("a/three", user="bob")
    assert "No sugar" in ann.shown and "Be brief" not in ann.shown
    assert "Be brief" in bob.shown and "No sugar" not in bob.shown


async def test_a_users_fact_cannot_be_flagged_against_everyones(team):
    t = await with_secrets(team, agent("a", LISTS, tools=["flag_conflict"]))
    open_ = await t.memory.add("Cake for all", scope=TEAM)
    await t.run("a", recall("dx"), remember("No cake", "diet"), user="ann")
    own = await t.memory.get("diet", scope=TEAM)
    flag = call("flag_conflict", one=open_.id, other=own.id, reason="sugar")
    job = await t.run("a", recall(query="cake"), flag, user="ann")
    assert "different users" in job.shown and await t.memory.conflicts() == []


async def test_erasing_a_user_reaches_their_templated_scopes(team):
    t = await team(agent("tutor", {"read": [TUTOR]}))
    for user in ("ann", "bob"):
        await t.memory.add(f"{user} failed", scope=f"agent/tutor/{user}")
    await t.fleet.erase(user="ann")
    assert [fact.text for fact in await t.memory.search("")] == ["bob failed"]


async def test_an_import_keeps_users_versions_apart_where_no_agent_has_their_scopes(team, tmp_path):
    t = await team()
    rows = [f"{user}'s,plan,{user},agent/tutor/{user}" for user in ("ann", "bob")]
    (file := tmp_path / "facts.csv").write_text("\n".join(["text,key,user,needs", *rows]))
    await t.memory.import_file(file, scope=TEAM)
    assert await t.history("plan") == [("ann's", "live"), ("bob's", "live")]


@workflow
async def keep_or_copy(ctx, message):
    if ctx.event:
        await ctx.artifacts.write("news", ctx.event)
    else:
        await ctx.memory.put(await ctx.artifacts.read("news"))


async def test_the_need_passes_through_an_artifact_to_a_later_run():
    hears = {"triggers": [{"name": "t", "event": "news", "session": "main"}]}
    agents = [
        Agent(name="teller", workflow="tell", memory={"read": [OWN]}, tools=["publish_event"]),
        Agent(name="keeper", workflow="keep_or_copy", memory={"write": [TEAM]}, **hears),
    ]
    async with fleet(None, agents=agents, workflows=[tell, keep_or_copy]) as f:
        await f.memory.add(SECRET, scope="user/ann", key="dx")
        await f.send("teller", "go", user="ann")
        await f.settle()
        [heard] = await f.runs("keeper")
        await f.send("keeper", "copy", session=heard.session.partition("/")[2], user=heard.user)
        await f.settle()
        assert await needs(f) == {SECRET: ("user/ann",)}


async def test_a_view_for_a_user_is_of_that_users_own_session(team):
    t = await team()
    await t.run("a/@ann", remember("in her session", scope="session"), user="ann")
    assert await t.visible(user="ann", session=None) == ["in her session"]
