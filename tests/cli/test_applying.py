def test_a_command_pauses_an_absent_agent_and_only_apply_with_remove_drops_its_work(
    wakeful, office
):
    parked = wakeful.json("run", "poster", "hello", exits=3)["run"]
    (office / "agents/poster.md").unlink()
    assert "renamed_from: poster" in " ".join(wakeful("run", "echo", "hi").err.split())
    assert [alert["code"] for alert in wakeful.json("status")["alerts"]] == ["agent_absent"]

    plan = wakeful("apply", "--plan").out
    assert f"- the run {parked}" in plan and "apply --remove poster" in " ".join(plan.split())
    assert parked in wakeful("apply", exits=1).err
    assert wakeful.json("apply", "--remove", "poster")["removed"] == ["poster"]
    assert wakeful.json("runs", "poster")[0]["code"] == "agent_removed"


def test_apply_tells_of_a_rename_and_a_parked_run_finishes_under_the_new_name(wakeful, office):
    wakeful("run", "poster", "hello", exits=3)
    text = (old := office / "agents/poster.md").read_text()
    (office / "agents/writer.md").write_text(
        text.replace("---\n", "---\nrenamed_from: poster\n", 1)
    )
    old.unlink()
    assert "poster is renamed writer" in wakeful("apply").out

    wakeful("approve", wakeful.json("approvals")[0]["id"])
    wakeful("worker", "--until-idle")
    [run] = wakeful.json("runs", "writer")
    assert (run["session"], run["status"]) == ("writer/main", "succeeded")
    assert "writer/main asks to call" in wakeful("run", "writer", "again", exits=3).err
