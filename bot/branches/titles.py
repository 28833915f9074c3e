"""Words for what a branch has done: its title, and the write-up of a pull request."""

from collections.abc import Iterator
from contextlib import suppress

import anyio

from bot.agent.messages import AssistantMessage, UserMessage
from bot.branches.branch import Branch
from bot.branches.model import model_name, model_of
from bot.branches.quotas import RunBudget
from bot.branches.records import Accepted, Answer, Titled
from bot.branches.run_log import shell_runs
from bot.branches.user_message import title_of
from bot.coding import one_shot as describing
from bot.coding.one_shot import WriteUp
from bot.coding.usage import abridged
from bot.problem import Problem
from bot.providers.catalog import Model
from bot.sessions.entries import BranchSummary, MessageEntry

_SECONDS = 90
_PASSAGE_TOKENS = 1500


def retitle(branch: Branch, title: str) -> None:
    """For good: no prompt and no model names the branch after this."""
    branch.record(Titled())
    branch.name_after(title)


def lacks_title(branch: Branch) -> bool:
    """After its first answer: whether the prompt was too long for one, or leaned on background."""
    by_shell = shell_runs(branch)
    finished = {each.run for each in branch.own(Answer).values() if each.outcome == "finished"}
    if len(finished - by_shell.keys()) != 1 or branch.own(Titled) or not branch.under_way:
        return False
    said = branch.own(Accepted).values()
    leaning = any(each.files or (each.background and each.speaker) for each in said)
    return leaning or branch.title.endswith("…")


async def find_title(branch: Branch, payer: str) -> bool:
    """Returns whether the title has changed. If no model writes one, the prompt will do."""
    with anyio.move_on_after(_SECONDS), suppress(Problem):
        title = await describing.title_for(_writer(branch, payer), _transcript(branch))
        if not branch.own(Titled):
            retitle(branch, title)
            await branch.commit()
            return True
    return False


async def write_up(branch: Branch, payer: str, change: str, earlier: WriteUp | None) -> WriteUp:
    """If no model writes one, the earlier one stays, or the thread's title and answers stand in."""
    mask = branch.secrets.mask
    with anyio.move_on_after(_SECONDS), suppress(Problem):
        words = await describing.write_up(_writer(branch, payer), _transcript(branch), mask(change))
        return WriteUp(**{name: mask(text) for name, text in words})
    if earlier:
        return earlier.model_copy(update={"commit": "Make further changes"})
    messages = (entry.message for entry in branch.path if isinstance(entry, MessageEntry))
    answers = [m.text for m in messages if isinstance(m, AssistantMessage) and _is_answer(m)]
    title = title_of(branch.title) or "Changes from forkbot"
    return WriteUp(title=title, commit=title, description=mask("\n\n".join(answers[-5:])))


def _writer(branch: Branch, payer: str) -> Model:
    model = model_of(
        branch, model_name(branch), RunBudget(branch.services.ledger, payer), "default"
    )
    if model.is_fake:
        raise Problem("The offline model cannot write that.")
    return model


def _transcript(branch: Branch) -> str:
    return "\n\n".join(abridged(passage, _PASSAGE_TOKENS) for passage in _passages(branch))


def _passages(branch: Branch) -> Iterator[str]:
    for entry in branch.path:
        match entry:
            case MessageEntry(message=UserMessage(content=text)) if entry.sources:
                yield text
            case MessageEntry(message=AssistantMessage() as reply) if _is_answer(reply):
                yield f"[the agent]\n{reply.text}"
            case BranchSummary():
                yield f"[From another branch]\n{entry.summary}"


def _is_answer(reply: AssistantMessage) -> bool:
    return reply.stop_reason == "stop" and bool(reply.text.strip())
