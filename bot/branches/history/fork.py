"""A new branch with the conversation and the files as they were at an answer."""

from bot.branches.branch import Branch, has_reply
from bot.branches.context import briefing, knowledge
from bot.branches.history.points import saved_point
from bot.branches.records import Forked
from bot.sessions.entries import Leaf, new_id


async def fork(parent: Branch, number: int) -> Branch:
    """The parent is left as it is, even in mid-run. The files are restored at the first run."""
    return fork_at(parent, number, await saved_point(parent, number))


def fork_at(parent: Branch, number: int, point: str) -> Branch:
    leaf = Leaf(parent_id=point)
    child = parent.relative(parent.log.append(new_id(), leaf).branch)
    child.record(Forked(parent=parent.name, number=number))
    # An earlier answer keeps the model that wrote it. One named before any reply may be mistyped.
    if number == parent.latest_number or not has_reply(child.path):
        child.use_model(parent.model)
        child.use_thinking(parent.thinking)
    if number == parent.latest_number:
        outdated = briefing.forgotten_by(parent, child)
        knowledge.learn(child, knowledge.known(parent), outdated)
        briefing.forget(child, outdated)
    return child
