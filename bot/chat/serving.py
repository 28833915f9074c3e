"""One platform's life: connect, serve, and leave no post unfinished."""

import logging
from datetime import UTC, datetime, timedelta
from functools import partial

import anyio
from anyio.abc import TaskGroup

from bot.branches.services import Services
from bot.chat.access import Access
from bot.chat.desk import Desk
from bot.chat.dispatch import Dispatch
from bot.chat.duties import Duties
from bot.chat.following import follow_forever
from bot.chat.inbox import Inbox
from bot.chat.intake import Intake
from bot.chat.outbox import Outbox
from bot.chat.platform import Platform, Unreachable
from bot.chat.recovery import recover
from bot.chat.threads import Threads
from bot.forge.github import GitHub
from bot.problem import explain
from bot.telemetry import about

log = logging.getLogger(__name__)

_GRACE = 15  # seconds for stopped runs to save their files and finish their posts
_LONGEST_PAUSE = 60  # seconds between two tries to connect
_SILENCE = timedelta(seconds=90)  # two of Discord's heartbeats


async def serve(
    platform: Platform, access: Access, services: Services, github: GitHub, stop: anyio.Event
) -> bool:
    """Serve until `stop` is set. Returns False, with the reason logged, if turned away first."""
    outbox, ended = Outbox(platform, services.meter), anyio.Event()
    services.meter.watch("connected", partial(_is_connected, platform), platform=platform.name)

    async def await_stop() -> None:
        await stop.wait()
        ended.set()

    async def listen(desk: Desk, threads: Threads) -> None:
        await _listen(desk, threads)
        ended.set()

    with about(platform=platform.name):
        async with anyio.create_task_group() as lifelines:
            lifelines.start_soon(outbox.scheduler.run)
            lifelines.start_soon(await_stop)
            async with anyio.create_task_group() as work:
                desk = Desk(platform, access, services, github, outbox, Duties(platform.name), work)
                threads = Threads(desk)
                desk.duties.begin = Dispatch(desk, threads).begin
                lifelines.start_soon(listen, desk, threads)
                await ended.wait()
                desk.closing = True
                threads.wind_down()
                work.cancel_scope.deadline = anyio.current_time() + _GRACE
            desk.closed = True
            lifelines.cancel_scope.cancel()
    return stop.is_set()


async def _listen(desk: Desk, threads: Threads) -> None:
    """Returns, with the reason logged, only if the platform cannot be served."""
    inbox = Inbox(desk.services.data_dir / "inbox" / desk.platform.name)
    intake = Intake(desk, threads, inbox)
    try:
        async with anyio.create_task_group() as connection:
            who = await _connect(desk.platform, intake, connection, patient=bool(inbox.since))
            log.info("Connected to %s as %s.", desk.platform.name.capitalize(), who)
            await recover(desk, threads, intake)
            intake.ready.set()
            connection.start_soon(intake.backfill.run, intake.receive, intake.catch_up)
            connection.start_soon(follow_forever, desk, threads)
    except* Exception as errors:
        log.error("%s", explain(errors.exceptions[0]))


async def _connect(
    platform: Platform, intake: Intake, tasks: TaskGroup, *, patient: bool
) -> object:
    """An address that has never worked is more likely wrong than down."""
    pause = 1
    while True:
        try:
            return await tasks.start(platform.listen, intake.receive, intake.backfill.connected)
        except Unreachable as problem:
            if not patient:
                raise
            log.warning("%s Trying again in %d s.", problem, pause)
        await anyio.sleep(pause)
        pause = min(pause * 2, _LONGEST_PAUSE)


def _is_connected(platform: Platform) -> float:
    heard = platform.heard_at
    return bool(heard and datetime.now(UTC) - heard < _SILENCE)
