"""What a thread is told when its repository cannot be fetched."""

import pytest

from tests.scenarios.installed import git
from tests.scenarios.team import one_platform


@one_platform
@pytest.mark.slow
async def test_threads_and_races_start_from_the_mirror_and_say_so(team):
    await team.start()
    await team.answered("hello")
    git(team.repo, "commit", "-q", "--allow-empty", "-m", "Just pushed")
    assert "Just pushed" in await team.look(await team.answered("hi"), 2, "git log -1")

    team.repo.rename(team.repo.with_name("away"))
    answer = await team.answer(await team.ask("hello again"), 1)
    assert "Cannot fetch" in answer.text and "It was last updated" in answer.text
    race = await team.ask("!race test/test-model test/test-model -- hello")
    await team.post(race, "It was last updated")
    await team.jobs_done()
