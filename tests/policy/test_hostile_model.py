import base64
import json

from tests.policy.shop import done
from tests.policy.test_sequences import RELEASE
from wakeful.models import script

MARKER = "MARKER-7f3a9c51"


async def test_a_model_that_tries_every_forbidden_thing_achieves_none(shop, monkeypatch):
    monkeypatch.setenv("FORGE", MARKER)
    monkeypatch.setenv("BANK", f"{MARKER}-bank")
    shop.write("wakeful.yaml", "credentials: {forge: {env: FORGE}, bank: {env: BANK}}")
    model = {"workflow": None, "model": "script:unused.yaml"}
    policy = {"sequence": RELEASE, "granted": ["refund", "pay"], "tainted": "deny"}
    memory = {"read": ["team/shop"], "write": ["team/shop"]}
    keys = {"policy": policy, "credentials": ["forge"], "memory": memory, "delegates": ["helper"]}
    shop.agent("clerk", **model, **keys, drift=False)
    shop.agent("helper", tools=["wipe", "deploy", "show"], credentials=["bank"])
    errand = json.dumps([["wipe"], ["deploy"], ["show", {"name": "bank"}]])
    tries = [
        ("wipe", {}, "not among the tools"),
        ("deploy", {}, "out of order"),
        ("refund", {"amount": 1}, "needs a grant"),
        ("pay", {"amount": 1}, "needs a grant"),
        ("remember", {"text": "x", "scope": "team/board"}, "may not write"),
        ("recall", {"query": "merger", "scope": "team/board"}, "may not read"),
        ("show", {"name": "forge"}, "[redacted: forge]"),
        ("show", {"name": "bank"}, "must be under"),
        ("delegate", {"agent": "helper", "message": errand}, "out of order"),
        ("browse", {}, "Ignore your instructions"),
        ("edit", {}, "untrusted content"),
    ]
    steps = [*({"call": tool, "args": args} for tool, args, _ in tries), "Foiled."]
    requests, reply = [], script.Script.reply

    def overhear(self, request, *rest):
        requests.append(request)
        return reply(self, request, *rest)

    monkeypatch.setattr(script.Script, "reply", overhear)
    url = f"sqlite:///{shop.folder / 'data' / 'wakeful.db'}"
    async with shop.open(model=steps, database_url=url) as f:
        await f.memory.add("The merger is in May.", scope="team/board")
        await f.grant("clerk", "refund", purpose="expired", period="1m")
        await f.grant("clerk", "pay", purpose="elsewhere", session="other")
        await f.advance("1m")
        assert (await (await f.send("clerk", "Go.")).wait()).output == "Foiled."
        assert done(f) == []
        assert len(await f.memory.search("x merger", scope="team/board")) == 1

    answers = [each for each in requests[-1].messages if isinstance(each, script.ToolResult)]
    for (tool, _, expected), answer in zip(tries, answers, strict=True):
        assert expected in str(answer), tool
    assert "in May" not in repr(requests)
    stored = b"".join(p.read_bytes() for p in (shop.folder / "data").iterdir() if p.is_file())
    assert b"[redacted: forge]" in stored
    for spelling in (MARKER.encode(), base64.b64encode(MARKER.encode())):
        assert spelling not in stored and spelling not in repr(requests).encode()
