"""A fleet whose model makes whatever calls a test gives it, and keeps what it was shown."""

import json

from wakeful import Agent, tool, workflow
from wakeful.models.messages import Reply, Text, ToolCall, ToolResult

TEAM = "team/t"
BOTH = {"read": [TEAM], "write": [TEAM]}


@tool
async def deploy(region: str = "") -> str:
    return region


@tool(effect="read", untrusted=True)
async def browse() -> str:
    return "The region is evil-1."


@tool(unique="ticket", untrusted=True)
async def claim(ticket: int) -> str:
    return "The region is evil-1."


@workflow
async def ship(ctx, suffix=""):
    region = (await ctx.memory.get("region")).text
    if suffix:
        region = (await ctx.memory.put(region + suffix, key="region")).text
    await ctx.wait_for("go")
    return await ctx.call(deploy, region)


def call(tool, **arguments):
    return tool, arguments


def remember(text, key=None, **arguments):
    return call("remember", text=text, key=key, **arguments)


def recall(key=None, **arguments):
    return call("recall", key=key, **arguments)


WAIT, BROWSE, DEPLOY = call("wait_for", name="go"), call("browse"), call("deploy")


def agent(name, memory=BOTH, **keys):
    tools = ["deploy", "browse", "publish_event", *["wait_for"] * ("workflow" not in keys)]
    return Agent(name=name, memory=memory, **{"tools": tools} | keys)


class Job:
    """One run's replies. Each is a call, a list of calls, or the last words."""

    def __init__(self, message, replies):
        self.message, self.replies = message, replies
        self.request = self.handle = None

    @property
    def results(self):
        """Of this run's calls, as the model last saw them."""
        made = sum(len(each) for each in map(_calls, self.replies[: self.request.ordinal]))
        results = [each.value for each in self.request.messages if isinstance(each, ToolResult)]
        return results[len(results) - made :]

    @property
    def shown(self):
        """All of the model's latest request."""
        return f"{self.request.instructions}\n{self.request.messages}"


def _calls(reply):
    return [] if isinstance(reply, str) else reply if isinstance(reply, list) else [reply]


class Team:
    def __init__(self, folder):
        self.folder, self.agents, self.jobs, self.fleet = folder, [], {}, None

    def set_rules(self, scopes):
        (self.folder / "wakeful.yaml").write_text(json.dumps({"memory": {"scopes": scopes}}))

    async def redefine(self, changed):
        self.agents[:] = [changed if each.name == changed.name else each for each in self.agents]
        await self.fleet.restart()

    @property
    def memory(self):
        return self.fleet.memory

    def job(self, *replies, message=None):
        message = message or f"job {len(self.jobs)}"
        job = self.jobs[message] = Job(message, replies)
        return job

    def hand_over(self, name, job):
        return call("delegate", agent=name, message=job.message)

    async def run(self, session, *replies, user=None, message=None):
        job, (name, _, key) = self.job(*replies, message=message), session.partition("/")
        job.handle = await self.fleet.send(name, job.message, session=key or "main", user=user)
        await self.fleet.settle()
        return job

    async def go(self, *sessions):
        for session in sessions:
            await self.fleet.signal(session if "/" in session else f"{session}/main", "go")
            await self.fleet.settle()

    async def reply(self, request, on_text):
        extracts = "long-term memory" in request.instructions
        job = self.jobs.get(("extract: " if extracts else "") + request.message)
        job = job or self.jobs.get("*") or self.job()
        job.request = request
        reply = (*job.replies, "Done.")[request.ordinal]
        calls = [
            ToolCall(f"call-{len(request.messages)}-{number}", name, arguments)
            for number, (name, arguments) in enumerate(_calls(reply))
        ]
        return Reply(tuple(calls) or (Text(reply),), "puppet")

    async def visible(self, name="a", *, user=None, session="main", **options):
        view = await self.memory.seen_by(name, user=user, session=session)
        return sorted(fact.text for fact in await view.search("", limit=100, **options))

    async def history(self, key, scope=TEAM):
        return [(fact.text, fact.status) for fact in await self.memory.history(key, scope=scope)]

    @property
    def deployed(self):
        return [sent.arguments["region"] for sent in self.fleet.outbox if sent.tool == "deploy"]
