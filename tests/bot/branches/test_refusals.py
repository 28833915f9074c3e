"""A vendor that goes on refusing for as long as a request holds the forbidden word."""

import pytest

from bot.agent.messages import AssistantMessage
from bot.agent.signal import CancelSignal
from bot.branches.compaction import compact_between_runs
from bot.branches.records import AcceptedMessage
from bot.sessions.entries import Compaction, MessageEntry
from bot.sessions.replay import replay
from tests.bot.branches.vendors import ask, first_branch
from tests.standins.model import Call, Fail, ModelStandin, Say, Think


@pytest.fixture
async def server():
    async with ModelStandin() as server:
        refusal, answer = Say("No.", stop="refusal"), Say(Think("Hm."), "Fine.")
        server.respond = lambda request: refusal if "taboo" in request.text else answer
        yield server
    assert server.refused == []


@pytest.fixture
async def branch(tmp_path, server):
    async with first_branch(tmp_path, server, "anthropic") as branch:
        await ask(branch, "the goal is blue")
        yield branch


async def outcomes(branch, *prompts):
    return [(await ask(branch, prompt))[-1].outcome for prompt in prompts]


async def test_a_refused_prompt_is_in_no_later_request_or_summary(server, branch):
    server.script(Fail(402))
    assert await outcomes(branch, "taboo", "again", "hello") == ["failed", "failed", "finished"]
    await compact_between_runs(branch, CancelSignal())
    assert await outcomes(branch, "go on") == ["finished"]
    assert "the goal is blue" in server.requests[-1].text


async def test_a_refused_result_goes_even_if_someone_spoke_after_it(server, branch):
    def steer(run, event):
        if event.type == "tool_execution_start":
            branch.accept(AcceptedMessage(speaker="bob", text="thanks"))
            run.steer()

    server.script(Say(Think("Hm."), Call("bash", command="echo tab''oo")))
    await ask(branch, "run it", react=steer)
    assert await outcomes(branch, "hello") == ["finished"]
    assert "run it" in server.requests[-1].text


async def test_a_second_refusal_withdraws_the_whole_run(server, branch):
    server.script(Say(Think("Hm."), Call("bash", command="true")))
    assert await outcomes(branch, "taboo", "hello", "2+2?") == ["failed", "failed", "finished"]
    assert "the goal is blue" in server.requests[-1].text


async def test_a_summary_is_never_withdrawn(branch):
    branch.log.append(branch.name, Compaction(summary="The goal is blue."))
    refusal = AssistantMessage(content=(), stop_reason="refusal")
    branch.log.append(branch.name, MessageEntry(message=refusal))
    assert "The goal is blue." in replay(branch.path).messages[0].content
