"""People's files: kept beside the log, shown to the model, and put in the sandbox's home folder."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

import anyio.to_thread

from bot.agent.messages import Image, JsonObject
from bot.agent.tools import Tool, ToolStream
from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.records import AttachedFile, PendingAttachments
from bot.coding.images import prepare_image
from bot.disk import sync_paths
from bot.notices import Note
from bot.problem import Problem
from bot.workspace.api import HOME

_MOST_IMAGES = 8  # in one message; `read` shows the others
_IMAGE_NAME = re.compile(r"\.(png|jpe?g|gif|webp|avif|bmp|tiff?|hei[cf])$", re.IGNORECASE)
_NAME_BYTES = 120


def folder_of(data_dir: Path, session: str) -> Path:
    """Return the folder that holds a session's attachments."""
    return data_dir / "attachments" / session


def plain_name(branch: Branch, name: str) -> str:
    """Return a name that is safe in a path, a command and a post. A long one keeps its end."""
    name = re.sub(r"[^\w.+-]+", "_", branch.secrets.mask(name, "secret"))
    return name.encode()[-_NAME_BYTES:].decode(errors="ignore").lstrip(".-") or "file"


async def store_attachment(branch: Branch, name: str, data: bytes) -> AttachedFile:
    """Store a file under its `plain_name`. An image that cannot be shown is kept as a file."""
    digest = await _store(branch, data)
    path = f"{HOME}/attachments/{digest[:8]}/{name}"
    kept = AttachedFile(name=name, size=len(data), digest=digest, path=path)
    try:
        picture = await prepare_image(data)
        if picture is None and _IMAGE_NAME.search(name):
            raise Problem("it is damaged, or not a PNG, JPEG, GIF, WebP, AVIF, BMP or TIFF")
    except Problem as problem:
        return kept.model_copy(update={"trouble": f"cannot be shown to the model: {problem}"})
    if picture is None:
        return kept
    image = await _store(branch, picture.image.model_dump_json().encode())
    return kept.model_copy(update={"image": image, "caption": picture.caption})


def images_of(branch: Branch, attached: Iterable[AttachedFile]) -> dict[str, Image]:
    """Return the images that go with one message, by their paths in the sandbox."""
    digests = {file.path: file.image for file in attached if file.path and file.image}
    stored = {path: _read(_path_of(branch, digests[path])) for path in [*digests][-_MOST_IMAGES:]}
    return {path: Image.model_validate_json(data) for path, data in stored.items() if data}


def queue_for_sandbox(branch: Branch, attached: Iterable[AttachedFile]) -> None:
    """Record that files must be copied into the sandbox.

    The record is on the path, so a fork or a later run makes up for a run that was stopped first.
    """
    if kept := [file for file in attached if file.digest]:
        branch.record(PendingAttachments(files=(*_pending(branch), *kept)))


async def copy_to_sandbox(branch: Branch) -> None:
    """Copy the pending files into the home folder, and report each one that fails."""
    while pending := _pending(branch):
        file, workspace = pending[0], files.workspace_of(branch)
        assert file.digest and file.path
        await workspace.prepare()
        try:
            data = await anyio.to_thread.run_sync(_read, _path_of(branch, file.digest))
            if data is None:
                raise Problem("Its copy in the data folder is gone or damaged. Attach it again.")
            await workspace.write(file.path, data)
        except Problem as problem:
            note = f"`{file.name}` could not be put in the sandbox. {problem}"
            workspace.add_note(f"[{note}]")
            branch.notify(Note(note))
        branch.record(PendingAttachments(files=_pending(branch)[1:]))


def with_attachments_copied(tool: Tool, branch: Branch) -> Tool:
    """Wrap a tool so that it copies the pending files first. No request to a model waits for it."""

    async def execute(arguments: JsonObject) -> ToolStream:
        await copy_to_sandbox(branch)
        async with aclosing(tool.execute(arguments)) as stream:
            async for item in stream:
                yield item

    return replace(tool, execute=execute)


def _pending(branch: Branch) -> tuple[AttachedFile, ...]:
    pending = branch.path.latest(PendingAttachments)
    return pending.files if pending else ()


def _path_of(branch: Branch, digest: str) -> Path:
    return folder_of(branch.services.data_dir, branch.log.id) / digest


def _read(path: Path) -> bytes | None:
    """Return a stored file's bytes, or None unless they match the digest that names it."""
    try:
        data = path.read_bytes()
    except OSError:
        return None
    return data if hashlib.sha256(data).hexdigest() == path.name else None


async def _store(branch: Branch, data: bytes) -> str:
    """Store bytes so that they outlive a power cut, and return their digest."""

    def write() -> Path:
        path = _path_of(branch, hashlib.sha256(data).hexdigest())
        if _read(path) is None:
            for folder in (path.parents[1], path.parent):
                folder.mkdir(mode=0o700, exist_ok=True)
            path.write_bytes(data)
        return path

    try:
        path = await anyio.to_thread.run_sync(write)
        await sync_paths(path, *path.parents[:3])
        return path.name
    except OSError as error:
        raise Problem(f"forkbot's data folder would not take it ({error.strerror})") from None
