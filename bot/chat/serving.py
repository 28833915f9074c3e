"""One platform's life: connect, serve, and leave no post unfinished."""

import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import anyio
from anyio.abc import TaskGroup

from bot.branches.services import Services
from bot.chat.access import Access
from bot.chat.desk import Desk, Task
from bot.chat.intake.backfill import backfill_forever
from bot.chat.intake.gaps import Gaps
from bot.chat.intake.inbox import Inbox
from bot.chat.intake.intake import Intake
from bot.chat.jobs.dispatch import Dispatch
from bot.chat.jobs.duties import Duties, Duty
from bot.chat.jobs.jobs import Job
from bot.chat.jobs.recovery import Recovery
from bot.chat.platform import Platform, Unreachable
from bot.chat.posts.outbox import Outbox
from bot.chat.pulls.following import follow_forever
from bot.chat.threads.lookup import Threads
from bot.forge.github import GitHub
from bot.problem import Problem, explain
from bot.telemetry import about

log = logging.getLogger(__name__)

GRACE_SECONDS = 12
"""How long a shutdown lets work save its files and finish its posts."""
_QUIT = "Stopped when forkbot was closed."
_LONGEST_PAUSE = 60  # seconds between two tries to connect
_SILENCE = timedelta(seconds=90)  # two of Discord's heartbeats


class Shutdown:
    """The request to end serving. Only the first one counts."""

    def __init__(self) -> None:
        self.requested = anyio.Event()
        self.stops_runs = False

    def pause(self) -> None:
        """End in such a way that runs and races go on at the next start, as a deploy needs."""
        self.requested.set()

    def quit(self) -> None:
        """End for a person who closes the program, and so means its runs and races to stop."""
        if not self.requested.is_set():
            self.stops_runs = True
            self.requested.set()


async def serve(
    platform: Platform, access: Access, services: Services, github: GitHub, shutdown: Shutdown
) -> bool:
    """Serve until a shutdown. Returns False, with the reason logged, if turned away first."""
    ended = anyio.Event()

    async def end_after(task: Task) -> None:
        await task()
        ended.set()

    services.meter.watch("connected", partial(_is_connected, platform), platform=platform.name)
    with about(platform=platform.name):
        async with anyio.create_task_group() as lifelines:  # they outlast the work that needs them
            async with anyio.create_task_group() as work:
                server = _Server(platform, access, services, github, work)
                lifelines.start_soon(server.desk.outbox.scheduler.run)
                lifelines.start_soon(end_after, shutdown.requested.wait)
                lifelines.start_soon(end_after, server.listen)
                await ended.wait()
                server.wind_down(stop_runs=shutdown.stops_runs)
                work.cancel_scope.deadline = anyio.current_time() + GRACE_SECONDS
            server.desk.closed = True
            lifelines.cancel_scope.cancel()
    return shutdown.requested.is_set()


class _Server:
    """The parts that serve one platform, put together."""

    def __init__(
        self,
        platform: Platform,
        access: Access,
        services: Services,
        github: GitHub,
        work: TaskGroup,
    ) -> None:
        outbox, duties = Outbox(platform, services.meter), Duties(platform.name, self._begin)
        self.desk = Desk(platform, access, services, github, outbox, duties, work)
        self._threads = Threads(self.desk)
        self._dispatch = Dispatch(self.desk, self._threads)
        self._inbox = Inbox(services.data_dir / "inbox" / platform.name)
        self._gaps = Gaps(self.desk, self._inbox)
        self._intake = Intake(self.desk, self._threads, self._inbox, self._gaps)

    async def listen(self) -> None:
        """Returns, with the reason logged, only if the platform cannot be served."""
        desk, intake = self.desk, self._intake
        try:
            async with anyio.create_task_group() as connection:
                who = await self._connect(connection)
                log.info("Connected to %s as %s.", desk.platform.name.capitalize(), who)
                crashed = self._inbox.after_crash
                await Recovery(desk, self._threads, intake, self._dispatch, crashed).take_up_all()
                intake.ready.set()
                connection.start_soon(backfill_forever, desk, intake, self._gaps)
                connection.start_soon(follow_forever, desk, self._threads)
        except* Exception as errors:
            log.error("%s", explain(errors.exceptions[0]))

    def wind_down(self, *, stop_runs: bool) -> None:
        self._inbox.note_shutdown()
        self.desk.shutdown.cancel()
        for thread in self._threads.in_memory():
            if stop_runs and (thread.run or thread.race):
                with suppress(Problem):  # the disk is full, but the work has stopped
                    thread.stop(_QUIT)
            thread.pause()

    def _begin(self, duty: Duty[Job]) -> None:
        """Jobs owe further jobs, so the desk needs the dispatch that is built on it."""
        self._dispatch.begin(duty)

    async def _connect(self, connection: TaskGroup) -> object:
        listen, pause = self.desk.platform.listen, 1
        has_ever_worked = self._inbox.since is not None
        while True:
            try:
                return await connection.start(listen, self._intake.receive, self._gaps.connected)
            except Unreachable as problem:
                if not has_ever_worked:  # the address is more likely wrong than down
                    raise
                log.warning("%s Trying again in %d s.", problem, pause)
            await anyio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)


def _is_connected(platform: Platform) -> float:
    heard = platform.heard_at
    return bool(heard and datetime.now(UTC) - heard < _SILENCE)
