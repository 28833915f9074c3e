"""Where a branch's work is shown: its thread's live posts, notes, questions and files."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import anyio

from bot.branches.attachments import plain_name
from bot.branches.branch import Branch
from bot.chat.delivery import Delivery
from bot.chat.desk import Desk
from bot.chat.duties import Duty
from bot.chat.hosts import HostQuestions
from bot.chat.incoming import Act, Place
from bot.chat.jobs import Job
from bot.chat.live import LivePosts, Subject
from bot.chat.posting import Posting
from bot.chat.records import Proposed
from bot.problem import Problem
from bot.render.view import Cloning, Note, SettingUp, Summarising, Waiting
from bot.workspace.errands import Propose, Send

_MOST_FILES = 10  # in one run
_UPLOAD_SECONDS = 60


class Stage:
    """A branch's `Audience`."""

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

    def tell(self, text: str) -> None:
        if self._delivery:
            self._delivery.render(Note(text))
        elif self.watcher:
            self._desk.tell(self._branch, self.watcher, text)

    def show_cloning(self, progress: str | None) -> None:
        if self._delivery:
            self._delivery.render(Cloning(progress))

    def show_setup(self, output: str | None) -> None:
        if self._delivery:
            self._delivery.render(SettingUp(output))

    def show_place(self, place: int | None) -> None:
        if self._delivery:
            self._delivery.render(Waiting(place))

    def show_summarising(self, going_on: bool) -> None:
        if self._delivery:
            self._delivery.render(Summarising(going_on))

    def ask_about(self, host: str) -> bool:
        self.hosts.wanted_here.add(host)
        return self.watcher is not None and self.hosts.ask(host, self.watcher)

    async def take(self, offer: Send | Propose) -> None:
        if self._delivery is None:
            raise Problem("That works only during a run.")
        if isinstance(offer, Propose):
            run = self._delivery.run
            self._branch.record(Proposed(run=run, title=offer.title, description=offer.description))
            return None
        if self._files_sent >= _MOST_FILES:
            raise Problem(f"One run may send {_MOST_FILES} files. Put more in an archive.")
        self._files_sent += 1
        with anyio.move_on_after(_UPLOAD_SECONDS):
            name = plain_name(self._branch, offer.name)
            return await self._desk.outbox.upload(self.place, name, offer.data)
        raise Problem("The chat service did not take the file in time.")

    @contextmanager
    def showing(
        self,
        subject: Subject,
        duty: Duty[Job],
        name: str,
        *,
        in_line: bool = True,
        stop: Callable[[], None] = lambda: None,
        settle: Callable[[], None] | None = None,
    ) -> Iterator[LivePosts]:
        """Keep posts in step with a subject during the block. Once they are final, the job is done.

        Those `in_line` follow the ones before them, but the block never waits for a platform.
        """
        before, done = self._delivered, anyio.Event()
        if in_line:
            self._delivered = done
        posts = LivePosts(self._desk.outbox, self.place, subject, Posting(self._branch, name))
        lock, settled = ExitStack(), settle or duty.settle
        lock.enter_context(self._branch.log.writing())

        async def deliver() -> None:
            with lock:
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
                settled()
                await self._branch.commit()

        self._desk.later(duty.act, deliver)
        try:
            yield posts
        finally:
            posts.finish()

    @contextmanager
    def showing_run(
        self, duty: Duty[Job], run: str, stop: Callable[[], None], settle: Callable[[], None]
    ) -> Iterator[Delivery]:
        delivery = Delivery(self._desk.platform.dialect, run=run, asker=duty.act.author.id)
        with self.showing(delivery, duty, run, stop=stop, settle=settle) as posts:
            self.watcher, self._delivery, delivery.changed = duty.act, delivery, posts.changed
            self._files_sent = 0
            self.hosts.start_afresh()
            try:
                yield delivery
            finally:
                self._delivery = None
                delivery.finish()

    @contextmanager
    def showing_end(self, duty: Duty[Job], run: str) -> Iterator[Delivery]:
        """For a run that is over."""
        delivery = Delivery(self._desk.platform.dialect, run=run, asker=duty.act.author.id)
        with self.showing(delivery, duty, run) as posts:
            delivery.changed = posts.changed
            yield delivery
