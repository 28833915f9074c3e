"""Exports a branch or a whole session as HTML, Markdown, a patch or a session file for Tau.

This module reads the log and the snapshots, and writes to neither. `bot.render.export` has the
layout of each format.
"""

from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TypeVar

import anyio.to_thread

from bot.agent.messages import AssistantMessage, Thinking, ToolResult, UserMessage
from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.history import changes_at, last_number
from bot.branches.records import (
    AcceptedMessage,
    Answer,
    AnswerChanges,
    AnswerProved,
    CheckResult,
    RequestCost,
    RunStarted,
    ShellEnded,
)
from bot.chat.records import RunEnded, ThreadBound
from bot.coding.usage import total_usage
from bot.problem import Problem
from bot.render.export import tau
from bot.render.export.document import (
    CollapsedItem,
    ExportDocument,
    ExportedAnswer,
    ExportedBranch,
    ExportedChange,
    ExportedRun,
    ExportItem,
    ForkOrigin,
    MessageItem,
    NoticeItem,
    ReplyItem,
    Rewrite,
    Snippet,
    ToolCallItem,
    document_versions,
    exported_change,
    rewritten,
    tool_call_item,
    with_result,
)
from bot.render.export.formats import ExportFormat
from bot.render.export.markdown import as_markdown
from bot.render.phrases import (
    answer_label,
    describe_size,
    list_names,
    mask_and_strip,
    strip_controls,
)
from bot.render.proof import remarks, verdict
from bot.render.replies import patch_base
from bot.sessions.entries import BranchSummary, Compaction, Custom, Entry, Leaf, MessageEntry
from bot.sessions.replay import replay
from bot.sessions.tree import EntryList, Tree
from bot.workspace.api import Diff, Size

Version = TypeVar("Version", ExportDocument, tau.TauSession)

_NOTE_HEADING = "forkbot's note to the model"
_STOP_NOTICES = {
    "length": "The reply was cut off at the model's output limit.",
    "refusal": "The model refused to answer.",
}
_TAU_NOTE = (
    "Tau opens this once its index lists it: forkbot's `docs/reference/export.md` has the "
    "commands. The changed files are not in it, but in the `patch` format."
)


@dataclass(frozen=True)
class ExportFile:
    """An exported file, ready to upload or to save."""

    name: str
    data: bytes
    notes: tuple[str, ...] = ()
    """What the reader should know, and cannot see in the file."""


async def export_branch(branch: Branch, form: ExportFormat, limit: int | None = None) -> ExportFile:
    """Export the path from the root to where the branch stands, in at most `limit` bytes."""
    match form:
        case ExportFormat.PATCH:
            return await _patch(branch)
        case ExportFormat.TAU:
            versions = tau.versions(_tau_session(branch))
            file = await _write(branch, "jsonl", tau.as_tau, versions, limit)
            return replace(file, notes=(_TAU_NOTE, *file.notes))
    return await _write_document(branch, form, await _branch_document(branch), limit)


async def export_session(root: Branch, form: ExportFormat) -> ExportFile:
    """Export all branches. A patch or a Tau session can hold only one, so it holds the root."""
    if form in (ExportFormat.PATCH, ExportFormat.TAU):
        return await export_branch(root, form)
    return await _write_document(root, form, await _session_document(root), None)


# The formats


async def _write_document(
    branch: Branch, form: ExportFormat, document: ExportDocument, limit: int | None
) -> ExportFile:
    from bot.render.export.html import as_html  # `serve` loads jinja2 and pygments only for this

    suffix, writer = ("html", as_html) if form is ExportFormat.HTML else ("md", as_markdown)
    return await _write(branch, suffix, writer, document_versions(document), limit)


async def _write(
    branch: Branch,
    suffix: str,
    writer: Callable[[Version], Iterable[str]],
    versions: Iterable[Version],
    limit: int | None,
) -> ExportFile:
    """Write the first version that fits within `limit`. Each is shorter than the one before."""
    name = f"forkbot-{branch.name}.{suffix}"
    command = f"forkbot export {branch.log.id} --branch {branch.name}"
    whole = f"The operator can get it whole with `{command}`."

    def first_that_fits() -> ExportFile:
        for version in versions:
            data = bytearray()
            for text in writer(version):
                data += text.encode(errors="replace")
                if limit and len(data) > limit:
                    break
            else:
                note = f"Shortened to fit an upload: {version.shortened}. {whole}"
                return ExportFile(name, bytes(data), (note,) if version.shortened else ())
        raise Problem(f"Even shortened, this export is too big to upload. {whole}")

    return await anyio.to_thread.run_sync(first_that_fits, abandon_on_cancel=True)


def _tau_session(branch: Branch) -> tau.TauSession:
    """Return the branch's conversation, masked, in the form that Tau goes on from."""
    path, mask = [*branch.path], branch.secrets.mask
    context = replay(path)
    if context.summary is None and not context.turns:
        raise Problem(
            "No model has been asked anything here, so there is nothing to carry on from."
        )
    past = replay([entry for entry in path if not isinstance(entry, Compaction)]).turns
    return tau.TauSession(
        title=strip_controls(mask(branch.title)),
        time=path[-1].time,
        earlier=[rewritten(each, mask) for key, each in past.items() if key not in context.turns],
        summary=context.summary and mask(context.summary),
        turns=[rewritten(each, mask) for each in context.turns.values()],
    )


async def _patch(branch: Branch) -> ExportFile:
    """Return all changes from the start to the latest answer, for `git apply`."""
    if not (branch.base and branch.answers):
        raise Problem("There is no answer here yet, so there is no patch.")
    diff = await _diff_between(branch, None, next(reversed(branch.answers)))
    if diff.has_secret:
        raise Problem("A changed file holds a secret, so there is no patch.")
    if diff.patch is None:
        raise Problem("The patch is over 8 MB. Use `!pr` to get the changes out.")
    left_out = list_names([*map(branch.secrets.mask, diff.left_out)])
    lacking = [f"Changed, but not fit for a patch: {left_out}."] if left_out else []
    if not diff.patch:
        raise Problem(" ".join(lacking) or "No file has changed, so there is no patch.")
    base = patch_base(diff.upstream or [branch.base.commit])
    usage = f"{describe_size(diff.size)}, for `git apply` on {base}."
    return ExportFile(f"forkbot-{branch.name}.patch", diff.patch, (usage, *lacking))


# From the log to an `ExportDocument`


async def _branch_document(branch: Branch) -> ExportDocument:
    """Return the branch's path from the root, without undone work or any other branch's."""
    spent = branch.inherited_entries.records(RequestCost) | branch.own(RequestCost)
    exported = await _BranchExporter(branch).export([*branch.path], spent.values())
    return _document(branch, [exported], spent.values())


async def _session_document(root: Branch) -> ExportDocument:
    """Return what each branch did itself, in the order in which it happened."""
    tree, branches = root.log.tree, []
    for branch in [*map(root.in_same_session, tree.heads)]:
        exporter = _BranchExporter(branch)
        exported = await exporter.export([*branch.own_entries], branch.own(RequestCost).values())
        branches.append(replace(exported, origin=_fork_origin(branch)))
    return _document(root, branches, tree.everything.records(RequestCost).values())


def _document(
    branch: Branch, branches: list[ExportedBranch], spent: Iterable[RequestCost]
) -> ExportDocument:
    base, repo = branch.base, branch.target.repo
    return ExportDocument(
        session=branch.log.id,
        repo=repo and _clean(branch, repo),
        start=_clean(branch, f"{base.git_branch} at {base.commit[:12]}") if base else None,
        began=next(iter(branch.path)).time,
        usage=total_usage(each.usage for each in spent),
        branches=tuple(branches),
    )


def _fork_origin(branch: Branch) -> ForkOrigin | None:
    if not (forked := branch.forked):
        return None
    # A racer runs before it has a thread. A fork's runs wait for its thread.
    before_thread = takewhile(lambda entry: not ThreadBound.is_kind_of(entry), branch.own_entries)
    answer = next(reversed(branch.inherited_entries.records(Answer)), None)
    is_racer = any(map(RunStarted.is_kind_of, before_thread))
    return ForkOrigin(forked.parent, forked.number, answer, is_racer)


def _clean(branch: Branch, text: str) -> str:
    """Mask a text and strip its control characters.

    The log's masking is not enough: the model's own words were never masked, and a secret may be
    newer than the log.
    """
    return mask_and_strip(text, branch.secrets.mask)


class _BranchExporter:
    """Turns one branch's entries into runs, each with its answer and its diff.

    It reads what it needs from the branch at the start, since a run may go on while diffs are made.
    """

    def __init__(self, branch: Branch) -> None:
        everything = branch.log.tree.everything
        self._branch = branch
        self._current_answers = branch.answers
        self._pending = [*branch.pending.values()]
        self._sizes = {
            each.answer: each.change for each in everything.records(AnswerChanges).values()
        }
        proved = everything.records(AnswerProved).values()
        self._proofs = {each.answer: each.proof for each in proved}
        self._errors = {each.run: each.error for each in everything.records(RunEnded).values()}
        self._answered = {each.run for each in everything.records(Answer).values()}
        self._spent: dict[str | None, list[RequestCost]] = {}
        for each in everything.records(RequestCost).values():
            self._spent.setdefault(each.run, []).append(each)

    async def export(self, entries: list[Entry], spent: Iterable[RequestCost]) -> ExportedBranch:
        branch, check = self._branch, None
        changed = branch.path.latest(AnswerChanges)
        if checked := branch.own_entries.latest(CheckResult):
            verdict = "passed" if checked.passed else "failed"
            check = ToolCallItem(
                "check", verdict, checked.passed, (Snippet(self._clean(checked.output)),)
            )
        return ExportedBranch(
            name=branch.name,
            title=self._clean(branch.title) or "Untitled",
            origin=None,
            model=branch.model and self._clean(branch.model),
            size=changed.total if changed else None,
            costs=tuple(each.amount for each in spent),
            check=check,
            runs=tuple([each async for each in self._runs(entries) if each != ExportedRun(())]),
        )

    async def _runs(self, entries: list[Entry]) -> AsyncIterator[ExportedRun]:
        """Yield what led to each answer and to each undo, and then whatever has come since."""
        tree = self._branch.log.tree
        transcript = _Transcript(tree, self._clean)
        before: str | None = None
        for entry in entries:
            match entry:
                case Custom(kind=Answer.kind):
                    yield ExportedRun(transcript.pop_items(), await self._answer(entry, before))
                    before = entry.id
                case Leaf(parent_id=str(target)):
                    path = tree.path_to(target)
                    answer = next(reversed(EntryList(path).records(Answer)), None)
                    if answer != before and entry is not entries[0]:
                        transcript.add_notice(
                            f"Back to {answer_label(last_number(path))}, with the files"
                        )
                        yield ExportedRun(transcript.pop_items())
                    before = answer
                case Custom(kind=RunEnded.kind):
                    ended = RunEnded.model_validate(entry.data)
                    if ended.error and ended.run not in self._answered:
                        transcript.add_notice(f"A run could not begin. {ended.error}")
                case _:
                    transcript.read(entry)
        for said in self._pending:
            transcript.add_message(said, "not yet passed to the model")
        yield ExportedRun(transcript.pop_items())

    async def _answer(self, entry: Custom, before: str | None) -> ExportedAnswer:
        answer = Answer.model_validate(entry.data)
        spent, error = self._spent.get(answer.run, []), self._errors.get(answer.run)
        proof = self._proofs.get(entry.id)
        return ExportedAnswer(
            entry=entry.id,
            number=answer.number,
            outcome=answer.outcome,
            seconds=answer.seconds,
            costs=tuple(each.amount for each in spent),
            models=tuple(dict.fromkeys(self._clean(each.model) for each in spent)),
            error=error and self._clean(error),
            undone=entry.id not in self._current_answers,
            change=await self._change(before, entry.id),
            verdict=verdict(proof) if proof else None,
            remarks=tuple(map(self._clean, remarks(proof))) if proof else (),
        )

    async def _change(self, before: str | None, answer: str) -> ExportedChange:
        try:
            return exported_change(await _diff_between(self._branch, before, answer), self._clean)
        except Problem as problem:
            note = self._clean(f"There is no diff. {problem}")
            return ExportedChange(self._sizes.get(answer), notes=(note,))

    def _clean(self, text: str) -> str:
        return _clean(self._branch, text)


class _Transcript:
    """Collects the items that lead to the next answer."""

    def __init__(self, tree: Tree, clean: Rewrite) -> None:
        self._tree = tree
        self._clean = clean
        self._items: list[ExportItem] = []
        self._open_calls: list[tuple[str, int]] = []
        """The id and the item's index of each tool call that has no result yet."""
        self._in_run = False
        """Whether the model has replied since the last answer."""

    def read(self, entry: Entry) -> None:
        """Add the items for an entry, if it holds anything that people read."""
        match entry:
            case MessageEntry():
                self._read_message(entry)
            case Compaction(summary=summary):
                self._items.append(
                    CollapsedItem("Older turns were summarised", self._clean(summary))
                )
            case BranchSummary(summary=summary):
                self.add_notice("A fork's changes were adopted")
                self._items.append(CollapsedItem("What the fork had done", self._clean(summary)))
            case Custom(kind=ShellEnded.kind):
                if self._items and isinstance(command := self._items[-1], MessageItem):
                    self._items[-1] = replace(command, manner=None, background=False)
                self._items.append(
                    ReplyItem(self._clean(ShellEnded.model_validate(entry.data).text))
                )

    def add_notice(self, text: str) -> None:
        self._items.append(NoticeItem(self._clean(text)))

    def add_message(self, said: AcceptedMessage, manner: str | None = None) -> None:
        """Add what someone said. `manner` is a remark that goes beside the speaker's name."""
        clean = self._clean
        if said.speaker is None:
            self._items.append(CollapsedItem(_NOTE_HEADING, clean(said.text)))
            return
        if said.background:
            manner = clean(f"background from {said.about}") if said.about else "background"
        if said.corrects is not None:
            manner = "edited their message" if said.text or said.files else "withdrew their message"
        names = tuple(clean(file.name) for file in said.files)
        speaker = clean(said.speaker).strip() or "someone"
        self._items.append(
            MessageItem(speaker, said.time, clean(said.text), manner, said.background, names)
        )

    def pop_items(self) -> tuple[ExportItem, ...]:
        """Return the items collected so far, and start afresh."""
        items, self._items, self._open_calls, self._in_run = tuple(self._items), [], [], False
        return items

    def _read_message(self, entry: MessageEntry) -> None:
        match message := rewritten(entry.message, self._clean):
            case UserMessage() if entry.sources:
                self._read_prompt(entry.sources, message)
            case UserMessage():
                # The log holds forkbot's own notes only as the text that the model was sent.
                note = message.content.removeprefix("[forkbot: ").removesuffix("]")
                self._items.append(CollapsedItem(_NOTE_HEADING, note))
            case AssistantMessage():
                self._open_calls, self._in_run = [], True
                self._read_reply(message)
            case ToolResult():
                self._read_result(message)

    def _read_prompt(self, sources: tuple[str, ...], message: UserMessage) -> None:
        """Add a message's sources. Only they show which accepted texts belong to this path."""
        first = len(self._items)
        entries = EntryList(self._tree.entries[key] for key in sources)
        for said in entries.records(AcceptedMessage).values():
            self.add_message(said, "during the run" if self._in_run else None)
        for at in reversed(range(first, len(self._items))):
            if isinstance(item := self._items[at], MessageItem) and item.files:
                self._items[at] = replace(item, images=message.images)
                break

    def _read_reply(self, reply: AssistantMessage) -> None:
        thoughts = (part.text.strip() for part in reply.content if isinstance(part, Thinking))
        if thinking := "\n\n".join(filter(None, thoughts)):  # some are only a signature
            self._items.append(CollapsedItem("Thinking", thinking))
        if reply.text.strip():
            self._items.append(ReplyItem(reply.text))
        for call in reply.tool_calls:
            self._open_calls.append((call.id, len(self._items)))
            self._items.append(tool_call_item(call))
        if notice := _STOP_NOTICES.get(reply.stop_reason):
            self.add_notice(notice)

    def _read_result(self, result: ToolResult) -> None:
        """Attach a result to its call. Two calls may share an id, and then they match in order."""
        for call, at in self._open_calls:
            if call == result.tool_call_id and isinstance(step := self._items[at], ToolCallItem):
                self._items[at] = with_result(step, result)
                self._open_calls.remove((call, at))
                break


# Diffs


async def _diff_between(branch: Branch, old: str | None, new: str | None) -> Diff:
    """Return the changes between two answers, each given by its entry, or None for the start.

    This reads only the snapshots, so it needs neither the workspace's files nor a checkpoint.
    """
    assert branch.base, "only a branch that has run has answers"
    trees = _snapshot_at(branch, old), _snapshot_at(branch, new)
    if trees[0] == trees[1]:  # as after most questions, so this spares many sandboxes
        return Diff(size=Size(), files=(), patch=b"")
    workspace = files.open_workspace(branch, branch.base, branch.name, ())
    return await workspace.diff(*trees, branch.secrets.values)


def _snapshot_at(branch: Branch, answer: str | None) -> str | None:
    if answer is None:
        return None
    if changed := changes_at(branch, answer):
        return changed.tree
    number = branch.all_answers[answer].number
    raise Problem(f"The changes at answer {number} have not been recorded.")
