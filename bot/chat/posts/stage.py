"""Where a branch's work is shown: its thread's live posts, notes, questions and files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import anyio

from bot.branches.branch import Branch
from bot.branches.sandbox.attachments import plain_name
from bot.chat.desk import Desk
from bot.chat.incoming import Act, Place
from bot.chat.jobs.duties import Duty
from bot.chat.jobs.jobs import Job
from bot.chat.posts.delivery import Delivery, RunSubject
from bot.chat.posts.live import LivePosts, Subject
from bot.chat.posts.post_log import PostLog
from bot.chat.posts.viewers import Viewers
from bot.chat.pulls.proposals import propose
from bot.chat.threads.hosts import HostQuestions
from bot.problem import Problem
from bot.render.view import Note, Notice
from bot.workspace.host.durability import sync_paths
from bot.workspace.running.errands import Propose, Send

_MOST_FILES = 10  # in one run
_UPLOAD_SECONDS = 60


class Stage(Viewers):
    def __init__(self, desk: Desk, branch: Branch, place: Place, thread: object) -> None:
        self.hosts = HostQuestions(desk, branch)
        self.place = place
        self.caught_up = anyio.Event()
        """Work waits for this after a restart, since someone may have said `!stop` meanwhile."""
        self.caught_up.set()
        self.watcher: Act | None = None
        """The latest act that set work going."""
        self._thread = thread  # threads are held weakly, and this one must outlast its posts
        self._desk = desk
        self._branch = branch
        self._delivery: Delivery | None = None
        self._files_sent = 0
        self._delivered = anyio.Event()
        self._delivered.set()

    def show(self, notice: Notice) -> None:
        if self._delivery:
            self._delivery.render(notice)
        elif isinstance(notice, Note) and self.watcher:  # between runs, it gets a post of its own
            self._desk.tell(self._branch, self.watcher, notice.text)

    def announce(self, text: str) -> None:
        if self.watcher:
            self._desk.tell(self._branch, self.watcher, text)

    def ask_about(self, host: str) -> bool:
        self.hosts.wanted_here.add(host)
        return self.watcher is not None and self.hosts.ask(host, self.watcher)

    async def take(self, offer: Send | Propose) -> str:
        if self._delivery is None:
            raise Problem("That works only during a run.")
        if isinstance(offer, Propose):
            return await propose(self._desk, self._branch, self._delivery.run, offer)
        if self._files_sent >= _MOST_FILES:
            raise Problem(f"One run may send {_MOST_FILES} files. Put more in an archive.")
        self._files_sent += 1
        with anyio.move_on_after(_UPLOAD_SECONDS):
            name = plain_name(self._branch, offer.name)
            await self._desk.outbox.upload(self.place, name, offer.data)
            return "Sent to the thread."
        raise Problem("The chat service did not take the file in time.")

    @contextmanager
    def run_in_progress(
        self, duty: Duty[Job], run: str, stop: Callable[[], None]
    ) -> Iterator[Delivery]:
        """For a run in progress, which gets the branch's notices, questions and files too."""
        with self.run_posts(duty, run, stop) as delivery:
            self.watcher, self._delivery, self._files_sent = duty.act, delivery, 0
            self.hosts.start_afresh()
            try:
                yield delivery
            finally:
                self._delivery = None
                delivery.finish()

    @contextmanager
    def run_posts(
        self, duty: Duty[Job], run: str, stop: Callable[[], None] = lambda: None
    ) -> Iterator[Delivery]:
        subject = RunSubject(run, duty.act.author.id, self._desk.platform.dialect)
        with self.live_posts(subject, duty, run, stop=stop) as posts:
            yield Delivery(self._branch, subject, posts)

    @contextmanager
    def live_posts(
        self,
        subject: Subject,
        duty: Duty[Job],
        name: str,
        *,
        stop: Callable[[], None] = lambda: None,
        later_posts_wait: bool = True,
    ) -> Iterator[LivePosts]:
        """Keep posts in step with a subject during the block. Once they are final, the job is done.

        They follow the posts before them, but the block never waits for a platform. The log is
        held open only during the block, since a busy Slack can keep the last edit for minutes.
        """
        before, done = self._delivered, anyio.Event()
        sync = partial(sync_paths, self._branch.log.path)
        post_log = PostLog(self._branch, name, partial(self._desk.later, duty.act, sync))
        posts = LivePosts(self._desk.outbox, self.place, subject, post_log)

        async def deliver() -> None:
            try:
                await before.wait()
                if duty.tried:
                    await posts.take_over()
                await posts.deliver()
            except Exception:
                duty.settle()
                raise
            finally:
                stop()  # if the work still goes on, nobody can see it or stop it
                done.set()
            if not duty.is_put_off:
                duty.settle()
            with suppress(FileNotFoundError):  # `forkbot delete` may have been at work meanwhile
                await self._branch.commit()

        with self._branch.log.writing():
            if later_posts_wait:
                self._delivered = done
            self._desk.later(duty.act, deliver)
            try:
                yield posts
            finally:
                posts.finish()
