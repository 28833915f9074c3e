"""Racers are judged by each other's tests, and so are a thread and its forks."""

import asyncio

import pytest

from tests.scenarios.team import bash, one_platform
from tests.scenarios.test_hosts import FETCH
from tests.scenarios.test_proof import FIX, UNITTEST, checked_by, new_test, temporary_folders
from tests.standins.model import Say

RIGHT = "printf 'def total(prices):\\n    # All count.\\n    return sum(prices)\\n' > prices.py"
WRONG = "sed -i 's/sum(prices\\[1:\\])/3/' prices.py"
"""It is smaller, and passes the repository's one test."""
STRICT_TEST = new_test("one_item", "self.assertEqual(total([5]), 5)")
LAX_TEST = new_test("three", "self.assertEqual(total([3]), 3)")
EMPTY_TEST = new_test("nothing", "total([5])")


async def race(team, *solutions):
    """Start a race in which each racer runs its own commands. Return the thread and the board."""
    commands = {f"m{at}": "\n".join(each) for at, each in enumerate(solutions, 1)}
    team.model.models |= set(commands)
    team.model.respond = lambda asked: (
        Say("Done.") if asked.results else bash(commands[asked.model])
    )
    thread = await team.ask(f"!race {' '.join(f'test/{name}' for name in commands)} -- fix it")
    return thread, await team.post(thread, "Race:")


def rows(*posts):
    """Return the text of each row by its number, in the order of the board."""
    found, number = {}, None
    for line in "\n".join(post.text for post in posts).split("\n"):
        start = line.partition(": ")[0]
        number = int(start) if start.isdigit() else number
        found[number] = f"{found.get(number, '')}{line}\n"
    del found[None]
    return found


async def test_a_smaller_wrong_racer_is_ranked_below_a_right_one_by_that_ones_tests(team):
    await team.start(repos=checked_by(UNITTEST))
    thread, board = await race(team, [WRONG, LAX_TEST], [RIGHT, STRICT_TEST])
    await team.jobs_done()
    reason = "2 is first: it does better on the others' tests than 1, which fails those of 2."
    shown = rows(board)
    assert reason in board.text and [*shown] == [2, 1]
    assert "✓ check passed · 2 files +6 −1" in shown[1] and "Fails the tests of 2." in shown[1]
    assert "✓ check passed · 2 files +7 −1" in shown[2] and "Passes the tests of 1." in shown[2]
    assert board.buttons == ["Open 1", "Adopt 1", "Open 2", "Adopt 2", "Failing lines 1"]

    await team.chat.click(team.chat.bob, board, "Failing lines 1")
    assert "FAIL: test_one_item" in (await team.post(thread, "AssertionError: 3 != 5")).text
    await team.chat.click(team.chat.alice, board, "Adopt 2")
    await team.answer(thread, 1)
    await team.jobs_done()
    assert (await team.answer(thread, 1)).text.endswith("without the change · check passed")
    seen = await team.look(thread, 2, "git status --short | grep -v pycache")
    assert seen == " M prices.py\n?? test_one_item.py\n"
    await team.until(lambda: not temporary_folders(team))
    assert team.chat.refused == []


@one_platform
async def test_bad_tests_judge_nobody_and_empty_or_removed_ones_are_exposed(team):
    await team.start(repos=checked_by(f"{UNITTEST} discover"))
    false_test = new_test("false", "self.assertEqual(total([5]), 6)")
    _, board = await race(
        team, [RIGHT, false_test], ["rm test_prices.py", EMPTY_TEST], [RIGHT, STRICT_TEST]
    )
    await team.jobs_done()
    shown = rows(board)
    assert [*shown] == [3, 2, 1] and "the tests of 1" not in board.text
    assert "✗ check failed" in shown[1] and "Passes the tests of 2 and 3." in shown[1]
    assert "Fails the tests of 3." in shown[2] and "removes or renames tests" in shown[2]

    [session] = (path.stem for path in team.bot.data.glob("sessions/*"))
    for form in "markdown", "html":
        exported = (await team.bot.run("export", session, "--format", form)).out
        assert "tests fail without the change · check passed" in exported
        assert "check failed, and was failing before" in exported
        assert "The change removes or renames tests" in exported


@one_platform
async def test_neither_an_empty_diff_nor_an_empty_test_beats_a_tested_fix(team):
    await team.start(repos=checked_by(f"rm test_prices.py; {UNITTEST} || test $? = 5"))
    _, board = await race(team, ["true"], [WRONG, EMPTY_TEST], [WRONG, LAX_TEST])
    await team.jobs_done()
    shown = rows(board)
    assert [*shown] == [3, 2, 1] and "✓ check passed · no change" in shown[1]
    assert "3 is first: its tests fail without its change, which 2 has not shown." in board.text
    assert "Its tests also pass without its change." in shown[2]


@one_platform
async def test_an_empty_test_earns_nothing_where_the_check_was_failing_already(team):
    await team.start(repos=checked_by(UNITTEST))
    _, board = await race(team, [FIX], [RIGHT, EMPTY_TEST])
    await team.jobs_done()
    assert "1 is first only by size" in board.text and "may prove nothing" in rows(board)[2]


@one_platform
async def test_attempts_use_the_threads_model_and_equal_work_is_tried_once(team):
    await team.start(repos=checked_by(UNITTEST))
    team.model.models.add("other")
    thread = await team.answered("model:test/other hello")
    fix = bash(f"{RIGHT}\n{STRICT_TEST}")
    team.model.respond = lambda asked: Say("Done.") if asked.results else fix
    board = await team.result(thread, "!race 3 -- fix it")
    assert {request.model for request in team.model.requests} == {"other"}
    assert "1, 2 and 3 tie for first." in board.text
    assert "Passes the tests of 1 and 3." in rows(board)[2]
    assert len(team.bot.recorded("check_run")) <= 9  # the three runs of each one's own proof


IN_A_TRIAL = "grep -q 'return 3' prices.py && test -e test_one_item.py"
"""It succeeds only where the strict test meets the wrong code."""


@one_platform
async def test_a_trial_that_lacks_a_host_and_tests_within_source_decide_nothing(team):
    await team.start(
        repos=checked_by(f"if {IN_A_TRIAL}; then {FETCH.format('a.invalid')}; false; fi")
    )
    inline = "echo '#[test]' >> prices.py"
    _, board = await race(team, [WRONG], [RIGHT, STRICT_TEST], [RIGHT, inline, LAX_TEST])
    await team.jobs_done()
    shown = rows(board)
    assert "No clear result from the tests of 2." in shown[1] and "Fails" not in board.text
    assert "were run on no other code" in shown[3] and "the tests of 3" not in board.text


@one_platform
@pytest.mark.parametrize("how", ["restart", "crash"])
async def test_judging_goes_on_after_a_restart_and_a_stop_leaves_only_what_was_seen(team, how):
    await team.start(repos=checked_by(f"if {IN_A_TRIAL}; then sleep 300; fi; {UNITTEST}"))
    thread, board = await race(team, [WRONG, LAX_TEST], [RIGHT, STRICT_TEST])
    await team.until(lambda: "Passes the tests of 1." in board.text)
    await team.chat.click(team.chat.bob, board, "Open 2")
    opened, _ = await team.fork_thread(thread, words="Racer")
    await team.post(opened, "· check passed")
    await team.look(opened, 2, "true", user=team.chat.bob)
    await (team.crash() if how == "crash" else team.bot.shut_down())
    await team.resume()
    await team.reply(thread, "!stop")
    await team.jobs_done()

    shown = rows(board)
    assert "Stopped by Alice. The judging was not finished, so there is no ranking." in board.text
    assert [*shown] == [1, 2] and board.text.count("✓ check passed") == 2
    assert "Passes the tests of 1." in shown[2] and "the tests of 2" not in shown[1]
    assert len(team.bot.recorded("check_run")) == 7 and len(team.bot.recorded("answer")) == 3
    await team.until(lambda: not temporary_folders(team))


@one_platform
@pytest.mark.slow
async def test_twelve_racers_fit_a_board(team):
    await team.start(repos=f"[limits]\nracers = 12\n{checked_by('false')}")
    thread = await team.ask("!race 12 -- fix it")
    await team.post(thread, "Race:")
    await team.jobs_done()
    *board, more = team.chat.posts(thread)
    assert [*rows(*board)] == [*range(1, 13)] and "Nobody passed the check." in board[0].text
    assert len(board[-1].buttons) == 24 and len(more.buttons) == 12 and team.chat.refused == []
    assert len(team.bot.recorded("check_run")) == 1  # none of them has touched a file


async def fork_with(team, parent, text, *commands):
    """Return a fork of answer 1 whose own answer has run the commands."""
    known = team.chat.threads()
    team.model.script(bash("\n".join(commands)), Say("Done."))
    await team.reply(parent, f"!fork 1 {text}")
    fork, _ = await team.fork_thread(*known)
    await team.answer(fork, 2)
    return fork


async def test_a_thread_is_compared_with_its_forks_from_either_side(team):
    chat = team.chat
    settings = checked_by(UNITTEST, "auto_check = false")
    await team.start(repos=settings, platform=f'maintainers = ["{chat.alice}"]')
    team.model.script(bash("echo a > shared"), Say("Done."))
    team.model.script(bash(f"{WRONG}; echo b > note"), Say("Done."))
    parent = await team.answered("begin", "do it quickly")
    fork = await fork_with(team, parent, "do it well", RIGHT, "echo b > note", STRICT_TEST)
    await team.jobs_done()
    asked = len(team.model.requests)

    board = await team.result(parent, "!compare", user=chat.bob, mention=True)
    shown = rows(board)
    assert "changes since answer 1" in board.text and "2 is first: 1 does not pass" in board.text
    assert "this thread ✓ check passed · 2 files +2 −1" in shown[1] and "quickly" in shown[1]
    assert "Prompt: do it well" in shown[2] and "shared" not in board.text
    assert board.text.endswith(
        "1 and 2 change `prices.py` differently.\n1 and 2 change `note` alike.\n"
        "Only 2 changes `test_one_item.py`."
    )
    assert board.buttons == ["Adopt 2", "Failing lines 1"]

    runs = len(team.bot.recorded("check_run"))
    board = await team.result(fork, "!compare")
    assert "this thread" in rows(board)[2] and len(team.bot.recorded("check_run")) == runs
    await chat.click(chat.alice, board, "Adopt 2")
    take = "Take the fork's files"
    await chat.click(chat.alice, await team.post_with_button(fork, take), take)
    await team.answer(parent, 3)
    assert len(team.model.requests) == asked and chat.refused == []
    assert "sum(prices)" in await team.look(parent, 4, "cat prices.py")


@one_platform
async def test_compare_says_why_there_is_nothing_to_compare_and_needs_no_check(team):
    alice = team.chat.alice
    await team.start()
    parent = await team.answered("begin")
    await team.reply(parent, "!compare")
    await team.ephemeral_reply(alice, "has no fork to compare")
    await team.reply(parent, "!fork")
    fork, _ = await team.fork_thread(parent)
    await team.jobs_done()
    await team.reply(parent, "!compare")
    await team.ephemeral_reply(alice, "No fork has an answer of its own")

    rest = asyncio.Event()
    team.model.script(Say("Thinking it over. ", rest))
    await team.reply(fork, "think")
    await team.post(fork, "Thinking it over.")
    await team.reply(parent, "!compare")
    await team.ephemeral_reply(alice, "“think” is in mid-run")
    rest.set()
    await team.answer(fork, 2)
    await team.result(fork, "!sh touch idea")
    await team.result(parent, "!race 2 -- wait")

    board = await team.result(fork, "!compare")
    assert "has no `check`, so nothing was tested. 2 is first: 1 changed nothing." in board.text
    assert "Last of 2 prompts: !sh touch idea" in rows(board)[2]
    assert board.buttons == ["Adopt 2", "Open 3", "Open 4"]
    await team.chat.click(alice, board, "Open 3")
    await team.post(parent, "Alice opened")
