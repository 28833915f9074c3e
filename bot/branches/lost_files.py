"""Tells a thread and its model what a power cut or the end of a pod has cost their files."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

from bot.agent.messages import AssistantMessage, JsonObject, ToolResult
from bot.agent.tools import Output, Tool, ToolStream
from bot.branches.branch import Branch
from bot.branches.records import (
    AcceptedMessage,
    Answer,
    Checkpoint,
    CommitPacked,
    PendingAttachments,
    ShellBegun,
)
from bot.coding.calls import translate_call
from bot.notices import Announcement
from bot.phrases import paths_named
from bot.problem import Problem
from bot.sessions.entries import BranchSummary, Entry, MessageEntry
from bot.sessions.tree import EntryList
from bot.workspace.api import Recovery, Workspace

_GO_ON = (
    "This call did not finish, and your background processes have ended. "
    "Your next call gets a new sandbox. Redo what is missing, and go on."
)
_NOT_RUN = "Not run, because the files were lost after you planned this."


async def report(branch: Branch, workspace: Workspace) -> bool:
    """Go back to the last checkpoint if files were lost, and return whether any were.

    The model learns of it with its next message. While it works, its next call reports instead.
    """
    if branch.is_model_working:
        return False
    if loss := await describe(branch, workspace):
        with branch.log.together():
            branch.accept(
                AcceptedMessage(speaker=None, text=loss, background=True, belongs_to="files")
            )
            _announce(branch, loss)
        await branch.commit()
    await workspace.forget_recovery()
    return loss is not None


@asynccontextmanager
async def left_for_later(workspace: Workspace) -> AsyncIterator[None]:
    """Suppress a failure that a loss has caused. The next call or checkpoint reports the loss."""
    try:
        yield
    except Problem:
        if not await workspace.recover():
            raise


class LossReporter:
    """Wraps a run's tools so that a call which fails for a loss says so, and the run goes on.

    The reply's further calls are not run, since the model planned them for the files that it had.
    """

    def __init__(self, branch: Branch, workspace: Workspace) -> None:
        self._branch = branch
        self._workspace = workspace
        self._outdated_reply: str | None = None

    def wrap(self, tool: Tool) -> Tool:
        async def execute(arguments: JsonObject) -> ToolStream:
            if self._outdated_reply and self._outdated_reply == self._latest_reply():
                raise Problem(_NOT_RUN)
            try:
                async with aclosing(tool.execute(arguments)) as stream:
                    async for item in stream:
                        if isinstance(item, Output) and not item.ok:
                            item = await self._report() or item
                        yield item
            except Problem:
                if (result := await self._report()) is None:
                    raise
                yield result

        return replace(tool, execute=execute)

    async def _report(self) -> Output | None:
        """Tell the thread of any loss, and return the result that tells the model."""
        if loss := await describe(self._branch, self._workspace):
            _announce(self._branch, loss)
            self._outdated_reply = self._latest_reply()
        await self._workspace.forget_recovery()
        return Output(f"{loss}\n{_GO_ON}", ok=False) if loss else None

    def _latest_reply(self) -> str | None:
        messages = (each for each in reversed(self._branch.path) if isinstance(each, MessageEntry))
        return next((each.id for each in messages if each.message.role == "assistant"), None)


async def describe(branch: Branch, workspace: Workspace) -> str | None:
    """Restore the files if need be, and describe the loss that nobody has been told of."""
    recovery = await workspace.recover()
    if recovery is None:
        return None
    saved, unsaved = _split_at_checkpoint(branch)
    checkpoint, answer = saved.latest(Checkpoint), saved.latest(Answer)
    too_big = checkpoint.left_out if checkpoint and not recovery.folder else ()
    has_changed = _has_changed(recovery, checkpoint, unsaved)
    if not (has_changed or too_big or recovery.had_processes):
        return None
    point = f"answer {answer.number}" if answer else "the start"
    if checkpoint and checkpoint.answer is None:
        point = f"a checkpoint after {point}"
    loss = f"{recovery.cause}, so the files are back as they were at {point}."
    if has_changed:
        loss += " Later changes and commits are no longer in place."
    elif recovery.had_processes:
        loss += " The background processes have ended, and what they wrote since is gone."
    if recovery.salvaged:
        loss += (
            f" The changed files that had reached the disk are in `{recovery.folder}`, and may be "
            f"incomplete: {paths_named(recovery.salvaged)}."
        )
    elif has_changed and (edited := _edited_paths(unsaved)):
        loss += f" That includes the edits to {paths_named(edited)}."
    if has_changed and not recovery.folder and unsaved.last(BranchSummary):
        number = answer.number if answer else 0
        loss += f" To redo the adoption, go back with `!undo {number}`, and adopt again."
    if too_big:
        loss += f" These were too big for a checkpoint, and are gone too: {paths_named(too_big)}."
    return branch.secrets.mask(loss)


def _has_changed(recovery: Recovery, checkpoint: Checkpoint | None, unsaved: EntryList) -> bool:
    """Return whether anything but a background process may have changed the lost files."""
    if checkpoint and recovery.checkpoint and checkpoint.files == recovery.checkpoint:
        return False
    lost_commit = not recovery.folder and unsaved.latest(CommitPacked)  # nothing salvages a pod's
    return bool(recovery.salvaged or lost_commit or any(map(_may_change_files, unsaved)))


def _announce(branch: Branch, loss: str) -> None:
    _expect_attachments_again(branch)
    branch.notify(Announcement(loss))


def _edited_paths(entries: EntryList) -> list[str]:
    """Return the files that the `write` and `edit` tools have changed."""
    messages = [entry.message for entry in entries if isinstance(entry, MessageEntry)]
    done = {each.tool_call_id for each in messages if isinstance(each, ToolResult) and each.ok}
    replies = (each for each in messages if isinstance(each, AssistantMessage))
    calls = [translate_call(call) for reply in replies for call in reply.tool_calls]
    edits = (call for call in calls if call.id in done and call.name in ("write", "edit"))
    paths = ((call.arguments or {}).get("path") for call in edits)
    return [*dict.fromkeys(path for path in paths if isinstance(path, str))]


def _split_at_checkpoint(branch: Branch) -> tuple[EntryList, EntryList]:
    """Return the branch's path up to its latest checkpoint, and the rest."""
    path = [*branch.path]
    end = max((at for at, entry in enumerate(path, 1) if Checkpoint.is_kind_of(entry)), default=0)
    return EntryList(path[:end]), EntryList(path[end:])


def _may_change_files(entry: Entry) -> bool:
    match entry:
        case MessageEntry(message=AssistantMessage(tool_calls=calls)):
            return any(translate_call(call).name != "read" for call in calls)
        case _:
            return isinstance(entry, BranchSummary) or ShellBegun.is_kind_of(entry)


def _expect_attachments_again(branch: Branch) -> None:
    """Have the attachments copied in again that reached the home folder after the checkpoint."""
    saved, unsaved = _split_at_checkpoint(branch)
    records = [saved.latest(PendingAttachments), *unsaved.records(PendingAttachments).values()]
    if files := {file.path: file for due in records if due for file in due.files}:
        branch.record(PendingAttachments(files=tuple(files.values())))
