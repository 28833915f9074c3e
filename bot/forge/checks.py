"""What failed on a commit, by Actions, by other apps' checks and by commit statuses."""

from dataclasses import dataclass

from bot.forge import payloads
from bot.forge.denials import Denials
from bot.forge.endpoints import Endpoints
from bot.forge.excerpts import shortened
from bot.forge.failures import RateLimited
from bot.forge.items import Trouble
from bot.forge.logs import MAX_CHARACTERS, log_end
from bot.forge.prose import visible
from bot.problem import Problem

NO_JOBS = "The run failed before any job did. Often its workflow file is not valid."


@dataclass(frozen=True)
class Failure:
    """A failed check whose log has not been fetched."""

    key: str
    name: str
    url: str
    summary: str = ""
    job: int | None = None


class Checks:
    def __init__(self, endpoints: Endpoints) -> None:
        self._endpoints = endpoints
        self._denials = Denials()

    async def failures(self, commit: str) -> list[Failure]:
        # A fine-grained token cannot be allowed to read checks, and a run that fails to start
        # makes none. So Actions is asked as well, and what both know of is kept once.
        found = [
            *await self._denials.read("actions", lambda: self._of_actions(commit)),
            *await self._denials.read("checks", lambda: self._of_checks(commit)),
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
        log, reason = "", "The check left no log on GitHub."
        try:
            log = await log_end(self._endpoints, failure.job) if failure.job else ""
        except RateLimited:  # better late than without its log
            raise
        except Problem as problem:
            reason = f"The log could not be read. {problem}"
        return log or failure.summary or reason

    async def jobs(self, run: int, attempt: int | None = None) -> list[payloads.Job]:
        path = f"{run_path(run, attempt)}/jobs"
        return await self._endpoints.pages(payloads.Job, path, f"the jobs of run {run}")

    async def _of_actions(self, commit: str) -> list[Failure]:
        found = []
        for run in await self._endpoints.pages(
            payloads.Run, "actions/runs", "the Actions runs", head_sha=commit
        ):
            # A job may fail long before its run ends, and a run may be cancelled afterwards.
            if run.conclusion in ("success", "skipped"):
                continue
            jobs = await self.jobs(run.id)
            found += [of_job(job) for job in jobs if job.failed]
            if run.failed and not jobs:
                key = f"run:{run.id}:{run.run_attempt}"
                found.append(Failure(key, run.name or "workflow", run.html_url, NO_JOBS))
        return found

    async def _of_checks(self, commit: str) -> list[Failure]:
        path = f"commits/{commit}/check-runs"
        checks = await self._endpoints.pages(payloads.CheckRun, path, "the checks")
        return [of_check(check) for check in checks if check.failed]

    async def _of_statuses(self, commit: str) -> list[Failure]:
        path = f"commits/{commit}/status"
        return [
            Failure(f"status:{status.id}", status.context, status.target_url, status.description)
            for status in await self._endpoints.pages(payloads.Status, path, "the commit statuses")
            if status.state in ("failure", "error")
        ]


def run_path(run: int, attempt: int | None) -> str:
    return f"actions/runs/{run}" + (f"/attempts/{attempt}" if attempt else "")


def of_job(job: payloads.Job) -> Failure:
    return Failure(f"check:{job.id}", job.name, job.html_url, job=job.id)


def of_check(check: payloads.CheckRun) -> Failure:
    said = (check.output.title, check.output.summary, check.output.text)
    summary = shortened("\n".join(filter(None, map(visible, said))), MAX_CHARACTERS)
    if check.app and check.app.slug == "github-actions":
        return Failure(f"check:{check.id}", check.name, check.html_url, summary, job=check.id)
    # Another app may run a check again under the same id.
    return Failure(f"check:{check.id}:{check.completed_at}", check.name, check.html_url, summary)
