"""Quotes the issues, pull requests and CI runs that references point to."""

from dataclasses import replace
from datetime import UTC, datetime

from bot.forge.errors import AccessDenied, NotFound
from bot.forge.github import payloads, pulls
from bot.forge.github.checks import (
    NO_JOBS,
    CheckFailure,
    CheckReader,
    check_failure,
    job_failure,
    run_path,
)
from bot.forge.github.client import RepositoryClient
from bot.forge.github.pulls import DiscussionEntry
from bot.forge.github.references import IssueReference, JobReference, Reference, RunReference
from bot.forge.items import Quotation
from bot.forge.proof_part import split_body
from bot.forge.text import last_lines, shortened, visible_markdown

_MAX_CHARACTERS = 20_000
_MAX_BODY_CHARACTERS = 8000
_MAX_COMMENT_CHARACTERS = 4000
_MAX_LIST_CHARACTERS = 2500
_MAX_COMMENTS = 30
_MAX_LOGS = 6
_ACTIONS = "GitHub Actions"


class ReferenceQuoter:
    """Reads what a reference points to, as texts of a bounded total size."""

    def __init__(self, client: RepositoryClient, checks: CheckReader) -> None:
        self._client = client
        self._checks = checks

    async def quote(self, reference: Reference) -> list[Quotation]:
        match reference:
            case IssueReference():
                return await self._quote_numbered(reference)
            case RunReference():
                return await self._quote_run(reference)
            case JobReference():
                return [await self._quote_job(reference)]

    async def _quote_numbered(self, reference: IssueReference) -> list[Quotation]:
        number = reference.number
        try:
            issue = await self._client.get(payloads.Issue, f"issues/{number}", str(reference))
        except AccessDenied as denial:  # a token may read pull requests and no issues
            try:
                return await self._quote_pull(reference)
            except NotFound:
                raise denial from None
        if issue.pull_request:
            return await self._quote_pull(reference)
        state = f"{issue.state} ({issue.state_reason})" if issue.state_reason else issue.state
        description = _quote_description(f"issue {reference}", issue, [f"State: {state}"])
        return _with_comments(description, await pulls.comments(self._client, issue), reference)

    async def _quote_pull(self, reference: IssueReference) -> list[Quotation]:
        found = await pulls.read(self._client, reference.number)
        pull, path = pulls.from_payload(found), f"pulls/{reference.number}/files"
        files = await self._client.get_all(payloads.PullFile, path, f"the files of {reference}")
        changes = [f"{f.filename} ({f.status}, +{f.additions} -{f.deletions})" for f in files]
        failed = list(map(_failure_name, await self._checks.failures(found.head.sha)))
        facts = [
            f"State: {pull.state}{' (draft)' if pull.draft else ''}",
            f"Branches: {pull.head}{' (of a fork)' if pull.from_fork else ''} into {pull.base}",
            _list_line(f"Changed files ({found.changed_files})", changes),
            _list_line("Failed checks", failed),
            *(trouble.text for trouble in self._checks.troubles()),
        ]
        entries = await pulls.comments(self._client, found)
        entries += await pulls.reviews(self._client, reference.number)
        description = _quote_description(f"pull request {reference}", found, facts)
        return _with_comments(description, entries, reference)

    async def _quote_run(self, reference: RunReference) -> list[Quotation]:
        path = run_path(reference.id, reference.attempt)
        run = await self._client.get(payloads.WorkflowRun, path, str(reference))
        jobs = await self._checks.jobs(run.id, reference.attempt)
        failed = await self._checks.job_failures(jobs)
        facts = [
            _result_lines(run),
            f"Branch: {run.head_branch}",
            _list_line("Failed jobs", list(map(_failure_name, failed))),
            NO_JOBS if run.failed and not jobs else "",
        ]
        text = "\n".join(filter(None, facts))
        author = run.actor.login if run.actor else _ACTIONS
        passages = [Quotation(f"CI {reference}", author, run.created_at, text)]
        by_id = {job.id: job for job in jobs}
        for failure in failed[:_MAX_LOGS]:
            share = (_MAX_CHARACTERS - len(text)) // min(len(failed), _MAX_LOGS)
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
            passage = await self._quote_log(check, check_failure(check), _MAX_CHARACTERS)
            return replace(passage, author=check.app.slug if check.app else "ghost")
        [failure] = await self._checks.job_failures([job]) or [job_failure(job)]
        return await self._quote_log(job, failure, _MAX_CHARACTERS)

    async def _quote_log(
        self, job: payloads.WorkflowJob, failure: CheckFailure, limit: int
    ) -> Quotation:
        heading = f"{_result_lines(job)}\n\n"
        log = last_lines(await self._checks.log(failure), limit - len(heading))
        time = job.started_at or datetime.now(UTC)
        return Quotation(f"CI job {job.id}", _ACTIONS, time, heading + log)


def _result_lines(result: payloads.CiResult) -> str:
    return f"Name: {result.name[:200]}\nResult: {result.result}\nCommit: {result.head_sha}"


def _failure_name(failure: CheckFailure) -> str:
    return failure.name if failure.how == "failed" else f"{failure.name} ({failure.how})"


def _list_line(heading: str, items: list[str]) -> str:
    return shortened(f"{heading}: {', '.join(items)}", _MAX_LIST_CHARACTERS) if items else ""


def _quote_description(about: str, topic: payloads.IssueOrPull, facts: list[str]) -> Quotation:
    labels = [label if isinstance(label, str) else label.name for label in topic.labels]
    lines = [f"Title: {topic.title}", *facts, _list_line("Labels", labels)]
    heading = "\n".join(filter(None, lines))
    body, _ = split_body(topic.body)
    text = f"{heading}\n\n{shortened(visible_markdown(body), _MAX_BODY_CHARACTERS)}"
    return Quotation(about, topic.user.login, topic.created_at, text.strip())


def _with_comments(
    description: Quotation, entries: list[DiscussionEntry], reference: IssueReference
) -> list[Quotation]:
    """Return the description, the comment that was linked to, and the latest that fit."""

    def is_linked(entry: DiscussionEntry) -> bool:
        return any(url.endswith(f"#{reference.anchor}") for url in (entry.url, *entry.line_urls))

    entries = sorted(entries, key=lambda entry: entry.time)
    characters_left, kept = _MAX_CHARACTERS - len(description.text), {}
    for entry in sorted(entries, key=is_linked)[::-1][:_MAX_COMMENTS]:
        verdict = (entry.verdict or "").lower().replace("_", " ")
        kind = f"review ({verdict}) of" if verdict else "comment on"
        text = shortened(entry.text, _MAX_COMMENT_CHARACTERS)
        if (characters_left := characters_left - len(text)) < 0:
            break
        about = f"{kind} {description.about}"
        by_bystander = entry.author.login != description.author and not is_linked(entry)
        kept[entry.key] = Quotation(about, entry.author.login, entry.time, text, by_bystander)
    if left_out := len(entries) - len(kept):
        description = replace(
            description, text=f"{description.text}\n\n[Comments left out: {left_out}]"
        )
    return [description, *(kept[entry.key] for entry in entries if entry.key in kept)]
