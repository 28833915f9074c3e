"""What stands in for the turns that a compaction takes away, beside the model's summary."""

from collections.abc import Collection
from itertools import takewhile

from bot.agent.messages import Message
from bot.branches.branch import Branch
from bot.branches.context import knowledge, machine
from bot.branches.pushing.status import push_status
from bot.branches.records import Answer
from bot.coding.compaction import Room, digest
from bot.coding.knowledge.wording import in_brief
from bot.coding.tokens import abridged, text_tokens
from bot.sessions.entries import MessageEntry
from bot.sessions.refusals import without_refused


def recap(branch: Branch, summary: str, room: Room, kept: Collection[str], spare: int) -> str:
    """`kept` are the entries that stay, and `spare` the tokens that they leave for this."""
    task = {key: prompt for key, prompt in _task(branch).items() if key not in kept}
    parts = [digest(summary, _past(branch, {*kept, *task}), room)]
    if task:
        most = min(room.recent, max(room.prompts, spare - text_tokens(parts[0])))
        prompts = "\n\n".join(task.values())
        parts.append(f"# What you are working on\n{abridged(prompts, most)}")
    parts += [f"[forkbot: {fact}]" for fact in (machine.news(branch), push_status(branch)) if fact]
    if standing := knowledge.standing(branch):
        fits = text_tokens("".join([*parts, standing])) <= spare
        then, now = knowledge.at_start(branch), knowledge.known(branch)
        parts.append(standing if fits else in_brief(then, now, room.prompts))
    return "\n\n".join(parts)


def _task(branch: Branch) -> dict[str, str]:
    """The prompts of the run in progress."""
    run = takewhile(lambda entry: not Answer.is_kind_of(entry), reversed(branch.path))
    prompts = [entry for entry in run if isinstance(entry, MessageEntry) and entry.sources]
    return {e.id: e.message.content for e in reversed(prompts) if e.message.role == "user"}


def _past(branch: Branch, elsewhere: set[str]) -> list[Message]:
    """Without forkbot's own notes, which no person asked."""
    told = [entry for entry in branch.path if type(entry) is MessageEntry]
    notes = {entry.id for entry in told if entry.message.role == "user" and not entry.sources}
    left_out = notes | elsewhere
    return [message for key, message in without_refused(told).items() if key not in left_out]
