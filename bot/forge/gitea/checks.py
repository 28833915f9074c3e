"""Reads a commit's checks, and the logs of Gitea Actions.

Every check is a commit status, also a job of Actions. Such a status links to the job's page, and
that address is all that ties it to the job in the API.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal
from urllib.parse import urljoin

from bot.forge.errors import AccessDenied, DenialCache, ForgeRateLimited, NotFound
from bot.forge.gitea import payloads
from bot.forge.gitea.client import PAGE_SIZE, GiteaClient
from bot.forge.items import CheckFailure, CheckState, PullRequest, Quotation, UnreadableSource
from bot.forge.logs import LogTail
from bot.forge.quoting import MAX_CHARACTERS, list_line
from bot.forge.text import last_lines
from bot.problem import Problem

_STATES: dict[str, Literal["passed", "failed", "running", "skipped"]] = {
    "success": "passed",
    "warning": "passed",
    "failure": "failed",
    "error": "failed",
    "skipped": "skipped",
}
_CANCELLED = "Has been cancelled"  # how Actions describes such a job, whose status is `failure`
_MAX_PAGES = 10
_MAX_LOGS = 6
_ACTIONS = "Gitea Actions"


class GiteaChecks:
    """Reads one repository's commit statuses, runs and logs."""

    def __init__(self, client: GiteaClient, server_url: str) -> None:
        self._client = client
        self._server_url = server_url
        self._denials = DenialCache()

    async def states(self, commit: str) -> list[CheckState]:
        return [
            CheckState(each.context, _STATES.get(each.status, "running"))
            for each in await self._statuses(commit)
        ]

    async def failures(self, pull: PullRequest) -> list[CheckFailure]:
        return [
            CheckFailure(
                key=f"status:{pull.commit}:{each.id}",  # the ids begin anew with each commit
                name=each.context,
                url=self._link(each.target_url) or pull.url,
                summary=each.description,
                how="was cancelled" if each.description == _CANCELLED else "failed",
                remedy="rerun" if each.description == _CANCELLED else "fix",
            )
            for each in await self._statuses(pull.commit)
            if _STATES.get(each.status) == "failed"
        ]

    def troubles(self) -> list[UnreadableSource]:
        reason = self._denials.reason("statuses")
        text = f"Failed checks go unseen. {reason}"
        return [UnreadableSource("trouble:statuses", text)] if reason else []

    async def log(self, failure: CheckFailure) -> str:
        """Return the end of the log, or else what the status says and why there is no log."""
        runs = re.escape(f"{self._server_url}/{self._client.name}/actions/runs/")
        if not (page := re.fullmatch(rf"{runs}(\d+)(/jobs/\d+)", failure.url, re.I)):
            return failure.summary or "The check left no log on Gitea."
        try:
            jobs = await self._jobs(await self._run(int(page[1])))
            if job := next((each for each in jobs if each.html_url.endswith(page[2])), None):
                return await self._log_tail(job) or failure.summary or "The job's log is empty."
            reason = "Gitea no longer has the job."
        except ForgeRateLimited:  # it is better to report the failure later, with its log
            raise
        except Problem as problem:
            reason = str(problem)
        return f"{failure.summary}\nThe log could not be read. {reason}".strip()

    async def quote_run(self, number: int) -> list[Quotation]:
        """Return the run whose page has this number, with the ends of its failed jobs' logs."""
        run = await self._run(number)
        failed = [job for job in await self._jobs(run) if job.conclusion == "failure"]
        facts = [
            _result_lines(run.display_title, run),
            run.head_branch and f"Branch: {run.head_branch}",
            list_line("Failed jobs", [job.name for job in failed]),
        ]
        text = "\n".join(filter(None, facts))
        author = run.actor.login if run.actor else _ACTIONS
        quoted = [Quotation(f"CI run {number}", author, _start_of(run), text)]
        for job in failed[:_MAX_LOGS]:
            heading = f"{_result_lines(job.name, job)}\n\n"
            share = (MAX_CHARACTERS - len(text)) // min(len(failed), _MAX_LOGS) - len(heading)
            try:
                log = last_lines(await self._log_tail(job), share)
            except (AccessDenied, NotFound) as problem:
                log = f"The log could not be read. {problem}"
            quoted.append(Quotation(f"CI job {job.id}", _ACTIONS, _start_of(job), heading + log))
        return quoted

    async def _statuses(self, commit: str) -> list[payloads.GiteaStatus]:
        """Return the latest status of each context."""

        async def fetch() -> list[payloads.GiteaStatus]:
            path = f"commits/{commit}/statuses"
            with suppress(NotFound):  # a fork's new commit takes a moment to get here
                return await self._client.get_all(payloads.GiteaStatus, path, "the checks")
            return []

        history = sorted(await self._denials.read("statuses", fetch), key=lambda each: each.id)
        return list({each.context: each for each in history}.values())

    def _link(self, target: str) -> str:
        """Return a status's link as a web address. Actions gives only a path."""
        if target.startswith("/") and not target.startswith("//"):
            return urljoin(self._server_url, "/") + target[1:]
        return target if target.startswith(("https://", "http://")) else ""

    async def _run(self, number: int) -> payloads.ActionsRun:
        """Return the run whose page has this number, which need not be its id in the API."""
        what, page_end = f"run {number}", f"/runs/{number}"
        with suppress(NotFound):
            run = await self._client.get(payloads.ActionsRun, f"actions/runs/{number}", what)
            if run.html_url.endswith(page_end):
                return run
        try:
            for page in range(1, _MAX_PAGES + 1):
                query = {"page": page, "limit": PAGE_SIZE}
                listed = await self._client.get(payloads.RunPage, "actions/runs", what, query)
                for run in listed.workflow_runs:
                    if run.html_url.endswith(page_end):
                        return run
                if not listed.workflow_runs:
                    break
        except AccessDenied:
            raise NotFound(
                f"Gitea hides {what} from the token, as it lists runs only to the owners of "
                f"{self._client.name}. Paste the log, or add the token's account to a team with "
                "administrator access."
            ) from None
        raise NotFound(f"Gitea does not have {what} among the latest runs of {self._client.name}.")

    async def _jobs(self, run: payloads.ActionsRun) -> list[payloads.ActionsJob]:
        path, jobs = f"actions/runs/{run.id}/jobs", []
        for page in range(1, _MAX_PAGES + 1):
            query = {"page": page, "limit": PAGE_SIZE}
            listed = await self._client.get(payloads.JobPage, path, "the jobs of a run", query)
            jobs += listed.jobs
            if not listed.jobs or len(jobs) >= listed.total_count:
                break
        return jobs

    async def _log_tail(self, job: payloads.ActionsJob) -> str:
        api = self._client.api

        async def read(path: str, what: str) -> str:
            tail = LogTail()
            async with api.stream("GET", path, what) as response:
                async for piece in response.aiter_bytes():
                    tail.feed(piece)
            return tail.text(api.secrets)

        return await self._client.at(f"actions/jobs/{job.id}/logs", "the job's log", read)


def _result_lines(name: str, result: payloads.ActionsResult) -> str:
    outcome = result.conclusion or result.status
    return f"Name: {name[:200]}\nResult: {outcome}\nCommit: {result.head_sha}"


def _start_of(result: payloads.ActionsResult) -> datetime:
    """Return when it began, or else now. Gitea dates one that has not begun to 1970."""
    start = result.started_at
    return start if start and start.year > 1970 else datetime.now(UTC)
