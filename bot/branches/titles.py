"""Has a model describe a branch's work: the branch's title, and the text of its pull request."""

from collections.abc import Iterator
from contextlib import suppress

import anyio

from bot.agent.messages import AssistantMessage, UserMessage
from bot.branches.branch import Branch
from bot.branches.model import metered_model, model_name
from bot.branches.records import AcceptedMessage, Answer, TitleChosen
from bot.branches.run_log import shell_runs
from bot.branches.spending import RunBudget
from bot.branches.user_message import title_of
from bot.coding import one_shot
from bot.coding.one_shot import WriteUp
from bot.coding.usage import abridged
from bot.problem import Problem
from bot.providers.catalog import Model
from bot.sessions.entries import BranchSummary, MessageEntry

_TIMEOUT_SECONDS = 90
_PASSAGE_TOKENS = 1500


def retitle(branch: Branch, title: str) -> None:
    """Give the branch a title that no later prompt or model replaces."""
    branch.record(TitleChosen())
    branch.set_title_from(title)


def needs_generated_title(branch: Branch) -> bool:
    """Return whether a model should write a title, now that the branch has its first answer.

    It should if the prompt was cut short to make one, or came with files or with background.
    """
    shell = shell_runs(branch)
    finished = {each.run for each in branch.own(Answer).values() if each.outcome == "finished"}
    if len(finished - shell.keys()) != 1 or branch.own(TitleChosen) or not branch.has_model_reply:
        return False
    said = branch.own(AcceptedMessage).values()
    needs_context = any(each.files or (each.background and each.speaker) for each in said)
    return needs_context or branch.title.endswith("…")


async def generate_title(branch: Branch, payer: str) -> bool:
    """Have a model write the title, and return whether it did. Otherwise the title stays."""
    with anyio.move_on_after(_TIMEOUT_SECONDS), suppress(Problem):
        title = await one_shot.title_for(_model_for_writing(branch, payer), _transcript(branch))
        if not branch.own(TitleChosen):
            retitle(branch, title)
            await branch.commit()
            return True
    return False


async def write_up(branch: Branch, payer: str, change: str, earlier: WriteUp | None) -> WriteUp:
    """Have a model write the commit message, title and description for a change.

    If that fails, the earlier text stays. Without one, the branch's title and last answers serve.
    """
    mask = branch.secrets.mask
    with anyio.move_on_after(_TIMEOUT_SECONDS), suppress(Problem):
        model = _model_for_writing(branch, payer)
        words = await one_shot.write_up(model, _transcript(branch), mask(change))
        return WriteUp(**{name: mask(text) for name, text in words})
    if earlier:
        return earlier.model_copy(update={"commit": "Make further changes"})
    messages = (entry.message for entry in branch.path if isinstance(entry, MessageEntry))
    answers = [m.text for m in messages if isinstance(m, AssistantMessage) and _is_final_text(m)]
    title = title_of(branch.title) or "Changes from forkbot"
    return WriteUp(title=title, commit=title, description=mask("\n\n".join(answers[-5:])))


def _model_for_writing(branch: Branch, payer: str) -> Model:
    budget = RunBudget(branch.services.ledger, payer)
    model = metered_model(branch, model_name(branch), budget, thinking="default")
    if model.is_fake:
        raise Problem("The offline model cannot write that.")
    return model


def _transcript(branch: Branch) -> str:
    return "\n\n".join(abridged(passage, _PASSAGE_TOKENS) for passage in _passages(branch))


def _passages(branch: Branch) -> Iterator[str]:
    """Yield the prompts, the final replies and the adopted summaries, without any tool calls."""
    for entry in branch.path:
        match entry:
            case MessageEntry(message=UserMessage(content=text)) if entry.sources:
                yield text
            case MessageEntry(message=AssistantMessage() as reply) if _is_final_text(reply):
                yield f"[the agent]\n{reply.text}"
            case BranchSummary():
                yield f"[From another branch]\n{entry.summary}"


def _is_final_text(reply: AssistantMessage) -> bool:
    return reply.stop_reason == "stop" and bool(reply.text.strip())
