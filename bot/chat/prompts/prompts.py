"""Takes a prompt in: settles what it is to run on, gathers its background, and stores it."""

from dataclasses import dataclass
from functools import partial

from bot.branches.branch import Branch
from bot.branches.records import Accepted
from bot.branches.secrets import check_before_masking
from bot.chat.desk import Desk
from bot.chat.incoming import Commanded, Incoming
from bot.chat.intake.request import Request
from bot.chat.jobs.jobs import Asking
from bot.chat.prompts.aiming import aim, with_choices
from bot.chat.prompts.hearing import Heard, hear
from bot.chat.prompts.options import Options, split_options
from bot.chat.prompts.references import look_up
from bot.problem import Problem
from bot.render.page import Button

_GREETING = (
    "Hi! Tell me what to do in the code, such as `fix the failing test in tests/test_auth.py`. "
    "I work in this thread's own clone. `!help` shows more."
)


@dataclass(frozen=True)
class Prompt:
    heard: Heard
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
        if here and isinstance(act, Commanded):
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


async def gather(desk: Desk, branch: Branch, act: Incoming, options: Options, task: str) -> Prompt:
    """All the waiting is done here, so that `store` can be one write."""
    heard, before = await hear(desk, branch, act, task), branch.target
    try:
        aim(desk, branch, act, options, heard)
    except Problem as problem:
        return Prompt(heard, options, str(problem))
    newly_aimed = (branch.target.repo, branch.target.ref) != (before.repo, before.ref)
    await look_up(desk, branch, heard, newly_aimed=newly_aimed)
    texts = (said.text for said in (*heard.discussion, *heard.background, heard.said))
    await check_before_masking(branch, "\n".join(texts))
    return Prompt(heard, options, None)


def store(
    desk: Desk, branch: Branch, act: Incoming, prompt: Prompt, *, queued: bool = False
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
        desk.duties.owe(branch, act, Asking(prompt=entry, queued=queued, background=background))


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
