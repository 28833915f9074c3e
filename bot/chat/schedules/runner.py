"""Fires schedules. Each has a task of its own, which ends when it is paused, removed or over.

A firing's origin is made from the stored time at which it is due, and an origin starts only one
run. That time moves on only once the run is on disk, so a crash neither loses nor repeats a firing.
"""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import anyio

from bot.branches.branch import Branches
from bot.chat.access import Access, require_access
from bot.chat.events import Place
from bot.chat.job_records import Requester
from bot.chat.jobs import JobRunner
from bot.chat.platform import PlatformRefused
from bot.chat.schedules.posts import buttons_of, describe_pause, describe_skipped, summary_of
from bot.chat.schedules.store import Pause, Schedule, ScheduleStore
from bot.chat.sender import Sender, TimedOut
from bot.chat.tasks import ChatTasks
from bot.chat.unattended import UnattendedRun, ending_of, find_unattended, start_unattended
from bot.problem import Problem, explain
from bot.render.page import Page

log = logging.getLogger(__name__)

_LONGEST_SLEEP = 60.0  # seconds, because the clock may be set, or the machine suspended
_RUN_POLL_SECONDS = 2.0


class ScheduleRunner:
    """Starts and runs the tasks of one platform's schedules."""

    def __init__(
        self, branches: Branches, sender: Sender, tasks: ChatTasks, jobs: JobRunner, access: Access
    ) -> None:
        self.store = ScheduleStore(branches.services.data_dir, sender.platform.name)
        self._branches = branches
        self._sender = sender
        self._tasks = tasks
        self._jobs = jobs
        self._access = access

    def start_all(self) -> None:
        for schedule in self.store.all():
            self.start(schedule.id)

    def start(self, name: str) -> None:
        """Start the task of a schedule that has none, because it is new or was paused."""
        self._tasks.start(partial(self._run, name))

    async def _run(self, name: str) -> None:
        with self._tasks.shutdown.scope():
            while True:
                try:
                    async with self.store.lock(name):
                        schedule = self.store.find(name)
                        if schedule is None or schedule.pause:
                            break
                        schedule, seconds = await self._step(schedule)
                    if schedule.pause:  # a resumption starts a new task, so this one must end
                        break
                except Exception as error:  # an outage or a full disk is not the schedule's fault
                    log.warning("Schedule %s has to wait. %s", name, explain(error))
                    seconds = _LONGEST_SLEEP
                await anyio.sleep(min(seconds, _LONGEST_SLEEP))
            if schedule and schedule.pause and not schedule.pause.is_told:
                try:
                    await self._report_pause(schedule, schedule.pause)
                except Exception as error:
                    log.warning("Nobody knows that schedule %s is paused. %s", name, explain(error))

    async def _step(self, schedule: Schedule) -> tuple[Schedule, float]:
        """Do what a schedule needs now. Return its new state, and the seconds to wait."""
        now = datetime.now(UTC)
        if schedule.running:
            branch = await find_unattended(self._branches, schedule.running)
            ending = ending_of(branch) if branch else None
            if branch and ending is None:
                return schedule, _RUN_POLL_SECONDS
            has_failed = ending and ending.outcome == "failed"
            failure = (ending.reason or "The run failed.") if ending and has_failed else None
            schedule = schedule.ended(failure, now)
            await self.store.save(schedule)
        elif schedule.due is None:
            await self.store.remove(schedule.id)
        elif schedule.due > now:
            return schedule, (schedule.due - now).total_seconds()
        else:
            schedule = await self._fire(schedule, schedule.due)
            await self.store.save(schedule)
            if schedule.last_failure and not (schedule.running or schedule.pause):
                self._tasks.start(partial(self._report_skipped, schedule, schedule.last_failure))
        return schedule, 0

    async def _fire(self, schedule: Schedule, due: datetime) -> Schedule:
        """Start the run that is due, and return the schedule's new state."""
        origin = f"schedule:{self._sender.platform.name}:{schedule.id}:{due.isoformat()}"
        try:
            if not await find_unattended(self._branches, origin):
                maker = await self._check_maker(schedule)
                run = _run_of(schedule, maker, origin)
                await start_unattended(self._branches, self._jobs, run)
        except TimedOut:
            raise
        except Problem as problem:
            log.warning("Schedule %s could not fire. %s", schedule.id, problem)
            now = datetime.now(UTC)
            return schedule.fired(None, now).ended(str(problem), now)
        return schedule.fired(origin, datetime.now(UTC))

    async def _check_maker(self, schedule: Schedule) -> Requester:
        """Return the maker as the platform knows them now, or raise why they may not run."""
        platform, services = self._sender.platform, self._branches.services
        place, known = Place(schedule.maker.place.channel), schedule.maker.person
        person = await self._sender.read(partial(platform.find_person, place, known.id))
        if not (person and self._access.admits(person)):
            raise Problem(f"{known.name} may no longer use forkbot here.")
        shared = await self._sender.read(partial(platform.is_shared, place))
        maker = Requester(place=place, person=person, shared=shared)
        try:
            require_access(self._access, services.repos, self._jobs.stand_in_event(maker), None)
        except Problem:
            if shared and not schedule.maker.shared:  # Slack says the same of an unseen channel
                raise Problem("I am no longer in the channel, or it is now shared.") from None
            raise
        services.ledger.check(person.id)
        if schedule.model:
            services.models.check(schedule.model)
        return maker

    async def _report_skipped(self, schedule: Schedule, reason: str) -> None:
        """Say why a firing started no run. If that post is lost, `!schedules` has the reason."""
        [page, *_] = self._pages(describe_skipped(schedule, reason))
        with self._tasks.shutdown.scope():
            try:
                await self._post(schedule, page)
            except Exception as error:
                log.warning("Nobody knows that schedule %s failed. %s", schedule.id, explain(error))

    async def _report_pause(self, schedule: Schedule, pause: Pause) -> None:
        """Post once that a schedule is paused. If no place takes that, `!schedules` says it."""
        maker, lines = schedule.maker, [describe_pause(schedule, pause)]
        is_shared = partial(self._sender.platform.is_shared, Place(maker.place.channel))
        # Its prompt was not written for another organisation that has joined the channel since.
        if maker.shared or not await self._sender.read(is_shared):
            lines.append(summary_of(schedule))
        [first, *_] = self._pages("\n".join(lines))
        page = Page(first.text, buttons=buttons_of(schedule), mention=maker.person.id)
        await self._post(schedule, page, f"{schedule.id}.{pause.time.timestamp()}", pause.time)
        async with self.store.lock(schedule.id):
            if self.store.find(schedule.id) == schedule:
                await self.store.save(schedule.told())

    def _pages(self, text: str) -> list[Page]:
        return self._sender.pages(self._branches.services.secrets, text)

    async def _post(
        self, schedule: Schedule, page: Page, key: str | None = None, tried: datetime | None = None
    ) -> None:
        made_in = schedule.maker.place
        # A forum takes no post at its top level, but the thread that the schedule came from may.
        for place in dict.fromkeys([Place(made_in.channel), made_in]):
            with suppress(PlatformRefused):
                await self._sender.post(place, page, key, tried)
                return
        raise Problem("Its channel takes no post.")


def _run_of(schedule: Schedule, maker: Requester, origin: str) -> UnattendedRun:
    return UnattendedRun(
        origin=origin,
        channel=maker.place.channel,
        shared=maker.shared,
        repo=schedule.repo,
        others=schedule.others,
        ref=schedule.ref,
        model=schedule.model,
        prompt=schedule.prompt,
        payer=maker.person,
        first=f"Scheduled run `{schedule.id}`: {summary_of(schedule)}",
    )
