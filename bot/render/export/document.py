"""An account of a session, for people to read. Its texts are masked, and hold no controls.

Changes every text in a message, to mask it or to cut it.

Ever shorter versions of an account, for an upload that has to fit.

A diff, file by file.

A tool call and its result, laid out for reading.
"""

import ast
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from pydantic import JsonValue

from bot.agent.events import Outcome
from bot.agent.messages import AssistantMessage, Image, Message, Part, ToolCall, ToolResult, Usage
from bot.coding.calls import translated
from bot.coding.usage import Cost
from bot.render.phrases import count, dollars, dotted, duration, point, subject, tokens
from bot.workspace.diffs import Diff, Size


@dataclass(frozen=True)
class Said:
    speaker: str
    time: datetime
    text: str
    manner: str | None = None
    """How it differs from a plain prompt, in a few words."""
    background: bool = False
    files: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Reply:
    text: str
    """In Markdown."""


@dataclass(frozen=True)
class Pane:
    text: str
    file: str = ""
    """A name that tells its language."""
    is_diff: bool = False


@dataclass(frozen=True)
class Step:
    tool: str
    subject: str
    ok: bool | None
    """None without a result."""
    panes: tuple[Pane, ...]
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Aside:
    """What few will want to read: thinking, a summary, or forkbot's note to the model."""

    heading: str
    text: str


@dataclass(frozen=True)
class Mark:
    """Something that happened, in forkbot's words."""

    text: str


Item = Said | Reply | Step | Aside | Mark


@dataclass(frozen=True)
class FileDiff:
    path: str
    added: int
    removed: int
    remark: str = ""
    hunks: str = ""


@dataclass(frozen=True)
class Change:
    size: Size | None = None
    files: tuple[FileDiff, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ending:
    entry: str
    number: int
    outcome: Outcome
    seconds: float
    costs: tuple[Cost, ...]
    models: tuple[str, ...]
    error: str | None
    undone: bool
    change: Change


@dataclass(frozen=True)
class Passage:
    """What led to one answer. Without an ending, what led to none."""

    items: tuple[Item, ...]
    ending: Ending | None = None

    @property
    def facts(self) -> str:
        assert self.ending
        ending, steps = self.ending, sum(isinstance(item, Step) for item in self.items)
        return dotted(
            count(steps, "step") if steps else None,
            duration(ending.seconds) if ending.seconds >= 0.5 else None,
            *ending.models,
            dollars(*ending.costs) if ending.costs else None,
        )


@dataclass(frozen=True)
class Origin:
    parent: str
    number: int
    answer: str | None
    """Its entry, or None for the start."""
    is_racer: bool

    def __str__(self) -> str:
        return f"{'racer' if self.is_racer else 'fork'} from {point(self.number)}"


@dataclass(frozen=True)
class Chapter:
    """A branch."""

    name: str
    title: str
    origin: Origin | None
    """None if the chapter starts at the root."""
    model: str | None
    size: Size | None
    costs: tuple[Cost, ...]
    check: Step | None
    passages: tuple[Passage, ...]


@dataclass(frozen=True)
class Account:
    session: str
    repo: str | None
    start: str | None
    """The git branch and the commit."""
    began: datetime
    usage: Usage
    chapters: tuple[Chapter, ...]
    """A parent comes before its forks."""
    shortened: str | None = None
    """What was left out to make it fit."""

    @property
    def title(self) -> str:
        return self.chapters[0].title

    @property
    def facts(self) -> dict[str, str]:
        costs = [cost for chapter in self.chapters for cost in chapter.costs]
        read, written = tokens(self.usage.input_tokens), tokens(self.usage.output_tokens)
        facts = {
            "Repository": self.repo,
            "Start": self.start,
            "Began": moment(self.began),
            "Cost": dollars(*costs).removeprefix("cost "),
            "Tokens": f"{read} in, {written} out",
        }
        return {name: value for name, value in facts.items() if value}

    def forks_of(self, name: str) -> list[Chapter]:
        return [each for each in self.chapters if each.origin and each.origin.parent == name]

    def forks_at(self, answer: str) -> list[Chapter]:
        return [each for each in self.chapters if each.origin and each.origin.answer == answer]


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


Rewrite = Callable[[str], str]


def rewritten(message: Message, rewrite: Rewrite) -> Message:
    if isinstance(message, AssistantMessage):
        parts = tuple(_part(part, rewrite) for part in message.content)
        return message.model_copy(update={"content": parts})
    return message.model_copy(update={"content": rewrite(message.content)})


def _part(part: Part, rewrite: Rewrite) -> Part:
    if isinstance(part, ToolCall):
        arguments = _value(part.arguments, rewrite)
        return part.model_copy(update={"name": rewrite(part.name), "arguments": arguments})
    return part.model_copy(update={"text": rewrite(part.text)})


def _value(value: JsonValue, rewrite: Rewrite) -> JsonValue:
    match value:
        case str():
            return rewrite(value)
        case list():
            return [_value(each, rewrite) for each in value]
        case dict():
            return {rewrite(key): _value(each, rewrite) for key, each in value.items()}
    return value


ROOMS = (1_000_000, 10_000, 1_000)
"""In characters, for each output, file or diff. The first costs little but the images."""
_PROSE = 20  # how many times more room a prompt or a reply gets


def versions(account: Account) -> Iterator[Account]:
    """The whole one comes first."""
    yield account
    whole = account.chapters
    for room in ROOMS:
        chapters = tuple(
            replace(chapter, passages=tuple(_passage(each, room) for each in chapter.passages))
            for chapter in whole
        )
        lost = f"images are left out, and tool calls and diffs are cut at {room:,} characters"
        account = replace(account, chapters=chapters, shortened=lost)
        yield account
    while any(passage.items for chapter in account.chapters for passage in chapter.passages):
        chapters = tuple(
            replace(chapter, passages=_later_half(chapter.passages)) for chapter in account.chapters
        )
        account = replace(account, chapters=chapters)
        yield replace(account, shortened=f"the conversation's start is missing, {lost}")


def cut(text: str, room: int) -> str:
    """Both ends stay: one says what it is, and the other how it went."""
    if len(text) <= room:
        return text
    start, end = text[: room // 2], text[-room // 2 :]
    return f"{start}\n[… {len(text) - room:,} characters left out …]\n{end}"


def cut_hunks(hunks: str, room: int) -> str:
    """A line that starts with a backslash is a remark, in a diff."""
    if len(hunks) <= room:
        return hunks
    kept = hunks[: hunks.rfind("\n", 0, room) + 1]
    return f"{kept}\\ The rest is left out."


def _passage(passage: Passage, room: int) -> Passage:
    ending = passage.ending
    if ending:
        files = tuple(replace(f, hunks=cut_hunks(f.hunks, room)) for f in ending.change.files)
        ending = replace(ending, change=replace(ending.change, files=files))
    return Passage(tuple(_item(item, room) for item in passage.items), ending)


def _item(item: Item, room: int) -> Item:
    match item:
        case Said():
            return replace(item, text=cut(item.text, room * _PROSE), images=())
        case Reply():
            return Reply(cut(item.text, room * _PROSE))
        case Aside():
            return replace(item, text=cut(item.text, room))
        case Step():
            panes = (
                replace(pane, text=(cut_hunks if pane.is_diff else cut)(pane.text, room))
                for pane in item.panes
            )
            return replace(item, panes=tuple(panes), images=())
    return item


def _later_half(passages: tuple[Passage, ...]) -> tuple[Passage, ...]:
    if len(passages) != 1:
        return passages[len(passages) // 2 :]
    items = passages[0].items
    return (replace(passages[0], items=items[(len(items) + 1) // 2 :]),)


_MOST_FILES = 300
_FILE_ROOM, _ANSWER_ROOM = 100_000, 500_000  # characters; nobody reads more, and `patch` has all
_MODES = {"100644": "not executable", "100755": "executable", "120000": "link"}


def change_of(diff: Diff, clean: Rewrite) -> Change:
    notes = []
    if diff.has_secret:
        notes.append("A changed file holds a secret, so the lines are left out.")
    elif diff.patch is None:
        notes.append("The diff is over 8 MB, so the lines are left out.")
    if diff.patch is None or diff.has_secret:
        files = [FileDiff(f.path, f.added, f.removed, "binary" * f.binary) for f in diff.files]
    else:
        sections = re.split(r"(?m)^diff --git ", diff.patch.decode(errors="replace"))
        files = [*map(_file, sections[1 : _MOST_FILES + 1])]
    if (more := diff.size.files - _MOST_FILES) > 0:
        notes.append(f"And {count(more, 'more file')}.")
    if diff.left_out:
        notes.append(clean(f"Changed, but not fit for a diff: {', '.join(diff.left_out)}."))

    room, shown = _ANSWER_ROOM, []
    for file in files[:_MOST_FILES]:
        # A change of line endings alone would otherwise look like no change.
        hunks = cut_hunks(clean(file.hunks.replace("\r", "␍")), min(room, _FILE_ROOM))
        shown.append(replace(file, path=clean(file.path), remark=clean(file.remark), hunks=hunks))
        room = max(room - len(hunks), 0)
    return Change(diff.size, tuple(shown), tuple(notes))


def _file(section: str) -> FileDiff:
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
    """Git writes an unusual name as a C string, which is also a Python one."""
    if not name.startswith('"'):
        return name
    return bytes(ast.literal_eval(f"b{name}")).decode(errors="backslashreplace")


def step_of(call: ToolCall) -> Step:
    call = translated(call)
    arguments = dict(call.arguments or {})
    path, panes = str(arguments.pop("path", "")), []
    match call.name, arguments:
        case "bash", {"command": str(command), **arguments}:
            panes = [Pane(command, "command.sh")]
        case "write", {"content": str(content), **arguments}:
            panes = [Pane(content, path)]
        case "edit", {"edits": list(edits), **arguments}:
            panes = [_edit(edit, path) for edit in edits]
    if path and path != subject(call):  # it was clipped there
        arguments = {"path": path, **arguments}
    return Step(
        call.name, subject(call), None, (*panes, *([_json(arguments)] if arguments else []))
    )


def with_result(step: Step, result: ToolResult) -> Step:
    panes = (*step.panes, Pane(result.content)) if result.content.strip() else step.panes
    return replace(step, ok=result.ok, panes=panes, images=result.images)


def _edit(edit: JsonValue, path: str) -> Pane:
    match edit:
        case {"oldText": str(old), "newText": str(new)}:
            return Pane("\n".join([*_marked("-", old), *_marked("+", new)]), path, is_diff=True)
    return _json(edit)


def _marked(sign: str, text: str) -> list[str]:
    return [sign + line for line in text.removesuffix("\n").split("\n")] if text else []


def _json(value: JsonValue) -> Pane:
    return Pane(json.dumps(value, ensure_ascii=False), "arguments.json")
