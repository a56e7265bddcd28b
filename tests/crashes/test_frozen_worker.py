"""A process that is frozen inside a `once` call, past its lease and the call's timeout."""

import signal

import pytest

from tests.cluster.conftest import until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("end", [signal.SIGCONT, signal.SIGKILL], ids=["thaws", "dies"])
async def test_not_done_is_not_believed_until_the_frozen_process_reports_or_dies(
    database_url, troubles_on, end
):
    troubles = await troubles_on(database_url)
    frozen = troubles.work(limit=60_000)
    run = await troubles.desk.send("caller", "pay")
    await until(lambda: troubles.count("frozen"))
    troubles.work(limit=60_000, folder=troubles.new_folder())

    await until(lambda: troubles.count("looked") >= 2 or troubles.count("paid"))
    assert troubles.count("paid") == 0
    troubles.mark("released")
    frozen.popen.send_signal(end)

    assert (await troubles.run_is(run, "succeeded")).output in ("paid", None)
    assert troubles.count("paid") == 1
