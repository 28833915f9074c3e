"""Decides whether a thread's answers may go to the forge with no click.

A forge has other readers than a channel, and perhaps the whole world. So an answer goes there
unasked only while the model can know nothing that was meant for the channel alone.
"""

from bot.branches.branch import Branch
from bot.branches.records import AcceptedMessage, McpServerUsed
from bot.chat.job_records import CompactConversation, JobQueued, JobSpec, RunShell
from bot.chat.records import Fixable
from bot.sessions.entries import BranchSummary

FORGE_USER = "forge:"
"""Starts the id of a requester who has asked on the forge."""


def private_knowledge(branch: Branch) -> str | None:
    """Return why a thread may know more than the forge, as a clause, or None if it does not.

    What was undone still counts, since the model may have left it in a file or a later answer.
    """
    entries = branch.own_entries
    if branch.forked or entries.last(BranchSummary):
        return "this thread has work from another one"
    if not branch.target.for_forge:
        return "this thread began in chat"
    if entries.latest(McpServerUsed):
        return "I have used an MCP server here"
    fixes = {f"fix:{entry}" for entry in branch.own(Fixable)}  # the button's words are forkbot's
    messages = (each for each in branch.own(AcceptedMessage).values() if each.origin not in fixes)
    jobs = (each.job for each in branch.own(JobQueued).values())
    if any(map(_is_from_chat, messages)) or any(map(_has_words_from_chat, jobs)):
        return "people have written in this thread"
    return None


def _is_from_chat(said: AcceptedMessage) -> bool:
    is_from_forge = said.source == "github" or (said.speaker_id or "").startswith(FORGE_USER)
    return said.speaker is not None and not is_from_forge


def _has_words_from_chat(job: JobSpec) -> bool:
    """Return whether a job brings a person's words in, perhaps with no accepted message."""
    return isinstance(job, RunShell) or (isinstance(job, CompactConversation) and bool(job.focus))
