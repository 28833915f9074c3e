"""Finds the links in a text, and the issues, pull requests and CI runs that it names.

An issue, a pull request or a CI run as passages of a bounded size.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from bot.forge.github import payloads, pulls
from bot.forge.github import pulls as remarks
from bot.forge.github.checks import NO_JOBS, Checks, Failure, of_check, of_job, run_path
from bot.forge.github.client import Endpoints, Forbidden, Missing
from bot.forge.github.payloads import last_lines, shortened, visible
from bot.forge.github.pulls import Remark
from bot.forge.github.settings import GitHubSettings, on_server
from bot.forge.items import Passage


@dataclass(frozen=True)
class Numbered:
    """An issue or a pull request. Only GitHub knows which."""

    number: int
    anchor: str = field(default="", compare=False)
    """The comment that a link points at."""

    def __str__(self) -> str:
        return f"#{self.number}"


@dataclass(frozen=True)
class Run:
    id: int
    attempt: int | None = None

    def __str__(self) -> str:
        return f"run {self.id}" + (f", attempt {self.attempt}" if self.attempt else "")


@dataclass(frozen=True)
class Job:
    """A job of Actions or another app's check. A job has the id of its check."""

    id: int

    def __str__(self) -> str:
        return f"job {self.id}"


Reference = Numbered | Run | Job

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


def references(text: str, name: str, settings: GitHubSettings) -> list[Reference]:
    found: list[Reference | None] = []
    for mention in _mentions(text):
        if mention["link"]:
            found.append(_linked(_address(mention), name, settings))
        elif (mention["repository"] or name).lower() == name.lower():
            found.append(Numbered(int(mention["number"])))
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
    frames = _ANY_FRAME if _FIRST_FRAME.search(text) else _PLAIN_FRAME
    for noise in (_FENCED, frames, _COLOUR, _LINK_LABEL):
        text = noise.sub("\n", text)
    return _MENTION.finditer(text)


def _address(mention: re.Match[str]) -> str:
    link = mention["link"].rstrip(".,;:!?*_~")
    return link if "://" in link else f"https://{link}"


def _linked_repository(url: str, settings: GitHubSettings) -> str | None:
    parts = on_server(url, settings)
    name = "/".join(parts.path.split("/")[1:3]) if parts else ""
    return name if name and _linked(url, name, settings) else None


def _linked(url: str, name: str, settings: GitHubSettings) -> Reference | None:
    parts = on_server(url, settings)
    prefix = f"/{name.lower()}/"
    if not parts or not parts.path.lower().startswith(prefix):
        return None
    path = parts.path[len(prefix) :]
    if job := _JOB.match(path) or _CHECK_IN_QUERY.search(parts.query):
        return Job(int(job[1]))
    if run := _RUN.match(path):
        return Run(int(run[1]), int(run[2]) if run[2] else None)
    if numbered := _NUMBERED.match(path):
        return Numbered(int(numbered[1]), parts.fragment)
    return None


MAX_CHARACTERS = 20_000
_BODY = 8000
_REMARK = 4000
_LIST = 2500
_MAX_REMARKS = 30
_MAX_LOGS = 6
_CI = "GitHub Actions"


class Quotes:
    def __init__(self, endpoints: Endpoints, checks: Checks) -> None:
        self._endpoints = endpoints
        self._checks = checks

    async def quote(self, reference: Reference) -> list[Passage]:
        match reference:
            case Numbered():
                return await self._numbered(reference)
            case Run():
                return await self._run(reference)
            case Job():
                return [await self._job(reference)]

    async def _numbered(self, reference: Numbered) -> list[Passage]:
        number = reference.number
        try:
            issue = await self._endpoints.get(payloads.Issue, f"issues/{number}", str(reference))
        except Forbidden as denial:  # a token may read pull requests and no issues
            try:
                return await self._pull(reference)
            except Missing:
                raise denial from None
        if issue.pull_request:
            return await self._pull(reference)
        state = f"{issue.state} ({issue.state_reason})" if issue.state_reason else issue.state
        opening = _opening(f"issue {reference}", issue, [f"State: {state}"])
        return _discussion(opening, await remarks.comments(self._endpoints, issue), reference)

    async def _pull(self, reference: Numbered) -> list[Passage]:
        found = await pulls.read(self._endpoints, reference.number)
        pull, path = pulls.plain(found), f"pulls/{reference.number}/files"
        files = await self._endpoints.pages(payloads.File, path, f"the files of {reference}")
        changes = [f"{f.filename} ({f.status}, +{f.additions} -{f.deletions})" for f in files]
        failed = list(map(_named, await self._checks.failures(found.head.sha)))
        facts = [
            f"State: {pull.state}{' (draft)' if pull.draft else ''}",
            f"Branches: {pull.head}{' (of a fork)' if pull.from_fork else ''} into {pull.base}",
            _listed(f"Changed files ({found.changed_files})", changes),
            _listed("Failed checks", failed),
            *(trouble.text for trouble in self._checks.troubles()),
        ]
        said = await remarks.comments(self._endpoints, found)
        said += await remarks.reviews(self._endpoints, reference.number)
        return _discussion(_opening(f"pull request {reference}", found, facts), said, reference)

    async def _run(self, reference: Run) -> list[Passage]:
        path = run_path(reference.id, reference.attempt)
        run = await self._endpoints.get(payloads.Run, path, str(reference))
        jobs = await self._checks.jobs(run.id, reference.attempt)
        failed = await self._checks.of_jobs(jobs)
        facts = [
            _outcome(run),
            f"Branch: {run.head_branch}",
            _listed("Failed jobs", list(map(_named, failed))),
            NO_JOBS if run.failed and not jobs else "",
        ]
        text, author = "\n".join(filter(None, facts)), run.actor.login if run.actor else _CI
        passages = [Passage(f"CI {reference}", author, run.created_at, text)]
        by_id = {job.id: job for job in jobs}
        for failure in failed[:_MAX_LOGS]:
            share = (MAX_CHARACTERS - len(text)) // min(len(failed), _MAX_LOGS)
            passages.append(await self._logged(by_id[failure.job or 0], failure, share))
        return passages

    async def _job(self, reference: Job) -> Passage:
        get, what = self._endpoints.get, str(reference)
        try:
            job = await get(payloads.Job, f"actions/jobs/{reference.id}", what)
        except (Missing, Forbidden) as problem:
            try:
                check = await get(payloads.CheckRun, f"check-runs/{reference.id}", what)
            except (Missing, Forbidden):
                raise problem from None
            passage = await self._logged(check, of_check(check), MAX_CHARACTERS)
            return replace(passage, author=check.app.slug if check.app else "ghost")
        [failure] = await self._checks.of_jobs([job]) or [of_job(job)]
        return await self._logged(job, failure, MAX_CHARACTERS)

    async def _logged(self, job: payloads.Job, failure: Failure, limit: int) -> Passage:
        heading = f"{_outcome(job)}\n\n"
        log = last_lines(await self._checks.log(failure), limit - len(heading))
        return Passage(f"CI job {job.id}", _CI, job.started_at or datetime.now(UTC), heading + log)


def _outcome(outcome: payloads.Outcome) -> str:
    return f"Name: {outcome.name[:200]}\nResult: {outcome.result}\nCommit: {outcome.head_sha}"


def _named(failure: Failure) -> str:
    return failure.name if failure.how == "failed" else f"{failure.name} ({failure.how})"


def _listed(heading: str, items: list[str]) -> str:
    return shortened(f"{heading}: {', '.join(items)}", _LIST) if items else ""


def _opening(about: str, topic: payloads.Topic, facts: list[str]) -> Passage:
    labels = [label if isinstance(label, str) else label.name for label in topic.labels]
    heading = "\n".join(filter(None, [f"Title: {topic.title}", *facts, _listed("Labels", labels)]))
    text = f"{heading}\n\n{shortened(visible(topic.body), _BODY)}"
    return Passage(about, topic.user.login, topic.created_at, text.strip())


def _discussion(opening: Passage, said: list[Remark], reference: Numbered) -> list[Passage]:
    """The remark that was linked to, and as many of the latest as fit."""

    def is_linked(remark: Remark) -> bool:
        return any(url.endswith(f"#{reference.anchor}") for url in (remark.url, *remark.parts))

    said = sorted(said, key=lambda remark: remark.time)
    room, kept = MAX_CHARACTERS - len(opening.text), {}
    for remark in sorted(said, key=is_linked)[::-1][:_MAX_REMARKS]:
        verdict = (remark.verdict or "").lower().replace("_", " ")
        kind = f"review ({verdict}) of" if verdict else "comment on"
        text = shortened(remark.text, _REMARK)
        if (room := room - len(text)) < 0:
            break
        about = f"{kind} {opening.about}"
        by_bystander = remark.author.login != opening.author and not is_linked(remark)
        kept[remark.key] = Passage(about, remark.author.login, remark.time, text, by_bystander)
    if left_out := len(said) - len(kept):
        opening = replace(opening, text=f"{opening.text}\n\n[Comments left out: {left_out}]")
    return [opening, *(kept[remark.key] for remark in said if remark.key in kept)]
