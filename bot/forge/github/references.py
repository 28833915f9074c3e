"""Finds the issues, pull requests and CI runs that a text refers to, and quotes them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from bot.forge.github import payloads, pulls
from bot.forge.github.checks import (
    NO_JOBS,
    CheckFailure,
    CheckReader,
    check_failure,
    job_failure,
    run_path,
)
from bot.forge.github.client import AccessDenied, NotFound, RepositoryClient
from bot.forge.github.payloads import last_lines, shortened, visible_markdown
from bot.forge.github.pulls import DiscussionEntry
from bot.forge.github.settings import GitHubSettings, on_server
from bot.forge.items import Quotation
from bot.forge.proof_part import split_body

# In chat, a fence may open and close in the middle of a line.
_FENCED = re.compile(r"(`{3,}|~{3,}).*?(?:\1|\Z)", re.S)
_LINK_LABEL = re.compile(r"\[[^\[\]\n]*\](?=\(http)")
_FIRST_FRAME = re.compile(r"^[ \t>]*#0\s", re.M)
_ANY_FRAME = re.compile(r"^[ \t>]*#\d+[ \t].*", re.M)
# Frames of gdb, sanitizers and PHP, and the steps of a Docker build.
_PLAIN_FRAME = re.compile(
    r"^[ \t>]*#\d+[ \t]+(?:0x|/|\{main\}|[A-Z]:\\|\[internal|\[[\w -]*\d+/\d+\]|\d+\.\d+ "
    r"|DONE \d|CACHED$|ERROR: |\S+ \(.*\) at ).*",
    re.M,
)
_COLOUR = re.compile(r"(?:color|colour|background|fill|stroke)[\"']?\s*[:=]\s*[\"']?#\w+", re.I)
_MENTION = re.compile(
    r"""
      (?P<link> (?:https?://|(?<![\w.-])[\w.-]+\.[a-z]{2,}/) [^\s<>|()\[\]"'`]+ )
    | (?: (?<![\w./-]) (?P<repository>[\w.-]+/[\w.-]+) \#
        | (?<![\w/-]) (?: GH- | (?:issue|PR|pull[ ]request) (?:[ ]?\#|[ ]) )
        | (?<![^\W_]|[&<\#]) \# (?!\d{6})  # six digits or eight are a colour
      )
      (?P<number>[1-9]\d{0,8}) (?![^\W_]|[.,-]\d)
    """,
    re.I | re.X,
)
_ID = r"([1-9]\d{0,17})(?![^\W_])"
_NUMBERED = re.compile(rf"(?:issues|pull)/{_ID}")
_JOB = re.compile(rf"(?:actions/runs/\d+/(?:attempts/\d+/)?job|runs)/{_ID}")
_RUN = re.compile(rf"actions/runs/{_ID}(?:/attempts/{_ID})?")
_CHECK_IN_QUERY = re.compile(rf"\bcheck_run_id={_ID}")

_MAX_CHARACTERS = 20_000
_MAX_BODY_CHARACTERS = 8000
_MAX_COMMENT_CHARACTERS = 4000
_MAX_LIST_CHARACTERS = 2500
_MAX_COMMENTS = 30
_MAX_LOGS = 6
_ACTIONS = "GitHub Actions"


@dataclass(frozen=True)
class IssueReference:
    """A reference to an issue or a pull request. Only GitHub knows which of the two it is."""

    number: int
    anchor: str = field(default="", compare=False)
    """The comment that a link points at."""

    def __str__(self) -> str:
        return f"#{self.number}"


@dataclass(frozen=True)
class RunReference:
    """A reference to a run of GitHub Actions, or to one attempt of it."""

    id: int
    attempt: int | None = None

    def __str__(self) -> str:
        return f"run {self.id}" + (f", attempt {self.attempt}" if self.attempt else "")


@dataclass(frozen=True)
class JobReference:
    """A reference to a job of Actions or another app's check. A job has the id of its check."""

    id: int

    def __str__(self) -> str:
        return f"job {self.id}"


Reference = IssueReference | RunReference | JobReference


def references(text: str, name: str, settings: GitHubSettings) -> list[Reference]:
    """Return what a text names or links to in the repository `name`, in order and once each."""
    found: list[Reference | None] = []
    for mention in _mentions(text):
        if mention["link"]:
            found.append(_linked_reference(_address(mention), name, settings))
        elif (mention["repository"] or name).lower() == name.lower():
            found.append(IssueReference(int(mention["number"])))
    return list(dict.fromkeys(filter(None, found)))


def links(text: str, settings: GitHubSettings) -> list[str]:
    """Return the web addresses in a text, with `OWNER/NAME#12` spelled out as one."""
    found = []
    for mention in _mentions(text):
        if mention["repository"]:
            found.append(f"{settings.url}/{mention['repository']}/issues/{mention['number']}")
        elif link := mention["link"]:
            address = _address(mention)
            # Without a scheme it may be the path of a Go package, as in a stack trace.
            if "://" in link or _linked_repository(address, settings):
                found.append(address)
    return found


def repositories_referred_to(text: str, settings: GitHubSettings) -> list[str]:
    """Return each OWNER/NAME of which the text links to an issue, a pull request or a CI run."""
    mentions = (mention for mention in _mentions(text) if mention["link"])
    names = (_linked_repository(_address(mention), settings) for mention in mentions)
    return [*dict.fromkeys(filter(None, names))]


def _mentions(text: str) -> Iterator[re.Match[str]]:
    """Find the links and numbers in a text, outside code fences, stack traces and colours."""
    frames = _ANY_FRAME if _FIRST_FRAME.search(text) else _PLAIN_FRAME
    for noise in (_FENCED, frames, _COLOUR, _LINK_LABEL):
        text = noise.sub("\n", text)
    return _MENTION.finditer(text)


def _address(mention: re.Match[str]) -> str:
    link = mention["link"].rstrip(".,;:!?*_~")
    return link if "://" in link else f"https://{link}"


def _linked_repository(url: str, settings: GitHubSettings) -> str | None:
    """Return OWNER/NAME if a URL leads to an issue, a pull request or a CI run."""
    parts = on_server(url, settings)
    name = "/".join(parts.path.split("/")[1:3]) if parts else ""
    return name if name and _linked_reference(url, name, settings) else None


def _linked_reference(url: str, name: str, settings: GitHubSettings) -> Reference | None:
    parts = on_server(url, settings)
    prefix = f"/{name.lower()}/"
    if not parts or not parts.path.lower().startswith(prefix):
        return None
    path = parts.path[len(prefix) :]
    if job := _JOB.match(path) or _CHECK_IN_QUERY.search(parts.query):
        return JobReference(int(job[1]))
    if run := _RUN.match(path):
        return RunReference(int(run[1]), int(run[2]) if run[2] else None)
    if numbered := _NUMBERED.match(path):
        return IssueReference(int(numbered[1]), parts.fragment)
    return None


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
