"""Defines the document that the HTML and Markdown exports show, and builds and shortens its parts.

A document holds branches, a branch holds runs, and a run holds items. The templates tell items
apart by their `kind`. Every text is already masked, and has no control characters.
"""

import ast
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import ClassVar

from pydantic import JsonValue

from bot.agent.events import Outcome
from bot.agent.messages import AssistantMessage, Image, Message, Part, ToolCall, ToolResult, Usage
from bot.coding.calls import translate_call
from bot.coding.usage import Cost
from bot.render.phrases import answer_label, count, dollars, dotted, duration, subject, tokens
from bot.workspace.api import Diff, Size

TEXT_LIMITS = (1_000_000, 10_000, 1_000)
"""The characters left to each output, file or diff, in ever shorter versions of an export.

The first limit is so high that little but the images is lost.
"""
_PROSE_FACTOR = 20  # a prompt or a reply may be this many times longer
_MAX_FILES = 300
# In characters. Nobody reads more, and the `patch` format has everything.
_MAX_FILE_DIFF = 100_000
_MAX_ANSWER_DIFF = 500_000
_MODES = {"100644": "not executable", "100755": "executable", "120000": "link"}

Rewrite = Callable[[str], str]
"""Changes a text, for example by masking or cutting it."""


@dataclass(frozen=True)
class MessageItem:
    """A message from a person, or a quoted one."""

    kind: ClassVar = "message"
    speaker: str
    time: datetime
    text: str
    manner: str | None = None
    """How it differs from a plain prompt, such as "during the run"."""
    background: bool = False
    files: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class ReplyItem:
    """What forkbot replied, in Markdown."""

    kind: ClassVar = "reply"
    text: str


@dataclass(frozen=True)
class Snippet:
    """A piece of code, output or diff within a tool call."""

    text: str
    file: str = ""
    """A file name, from which its language is guessed."""
    is_diff: bool = False


@dataclass(frozen=True)
class ToolCallItem:
    """A tool call with its result."""

    kind: ClassVar = "tool_call"
    tool: str
    subject: str
    ok: bool | None
    """Whether the call worked, or None if it has no result."""
    snippets: tuple[Snippet, ...]
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class CollapsedItem:
    """Text that few will want to read: thinking, a summary, or forkbot's note to the model."""

    kind: ClassVar = "collapsed"
    heading: str
    text: str


@dataclass(frozen=True)
class NoticeItem:
    """Something that happened, in forkbot's words."""

    kind: ClassVar = "notice"
    text: str


ExportItem = MessageItem | ReplyItem | ToolCallItem | CollapsedItem | NoticeItem


@dataclass(frozen=True)
class FileDiff:
    """The change of one file."""

    path: str
    added: int
    removed: int
    remark: str = ""
    """What else happened to the file, such as "new" or "executable"."""
    hunks: str = ""


@dataclass(frozen=True)
class ExportedChange:
    """The files that one answer changed, with notes on what is left out."""

    size: Size | None = None
    files: tuple[FileDiff, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExportedAnswer:
    """How a run ended, what it cost and what it changed."""

    entry: str
    number: int
    outcome: Outcome
    seconds: float
    costs: tuple[Cost, ...]
    models: tuple[str, ...]
    error: str | None
    undone: bool
    change: ExportedChange
    verdict: str | None = None
    """What forkbot's own check of the answer showed, if it ran one."""
    remarks: tuple[str, ...] = ()
    """The sentences without which the verdict could mislead."""


@dataclass(frozen=True)
class ExportedRun:
    """The items that led to one answer. Without an `ending`, they led to none."""

    items: tuple[ExportItem, ...]
    ending: ExportedAnswer | None = None

    @property
    def facts(self) -> str:
        """The number of steps, the time, the models, the cost and the verdict, on one line."""
        assert self.ending
        ending, steps = self.ending, sum(isinstance(item, ToolCallItem) for item in self.items)
        return dotted(
            count(steps, "step") if steps else None,
            duration(ending.seconds) if ending.seconds >= 0.5 else None,
            *ending.models,
            dollars(*ending.costs) if ending.costs else None,
            ending.verdict,
        )


@dataclass(frozen=True)
class ForkOrigin:
    """The answer of the parent branch at which a fork or a racer starts."""

    parent: str
    number: int
    answer: str | None
    """That answer's entry, or None for the start."""
    is_racer: bool

    def __str__(self) -> str:
        return f"{'racer' if self.is_racer else 'fork'} from {answer_label(self.number)}"


@dataclass(frozen=True)
class ExportedBranch:
    """One branch, with its runs."""

    name: str
    title: str
    origin: ForkOrigin | None
    """None if the runs start at the root of the session."""
    model: str | None
    size: Size | None
    costs: tuple[Cost, ...]
    check: ToolCallItem | None
    """The result of a racer's check, as forkbot recorded it before answers had verdicts."""
    runs: tuple[ExportedRun, ...]


@dataclass(frozen=True)
class ExportDocument:
    """A whole session, or one branch of it, for people to read."""

    session: str
    repo: str | None
    start: str | None
    """The git branch and the commit that the session started on."""
    began: datetime
    usage: Usage
    branches: tuple[ExportedBranch, ...]
    """A parent comes before its forks."""
    shortened: str | None = None
    """What was left out to make the export fit an upload."""

    @property
    def title(self) -> str:
        return self.branches[0].title

    @property
    def facts(self) -> dict[str, str]:
        """The facts for the top of the export, by their labels."""
        costs = [cost for branch in self.branches for cost in branch.costs]
        read, written = tokens(self.usage.input_tokens), tokens(self.usage.output_tokens)
        facts = {
            "Repository": self.repo,
            "Start": self.start,
            "Began": format_time(self.began),
            "Cost": dollars(*costs).removeprefix("cost "),
            "Tokens": f"{read} in, {written} out",
        }
        return {name: value for name, value in facts.items() if value}

    def forks_of(self, name: str) -> list[ExportedBranch]:
        return [each for each in self.branches if each.origin and each.origin.parent == name]

    def forks_at(self, answer: str) -> list[ExportedBranch]:
        return [each for each in self.branches if each.origin and each.origin.answer == answer]


def format_time(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


# Tool calls


def tool_call_item(call: ToolCall) -> ToolCallItem:
    """Lay out a tool call for reading, with every argument shown and no result yet."""
    call = translate_call(call)
    arguments = dict(call.arguments or {})
    path, snippets = str(arguments.pop("path", "")), []
    match call.name, arguments:
        case "bash", {"command": str(command), **arguments}:
            snippets = [Snippet(command, "command.sh")]
        case "write", {"content": str(content), **arguments}:
            snippets = [Snippet(content, path)]
        case "edit", {"edits": list(edits), **arguments}:
            snippets = [_edit_snippet(edit, path) for edit in edits]
    if path and path != subject(call):  # the subject shows only a part of it
        arguments = {"path": path, **arguments}
    return ToolCallItem(
        call.name,
        subject(call),
        None,
        (*snippets, *([_json_snippet(arguments)] if arguments else [])),
    )


def with_result(step: ToolCallItem, result: ToolResult) -> ToolCallItem:
    """Return a tool call with its result's text, images and status added."""
    snippets = (
        (*step.snippets, Snippet(result.content)) if result.content.strip() else step.snippets
    )
    return replace(step, ok=result.ok, snippets=snippets, images=result.images)


def _edit_snippet(edit: JsonValue, path: str) -> Snippet:
    match edit:
        case {"oldText": str(old), "newText": str(new)}:
            return Snippet(
                "\n".join([*_diff_lines("-", old), *_diff_lines("+", new)]), path, is_diff=True
            )
    return _json_snippet(edit)


def _diff_lines(sign: str, text: str) -> list[str]:
    return [sign + line for line in text.removesuffix("\n").split("\n")] if text else []


def _json_snippet(value: JsonValue) -> Snippet:
    return Snippet(json.dumps(value, ensure_ascii=False), "arguments.json")


# Diffs


def exported_change(diff: Diff, clean: Rewrite) -> ExportedChange:
    """Split a diff into files, cut to a readable size. `clean` masks each text."""
    notes = []
    if diff.has_secret:
        notes.append("A changed file holds a secret, so the lines are left out.")
    elif diff.patch is None:
        notes.append("The diff is over 8 MB, so the lines are left out.")
    if diff.patch is None or diff.has_secret:
        files = [FileDiff(f.path, f.added, f.removed, "binary" * f.binary) for f in diff.files]
    else:
        sections = re.split(r"(?m)^diff --git ", diff.patch.decode(errors="replace"))
        files = [*map(_parse_file_diff, sections[1 : _MAX_FILES + 1])]
    if (more := diff.size.files - _MAX_FILES) > 0:
        notes.append(f"And {count(more, 'more file')}.")
    if diff.left_out:
        notes.append(clean(f"Changed, but not fit for a diff: {', '.join(diff.left_out)}."))

    remaining, shown = _MAX_ANSWER_DIFF, []
    for file in files[:_MAX_FILES]:
        # A change of line endings alone would otherwise look like no change.
        hunks = _cut_hunks(clean(file.hunks.replace("\r", "␍")), min(remaining, _MAX_FILE_DIFF))
        shown.append(replace(file, path=clean(file.path), remark=clean(file.remark), hunks=hunks))
        remaining = max(remaining - len(hunks), 0)
    return ExportedChange(diff.size, tuple(shown), tuple(notes))


def _parse_file_diff(section: str) -> FileDiff:
    """Parse one file's part of a git patch, from just after `diff --git`."""
    head, start, rest = section.partition("\n@@")
    names = head.partition("\n")[0]  # "a/PATH b/PATH", unless the file was renamed
    facts = dict(re.findall(r"(?m)^(rename \w+|\w+ file mode|new mode|GIT binary) (.*)", head))
    moved_to, moved_from = facts.get("rename to"), facts.get("rename from")
    mode = facts.get("new mode") or facts.get("new file mode", "").replace("100644", "")
    return FileDiff(
        path=_unquoted(moved_to) if moved_to else _unquoted(names[len(names) // 2 + 1 :])[2:],
        added=rest.count("\n+"),
        removed=rest.count("\n-"),
        remark=dotted(
            "new" * ("new file mode" in facts),
            "deleted" * ("deleted file mode" in facts),
            moved_from and f"was {_unquoted(moved_from)}",
            "binary" * ("GIT binary" in facts),
            _MODES.get(mode),
        ),
        hunks=(start + rest).strip("\n"),
    )


def _unquoted(name: str) -> str:
    """Decode a file name that git wrote as a C string, which is also a valid Python literal."""
    if not name.startswith('"'):
        return name
    return bytes(ast.literal_eval(f"b{name}")).decode(errors="backslashreplace")


# Masking and shortening


def rewritten(message: Message, rewrite: Rewrite) -> Message:
    """Return the message with every text in it rewritten, the arguments of tool calls included."""
    if isinstance(message, AssistantMessage):
        parts = tuple(_rewrite_part(part, rewrite) for part in message.content)
        return message.model_copy(update={"content": parts})
    return message.model_copy(update={"content": rewrite(message.content)})


def _rewrite_part(part: Part, rewrite: Rewrite) -> Part:
    if isinstance(part, ToolCall):
        arguments = _rewrite_json(part.arguments, rewrite)
        return part.model_copy(update={"name": rewrite(part.name), "arguments": arguments})
    return part.model_copy(update={"text": rewrite(part.text)})


def _rewrite_json(value: JsonValue, rewrite: Rewrite) -> JsonValue:
    match value:
        case str():
            return rewrite(value)
        case list():
            return [_rewrite_json(each, rewrite) for each in value]
        case dict():
            return {rewrite(key): _rewrite_json(each, rewrite) for key, each in value.items()}
    return value


def document_versions(document: ExportDocument) -> Iterator[ExportDocument]:
    """Yield the whole document and then ever shorter versions, for an upload that has to fit."""
    yield document
    whole = document.branches
    for limit in TEXT_LIMITS:
        branches = tuple(
            replace(branch, runs=tuple(_shorten_run(each, limit) for each in branch.runs))
            for branch in whole
        )
        omitted = f"images are left out, and tool calls and diffs are cut at {limit:,} characters"
        document = replace(document, branches=branches, shortened=omitted)
        yield document
    while any(run.items for branch in document.branches for run in branch.runs):
        branches = tuple(
            replace(branch, runs=_later_half(branch.runs)) for branch in document.branches
        )
        document = replace(document, branches=branches)
        yield replace(document, shortened=f"the conversation's start is missing, {omitted}")


def cut_middle(text: str, limit: int) -> str:
    """Cut the middle out of a long text. The start says what it is, and the end how it went."""
    if len(text) <= limit:
        return text
    start, end = text[: limit // 2], text[-limit // 2 :]
    return f"{start}\n[… {len(text) - limit:,} characters left out …]\n{end}"


def _cut_hunks(hunks: str, limit: int) -> str:
    """Cut a long diff after a whole line, and add a remark, which in a diff starts with `\\`."""
    if len(hunks) <= limit:
        return hunks
    kept = hunks[: hunks.rfind("\n", 0, limit) + 1]
    return f"{kept}\\ The rest is left out."


def _shorten_run(run: ExportedRun, limit: int) -> ExportedRun:
    ending = run.ending
    if ending:
        files = tuple(replace(f, hunks=_cut_hunks(f.hunks, limit)) for f in ending.change.files)
        ending = replace(ending, change=replace(ending.change, files=files))
    return ExportedRun(tuple(_shorten_item(item, limit) for item in run.items), ending)


def _shorten_item(item: ExportItem, limit: int) -> ExportItem:
    match item:
        case MessageItem():
            return replace(item, text=cut_middle(item.text, limit * _PROSE_FACTOR), images=())
        case ReplyItem():
            return ReplyItem(cut_middle(item.text, limit * _PROSE_FACTOR))
        case CollapsedItem():
            return replace(item, text=cut_middle(item.text, limit))
        case ToolCallItem():
            snippets = (
                replace(
                    snippet,
                    text=(_cut_hunks if snippet.is_diff else cut_middle)(snippet.text, limit),
                )
                for snippet in item.snippets
            )
            return replace(item, snippets=tuple(snippets), images=())
    return item


def _later_half(runs: tuple[ExportedRun, ...]) -> tuple[ExportedRun, ...]:
    """Return the later half of the runs or, if there is only one, of its items."""
    if len(runs) != 1:
        return runs[len(runs) // 2 :]
    items = runs[0].items
    return (replace(runs[0], items=items[(len(items) + 1) // 2 :]),)
