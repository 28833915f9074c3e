import asyncio

import pytest

from bot.agent.signal import CancelSignal
from bot.branches import files
from bot.branches.compaction import compact_between_runs
from bot.branches.history import fork, undo
from bot.branches.instructions import reload
from bot.branches.race import fork_racers, race_fork_point
from bot.branches.records import AcceptedMessage, RequestCost
from bot.problem import Problem
from bot.sessions.entries import Compaction
from bot.sessions.replay import replay
from tests.bot.branches.project import put
from tests.bot.branches.vendors import ask, first_branch, is_summary, name_of
from tests.scenarios.installed import git
from tests.standins.model import APIS, Call, Fail, ModelStandin, Say, Think

WINDOW = 6000
KNOWN = "".join(f'[models."{name_of(api)}"]\nwindow = {WINDOW}\n' for api in APIS)
PAGE = "a long answer " * 200  # 700 tokens


@pytest.fixture
async def server():
    async with ModelStandin() as server:
        server.window = WINDOW
        server.respond = lambda request: Say("The notes." if is_summary(request) else PAGE)
        yield server
    assert server.refused == []


def work_for(server, turns):
    """The model writes a file, then makes calls with long results."""
    replies = [Say(Think("Hm."), Call("write", path="plan.md", content="one"))]
    replies += [Say(Think("Hm."), Call("bash", command=f"seq {n} {n + 500}")) for n in range(turns)]
    replies += [Say("All done.")]
    server.respond = lambda request: Say("The notes.") if is_summary(request) else replies.pop(0)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("tables", [KNOWN, ""], ids=["near the window", "on an overflow"])
async def test_a_long_run_is_compacted_on_the_way_and_goes_on(tmp_path, server, api, tables):
    work_for(server, 16)
    async with first_branch(tmp_path, server, api, tables) as branch:
        emitted = await ask(branch, "count the sheep")
        spent = [each.usage.input_tokens for each in branch.own(RequestCost).values()]
    assert emitted[-1].outcome == "finished" and not any(e.type == "error" for e in emitted)
    assert len(server.overflows) == (0 if tables else 1)
    assert "summarised" in branch.observer.told[0]
    last = server.requests[-1]
    for kept in ("The notes.", "alice]\ncount the sheep", "Written or edited: plan.md"):
        assert kept in last.prompts[0]
    assert last.results[-1].endswith("515\n") and last.system == server.requests[0].system
    assert spent == [request.tokens for request in server.requests]


async def test_a_fork_or_an_undo_to_before_a_compaction_sees_everything(tmp_path, server):
    async with first_branch(tmp_path, server, "anthropic") as branch:
        for number in range(3):
            await ask(branch, f"wish {number}")
        whole = server.requests[-1].body["messages"]
        before, after = await compact_between_runs(branch, CancelSignal(), "mind the port")
        assert after < before - 1000 and "mind the port" in server.requests[-1].system
        await ask(branch, "go on")
        assert len(server.requests[-1].answers) == 1

        child = await fork(branch, 3)
        await undo(branch, 3)
        for each in (child, branch):
            await ask(each, "once more")
            assert server.requests[-1].body["messages"][: len(whole)] == whole
            assert "The notes." not in server.requests[-1].text


@pytest.mark.parametrize(
    "failure",
    [Fail(402), Say("The first ha", stop="length"), Say("No.", stop="refusal"), Say(" ")],
    ids=["error", "cut off", "refused", "empty"],
)
@pytest.mark.slow
async def test_a_failed_summary_loses_nothing(tmp_path, server, failure):
    server.respond = lambda request: failure if is_summary(request) else Say(PAGE * 3)
    async with first_branch(tmp_path, server, "anthropic", KNOWN) as branch:
        await ask(branch, "the first wish")
        with pytest.raises(Problem, match="nothing was lost"):
            await compact_between_runs(branch, CancelSignal())
        while not server.overflows:
            emitted = await ask(branch, "more")
        assert "nearly full" in branch.observer.told[0], "runs went on while there was room"
        assert "nothing was lost" in emitted[-3].message and branch.path.last(Compaction) is None

        server.respond, server.requests = lambda request: Say("Better."), []
        assert (await ask(branch, "again"))[-1].outcome == "finished"
        assert is_summary(server.requests[0]) and "the first wish" in server.requests[0].text


async def test_a_stop_ends_a_summary(tmp_path, server):
    async with first_branch(tmp_path, server, "openai-chat") as branch:
        await ask(branch, "hello")
        signal = CancelSignal()
        server.respond = lambda request: signal.cancel() or Say("Half", asyncio.Event())
        with pytest.raises(Problem, match="stopped"):
            await compact_between_runs(branch, signal)
        assert branch.path.last(Compaction) is None


@pytest.mark.slow
async def test_a_switch_to_a_far_smaller_window_reads_all_of_the_past_in_pieces(tmp_path, server):
    server.window = 100_000
    server.respond = lambda request: Say("The notes." if is_summary(request) else PAGE)
    server.script(*(Say(f"Step {n}. {PAGE}", Call("bash", command=f": {n}")) for n in range(30)))
    async with first_branch(tmp_path, server, "anthropic") as branch:
        await ask(branch, "work")
        server.window, server.requests = 3000, []
        branch.use_model(name_of("google"))
        assert (await ask(branch, "and now?"))[-1].outcome == "finished"
    pieces = [request.prompts[0] for request in server.requests if is_summary(request)]
    assert all(any(f"Step {number}." in piece for piece in pieces) for number in range(30))
    assert "<notes>\nThe notes." in pieces[-1]


@pytest.mark.parametrize("tables", [KNOWN, ""], ids=["known window", "unknown window"])
async def test_a_prompt_or_a_result_that_can_never_fit_leaves_the_thread_usable(
    tmp_path, server, tables
):
    async with first_branch(tmp_path, server, "mistral", tables) as branch:
        await ask(branch, "hello")
        assert "That message" in (await ask(branch, "log line\n" * 9000))[-3].message
        assert branch.path.last(Compaction) is None
        assert (await ask(branch, "sorry"))[-1].outcome == "finished"

        server.script(Say(Call("bash", command="seq 9000")))
        assert (await ask(branch, "count"))[-1].outcome == "finished"
        assert "too big for your window" in server.requests[-1].prompts[0]


async def test_a_secret_that_a_summary_holds_is_masked(tmp_path, server):
    key = server.env["TEST_MODEL_KEY"]
    async with first_branch(tmp_path, server, "anthropic") as branch:
        await ask(branch, "hello")
        server.script(Say(f"The key is {key}."))
        await compact_between_runs(branch, CancelSignal())
        assert "The key is [secret]." in branch.path.last(Compaction).summary


def commit(folder, files):
    put(folder / "shop", files)
    git(folder / "shop", "add", ".")
    git(folder / "shop", "commit", "-qm", "Add rules")


async def test_the_task_in_progress_stays_whole(tmp_path, server):
    work_for(server, 12)
    task = f"{'a step. ' * 200}Ask before you deploy. {'a step. ' * 200}"
    async with first_branch(tmp_path, server, "anthropic", KNOWN) as branch:
        await ask(branch, task)
        assert branch.path.last(Compaction).summary.count(task) == 1
    assert task in server.requests[-1].prompts[0]


async def test_a_folders_long_instructions_do_not_fill_the_window_again_and_again(tmp_path, server):
    async with first_branch(tmp_path, server, "anthropic", KNOWN) as branch:
        commit(tmp_path, {"api/AGENTS.md": "A rule of the house.\n" * 800})
        replies = [Say(Call("bash", command="ls api"))] * 6 + [Say("Done.")]
        server.respond = lambda request: Say("Notes.") if is_summary(request) else replies.pop(0)
        await ask(branch, "work in api")
    assert sum(map(is_summary, server.requests)) == 1
    assert "api/AGENTS.md holds" in server.requests[-1].results[0]


async def test_instructions_that_fill_the_window_are_named_and_cost_no_summary(tmp_path, server):
    async with first_branch(tmp_path, server, "anthropic") as branch:
        commit(tmp_path, {"AGENTS.md": "A rule of the house.\n" * 1500})
        for _ in range(2):
            assert "shorten `AGENTS.md`" in (await ask(branch, "hello"))[-3].message
    assert server.requests == []


@pytest.mark.parametrize(("lines", "told"), [(250, "The new rule."), (600, "Read AGENTS.md")])
async def test_reloaded_instructions_stay_whole_or_are_to_be_read_again(
    tmp_path, server, lines, told
):
    async with first_branch(tmp_path, server, "anthropic", KNOWN) as branch:
        await ask(branch, "hello")
        text = "A rule.\n" * lines + "The new rule.\n" + "A rule.\n" * lines * 2
        await files.workspace_of(branch).write("AGENTS.md", text.encode())
        await reload(branch)
        await ask(branch, "go on")
        await compact_between_runs(branch, CancelSignal())
        assert told in branch.path.last(Compaction).summary


async def test_racers_start_from_a_summary_that_was_just_made(tmp_path, server):
    async with first_branch(tmp_path, server, "anthropic") as branch:
        for text in ("one", "two", "three"):
            await ask(branch, text)
        await compact_between_runs(branch, CancelSignal())
        point, said = await race_fork_point(branch), AcceptedMessage(speaker="bob", text="go")
        racers = fork_racers(branch, point, [name_of("google")] * 2, said)
        assert replay(racers[0].path) == replay(branch.path)
