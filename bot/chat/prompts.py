"""Takes a prompt in: stores it, settles what it is to run on, and has the thread act on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from bot.branches.branch import Branch
from bot.branches.records import Accepted, Target
from bot.chat.access import pick_repo, usable_repos
from bot.chat.agenda import Ask
from bot.chat.desk import Desk
from bot.chat.hearing import hear
from bot.chat.incoming import Commanded, Incoming
from bot.chat.options import Options, split_options
from bot.chat.references import look_up
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.problem import Problem
from bot.render.page import Button

_GREETING = (
    "Hi! Tell me what to do in the code, such as `fix the failing test in tests/test_auth.py`. "
    "I work in this thread's own clone. `!help` shows more."
)
_MOST_BUTTONS = 5


@dataclass(frozen=True)
class Prompt:
    """What was stored, and what is left to do about it once there is a thread."""

    entry: str | None
    """None if nothing was asked."""
    question: str | None = None
    """What must be settled before it can run."""
    choices: tuple[str, ...] = ()
    notes: Sequence[str] = ()


async def take(
    request: Request, text: str, *, preface: Accepted | None = None, queued: bool = False
) -> None:
    """In the thread that it was said in, or else in a new one."""
    desk, act = request.desk, request.act
    desk.require_budget(act)
    branch = request.here.branch if request.here else Branch.create(desk.services)
    if preface:
        branch.accept(preface)
    prompt = await store(desk, branch, act, text)
    if request.here and isinstance(act, Commanded):
        request.reply(desk.quote(act))
    pursue(desk, await request.thread_for(branch), act, prompt, queued=queued)


async def store(desk: Desk, branch: Branch, act: Incoming, text: str) -> Prompt:
    options, task = (Options(), text) if branch.under_way else split_options(text)
    if not task.strip() and options != Options() and branch.prompted:
        task = text  # only options, for a prompt that was kept
    heard, before, question = await hear(desk, branch, act, task), branch.target, None
    try:
        aim(desk, branch, act, options)
    except Problem as problem:
        question = str(problem)
    else:
        await look_up(desk, branch, heard, newly_aimed=branch.target != before)

    branch.use_model(options.model)
    heard.accept_background(branch)
    entry = branch.accept(heard.said) if task.strip() or heard.said.files else None
    await branch.commit()
    if question is None or (entry is None and options == Options()):
        return Prompt(entry, notes=heard.notes)
    choices = () if branch.base else tuple(usable_repos(desk.services.repos, act))
    return Prompt(entry, question, choices, heard.notes)


def pursue(
    desk: Desk,
    thread: Thread,
    act: Incoming,
    prompt: Prompt,
    *,
    greet: bool = True,
    queued: bool = False,
) -> None:
    lines, buttons = [*prompt.notes], []
    if prompt.question:
        text = f"{prompt.question} Your prompt is kept." if prompt.entry else prompt.question
        if prompt.choices:
            text += f" Reply with one of {', '.join(f'`repo:{name}`' for name in prompt.choices)}."
        short = [name for name in prompt.choices if len(name) <= 70]
        buttons = [Button(name, f"repo:{name}") for name in short[:_MOST_BUTTONS]]
        lines.append(text)
    elif greet and not prompt.entry:
        lines.insert(0, _GREETING)
    if lines:
        desk.later(act, partial(desk.outbox.say, thread.place, "\n".join(lines), *buttons))
    if prompt.entry and not prompt.question:
        thread.agenda.add(prompt.entry, Ask(act, queued))


def aim(desk: Desk, branch: Branch, act: Incoming, options: Options) -> None:
    """Record the repository and the ref, or raise what stands in the way."""
    repos, target = desk.services.repos, branch.target
    if branch.base:
        if options.repo not in (None, target.repo) or options.branch not in (None, target.ref):
            raise Problem(
                f"This thread already has its clone of `{target.repo}`. "
                "Start a new thread for another repository or branch, or reply to go on here."
            )
        return
    wanted, repo = pick_repo(repos, act, target, options.repo)
    aimed = Target(repo=repo, ref=options.branch or target.ref, unsure=repo is None)
    if aimed != target:
        branch.record(aimed)
    if repo is None:
        raise Problem(f"There is no repository `{wanted}` here." if wanted else "Which repository?")
