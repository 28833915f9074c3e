"""Writes an export as Markdown, in which no text can leave its block or become HTML."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt

from bot.agent.tools import fenced
from bot.render.export.document import (
    CollapsedItem,
    ExportDocument,
    ExportedBranch,
    ExportedRun,
    ExportItem,
    MessageItem,
    ReplyItem,
    ToolCallItem,
    format_time,
)
from bot.render.phrases import count, describe_size, dollars, dotted, one_line

_PARSER = MarkdownIt("commonmark", {"html": False})
_UNSAFE = re.compile(r"<\S|!\[|\]:|\]\((?!https?://)")
"""Matches what may be HTML, an image, a link definition, or a link that is not to the web."""
_MARKUP = re.compile(r"[\\`*_\[\]<>#|~&$]")
_SIGNS = {True: "✓", False: "✗", None: "…"}


def as_markdown(document: ExportDocument) -> Iterator[str]:
    """Yield the Markdown block by block, so that the caller can stop once it is too big."""
    return (f"{block}\n\n" for block in _blocks(document))


def _blocks(document: ExportDocument) -> Iterator[str]:
    yield f"# {_escaped(document.title)}"
    facts = {"Session": document.session, **document.facts}
    yield "\n".join(f"- {name}: {_escaped(value)}" for name, value in facts.items())
    if document.shortened:
        yield f"**Shortened to fit an upload: {document.shortened}.**"
    if has_forks := len(document.branches) > 1:
        yield "## Branches"
        yield "\n".join(_tree(document, document.branches[0]))
    for branch in document.branches:
        if has_forks:
            yield f"## {_escaped(branch.title)}"
            yield _branch_facts(branch)
        for run in branch.runs:
            yield from _run_blocks(run)
        if branch.check:
            yield from _item_blocks(branch.check)


def _tree(document: ExportDocument, branch: ExportedBranch, indent: str = "") -> Iterator[str]:
    yield f"{indent}- “{_escaped(branch.title)}” · {_branch_facts(branch)}"
    for fork in document.forks_of(branch.name):
        yield from _tree(document, fork, f"{indent}  ")


def _branch_facts(branch: ExportedBranch) -> str:
    origin, size = branch.origin, branch.size
    return dotted(
        f"Branch {branch.name}",
        f"{origin} of {origin.parent}" if origin else None,
        _escaped(branch.model or ""),
        describe_size(size) if size else None,
        dollars(*branch.costs),
    )


def _run_blocks(run: ExportedRun) -> Iterator[str]:
    ending = run.ending
    if ending:
        state = [ending.outcome] * (ending.outcome != "finished") + ["undone"] * ending.undone
        yield f"### {dotted(f'Answer {ending.number}', *state)}"
    for item in run.items:
        yield from _item_blocks(item)
    if ending:
        change = ending.change
        if ending.error:
            yield fenced(ending.error)
        for file in change.files:
            size = f"+{file.added} −{file.removed}"
            yield f"Changed: {_escaped(dotted(file.path, file.remark, size))}"
            if file.hunks:
                yield _diff(file.hunks)
        yield from map(_escaped, (*change.notes, *ending.remarks))
        if facts := dotted(describe_size(change.size) if change.size else None, run.facts):
            yield f"*{_escaped(facts)}*"
        yield "---"


def _item_blocks(item: ExportItem) -> Iterator[str]:
    match item:
        case MessageItem():
            yield dotted(
                f"**{_escaped(item.speaker)}**", format_time(item.time), _escaped(item.manner or "")
            )
            yield _quoted(item.text)
            if item.files:
                yield f"Attached: {_escaped(', '.join(item.files))}"
        case ReplyItem():
            yield "**forkbot**"
            yield _quoted(item.text)
        case ToolCallItem():
            subject = "" if item.tool == "bash" else item.subject  # the command follows, whole
            yield f"{_SIGNS[item.ok]} **{_escaped(item.tool)}** {_escaped(subject)}".rstrip()
            yield from (_diff(p.text) if p.is_diff else fenced(p.text) for p in item.snippets)
            if item.images:
                yield f"*With {count(len(item.images), 'image')}.*"
        case CollapsedItem():
            yield f"*{item.heading}*"
            yield _quoted(item.text)
        case _:
            yield f"*{_escaped(item.text)}*"


def _quoted(text: str) -> str:
    """Return the text as a quote, which closes whatever markup the text leaves open.

    Text that would be unsafe even in a quote is returned as a code block.
    """
    lines = [f"> {line}" for line in text.strip("\n").split("\n")]
    tokens = _PARSER.parse("\n".join(lines))
    # Viewers may disagree on where a fence ends if it is within a list.
    fences = [t.map for t in tokens if t.type == "fence" and t.level == 1 and t.map]
    code = {number for start, end in fences for number in range(start + 1, end)}
    is_unsafe = any(_UNSAFE.search(line) for number, line in enumerate(lines) if number not in code)
    return fenced(text) if is_unsafe else "\n".join(lines)


def _diff(hunks: str) -> str:
    return fenced(hunks).replace("\n", "diff\n", 1)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))
