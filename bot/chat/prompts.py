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
from bot.chat.context import ChatContext
from bot.chat.events import SlashCommandEvent, UserEvent
from bot.chat.job_records import RunPrompt
from bot.chat.prompt_context import PromptContext, collect_context, look_up, pointing_texts
from bot.chat.request import Request
from bot.forge.github.references import links
from bot.forge.github.settings import leads_into
from bot.problem import Problem
from bot.render.page import Button
from bot.render.phrases import naming
from bot.workspace.git.refs import pull_ref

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


def select_repo(
    desk: ChatContext, branch: Branch, act: UserEvent, options: Options, heard: PromptContext
) -> None:
    """Record the repository and the ref, or raise what stands in the way."""
    repos, target = desk.services.repos, branch.target
    if branch.base:
        if options.repo not in (None, target.repo) or options.branch not in (None, target.ref):
            raise Problem(
                f"This thread already has its clone of `{target.repo}`. "
                "Start a new thread for another repository or branch, or reply to go on here."
            )
        return
    named = _repo_of_pull(desk, act, options) if options.pull_of else options.repo
    inferred = not named and (target.inferred or not target.repo)
    # A prompt that is under way keeps its repository, though the clone may not be there yet.
    is_open = inferred and not (target.repo and branch.prompted)
    linked = _linked_repos(desk, branch, act, heard) if is_open else []
    if len(linked) > 1:
        repo, question = None, f"The links lead to {naming(linked)}. {which_repo(None)}"
    else:
        wanted, repo = pick_repo(repos, act, target, named or next(iter(linked), None))
        question = which_repo(wanted)
    ref = options.branch or target.ref
    aimed = Target(repo=repo, ref=ref, unsure=repo is None, inferred=inferred)
    if aimed != target:
        branch.record(aimed)
    if repo is None:
        raise Problem(question)


def which_repo(unknown: str | None) -> str:
    return f"There is no repository `{unknown}` here." if unknown else "Which repository?"


def with_choices(
    desk: ChatContext, branch: Branch, act: UserEvent, question: str
) -> tuple[str, list[Button]]:
    """A question with the ways to answer it, unless the thread already has its clone."""
    if branch.base:
        return question, []
    names = usable_repos(desk.services.repos, act)
    names.sort(key=lambda name: f"`{name}`" not in question)  # those that it names get a button
    replies = ", ".join(f"`repo:{name}`" for name in names)
    buttons = [Button(name, f"repo:{name}") for name in names if len(name) <= _LONGEST_LABEL]
    return f"{question} Reply with one of {replies}.", buttons[:_MOST_BUTTONS]


def _repo_of_pull(desk: ChatContext, act: UserEvent, options: Options) -> str:
    """Return the repository of `pr:LINK`, whatever the channel's is."""
    if not (names := _repos_at(desk, act, [options.pull_of or ""])):
        raise Problem(f"That pull request is in {options.pull_of}, which is not set up here.")
    preferred = (options.repo, default_repo(desk.services.repos, act))
    return next((name for name in preferred if name and name in names), names[0])


def _linked_repos(
    desk: ChatContext, branch: Branch, act: UserEvent, heard: PromptContext
) -> list[str]:
    """Return the usable repositories that the prompt links into, or else its background does."""
    repos, settings = desk.services.repos, desk.github.settings
    default = None if branch.target.unsure else default_repo(repos, act)

    def linked_in(said: Iterable[Accepted]) -> list[str]:
        addresses = [link for text in pointing_texts(said) for link in links(text, settings)]
        return _repos_at(desk, act, addresses)

    if names := linked_in([heard.said]):
        # Several tables may have one address, as for the parts of a monorepo.
        are_rivals = len({desk.github.repository(repos[n].url) or repos[n].url for n in names}) > 1
    else:
        names = linked_in([*heard.discussion, *heard.background, *branch.pending.values()])
        are_rivals = False  # a discussion wanders, so the channel's own repository settles it
    return [default] if default and default in names and not are_rivals else names


def _repos_at(desk: ChatContext, act: UserEvent, addresses: list[str]) -> list[str]:
    """Return the usable repositories that any of the web addresses leads into."""
    repos = desk.services.repos
    return [
        name
        for name in usable_repos(repos, act)
        if any(leads_into(address, repos[name].url) for address in addresses)
    ]


_GREETING = (
    "Hi! Tell me what to do in the code, such as `fix the failing test in tests/test_auth.py`. "
    "I work in this thread's own clone. `!help` shows more."
)


@dataclass(frozen=True)
class Prompt:
    heard: PromptContext
    options: Options
    question: str | None
    """What must be settled before it can run."""

    @property
    def has_task(self) -> bool:
        return bool(self.heard.said.text.strip() or self.heard.said.files)

    @property
    def needs_asking(self) -> bool:
        """A bare mention does not, whatever is unsettled."""
        return bool(self.question) and (self.has_task or self.options != Options())


async def take(request: Request, text: str, *, queued: bool = False) -> None:
    """In the thread that it was said in, or else in a new one."""
    require_room(request, text)
    options, task = split(request.here.branch, text) if request.here else split_options(text)
    await submit(request, options, task, queued=queued)


async def submit(
    request: Request,
    options: Options,
    task: str,
    *,
    preface: Accepted | None = None,
    queued: bool = False,
) -> None:
    desk, act, here = request.desk, request.act, request.here
    desk.require_budget(act)
    branch = request.branch()
    prompt = await gather(desk, branch, act, options, task)
    if preface:
        prompt.heard.background.append(preface)
    if not (prompt.has_task or prompt.needs_asking):
        prompt.heard.notes.insert(0, _GREETING)
    title = branch.title
    with request.concluding():
        if here:
            here.meet(act.author, addressed=True)
        if here and isinstance(act, SlashCommandEvent):
            request.reply(desk.quote(act))
        store(desk, branch, act, prompt, queued=queued)
    if here and branch.title != title:
        desk.later(act, partial(desk.outbox.rename, here.place, branch.title))


def split(branch: Branch, text: str) -> tuple[Options, str]:
    """Options count only until a model has replied on the branch."""
    if branch.under_way:
        return Options(), text
    options, task = split_options(text)
    retries_kept_prompt = not task.strip() and options != Options() and branch.prompted
    return options, text if retries_kept_prompt else task


async def gather(
    desk: ChatContext, branch: Branch, act: UserEvent, options: Options, task: str
) -> Prompt:
    """All the waiting is done here, so that `store` can be one write."""
    heard, before = await collect_context(desk, branch, act, task), branch.target
    try:
        select_repo(desk, branch, act, options, heard)
    except Problem as problem:
        return Prompt(heard, options, str(problem))
    newly_aimed = (branch.target.repo, branch.target.ref) != (before.repo, before.ref)
    await look_up(desk, branch, heard, newly_aimed=newly_aimed)
    texts = (said.text for said in (*heard.discussion, *heard.background, heard.said))
    await check_before_masking(branch, "\n".join(texts))
    return Prompt(heard, options, None)


def store(
    desk: ChatContext, branch: Branch, act: UserEvent, prompt: Prompt, *, queued: bool = False
) -> None:
    """Record it, and owe the thread its notes and its run."""
    branch.use_model(prompt.options.model)
    background = prompt.heard.accept_background(branch)
    entry = branch.accept(prompt.heard.said) if prompt.has_task else None
    lines, buttons = [*prompt.heard.notes], list[Button]()
    if prompt.needs_asking:
        kept = " Your prompt is kept." if entry else ""
        question, buttons = with_choices(desk, branch, act, f"{prompt.question}{kept}")
        lines.append(question)
    if lines:
        desk.tell(branch, act, "\n".join(lines), *buttons)
    if entry and not prompt.question:
        desk.duties.owe(branch, act, RunPrompt(prompt=entry, queued=queued, background=background))


def require_size(request: Request, text: str) -> None:
    limits = request.desk.services.limits
    if (size := len(text.encode(errors="replace")) / 1024) > limits.prompt_kb:
        raise Problem(
            f"That is {size:,.0f} KB, and a prompt may have {limits.prompt_kb:,g}. "
            "Attach the long part as a file."
        )


def require_room(request: Request, text: str) -> None:
    require_size(request, text)
    limits = request.desk.services.limits
    if request.here and request.here.agenda.waiting.untaken() >= limits.waiting_messages:
        raise Problem(
            f"{limits.waiting_messages} messages are waiting here, which is the limit. "
            "Send that again once I have got to them, or `!stop` me first."
        )
