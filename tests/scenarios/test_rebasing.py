"""Change one line, let upstream move, and rebase."""

import subprocess

import pytest

from tests.scenarios.installed import git
from tests.scenarios.team import one_platform

FIX = "sed -i 's/\\[1:\\]//' prices.py; git commit -qam Fix"
REBASE = "git pull -q --rebase"


@one_platform
@pytest.mark.slow
async def test_diffs_boards_and_adoption_hold_only_the_threads_work(team):
    await team.start()
    thread = await team.answered("hello")
    await team.look(thread, 2, FIX)
    for number in range(31):
        (team.repo / f"upstream-{number}").write_text("theirs\n")
    git(team.repo, "add", ".")
    git(team.repo, "commit", "-qm", "Move on")

    await team.reply(thread, f"!race fake/offline fake/offline -- go\n$ {REBASE}; seq 2 > raced")
    board = await team.post(thread, "Race:")
    await team.until(lambda: "Stop" not in board.buttons)
    assert board.text.count("1 file +2 −0") == 2
    await team.chat.click(team.chat.alice, board, "Adopt 1")
    assert "1 file +2 −0" in (await team.answer(thread, 3)).text
    assert "upstream-" not in await team.look(thread, 4, "ls")

    assert "upstream-30" in await team.look(thread, 5, f"{REBASE}; ls")
    await team.reply(thread, "!diff")
    summary = await team.post(thread, "From the start to answer 5: 2 files +3 −1")
    assert git(team.repo, "rev-parse", "--short=12", "HEAD") in summary.text
    [patch] = (await team.until(lambda: team.chat.posts(thread)[-1].files)).values()
    subprocess.run(["git", "apply"], cwd=team.repo, input=patch, check=True)
    assert "sum(prices)" in (team.repo / "prices.py").read_text()
    await team.reply(thread, "!tree")
    assert (await team.post(thread, "← here")).text.count("2 files +3 −1") == 3
