"""Quotes a run or a job of GitHub Actions, or another app's check."""

from dataclasses import replace
from datetime import UTC, datetime

from bot.forge.errors import AccessDenied, NotFound
from bot.forge.github import payloads
from bot.forge.github.checks import NO_JOBS, CheckReader, check_failure, job_failure, run_path
from bot.forge.github.client import RepositoryClient
from bot.forge.items import CheckFailure, Quotation
from bot.forge.quoting import MAX_CHARACTERS, failure_name, list_line
from bot.forge.references import CiReference, JobReference, RunReference
from bot.forge.text import last_lines

_MAX_LOGS = 6
_ACTIONS = "GitHub Actions"


class RunQuoter:
    """Reads what a reference to CI points to, as texts of a bounded total size."""

    def __init__(self, client: RepositoryClient, checks: CheckReader) -> None:
        self._client = client
        self._checks = checks

    async def quote(self, reference: CiReference) -> list[Quotation]:
        if isinstance(reference, RunReference):
            return await self._quote_run(reference)
        return [await self._quote_job(reference)]

    async def _quote_run(self, reference: RunReference) -> list[Quotation]:
        path = run_path(reference.id, reference.attempt)
        run = await self._client.get(payloads.WorkflowRun, path, str(reference))
        jobs = await self._checks.jobs(run.id, reference.attempt)
        failed = await self._checks.job_failures(jobs)
        facts = [
            _result_lines(run),
            f"Branch: {run.head_branch}",
            list_line("Failed jobs", list(map(failure_name, failed))),
            NO_JOBS if run.failed and not jobs else "",
        ]
        text = "\n".join(filter(None, facts))
        author = run.actor.login if run.actor else _ACTIONS
        passages = [Quotation(f"CI {reference}", author, run.created_at, text)]
        by_id = {job.id: job for job in jobs}
        for failure in failed[:_MAX_LOGS]:
            share = (MAX_CHARACTERS - len(text)) // min(len(failed), _MAX_LOGS)
            passages.append(await self._quote_log(by_id[failure.job or 0], failure, share))
        return passages

    async def _quote_job(self, reference: JobReference) -> Quotation:
        get, what = self._client.get, str(reference)
        try:
            job = await get(payloads.WorkflowJob, f"actions/jobs/{reference.id}", what)
        except (NotFound, AccessDenied) as problem:
            try:
                check = await get(payloads.CheckRun, f"check-runs/{reference.id}", what)
            except (NotFound, AccessDenied):
                raise problem from None
            passage = await self._quote_log(check, check_failure(check), MAX_CHARACTERS)
            return replace(passage, author=check.app.slug if check.app else "ghost")
        [failure] = await self._checks.job_failures([job]) or [job_failure(job)]
        return await self._quote_log(job, failure, MAX_CHARACTERS)

    async def _quote_log(
        self, job: payloads.WorkflowJob, failure: CheckFailure, limit: int
    ) -> Quotation:
        heading = f"{_result_lines(job)}\n\n"
        log = last_lines(await self._checks.log(failure), limit - len(heading))
        time = job.started_at or datetime.now(UTC)
        return Quotation(f"CI job {job.id}", _ACTIONS, time, heading + log)


def _result_lines(result: payloads.CiResult) -> str:
    return f"Name: {result.name[:200]}\nResult: {result.result}\nCommit: {result.head_sha}"
