"""Reads a merge request's pipeline as checks, with its child pipelines and outside statuses."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from bot.forge.errors import DenialCache, ForgeRateLimited, NotFound
from bot.forge.gitlab import merge_requests, payloads
from bot.forge.gitlab.job_log import JobLog
from bot.forge.gitlab.project import ProjectClient
from bot.forge.items import (
    CheckFailure,
    CheckState,
    PullRequest,
    Quotation,
    Remedy,
    UnreadableSource,
)
from bot.forge.quoting import MAX_CHARACTERS, failure_name, list_line
from bot.forge.references import CiReference, RunReference
from bot.forge.rest import Query
from bot.forge.text import last_lines, shortened
from bot.problem import Problem

_AUTHOR = "GitLab CI"
_MAX_LOGS = 6
_MAX_SUMMARY = 2000
_MAX_DEPTH = 2  # of child pipelines, as in GitLab
_MERGED_RESULT = re.compile(r"refs/merge-requests/\d+/(merge|train)")

_HELD: dict[str, tuple[str, Remedy]] = {
    "canceled": ("was cancelled", "rerun"),
    "manual": ("waits for someone to start it", "approve"),
}
_REASONS: dict[str, tuple[str, Remedy]] = {
    r"job_execution_(server_)?timeout|server_timeout_running": ("timed out", "fix"),
    r"runner_.*|stuck_.*|no_updates_.*|no_matching_runner": ("got no working runner", "rerun"),
    r"(api|scheduler|data_integrity)_failure": ("was failed by GitLab itself", "rerun"),
    r"ci_quota_exceeded": ("ran out of compute minutes", "rerun"),
    r"deployment_rejected": ("was not approved to deploy", "approve"),
}
"""The wording and the remedy for each `failure_reason` that is not the script's own failure."""


@dataclass(frozen=True)
class _Check:
    """A job, an outside status, or a pipeline that speaks for itself."""

    details: CheckFailure
    """How it is reported if it does not pass."""
    status: str
    time: datetime
    is_optional: bool = False

    @property
    def needs_attention(self) -> bool:
        return self.status in ("failed", *_HELD) and not self.is_optional

    @property
    def state(self) -> CheckState:
        name = self.details.name
        if self.status == "success":
            return CheckState(name, "passed")
        if self.status == "skipped" or (self.is_optional and self.status in ("failed", *_HELD)):
            return CheckState(name, "skipped")
        return CheckState(name, "failed" if self.status in ("failed", "canceled") else "running")


class Pipelines:
    """Reads one project's pipelines and their logs."""

    def __init__(self, project: ProjectClient) -> None:
        self._project = project
        self._denials: dict[int, DenialCache] = {}
        """By project, so that one closed fork hides no other pipeline."""
        self._trouble: str | None = None

    async def states(self, pull: PullRequest) -> list[CheckState]:
        return [check.state for check in await self._of_head(pull)]

    async def failures(self, pull: PullRequest) -> list[CheckFailure]:
        return [check.details for check in await self._of_head(pull) if check.needs_attention]

    def troubles(self) -> list[UnreadableSource]:
        """Return why the pipeline that was last asked for could not be read, if it could not."""
        text = f"Failed checks go unseen. {self._trouble}"
        return [UnreadableSource("trouble:checks", text)] if self._trouble else []

    async def log(self, failure: CheckFailure) -> str:
        if failure.job is None:
            return failure.summary or "It gave no reason."
        # The job may have run in a fork, so its key names its project.
        project, log = self._project.with_id(int(failure.key.split(":")[1])), JobLog()
        path, what = await project.path(f"jobs/{failure.job}/trace"), "the job's log"
        try:
            async with project.rest.stream("GET", path, what) as response:
                async for piece in response.aiter_bytes():
                    log.feed(piece)
        except ForgeRateLimited:  # it is better to report the failure later, with its log
            raise
        except Problem as problem:
            return f"{failure.summary}\nThe log could not be read. {problem}".strip()
        return log.text(project.rest.secrets) or f"It has no log. {failure.summary}".strip()

    async def quote(self, reference: CiReference) -> list[Quotation]:
        get, number = self._project.get, reference.id
        if not isinstance(reference, RunReference):
            job = await get(payloads.Job, f"jobs/{number}", str(reference))
            return [await self._quote_check(_job_check(job), job.pipeline.sha, MAX_CHARACTERS)]
        pipeline = await get(payloads.Pipeline, f"pipelines/{number}", f"pipeline {number}")
        failed = [check for check in await self._of_pipeline(pipeline) if check.needs_attention]
        facts = [
            f"Result: {pipeline.status}\nCommit: {pipeline.sha}\nBranch: {pipeline.ref}",
            list_line("Failed jobs", [failure_name(check.details) for check in failed]),
        ]
        text = "\n".join(filter(None, facts))
        author = pipeline.user.username if pipeline.user else _AUTHOR
        quoted = [Quotation(f"CI {reference}", author, pipeline.created_at, text)]
        for check in failed[:_MAX_LOGS]:
            share = (MAX_CHARACTERS - len(text)) // min(len(failed), _MAX_LOGS)
            quoted.append(await self._quote_check(check, pipeline.sha, share))
        return quoted

    async def _quote_check(self, check: _Check, commit: str, limit: int) -> Quotation:
        details = check.details
        heading = f"Name: {details.name[:200]}\nResult: {check.status}\nCommit: {commit}\n\n"
        log = last_lines(await self.log(details), limit - len(heading))
        about = f"CI job {details.job}" if details.job else "CI check"
        return Quotation(about, _AUTHOR, check.time, heading + log)

    async def _of_head(self, pull: PullRequest) -> list[_Check]:
        """Return the checks of the pipeline that the merge request's page shows."""
        pipeline = (await merge_requests.read(self._project, pull.number)).head_pipeline
        if pipeline is None:
            self._trouble = None
            return []
        denials = self._denials.setdefault(pipeline.project_id, DenialCache())
        checks = await denials.read("jobs", partial(self._if_current, pipeline, pull.commit))
        self._trouble = denials.reason("jobs")
        return checks

    async def _if_current(self, pipeline: payloads.Pipeline, commit: str) -> list[_Check]:
        """Return a pipeline's checks, unless it is left over from before a push."""
        tested = [pipeline.sha]
        if pipeline.sha != commit and _MERGED_RESULT.fullmatch(pipeline.ref):
            project = self._project.with_id(pipeline.project_id)
            path, what = f"repository/commits/{pipeline.sha}", "the pipeline's commit"
            with suppress(NotFound):
                tested += (await project.get(payloads.Commit, path, what)).parent_ids or ()
        return await self._of_pipeline(pipeline) if commit in tested else []

    async def _of_pipeline(self, pipeline: payloads.Pipeline) -> list[_Check]:
        project = self._project.with_id(pipeline.project_id)
        checks, own_names = await self._jobs(pipeline, _MAX_DEPTH)
        path = f"repository/commits/{pipeline.sha}/statuses"
        query: Query = {"ref": pipeline.ref, "pipeline_id": pipeline.id}
        statuses = await project.get_all(payloads.Status, path, "the commit's statuses", query)
        checks += [_status_check(each, pipeline) for each in statuses if each.name not in own_names]
        return checks or [_pipeline_check(pipeline)]

    async def _jobs(self, pipeline: payloads.Pipeline, depth: int) -> tuple[list[_Check], set[str]]:
        """Return the checks of a pipeline's jobs and children, and the names of its own jobs."""
        project = self._project.with_id(pipeline.project_id)
        path, what = f"pipelines/{pipeline.id}", f"the jobs of pipeline {pipeline.id}"
        jobs = await project.get_all(payloads.Job, f"{path}/jobs", what)
        bridges = await project.get_all(payloads.Bridge, f"{path}/bridges", what)
        checks = [_job_check(job) for job in sorted(jobs, key=lambda job: job.id)]
        for bridge in bridges:
            below, child = list[_Check](), bridge.downstream_pipeline
            # Another project's pipeline may have fewer readers than this one, so it stays unread.
            if depth and child and child.project_id == pipeline.project_id:
                below = (await self._jobs(child, depth - 1))[0] or [_pipeline_check(child)]
            checks += [_under(bridge, check) for check in below]
            own = _job_check(bridge)
            if not below or (own.needs_attention and not any(c.needs_attention for c in below)):
                checks.append(own)
        return checks, {job.name for job in (*jobs, *bridges)}


def _job_check(job: payloads.Job) -> _Check:
    reason = job.failure_reason
    failed = (each for pattern, each in _REASONS.items() if re.fullmatch(pattern, reason))
    how, remedy = _HELD.get(job.status) or next(failed, ("failed", "fix"))
    # A job that was started by hand keeps its id, so the status is part of the key.
    key = f"job:{job.pipeline.project_id}:{job.id}:{job.status}"
    summary = f"GitLab's reason: {reason}." if reason else ""
    details = CheckFailure(key, job.name, job.web_url, summary, job.id, how, remedy)
    if isinstance(job, payloads.Bridge):
        url = (job.downstream_pipeline or job.pipeline).web_url
        summary = f"This job only triggers another pipeline. {summary}".strip()
        details = replace(details, url=url, summary=summary, job=None)
    return _Check(details, job.status, job.created_at, job.allow_failure)


def _status_check(status: payloads.Status, pipeline: payloads.Pipeline) -> _Check:
    how, remedy = _HELD.get(status.status, ("failed", "fix"))
    url = status.target_url or pipeline.web_url
    summary = shortened(status.description, _MAX_SUMMARY)
    details = CheckFailure(f"status:{status.id}", status.name, url, summary, None, how, remedy)
    return _Check(details, status.status, status.created_at, status.allow_failure)


def _pipeline_check(pipeline: payloads.Pipeline) -> _Check:
    """Describe a pipeline that has no job."""
    how, remedy = _HELD.get(pipeline.status, ("could not start", "fix"))
    key, summary = f"pipeline:{pipeline.id}", shortened(pipeline.yaml_errors, _MAX_SUMMARY)
    details = CheckFailure(key, "pipeline", pipeline.web_url, summary, None, how, remedy)
    return _Check(details, pipeline.status, pipeline.created_at)


def _under(bridge: payloads.Bridge, check: _Check) -> _Check:
    """Return a child pipeline's check as a part of the job that triggered it."""
    details = replace(check.details, name=f"{bridge.name} / {check.details.name}")
    return replace(check, details=details, is_optional=check.is_optional or bridge.allow_failure)
