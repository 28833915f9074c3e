"""Serves one platform: builds the chat layer's parts, connects, and shuts down in good order."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

import anyio
from anyio.abc import TaskGroup

from bot.branches.branch import Branches
from bot.branches.settings import with_forge_channel_on
from bot.chat.access import Access
from bot.chat.backfill import Backfill
from bot.chat.cursor import MissedRanges, ReadCursor
from bot.chat.handlers import job_handlers
from bot.chat.intake import Intake
from bot.chat.job_records import CHECKING, RunRace
from bot.chat.jobs import JobRunner
from bot.chat.platform import Platform, PlatformUnreachable
from bot.chat.pull_watch import watch_pull_requests
from bot.chat.recovery import Recovery
from bot.chat.sender import Sender
from bot.chat.tasks import ChatTasks, Task
from bot.chat.threads import Threads
from bot.chat.watch_settings import WatchSettings
from bot.forge.forges import Forges
from bot.problem import explain
from bot.telemetry import log_context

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
        """End and stop the runs and races, as a person who closes the program expects."""
        if not self.requested.is_set():
            self.stops_runs = True
            self.requested.set()


async def serve(
    platform: Platform,
    access: Access,
    branches: Branches,
    forges: Forges,
    shutdown: Shutdown,
    watches: Sequence[WatchSettings] = (),
) -> bool:
    """Serve until a shutdown. Return False, with the reason logged, if the platform refuses."""
    ended = anyio.Event()

    async def end_after(task: Task) -> None:
        await task()
        ended.set()

    with log_context(platform=platform.name):
        async with anyio.create_task_group() as background:  # it outlasts the work that needs it
            async with anyio.create_task_group() as work:
                server = ChatServer(platform, access, branches, forges, work, watches)
                background.start_soon(server.sender.scheduler.run)
                background.start_soon(end_after, shutdown.requested.wait)
                background.start_soon(end_after, server.listen)
                await ended.wait()
                server.begin_shutdown(stop_runs=shutdown.stops_runs)
                work.cancel_scope.deadline = anyio.current_time() + GRACE_SECONDS
            server.tasks.close()
            background.cancel_scope.cancel()
    return shutdown.requested.is_set()


class ChatServer:
    """The parts that serve one platform. Their tasks run in the task group `work`."""

    def __init__(
        self,
        platform: Platform,
        access: Access,
        branches: Branches,
        forges: Forges,
        work: TaskGroup,
        watches: Sequence[WatchSettings] = (),
    ) -> None:
        services = branches.services
        services.meter.watch("connected", partial(_is_connected, platform), platform=platform.name)
        self.sender = sender = Sender(platform, services.meter)
        self.tasks = tasks = ChatTasks(work, sender, services.secrets)
        self.jobs = jobs = JobRunner(sender, tasks, services.idle)
        self._threads = threads = Threads(branches, sender, tasks, jobs, forges)
        jobs.register(job_handlers(threads, access, forges))
        self._cursor = ReadCursor(services.data_dir / "inbox" / platform.name)
        self._missed = MissedRanges(sender, tasks, self._cursor, services.limits.backfill_hours)
        watch = None
        if watches:  # most bots do without this code
            from bot.chat.watch_runner import WatchRunner

            watch = WatchRunner(watches, branches, sender, jobs, threads).handle
        self.intake = intake = Intake(
            sender=sender,
            tasks=tasks,
            jobs=jobs,
            threads=threads,
            branches=branches,
            access=access,
            forges=forges,
            cursor=self._cursor,
            missed=self._missed,
            watch=watch,
        )
        self.recovery = Recovery(branches, sender, tasks, jobs, threads, intake, access)
        self._backfill = Backfill(platform, tasks, threads, intake, branches.index, self._missed)
        self._start_schedules = partial(_start_schedules, branches, sender, tasks, jobs, access)
        self._triggers, sift = None, None
        if names := with_forge_channel_on(platform.name, services.repos):
            from bot.chat.forge_triggers.poller import ForgeTriggers  # most bots do without it

            self._triggers = ForgeTriggers(names, forges, branches, sender, tasks, jobs, threads)
            sift = self._triggers.without_mentions
        self._watch_pull_requests = partial(
            watch_pull_requests, forges, sender, threads, branches.index, services.repos, sift
        )

    async def listen(self) -> None:
        """Connect, resume unfinished jobs, and handle events. Return only if that is refused."""
        try:
            async with anyio.create_task_group() as connection:
                who = await self._connect(connection)
                log.info("Connected to %s as %s.", self.sender.platform.name.capitalize(), who)
                await self.recovery.resume_all(after_crash=self._cursor.after_crash)
                self._start_schedules()
                self.intake.ready.set()
                connection.start_soon(self._backfill.run)
                connection.start_soon(self._watch_pull_requests)
                if self._triggers:
                    connection.start_soon(self._triggers.run)
        except* Exception as errors:
            log.error("%s", explain(errors.exceptions[0]))

    def begin_shutdown(self, *, stop_runs: bool) -> None:
        """Pause all jobs. With `stop_runs`, first stop each thread that has work going on."""
        self._cursor.note_shutdown()
        self.tasks.shutdown.cancel()
        for thread in self._threads.in_memory() if stop_runs else ():
            if thread.run or thread.is_busy_with(RunRace, *CHECKING):
                thread.stop(_QUIT)
        self.jobs.pause_all()

    async def _connect(self, connection: TaskGroup) -> object:
        """Start listening, and return who the bot is on the platform. Wait out an outage."""
        listen, pause = self.sender.platform.listen, 1
        has_ever_worked = self._cursor.since is not None
        while True:
            try:
                return await connection.start(listen, self.intake.receive, self._missed.connected)
            except PlatformUnreachable as problem:
                if not has_ever_worked:  # the address is more likely wrong than down
                    raise
                log.warning("%s Trying again in %d s.", problem, pause)
            await anyio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE)


def _start_schedules(
    branches: Branches, sender: Sender, tasks: ChatTasks, jobs: JobRunner, access: Access
) -> None:
    """Start the stored schedules. With none, their code is not even imported."""
    if any(branches.services.data_dir.glob("schedules/*/*.json")):
        from bot.chat.schedules.runner import ScheduleRunner

        ScheduleRunner(branches, sender, tasks, jobs, access).start_all()


def _is_connected(platform: Platform) -> float:
    """Return the value of the `connected` gauge."""
    alive = platform.last_alive_at
    return bool(alive and datetime.now(UTC) - alive < _SILENCE)
