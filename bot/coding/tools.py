"""The model's four tools: read, write, edit and bash. Each works through the branch's sandbox."""

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from anyio import to_thread

from bot.agent.messages import JsonObject
from bot.agent.tools import Output, Progress, Tool, ToolStream
from bot.coding import output
from bot.coding.arguments import Arguments, Bash, Edit, Read, Write
from bot.coding.edits import TextEdit, abridged_diff, apply_edits, diff_of_edits
from bot.coding.images import prepare_image
from bot.coding.output import Mask, PlaceholderGuard
from bot.coding.text_files import TextFile, is_utf_8
from bot.problem import Problem
from bot.workspace.api import MAX_BODY, Excerpt, Printed, Workspace

ArgumentsT = TypeVar("ArgumentsT", bound=Arguments)

_READ_DESCRIPTION = (
    f"Read a text file, or see an image. It shows at most {output.MAX_LINES} lines or 50 KB at "
    "once, and says how to go on. To list a folder or to search, use bash."
)
_WRITE_DESCRIPTION = (
    "Create a file, with any missing folders, or replace all of it. "
    "An existing file keeps its encoding and line ends. To change part of a file, use edit."
)
_EDIT_DESCRIPTION = (
    "Replace exact text in a file. Each oldText must occur exactly once in the file as it is "
    "before this call, and the edits must not overlap. If one fails, none is applied. "
    "The file keeps its encoding and line ends."
)
_BASH_DESCRIPTION = (
    "Run a command in a new bash shell in /workspace, with no input. It returns stdout and stderr "
    "together, as a terminal would show them: to see carriage returns or other control characters, "
    "pipe through cat -v. Of more than 50 KB, it returns the start, the end and the name of a file "
    "with all of it. A process started with & runs on between calls: send its output to a file to "
    "see it later."
)


def coding_tools(
    workspace: Workspace,
    mask: Mask,
    masked_lines: Iterable[str] = (),
    remember: Callable[[set[str]], object] = lambda lines: None,
) -> list[Tool]:
    """Return the four tools. All that they report, failures included, goes through `mask`.

    They refuse to write `masked_lines` back, and call `remember` with the new lines that they mask.
    """
    guard = PlaceholderGuard(mask, workspace.add_note, masked_lines, remember)
    return [
        _tool(Read, _READ_DESCRIPTION, _read, workspace, guard),
        _tool(Write, _WRITE_DESCRIPTION, _write, workspace, guard),
        _tool(Edit, _EDIT_DESCRIPTION, _edit, workspace, guard),
        _tool(Bash, _BASH_DESCRIPTION, _bash, workspace, guard),
    ]


def bash_tool(workspace: Workspace, mask: Mask) -> Tool:
    """Return the bash tool alone, for commands that do not come from the model."""
    return _tool(
        Bash, _BASH_DESCRIPTION, _bash, workspace, PlaceholderGuard(mask, workspace.add_note)
    )


def _tool(
    arguments_type: type[ArgumentsT],
    description: str,
    run: Callable[[Workspace, ArgumentsT, PlaceholderGuard], ToolStream],
    workspace: Workspace,
    guard: PlaceholderGuard,
) -> Tool:
    """Return a tool that validates its arguments, calls `run`, and adds the workspace's notes."""

    def with_notes(result: Output) -> Output:
        if notes := "\n".join(workspace.take_notes()):
            return replace(result, content=f"{result.content.rstrip()}\n\n{guard.mask(notes)}")
        return result

    async def execute(arguments: JsonObject) -> ToolStream:
        try:
            call, ignored = arguments_type.parse(arguments)
            if ignored:
                names = ", ".join(ignored)[:200]
                workspace.add_note(f"[These arguments are unknown, and had no effect: {names}.]")
            async with aclosing(run(workspace, call, guard)) as stream:
                async for item in stream:
                    yield with_notes(item) if isinstance(item, Output) else item
        except Exception as error:
            reason = guard.mask(str(error) or type(error).__name__)
            yield with_notes(Output(reason[: output.MARGIN], ok=False))

    return Tool(
        arguments_type.__name__.lower(), description, arguments_type.plain_schema(), execute
    )


async def _read(workspace: Workspace, call: Read, guard: PlaceholderGuard) -> ToolStream:
    skipped, size = call.offset - 1, output.MAX_BYTES + output.MARGIN
    excerpt, note = await workspace.read(call.path, skip_lines=skipped, max_bytes=size), ""
    if excerpt.binary or not is_utf_8(excerpt.body):
        whole = await workspace.read(call.path, max_bytes=MAX_BODY)
        if excerpt.binary and (image := await _image_output(call.path, whole, guard.mask)):
            yield image
            return
        if excerpt.binary and whole.more:
            raise Problem(f"{call.path} is over {MAX_BODY >> 20} MB and not UTF-8. Use bash.")
        if not whole.more:
            file = await _decode_text(call.path, whole)
            excerpt = await to_thread.run_sync(output.excerpt_of, file.text, skipped, size)
            if file.is_guess:
                note = f"\n[This file is not UTF-8. It is shown as {file.encoding}, by a guess.]"
    yield Output(output.format_file_page(excerpt, call.offset, call.limit, guard.mask) + note)


async def _image_output(path: str, file: Excerpt, mask: Mask) -> Output | None:
    """Return a result that shows the file as an image, or None if it is not one."""
    try:
        picture = await prepare_image(file.body)
    except Problem as problem:
        reason = f"it is over {MAX_BODY >> 20} MB" if file.more else problem
        raise Problem(f"{path} cannot be shown: {reason}.") from None
    if picture is None:
        return None
    return Output(mask(f"{path} is an image of {picture.caption}."), images=(picture.image,))


async def _write(workspace: Workspace, call: Write, guard: PlaceholderGuard) -> ToolStream:
    with _unchanged_on_failure(call.path):
        file = await _file_to_replace(workspace, call.path)
        guard.check_writable(call.content, file.text if file else "")
        text = (
            await to_thread.run_sync(file.with_same_line_ends, call.content)
            if file
            else call.content
        )
        data = file.encode(text) if file else text.encode()
    await workspace.write(call.path, data)
    note = "" if text == call.content else " It keeps its line ends. To change those, use bash."
    yield Output(guard.mask(f"Wrote {_count(len(data), 'byte')} to {call.path}.{note}"))


async def _file_to_replace(workspace: Workspace, path: str) -> TextFile | None:
    """Return the text file at a path, or None if there is none that can be read as text."""
    try:
        whole = await workspace.read(path, max_bytes=MAX_BODY)
    except Problem as problem:
        if any(os.strerror(code) in str(problem) for code in (errno.ENOENT, errno.EACCES)):
            return None
        raise
    return await to_thread.run_sync(TextFile.decode, whole.body)


async def _edit(workspace: Workspace, call: Edit, guard: PlaceholderGuard) -> ToolStream:
    file = await _file_to_edit(workspace, call)
    with _unchanged_on_failure(call.path):
        edited, diff = await to_thread.run_sync(_apply_call, file.text, call, guard.mask)
        guard.check_writable(edited, file.text)
        data = file.encode(edited)
    if edited == file.text:
        raise Problem(f"{call.path} is unchanged: newText is the same as oldText, line ends aside.")
    await workspace.write(call.path, data)
    summary = guard.mask(f"Made {_count(len(call.edits), 'edit')} in {call.path}.")
    yield Output(f"{summary}\n{abridged_diff(diff)}")


async def _file_to_edit(workspace: Workspace, call: Edit) -> TextFile:
    try:
        whole = await workspace.read(call.path, max_bytes=MAX_BODY)
    except Problem as problem:
        first = call.edits[0]
        if first.old or first.after_line or os.strerror(errno.ENOENT) not in str(problem):
            raise
        return TextFile(b"", "utf-8", "", "")  # in other agents, an empty old text creates a file
    if whole.more:
        raise Problem(f"{call.path} is over {MAX_BODY >> 20} MB, too big for edit. Use bash.")
    return await _decode_text(call.path, whole)


def _apply_call(text: str, call: Edit, mask: Mask) -> tuple[str, Iterator[str]]:
    """Return the text after a call's edits, and their diff, which is made as it is read."""
    changes = []
    for edit in call.edits:
        times = edit.expected_replacements or (None if edit.replace_all else 1)
        changes.append(TextEdit(edit.old, edit.new, times, edit.after_line))
    steps = [[change] for change in changes] if call.in_order else [changes]
    diffs = []
    for number, step in enumerate(steps, start=1):
        diffs.append(diff_of_edits(text, step, mask))
        text = apply_edits(text, step, number)
    return text, chain.from_iterable(diffs)


async def _bash(workspace: Workspace, call: Bash, guard: PlaceholderGuard) -> ToolStream:
    guard.check_writable(call.command)
    async with aclosing(workspace.run(call.command, call.timeout)) as reports:
        async for printed in reports:
            if printed.type == "running":
                yield Progress(output.format_progress(printed, guard.mask_for_people))
            else:
                yield _command_result(printed, call.timeout, guard.mask)


def _command_result(printed: Printed, timeout: float, mask: Mask) -> Output:
    text = output.format_command_output(printed, mask)
    if printed.code == 0:
        return Output(text or "[No output.]")
    note = (
        f"[Timed out after {timeout:g} s, and was killed. Set a longer timeout, in seconds, "
        "or run it with &.]"
        if printed.code is None
        else f"[Exit code {printed.code}.]"
    )
    return Output(f"{text.rstrip()}\n\n{note}" if text.strip() else note, ok=False)


async def _decode_text(path: str, whole: Excerpt) -> TextFile:
    if file := await to_thread.run_sync(TextFile.decode, whole.body):
        return file
    raise Problem(
        f"{path} is a binary file. Look at it with bash, for example with file, od or iconv."
    )


@contextmanager
def _unchanged_on_failure(path: str) -> Iterator[None]:
    """Prefix any `Problem` with the news that the file is unchanged."""
    try:
        yield
    except Problem as problem:
        raise Problem(f"{path} is unchanged. {problem}") from None


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
