import pytest

from wakeful import Agent
from wakeful.testing import fleet


@pytest.fixture
def agent_with(database_url):
    """Opens a fleet of one scripted agent, `a`, that may use the given tools."""

    def open_(tools, script, /, **keys):
        agent = Agent(name="a", **{"tools": [tool.name for tool in tools], **keys})
        return fleet(
            None, agents=[agent], tools=tools, model=script, database_url=database_url, patience=0.2
        )

    return open_
