"""The agent uses a real MCP server through `forkbot mcp`."""

import pytest
from mcp.server.mcpserver import Image

from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.mcp import Tracker

RESOLVE = """forkbot mcp call tracker resolve_error '{"error_id": "E1"}'"""


@pytest.fixture
async def tracker():
    errors = {"E1": f"KeyError with {Tracker.token}", "long": "x" * 1_000_000}
    async with Tracker(errors).running() as running:
        yield running


async def start(team, tracker, extra="", **how):
    table = f'[mcp.tracker]\nurl = "{tracker.url}"\ntoken_env = "TRACKER_TOKEN"\n{extra}'
    await team.start(repos=f"{SHOP_TABLE}\n{table}", TRACKER_TOKEN=tracker.token, **how)


@one_platform
async def test_the_agent_finds_and_calls_tools_and_never_sees_the_token(team, tracker):
    tracker.server.add_tool(lambda: Image(data=b"pixels", format="png"), name="get_chart")
    await start(team, tracker, 'allow = ["get_*"]')
    thread = await team.answered("hello")
    assert "tracker: get_error, resolve_error, get_chart." in team.model.requests[0].prompts[0]
    commands = """forkbot mcp search stack trace; forkbot mcp call tracker get_error {}
    echo '{"error_id": "E1"}' | forkbot mcp call tracker get_error
    forkbot mcp call tracker get_error '{"error_id": "long"}' | wc -c
    forkbot mcp call tracker get_chart; cat /tmp/mcp/*.png; env | grep -c TRACKER"""
    seen = await team.look(thread, 2, commands)
    for words in ('"tool": "get_error"', "is a required property", "KeyError with [secret]"):
        assert words in seen
    assert "1000001" in seen and "pixels0" in seen
    assert "# MCP servers" not in team.model.requests[-1].prompts[-1]
    assert tracker.token not in team.bot.stored()


async def test_a_writing_call_waits_for_a_maintainer_and_runs_once(team, tracker):
    chat = team.chat
    await start(team, tracker, platform=f'maintainers = ["{chat.bob}"]')
    team.model.script(bash(f"{RESOLVE}; {RESOLVE}"))
    thread = await team.answered("resolve it")
    question = await team.post_with_button(thread, "Run once")
    assert "pending" in team.model.requests[-1].results[0] and '"E1"' in question.text
    await chat.click(chat.alice, question, "Run once")
    await team.ephemeral_reply(chat.alice, "Only a maintainer")
    assert tracker.resolved == []
    await team.restart()
    await chat.click(chat.bob, question, "Run once")
    await team.answer(thread, 2)
    assert "Resolved E1." in team.model.requests[-1].prompts[-1] and tracker.resolved == ["E1"]


@one_platform
async def test_a_server_is_refused_outside_its_channels(team, tracker):
    await start(team, tracker, 'channels = ["elsewhere"]')
    thread = await team.answered("hello")
    assert "not offered here" in await team.look(thread, 2, RESOLVE)
