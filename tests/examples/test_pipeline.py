import re
from datetime import UTC, datetime, timedelta

import pytest

from wakeful.testing import fleet

START = datetime(2030, 1, 7, 22, tzinfo=UTC)
HOURS = 27


@pytest.fixture
def project(copy_of):
    return copy_of("pipeline")


def write_log(project):
    """The n-th hour has n squared requests, so that no two hours have the same trend."""
    with (project / "access.log").open("w") as log:
        print("not a request", file=log)
        for n in range(1, HOURS + 1):
            time = f"{START + timedelta(hours=n - 1):%d/%b/%Y:%H:%M:%S %z}"
            status = 500 if n == 4 else 200
            log.write(f'192.0.2.1 - - [{time}] "GET /cart?n={n} HTTP/1.1" {status} 10\n' * n**2)


def reported(project):
    text = "".join(file.read_text() for file in sorted(project.glob("reports/*")))
    return text.split("## The hour from ")[1:]


@pytest.mark.slow
async def test_through_crashes_and_an_outage_each_hour_is_reported_once_and_in_order(project):
    write_log(project)
    async with fleet(project, now=START) as running:
        await running.advance("2h")
        async with running.crash_in("add_to_report", down_for="20h"):
            await running.advance("1h")
        async with running.crash_in("add_to_report", acted=False):
            await running.advance("1h")
        await running.advance(START + timedelta(hours=HOURS) - running.now)

        runs = await running.runs(limit=1000)
        assert len(runs) == 10 * HOURS and {run.status for run in runs} == {"succeeded"}
        assert {run.output for run in runs} == {None, "Done."}  # So only memory carried figures.

    hours = reported(project)
    assert [hour[:2] for hour in hours] == [f"{(22 + n) % 24:02}" for n in range(HOURS)]
    assert [re.search(r"traffic: (.*), most for `/cart`", hour)[1] for hour in hours] == [
        "1",
        *(f"{n**2} (+{2 * n - 1})" for n in range(2, HOURS + 1)),
    ]
    assert [n for n, hour in enumerate(hours, 1) if "Read the error log" in hour] == [4]


@pytest.mark.slow
async def test_the_sample_hours_are_reported_once_though_backfilled_twice_with_a_crash(project):
    hours = ("collector:hourly", "2025-01-06T10:00Z", "2025-01-06T12:00Z")
    async with fleet(project) as running:
        assert running.check() == []
        async with running.crash_in("add_to_report"):
            await running.triggers.backfill(*hours)
        await running.triggers.backfill(*hours)
        await running.settle()

    calm, troubled, recovered = reported(project)
    assert "- errors: 0\n" in calm and "- errors: 0 (-3)\n" in recovered
    assert "- errors: 3 (+3), most for `/checkout`" in troubled
    assert "- broken_links: 1 (+1), most for `/sale`" in troubled


@pytest.mark.slow
async def test_an_hour_that_a_failed_stage_held_back_is_reported_after_a_retry(project):
    log = (project / "access.log").rename(project / "elsewhere.log")
    async with fleet(project) as running:
        await running.advance("1h")
        [failed] = await running.runs()
        assert "access.log" in failed.reason and reported(project) == []

        log.rename(project / "access.log")
        await running.retry(failed.run)
        await running.settle()

    [quiet] = reported(project)
    assert "- traffic: 0\n" in quiet
