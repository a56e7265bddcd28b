from dataclasses import dataclass

import msgspec
import pytest

from tests.fakes.anthropic import FakeAnthropic
from tests.fakes.openai import FakeOpenAI
from tests.fakes.service import FakeService
from wakeful.models.catalog import Models
from wakeful.models.messages import Model, ModelError, Prompt, Reply, Request

NAMES = {
    "anthropic": FakeAnthropic.model,
    "responses": FakeOpenAI.model,
    "chat": FakeOpenAI.chat_model,
    "ollama": FakeOpenAI.ollama_model,
}


@dataclass
class Api:
    """A model, and the fake service that it talks to."""

    name: str
    model: Model
    fake: FakeService

    async def ask(self, *messages, on_text=lambda text: None, **fields):
        """The reply, as it would be read back from the ledger."""
        request = Request("Be brief.", messages or [Prompt("Hello")], **fields)
        reply = await self.model.reply(request, on_text)
        return msgspec.json.decode(msgspec.json.encode(reply), type=Reply)

    async def failure(self, *answers, **fields):
        self.fake.play(*answers)
        with pytest.raises(ModelError) as caught:
            await self.ask(**fields)
        return caught.value


@pytest.fixture
async def models(tmp_path):
    models = Models(tmp_path)
    yield models
    await models.aclose()


@pytest.fixture
def apis(models, monkeypatch):
    with FakeAnthropic() as anthropic, FakeOpenAI() as openai:
        for variable, value in (anthropic.env | openai.env).items():
            monkeypatch.setenv(variable, value)
        yield {
            kind: Api(name, models.get(name), anthropic if kind == "anthropic" else openai)
            for kind, name in NAMES.items()
        }


@pytest.fixture(params=NAMES)
def api(request, apis):
    return apis[request.param]
