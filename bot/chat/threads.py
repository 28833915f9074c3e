"""Finds the thread at a place or of a branch, and opens a thread for a new branch."""

import logging
from datetime import datetime
from functools import partial
from weakref import WeakValueDictionary

from bot.branches.branch import Branch, Branches
from bot.branches.records import AcceptedMessage
from bot.chat.events import NOBODY, ChatEvent, Place
from bot.chat.job_records import OpenThread
from bot.chat.jobs import Done, Job, JobRunner
from bot.chat.platform import RateLimited, Urgency
from bot.chat.rate_limits import KeyedLock
from bot.chat.records import EventHandled, ForkedByReply, ThreadBound, ThreadRefused, address
from bot.chat.sender import Sender
from bot.chat.tasks import ChatTasks
from bot.chat.thread import Thread
from bot.forge.forges import Forges
from bot.problem import explain
from bot.render.page import Button
from bot.render.phrases import duration
from bot.render.text.blocks import Link

log = logging.getLogger(__name__)

_NOTICEABLE_DELAY = 10  # seconds


class Threads:
    """One platform's threads. Each is in memory only while its branch is."""

    def __init__(
        self, branches: Branches, sender: Sender, tasks: ChatTasks, jobs: JobRunner, forges: Forges
    ) -> None:
        self._branches = branches
        self._sender = sender
        self._tasks = tasks
        self._jobs = jobs
        self._forges = forges
        self._live: WeakValueDictionary[Place, Thread] = WeakValueDictionary()
        self._opening_in = KeyedLock()
        """By channel. Held while a thread whose id is not yet known is being opened."""

    def in_memory(self) -> list[Thread]:
        return list(self._live.values())

    def in_memory_at(self, place: Place) -> Thread | None:
        return self._live.get(place)

    def of(self, branch: Branch) -> Thread | None:
        """Return a branch's thread, if it has one, and make that the branch's observer."""
        if (bound := branch.own_entries.latest(ThreadBound)) is None:
            return None
        if (thread := self._live.get(bound.place)) is None:
            thread = Thread(branch, bound, self._sender, self._tasks, self._jobs, self._forges)
            self._live[bound.place] = branch.observer = thread
        return thread

    async def once_open(self, branch: Branch) -> Thread | None:
        """Wait for a branch's thread to be opened. Return None if that has failed."""
        for opening in self._jobs.active(branch, OpenThread):
            await opening.work_ended.wait()
        return self.of(branch)

    async def find(self, place: Place) -> Thread | None:
        """Return the bot's thread at a place, if there is one.

        A reply can overtake the call that opens its thread, so this waits for that call.
        """
        if place.thread is None:
            return None
        for opening in self._jobs.active(None, OpenThread):
            if _expected_place(opening) == place:
                await opening.work_ended.wait()
        if thread := self._live.get(place):
            if thread.branch.log.path.exists():
                return thread
            del self._live[place]  # `forkbot delete` has removed the session
        async with self._opening_in[place.channel]:
            return self._live.get(place) or await self._load(place)

    async def find_by_message(self, origin: str) -> Thread | None:
        """Return the thread that has handled a message, or kept it as background."""
        index = self._branches.index
        found = await index.locate(EventHandled, origin) or await index.locate(
            AcceptedMessage, origin
        )
        return self.of(await self._branches.open(*found)) if found else None

    async def open(self, job: Job[OpenThread]) -> Done:
        """Open a thread on the platform, unless the job's event is in one, and bind the branch."""
        if not job.requester.unattended:
            return await self._open(job)
        try:
            await job.branch.commit()  # or else a power cut could make its origin open another
            return await self._open(job)
        except Exception as error:  # nobody is there to be told
            reason = job.branch.secrets.mask(explain(error))
            log.warning("No thread could be opened in %s. %s", job.event.place.channel, reason)
            job.branch.record(ThreadRefused(reason=reason))
            return Done()

    async def _open(self, job: Job[OpenThread]) -> Done:
        spec, event, sender = job.spec, job.event, self._sender
        if job.branch.own(ThreadBound):  # a crash came between the binding and the job's end
            return Done()
        if spec.first is None and event.place.thread:
            self._bind(job, event.place)
            return Done()
        if spec.first is not None:
            await sender.scheduler.turn("post", Place(event.place.channel), Urgency.FINAL)
        self._announce_delay(event, sender.scheduler.delay("thread", event.place, Urgency.FINAL))
        await sender.send_once("thread", event.place, partial(self._try_to_open, job), job.tried)
        return Done()

    async def _try_to_open(self, job: Job[OpenThread], tried: datetime | None) -> None:
        """Make one try. `tried` is the time of the first earlier one that may have got through."""
        spec, event, platform = job.spec, job.event, self._sender.platform
        try:
            if spec.first is None:
                assert job.requester.post
                place = await platform.open_thread_under(
                    event.place, job.requester.post, spec.title
                )
                self._bind(job, place)
                return
            first = self._sender.pages(job.branch.secrets, spec.first)[0]
            opener = NOBODY if event.unattended else event.author
            async with self._opening_in[event.place.channel]:
                place = await platform.open_thread_beside(
                    event.place, spec.title, first, opener, job.id, tried
                )
                self._bind(job, place)
        except RateLimited as limited:
            self._announce_delay(event, limited.seconds)
            raise

    def _bind(self, job: Job[OpenThread], place: Place) -> None:
        """Record the branch's thread, and link to it from the thread that it was forked from."""
        branch, spec, event, platform = job.branch, job.spec, job.event, self._sender.platform
        with branch.log.together():
            branch.record(ThreadBound(platform=platform.name, place=place, opener=event.author.id))
            thread = self.of(branch)
            assert thread
            thread.add_participant(event.author, addressed=True)
            if spec.parent_note and branch.forked:
                parent, buttons = branch.in_same_session(branch.forked.parent), []
                if spec.by_reply:
                    entry = parent.record(ForkedByReply(place=place, said=spec.by_reply))
                    buttons = [Button("Continue here instead", f"here:{entry}")]
                text = (f"{spec.parent_note}: ", Link(spec.title, platform.link(place)))
                self._jobs.post_message(parent, event, text, *buttons)

    def _announce_delay(self, event: ChatEvent, seconds: float) -> None:
        if seconds < _NOTICEABLE_DELAY or event.unattended:
            return
        text = (
            f"{self._sender.platform.name.capitalize()} is holding back new threads for about "
            f"{duration(seconds)}. I have kept this, and will open the thread then."
        )
        self._tasks.spawn(event, partial(self._tasks.reply_ephemeral, event, text))

    async def _load(self, place: Place) -> Thread | None:
        key = address(self._sender.platform.name, place.channel, place.thread)
        found = await self._branches.index.locate(ThreadBound, key)
        return self.of(await self._branches.open(*found)) if found else None


def _expected_place(job: Job[OpenThread]) -> Place | None:
    """Return where a thread will be, if it takes its id from the post that it hangs from."""
    place = job.requester.place
    return None if job.spec.first else Place(place.channel, place.thread or job.requester.post)
