"""Finds where a commit's checks stand, and the part of each failed log that says why.

There are three sources: the runs of GitHub Actions, the checks of other apps, and commit statuses.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial

import anyio
import httpx
from cachetools import LRUCache

from bot.forge.errors import DenialCache, ForgeRateLimited, NotFound, TransientError
from bot.forge.github import payloads
from bot.forge.github.client import Redirected, RepositoryClient
from bot.forge.github.payloads import Payload
from bot.forge.items import CheckFailure, CheckState, Remedy, UnreadableSource
from bot.forge.logs import LogTail
from bot.forge.text import shortened, visible_markdown
from bot.problem import Problem

_MAX_CHARACTERS = 6000
_DOWNLOAD_SECONDS = 60.0

NO_JOBS = "The run failed before any job did. Often its workflow file is not valid."

_CONCLUSIONS: dict[str, tuple[str, Remedy]] = {
    "failure": ("failed", "fix"),
    "timed_out": ("timed out", "fix"),
    "startup_failure": ("could not start", "fix"),
    "cancelled": ("was cancelled", "rerun"),
    "stale": ("went stale without a result", "rerun"),
    "action_required": ("needs someone to act", "approve"),
}
"""Each conclusion that is not a pass: its wording, and what it calls for."""

# Actions gives every job that it stops the same conclusion. Only an annotation says why.
_TIME_LIMIT = re.compile(r".*exceeded the maximum execution time.*")
_FAIL_FAST = re.compile(r"was canceled because .* failed")
_OTHER_CAUSE = re.compile(r"(The run was canceled by|Canceling since|The job was not acquired).*")
_FIRST_WORD = re.compile(r"^\W*\w+")  # the jobs of a matrix have names such as `test (3.12)`
_WIND_DOWN = timedelta(minutes=5)  # how long Actions gives a job that it has cancelled


class CheckReader:
    """Reads one repository's checks and their logs."""

    def __init__(self, client: RepositoryClient) -> None:
        self._client = client
        self._denials = DenialCache()
        self._annotations = LRUCache[int, str](1024)

    async def states(self, commit: str) -> list[CheckState]:
        """Return where each of a commit's checks stands."""
        read, seen_jobs = self._denials.read, set[int]()
        jobs = await read("actions", partial(self._actions_states, commit, seen_jobs))
        checks = await read("checks", partial(self._check_runs, commit))
        statuses = await read("statuses", partial(self._statuses, commit))
        return [
            *jobs,
            *(_state_of(check) for check in checks if check.id not in seen_jobs),
            *(_status_state(status) for status in statuses),
        ]

    async def failures(self, commit: str) -> list[CheckFailure]:
        """Return a commit's checks that failed, were stopped or are held up, once each."""
        # A fine-grained token cannot be allowed to read checks, and a run that fails to start
        # makes none. So Actions is asked as well, and what both know of is kept once.
        seen_jobs: set[int] = set()
        found = [
            *await self._denials.read("actions", lambda: self._actions_failures(commit, seen_jobs)),
            *await self._denials.read("checks", lambda: self._check_failures(commit, seen_jobs)),
            *await self._denials.read("statuses", lambda: self._status_failures(commit)),
        ]
        return list({failure.key: failure for failure in found}.values())

    def troubles(self) -> list[UnreadableSource]:
        """Return the sources of checks that the token was recently denied."""
        troubles = []
        if (reason := self._denials.reason("actions")) and self._denials.reason("checks"):
            troubles.append(
                UnreadableSource("trouble:checks", f"Failed checks go unseen. {reason}")
            )
        if reason := self._denials.reason("statuses"):
            text = f"Failures that CI reports as commit statuses go unseen. {reason}"
            troubles.append(UnreadableSource("trouble:statuses", text))
        return troubles

    async def log(self, failure: CheckFailure) -> str:
        """Return the end of the log, or else what the check says, or why there is neither."""
        if failure.job is None:
            return failure.summary or "The check left no log on GitHub."
        log, reason = "", "The job's log is empty."
        try:
            log = await _read_log_tail(self._client, failure.job)
        except ForgeRateLimited:  # it is better to report the failure later, with its log
            raise
        except Problem as problem:
            reason = f"The log could not be read. {problem}"
        if log:
            return "\n".join(filter(None, [log, failure.summary]))
        # A job that never ran, for an unpaid bill or a rejected deployment, has only annotations.
        return failure.summary or await self._annotation_errors(failure.job) or reason

    async def jobs(self, run: int, attempt: int | None = None) -> list[payloads.WorkflowJob]:
        """Return the jobs of a run's attempt, by default its latest."""
        path = f"{run_path(run, attempt)}/jobs"
        return await self._client.get_all(payloads.WorkflowJob, path, f"the jobs of run {run}")

    async def job_failures(
        self, jobs: Sequence[payloads.WorkflowJob], *, is_superseded: bool = False
    ) -> list[CheckFailure]:
        """Return the jobs that did not pass, without those that were cancelled for another."""
        ended = [job for job in jobs if job.conclusion in _CONCLUSIONS]
        found = [job_failure(job) for job in ended if job.conclusion != "cancelled"]
        cancelled = [job for job in ended if job.conclusion == "cancelled"]
        causes = {job: await self._annotation_errors(job.id) for job in cancelled}
        timed_out = [
            replace(job_failure(job), how="timed out", remedy="fix", summary=limit[0])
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
                found.append(replace(job_failure(job), summary=known[0]))
            else:
                how = "timed out or was cancelled"
                found.append(replace(job_failure(job), how=how, remedy="fix"))
        return found

    async def _runs(self, commit: str) -> list[payloads.WorkflowRun]:
        model = payloads.WorkflowRun
        return await self._client.get_all(
            model, "actions/runs", "the Actions runs", head_sha=commit
        )

    async def _check_runs(self, commit: str) -> list[payloads.CheckRun]:
        path = f"commits/{commit}/check-runs"
        return await self._client.get_all(payloads.CheckRun, path, "the checks")

    async def _statuses(self, commit: str) -> list[payloads.CommitStatus]:
        path = f"commits/{commit}/status"
        return await self._client.get_all(payloads.CommitStatus, path, "the commit statuses")

    async def _actions_states(self, commit: str, seen_jobs: set[int]) -> list[CheckState]:
        """Return the states in the commit's runs, and add their jobs to `seen_jobs`."""
        runs, found = await self._runs(commit), []
        for run in runs:
            jobs = await self.jobs(run.id)
            seen_jobs.update(job.id for job in jobs)
            if _is_superseded(run, runs):
                found += [_state_of(job) for job in jobs if job.conclusion != "cancelled"]
                continue
            states, whole = [*map(_state_of, jobs)], _state_of(run)
            # A run may fail outside its jobs, or go on to jobs that do not exist yet.
            is_told = whole.state in ("passed", "skipped", *(each.state for each in states))
            found += states if states and is_told else [*states, whole]
        return found

    async def _actions_failures(self, commit: str, seen_jobs: set[int]) -> list[CheckFailure]:
        """Return the failures in the commit's runs, and add their jobs to `seen_jobs`."""
        runs, found = await self._runs(commit), []
        for run in runs:
            # A job may fail long before its run ends, and a run may be cancelled afterwards.
            if run.conclusion in ("success", "skipped"):
                continue
            jobs, is_superseded = await self.jobs(run.id), _is_superseded(run, runs)
            seen_jobs.update(job.id for job in jobs)
            found += await self.job_failures(jobs, is_superseded=is_superseded)
            if any(each.status == "waiting" for each in (run, *jobs)):
                found += await self._deployment_waits(run)
            is_explained = is_superseded or any(job.conclusion in _CONCLUSIONS for job in jobs)
            if run.result in _CONCLUSIONS and not is_explained:
                found.append(_run_failure(run))
        return found

    async def _deployment_waits(self, run: payloads.WorkflowRun) -> list[CheckFailure]:
        path = f"actions/runs/{run.id}/pending_deployments"

        async def pending() -> list[payloads.PendingDeployment]:
            page = payloads.ListPage[payloads.PendingDeployment]
            return (await self._client.get(page, path, f"what run {run.id} waits for")).items

        deployments = await self._denials.read("deployments", pending)
        if self._denials.reason("deployments"):
            return [_waiting_check(f"{_run_key(run)}:waiting", run)]
        return [_waiting_deployment(run, each) for each in deployments]

    async def _check_failures(self, commit: str, seen_jobs: set[int]) -> list[CheckFailure]:
        checks = await self._check_runs(commit)
        found = [
            check_failure(check)
            for check in checks
            if check.conclusion in _CONCLUSIONS
            and not (check.is_from_actions and check.conclusion == "cancelled")
        ]
        # A job's run says more about why it waits or was cancelled.
        jobs = [check for check in checks if check.is_from_actions and check.id not in seen_jobs]
        waiting = [job for job in jobs if job.status == "waiting"]
        waits = [_waiting_check(f"check:{job.id}:waiting", job) for job in waiting]
        return [*await self.job_failures(jobs), *waits, *found]

    async def _status_failures(self, commit: str) -> list[CheckFailure]:
        return [
            CheckFailure(f"status:{each.id}", each.context, each.target_url, each.description)
            for each in await self._statuses(commit)
            if each.state in ("failure", "error")
        ]

    async def _annotation_errors(self, job: int) -> str:
        """Return the errors among an ended job's annotations, if the token may read checks."""
        if job not in self._annotations:
            path, what = f"check-runs/{job}/annotations", f"the annotations of job {job}"
            fetch = partial(self._client.get_all, payloads.CheckAnnotation, path, what)
            notes = await self._denials.read("annotations", fetch)
            errors = (note.message for note in notes if note.annotation_level == "failure")
            self._annotations[job] = shortened("\n".join(errors), _MAX_CHARACTERS)
        return self._annotations[job]


def run_path(run: int, attempt: int | None) -> str:
    """Return the API path of a run, or of one of its attempts."""
    return f"actions/runs/{run}" + (f"/attempts/{attempt}" if attempt else "")


def job_failure(job: payloads.WorkflowJob) -> CheckFailure:
    """Describe a job that did not pass."""
    how, remedy = _CONCLUSIONS.get(job.conclusion, _CONCLUSIONS["failure"])
    return CheckFailure(
        f"check:{job.id}", job.name, job.html_url, job=job.id, how=how, remedy=remedy
    )


def check_failure(check: payloads.CheckRun) -> CheckFailure:
    """Describe a check that did not pass, with the summary that it gives of itself."""
    texts = (check.output.title, check.output.summary, check.output.text)
    summary = shortened("\n".join(filter(None, map(visible_markdown, texts))), _MAX_CHARACTERS)
    failure = replace(job_failure(check), summary=summary)
    if check.is_from_actions:
        return failure
    # Another app may run a check again under the same id.
    return replace(failure, key=f"check:{check.id}:{check.completed_at}", job=None)


def _state_of(result: payloads.CiResult) -> CheckState:
    name = result.name or "workflow"
    match result.conclusion:
        case "" | "action_required":
            return CheckState(name, "running")
        case "success":
            return CheckState(name, "passed")
        case "skipped" | "neutral":
            return CheckState(name, "skipped")
    return CheckState(name, "failed")


def _status_state(status: payloads.CommitStatus) -> CheckState:
    if status.state == "pending":
        return CheckState(status.context, "running")
    return CheckState(status.context, "passed" if status.state == "success" else "failed")


def _run_failure(run: payloads.WorkflowRun) -> CheckFailure:
    """Describe a run that did not pass, though none of its jobs says so."""
    key, (how, remedy) = _run_key(run), _CONCLUSIONS[run.result]
    if run.result == "action_required":  # once approved, the same attempt may still fail
        key, how = f"{key}:approval", "waits for a maintainer's approval to run"
    summary = NO_JOBS if run.result in ("failure", "startup_failure") else ""
    return CheckFailure(key, run.name or "workflow", run.html_url, summary, how=how, remedy=remedy)


def _run_key(run: payloads.WorkflowRun) -> str:
    return f"run:{run.id}:{run.run_attempt}"


def _waiting_check(key: str, waiting: payloads.CiResult) -> CheckFailure:
    name, how = waiting.name or "workflow", "waits for an environment's protection rules"
    return CheckFailure(key, name, waiting.html_url, how=how, remedy="wait")


def _waiting_deployment(
    run: payloads.WorkflowRun, deployment: payloads.PendingDeployment
) -> CheckFailure:
    environment = deployment.environment.name
    wait = _waiting_check(f"{_run_key(run)}:waiting:{environment}", run)
    wait = replace(wait, summary=f"Environment: {environment}")
    if deployment.reviewers:
        return replace(wait, how="waits for approval to deploy", remedy="approve")
    if deployment.wait_timer:
        return replace(wait, how=f"waits for a timer of {deployment.wait_timer} min to deploy")
    return wait


def _is_superseded(run: payloads.WorkflowRun, runs: list[payloads.WorkflowRun]) -> bool:
    """Return whether another run of the same workflow explains why this one is cancelled."""
    return run.conclusion in ("cancelled", "") and any(  # it has none while its jobs wind down
        (other.workflow_id, other.name) == (run.workflow_id, run.name)
        # Two events of one push start their runs in no fixed order.
        and (other.id > run.id or (other.id < run.id and other.conclusion != "cancelled"))
        and other.created_at >= run.updated_at - _WIND_DOWN
        for other in runs
    )


def _fails_fast(job: payloads.WorkflowJob, cancelled: payloads.WorkflowJob) -> bool:
    """Return whether a job's failure seems to have cancelled another job of its matrix."""
    failure, end = job.completed_at, cancelled.completed_at
    are_siblings = _FIRST_WORD.findall(job.name) == _FIRST_WORD.findall(cancelled.name)
    is_just_after = failure and end and failure <= end <= failure + _WIND_DOWN
    return bool(job.failed and are_siblings and is_just_after)


async def _read_log_tail(client: RepositoryClient, job: int) -> str:
    try:
        await client.get(Payload, f"actions/jobs/{job}/logs", "the job's log")
    except Redirected as moved:
        return await _download_log(client, moved.location)
    raise NotFound("GitHub did not say where the log is.")


async def _download_log(client: RepositoryClient, url: str) -> str:
    """Download a log's end. Its URL is signed, so it needs no token and is never shown."""
    api, tail = client.api, LogTail()
    if not url.startswith(("https://", api.base_url.partition("//")[0])):
        raise Problem("GitHub keeps the log at an address that is not secure.")
    headers = {"accept-encoding": "identity"}  # a gzip piece can unpack to any size
    try:
        with anyio.fail_after(_DOWNLOAD_SECONDS):
            async with api.client.stream("GET", url, headers=headers, timeout=None) as response:
                if not response.is_success:
                    raise NotFound(f"GitHub's log storage answered {response.status_code}.")
                async for piece in response.aiter_bytes():
                    tail.feed(piece)
                    if tail.is_complete:
                        break
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
        raise TransientError(f"GitHub's log storage failed ({type(error).__name__}).") from None
    return tail.text(api.secrets)
