import os

import pytest

from wakeful.testing import fleet


@pytest.fixture
def project(copy_of, repository):
    os.environ["REVIEW_REPO"] = str(repository.path)
    return copy_of("code-review")


def commits(repository):
    return sorted(repository.git("rev-list", "--all").decode().split())


def reviewed(project):
    return sorted(file.stem for file in project.glob("reviews/*"))


@pytest.mark.slow
async def test_over_a_week_with_crashes_and_a_force_push_each_commit_is_reviewed_once(
    project, repository
):
    repository.commit("Add a cart")
    async with fleet(project) as running:
        assert running.check() == []
        await running.advance("2d")
        assert len(await running.runs("nightly")) == 1  # The second night had nothing new.

        repository.commit("Add coupons", "Round prices")
        async with running.crash_in("save_review", down_for="30h"):
            await running.advance("1d")
        assert reviewed(project) == commits(repository)
        files = {file: file.stat().st_ino for file in project.glob("reviews/*")}

        repository.git("branch", "good")
        repository.git("update-ref", "refs/heads/main", "main~2")
        await running.advance("1d")
        repository.git("update-ref", "refs/heads/main", "good")
        repository.commit("Add gift cards")
        async with running.crash_in("save_review", acted=False):
            await running.advance("2d")

        assert reviewed(project) == commits(repository)
        assert {file: file.stat().st_ino for file in files} == files
        assert sorted(sent.arguments["commit"] for sent in running.outbox) == commits(repository)
        assert len(await running.runs("reviewer")) == 4
        assert [len(told.text.splitlines()) for told in running.delivered] == [1, 2, 1]
        assert (await running.status()).healthy

    head = repository.git("rev-parse", "HEAD").decode().strip()
    assert "Add gift cards" in (project / "reviews" / f"{head}.md").read_text()


async def test_the_next_night_makes_up_only_the_review_that_failed(project, repository):
    repository.commit("Add a cart", "Add coupons")
    unlucky, other = commits(repository)
    script = (project / "stand-in.yaml").read_text()
    failing = f"- {{when: message == '{unlucky}', error: rejected}}\n{script}"
    (project / "stand-in.yaml").write_text(failing)
    async with fleet(project) as running:
        await running.advance("1d")
        assert reviewed(project) == [other]

        (project / "stand-in.yaml").write_text(script)
        await running.advance("1d")
        assert reviewed(project) == [unlucky, other]
        assert len(await running.runs("reviewer")) == 3


async def test_a_remote_branch_is_fetched_and_its_files_can_be_read(project, repository):
    repository.commit("Start")
    repository.git("clone", ".", project / "clone")
    (repository.path / "cart.py").write_text("TOTAL = 0\n")
    repository.git("add", ".")
    repository.git("-c", "user.name=Test", "-c", "user.email=t@example.com", "commit", "-mCart")
    os.environ.update(REVIEW_REPO="clone", REVIEW_BRANCH="origin/main")
    reading = {"call": "read_file", "args": {"commit": "{{ message }}", "path": "cart.py"}}
    async with fleet(project, model=[reading, "It says {{ result }}"]) as running:
        await running.advance("1d")

    head = repository.git("rev-parse", "HEAD").decode().strip()
    assert "It says TOTAL = 0" in (project / "reviews" / f"{head}.md").read_text()
