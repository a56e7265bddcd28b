def test_usage_shows_what_each_agent_has_used_and_says_what_has_no_price(wakeful, tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "wakeful.yaml").write_text("prices: {'script:a.yaml': {input: 5, output: 50}}")
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text("- Hello.")
        (tmp_path / "agents" / f"{name}.md").write_text(f"---\nmodel: script:{name}.yaml\n---\nHi.")
    wakeful("apply")
    assert "No model calls yet" in wakeful("usage").out
    wakeful("run", "a", "hello")
    wakeful("run", "b", "hello")

    priced, unpriced = wakeful.json("usage", "--by", "agent", "--since", "7d")
    assert priced["usd"] == (5 * priced["input_tokens"] + 50 * priced["output_tokens"]) / 10**6 > 0
    assert (unpriced["agent"], unpriced["model"], unpriced["unpriced_calls"]) == ("b", None, 1)

    shown = wakeful("usage", "--by", "model")
    rows = [line.split() for line in shown.out.splitlines()]
    assert [row[:2] for row in rows] == [
        ["MODEL", "STEPS"],
        ["script:a.yaml", "1"],
        ["script:b.yaml", "1"],
        ["total", "2"],
    ]
    assert rows[2][-1] == "-" and "leaves out 1 call" in shown.err
    assert '"since" must be like' in wakeful("usage", "--since", "soon", exits=2).err
