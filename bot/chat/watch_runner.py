"""Acts on the posts in watched channels: starts a run, notes a repeat, or keeps the daily limit.

All that it knows is in the sessions' logs, each fact in one write with the jobs that follow from
it. So a restart forgets no count, and a post that is delivered again changes nothing.
"""

import hashlib
import logging
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta

import anyio
from cachetools import TTLCache

from bot.branches.branch import Branches
from bot.chat.events import AppPostEvent, Person, Place
from bot.chat.job_records import Requester
from bot.chat.jobs import JobRunner
from bot.chat.prompt_context import app_post_as_background
from bot.chat.rate_limits import KeyedLock
from bot.chat.records import RunEnded, origin_of
from bot.chat.sender import Sender
from bot.chat.thread import Thread
from bot.chat.threads import Threads
from bot.chat.unattended import UnattendedRun, ending_of, find_unattended, is_gone, start_unattended
from bot.chat.watch_fingerprints import fingerprint
from bot.chat.watch_settings import WatchSettings
from bot.problem import Problem
from bot.render.phrases import count
from bot.render.text.blocks import URL_PATTERN, Link
from bot.sessions.entries import Record

log = logging.getLogger(__name__)

_REPEAT_WINDOW = timedelta(hours=24)
_RETRY_AFTER = timedelta(hours=1)
_POSTED_REPEATS = (1, 10, 100)
_LONGEST_TEXT = 20_000  # characters that are searched and compared
_LOOK_UP_MEMORY = 60  # seconds, so that a storm does not ask about a thread for each repeat


class AlertStarted(Record):
    """A watch began this session for an alert."""

    kind = "alert"
    watch: str
    origin: str
    fingerprint: str
    time: datetime

    def key(self) -> str:
        return f"{self.watch} {self.time.date()}"


class AlertRepeated(Record):
    """The alert that began this session was posted again."""

    kind = "alert_repeated"
    origin: str


class WatchLimitReached(Record):
    """This thread was told that its watch starts no more runs on a day."""

    kind = "watch_limit"
    watch: str
    day: date

    def key(self) -> str:
        return f"{self.watch} {self.day}"


class WatchRunner:
    """Handles the posts of apps for one platform's watches."""

    def __init__(
        self,
        watches: Sequence[WatchSettings],
        branches: Branches,
        sender: Sender,
        jobs: JobRunner,
        threads: Threads,
    ) -> None:
        self._watches = watches
        self._branches = branches
        self._sender = sender
        self._jobs = jobs
        self._threads = threads
        self._locks = KeyedLock()
        """By watch. Held from counting its runs until the index has the next one."""
        self._gone = TTLCache[str, bool](1000, _LOOK_UP_MEMORY)
        """By the origin of an alert, whether it or its thread was deleted."""

    async def handle(self, event: AppPostEvent) -> None:
        """Give a post to the first watch that it matches, if there is one."""
        text = event.message.text[:_LONGEST_TEXT]
        for watch in self._watches:
            is_listed = watch.channel == event.place.channel and event.ids & {*watch.apps}
            if is_listed and (key := await _key_of(watch, event, text)) is not None:
                # Posts that have only files cannot be compared, so each is an alert of its own.
                digest = _digest(event.message.author.id, key or fingerprint(text) or event.post)
                async with self._locks[_name_of(watch)]:
                    await self._handle_alert(watch, event, digest)
                return

    async def _handle_alert(self, watch: WatchSettings, event: AppPostEvent, digest: str) -> None:
        now, origin = datetime.now(UTC), origin_of(self._sender.platform.name, event)
        alert = AlertStarted(watch=_name_of(watch), origin=origin, fingerprint=digest, time=now)
        index = self._branches.index
        today = await index.records(AlertStarted, alert.key())
        yesterday = await index.records(AlertStarted, f"{alert.watch} {now.date() - timedelta(1)}")
        recent = [each for each in (*yesterday, *today) if now - each.time < _REPEAT_WINDOW]
        if any(each.origin == origin for each in recent):
            return
        if await self._threads.find(Place(event.place.channel, event.post)):
            return  # a person was quicker to ask about it
        first = max((a for a in recent if a.fingerprint == digest), key=_time_of, default=None)
        thread = await self._thread_of(first) if first else None
        if first and thread and not (now - first.time > _RETRY_AFTER and _has_failed(thread)):
            await self._note_repeat(thread, event, origin)
        elif len(today) < watch.per_day:
            await start_unattended(self._branches, self._jobs, _run_of(watch, event, alert))
        else:
            await self._note_limit(watch, event, today)

    async def _note_repeat(self, thread: Thread, event: AppPostEvent, origin: str) -> None:
        """Count a repeat in the first alert's thread. A few are shown there, and to the model."""
        branch, repeat = thread.branch, AlertRepeated(origin=origin)
        earlier = branch.own(AlertRepeated).values()
        if repeat in earlier or (number := len(earlier) + 1) > _POSTED_REPEATS[-1]:
            return
        with branch.log.together():
            branch.record(repeat)
            if number in _POSTED_REPEATS:
                branch.accept(app_post_as_background(event.message))
                link = self._link("The latest repeat", event)
                text = (f"{_describe_repeats(number)} ", link)
                self._jobs.post_message(branch, _requester_of(event), text)
        await branch.commit()

    async def _note_limit(
        self, watch: WatchSettings, event: AppPostEvent, today: Sequence[AlertStarted]
    ) -> None:
        """Say once a day, in the watch's latest thread, that further alerts start nothing."""
        log.warning("A watch in %s is at its `per_day`, and skips %s.", watch.channel, event.post)
        reached = WatchLimitReached(watch=today[0].watch, day=today[0].time.date())
        if await self._branches.index.locate(WatchLimitReached, reached.key()):
            return
        for alert in sorted(today, key=_time_of, reverse=True):
            if thread := await self._thread_of(alert):
                text = (
                    f"This watch has started its {count(watch.per_day, 'run')} for today. From ",
                    self._link("this alert", event),
                    " on, new alerts start none until 00:00 UTC. To have one looked at, mention "
                    "me in a thread under it. The operator can raise `per_day`.",
                )
                with thread.branch.log.together():
                    thread.branch.record(reached)
                    self._jobs.post_message(thread.branch, _requester_of(event), text)
                await thread.branch.commit()
                return

    async def _thread_of(self, alert: AlertStarted) -> Thread | None:
        """Return an alert's thread, unless it could not be opened or has been deleted."""
        branch = await find_unattended(self._branches, alert.origin)
        thread = await self._threads.once_open(branch) if branch else None
        if thread is None:
            return None
        if (gone := self._gone.get(alert.origin)) is None:
            gone = self._gone[alert.origin] = await is_gone(self._sender, thread.place)
        return None if gone else thread

    def _link(self, title: str, event: AppPostEvent) -> Link:
        return Link(title, self._sender.platform.link(event.place, event.post))


async def _key_of(watch: WatchSettings, event: AppPostEvent, text: str) -> str | None:
    """Search a post off the event loop. If that is given up, the watch does not take the post."""
    try:
        return await anyio.to_thread.run_sync(watch.key_in, text) if watch.match else ""
    except Problem as problem:
        log.warning("%s It skips %s.", problem, event.post)
        return None


def _has_failed(thread: Thread) -> bool:
    """Return whether an alert's run has failed, and nobody has carried on in its thread."""
    ending = ending_of(thread.branch)
    return bool(ending and ending.outcome == "failed" and len(thread.branch.own(RunEnded)) <= 1)


def _run_of(watch: WatchSettings, event: AppPostEvent, alert: AlertStarted) -> UnattendedRun:
    lines = URL_PATTERN.sub("", event.message.text[:_LONGEST_TEXT]).replace("()", "").splitlines()
    return UnattendedRun(
        origin=alert.origin,
        channel=watch.channel,
        shared=event.shared,
        repo=watch.repo,
        prompt=watch.prompt,
        app_post=event.message,
        records=[alert],
        payer=_requester_of(event).person,
        under=event.post,
        title=next(filter(str.strip, lines), None),
    )


def _requester_of(event: AppPostEvent) -> Requester:
    """Return the app as a requester. It has none of the roles that a bot may have as a member."""
    app = Person(event.message.author.id, event.message.author.name, bot=True)
    return Requester(place=event.place, person=app, shared=event.shared, unattended=True)


def _describe_repeats(number: int) -> str:
    later = next((each for each in _POSTED_REPEATS if each > number), None)
    ending = f"I will say so again at {later}." if later else "I have stopped counting."
    return f"This alert has been repeated {count(number, 'time')}, with no new run. {ending}"


def _name_of(watch: WatchSettings) -> str:
    """Return a name for a watch that a change to its prompt, repository or limit leaves alone."""
    return _digest(watch.channel, *sorted(watch.apps), watch.match)


def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:24]


def _time_of(alert: AlertStarted) -> datetime:
    return alert.time
