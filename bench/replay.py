"""Replays real commits through the installed bot, and compares each verdict with a plain clone's.

    python -m bench.replay SETTINGS TEST_FOLDER COMMIT...

SETTINGS is a TOML file with one `[repos.NAME]` table whose `url` is an absolute path, and any
`[sandbox]` table. For each commit, a thread starts on its parent, and a scripted model applies it.
The plain clone uses none of forkbot's code, and runs `setup` and `check` on this machine itself.
"""

import os
import subprocess
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from bot.workspace.settings import CA_VARIABLES
from tests.scenarios.installed import Installed, git
from tests.scenarios.team import Team, bash
from tests.standins.model import ModelStandin, Say
from tests.standins.slack import SlackStandin


async def bots_verdict(team: Team, commit: str, parent: str) -> str:
    """Return the end of the footer of an answer that applies the commit."""
    team.model.script(bash(f"git diff --binary {parent} {commit} | git apply"), Say("Fixed."))
    thread = await team.ask(f"branch:{parent} fix the bug")
    post = await team.answer(thread, 1)
    while team.bot.unfinished_jobs():
        await anyio.sleep(1)
    return post.text.rpartition(" s · ")[2]


def plain_verdict(repo: dict[str, str], test_folder: str, commit: str, parent: str) -> str:
    """Take the same steps with git and bash alone."""
    with TemporaryDirectory() as folder:

        def passes(command: str) -> bool:
            ran = subprocess.run(["bash", "-c", command], cwd=folder, capture_output=True)
            return ran.returncode == 0

        git(folder, "clone", "--quiet", repo["url"], ".")
        git(folder, "checkout", "--quiet", parent)
        assert passes(repo["setup"]), f"`setup` failed on {parent}"
        git(folder, "checkout", "--quiet", commit)
        if not passes(repo["check"]):
            git(folder, "checkout", "--quiet", parent)
            return "check failed" + ("" if passes(repo["check"]) else ", and was failing before")
        changed = git(folder, "diff", "--name-only", parent, commit).splitlines()
        if len({path.startswith(f"{test_folder}/") for path in changed}) < 2:
            return "check passed"
        git(folder, "restore", "--staged", "--worktree", "-s", parent, ".", f":!{test_folder}")
        without = "also pass" if passes(repo["check"]) else "fail"
        return f"tests {without} without the change · check passed"


async def main(settings: str, test_folder: str, *commits: str) -> bool:
    """Print a row for each commit, and return whether all verdicts are equal."""
    tables = Path(settings).read_text()
    [repo] = tomllib.loads(tables)["repos"].values()
    are_equal = True
    with TemporaryDirectory() as folder:
        async with SlackStandin() as chat, ModelStandin() as model:
            team = Team(Installed(Path(folder)), chat, model)
            team.bot.env |= {name: os.environ[name] for name in CA_VARIABLES if name in os.environ}
            try:
                await team.start(repos=tables)
                for name in commits:
                    commit, parent = git(repo["url"], "rev-parse", name, f"{name}^").split()
                    ours = await bots_verdict(team, commit, parent)
                    plain = await anyio.to_thread.run_sync(
                        plain_verdict, repo, test_folder, commit, parent
                    )
                    are_equal &= ours == plain
                    other = "the same" if ours == plain else plain
                    print(f"| `{commit[:8]}` | {ours} | {other} |", flush=True)
            finally:
                await team.bot.shut_down()
    return are_equal


if __name__ == "__main__":
    sys.exit(not anyio.run(main, *sys.argv[1:]))
