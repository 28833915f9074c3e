"""Handles a prompt: reads its options, selects its repository, stores it, and queues its run.

`prepare_prompt` does all the waiting, and `store_prompt` then makes one write. A prompt that
arrives in mid-run takes the same path: its `RunPrompt` job waits in the thread's `RunQueue`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from bot.branches.branch import Branch
from bot.branches.records import AcceptedMessage, SessionTarget
from bot.branches.secrets import check_before_masking
from bot.branches.settings import why_not_readable
from bot.chat.access import default_repo, pick_repo, target_in, usable_repos
from bot.chat.job_records import RunPrompt
from bot.chat.prompt_context import (
    PromptContext,
    collect_context,
    quote_references,
    referring_texts,
)
from bot.chat.request import Request
from bot.forge.references import links
from bot.forge.settings import leads_into
from bot.git_urls import pull_ref
from bot.problem import Problem
from bot.render.page import Button
from bot.render.phrases import list_names

_OPTION = re.compile(
    r"\s*(repo|branch|model|pr(?=:(?:[#!]?\d+,*(?!\S)|http))):(?!,)(\S+)\s*", re.IGNORECASE
)
_PULL = re.compile(
    r"[#!]?(?P<number>[0-9]{1,9})"
    r"|(?P<repo>https?://\S+?)/(?:pulls?|(?:-/)?merge_requests)/(?P<linked>[0-9]{1,9})(?:[/?#]\S*)?"
)
_MOST_BUTTONS = 5
_LONGEST_LABEL = 70  # characters
_GREETING = (
    "Hi! Tell me what to do in the code, such as `fix the failing test in tests/test_auth.py`. "
    "I work in this thread's own clone. `!help` shows more."
)


@dataclass(frozen=True)
class PromptOptions:
    """The `repo:NAME`, `branch:REF`, `pr:NUMBER` and `model:NAME` that start a first prompt."""

    repo: str | None = None
    branch: str | None = None
    """The ref to start from. For a pull request, this is the ref of its head."""
    model: str | None = None
    pull_of: str | None = None
    """The address of the repository, if a pull request was given by its link."""
    others: tuple[str, ...] = ()
    """Each `repo:NAME` after the first. The thread only reads those."""


@dataclass(frozen=True)
class RepoQuestion:
    """The reason why a prompt has no repository to run on, in words for its author."""

    text: str
    likely: tuple[str, ...] = ()
    """The repositories to offer first, because only a few get a button."""
    is_about_others: bool = False
    """Whether several were named, so that no single name or button answers it."""


@dataclass(frozen=True)
class Prompt:
    """A prompt that is ready to be stored."""

    context: PromptContext
    options: PromptOptions
    question: RepoQuestion | None
    """What must be answered before the prompt can run."""

    @property
    def has_task(self) -> bool:
        return bool(self.context.said.text.strip() or self.context.said.files)

    @property
    def needs_asking(self) -> bool:
        """Whether to ask the question. A mention with no task and no option gets a greeting."""
        return bool(self.question) and (self.has_task or self.options != PromptOptions())


async def handle_prompt(request: Request, text: str, *, queued: bool = False) -> None:
    """Handle a prompt in the thread that it was written in, or else in a new one.

    A `queued` prompt waits for a run of its own, and does not steer the run in progress.
    """
    require_queue_room(request, text)
    thread = request.thread
    options, task = split_options_for(thread.branch, text) if thread else split_options(text)
    await submit_prompt(request, options, task, queued=queued)


async def submit_prompt(
    request: Request,
    options: PromptOptions,
    task: str,
    *,
    preface: AcceptedMessage | None = None,
    queued: bool = False,
) -> None:
    """Like `handle_prompt`, once the options are read. `preface` is further background."""
    event, thread = request.event, request.thread
    request.require_budget()
    branch = request.branch()
    prompt = await prepare_prompt(request, branch, options, task)
    if preface:
        prompt.context.background.append(preface)
    if not (prompt.has_task or prompt.needs_asking):
        prompt.context.notes.insert(0, _GREETING)
    title = branch.title
    with request.transaction():
        if thread:
            thread.add_participant(event.author, addressed=True)
            if echo := request.echo():
                request.reply(echo)
        store_prompt(request, branch, prompt, queued=queued)
    if thread and branch.title != title:
        request.tasks.spawn(event, partial(request.sender.rename, thread.place, branch.title))


async def prepare_prompt(
    request: Request, branch: Branch, options: PromptOptions, task: str
) -> Prompt:
    """Collect a prompt's context, select its repository, and quote what it names on the forge."""
    context, before = await collect_context(request, branch, task), branch.target
    if question := _select_repo(request, branch, options, context):
        return Prompt(context, options, question)
    is_new_target = (branch.target.repo, branch.target.ref) != (before.repo, before.ref)
    await quote_references(request.forges, branch, context, is_new_target=is_new_target)
    texts = (said.text for said in (*context.discussion, *context.background, context.said))
    await check_before_masking(branch, "\n".join(texts))
    return Prompt(context, options, None)


def store_prompt(request: Request, branch: Branch, prompt: Prompt, *, queued: bool = False) -> None:
    """Record a prompt, and queue its notes and its run. Call this inside a transaction."""
    branch.use_model(prompt.options.model)
    background = prompt.context.accept_background(branch)
    entry = branch.accept(prompt.context.said) if prompt.has_task else None
    lines, buttons = [*prompt.context.notes], list[Button]()
    if prompt.question and prompt.needs_asking:
        line = prompt.question.text + (" Your prompt is kept." if entry else "")
        if not branch.base:
            choices, buttons = _repo_choices(request, prompt.question)
            line += f" {choices}"
        lines.append(line)
    if lines:
        request.jobs.post_message(branch, request.event, "\n".join(lines), *buttons)
    if entry and not prompt.question:
        run = RunPrompt(prompt=entry, queued=queued, background=background)
        request.jobs.enqueue(branch, request.event, run)


# Limits


def require_size(request: Request, text: str) -> None:
    """Raise a `Problem` if a text is too long for a prompt."""
    limits = request.limits
    if (size := len(text.encode(errors="replace")) / 1024) > limits.prompt_kb:
        raise Problem(
            f"That is {size:,.0f} KB, and a prompt may have {limits.prompt_kb:,g}. "
            "Attach the long part as a file."
        )


def require_queue_room(request: Request, text: str) -> None:
    """Raise a `Problem` if a text is too long, or if too many messages wait in the thread."""
    require_size(request, text)
    limits = request.limits
    if request.thread and request.thread.queue.count_waiting() >= limits.waiting_messages:
        raise Problem(
            f"{limits.waiting_messages} messages are waiting here, which is the limit. "
            "Send that again once I have got to them, or `!stop` me first."
        )


# Options


def split_options(text: str) -> tuple[PromptOptions, str]:
    """Return the options at the start of a text, and the rest of the text."""
    given: dict[str, str] = {}
    repos: list[str] = []
    position = 0
    while match := _OPTION.match(text, position):
        name, value = match[1].lower(), match[2].rstrip(",")
        if name == "pr" or (name == "branch" and value.startswith(("#", "http"))):
            name, pull = "branch", _PULL.fullmatch(value)
            value = pull_ref(int(pull["number"] or pull["linked"])) if pull else value
            given |= {"pull_of": pull["repo"]} if pull and pull["repo"] else {}
        if name == "repo":
            repos.append(value)
        given[name] = repos[0] if name == "repo" else value
        position = match.end()
    return PromptOptions(**given, others=tuple(repos[1:])), text[position:]


def split_options_for(branch: Branch, text: str) -> tuple[PromptOptions, str]:
    """Like `split_options`, but options count only until a model has replied on the branch.

    If the text is only options and the branch has a prompt already, the text stays as the task, so
    that a run starts and retries that prompt.
    """
    if branch.has_model_reply:
        return PromptOptions(), text
    options, task = split_options(text)
    retries_kept_prompt = not task.strip() and options != PromptOptions() and branch.was_prompted
    return options, text if retries_kept_prompt else task


# Selecting the repository


def _select_repo(
    request: Request, branch: Branch, options: PromptOptions, context: PromptContext
) -> RepoQuestion | None:
    """Record the repository and the ref of a prompt, or return what must be cleared up first."""
    target = branch.target
    if branch.base:
        is_same = options.repo in (None, target.repo) and options.branch in (None, target.ref)
        if is_same and {*options.others} <= {each.name for each in branch.other_repos}:
            return None
        return RepoQuestion(
            f"This thread already has its clone of `{target.repo}`. "
            "Start a new thread for another repository or branch, or reply to go on here."
        )
    named = options.repo
    if options.pull_of and (named := _repo_of_pull(request, options.pull_of, named)) is None:
        return RepoQuestion(f"That pull request is in {options.pull_of}, which is not set up here.")
    inferred = not named and (target.inferred or not target.repo)
    # A prompt that is under way keeps its repository, though the clone may not be there yet.
    follows_links = inferred and not (target.repo and branch.was_prompted)
    linked = _linked_repos(request, branch, context) if follows_links else []
    if len(linked) > 1:
        text = f"The links lead to {list_names(linked)}. {which_repo(None)}"
        repo, question = None, RepoQuestion(text, tuple(linked))
    else:
        named = named or next(iter(linked), None)
        wanted, repo = pick_repo(request.repos, request.event, target, named)
        question = RepoQuestion(which_repo(wanted))
    try:
        others = pick_others(request, target, options, repo)
    except Problem as problem:
        repo, others, question = None, (), RepoQuestion(str(problem), is_about_others=True)
    selected = target_in(request.event, repo, others).model_copy(
        update={"ref": options.branch or target.ref, "unsure": repo is None, "inferred": inferred}
    )
    if selected != target:
        branch.record(selected)
    return question if repo is None else None


def pick_others(
    request: Request, target: SessionTarget, options: PromptOptions, own: str | None
) -> tuple[str, ...]:
    """Return the repositories that were named to be read, or raise a `Problem` if one cannot be."""
    if not options.others:  # an answer to "Which repository?" keeps those that the prompt named
        kept = target.others if target.unsure or not options.repo else ()
        return tuple(name for name in kept if name != own)
    others: list[str] = []
    # The first name is another repository too if `pr:LINK` has chosen the one to work in.
    for named in (options.repo, *options.others) if own else options.others:
        _, name = pick_repo(request.repos, request.event, target, named)
        if name is None:
            raise Problem(which_repo(named))
        if name not in (own, *others):
            others.append(name)
    if why := why_not_readable(others):
        raise Problem(f"{why}.")
    return tuple(others)


def which_repo(unknown: str | None) -> str:
    """Return the sentence that asks for a repository, or says that the named one is unknown."""
    return f"There is no repository `{unknown}` here." if unknown else "Which repository?"


def _repo_choices(request: Request, question: RepoQuestion) -> tuple[str, list[Button]]:
    """Return the sentence and the buttons that offer the repositories, the likeliest first."""
    names = usable_repos(request.repos, request.event)
    names.sort(key=lambda name: name not in question.likely)
    replies = ", ".join(f"`repo:{name}`" for name in names)
    if question.is_about_others:
        return f"Reply with all that you mean, the one to work in first, out of {replies}.", []
    buttons = [Button(name, f"repo:{name}") for name in names if len(name) <= _LONGEST_LABEL]
    return f"Reply with one of {replies}.", buttons[:_MOST_BUTTONS]


def _repo_of_pull(request: Request, address: str, named: str | None) -> str | None:
    """Return the usable repository that `pr:LINK` leads into, even if the channel's is another."""
    names = _repos_at(request, [address])
    preferred = (named, default_repo(request.repos, request.event))
    return next((name for name in (*preferred, *names) if name in names), None)


def _linked_repos(request: Request, branch: Branch, context: PromptContext) -> list[str]:
    """Return the usable repositories that the prompt links into, or else its background does."""
    repos, forges = request.repos, request.forges.tables
    default = None if branch.target.unsure else default_repo(repos, request.event)

    def linked_in(said: Iterable[AcceptedMessage]) -> list[str]:
        addresses = [link for text in referring_texts(said) for link in links(text, forges)]
        return _repos_at(request, addresses)

    if names := linked_in([context.said]):
        # Several names in the settings may share an address, as the parts of a monorepo do.
        urls = [repos[name].url for name in names]
        is_ambiguous = len({request.forges.repository(url) or url for url in urls}) > 1
    else:
        names = linked_in([*context.discussion, *context.background, *branch.pending.values()])
        is_ambiguous = False  # a discussion wanders, so the channel's own repository wins
    return [default] if default and default in names and not is_ambiguous else names


def _repos_at(request: Request, addresses: list[str]) -> list[str]:
    """Return the usable repositories that any of the web addresses leads into."""
    repos = request.repos
    return [
        name
        for name in usable_repos(repos, request.event)
        if any(leads_into(address, repos[name].url) for address in addresses)
    ]
