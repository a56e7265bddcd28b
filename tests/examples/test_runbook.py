import os
import runpy
import shutil

import pytest

from wakeful import WakefulError
from wakeful.testing import fleet

BAD, GOOD = "shop/checkout:1.42", "shop/checkout:1.41"


@pytest.fixture
def project(copy_of):
    project = copy_of("runbook")
    shutil.copy(project / "demo/env", project / ".env")
    return project


@pytest.fixture
def cluster(project, serving):
    cluster = runpy.run_path(project / "demo/cluster.py")["Cluster"](0)
    os.environ["KUBE_URL"] = serving(cluster)
    return cluster


def state(cluster):
    return cluster.spec["replicas"], cluster.spec["template"]["spec"]["containers"][0]["image"]


async def lease(running):
    await running.grant("oncall", "scale", purpose="An incident", period="1h", user="lead")


async def page(running):
    handle = await running.send("oncall", f"checkout is failing; {GOOD} was good", user="dev")
    await running.settle()
    return handle


@pytest.mark.slow
async def test_changes_are_made_once_under_a_grant_and_an_approval_and_undone_days_later(
    project, cluster
):
    async with fleet(project) as running:
        assert running.check() == []
        await lease(running)
        async with running.crash_in("scale"):
            handle = await page(running)
        await running.restart(after="20h")
        assert state(cluster) == (4, BAD)

        [approval] = await running.approvals()
        with pytest.raises(WakefulError, match="dev"):
            await running.approve(approval.id, user="dev")
        async with running.crash_in("set_image", acted=False, down_for="1h"):
            await running.approve(approval.id, user="lead")
        run = await handle.wait()
        assert (run.status, state(cluster)) == ("succeeded", (4, GOOD))

        await running.advance("2d")
        assert (await running.rollback(run.run)).runs == [run.run]
        await running.settle()
        assert state(cluster) == (2, BAD)
        made = [sent.tool for sent in running.outbox]
        assert made == ["scale", "set_image", "undo:set_image", "undo:scale"]
        assert os.environ["KUBE_TOKEN"] not in str(await running.log("oncall/@dev"))


async def test_after_its_lease_and_with_no_approval_it_changes_nothing(project, cluster):
    async with fleet(project) as running:
        await lease(running)
        await running.advance("61m")
        await page(running)
        await running.advance("2d")

        tried = {effect.tool: effect.status for effect in await running.effects()}
        assert (tried["scale"], tried["set_image"], running.outbox) == ("denied", "denied", [])
        assert state(cluster) == (2, BAD)


async def test_a_change_that_the_cluster_accepts_and_reverts_fails_the_run(project, cluster):
    answer = cluster.answer

    def with_an_autoscaler(*request):
        cluster.spec["replicas"] = 2
        return answer(*request)

    cluster.answer = with_an_autoscaler
    async with fleet(project) as running:
        await lease(running)
        run = await (await page(running)).wait()

        assert (run.code, await running.approvals()) == ("gate_failed", [])


async def test_an_undo_leaves_what_someone_else_has_changed_since(project, cluster):
    async with fleet(project) as running:
        await lease(running)
        handle = await page(running)
        cluster.spec["replicas"] = 9
        await running.rollback((await handle.wait()).run)
        await running.settle()

        assert state(cluster) == (9, BAD)
        [undoing] = await running.runs(status="failed")
        assert "out of date" in undoing.reason
