"""GitLab's own names for a merge request lead to its head."""

import pytest

from tests.scenarios.team import bash, one_platform


@one_platform
@pytest.mark.parametrize("forge", ["gitlab"], indirect=True)
async def test_a_merge_request_is_checked_out_by_its_link_and_fetched_by_its_number(forge, team):
    await team.start_on(forge)
    for name in ("tax", "tips"):
        forge.commit(name, {f"{name}.py": f"{name}\n"})
        number = forge.add_pull(name)
        # A project that was copied with `git push --mirror` has the other forge's refs too.
        forge.git("update-ref", f"refs/pull/{number}/head", "HEAD")
    team.model.script(
        bash("cat tax.py; forkbot fetch 2 >/dev/null 2>&1; git show origin/pr/2:tips.py")
    )
    await team.answered(f"pr:{forge.topic(1).url}/diffs compare them")
    assert team.model.requests[-1].results[-1].split() == ["tax", "tips"]
