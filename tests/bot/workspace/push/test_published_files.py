"""Files that `setup` wrote, or that hold a secret already."""

import pytest

from bot.problem import Problem
from tests.bot.workspace.published import BRANCH, SECRET, Author


async def test_what_setup_left_stays_behind_unless_it_is_tracked_and_committed(
    thread, workspaces, source
):
    source.commit({"lock": "old\n", "gone": "gone\n"})
    workspace = await thread("echo new > lock; rm gone; touch made edited")
    author = Author(workspaces, workspace, source.url)
    with pytest.raises(Problem, match="changed no file"):
        await author.publisher.preview()
    for script, changed, left_out in [
        ("echo mine > edited", "edited", "`gone`, `lock`"),
        ("git add lock made; git commit -qm Refresh", "edited\nlock", "`gone`, `made`"),
    ]:
        [note] = (await author.publish(script)).notes
        assert source.git("diff", "--name-only", "main", BRANCH) == changed
        assert f"did to {left_out} is left out" in note
    assert await author.sh("cat lock; ls made") == "new\nmade"


async def test_a_value_that_upstream_holds_is_no_reason_to_refuse_a_push(author, source):
    await author.sh(f"echo {SECRET} > copy; touch {SECRET}.txt")
    with pytest.raises(Problem, match="secret value"):
        await author.publisher.prepare("Fix it")
    source.commit({"compose.yml": f"password: {SECRET}\n"})
    await author.publish(f"git pull -q; git add copy; git commit -qm 'Use {SECRET}'")
    assert source.git("show", f"{BRANCH}:copy") == SECRET
