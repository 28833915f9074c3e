"""The bot runs the check itself, with and without the change."""

import asyncio
import json

import pytest

from tests.scenarios.installed import SHOP, make_repo
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Say

UNITTEST = "python3 -m unittest"
FIX = "sed -i 's/\\[1:\\]/[0:]/' prices.py"
"""It keeps the size of the file, so Python's compiled copy could pass for the old source."""
BREAK = "sed -i 's/\\[0:\\]/[2:]/' prices.py"


def new_test(name, body):
    code = (
        "import unittest\nfrom prices import total\n"
        f"class Case(unittest.TestCase):\n    def test_{name}(self):\n        {body}\n"
    )
    return f"cat > test_{name}.py <<'END'\n{code}END"


REAL_TEST = new_test("one_item", "self.assertEqual(total([5]), 5)")
EMPTY_TEST = new_test("nothing", "total([5])")


def checked_by(command, more=""):
    return f"{SHOP_TABLE}check = '''{command}'''\n{more}"


async def answer_with(team, thread, number, *commands):
    """Have the model run the commands for an answer, and return its post once all work is over."""
    team.model.script(bash("\n".join(commands)), Say("Done."))
    if thread:
        await team.reply(thread, "go on")
    thread = thread or await team.ask("fix it")
    post = await team.answer(thread, number)
    await team.jobs_done()
    return thread, post


def temporary_folders(team):
    return list(team.bot.data.glob("temporary/*"))


async def test_a_fix_is_proven_by_its_test_and_the_threads_files_stay_as_they_were(team):
    await team.start(repos=checked_by(f"touch left-by-check; {UNITTEST} test_one_item"))
    thread, post = await answer_with(team, None, 1, FIX, REAL_TEST, UNITTEST)
    assert post.text.endswith("· tests fail without the change · check passed")
    assert post.buttons == ["Fork", "Diff", "Undo", "Pull request", "Failing lines"]
    assert team.chat.posts(thread) == [post] and len(team.model.requests) == 2

    await team.restart()
    await team.chat.click(team.chat.bob, post, "Failing lines")
    assert "FAIL: test_one_item" in (await team.post(thread, "AssertionError: 0 != 5")).text
    seen = await team.look(thread, 2, "cat prices.py; ls")
    assert "[0:]" in seen and "left-by-check" not in seen
    await team.jobs_done()
    assert "check" not in (await team.answer(thread, 2)).text
    await team.until(lambda: not temporary_folders(team))


async def test_a_test_that_asserts_nothing_is_exposed(team):
    await team.start(repos=checked_by(f"{UNITTEST} test_nothing"))
    _, post = await answer_with(team, None, 1, FIX, EMPTY_TEST, UNITTEST)
    assert post.text.endswith("· tests also pass without the change · check passed")
    assert "do not prove the change" in post.text and "Failing lines" not in post.buttons


@one_platform
async def test_a_failure_that_was_there_already_is_not_credited_to_a_new_test(team):
    await team.start(repos=checked_by(UNITTEST))
    _, post = await answer_with(team, None, 1, FIX, EMPTY_TEST)
    assert "was failing already, so the new tests may prove nothing" in post.text


@one_platform
async def test_what_a_run_changed_before_it_reached_its_limit_is_checked_with_the_next_answer(team):
    await team.start(repos=f"[limits]\nrun_turns = 1\n{checked_by(UNITTEST)}")
    team.model.script(bash(FIX), Say("All done."))
    thread = await team.ask("fix it")
    await team.chat.click(team.chat.alice, await team.answer(thread, 1), "Continue")
    post = await team.answer(thread, 2)
    await team.jobs_done()
    assert post.text.endswith("· check passed")


async def test_the_model_gets_a_failure_that_it_caused_once_and_its_repair_is_proven(team):
    await team.start(repos=checked_by(UNITTEST))
    thread, post = await answer_with(team, None, 1, FIX)
    assert post.text.endswith(" s · check passed")

    test = new_test("none", "self.assertIsNone(total(None))")
    repair = (
        "echo 'total = (lambda old: lambda p: None if p is None else old(p))(total)' >> prices.py"
    )
    team.model.script(bash(test), Say("All green."), bash(repair), Say("Mended."))
    await team.reply(thread, "allow None")
    repaired = await team.answer(thread, 3)
    await team.jobs_done()
    broken = await team.answer(thread, 2)
    assert broken.text.endswith("· check failed") and "the model gets the failure" in broken.text
    assert "> TypeError: 'NoneType' object" in team.model.requests[-1].prompts[-1]
    assert repaired.text.endswith("· tests fail without the change · check passed")

    team.model.script(bash(BREAK), Say("All green."), Say("I cannot mend that."))
    await team.reply(thread, "break it")
    last = await team.answer(thread, 5)
    await team.jobs_done()
    assert last.text.endswith("· check failed") and "the model gets" not in last.text
    assert len(team.bot.recorded("answer")) == 5


@one_platform
async def test_a_check_that_was_red_already_is_not_blamed_on_the_change(team):
    await team.start(repos=checked_by(UNITTEST))
    _, post = await answer_with(team, None, 1, "echo note > note")
    assert post.text.endswith("· check failed, and was failing before")
    assert "Failing lines" in post.buttons and len(team.model.requests) == 2


@one_platform
async def test_a_persons_command_that_breaks_the_check_starts_no_model(team):
    await team.start(repos=checked_by(UNITTEST))
    thread, _ = await answer_with(team, None, 1, FIX)
    await team.reply(thread, f"!sh {BREAK}")
    post = await team.answer(thread, 2)
    await team.jobs_done()
    assert post.text.endswith("· check failed") and len(team.model.requests) == 2
    await team.look(thread, 3, "true")
    assert "It passed before the last change, and fails now" in team.model.requests[-1].text


@one_platform
async def test_the_verdict_says_when_the_change_edits_the_check_or_removes_tests(team):
    await team.start(repos=checked_by("sh ./check.sh"))
    _, post = await answer_with(team, None, 1, "echo true > check.sh; rm test_prices.py")
    assert post.text.endswith(" s · check passed")
    assert "edits the check's script or configuration: `check.sh`" in post.text
    assert "removes or renames tests: `test_" in post.text


@one_platform
async def test_a_check_that_hangs_is_stopped_at_its_limit(team):
    await team.start(repos=checked_by("sleep 300", "check_minutes = 0.02"))
    _, post = await answer_with(team, None, 1, FIX)
    assert post.text.endswith("· check timed out") and "The check was stopped after" in post.text


@one_platform
async def test_a_check_that_needs_a_host_says_so_and_the_answer_to_that_starts_no_model(team):
    await team.start(repos=checked_by("curl -sf https://fixtures.example.com/"))
    thread, post = await answer_with(team, None, 1, FIX)
    assert post.text.endswith("· check needs a host")
    assert "was refused `fixtures.example.com`" in post.text
    question = await team.post_with_button(thread, "Deny")
    await team.chat.click(team.chat.alice, question, "Deny")
    await team.post(thread, "denied `fixtures.example.com`")
    assert "check needs a host" in (await team.result(thread, "!prove")).text
    assert len(team.bot.recorded("host_question")) == 1 and len(team.model.requests) == 2


@one_platform
@pytest.mark.parametrize("repos", [SHOP_TABLE, checked_by(UNITTEST, "auto_check = false")])
async def test_with_no_check_or_with_it_switched_off_nothing_is_claimed(team, repos):
    await team.start(repos=repos)
    thread, post = await answer_with(team, None, 1, FIX)
    assert "check" not in post.text and not team.bot.recorded("check_run")
    if repos == SHOP_TABLE:
        await team.reply(thread, "!prove")
        await team.ephemeral_reply(team.chat.alice, "has no `check`")
    else:
        report = (await team.result(thread, "!prove")).text
        assert "check passed." in report and "no new or edited test file" in report


async def test_prove_covers_all_of_the_threads_answers(team):
    await team.start(repos=checked_by(f"{UNITTEST} test_one_item", "auto_check = false"))
    thread, _ = await answer_with(team, None, 1, FIX)
    await answer_with(team, thread, 2, REAL_TEST)
    post = await team.result(thread, "!prove", user=team.chat.bob)
    assert "up to answer 2" in post.text and post.buttons == ["Failing lines"]
    assert "tests fail without the change · check passed." in post.text


SLOW = "echo begun; while test -e slow; do sleep 0.1; done"


async def slow_check(team, thread, number):
    """Return the thread and the post of an answer whose check has begun, and will not end."""
    team.model.script(bash(f"echo {number} > slow"), Say("Done."))
    if thread:
        await team.reply(thread, "go on")
    thread = thread or await team.ask("fix it")
    post = await team.answer(thread, number)
    await team.until(lambda: "⏳ Checking" in post.text and "```" in post.text)
    return thread, post


async def test_no_prompt_waits_for_a_check_and_a_later_change_takes_its_place(team):
    await team.start(repos=f"[limits]\nruns_at_once = 1\n{checked_by(SLOW)}")
    thread, first = await slow_check(team, None, 1)
    assert "Done." in first.text and "Stop" in first.buttons

    rest = asyncio.Event()
    team.model.script(Say("Thinking it over. ", rest))
    await team.reply(thread, "a question")
    await team.until(lambda: "waiting for a turn" in first.text)
    rest.set()
    await team.answer(thread, 2)
    await team.until(lambda: "waiting for a turn" not in first.text)

    _, last = await answer_with(team, thread, 3, "rm slow", FIX)
    assert first.text.endswith("· not checked") and "A later answer has changed" in first.text
    assert last.text.endswith("· check passed")
    await team.until(lambda: not temporary_folders(team))


WAIT_ON_OLD_SOURCE = "echo begun; while grep -q '\\[1:' prices.py; do sleep 0.1; done"


async def waiting_without_the_change(team):
    """Return a thread whose first answer has passed its check, and is stuck on the old source."""
    team.model.script(bash(f"{FIX}\n{REAL_TEST}"), Say("Done."))
    thread = await team.ask("fix it")
    post = await team.answer(thread, 1)
    await team.until(lambda: "⏳ Checking without the change" in post.text and "```" in post.text)
    return thread, post


@one_platform
async def test_a_pass_counts_as_the_state_before_even_if_its_proof_was_superseded(team):
    await team.start(repos=checked_by(f"{WAIT_ON_OLD_SOURCE}; {UNITTEST}"))
    thread, _ = await waiting_without_the_change(team)
    _, post = await answer_with(team, thread, 2, BREAK)
    assert post.text.endswith("· check failed") and "the model gets the failure" in post.text


@one_platform
async def test_an_undo_stops_the_check_of_its_answer(team):
    await team.start(repos=checked_by(SLOW))
    thread, post = await slow_check(team, None, 1)
    await team.reply(thread, "!undo")
    await team.until(lambda: "This answer was undone." in post.text)


async def test_a_check_is_stopped_by_its_button_alone_or_by_stop(team):
    await team.start(repos=checked_by(SLOW))
    thread, post = await slow_check(team, None, 1)
    rest = asyncio.Event()
    team.model.script(Say("Thinking it over. ", rest))
    await team.reply(thread, "a question")
    await team.post(thread, "Thinking it over.")
    await team.chat.click(team.chat.alice, post, "Stop")
    await team.until(lambda: post.text.endswith("· not checked"))
    rest.set()
    assert "stopped" not in (await team.answer(thread, 2)).text

    _, post = await slow_check(team, thread, 3)
    await team.reply(thread, "!stop")
    await team.jobs_done()
    assert post.text.endswith("· not checked") and "Stopped by" in post.text


@pytest.mark.parametrize("how", ["restart", "crash"])
async def test_a_proof_goes_on_after_a_restart_and_repeats_no_finished_check(team, how):
    await team.start(repos=checked_by(WAIT_ON_OLD_SOURCE))
    thread, post = await waiting_without_the_change(team)
    abandoned = temporary_folders(team)
    if how == "crash":
        await team.crash()
    else:
        await team.bot.shut_down()
        assert "This goes on once it is back" in post.text and not temporary_folders(team)
    await team.resume()
    await team.until(lambda: {*temporary_folders(team)} - {*abandoned})
    await team.reply(thread, "!stop")
    await team.jobs_done()
    assert post.text.endswith(" s · check passed") and "Stopped by" in post.text
    assert len(team.bot.recorded("check_run")) == 1 and team.chat.posts(thread)[0] is post
    await team.until(lambda: not temporary_folders(team))


@pytest.mark.parametrize("output", ["text", "json"])
async def test_ask_reports_the_verdict_beside_its_output(bot, model, output):
    make_repo(bot.folder / "shop", SHOP | {"test_prices.py": "import prices\n"})
    settings = [
        'model = "test/test-model"',
        model.settings("anthropic"),
        checked_by("python3 test_prices.py"),
    ]
    bot.configure("\n".join(settings), **model.env)
    test = "echo 'prices.total([5]) or exit(\"no total\")' >> test_prices.py"
    model.script(bash(test), Say("All green."), bash(FIX), Say("Mended."))
    ran = await bot.run("ask", "--output", output, "fix it")
    verdicts = [line for line in ran.err.splitlines() if line.startswith("Verdict: ")]
    assert verdicts == [
        "Verdict: check failed",
        "Verdict: tests fail without the change · check passed",
    ]
    assert ran.status == 0 and ran.err.count("  no total") == 1
    if output == "text":
        assert ran.out == "All green.\nMended.\n"
    else:
        assert [json.loads(line)["type"] for line in ran.out.splitlines()].count("agent_end") == 2
    assert not list(bot.data.glob("temporary/*"))
