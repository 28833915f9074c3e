"""The whole data folder of a 0.3.0 that was killed while it served. See README.md."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.scenarios.conftest import bot, model, team  # noqa: F401 - fixtures
from tests.scenarios.installed import git
from tests.scenarios.team import bash, one_platform
from tests.standins.model import Say
from tests.standins.slack.rules import Content
from tests.standins.slack.workspace import SlackPost

SAMPLE = Path(__file__).with_name("format-1-serving")
URL = "https://git.example.com/acme/shop"
REPOS = f"""[repos.shop]
url = "{URL}"
setup = "mkdir deps && echo installed > deps/lib && echo cached > ~/cache"
"""
LOOK = "cat menu deps/lib deps/state ~/cache ~/note ~/attachments/*/order.txt; git status -s"

pytestmark = [one_platform, pytest.mark.slow]


def unpack(bot, chat):  # noqa: F811
    """Put back the data folder, the remote and Slack's posts. Returns the threads, oldest first."""
    subprocess.run(["tar", "-xzf", SAMPLE / "data.tar.gz", "-C", bot.folder], check=True)
    (bot.folder / "home").mkdir()
    rewrite = f'[url "{bot.folder}/shop.git"]\ninsteadOf = {URL}\n'
    (bot.folder / "home/.gitconfig").write_text(rewrite)
    for stored in json.loads((SAMPLE / "slack.json").read_text("utf-8")):
        post = SlackPost(stored["id"], stored["channel"], stored["thread"], stored["author"], "")
        post.show(Content(stored["text"], stored["blocks"]))
        chat.all_posts.append(post)
    return [post.id for post in chat.all_posts if not post.thread]


def files_at(menu, state, status=()):
    return [*menu, "installed", state, "cached", "noted", "two teas", *status]


async def test_unfinished_jobs_are_finished_with_the_right_files(team):  # noqa: F811
    chat, standin = team.chat, team.model
    menu, hours, race = unpack(team.bot, chat)
    seen = {}

    def respond(request):
        commands = {
            "look around": LOOK,
            "count the lines": "cat hours ~/attachments/*/holidays.txt",
            "compete": "cat deps/lib",
        }
        task = next((task for task in commands if task in "".join(request.prompts)), None)
        if task and commands[task] not in request.text:
            return bash(commands[task])
        seen[task] = request.results[-1]
        return Say("Done now.")

    standin.respond = respond
    await team.start(repos=REPOS)
    await team.jobs_done()

    assert "may have run in part" in seen[None]
    assert "restarted" in (await team.answer(hours, 2)).text
    assert seen["count the lines"].splitlines() == ["9", "17", "1 May"]
    assert seen["look around"].splitlines() == files_at(["tea"], "one")
    assert seen["compete"] == "installed\n"
    board = chat.posts(race)[0]
    assert {"Adopt 1", "Adopt 2"} <= set(board.buttons)
    await team.post(menu, "forked answer 1")
    assert standin.refused == []


@pytest.mark.parametrize("workspaces", ["kept", "evicted"])
async def test_a_thread_goes_on_forks_undoes_and_pushes(team, workspaces):  # noqa: F811
    chat, remote = team.chat, team.bot.folder / "shop.git"
    known = menu, *_ = unpack(team.bot, chat)
    if workspaces == "evicted":
        shutil.rmtree(team.bot.data / "workspaces")
    await team.start(repos=REPOS)
    await team.jobs_done()
    earlier_fork, _ = await team.fork_thread(*known)

    at_three = files_at(["tea", "cake", "soup"], "three")
    assert (await team.look(menu, 4, LOOK)).splitlines()[:-1] == at_three
    assert len(team.model.requests[-1].images) == 1

    team.model.script(Say("Title: Add a menu\nCommit: Add soup\n\nSoup too."))
    await team.result(menu, "!pr")
    [pushed] = git(remote, "for-each-ref", "--format=%(refname)", "refs/heads/forkbot").split()
    assert git(remote, "show", f"{pushed}:menu").split() == ["tea", "cake", "soup"]
    assert git(remote, "rev-list", "--count", f"main..{pushed}") == "3"

    await team.reply(menu, "!fork 2")
    fork, _ = await team.fork_thread(*known, earlier_fork)
    at_two = files_at(["tea", "cake"], "two", [" M menu"])
    assert (await team.look(fork, 3, LOOK)).splitlines() == at_two

    await team.result(menu, "!undo 1")
    assert (await team.look(menu, 5, LOOK)).splitlines() == files_at(["tea"], "one")
    await team.result(menu, "!undo 0")
    at_start = await team.look(menu, 6, "cat deps/lib ~/cache; ls deps; git status -s")
    assert at_start.split() == ["installed", "cached", "lib"]

    team.model.script(bash("cat deps/lib"))
    await team.answered("a new thread")
    assert team.model.requests[-1].results == ["installed\n"]
