"""`forkbot export` on the data folder of an early version."""

import subprocess
from pathlib import Path

import pytest

from tests.scenarios.installed import Installed
from tests.stored.test_format_1 import FIRST, FORK, RACERS, SAMPLE, SESSION


@pytest.fixture
def bot(tmp_path):
    bot = Installed(tmp_path)
    bot.data.mkdir(mode=0o700)
    subprocess.run(["tar", "-xzf", SAMPLE / "data.tar.gz", "-C", bot.data], check=True)
    bot.configure("")
    return bot


async def test_the_whole_session_has_its_tree_its_undone_answer_and_its_diffs(bot):
    before = bot.stored()
    result = await bot.run("export", SESSION[:4], "--format", "markdown")
    assert (result.status, result.err, bot.stored()) == (0, "", before)
    assert f"\n  - “post the hours” · Branch {FORK} · fork from answer 1 of {FIRST}" in result.out
    assert all(f"Branch {racer} · racer from answer 4" in result.out for racer in RACERS)
    at = 0
    for words in [
        *("### Answer 3 · undone", "\n cake\n+soup\n", "Back to answer 2"),
        *("### Answer 4", "were adopted", "Changed: hours · new", "*1 file +1 −0*"),
        *("### Answer 7 · stopped", "Older turns were summarised", "> and order more cups"),
        *("## post the hours", "✓ **check** passed", "✗ **check** failed"),
    ]:
        at = result.out.index(words, at)
    assert "There is no diff" not in result.out


@pytest.mark.slow
async def test_one_branch_is_picked_by_the_start_of_its_id(bot):
    page = (await bot.run("export", SESSION, "--branch", FIRST[:4])).out
    assert page.startswith("<!doctype html>") and "add cake" in page and "soup" not in page

    first = await bot.run("export", SESSION, "--format", "patch")
    assert "+cake" in first.out and f"{FORK}  post the hours" in first.err
    fork = await bot.run("export", SESSION, "--format", "patch", "--branch", FORK)
    assert "+9-6" in fork.out and "cake" not in fork.out

    unknown = await bot.run("export", SESSION, "--branch", "main")
    assert (unknown.status, unknown.out) == (1, "") and FORK in unknown.err


@pytest.mark.slow
async def test_a_full_disk_is_an_error(bot):
    with Path("/dev/full").open("wb") as full:
        process = await bot.spawn("export", SESSION, "--format", "tau", stdout=full)
        _, err = await process.communicate()
    assert process.returncode == 1 and err.endswith(b"whole: No space left on device.\n")
