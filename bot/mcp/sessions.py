"""Keeps a connection to an MCP server open between calls, since a server may have state."""

import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from bot.problem import Problem
from bot.tasks import BackgroundTasks

if TYPE_CHECKING:
    from bot.mcp.client import McpConnection

IDLE_SECONDS = 600

T = TypeVar("T")
Work = Callable[["McpConnection"], Awaitable[T]]


class TimedOut(Problem):
    """The server did not answer."""


class McpSession:
    """One connection, which does one piece of work at a time. A failure or a long rest ends it.

    The work runs in the connection's own task, where the SDK raises the transport's errors.
    """

    def __init__(
        self, connecting: AbstractAsyncContextManager["McpConnection"], tasks: BackgroundTasks
    ) -> None:
        self.has_ended = False
        self._send_work, self._work = anyio.create_memory_object_stream[Work[Any]](math.inf)
        self._send_result, self._results = anyio.create_memory_object_stream[Any](math.inf)
        self._failure = "The connection to the MCP server was closed."
        self._task = tasks.start(lambda: self._serve(connecting), "MCP session")

    async def do(self, work: Work[T], seconds: float) -> T:
        """Return the result of some work. The caller must not be doing other work here."""
        if not self.has_ended:
            self._send_work.send_nowait(work)
        try:
            with anyio.fail_after(seconds):
                result: T = await self._results.receive()
                return result
        except BaseException as error:  # after that, a late result could pass for the next one
            self.close()
            if isinstance(error, TimeoutError):
                raise TimedOut(f"The MCP server did not answer within {seconds:g} s.") from None
            if isinstance(error, anyio.EndOfStream):
                raise Problem(self._failure) from None
            raise

    def close(self) -> None:
        self.has_ended = True
        self._task.cancel()

    async def _serve(self, connecting: AbstractAsyncContextManager["McpConnection"]) -> None:
        with self._send_work, self._work, self._send_result:
            try:
                async with connecting as connection:
                    while work := await self._next_work():
                        self._send_result.send_nowait(await work(connection))
            except Problem as problem:
                self._failure = str(problem)
            finally:
                self.has_ended = True

    async def _next_work(self) -> Work[Any] | None:
        with anyio.move_on_after(IDLE_SECONDS):
            return await self._work.receive()
        self.has_ended = True
        return None
