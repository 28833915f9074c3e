"""One platform's life: connect, serve, and leave no post unfinished."""

import logging

import anyio

from bot.branches.services import Services
from bot.chat.access import Access
from bot.chat.desk import Desk
from bot.chat.following import follow_forever
from bot.chat.intake import Intake
from bot.chat.outbox import Outbox
from bot.chat.platform import Platform
from bot.chat.threads import Threads
from bot.forge.github import GitHub
from bot.problem import Problem

log = logging.getLogger(__name__)

_GRACE = 15  # seconds for stopped runs to save their files and finish their posts


async def serve(
    platform: Platform, access: Access, services: Services, github: GitHub, stop: anyio.Event
) -> bool:
    """Serve until `stop` is set. Returns False, with the reason logged, if turned away first."""
    outbox, ended = Outbox(platform), anyio.Event()

    async def listen(desk: Desk, threads: Threads) -> None:
        try:
            async with anyio.create_task_group() as connection:
                who = await connection.start(platform.listen, Intake(desk, threads).receive)
                log.info("Connected to %s as %s.", platform.name.capitalize(), who)
                lifelines.start_soon(follow_forever, desk, threads)
        except* Problem as problems:
            log.error("%s", problems.exceptions[0])
        ended.set()

    async def await_stop() -> None:
        await stop.wait()
        ended.set()

    async with anyio.create_task_group() as lifelines:
        lifelines.start_soon(outbox.scheduler.run)
        lifelines.start_soon(await_stop)
        async with anyio.create_task_group() as work:
            desk = Desk(platform, access, services, github, outbox, work)
            threads = Threads(desk)
            lifelines.start_soon(listen, desk, threads)
            await ended.wait()
            desk.closing = True
            threads.wind_down()
            work.cancel_scope.deadline = anyio.current_time() + _GRACE
        desk.closed = True
        lifelines.cancel_scope.cancel()
    return stop.is_set()
