from itertools import count

import pytest

from bot.agent.messages import AssistantMessage, ToolCall
from bot.agent.tools import Output
from tests.bot.agent.scripted import Watched, says, tool, user


@tool
async def same(arguments):
    yield Output("no change")


def turn(*commands):
    parts = [ToolCall(id="a", name="same", arguments={"command": each}) for each in commands]
    return [AssistantMessage(content=parts, stop_reason="tool_use")]


def noted(agent):
    """The numbers of the results that have a note."""
    results = [end.result.content for end in agent.of("tool_execution_end")]
    return [number for number, text in enumerate(results, start=1) if "[forkbot:" in text]


@pytest.mark.parametrize(
    ("cycle", "first_note", "last_call"),
    [("a", 3, 12), ("ab", 6, 24), ("abac", 12, 48), (["cat log\nsleep 5"], 5, 60)],
)
async def test_the_model_is_told_and_then_the_run_ends(cycle, first_note, last_call):
    agent = Watched(*[turn(each) for each in cycle] * 70, tools=[same])
    assert await agent.run(user("Go.")) == "failed"
    assert noted(agent) == [*range(first_note, last_call + 1)]
    assert agent.types[-3:] == ["turn_end", "error", "agent_end"]
    assert "got the same result each time" in agent.of("error")[0].message


async def test_other_work_in_between_starts_the_count_again():
    turns = [turn(each) for number in range(3) for each in [*"a" * 9, f"edit {number}"]]
    assert await Watched(*turns, says("Done."), tools=[same]).run(user("Go.")) == "finished"


async def test_a_result_that_changes_is_no_repeat():
    numbers = count()

    @tool
    async def same(arguments):
        yield Output(f"{next(numbers)}% done")

    agent = Watched(*[turn("a")] * 30, says("Done."), tools=[same])
    assert await agent.run(user("Go.")) == "finished"
    assert noted(agent) == []


@pytest.mark.parametrize("text", ["1 failed in 0.{}s", "x ({} ms)", "real 0m1.{}s", "Time: 2.{} s"])
async def test_a_result_that_differs_only_in_how_long_it_took_is_a_repeat(text):
    numbers = count()

    @tool
    async def same(arguments):
        yield Output(text.format(next(numbers)))

    agent = Watched(*[turn("a")] * 30, says("Done."), tools=[same])
    assert await agent.run(user("Go.")) == "failed"


async def test_the_model_gets_to_read_a_note_before_the_run_ends():
    agent = Watched(turn(*"a" * 20), says("Done."), tools=[same])
    assert await agent.run(user("Go.")) == "finished"


async def test_a_persons_message_is_delivered_and_starts_the_count_again():
    agent = Watched(*[turn("a")] * 23, says("Done."), tools=[same])

    def steer(event):
        if event.type == "turn_start" and event.turn == 12:
            agent.steer(user("Keep trying."))

    agent.subscribe(steer)
    assert await agent.run(user("Go.")) == "finished"
