"""Polls each repository that has a `forge_channel`, and acts on what people with write access ask.

An event counts as handled only once its work is on disk, and the work's record keeps it from
starting twice. So whatever fails in between is simply tried again at the next poll.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import anyio

from bot.branches.branch import Branches
from bot.branches.spending import today
from bot.chat.events import Place
from bot.chat.forge_triggers.cursor import CursorFile, EventCursor, Trouble, version_key
from bot.chat.forge_triggers.starter import ChannelUnusable, Starter, payer_of
from bot.chat.forge_triggers.triggers import (
    ForgeTriggered,
    Trigger,
    after_mentions,
    topic_key,
    triggers_in,
)
from bot.chat.jobs import JobRunner
from bot.chat.platform import PlatformRefused
from bot.chat.records import Following
from bot.chat.sender import Sender, TimedOut
from bot.chat.tasks import ChatTasks
from bot.chat.threads import Threads
from bot.forge.errors import NotFound, TransientError
from bot.forge.forges import Forges
from bot.forge.items import ForgeEvent, Issue, LineComment, PullNews, PullRequest, PullReview
from bot.forge.posting import comment_once, reply_once
from bot.forge.repository import Repository
from bot.forge.text import visible_markdown
from bot.problem import Problem, explain

log = logging.getLogger(__name__)

_MOST_REFUSALS = 5  # a day, past the limit, so that a flood is not answered with a flood
_LONGEST_PAUSE = 64  # polls between two tries to open a thread, since each may post in the channel
_NO_BUDGET = "I did not start, because today's budget is used up. Ask again after 00:00 UTC."
_AT_THE_LIMIT = (
    "I did not start, because this repository has had its runs for today "
    "(`forge_runs_per_day`). Ask again after 00:00 UTC."
)
_EDITED = (
    "I did not start, because that text was edited, and I cannot tell by whom. "
    "Mention me in a new comment."
)
_NO_CHANNEL = (
    "I cannot open a thread in the team's chat, and forkbot's log has the cause. "
    "I have kept this, and start once the operator has mended that."
)


class ForgeTriggers:
    """The pollers of the repositories whose `forge_channel` is on one platform."""

    def __init__(
        self,
        names: Sequence[str],
        forges: Forges,
        branches: Branches,
        sender: Sender,
        tasks: ChatTasks,
        jobs: JobRunner,
        threads: Threads,
    ) -> None:
        self._tasks = tasks
        self._index = branches.index
        self._pollers: dict[str, _Poller] = {}
        """By the repository's web address."""
        for name in names:
            repository = forges.repository(branches.services.repos[name].url)
            assert repository  # the settings have been checked
            starter = Starter(name, repository, branches, sender, jobs, threads)
            self._pollers[repository.url] = _Poller(name, repository, starter, branches, sender)

    async def run(self) -> None:
        """Poll until the shutdown."""
        with self._tasks.shutdown.scope():
            async with anyio.create_task_group() as polls:
                for poller in self._pollers.values():
                    polls.start_soon(poller.poll_forever)

    async def without_mentions(self, following: Following, news: list[PullNews]) -> list[PullNews]:
        """Return a pull request's news without the comments that have started a run already."""
        if (poller := self._pollers.get(following.repository)) is None:
            return news
        if not (reviews := [n for n in news if isinstance(n, PullReview) and "@" in n.text]):
            return news
        account = await poller.repository.account()
        mentions = [each for each in reviews if account and _mentions(each, account.login)]
        topic = topic_key(following.repository, following.number, is_pull=True)

        async def taken() -> set[str]:
            return {each.url for each in await self._index.records(ForgeTriggered, topic)}

        urls = await taken()
        # The follow-up may have seen a mention first. If it cannot be judged now, it waits.
        if any(_without(each, urls) == each for each in mentions):
            if self._tasks.is_shutting_down or not await poller.poll():
                return [each for each in news if each not in mentions]
            urls = await taken()
        kept = (_without(n, urls) if isinstance(n, PullReview) else n for n in news)
        return [each for each in kept if each]


class _Poller:
    """Reads one repository's events."""

    def __init__(
        self,
        name: str,
        repository: Repository,
        starter: Starter,
        branches: Branches,
        sender: Sender,
    ) -> None:
        self.repository = repository
        self._name = name
        self._services = branches.services
        self._repo = branches.services.repos[name]
        self._starter = starter
        self._sender = sender
        self._file = CursorFile(branches.services.data_dir, repository.url)
        self._polling = anyio.Lock()
        self._logged: str | None = None
        """The failure that the log has, until a poll goes through."""
        self._pause = 0
        """For how many polls' time no thread was tried, after the latest try that failed."""
        self._paused_until = 0.0

    async def poll_forever(self) -> None:
        while True:
            await self.poll()
            await anyio.sleep(self.repository.settings.poll_seconds)

    async def poll(self) -> bool:
        """Handle the new events, and return whether all are handled. A failure is reported once."""
        async with self._polling:
            if anyio.current_time() < self._paused_until:
                return False
            try:
                await self._read_events()
            except Exception as error:
                await self._report(error)
                return False
            if self._logged:
                log.info("Mentions and labels in `%s` are handled again.", self._name)
            self._logged, self._pause = None, 0
            return True

    async def _read_events(self) -> None:
        """Handle each new event. One that fails holds up the others only if they would fail too."""
        self._cursor = await self._file.load()
        stored, failure = self._cursor, None
        if not self.repository.has_credentials:
            raise Problem(f"Set {self.repository.settings.TOKEN_VARIABLE}.")
        if (account := await self.repository.account()) is None:
            raise Problem("The token may not ask whose it is, so no mention can be recognised.")
        events = await self.repository.forge.events(stored.since)
        writers: dict[str, bool] = {}  # only for this poll, since a right may be taken away
        try:
            for event in stored.unhandled(events):
                try:
                    await self._handle(event, account.login, writers)
                    self._cursor = self._cursor.with_handled(version_key(event), event.time)
                except (TransientError, TimedOut, ChannelUnusable):
                    raise
                except Exception as error:
                    failure = failure or error
            if failure:
                raise failure
            self._cursor = self._cursor.model_copy(update={"trouble": None})
        finally:
            if (cursor := self._cursor.advanced(events, datetime.now(UTC))) != stored:
                await self._file.save(cursor)

    async def _handle(self, event: ForgeEvent, login: str, writers: dict[str, bool]) -> None:
        for trigger in triggers_in(event, login, self._repo):
            if event.author not in writers:
                writers[event.author] = await self.repository.forge.may_write(event.author)
            if not writers[event.author]:
                log.info("%s starts nothing, because %s may not write.", event.url, event.author)
                return
            if trigger.key in self._cursor.handled:
                continue
            is_counted = await self._act_on(trigger, login)
            self._cursor = self._cursor.with_handled(trigger.key, event.time)
            if is_counted:
                self._cursor = self._cursor.with_counted(today())
                await self._file.save(self._cursor)

    async def _act_on(self, trigger: Trigger, login: str) -> bool:
        """Start a writer's trigger or refuse it. Return False if it asks for nothing after all."""
        event, forge = trigger.event, self.repository.forge
        if await self._starter.has_started(trigger):  # a crash came before the cursor was saved
            return True
        if await self._starter.repeats_another(trigger):
            return False
        past_limit = self._cursor.count_on(today()) - self._repo.forge_runs_per_day
        if past_limit >= _MOST_REFUSALS:
            log.info("%s starts nothing, because of `forge_runs_per_day`.", event.url)
            return False
        try:
            topic = await (forge.pull if event.is_pull else forge.issue)(event.number)
        except NotFound:
            log.info("%s starts nothing, because it has been deleted.", event.url)
            return False
        if event.kind == "opened" and _opening_asks_nothing(trigger, topic, login):
            return False
        if refusal := _AT_THE_LIMIT if past_limit >= 0 else self._why_refused(trigger):
            await self._tell(topic, event, refusal, f"{trigger.mark}.refused")
            return True
        try:
            await self._starter.start(trigger, topic)
        except ChannelUnusable:
            self._pause = min(self._pause * 2 or 1, _LONGEST_PAUSE)
            seconds = self._pause * self.repository.settings.poll_seconds
            self._paused_until = anyio.current_time() + seconds
            with suppress(Problem):  # the channel is the cause to report
                await self._tell(topic, event, _NO_CHANNEL, f"{trigger.mark}.waits")
            raise
        return True

    def _why_refused(self, trigger: Trigger) -> str | None:
        event = trigger.event
        if trigger.has_edited_words:
            return _EDITED
        try:
            self._services.ledger.check(payer_of(self.repository, event).id)
        except Problem as problem:  # its sums are not for the forge's readers
            log.info("%s starts nothing. %s", event.url, problem)
            return _NO_BUDGET
        return None

    async def _tell(
        self, topic: Issue | PullRequest, event: ForgeEvent, text: str, key: str
    ) -> None:
        """Answer an event that has no thread, once."""
        if event.line and isinstance(topic, PullRequest):
            with suppress(NotFound):  # whoever deleted the comment expects no answer
                await reply_once(self.repository.forge, topic, event.line.id, text, key)
        else:
            await comment_once(self.repository.forge, topic, text, key)

    async def _report(self, error: Exception) -> None:
        """Log a failure when it first appears. Tell the channel of one that a person must mend."""
        is_passing = isinstance(error, TransientError | TimedOut)
        # The text of a rate limit counts down, and that of a bug would log its traceback.
        is_steady = isinstance(error, Problem) and not is_passing
        if (failure := str(error) if is_steady else type(error).__name__) != self._logged:
            self._logged = failure
            log.warning("Mentions and labels in `%s` have to wait. %s", self._name, explain(error))
        if is_steady and not isinstance(error, ChannelUnusable):
            with suppress(Problem):  # the log has the cause
                await self._tell_channel(await self._file.load(), str(error))

    async def _tell_channel(self, cursor: EventCursor, reason: str) -> None:
        """Post the first failure since the last good poll, once."""
        if (trouble := cursor.trouble) is None:
            reason = self._services.secrets.mask(reason)
            trouble = Trouble(reason=reason, time=datetime.now(UTC))
            await self._file.save(cursor.model_copy(update={"trouble": trouble}))
        if trouble.is_told:
            return
        place = Place(self._repo.forge_channel or "")
        shared = await self._sender.read(partial(self._sender.platform.is_shared, place))
        if self._repo.is_usable_in(place.channel, shared=shared):
            text = f"⚠️ Mentions and labels in `{self._name}` have to wait. None is lost. "
            [page, *_] = self._sender.pages(self._services.secrets, text + trouble.reason)
            key = f"forge.{trouble.time.timestamp()}"
            with suppress(PlatformRefused):  # a forum takes no post at its top level
                await self._sender.post(place, page, key, trouble.time if cursor.trouble else None)
        told = trouble.model_copy(update={"is_told": True})
        await self._file.save(cursor.model_copy(update={"trouble": told}))


def _opening_asks_nothing(trigger: Trigger, topic: Issue | PullRequest, login: str) -> bool:
    """Return whether a new pull request is forkbot's own, or is not one to review unasked.

    A stranger may push to a fork, even if a writer has opened the pull request from it.
    """
    if not isinstance(topic, PullRequest):
        return False
    if topic.author == login and topic.head.startswith("forkbot/"):
        return True
    return trigger.cause == "new_pull" and (topic.state != "open" or topic.from_fork)


def _mentions(review: PullReview, login: str) -> bool:
    texts = (review.text, *(line.body for line in review.lines))
    return any(after_mentions(text, login) for text in texts)


def _without(review: PullReview, urls: set[str]) -> PullReview | None:
    """Return a review without its parts that have these addresses, or None if nothing is left."""

    def shown(line: LineComment) -> str:
        return f"{line.location}: {visible_markdown(line.body)}"

    lines = tuple(line for line in review.lines if line.url not in urls)
    if review.url not in urls and lines == review.lines:
        return review
    summary = "" if review.url in urls else review.text
    for line in review.lines:
        summary = summary.replace(shown(line), "")
    text = "\n\n".join(filter(None, [summary.strip(), *map(shown, lines)]))
    return replace(review, text=text, lines=lines) if text else None
