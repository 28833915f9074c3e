"""Tells a thread and its model what a power cut has cost their files."""

from bot.agent.messages import AssistantMessage
from bot.branches.branch import Branch
from bot.branches.records import Accepted, Answer, Checkpoint, Due, ShellBegun
from bot.coding.calls import translated
from bot.sessions.entries import BranchSummary, Entry, MessageEntry
from bot.sessions.trail import Trail
from bot.workspace.checkpoints.folders import Folders
from bot.workspace.wording import paths_named


async def recover(branch: Branch, folders: Folders) -> None:
    """Restore the folders if a power cut may have damaged them, and report any loss."""
    if report := await loss_report(branch, folders):
        with branch.log.together():
            branch.accept(Accepted(speaker=None, text=report, background=True, belongs_to="files"))
            _expect_attachments_again(branch)
            branch.audience.announce(report)
        await branch.commit()
    folders.forget_recovery()


async def loss_report(branch: Branch, folders: Folders) -> str | None:
    """Restore the folders if need be, and describe the loss that nobody has been told of."""
    recovery = await folders.recover()
    if recovery is None:
        return None
    saved, unsaved = _split_at_checkpoint(branch)
    if not (recovery.salvaged or any(map(_may_change_files, unsaved))):
        return None
    checkpoint, answer = saved.latest(Checkpoint), saved.latest(Answer)
    point = f"answer {answer.number}" if answer else "the start"
    if checkpoint and checkpoint.answer is None:
        point = f"a checkpoint after {point}"
    report = (
        f"forkbot's machine lost power or crashed, so the files are back as they were at {point}. "
        "Later changes and commits are no longer in place."
    )
    if recovery.salvaged:
        report += (
            f" The changed files that had reached the disk are in `{recovery.folder}`, and may be "
            f"incomplete: {paths_named(recovery.salvaged)}."
        )
    return report


def _split_at_checkpoint(branch: Branch) -> tuple[Trail, Trail]:
    """Return the branch's path up to its latest checkpoint, and the rest."""
    path = [*branch.path]
    end = max((at for at, entry in enumerate(path, 1) if Checkpoint.is_kind_of(entry)), default=0)
    return Trail(path[:end]), Trail(path[end:])


def _may_change_files(entry: Entry) -> bool:
    match entry:
        case MessageEntry(message=AssistantMessage(tool_calls=calls)):
            return any(translated(call).name != "read" for call in calls)
        case _:
            return isinstance(entry, BranchSummary) or ShellBegun.is_kind_of(entry)


def _expect_attachments_again(branch: Branch) -> None:
    """Those that were put in the home folder after the checkpoint are gone from it."""
    saved, unsaved = _split_at_checkpoint(branch)
    records = [saved.latest(Due), *unsaved.records(Due).values()]
    if files := {file.path: file for due in records if due for file in due.files}:
        branch.record(Due(files=tuple(files.values())))
