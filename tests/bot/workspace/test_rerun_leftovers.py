"""What `setup` writes when it runs again, after a host is allowed, is not the thread's work."""

import pytest

from bot.workspace.diffs import Changes
from tests.bot.workspace.fixtures import sh
from tests.bot.workspace.test_setup import NEEDS_A_HOST, Team

SETUP = f"{NEEDS_A_HOST.strip()} && cat requirements.txt > lock || ! grep more requirements.txt"


@pytest.mark.parametrize(
    ("before", "work", "leftovers"),
    [
        ("true", ["mine"], ["lock"]),
        ("echo most >> requirements.txt", ["lock", "mine", "requirements.txt"], []),
    ],
)
async def test_it_is_left_out_unless_it_may_follow_from_the_threads_edits(
    thread, push, before, work, leftovers
):
    team = Team()
    push({"requirements.txt": "more"}, "feature")
    workspace = await thread(SETUP, "feature", permit=team.permit)
    changes = Changes(workspace.folders)
    await sh(workspace, f"test ! -s lock; {before}")
    first = await changes.snapshot(None)

    team.verdict = "allow"
    workspace.hosts_allowed(["index.invalid"])
    await sh(workspace, "grep more lock; touch mine")
    second = await changes.snapshot(first.tree)
    assert [file.path for file in (await changes.diff(None, second.tree)).files] == work
    assert second.change.files == len(work) - first.total.files
    assert await changes.leftovers() == leftovers
