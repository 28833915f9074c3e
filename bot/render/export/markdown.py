"""An account as Markdown, in which no text can leave its block or become HTML."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt

from bot.agent.tools import fenced
from bot.render.export.document import (
    Account,
    Aside,
    Chapter,
    Item,
    Passage,
    Reply,
    Said,
    Step,
    moment,
)
from bot.render.phrases import count, dollars, dotted, extent, one_line

_PARSER = MarkdownIt("commonmark", {"html": False})
_LIVE = re.compile(r"<\S|!\[|\]:|\]\((?!https?://)")
"""What may be HTML, an image, a definition for the whole file, or a link that is not to the web."""
_MARKUP = re.compile(r"[\\`*_\[\]<>#|~&$]")
_SIGNS = {True: "✓", False: "✗", None: "…"}


def as_markdown(account: Account) -> Iterator[str]:
    return (f"{block}\n\n" for block in _blocks(account))


def _blocks(account: Account) -> Iterator[str]:
    yield f"# {_plain(account.title)}"
    facts = {"Session": account.session, **account.facts}
    yield "\n".join(f"- {name}: {_plain(value)}" for name, value in facts.items())
    if account.shortened:
        yield f"**Shortened to fit an upload: {account.shortened}.**"
    if many := len(account.chapters) > 1:
        yield "## Branches"
        yield "\n".join(_tree(account, account.chapters[0]))
    for chapter in account.chapters:
        if many:
            yield f"## {_plain(chapter.title)}"
            yield _facts(chapter)
        for passage in chapter.passages:
            yield from _passage(passage)
        if chapter.check:
            yield from _item(chapter.check)


def _tree(account: Account, chapter: Chapter, indent: str = "") -> Iterator[str]:
    yield f"{indent}- “{_plain(chapter.title)}” · {_facts(chapter)}"
    for fork in account.forks_of(chapter.name):
        yield from _tree(account, fork, f"{indent}  ")


def _facts(chapter: Chapter) -> str:
    origin, size = chapter.origin, chapter.size
    return dotted(
        f"Branch {chapter.name}",
        f"{origin} of {origin.parent}" if origin else None,
        _plain(chapter.model or ""),
        extent(size) if size else None,
        dollars(*chapter.costs),
    )


def _passage(passage: Passage) -> Iterator[str]:
    ending = passage.ending
    if ending:
        state = [ending.outcome] * (ending.outcome != "finished") + ["undone"] * ending.undone
        yield f"### {dotted(f'Answer {ending.number}', *state)}"
    for item in passage.items:
        yield from _item(item)
    if ending:
        change = ending.change
        if ending.error:
            yield fenced(ending.error)
        for file in change.files:
            size = f"+{file.added} −{file.removed}"
            yield f"Changed: {_plain(dotted(file.path, file.remark, size))}"
            if file.hunks:
                yield _diff(file.hunks)
        yield from map(_plain, change.notes)
        if facts := dotted(extent(change.size) if change.size else None, passage.facts):
            yield f"*{_plain(facts)}*"
        yield "---"


def _item(item: Item) -> Iterator[str]:
    match item:
        case Said():
            yield dotted(
                f"**{_plain(item.speaker)}**", moment(item.time), _plain(item.manner or "")
            )
            yield _quoted(item.text)
            if item.files:
                yield f"Attached: {_plain(', '.join(item.files))}"
        case Reply():
            yield "**forkbot**"
            yield _quoted(item.text)
        case Step():
            subject = "" if item.tool == "bash" else item.subject  # the command follows, whole
            yield f"{_SIGNS[item.ok]} **{_plain(item.tool)}** {_plain(subject)}".rstrip()
            yield from (_diff(p.text) if p.is_diff else fenced(p.text) for p in item.panes)
            if item.images:
                yield f"*With {count(len(item.images), 'image')}.*"
        case Aside():
            yield f"*{item.heading}*"
            yield _quoted(item.text)
        case _:
            yield f"*{_plain(item.text)}*"


def _quoted(text: str) -> str:
    """A quote ends whatever is left open in it. Text that is not harmless there gets a fence."""
    lines = [f"> {line}" for line in text.strip("\n").split("\n")]
    tokens = _PARSER.parse("\n".join(lines))
    # Viewers may disagree on where a fence ends if it is within a list.
    fences = [t.map for t in tokens if t.type == "fence" and t.level == 1 and t.map]
    code = {number for start, end in fences for number in range(start + 1, end)}
    is_live = any(_LIVE.search(line) for number, line in enumerate(lines) if number not in code)
    return fenced(text) if is_live else "\n".join(lines)


def _diff(hunks: str) -> str:
    return fenced(hunks).replace("\n", "diff\n", 1)


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))
