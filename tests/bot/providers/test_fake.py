import pytest

from bot.agent.tools import Output
from bot.providers.catalog import Catalog
from tests.bot.agent.scripted import Watched, tool, user


@tool
async def bash(arguments):
    yield Output(f"ran {arguments['command']}\n")


@pytest.fixture
def agent(client):
    catalog = Catalog({}, {}, client)
    return Watched(provider=catalog.find(catalog.default).provider, tools=[bash])


async def test_it_says_what_it_is_and_how_to_get_a_real_model(agent):
    assert await agent.run(user("It costs $ 5.")) == "finished"
    assert "not a real model" in agent.said[-1]
    assert "ANTHROPIC_API_KEY" in agent.said[-1]
    assert "".join(event.delta for event in agent.of("message_delta")) == agent.said[-1]
    assert agent.of("tool_execution_start") == []


async def test_it_runs_each_dollar_line_once_and_shows_the_output(agent):
    await agent.run(user("Please:\r\n$ ls\r\n$ echo ```"))
    assert agent.said[-1].startswith("```\nran ls\n```\n\n````\nran echo ```\n````\n")
    await agent.run(user("$ pwd"))
    commands = [start.tool_call.arguments for start in agent.of("tool_execution_start")]
    assert commands == [{"command": "ls"}, {"command": "echo ```"}, {"command": "pwd"}]
