"""`repo:NAME`, `branch:REF`, `pr:NUMBER` and `model:NAME` at the start of a first prompt.

Which repository and ref a first prompt is to run on, and the question if that is unclear.

Takes a prompt in: settles what it is to run on, gathers its background, and stores it.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from bot.branches.branch import Branch
from bot.branches.records import Accepted, Target
from bot.branches.secrets import check_before_masking
from bot.chat.access import default_repo, pick_repo, usable_repos
from bot.chat.job_records import RunPrompt
from bot.chat.prompt_context import PromptContext, collect_context, look_up, pointing_texts
from bot.chat.request import Request
from bot.forge.github.references import links
from bot.forge.github.settings import leads_into
from bot.git_urls import pull_ref
from bot.problem import Problem
from bot.render.page import Button
from bot.render.phrases import list_names

_OPTION = re.compile(
    r"\s*(repo|branch|model|pr(?=:(?:#?\d+,*(?!\S)|http))):(?!,)(\S+)\s*", re.IGNORECASE
)
_PULL = re.compile(
    r"#?(?P<number>[0-9]{1,9})|(?P<repo>https?://\S+)/pull/(?P<linked>[0-9]{1,9})(?:[/?#]\S*)?"
)


@dataclass(frozen=True)
class Options:
    repo: str | None = None
    branch: str | None = None
    """A pull request is given as the ref of its head."""
    model: str | None = None
    pull_of: str | None = None
    """The address of the repository, if a pull request was given by its link."""


def split_options(text: str) -> tuple[Options, str]:
    given: dict[str, str] = {}
    position = 0
    while match := _OPTION.match(text, position):
        name, value = match[1].lower(), match[2].rstrip(",")
        if name == "pr" or (name == "branch" and value.startswith(("#", "http"))):
            name, pull = "branch", _PULL.fullmatch(value)
            value = pull_ref(int(pull["number"] or pull["linked"])) if pull else value
            given |= {"pull_of": pull["repo"]} if pull and pull["repo"] else {}
        given[name] = value
        position = match.end()
    return Options(**given), text[position:]


_MOST_BUTTONS = 5
_LONGEST_LABEL = 70  # characters


def select_repo(request: Request, branch: Branch, options: Options, context: PromptContext) -> None:
    """Record the repository and the ref, or raise what stands in the way."""
    repos, target = request.repos, branch.target
    if branch.base:
        if options.repo not in (None, target.repo) or options.branch not in (None, target.ref):
            raise Problem(
                f"This thread already has its clone of `{target.repo}`. "
                "Start a new thread for another repository or branch, or reply to go on here."
            )
        return
    named = _repo_of_pull(request, options) if options.pull_of else options.repo
    inferred = not named and (target.inferred or not target.repo)
    # A prompt that is under way keeps its repository, though the clone may not be there yet.
    is_open = inferred and not (target.repo and branch.prompted)
    linked = _linked_repos(request, branch, context) if is_open else []
    if len(linked) > 1:
        repo, question = None, f"The links lead to {list_names(linked)}. {which_repo(None)}"
    else:
        wanted, repo = pick_repo(repos, request.event, target, named or next(iter(linked), None))
        question = which_repo(wanted)
    ref = options.branch or target.ref
    aimed = Target(repo=repo, ref=ref, unsure=repo is None, inferred=inferred)
    if aimed != target:
        branch.record(aimed)
    if repo is None:
        raise Problem(question)


def which_repo(unknown: str | None) -> str:
    return f"There is no repository `{unknown}` here." if unknown else "Which repository?"


def with_choices(request: Request, branch: Branch, question: str) -> tuple[str, list[Button]]:
    """A question with the ways to answer it, unless the thread already has its clone."""
    if branch.base:
        return question, []
    names = usable_repos(request.repos, request.event)
    names.sort(key=lambda name: f"`{name}`" not in question)  # those that it names get a button
    replies = ", ".join(f"`repo:{name}`" for name in names)
    buttons = [Button(name, f"repo:{name}") for name in names if len(name) <= _LONGEST_LABEL]
    return f"{question} Reply with one of {replies}.", buttons[:_MOST_BUTTONS]


def _repo_of_pull(request: Request, options: Options) -> str:
    """Return the repository of `pr:LINK`, whatever the channel's is."""
    if not (names := _repos_at(request, [options.pull_of or ""])):
        raise Problem(f"That pull request is in {options.pull_of}, which is not set up here.")
    preferred = (options.repo, default_repo(request.repos, request.event))
    return next((name for name in preferred if name and name in names), names[0])


def _linked_repos(request: Request, branch: Branch, context: PromptContext) -> list[str]:
    """Return the usable repositories that the prompt links into, or else its background does."""
    repos, settings = request.repos, request.github.settings
    default = None if branch.target.unsure else default_repo(repos, request.event)

    def linked_in(said: Iterable[Accepted]) -> list[str]:
        addresses = [link for text in pointing_texts(said) for link in links(text, settings)]
        return _repos_at(request, addresses)

    if names := linked_in([context.said]):
        # Several tables may have one address, as for the parts of a monorepo.
        are_rivals = (
            len({request.github.repository(repos[n].url) or repos[n].url for n in names}) > 1
        )
    else:
        names = linked_in([*context.discussion, *context.background, *branch.pending.values()])
        are_rivals = False  # a discussion wanders, so the channel's own repository settles it
    return [default] if default and default in names and not are_rivals else names


def _repos_at(request: Request, addresses: list[str]) -> list[str]:
    """Return the usable repositories that any of the web addresses leads into."""
    repos = request.repos
    return [
        name
        for name in usable_repos(repos, request.event)
        if any(leads_into(address, repos[name].url) for address in addresses)
    ]


_GREETING = (
    "Hi! Tell me what to do in the code, such as `fix the failing test in tests/test_auth.py`. "
    "I work in this thread's own clone. `!help` shows more."
)


@dataclass(frozen=True)
class Prompt:
    context: PromptContext
    options: Options
    question: str | None
    """What must be settled before it can run."""

    @property
    def has_task(self) -> bool:
        return bool(self.context.said.text.strip() or self.context.said.files)

    @property
    def needs_asking(self) -> bool:
        """A bare mention does not, whatever is unsettled."""
        return bool(self.question) and (self.has_task or self.options != Options())


async def handle_prompt(request: Request, text: str, *, queued: bool = False) -> None:
    """In the thread that it was said in, or else in a new one."""
    require_room(request, text)
    options, task = split(request.thread.branch, text) if request.thread else split_options(text)
    await submit(request, options, task, queued=queued)


async def submit(
    request: Request,
    options: Options,
    task: str,
    *,
    preface: Accepted | None = None,
    queued: bool = False,
) -> None:
    event, here = request.event, request.thread
    request.require_budget()
    branch = request.branch()
    prompt = await gather(request, branch, options, task)
    if preface:
        prompt.context.background.append(preface)
    if not (prompt.has_task or prompt.needs_asking):
        prompt.context.notes.insert(0, _GREETING)
    title = branch.title
    with request.transaction():
        if here:
            here.add_participant(event.author, addressed=True)
        if here and (echo := request.echo()):
            request.reply(echo)
        store(request, branch, prompt, queued=queued)
    if here and branch.title != title:
        request.tasks.spawn(event, partial(request.sender.rename, here.place, branch.title))


def split(branch: Branch, text: str) -> tuple[Options, str]:
    """Options count only until a model has replied on the branch."""
    if branch.under_way:
        return Options(), text
    options, task = split_options(text)
    retries_kept_prompt = not task.strip() and options != Options() and branch.prompted
    return options, text if retries_kept_prompt else task


async def gather(request: Request, branch: Branch, options: Options, task: str) -> Prompt:
    """All the waiting is done here, so that `store` can be one write."""
    context, before = await collect_context(request, branch, task), branch.target
    try:
        select_repo(request, branch, options, context)
    except Problem as problem:
        return Prompt(context, options, str(problem))
    newly_aimed = (branch.target.repo, branch.target.ref) != (before.repo, before.ref)
    await look_up(request.github, branch, context, newly_aimed=newly_aimed)
    texts = (said.text for said in (*context.discussion, *context.background, context.said))
    await check_before_masking(branch, "\n".join(texts))
    return Prompt(context, options, None)


def store(request: Request, branch: Branch, prompt: Prompt, *, queued: bool = False) -> None:
    """Record it, and owe the thread its notes and its run."""
    branch.use_model(prompt.options.model)
    background = prompt.context.accept_background(branch)
    entry = branch.accept(prompt.context.said) if prompt.has_task else None
    lines, buttons = [*prompt.context.notes], list[Button]()
    if prompt.needs_asking:
        kept = " Your prompt is kept." if entry else ""
        question, buttons = with_choices(request, branch, f"{prompt.question}{kept}")
        lines.append(question)
    if lines:
        request.jobs.post_message(branch, request.event, "\n".join(lines), *buttons)
    if entry and not prompt.question:
        request.jobs.enqueue(
            branch, request.event, RunPrompt(prompt=entry, queued=queued, background=background)
        )


def require_size(request: Request, text: str) -> None:
    limits = request.limits
    if (size := len(text.encode(errors="replace")) / 1024) > limits.prompt_kb:
        raise Problem(
            f"That is {size:,.0f} KB, and a prompt may have {limits.prompt_kb:,g}. "
            "Attach the long part as a file."
        )


def require_room(request: Request, text: str) -> None:
    require_size(request, text)
    limits = request.limits
    if request.thread and request.thread.queue.count_waiting() >= limits.waiting_messages:
        raise Problem(
            f"{limits.waiting_messages} messages are waiting here, which is the limit. "
            "Send that again once I have got to them, or `!stop` me first."
        )
