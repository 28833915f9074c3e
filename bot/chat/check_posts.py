"""The post of a job that runs checks: first its progress with a Stop button, then its outcome."""

from collections.abc import Awaitable, Callable

import anyio

from bot.branches.checks import CheckRunner
from bot.chat.job_records import JobSpec
from bot.chat.jobs import Deferred, Done, Job, JobResult
from bot.chat.platform import Urgency
from bot.chat.thread import Thread
from bot.coding.proof import CheckProgress
from bot.problem import explain
from bot.render.page import Button, Page
from bot.render.posts import LONG_RUN_SECONDS, as_pages
from bot.render.proof import check_progress_blocks
from bot.render.text.markdown import parse_plain
from bot.render.text.paging import paginate

PAUSED = "⏸ forkbot was shut down. This goes on once it is back."


class CheckPost:
    """Shows one job. After a restart its work is done again, and finds its checks in the log."""

    def __init__(self, thread: Thread, job: Job[JobSpec], heading: str) -> None:
        self._thread = thread
        self._job = job
        self._heading = thread.branch.secrets.mask(heading)
        self._progress: CheckProgress | None = None
        self._outcome: list[Page] = []
        self._changed: Callable[[], None] = lambda: None

    def runner(self, command: str, *, reuse: bool = False) -> CheckRunner:
        """Return a runner whose progress this post shows."""
        job = self._job
        payer = job.requester.person.id
        return CheckRunner(
            job.branch, command, work=job.id, payer=payer, on_progress=self.show, reuse=reuse
        )

    def show(self, progress: CheckProgress) -> None:
        self._progress = progress
        self._changed()

    async def follow(self, work: Callable[[], Awaitable[list[Page]]]) -> JobResult:
        """Do the work, and show the pages that it returns, or why it did not get that far."""
        thread, job = self._thread, self._job
        started = anyio.current_time() - job.seconds_waited
        with thread.live_posts(job, job.id, self, stop=job.signal, later_posts_wait=False) as posts:
            self._changed = posts.changed
            outcome = await self._attempt(work)
            if outcome is None and job.signal.is_pause:
                self._outcome = thread.pages(f"{self._heading}\n{PAUSED}")
                return Deferred()
            mention = job.requester.person.mention
            if outcome and mention and anyio.current_time() - started > LONG_RUN_SECONDS:
                done = thread.sender.platform.dialect.escape("The result is above.")
                outcome = [*outcome, Page(done, mention=mention)]
            stopped = f"{self._heading}\n{job.stop_note or 'Stopped.'}"
            self._outcome = outcome or thread.pages(stopped)
        return Done()

    async def _attempt(self, work: Callable[[], Awaitable[list[Page]]]) -> list[Page] | None:
        """Return the outcome, or None if the job was stopped or paused."""
        try:
            with self._job.signal.scope():
                await self._thread.caught_up.wait()
                self._thread.jobs.begin_try(self._job)
                return await work()
        except Exception as error:
            return self._thread.pages(f"{self._heading}\n⚠️ {explain(error)}")
        return None

    # As the subject of live posts

    @property
    def urgency(self) -> Urgency:
        return Urgency.FINAL if self._outcome else Urgency.PROGRESS

    def pages(self) -> list[Page]:
        if self._outcome:
            return self._outcome
        blocks = [*parse_plain(self._heading)]
        if self._progress:
            blocks += check_progress_blocks(self._progress, anyio.current_time())
        texts = paginate(blocks, self._thread.sender.platform.dialect)
        return as_pages(texts, buttons=(Button("Stop", f"stop:{self._job.id}"),))
