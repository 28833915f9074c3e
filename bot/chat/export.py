"""What answers changed. It reads the snapshots, and needs neither a workspace nor a checkpoint.

From a log's entries to what people read of them.

The account of one branch, or of a whole session. It writes nothing to the log.

Makes the file of each format.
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
from bot.branches.records import Accepted, Answer, Changed, Checked, RunStarted, ShellEnded, Spent
from bot.chat.records import RunEnded, ThreadBound
from bot.coding.usage import total_usage
from bot.problem import Problem
from bot.render.export import document as shortening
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
from bot.render.replies import patch_base
from bot.sessions.entries import BranchSummary, Compaction, Custom, Entry, Leaf, MessageEntry
from bot.sessions.replay import replay
from bot.sessions.tree import EntryList, Tree
from bot.workspace.api import Diff, Size


async def diff_between(branch: Branch, old: str | None, new: str | None) -> Diff:
    """Each is the entry of an answer, or None for the start."""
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


_NOTE = "forkbot's note to the model"
_CUT_SHORT = {
    "length": "The reply was cut off at the model's output limit.",
    "refusal": "The model refused to answer.",
}


class Transcript:
    """Collects the items that lead to the next answer."""

    def __init__(self, tree: Tree, clean: Rewrite) -> None:
        self._tree = tree
        self._clean = clean
        self._items: list[ExportItem] = []
        self._open: list[tuple[str, int]] = []  # the calls that lack a result, and their places
        self._under_way = False

    def read(self, entry: Entry) -> None:
        match entry:
            case MessageEntry():
                self._read_message(entry)
            case Compaction(summary=summary):
                self._items.append(
                    CollapsedItem("Older turns were summarised", self._clean(summary))
                )
            case BranchSummary(summary=summary):
                self.mark("A fork's changes were adopted")
                self._items.append(CollapsedItem("What the fork had done", self._clean(summary)))
            case Custom(kind=ShellEnded.kind):
                if self._items and isinstance(command := self._items[-1], MessageItem):
                    self._items[-1] = replace(command, manner=None, background=False)
                self._items.append(
                    ReplyItem(self._clean(ShellEnded.model_validate(entry.data).text))
                )

    def mark(self, text: str) -> None:
        self._items.append(NoticeItem(self._clean(text)))

    def hear(self, said: Accepted, manner: str | None = None) -> None:
        clean = self._clean
        if said.speaker is None:
            self._items.append(CollapsedItem(_NOTE, clean(said.text)))
            return
        if said.background:
            manner = clean(f"background from {said.about}") if said.about else "background"
        if said.corrects is not None:
            manner = "edited their message" if said.text or said.files else "withdrew their message"
        files = tuple(clean(file.name) for file in said.files)
        speaker = clean(said.speaker).strip() or "someone"
        self._items.append(
            MessageItem(speaker, said.time, clean(said.text), manner, said.background, files)
        )

    def take(self) -> tuple[ExportItem, ...]:
        items, self._items, self._open, self._under_way = tuple(self._items), [], [], False
        return items

    def _read_message(self, entry: MessageEntry) -> None:
        match message := rewritten(entry.message, self._clean):
            case UserMessage() if entry.sources:
                self._read_prompt(entry.sources, message)
            case UserMessage():
                note = message.content.removeprefix("[forkbot: ").removesuffix("]")
                self._items.append(CollapsedItem(_NOTE, note))
            case AssistantMessage():
                self._open, self._under_way = [], True
                self._read_reply(message)
            case ToolResult():
                self._read_result(message)

    def _read_prompt(self, sources: tuple[str, ...], message: UserMessage) -> None:
        """Only a message says which of the things that were said belong to this path."""
        first = len(self._items)
        for said in (
            EntryList(self._tree.entries[key] for key in sources).records(Accepted).values()
        ):
            self.hear(said, "during the run" if self._under_way else None)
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
            self._open.append((call.id, len(self._items)))
            self._items.append(tool_call_item(call))
        if remark := _CUT_SHORT.get(reply.stop_reason):
            self.mark(remark)

    def _read_result(self, result: ToolResult) -> None:
        """Two calls may share an id, and then their results come in order."""
        for call, at in self._open:
            if call == result.tool_call_id and isinstance(step := self._items[at], ToolCallItem):
                self._items[at] = with_result(step, result)
                self._open.remove((call, at))
                break


async def branch_account(branch: Branch) -> ExportDocument:
    """Its path from the root: nothing that was undone, and nothing of any other branch."""
    spent = branch.inheritance.records(Spent) | branch.own(Spent)
    chapter = await _Chronicler(branch).chapter([*branch.path], spent.values())
    return _account(branch, [chapter], spent.values())


async def session_account(root: Branch) -> ExportDocument:
    """What each branch did itself, in the order in which it happened."""
    tree, chapters = root.log.tree, []
    for branch in [*map(root.relative, tree.heads)]:
        chapter = await _Chronicler(branch).chapter(
            [*branch.own_entries], branch.own(Spent).values()
        )
        chapters.append(replace(chapter, origin=_origin(branch)))
    return _account(root, chapters, tree.everything.records(Spent).values())


def _account(
    branch: Branch, chapters: list[ExportedBranch], spent: Iterable[Spent]
) -> ExportDocument:
    base, repo = branch.base, branch.target.repo
    return ExportDocument(
        session=branch.log.id,
        repo=repo and _clean(branch, repo),
        start=_clean(branch, f"{base.git_branch} at {base.commit[:12]}") if base else None,
        began=next(iter(branch.path)).time,
        usage=total_usage(each.usage for each in spent),
        branches=tuple(chapters),
    )


def _origin(branch: Branch) -> ForkOrigin | None:
    if not (forked := branch.forked):
        return None
    # A racer runs before it has a thread. A fork's runs wait for theirs.
    unhoused = takewhile(lambda entry: not ThreadBound.is_kind_of(entry), branch.own_entries)
    answer = next(reversed(branch.inheritance.records(Answer)), None)
    return ForkOrigin(
        forked.parent, forked.number, answer, any(map(RunStarted.is_kind_of, unhoused))
    )


def _clean(branch: Branch, text: str) -> str:
    """Masked again: a model's own words never were, and a secret may be newer than the log."""
    return mask_and_strip(text, branch.secrets.mask)


class _Chronicler:
    """Takes what it needs of the branch at once, since a run may go on while diffs are made."""

    def __init__(self, branch: Branch) -> None:
        everything = branch.log.tree.everything
        self._branch = branch
        self._standing = branch.answers
        self._pending = [*branch.pending.values()]
        self._sizes = {each.answer: each.change for each in everything.records(Changed).values()}
        self._errors = {each.run: each.error for each in everything.records(RunEnded).values()}
        self._answered = {each.run for each in everything.records(Answer).values()}
        self._spent: dict[str | None, list[Spent]] = {}
        for each in everything.records(Spent).values():
            self._spent.setdefault(each.run, []).append(each)

    async def chapter(self, entries: list[Entry], spent: Iterable[Spent]) -> ExportedBranch:
        branch, check = self._branch, None
        changed = branch.path.latest(Changed)
        if checked := branch.own_entries.latest(Checked):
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
            runs=tuple([each async for each in self._passages(entries) if each != ExportedRun(())]),
        )

    async def _passages(self, entries: list[Entry]) -> AsyncIterator[ExportedRun]:
        tree = self._branch.log.tree
        transcript = Transcript(tree, self._clean)
        before: str | None = None
        for entry in entries:
            match entry:
                case Custom(kind=Answer.kind):
                    yield ExportedRun(transcript.take(), await self._ending(entry, before))
                    before = entry.id
                case Leaf(parent_id=str(target)):
                    path = tree.path_to(target)
                    answer = next(reversed(EntryList(path).records(Answer)), None)
                    if answer != before and entry is not entries[0]:
                        transcript.mark(
                            f"Back to {answer_label(last_number(path))}, with the files"
                        )
                        yield ExportedRun(transcript.take())
                    before = answer
                case Custom(kind=RunEnded.kind):
                    ended = RunEnded.model_validate(entry.data)
                    if ended.error and ended.run not in self._answered:
                        transcript.mark(f"A run could not begin. {ended.error}")
                case _:
                    transcript.read(entry)
        for said in self._pending:
            transcript.hear(said, "not yet passed to the model")
        yield ExportedRun(transcript.take())

    async def _ending(self, entry: Custom, before: str | None) -> ExportedAnswer:
        answer = Answer.model_validate(entry.data)
        spent, error = self._spent.get(answer.run, []), self._errors.get(answer.run)
        return ExportedAnswer(
            entry=entry.id,
            number=answer.number,
            outcome=answer.outcome,
            seconds=answer.seconds,
            costs=tuple(each.amount for each in spent),
            models=tuple(dict.fromkeys(self._clean(each.model) for each in spent)),
            error=error and self._clean(error),
            undone=entry.id not in self._standing,
            change=await self._change(before, entry.id),
        )

    async def _change(self, before: str | None, answer: str) -> ExportedChange:
        try:
            return exported_change(await diff_between(self._branch, before, answer), self._clean)
        except Problem as problem:
            note = self._clean(f"There is no diff. {problem}")
            return ExportedChange(self._sizes.get(answer), notes=(note,))

    def _clean(self, text: str) -> str:
        return _clean(self._branch, text)


V = TypeVar("V", ExportDocument, tau.TauSession)
_FOR_TAU = (
    "Tau opens this once its index lists it: forkbot's `docs/reference/export.md` has the "
    "commands. The changed files are not in it, but in the `patch` format."
)


@dataclass(frozen=True)
class Export:
    name: str
    data: bytes
    notes: tuple[str, ...] = ()
    """What its reader should know, and would not see in it."""


async def export_branch(branch: Branch, form: ExportFormat, limit: int | None = None) -> Export:
    """The path from the root to where the branch stands, in at most `limit` bytes."""
    match form:
        case ExportFormat.PATCH:
            return await _patch(branch)
        case ExportFormat.TAU:
            made = await _write(branch, "jsonl", tau.as_tau, tau.versions(_handover(branch)), limit)
            return replace(made, notes=(_FOR_TAU, *made.notes))
    return await _to_read(branch, form, await branch_account(branch), limit)


async def export_session(root: Branch, form: ExportFormat) -> Export:
    """A patch and a session of Tau can hold only one branch, so they hold the first."""
    if form in (ExportFormat.PATCH, ExportFormat.TAU):
        return await export_branch(root, form)
    return await _to_read(root, form, await session_account(root), None)


async def _to_read(
    branch: Branch, form: ExportFormat, account: ExportDocument, limit: int | None
) -> Export:
    from bot.render.export.html import as_html  # `serve` loads jinja2 and pygments only for this

    suffix, writer = ("html", as_html) if form is ExportFormat.HTML else ("md", as_markdown)
    return await _write(branch, suffix, writer, shortening.document_versions(account), limit)


async def _write(
    branch: Branch,
    suffix: str,
    writer: Callable[[V], Iterable[str]],
    versions: Iterable[V],
    limit: int | None,
) -> Export:
    name = f"forkbot-{branch.name}.{suffix}"
    command = f"forkbot export {branch.log.id} --branch {branch.name}"
    whole = f"The operator can get it whole with `{command}`."

    def first_that_fits() -> Export:
        for version in versions:
            data = bytearray()
            for text in writer(version):
                data += text.encode(errors="replace")
                if limit and len(data) > limit:
                    break
            else:
                note = f"Shortened to fit an upload: {version.shortened}. {whole}"
                return Export(name, bytes(data), (note,) if version.shortened else ())
        raise Problem(f"Even shortened, this export is too big to upload. {whole}")

    return await anyio.to_thread.run_sync(first_that_fits, abandon_on_cancel=True)


def _handover(branch: Branch) -> tau.TauSession:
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


async def _patch(branch: Branch) -> Export:
    if not (branch.base and branch.answers):
        raise Problem("There is no answer here yet, so there is no patch.")
    diff = await diff_between(branch, None, next(reversed(branch.answers)))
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
    return Export(f"forkbot-{branch.name}.patch", diff.patch, (usage, *lacking))
