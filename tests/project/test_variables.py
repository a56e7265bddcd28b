"""One project's `.env` never stands in for another's."""

import os

import pytest

from wakeful import ProjectError, Runtime


def project(folder, variables):
    folder.mkdir()
    (folder / ".env").write_text(variables)
    return Runtime(folder, work=False, apply=False)


async def test_a_project_that_would_get_anothers_key_is_refused_while_that_is_open(tmp_path):
    first = project(tmp_path / "hr", "SHOP_KEY=of-hr\nONLY_HR=1\n")
    second = project(tmp_path / "web", "SHOP_KEY=of-web\n")
    async with first:
        with pytest.raises(ProjectError, match="SHOP_KEY has another value in the project"):
            await second.__aenter__()
        assert os.environ["SHOP_KEY"] == "of-hr"
    async with second:
        assert (os.environ["SHOP_KEY"], os.environ.get("ONLY_HR")) == ("of-web", None)


async def test_a_variable_of_the_host_stays_and_one_of_the_file_follows_its_edits(tmp_path):
    os.environ["FROM_HOST"] = "host"
    runtime = project(tmp_path / "hr", "FROM_HOST=file\nFROM_FILE=old\n")
    async with runtime:
        (tmp_path / "hr/.env").write_text("FROM_HOST=edited\nFROM_FILE=new\n")
    async with runtime:
        assert (os.environ["FROM_HOST"], os.environ["FROM_FILE"]) == ("host", "new")
