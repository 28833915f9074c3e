from bot.branches.compaction import recap
from bot.branches.history import fork, undo
from bot.branches.memory_store import MemoryStore
from bot.coding.compaction import ContextBudget
from bot.sessions.replay import replay
from tests.bot.branches.project import project, work

__all__ = ["project"]

CENTS = "Prices are in cents."


async def remember(branch):
    store = MemoryStore(branch.services.data_dir, "shop", branch.base.url)
    await store.add(CENTS, by="Alice", origin="a message")


def times_told(branch):
    return sum(
        CENTS in each.content for each in replay(branch.path).messages if each.role == "user"
    )


async def test_a_summary_keeps_the_facts_that_the_system_prompt_lacks_if_they_fit(project):
    branch = await project.start({})
    await work(branch, "true")

    def summary(spare):
        return recap(branch, "So far.", ContextBudget(100_000, 0), (), spare)

    assert "team's notes" not in summary(10_000)
    await remember(branch)
    assert CENTS in summary(10_000)
    assert CENTS not in summary(10)


async def test_a_fork_and_an_undo_keep_their_messages_and_then_get_a_later_fact(project):
    branch = await project.start({})
    await work(branch, "true")
    before = replay(branch.path).messages
    await remember(branch)
    await work(branch, "true")

    child = await fork(branch, 1)
    await undo(branch, 1)
    for each in (child, branch):
        assert times_told(each) == 0
        await work(each, "true")
        await work(each, "true")
        assert replay(each.path).messages[: len(before)] == before
        assert times_told(each) == 1 and CENTS not in each.base.system
