"""Real processes that share a PostgreSQL and nothing else."""

import asyncio
import json
from collections import Counter

import psycopg
import pytest

from tests.cluster.conftest import until
from tests.cluster.copies import notes

pytestmark = pytest.mark.slow


async def ended(handles):
    return await asyncio.gather(*(handle.wait(through_parks=True) for handle in handles))


async def workers_are(desk, number):
    async def counted():
        return (await desk.status()).workers == number

    await until(counted)


async def test_workers_scale_from_zero_and_back_behind_a_front(postgres_url, depot_on):
    depot = depot_on(postgres_url)
    url = await depot.start(depot.copy("front"), "serve", "--no-work", "--port=0").served_at()
    desk = await depot.open(depot.copy("desk"), apply=False, work=False)

    async def total(query=""):
        return (await depot.get(f"{url}/v1/demand{query}")).json()["total"]

    handles = [await desk.send("holder", ""), await desk.send("trainer", "train")]
    assert (await total(), await total("?labels=&within=1m"), await total("?labels=gpu")) == (
        2,
        1,
        1,
    )
    assert 'wakeful_demand{fleet="depot"} 2.0' in (await depot.get(f"{url}/metrics")).text
    assert (await desk.status()).workers == 0

    plain = depot.start(depot.copy("plain"), "worker", "--port=0")
    probed = (await plain.line_with("serving probes at")).split()[-1]
    await until((depot.root / "held-by-plain").exists)
    answers = [await depot.get(probed + path) for path in ("/healthz", "/readyz", "/v1/status")]
    assert [answer.status_code for answer in answers] == [200, 200, 404]
    assert await total("?labels=") == 1
    looked = depot.start(depot.root / "desk", "status")
    await until(lambda: looked.popen.poll() is not None)
    status = json.loads(looked.said)
    assert (status["demand"]["held"], status["stranded"][0]["agent"]) == (1, "trainer")

    labelled = depot.start(depot.copy("labelled"), "worker", "--label", "gpu", "--until-idle")
    (depot.root / "go").touch()
    assert [run.output for run in await ended(handles)] == ["plain", "labelled"]
    await plain.stop()
    assert (await total(), labelled.popen.wait()) == (0, 0)


async def test_a_rolling_upgrade_strands_nothing_and_repeats_nothing(postgres_url, depot_on):
    depot = depot_on(postgres_url)
    server = depot.start(depot.copy("old1"), "serve", "--port=0", "--drain=100ms")
    await server.served_at()
    desk = await depot.open(depot.copy("desk"), apply=False, work=False)
    held = await desk.send("holder", "")
    await until((depot.root / "held-by-old1").exists)
    worker = depot.start(depot.copy("old2"), "worker")
    await workers_are(desk, 2)
    errands = [await desk.send("errand", f"e{n}", session=str(n)) for n in range(20)]
    await asyncio.gather(*(handle.wait() for handle in errands))

    upgraded = depot.start(depot.copy("new1", "new"), "serve", "--port=0")
    starting, quick = asyncio.create_task(upgraded.served_at()), []
    while not starting.done():
        quick.append(await desk.send("plain", f"p{len(quick)}"))
        await ended(quick[-1:])
    await starting
    await server.stop()
    await until((depot.root / "held-by-new1").exists)
    (depot.root / "go").touch()

    restarted = depot.start(depot.root / "old1", "serve", "--port=0")
    await restarted.served_at()
    assert "was not applied" in " ".join(restarted.said.split())
    for number in range(20):
        await desk.signal(f"errand/{number}", "go")
    assert {run.output for run in await ended([held, *errands])} == {"new1"}
    await worker.stop()

    done = Counter(text for text, _ in notes(depot.root))
    steps = [f"e{n}:{step}" for n in range(20) for step in ("before", "mail")]
    assert done == Counter([*steps, *(f"p{n}" for n in range(len(quick)))])
    assert (await desk.status()).healthy and (await desk.verify()).ok


async def test_everything_works_through_pgbouncer(postgres_url, pgbouncer, depot_on):
    depot = depot_on(pgbouncer.url(postgres_url))
    # All three find an empty database, and more connections than the pool has.
    workers = [depot.start(depot.copy(name), "worker") for name in ("one", "two")]
    desk = await depot.open(depot.copy("desk"), work=False)
    await workers_are(desk, 2)

    sent = 0
    while {copy for _, copy in notes(depot.root)} != {"one", "two"}:
        batch = [desk.send("plain", f"p{sent + n}", session=str(n)) for n in range(20)]
        await ended(await asyncio.gather(*batch))
        sent += 20
    asked = await desk.send("asker", "a-secret", user="ann")
    assert (await asked.wait()).code == "approval"

    pgbouncer.stop()
    pgbouncer.start()
    await desk.approve((await desk.approvals())[0].id)
    assert (await asked.wait(through_parks=True)).status == "succeeded"

    erased = await desk.erase(user="ann")
    assert "a-secret" not in str(await desk.log(asked.session)), erased
    assert len({*notes(depot.root)}) == len(notes(depot.root)) == sent + 1
    assert (await desk.verify()).ok and (await desk.rebuild()).ok
    for worker in workers:
        await worker.stop()
        assert "Traceback" not in worker.said

    # Whoever gets a server connection next finds nothing of Wakeful's in it.
    left = """SELECT current_setting('enable_seqscan'), current_setting('lock_timeout'),
        (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_listening_channels()),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')"""
    with psycopg.connect(depot.url, autocommit=True, prepare_threshold=None) as connection:
        assert {connection.execute(left).fetchone() for _ in range(6)} == {("on", "0", 0, 0, 0)}
