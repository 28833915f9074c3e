"""Passes the requests of the `forkbot` command to the bot, and the answers back."""

from contextlib import suppress
from functools import partial

import anyio

from bot.agent.messages import JsonObject
from bot.problem import explain
from bot.tasks import BackgroundTask, BackgroundTasks
from bot.workspace.events import MAX_ANSWER, BotLink
from bot.workspace.inside.tool_server.host_calls import MAX_CONCURRENT_CALLS
from bot.workspace.sandbox.backend import SandboxEnded
from bot.workspace.sandbox.channel import HostCallFrame, SandboxChannel

_GRACE_SECONDS = 1


class HostCallHandler:
    """Serves the calls of one command, each in a task of its own.

    The tasks belong to the service, because the generator that runs the command cannot hold a task
    group while it yields.
    """

    def __init__(self, channel: SandboxChannel, bot: BotLink, tasks: BackgroundTasks) -> None:
        self._channel = channel
        self._bot = bot
        self._tasks = tasks
        self._serving: set[BackgroundTask] = set()
        self._unanswered: set[anyio.CancelScope] = set()
        self._sending = anyio.Lock()

    def start(self, call: HostCallFrame) -> None:
        """Begin to serve a call. Raises `SandboxEnded` if the sandbox floods the bot with them."""
        self._serving = {task for task in self._serving if not task.ended.is_set()}
        if (
            len(self._unanswered) >= MAX_CONCURRENT_CALLS
            or len(self._serving) >= 8 * MAX_CONCURRENT_CALLS
        ):
            raise SandboxEnded("it sent too many host calls at once")
        scope = anyio.CancelScope()
        self._unanswered.add(scope)
        self._serving.add(self._tasks.start(partial(self._serve, call, scope), "host call"))

    async def aclose(self) -> None:
        """Cancel the unanswered calls. One that resists holds up neither a stop nor a run."""
        for scope in self._unanswered:
            scope.cancel()
        deadline = anyio.current_time() + _GRACE_SECONDS
        for task in self._serving:
            await task.wait(deadline - anyio.current_time())

    async def _serve(self, call: HostCallFrame, scope: anyio.CancelScope) -> None:
        with scope:
            try:
                ok, text = True, await self._bot.serve(call.body)
            except Exception as error:
                ok, text = False, explain(error)[:MAX_ANSWER]
        self._unanswered.discard(scope)
        if not scope.cancel_called:
            answer: JsonObject = {"type": "answer", "ticket": call.ticket, "ok": ok}
            with suppress(SandboxEnded):  # the command's next report says so too
                async with self._sending:
                    await self._channel.send(answer, text.encode(errors="replace"))
