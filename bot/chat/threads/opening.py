"""Opens a branch's thread."""

from datetime import datetime
from functools import partial

from bot.chat.desk import Desk
from bot.chat.incoming import Act, Place
from bot.chat.jobs.duties import Duty
from bot.chat.jobs.jobs import Opening
from bot.chat.limits import Urgency
from bot.chat.platform import RateLimited
from bot.chat.records import Bound, ForkedByReply
from bot.chat.threads.lookup import Threads
from bot.render.page import Button
from bot.render.phrases import duration
from bot.render.text.blocks import Link

_NOTICEABLE = 10  # seconds


async def open_thread(desk: Desk, threads: Threads, duty: Duty[Opening]) -> None:
    job, act, platform = duty.job, duty.act, desk.platform
    if job.first is None and act.place.thread:
        return _bind(desk, threads, duty, act.place)

    async def attempt(tried: datetime | None) -> None:
        try:
            if job.first is None:
                assert duty.asker.post
                place = await platform.thread_under(act.place, duty.asker.post, job.title)
                return _bind(desk, threads, duty, place)
            first = desk.outbox.pages(job.first)[0]
            async with threads.opening_in(act.place.channel):
                place = await platform.thread_beside(
                    act.place, job.title, first, act.author, duty.id, tried
                )
                return _bind(desk, threads, duty, place)
        except RateLimited as limited:
            _announce_delay(desk, act, limited.seconds)
            raise

    if job.first is not None:
        await desk.outbox.scheduler.turn("post", Place(act.place.channel), Urgency.FINAL)
    _announce_delay(desk, act, desk.outbox.scheduler.delay("thread", act.place, Urgency.FINAL))
    return await desk.outbox.send_once("thread", act.place, attempt, duty.tried)


def _bind(desk: Desk, threads: Threads, duty: Duty[Opening], place: Place) -> None:
    branch, job, act = duty.branch, duty.job, duty.act
    with branch.log.together():
        branch.record(Bound(platform=desk.platform.name, place=place, opener=act.author.id))
        duty.settle()
        thread = threads.of(branch)
        assert thread
        thread.meet(act.author, addressed=True)
        if job.parent_note and branch.forked:
            parent, buttons = branch.relative(branch.forked.parent), []
            if job.by_reply:
                entry = parent.record(ForkedByReply(place=place, said=job.by_reply))
                buttons = [Button("Continue here instead", f"here:{entry}")]
            link = Link(job.title, desk.platform.link(place))
            desk.tell(parent, act, (f"{job.parent_note}: ", link), *buttons)


def _announce_delay(desk: Desk, act: Act, seconds: float) -> None:
    if seconds < _NOTICEABLE:
        return
    text = (
        f"{desk.platform.name.capitalize()} is holding back new threads for about "
        f"{duration(seconds)}. I have kept this, and will open the thread then."
    )
    desk.later(act, partial(desk.whisper, act, text))
