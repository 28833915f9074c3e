"""The four tools. Each works on a branch's files through its sandbox."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace
from typing import TypeVar

from bot.agent.messages import JsonObject
from bot.agent.tools import Output, Progress, Tool, ToolStream
from bot.coding import output
from bot.coding.arguments import Arguments, Bash, Edit, Read, Write
from bot.coding.edits import apply_edits
from bot.coding.images import as_picture
from bot.coding.output import Mask
from bot.problem import Problem
from bot.workspace.sandbox.channel import MAX_BODY, Excerpt, Printed
from bot.workspace.workspace import Workspace

A = TypeVar("A", bound=Arguments)

_READ = (
    f"Read a text file, or see an image. It shows at most {output.MAX_LINES} lines or 50 KB at "
    "once, and says how to go on. To list a folder or to search, use bash."
)
_WRITE = (
    "Create a file, with any missing folders, or replace all of it. "
    "To change part of a file, use edit."
)
_EDIT = (
    "Replace exact text in a file. Each oldText must occur exactly once in the file as it is "
    "before this call, and the edits must not overlap. If one fails, none is applied. "
    "The file keeps its line ends."
)
_BASH = (
    "Run a command in a new bash shell in /workspace, with no input. It returns stdout and stderr "
    "together; of more than 50 KB, the start and the end. A process started with & runs on between "
    "calls: send its output to a file to see it later."
)


def coding_tools(workspace: Workspace, mask: Mask) -> list[Tool]:
    """Whatever the tools report, failures included, goes through `mask`."""
    return [
        _tool(Read, _READ, _read, workspace, mask),
        _tool(Write, _WRITE, _write, workspace, mask),
        _tool(Edit, _EDIT, _edit, workspace, mask),
        bash_tool(workspace, mask),
    ]


def bash_tool(workspace: Workspace, mask: Mask) -> Tool:
    return _tool(Bash, _BASH, _bash, workspace, mask)


def _tool(
    accepts: type[A],
    description: str,
    act: Callable[[Workspace, A, Mask], ToolStream],
    workspace: Workspace,
    mask: Mask,
) -> Tool:
    def with_notes(result: Output) -> Output:
        if notes := "\n".join(workspace.notes.take()):
            return replace(result, content=f"{result.content.rstrip()}\n\n{mask(notes)}")
        return result

    async def execute(arguments: JsonObject) -> ToolStream:
        try:
            async with aclosing(act(workspace, accepts.parse(arguments), mask)) as stream:
                async for item in stream:
                    yield with_notes(item) if isinstance(item, Output) else item
        except Exception as error:
            reason = mask(str(error) or type(error).__name__)
            yield with_notes(Output(reason[: output.MARGIN], ok=False))

    return Tool(accepts.__name__.lower(), description, accepts.plain_schema(), execute)


async def _read(workspace: Workspace, call: Read, mask: Mask) -> ToolStream:
    excerpt = await workspace.read(
        call.path, skip_lines=call.offset - 1, max_bytes=output.MAX_BYTES + output.MARGIN
    )
    if excerpt.binary and (shown := await _show(workspace, call.path, mask)):
        yield shown
        return
    _require_text(call.path, excerpt)
    yield Output(output.page(excerpt, call.offset, call.limit, mask))


async def _show(workspace: Workspace, path: str, mask: Mask) -> Output | None:
    file = await workspace.read(path, max_bytes=MAX_BODY)
    try:
        picture = await as_picture(file.body)
    except Problem as problem:
        reason = f"it is over {MAX_BODY >> 20} MB" if file.more else problem
        raise Problem(f"{path} cannot be shown: {reason}.") from None
    if picture is None:
        return None
    return Output(mask(f"{path} is an image of {picture.caption}."), images=(picture.image,))


async def _write(workspace: Workspace, call: Write, mask: Mask) -> ToolStream:
    data = call.content.encode()
    await workspace.write(call.path, data)
    yield Output(mask(f"Wrote {_count(len(data), 'byte')} to {call.path}."))


async def _edit(workspace: Workspace, call: Edit, mask: Mask) -> ToolStream:
    file = await workspace.read(call.path, max_bytes=MAX_BODY)
    _require_text(call.path, file)
    if file.more:
        raise Problem(f"{call.path} is over {MAX_BODY >> 20} MB, too big for edit. Use bash.")
    try:
        edited = apply_edits(file.body, [(edit.old, edit.new) for edit in call.edits])
    except Problem as problem:
        raise Problem(f"{call.path} is unchanged. {problem}") from None
    if edited == file.body:
        raise Problem(f"{call.path} is unchanged: newText is the same as oldText, line ends aside.")
    await workspace.write(call.path, edited)
    yield Output(mask(f"Made {_count(len(call.edits), 'edit')} in {call.path}."))


async def _bash(workspace: Workspace, call: Bash, mask: Mask) -> ToolStream:
    async with aclosing(workspace.run(call.command, call.timeout)) as reports:
        async for printed in reports:
            if printed.type == "running":
                yield Progress(output.latest_lines(printed, mask))
            else:
                yield _outcome(printed, call.timeout, mask)


def _outcome(printed: Printed, timeout: float, mask: Mask) -> Output:
    text = output.head_and_tail(printed, mask)
    if printed.code == 0:
        return Output(text or "[No output.]")
    note = (
        f"[Timed out after {timeout:g} s, and was killed. Set a longer timeout, or run it with &.]"
        if printed.code is None
        else f"[Exit code {printed.code}.]"
    )
    return Output(f"{text.rstrip()}\n\n{note}" if text.strip() else note, ok=False)


def _require_text(path: str, excerpt: Excerpt) -> None:
    if excerpt.binary:
        raise Problem(
            f"{path} is a binary file: it holds NUL bytes. "
            "Look at it with bash, for example with file, od or iconv."
        )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
