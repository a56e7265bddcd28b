"""Keeping and finding facts. Every expectation holds on both databases."""

import random

import pytest

from wakeful import Agent
from wakeful.errors import InvalidInput
from wakeful.testing import fleet


@pytest.fixture
async def memory(database_url):
    async with fleet(None, agents=[Agent(name="a")], database_url=database_url) as f:
        yield f.memory
        assert (await f.verify()).faults == ()


async def found(memory, query, scope="fleet", **options):
    return [fact.text for fact in await memory.search(query, scope=scope, **options)]


async def test_a_key_supersedes_within_its_scope_and_can_go_back_to_an_earlier_text(memory):
    await memory.add("Friday", scope="team/other", key="day")
    friday = await memory.add("Friday", scope="fleet", key="day")
    await memory.add("Monday", scope="fleet", key="day")
    assert (await found(memory, "Friday"), await found(memory, "")) == ([], ["Monday"])
    assert await found(memory, "Friday", "team/other") == ["Friday"]

    again = await memory.add("Friday", scope="fleet", key="day")
    assert again.id != friday.id
    assert await memory.get("day", scope="fleet") == again
    assert await memory.search("day", scope="fleet") == [again]
    assert await memory.get("night", scope="fleet") is None


@pytest.mark.parametrize("key", [None, "k"])
async def test_repeating_a_fact_adds_no_copy(memory, key):
    first = await memory.add("the sky is blue", scope="fleet", key=key)
    assert await memory.add("the sky is blue", scope="fleet", key=key, user="ann") == first
    assert await memory.search("sky", scope="fleet") == [first]


# Each fact, with the queries that find it and no other.
FINDS = {
    "Deploys were stopped": ["deploy", "DEPLOYING", "deployed", "deployment", "stop", "stops"],
    "Retry policies: caches, boxes": ["retries", "retried", "policy", "caching", "cache", "box"],
    "Running releases weekly": ["run", "release", "released", "week"],
    "Addresses, statuses, strings": ["address", "status", "string"],
    "Notes on documents, supplies, APIs": ["note", "noted", "documented", "supply", "api"],
    "Café in Zürich, Straße": ["cafe", "cafe\u0301", "ZURICH", "strasse", "ｃａｆｅ"],
    "Łódź og Tromsø": ["lodz", "tromso"],
    "Привет, мир": ["ПРИВЕТ"],
    "明日は東京で会議": ["東京", "会議", "東"],
    "数据库备份": ["备份", "数据库"],
    "서울에서 만나요": ["서울"],
    "नमस्ते दुनिया": ["दुनिया"],
    "ship🚀now": ["🚀", "ship"],
    "❤️love Acme™": ["❤", "love", "acme"],
    "⚠️ careful": ["⚠️"],
    "before\0after \ud800": ["before\0", "\0after"],
    "To be or not to be": ["to be or not to be", "not", "OR", "be"],
    "ops@example.com v1.2.3 1e5 0x1f": ["example.com", "v1.2.3", "1e5", "0x1f"],
    "snake_case near": ["snake", "NEAR(a b)", "case:*", '"case', "-case", "^case", "!case & (x"],
}
FINDS_NOTHING = [
    "dep",
    "*",
    '"',
    "'",
    "\0",
    "\\",
    "() | & ! <->",
    "%",
    "AND",
    "🙂",
    "1e",
    "x" * 10**6,
]


async def test_search_finds_words_in_any_script_and_reads_every_query_as_text(memory):
    for text in FINDS:
        await memory.add(text, scope="fleet")
    expected = {query: [text] for text, queries in FINDS.items() for query in queries}
    expected |= {query: [] for query in FINDS_NOTHING}

    assert {q: hits for q in expected if (hits := await found(memory, q)) != expected[q]} == {}


async def test_the_small_words_of_a_question_find_nothing_by_themselves(memory):
    for text in ("What is the time? It is the end of the day", "Backups run at night"):
        await memory.add(text, scope="fleet")

    assert await found(memory, "what is the backup schedule?") == ["Backups run at night"]


async def test_a_fact_with_more_of_the_words_comes_first(memory):
    for text in ("red fox", "red wine", "grey fox", "blue sky", "green tea", "white salt"):
        await memory.add(text, scope="fleet")

    assert await found(memory, "red fox", limit=1) == ["red fox"]
    assert sorted(await found(memory, "red fox")) == ["grey fox", "red fox", "red wine"]
    assert await found(memory, " ", limit=2) == ["white salt", "green tea"]


async def test_better_matches_in_other_scopes_take_no_place_in_the_results(memory):
    await memory.add("a long note that mentions a fox just once", scope="fleet")
    for number in range(5):
        await memory.add(f"fox {number}", scope="team/other")

    assert len(await found(memory, "fox", limit=1)) == 1
    assert "long note" in (await found(memory, "fox", limit=1))[0]


@pytest.mark.slow
async def test_the_longest_fact_in_any_script_fits_the_index_of_postgresql(postgres_url):
    chance = random.Random(1)
    text = "".join(chr(chance.randrange(0x4E00, 0x9FFF)) for _ in range(100_000))
    async with fleet(None, agents=[Agent(name="a")], database_url=postgres_url) as f:
        await f.memory.add(text, scope="fleet")
        assert await found(f.memory, text[:2]) == [text]


async def test_a_fact_or_a_limit_that_is_too_large_is_refused(memory):
    with pytest.raises(InvalidInput, match="100,000 characters"):
        await memory.add("x" * 100_001, scope="fleet")
    with pytest.raises(InvalidInput, match="from 1 to 1"):
        await found(memory, "x", limit=1001)
