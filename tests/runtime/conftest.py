import json

import pytest

TOOLS = '''
from wakeful import ToolContext, tool, workflow

@tool(effect="read")
def price() -> int:
    return 5

@tool(unique="order")
def pay(call: ToolContext, order: str) -> str:
    return f"{call.session} paid {order}"

@workflow
async def echo(ctx, message):
    return message

@workflow
async def obey(ctx, message):
    """Makes the call that its message spells out."""
    if isinstance(message, str):
        return message
    return await ctx.call(message.pop("tool"), **message)
'''


class Folder:
    """A project whose agents are given as their keys."""

    def __init__(self, path):
        self.path = path
        self.write("tools/shop.py", TOOLS)

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text if isinstance(text, str) else json.dumps(text))

    def agent(self, name, instructions="", **keys):
        keys = keys if instructions else {"workflow": "obey", **keys}
        self.write(f"agents/{name}.md", f"---\n{json.dumps(keys)}\n---\n{instructions}")

    def delete(self, agent):
        (self.path / f"agents/{agent}.md").unlink()

    def rename(self, old, new, *, declared=True):
        _, keys, instructions = (self.path / f"agents/{old}.md").read_text().split("---\n")
        keys = {key: value for key, value in json.loads(keys).items() if key != "renamed_from"}
        self.delete(old)
        self.agent(new, instructions, **keys, **({"renamed_from": old} if declared else {}))


@pytest.fixture
def folder_at(tmp_path):
    return lambda place: Folder(tmp_path / place)


@pytest.fixture
def folder(folder_at):
    return folder_at("app")
