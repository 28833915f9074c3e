"""The part of a job's log that says why it failed.

The checks of a commit that did not pass: of Actions, of other apps, and commit statuses.
"""

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

import anyio
import httpx
from cachetools import LRUCache

from bot.forge.github import payloads
from bot.forge.github.client import Denials, Endpoints, Missing, Moved, RateLimited, TransientError
from bot.forge.github.payloads import Payload, last_lines, shortened, visible
from bot.forge.items import Remedy, Trouble
from bot.problem import Problem
from bot.secrets import Secrets

MAX_LINES = 60
MAX_CHARACTERS = 6000
TIMEOUT_SECONDS = 60.0
_LINE_CHARACTERS = 500
_LINE_BYTES = 8000  # room for colour codes, and for a secret that the cut would split

_STAMP = r"\ufeff?(?:\d{4}-\d\d-\d\dT[\d:.]+Z ?)?"
_NOISE = re.compile(
    rf"^{_STAMP}(?:##\[(?:group|endgroup|command)\])?"
    r"|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x00-\x08\x0b\x0c\x0e-\x1f]"
)
_CLEAN_UP = (b"Post job cleanup.", b"Cleaning up orphan processes")


class Tail:
    """Takes a log of any size in pieces, and keeps the lines that lead up to its last error."""

    def __init__(self) -> None:
        self._recent: deque[bytes] = deque(maxlen=MAX_LINES)
        self._unfinished = b""
        self._to_error: list[bytes] = []
        self._to_clean_up: list[bytes] = []
        self.complete = False

    def feed(self, piece: bytes) -> None:
        *lines, rest = (self._unfinished + piece).split(b"\n")
        self._unfinished = rest[:_LINE_BYTES]
        for line in lines:
            if self.complete:
                return
            self._take(line[:_LINE_BYTES].rstrip())

    def _take(self, line: bytes) -> None:
        if line.endswith(_CLEAN_UP):
            self._to_clean_up = self._to_clean_up or list(self._recent)
            self.complete = bool(self._to_error)  # later errors are the failure's aftermath
        if line:
            self._recent.append(line)
        if b"##[error]" in line[:50]:
            self._to_error = list(self._recent)

    def text(self, secrets: Secrets) -> str:
        self.feed(b"\n")
        lines = []
        for raw in self._to_error or self._to_clean_up or self._recent:
            line = secrets.mask(_NOISE.sub("", raw.decode(errors="replace")))
            line = line.rpartition("\r")[2]  # a progress bar's last state
            lines.append(line if len(line) <= _LINE_CHARACTERS else f"{line[:_LINE_CHARACTERS]}…")
        return last_lines("\n".join(filter(None, lines)), MAX_CHARACTERS)


async def log_end(endpoints: Endpoints, job: int) -> str:
    try:
        await endpoints.get(Payload, f"actions/jobs/{job}/logs", "the job's log")
    except Moved as moved:
        return await _download(endpoints, moved.location)
    raise Missing("GitHub did not say where the log is.")


async def _download(endpoints: Endpoints, url: str) -> str:
    """The address is signed, so it needs no token, and it stays out of every message."""
    api, tail = endpoints.api(), Tail()
    if not url.startswith(("https://", api.base_url.partition("//")[0])):
        raise Problem("GitHub keeps the log at an address that is not secure.")
    plain = {"accept-encoding": "identity"}  # a packed piece may unpack to any size
    try:
        with anyio.fail_after(TIMEOUT_SECONDS):
            async with api.client.stream("GET", url, headers=plain, timeout=None) as response:
                if not response.is_success:
                    raise Missing(f"GitHub's log storage answered {response.status_code}.")
                async for piece in response.aiter_bytes():
                    tail.feed(piece)
                    if tail.complete:
                        break
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        raise TransientError(f"GitHub's log storage failed ({type(error).__name__}).") from None
    return tail.text(api.secrets)


NO_JOBS = "The run failed before any job did. Often its workflow file is not valid."

_ENDINGS: dict[str, tuple[str, Remedy]] = {
    "failure": ("failed", "fix"),
    "timed_out": ("timed out", "fix"),
    "startup_failure": ("could not start", "fix"),
    "cancelled": ("was cancelled", "rerun"),
    "stale": ("went stale without a result", "rerun"),
    "action_required": ("needs someone to act", "approve"),
}
"""Each conclusion that is no pass, in words, with what it calls for."""

# Actions gives every job that it stops the same conclusion. Only an annotation says why.
_TIME_LIMIT = re.compile(r".*exceeded the maximum execution time.*")
_FAIL_FAST = re.compile(r"was canceled because .* failed")
_OTHER_CAUSE = re.compile(r"(The run was canceled by|Canceling since|The job was not acquired).*")
_FIRST_WORD = re.compile(r"^\W*\w+")  # the jobs of a matrix have names such as `test (3.12)`
_WIND_DOWN = timedelta(minutes=5)  # how long Actions gives a job that it has cancelled


@dataclass(frozen=True)
class Failure:
    """A check that failed, was stopped or is held up. Its log has not been fetched."""

    key: str
    name: str
    url: str
    summary: str = ""
    job: int | None = None
    how: str = "failed"
    remedy: Remedy = "fix"


class Checks:
    def __init__(self, endpoints: Endpoints) -> None:
        self._endpoints = endpoints
        self._denials = Denials()
        self._annotations = LRUCache[int, str](1024)

    async def failures(self, commit: str) -> list[Failure]:
        # A fine-grained token cannot be allowed to read checks, and a run that fails to start
        # makes none. So Actions is asked as well, and what both know of is kept once.
        seen_jobs: set[int] = set()
        found = [
            *await self._denials.read("actions", lambda: self._of_actions(commit, seen_jobs)),
            *await self._denials.read("checks", lambda: self._of_checks(commit, seen_jobs)),
            *await self._denials.read("statuses", lambda: self._of_statuses(commit)),
        ]
        return list({failure.key: failure for failure in found}.values())

    def troubles(self) -> list[Trouble]:
        troubles = []
        if (reason := self._denials.reason("actions")) and self._denials.reason("checks"):
            troubles.append(Trouble("trouble:checks", f"Failed checks go unseen. {reason}"))
        if reason := self._denials.reason("statuses"):
            text = f"Failures that CI reports as commit statuses go unseen. {reason}"
            troubles.append(Trouble("trouble:statuses", text))
        return troubles

    async def log(self, failure: Failure) -> str:
        """Return the end of the log, or else what the check says, or why there is neither."""
        if failure.job is None:
            return failure.summary or "The check left no log on GitHub."
        log, reason = "", "The job's log is empty."
        try:
            log = await log_end(self._endpoints, failure.job)
        except RateLimited:  # better late than without its log
            raise
        except Problem as problem:
            reason = f"The log could not be read. {problem}"
        if log:
            return "\n".join(filter(None, [log, failure.summary]))
        # A job that never ran, for an unpaid bill or a rejected deployment, has only annotations.
        return failure.summary or await self._errors_of(failure.job) or reason

    async def jobs(self, run: int, attempt: int | None = None) -> list[payloads.Job]:
        path = f"{run_path(run, attempt)}/jobs"
        return await self._endpoints.pages(payloads.Job, path, f"the jobs of run {run}")

    async def of_jobs(
        self, jobs: Sequence[payloads.Job], *, is_superseded: bool = False
    ) -> list[Failure]:
        """Return the jobs that did not pass, without those that were cancelled for another."""
        ended = [job for job in jobs if job.conclusion in _ENDINGS]
        found = [of_job(job) for job in ended if job.conclusion != "cancelled"]
        causes = {j: await self._errors_of(j.id) for j in ended if j.conclusion == "cancelled"}
        timed_out = [
            replace(of_job(job), how="timed out", remedy="fix", summary=limit[0])
            for job, cause in causes.items()
            if (limit := _TIME_LIMIT.search(cause))
        ]
        if timed_out or is_superseded:
            return found + timed_out
        # A job that had not started has no annotation, so the cause is taken from any of them.
        known = _OTHER_CAUSE.search("\n".join(causes.values()))
        for job, cause in causes.items():
            if _FAIL_FAST.search(cause) or any(_fails_fast(other, job) for other in ended):
                continue
            if known:
                found.append(replace(of_job(job), summary=known[0]))
            else:
                found.append(replace(of_job(job), how="timed out or was cancelled", remedy="fix"))
        return found

    async def _of_actions(self, commit: str, seen_jobs: set[int]) -> list[Failure]:
        """Return what the commit's runs tell of, and add their jobs to `seen_jobs`."""
        runs = await self._endpoints.pages(
            payloads.Run, "actions/runs", "the Actions runs", head_sha=commit
        )
        found = []
        for run in runs:
            # A job may fail long before its run ends, and a run may be cancelled afterwards.
            if run.conclusion in ("success", "skipped"):
                continue
            jobs, is_superseded = await self.jobs(run.id), _is_superseded(run, runs)
            seen_jobs.update(job.id for job in jobs)
            found += await self.of_jobs(jobs, is_superseded=is_superseded)
            if any(each.status == "waiting" for each in (run, *jobs)):
                found += await self._of_environments(run)
            is_explained = is_superseded or any(job.conclusion in _ENDINGS for job in jobs)
            if run.result in _ENDINGS and not is_explained:
                found.append(_of_run(run))
        return found

    async def _of_environments(self, run: payloads.Run) -> list[Failure]:
        path = f"actions/runs/{run.id}/pending_deployments"

        async def pending() -> list[payloads.Deployment]:
            page = payloads.Page[payloads.Deployment]
            return (await self._endpoints.get(page, path, f"what run {run.id} waits for")).items

        waits = [_wait_for(run, each) for each in await self._denials.read("deployments", pending)]
        if self._denials.reason("deployments"):
            return [_wait(f"{_run_key(run)}:waiting", run)]
        return waits

    async def _of_checks(self, commit: str, seen_jobs: set[int]) -> list[Failure]:
        path = f"commits/{commit}/check-runs"
        checks = await self._endpoints.pages(payloads.CheckRun, path, "the checks")
        found = [
            of_check(check)
            for check in checks
            if check.conclusion in _ENDINGS
            and not (check.is_of_actions and check.conclusion == "cancelled")
        ]
        # A job's run says more about why it waits or was cancelled.
        jobs = [check for check in checks if check.is_of_actions and check.id not in seen_jobs]
        waits = [_wait(f"check:{job.id}:waiting", job) for job in jobs if job.status == "waiting"]
        return [*await self.of_jobs(jobs), *waits, *found]

    async def _of_statuses(self, commit: str) -> list[Failure]:
        path = f"commits/{commit}/status"
        return [
            Failure(f"status:{status.id}", status.context, status.target_url, status.description)
            for status in await self._endpoints.pages(payloads.Status, path, "the commit statuses")
            if status.state in ("failure", "error")
        ]

    async def _errors_of(self, job: int) -> str:
        """Return the errors among an ended job's annotations, if the token may read checks."""
        if job not in self._annotations:
            path, what = f"check-runs/{job}/annotations", f"the annotations of job {job}"
            fetch = partial(self._endpoints.pages, payloads.Annotation, path, what)
            notes = await self._denials.read("annotations", fetch)
            errors = (note.message for note in notes if note.annotation_level == "failure")
            self._annotations[job] = shortened("\n".join(errors), MAX_CHARACTERS)
        return self._annotations[job]


def run_path(run: int, attempt: int | None) -> str:
    return f"actions/runs/{run}" + (f"/attempts/{attempt}" if attempt else "")


def of_job(job: payloads.Job) -> Failure:
    how, remedy = _ENDINGS.get(job.conclusion, _ENDINGS["failure"])
    return Failure(f"check:{job.id}", job.name, job.html_url, job=job.id, how=how, remedy=remedy)


def of_check(check: payloads.CheckRun) -> Failure:
    said = (check.output.title, check.output.summary, check.output.text)
    summary = shortened("\n".join(filter(None, map(visible, said))), MAX_CHARACTERS)
    failure = replace(of_job(check), summary=summary)
    if check.is_of_actions:
        return failure
    # Another app may run a check again under the same id.
    return replace(failure, key=f"check:{check.id}:{check.completed_at}", job=None)


def _of_run(run: payloads.Run) -> Failure:
    """Describe a run that did not pass, though none of its jobs says so."""
    key, (how, remedy) = _run_key(run), _ENDINGS[run.result]
    if run.result == "action_required":  # once approved, the same attempt may still fail
        key, how = f"{key}:approval", "waits for a maintainer's approval to run"
    summary = NO_JOBS if run.result in ("failure", "startup_failure") else ""
    return Failure(key, run.name or "workflow", run.html_url, summary, how=how, remedy=remedy)


def _run_key(run: payloads.Run) -> str:
    return f"run:{run.id}:{run.run_attempt}"


def _wait(key: str, waiting: payloads.Outcome) -> Failure:
    name, how = waiting.name or "workflow", "waits for an environment's protection rules"
    return Failure(key, name, waiting.html_url, how=how, remedy="wait")


def _wait_for(run: payloads.Run, deployment: payloads.Deployment) -> Failure:
    environment = deployment.environment.name
    wait = _wait(f"{_run_key(run)}:waiting:{environment}", run)
    wait = replace(wait, summary=f"Environment: {environment}")
    if deployment.reviewers:
        return replace(wait, how="waits for approval to deploy", remedy="approve")
    if deployment.wait_timer:
        return replace(wait, how=f"waits for a timer of {deployment.wait_timer} min to deploy")
    return wait


def _is_superseded(run: payloads.Run, runs: list[payloads.Run]) -> bool:
    """Return whether another run of the same workflow explains why this one is cancelled."""
    return run.conclusion in ("cancelled", "") and any(  # it has none while its jobs wind down
        (other.workflow_id, other.name) == (run.workflow_id, run.name)
        # Two events of one push start their runs in no fixed order.
        and (other.id > run.id or (other.id < run.id and other.conclusion != "cancelled"))
        and other.created_at >= run.updated_at - _WIND_DOWN
        for other in runs
    )


def _fails_fast(job: payloads.Job, cancelled: payloads.Job) -> bool:
    """Return whether a job's failure seems to have cancelled another job of its matrix."""
    failure, end = job.completed_at, cancelled.completed_at
    are_siblings = _FIRST_WORD.findall(job.name) == _FIRST_WORD.findall(cancelled.name)
    is_just_after = failure and end and failure <= end <= failure + _WIND_DOWN
    return bool(job.failed and are_siblings and is_just_after)
