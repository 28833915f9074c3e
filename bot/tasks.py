"""An owner for tasks that outlive the call that starts them."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskGroup

log = logging.getLogger(__name__)


class BackgroundTask:
    """A handle on one task of `BackgroundTasks`."""

    def __init__(self) -> None:
        self.scope = anyio.CancelScope(shield=True)
        self.ended = anyio.Event()

    def cancel(self) -> None:
        self.scope.cancel()

    async def wait(self, seconds: float | None = None) -> None:
        """Wait for the task to end, for at most `seconds`. This works in a cancelled scope."""
        with anyio.move_on_after(seconds, shield=True):
            await self.ended.wait()


class BackgroundTasks:
    """A task group for services.

    It differs from a plain one in three ways. A task that fails is logged, and takes nothing else
    down. The tasks go on while the owner is being cancelled, since its clean-up may need them.
    They are cancelled when the owner leaves the `running` block.
    """

    def __init__(self) -> None:
        self._group: TaskGroup | None = None
        self._tasks: set[BackgroundTask] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Accept tasks for the length of the block. What the block raises comes out unwrapped."""
        try:
            async with anyio.create_task_group() as self._group:
                try:
                    yield
                finally:
                    self._group = None
                    for task in self._tasks:
                        task.cancel()
        except BaseExceptionGroup as group:
            error = group.exceptions[0]  # the block's own, since no task raises
        else:
            return
        raise error

    def start(self, work: Callable[[], Awaitable[object]], name: str) -> BackgroundTask:
        """Run `work` in a new task. It always begins, even if it is cancelled at once."""
        if self._group is None:
            raise RuntimeError(f"The task {name!r} has no running owner.")
        task = BackgroundTask()
        self._group.start_soon(self._run, task, work, name, name=name)
        self._tasks.add(task)
        return task

    async def _run(
        self, task: BackgroundTask, work: Callable[[], Awaitable[object]], name: str
    ) -> None:
        try:
            with task.scope:
                await work()
        except Exception:
            log.exception("The task %r failed", name)
        finally:
            self._tasks.discard(task)
            task.ended.set()
