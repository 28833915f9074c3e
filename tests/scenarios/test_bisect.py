"""`!bisect` finds the answer that broke a command."""

from http.server import BaseHTTPRequestHandler

import pytest

from tests.bot.workspace.prepared import barrier
from tests.scenarios.installed import git
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.scenarios.test_environments import PIP, build_wheel, shop
from tests.scenarios.test_time_travel import wishes
from tests.standins.model import Say

__all__ = ["barrier"]

NOT_BROKEN = "!bisect test ! -e broken"
TILL_TEST = """import unittest, till
class Case(unittest.TestCase):
    def test_till(self):
        self.assertLess(float(till.VERSION), 2)
"""


def runs(team):
    return [entry["data"]["outcome"] for entry in team.bot.recorded("check_run")]


async def finding(team, thread, command):
    """Return the post that a search ends in. A long search is followed by a mention."""
    await team.jobs_done()
    known = team.chat.posts(thread)
    await team.reply(thread, command)
    post = await team.until(lambda: next((p for p in team.chat.posts(thread) if p not in known), 0))
    await team.until(lambda: "Stop" not in post.buttons)
    await team.jobs_done()
    return post


@pytest.mark.slow
async def test_a_package_upgrade_is_found_although_nothing_was_installed_at_the_start(team):
    for version in ("1.0", "2.0"):
        build_wheel(team.repo / "wheels", version)
    (team.repo / ".gitignore").write_text(".venv/\n__pycache__/\n")
    (team.repo / "test_till.py").write_text(TILL_TEST)
    git(team.repo, "add", ".")
    git(team.repo, "commit", "-qm", "Add wheels")
    thread = await wishes(
        team,
        "echo 1 > note",
        f"python3 -m venv .venv && {PIP} till==1.0",
        f"{PIP} --upgrade till",
        "echo 2 > note",
        "echo 3 > note",
        "echo 4 > note",
        repos=shop(check=".venv/bin/python -m unittest test_till", auto_check=False),
    )
    assert "Diff" not in (await team.answer(thread, 3)).buttons, "no source file has changed"
    asked = len(team.model.requests)
    post = await finding(team, thread, "!bisect")
    assert "first fails at answer 3." in post.text and "> wish 3" in post.text
    assert post.text.endswith("Passed: 2 · Failed: 3, 4, 5, 6")
    assert post.buttons == ["Fork from answer 2", "Failing lines"]
    assert len(team.model.requests) == asked

    await team.restart()
    await team.chat.click(team.chat.bob, post, "Failing lines")
    await team.post(thread, "AssertionError: 2.0 not less than 2")
    await team.chat.click(team.chat.bob, post, "Fork from answer 2")
    fork, _ = await team.fork_thread(thread)
    team.model.script(bash(".venv/bin/python -m unittest test_till"))
    await team.reply(fork, "test it", user=team.chat.bob)
    await team.answer(fork, 3)
    assert team.model.requests[-1].results[-1].strip().endswith("OK")
    await team.until(lambda: not list(team.bot.data.glob("temporary/*")))


async def test_a_prompt_is_quoted_as_text_and_the_fork_may_be_from_the_start(team):
    await team.start()
    team.model.script(bash("touch ~/broken"), Say("Done."))
    thread = await team.answered("tidy up, @everyone\n`and hurry`", "thanks")
    post = await finding(team, thread, "!bisect test ! -e “$HOME/broken”")
    assert "first fails at answer 1." in post.text and "Alice asked:" in post.text
    assert "tidy up" in post.text and "`and hurry`" not in post.text
    assert post.text.endswith("Passed: the start · Failed: 1, 2")
    assert runs(team) == ["failed", "passed"] * 2, "answers 1 and 2 have one checkpoint"
    await team.chat.click(team.chat.alice, post, "Fork from the start")
    fork, first = await team.fork_thread(thread)
    assert "Fork of the start" in first.text
    assert "No such file" in await team.look(fork, 1, "ls ~/broken")


@one_platform
async def test_the_path_has_inherited_answers_commands_and_adoptions_but_nothing_undone(team):
    thread = await wishes(team, "touch one", "touch broken")
    await team.result(thread, "!undo")
    await team.reply(thread, "!sh touch three")
    await team.answer(thread, 3)
    await team.reply(thread, "!fork")
    fork, _ = await team.fork_thread(thread)
    await team.reply(fork, "!sh touch broken", user=team.chat.bob, mention=True)
    await team.answer(fork, 4)

    post = await finding(team, fork, "!bisect test ! -e three")
    assert "first fails at answer 3." in post.text and "touch three" in post.text
    assert "Alice ran this with `!sh`" in post.text
    assert post.text.endswith("Passed: 1 · Failed: 3, 4")
    await team.chat.click(team.chat.alice, post, "Fork from answer 1")
    _, first = await team.fork_thread(thread, fork)
    assert "Fork of answer 1" in first.text

    await team.reply(fork, "!adopt")
    await team.answer(thread, 4)
    post = await finding(team, thread, NOT_BROKEN)
    assert "first fails at answer 4." in post.text and "adopted the fork “wish 1”" in post.text


@one_platform
async def test_a_command_that_never_fails_or_always_fails_gets_no_answer_blamed(team):
    thread = await wishes(team, "touch one", "touch two")
    post = await finding(team, thread, "!bisect true")
    assert (post.text, post.buttons) == ("`true` does not fail now: it passes at answer 2.", [])
    post = await finding(team, thread, "!bisect false")
    assert post.text.startswith("`false` fails at the start and at every answer.")
    assert post.buttons == ["Failing lines"]
    assert runs(team) == ["passed", "failed", "failed", "failed"]


@one_platform
async def test_a_command_that_hangs_is_run_once(team):
    thread = await wishes(team, "touch one", repos=shop(check_minutes=0.02))
    post = await finding(team, thread, "!bisect sleep 300")
    assert post.text.startswith("`sleep 300` timed out at answer 1.")
    assert runs(team) == ["timed_out"]


class FailsOnce(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.arrivals.append(self.path)
        self.send_response(500 if len(self.server.arrivals) == 1 else 204)
        self.end_headers()


@one_platform
async def test_a_failure_that_does_not_come_again_is_called_flaky(team, barrier):
    barrier.RequestHandlerClass = FailsOnce
    thread = await wishes(team, "touch one", repos=shop(allow_hosts=[barrier.host]))
    post = await finding(team, thread, f"!bisect `{barrier.command}`")
    assert "is flaky: at answer 1 it failed, and then passed on the same files." in post.text
    assert post.buttons == ["Failing lines"]


@one_platform
async def test_a_refused_host_is_named(team, barrier):
    thread = await wishes(team, "touch fetch")
    await team.reply(thread, f"!bisect `test ! -e fetch || {barrier.command}`")
    post = await team.post(thread, "first fails at answer 1.")
    assert "It was refused `127.0.0.1`" in post.text and not barrier.arrivals
    await team.jobs_done()


@one_platform
async def test_answers_that_are_too_big_for_a_checkpoint_leave_a_range(team):
    big = "echo cache > .gitignore; mkdir cache; head -c 3000000 /dev/urandom > cache/blob"
    repos = f"{SHOP_TABLE}[limits]\ncheckpoint_mb = 1"
    thread = await wishes(team, "touch one", big, "rm -r cache; touch broken", repos=repos)
    post = await finding(team, thread, NOT_BROKEN)
    assert "first fails somewhere from answer 2 to answer 3." in post.text
    assert "Too big for a checkpoint: 2" in post.text and "wish" not in post.text
    assert post.buttons == ["Fork from answer 1", "Failing lines"]


@one_platform
async def test_what_cannot_be_searched_is_refused(team):
    alice, bob = team.chat.alice, team.chat.bob
    settings = {"repos": shop(env=["KEY"]), "platform": f"maintainers = {[alice]}"}
    thread = await wishes(team, "touch one", **settings, KEY="tr0ub4dor-three")
    await team.reply(thread, "!bisect true", user=bob)
    await team.ephemeral_reply(bob, "Only a maintainer can use `!bisect`")
    await team.reply(thread, "!bisect")
    await team.ephemeral_reply(alice, "has no `check`")
    await team.reply(thread, "!bisect grep tr0ub4dor-three one")
    await team.ephemeral_reply(alice, "holds a secret")
    await team.result(thread, "!undo")
    await team.reply(thread, "!bisect true")
    await team.ephemeral_reply(alice, "nothing to search")
    assert not runs(team) and "tr0ub4dor" not in team.bot.stored()


async def held_search(team, barrier):
    """Return a thread, a `!bisect` and its post, once the second run waits at the barrier."""
    repos = shop(allow_hosts=[barrier.host])
    thread = await wishes(team, "touch one", "touch broken", repos=repos)
    said = await team.reply(thread, f"!bisect `test ! -e broken && {barrier.command}`")
    post = await team.post(thread, "⏳ Testing answer 1")
    await team.until(lambda: barrier.arrivals)
    return thread, said, post


@pytest.mark.parametrize("how", ["shutdown", "crash"])
async def test_a_search_goes_on_after_a_restart_and_repeats_no_finished_run(team, barrier, how):
    thread, _, post = await held_search(team, barrier)
    await team.reply(thread, "!undo")
    await team.post(thread, "back to answer 1")
    await (team.crash() if how == "crash" else team.bot.shut_down())
    barrier.lifted.set()
    await team.resume()
    await team.jobs_done()
    assert "first fails at answer 2." in post.text and "> wish 2" in post.text
    assert runs(team) == ["failed", "passed"] * 2


@one_platform
async def test_a_search_ends_at_a_restart_if_its_asker_is_no_longer_a_maintainer(team, barrier):
    _, _, post = await held_search(team, barrier)
    await team.bot.shut_down()
    barrier.lifted.set()
    repos = shop(allow_hosts=[barrier.host])
    await team.start(repos=repos, platform=f"maintainers = {[team.chat.bob]}")
    await team.jobs_done()
    assert "Alice may no longer" in post.text and runs(team) == ["failed"]


async def test_a_search_holds_up_no_prompt_and_ends_if_its_message_is_deleted(team, barrier):
    thread, said, post = await held_search(team, barrier)
    await team.look(thread, 3, "true")
    await team.reply(thread, NOT_BROKEN)
    await team.ephemeral_reply(team.chat.alice, "already searching")
    await team.chat.unfurl(said)
    await team.look(thread, 4, "true")
    assert post.buttons == ["Stop"]
    await team.chat.delete(said)
    await team.until(lambda: "was deleted" in post.text)
    await team.jobs_done()
    assert runs(team) == ["failed"]
