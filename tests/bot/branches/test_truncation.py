"""A server that cuts a long request without an error, as Ollama does."""

from contextlib import asynccontextmanager

import pytest

from bot.agent.signal import CancelSignal
from bot.branches.compaction import compact_between_runs
from bot.render.view import View
from bot.sessions.entries import Compaction
from tests.bot.branches.vendors import ask, first_branch, is_summary, name_of
from tests.standins.model import Call, ModelStandin, Ollama, Say

PAGE = "a long answer " * 150  # 525 tokens


@pytest.fixture
async def server():
    async with ModelStandin() as server:
        yield server
    assert server.refused == []


@asynccontextmanager
async def on_ollama(folder, server, provider="ollama", **manner):
    """Open a branch on Ollama. The turn limit ends a model that has lost its task."""
    server.ollama = Ollama(**manner)
    table = server.settings("openai-chat", provider) + "[limits]\nrun_turns = 22\n"
    async with first_branch(folder, server, "openai-chat", table) as branch:
        branch.use_model(f"{provider}/test-model")
        yield branch


def work_for(server, turns):
    """Make the model read long outputs. Its reply to a request that was cut runs `cut-reply`."""
    replies = [Say(Call("bash", command=f"yes a long line | head -170 #{n}")) for n in range(turns)]

    def respond(request):
        if server.ollama.count(request) < request.tokens:
            return Say("What was the task?", Call("bash", command="cut-reply"))
        return Say("The notes.") if is_summary(request) else (replies or [Say("Done.")]).pop()

    server.respond = respond


def view_of(events):
    view = View()
    for event in events:
        view.fold(event, now=0)
    return view


async def test_a_run_is_compacted_before_it_fills_the_window_that_ollama_lists(tmp_path, server):
    work_for(server, 10)
    async with on_ollama(tmp_path, server) as branch:
        view = view_of(await ask(branch, "count the sheep"))
    assert (view.outcome, view.texts, server.truncated) == ("finished", ["Done."], [])
    assert "count the sheep" in server.requests[-1].prompts[0]


@pytest.mark.parametrize("provider", ["ollama", "local"])
async def test_the_reply_to_a_cut_request_is_dropped_and_the_run_goes_on(
    tmp_path, server, provider
):
    work_for(server, 10)
    async with on_ollama(tmp_path, server, provider, lists_models=False) as branch:
        view = view_of(await ask(branch, "count the sheep"))
    assert server.truncated and (view.outcome, view.texts) == ("finished", ["Done."])
    assert [step.ok for step in view.steps] == [True] * 10
    assert "count the sheep" in server.requests[-1].prompts[0]
    assert "OLLAMA_CONTEXT_LENGTH" in branch.observer.told[1]


@pytest.mark.parametrize(
    ("pages", "manner"),
    [
        (20, {"lists_models": False}),
        (20, {"lists_models": False, "halves": False}),
        (7, {}),
        (7, {"halves": False}),
    ],
)
async def test_a_prompt_that_cannot_fit_fails_and_names_the_setting(
    tmp_path, server, pages, manner
):
    work_for(server, 1)
    async with on_ollama(tmp_path, server, **manner) as branch:
        view = view_of(await ask(branch, PAGE * pages))
        assert (view.outcome, view.texts, view.steps) == ("failed", [], [])
        assert "OLLAMA_CONTEXT_LENGTH" in view.error
        assert (await ask(branch, "something shorter"))[-1].outcome == "finished"


@pytest.mark.parametrize("by_command", [False, True])
async def test_a_long_thread_that_moves_to_ollama_is_summarised_from_whole_pieces(
    tmp_path, server, by_command
):
    server.script(*(Say(f"Step {n}. {PAGE}", Call("bash", command=f": {n}")) for n in range(20)))
    async with on_ollama(tmp_path, server) as branch:
        server.ollama, ollama = None, server.ollama
        branch.use_model(name_of("google"))
        await ask(branch, "work")
        server.ollama, server.requests = ollama, []
        branch.use_model("ollama/test-model")
        work_for(server, 0)
        if by_command:
            await compact_between_runs(branch, CancelSignal())
        assert view_of(await ask(branch, "and now?")).texts == ["Done."]
        assert branch.path.last(Compaction)
    read = "".join(each.text for each in server.requests if each not in server.truncated)
    assert all(f"Step {n}." in read for n in range(20))
