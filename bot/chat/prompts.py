"""Takes a prompt in: settles what it is to run on, gathers its background, and stores it."""

from dataclasses import dataclass
from functools import partial

from bot.branches.branch import Branch
from bot.branches.records import Accepted, Target
from bot.chat.access import pick_repo, usable_repos
from bot.chat.desk import Desk
from bot.chat.hearing import Heard, hear
from bot.chat.incoming import Commanded, Incoming
from bot.chat.jobs import Asking
from bot.chat.options import Options, split_options
from bot.chat.references import look_up
from bot.chat.request import Request
from bot.problem import Problem
from bot.render.page import Button

_GREETING = (
    "Hi! Tell me what to do in the code, such as `fix the failing test in tests/test_auth.py`. "
    "I work in this thread's own clone. `!help` shows more."
)
_MOST_BUTTONS = 5


@dataclass(frozen=True)
class Prompt:
    heard: Heard
    options: Options
    question: str | None
    """What must be settled before it can run."""

    @property
    def has_task(self) -> bool:
        return bool(self.heard.said.text.strip() or self.heard.said.files)


async def take(
    request: Request, text: str, *, preface: Accepted | None = None, queued: bool = False
) -> None:
    """In the thread that it was said in, or else in a new one."""
    desk, act, here = request.desk, request.act, request.here
    require_room(request, text)
    desk.require_budget(act)
    branch = request.branch()
    prompt, title = await read(desk, branch, act, text), branch.title
    prompt.heard.background += filter(None, [preface])
    with request.concluding():
        if here:
            here.meet(act.author, addressed=True)
        if here and isinstance(act, Commanded):
            request.reply(desk.quote(act))
        store(desk, branch, act, prompt, queued=queued)
    if here and branch.title != title:
        desk.later(act, partial(desk.outbox.rename, here.place, branch.title))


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
    if request.here and request.here.agenda.waiting >= limits.waiting_messages:
        raise Problem(
            f"{limits.waiting_messages} messages are waiting here, which is the limit. "
            "Send that again once I have got to them, or `!stop` me first."
        )


async def read(desk: Desk, branch: Branch, act: Incoming, text: str) -> Prompt:
    options, task = (Options(), text) if branch.under_way else split_options(text)
    if not task.strip() and options != Options() and branch.prompted:
        task = text  # only options, for a prompt that was kept
    return await gather(desk, branch, act, options, task)


async def gather(desk: Desk, branch: Branch, act: Incoming, options: Options, task: str) -> Prompt:
    heard, before = await hear(desk, branch, act, task), branch.target
    try:
        _aim(desk, branch, act, options)
    except Problem as problem:
        return Prompt(heard, options, str(problem))
    await look_up(desk, branch, heard, newly_aimed=branch.target != before)
    return Prompt(heard, options, None)


def store(
    desk: Desk,
    branch: Branch,
    act: Incoming,
    prompt: Prompt,
    *,
    greet: bool = True,
    queued: bool = False,
) -> None:
    branch.use_model(prompt.options.model)
    background = prompt.heard.accept_background(branch)
    entry = branch.accept(prompt.heard.said) if prompt.has_task else None
    lines, buttons = [*prompt.heard.notes], []
    if prompt.question and (entry or prompt.options != Options()):
        text = f"{prompt.question} Your prompt is kept." if entry else prompt.question
        choices = [] if branch.base else usable_repos(desk.services.repos, act)
        if choices:
            text += f" Reply with one of {', '.join(f'`repo:{name}`' for name in choices)}."
        short = [name for name in choices if len(name) <= 70]
        buttons = [Button(name, f"repo:{name}") for name in short[:_MOST_BUTTONS]]
        lines.append(text)
    elif greet and not entry:
        lines.insert(0, _GREETING)
    if lines:
        desk.tell(branch, act, "\n".join(lines), *buttons)
    if entry and not prompt.question:
        desk.duties.owe(branch, act, Asking(prompt=entry, queued=queued, background=background))


def _aim(desk: Desk, branch: Branch, act: Incoming, options: Options) -> None:
    """Record the repository and the ref, or raise what stands in the way."""
    repos, target = desk.services.repos, branch.target
    if branch.base:
        if options.repo not in (None, target.repo) or options.branch not in (None, target.ref):
            raise Problem(
                f"This thread already has its clone of `{target.repo}`. "
                "Start a new thread for another repository or branch, or reply to go on here."
            )
        return
    named = _repo_at(desk, act, options.pull_of) if options.pull_of else options.repo
    wanted, repo = pick_repo(repos, act, target, named)
    aimed = Target(repo=repo, ref=options.branch or target.ref, unsure=repo is None)
    if aimed != target:
        branch.record(aimed)
    if repo is None:
        raise Problem(f"There is no repository `{wanted}` here." if wanted else "Which repository?")


def _repo_at(desk: Desk, act: Incoming, address: str) -> str:
    """A link names its own repository, whatever the channel's is."""
    repos, linked = desk.services.repos, desk.github.repository(address)
    for name in usable_repos(repos, act):
        known = desk.github.repository(repos[name].url)
        if known and linked and known.name.lower() == linked.name.lower():
            return name
    raise Problem(f"That pull request is in {address}, which is not set up here.")
