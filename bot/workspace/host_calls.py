"""Attends to the errands of one command while it runs. Whatever a sandbox sends is untrusted."""

import asyncio
from contextlib import suppress
from typing import Annotated, Literal

import anyio
from pydantic import Field, TypeAdapter, ValidationError

from bot.agent.messages import Frozen, JsonObject
from bot.problem import Problem, explain
from bot.workspace.config import Attend, Fetch, FetchLfs, HostCall, Propose, Send
from bot.workspace.inside.lfs import Pointer
from bot.workspace.inside.tool_server.host_calls import MAX_FILE, MOST_AT_ONCE
from bot.workspace.sandbox.backend import SandboxEnded
from bot.workspace.sandbox.channel import Call, Channel

_MAX_NAME = 200
_MAX_ANSWER = 8 << 10
_GRACE_SECONDS = 1


class _Request(Frozen):
    size: int
    """Of the data that follows. It shows whether the caller was killed half way."""


class _Send(_Request):
    type: Literal["send"]
    name: str


class _Propose(_Request):
    type: Literal["propose"]
    title: str = Field(max_length=256)
    description: str = Field(max_length=60_000)


class _Fetch(_Request):
    type: Literal["fetch"]
    pull: int | None = Field(gt=0, lt=1 << 31)


class _FetchLfs(_Request):
    type: Literal["fetch_lfs"]


_REQUEST: TypeAdapter[_Send | _Propose | _Fetch | _FetchLfs] = TypeAdapter(
    Annotated[_Send | _Propose | _Fetch | _FetchLfs, Field(discriminator="type")]
)


class HostCallHandler:
    """Owns a task for each errand. A task group cannot, because its caller yields meanwhile."""

    def __init__(self, helper: Channel, attend: Attend) -> None:
        self._helper = helper
        self._attend = attend
        self._tasks: set[asyncio.Task[None]] = set()
        self._unanswered: set[anyio.CancelScope] = set()
        self._sending = anyio.Lock()

    def take(self, call: Call) -> None:
        if len(self._unanswered) >= MOST_AT_ONCE or len(self._tasks) >= 8 * MOST_AT_ONCE:
            raise SandboxEnded("it sent too many errands at once")
        scope = anyio.CancelScope()
        self._unanswered.add(scope)
        task = asyncio.create_task(self._serve(call, scope), name="errand")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def leave(self) -> None:
        """Cancel what is unanswered. An errand that resists holds up neither a stop nor a run."""
        for scope in self._unanswered:
            scope.cancel()
        if self._tasks:
            with anyio.CancelScope(shield=True):
                await asyncio.wait(self._tasks, timeout=_GRACE_SECONDS)

    async def _serve(self, call: Call, scope: anyio.CancelScope) -> None:
        with scope:
            try:
                ok, text = True, await self._attend(_parse(call.body))
            except Exception as error:
                ok, text = False, explain(error)
        self._unanswered.discard(scope)
        if not scope.cancel_called:
            answer: JsonObject = {"type": "answer", "ticket": call.ticket, "ok": ok}
            with suppress(SandboxEnded):  # the command's next report says so too
                async with self._sending:
                    await self._helper.send(answer, text.encode(errors="replace")[:_MAX_ANSWER])


def _parse(body: bytes) -> HostCall:
    line, _, data = body.partition(b"\n")
    try:
        request = _REQUEST.validate_json(line)
    except ValidationError as error:
        first = error.errors()[0]
        place = f"{str(first['loc'][-1])[:40]}: " if first["loc"] else ""
        raise Problem(f"That is not a valid request ({place}{first['msg'][:200]}).") from None
    if request.size != len(data):
        raise Problem("Only a part of the request arrived.")
    match request:
        case _Send(name=name):
            if not 0 < len(data) <= MAX_FILE:
                raise Problem("A file must have 1 byte to 8 MB.")
            return Send(_file_name(name), data)
        case _Propose(title=title, description=description):
            return Propose(" ".join(title.replace("\0", "").split()), description.replace("\0", ""))
        case _Fetch(pull=pull):
            return Fetch(pull)
        case _FetchLfs():
            return FetchLfs(tuple(filter(None, map(Pointer.parse, data.split(b"\0")))))


def _file_name(path: str) -> str:
    """Of a long name the end stays, since it tells the file's type."""
    name = path.rpartition("/")[2][-_MAX_NAME:]
    name = "".join(c if c.isprintable() and c != "\\" else "_" for c in name).strip()
    return name if name.strip(".") else "file"
