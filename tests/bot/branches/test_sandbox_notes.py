from bot.branches import sandbox_notes
from bot.branches.compaction import recap
from bot.branches.history import undo
from bot.coding.compaction import ContextBudget
from bot.sessions.replay import replay
from tests.bot.branches.project import SECRET, project, work

__all__ = ["project"]


def configure(branch, **changes):
    repos = branch.services.repos
    repos["shop"] = repos["shop"].model_copy(update=changes)


async def hosts_told(branch):
    """The hosts that the next prompt names, or None if it says nothing of the sandbox."""
    await work(branch, "true")
    prompt = [each for each in replay(branch.path).messages if each.role == "user"][-1].content
    return prompt.partition("without asking: ")[2].partition(".\n")[0] or None


async def test_a_change_is_told_once_and_again_if_the_model_has_lost_it(project):
    branch = await project.start({})
    assert await hosts_told(branch) is None
    configure(branch, allow_hosts=("a.example.com",))
    assert [await hosts_told(branch), await hosts_told(branch)] == ["a.example.com", None]
    assert "a.example.com" in recap(branch, "So far.", ContextBudget(100_000, 0), (), 10_000)
    await undo(branch, 1)
    assert await hosts_told(branch) == "a.example.com"
    configure(branch, allow_hosts=())
    assert [await hosts_told(branch), await hosts_told(branch)] == ["none", None]


async def test_the_model_is_told_which_loopback_ports_are_the_hosts(project):
    branch = await project.start({})
    configure(branch, allow_hosts=("localhost:3141", "localhost", "a.example.com:8443"))
    assert "cannot take their ports: localhost:3141.\n" in sandbox_notes.describe_for_system_prompt(
        branch, branch.repo
    )


async def test_a_long_command_is_masked_before_it_is_cut(project):
    branch = await project.start({})
    configure(branch, setup="x" * 990 + SECRET + "y" * 5000)
    text = sandbox_notes.describe_for_system_prompt(branch, branch.repo)
    assert SECRET[:8] not in text and len(text) < 2500


async def test_without_a_thread_the_model_is_offered_no_buttons_or_uploads(project):
    system = (await project.start({})).base.system
    assert "has no thread" in system and "propose-pr" not in system and "`!" not in system
