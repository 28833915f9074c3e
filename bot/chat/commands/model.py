"""Commands about the model and its context.

Commands about what the model knows of the project.
"""

from dataclasses import asdict

from bot.branches import instructions as reloading
from bot.branches import instructions as skills
from bot.branches.compaction import compact_now
from bot.branches.instructions import current_context
from bot.branches.model import model_name, thinking_level
from bot.branches.records import Accepted, Target
from bot.chat import prompts
from bot.chat.access import pick_repo, usable_repos
from bot.chat.job_records import CompactConversation, ReloadInstructions
from bot.chat.jobs import Deferred, Done, Job, JobResult
from bot.chat.prompts import Options, split_options, which_repo
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.coding.project_context import ProjectContext
from bot.coding.prompt import skill_prompt
from bot.problem import Problem
from bot.providers.thinking import THINKING_LEVELS
from bot.render.phrases import list_names, tokens
from bot.render.replies import reload_report, skill_list

_LONGEST_NAME = 200


async def model(request: Request) -> None:
    models, name = request.models, request.text.strip("`").removeprefix("model:")
    if not name:
        current = model_name(request.thread.branch) if request.thread else models.default
        how = "Switch with `!model NAME`" if request.thread else "Start a prompt with `model:NAME`"
        limited = "The choices are" if models.patterns else "For example"
        request.reply(
            f"The model is `{current}`. {how}. {limited}: {list_names(models.on_offer())}."
        )
        return
    if request.thread is None:
        raise Problem("That works inside one of my threads. To start one, use `model:NAME PROMPT`.")
    if (
        len(name.split()) > 1
        or len(name) > _LONGEST_NAME
        or request.operator_secrets.mask(name) != name
    ):
        raise Problem("Write it as `!model PROVIDER/MODEL`, and your prompt in the next message.")
    models.check(name)
    request.require_thread().branch.use_model(name)
    _announce(request, f"switched to `{name}`")


async def thinking(request: Request) -> None:
    branch, level = request.require_thread().branch, request.text.strip("`").lower()
    levels = list_names(THINKING_LEVELS)
    if not level:
        request.reply(f"Thinking is `{thinking_level(branch)}`. The levels are {levels}.")
    elif level in THINKING_LEVELS:
        branch.use_thinking(level)
        _announce(request, f"set thinking to `{level}`")
    else:
        raise Problem(f"Write it as `!thinking LEVEL`, with one of {levels}.")


def _announce(request: Request, change: str) -> None:
    when = ", from the next run on" if request.require_thread().run else ""
    request.reply(f"{request.event.author.name} {change}{when}.")


async def compact(request: Request) -> None:
    thread = request.require_thread()
    if thread.is_busy_with(CompactConversation):
        raise Problem("A summary is already on its way.")
    if not thread.branch.base:
        raise Problem("There is nothing to summarise yet.")
    request.require_budget()
    when = " once this run has ended" if thread.in_mid_run else ""
    with request.transaction():
        request.reply(f"I will summarise the older turns{when}.")
        request.enqueue(CompactConversation(focus=request.text))


async def compact_conversation(thread: Thread, job: Job[CompactConversation]) -> JobResult:
    """Summarise the older turns between runs, and report how that went."""
    person = job.requester.person
    with job.signal.scope():  # a run that a restart goes on with waits for the same, and is first
        await thread.wait_until_current()
    try:
        before, after = await compact_now(thread.branch, job.signal, job.spec.focus, person.id)
    except Problem as problem:  # the summary was announced in the thread, so its failure is too
        return Deferred() if job.signal.is_pause else Done(str(problem))
    return Done(
        f"{person.name} had the older turns summarised: from about {tokens(before)} tokens to "
        f"{tokens(after)}. A fork of any answer so far still sees them in full."
    )


async def skill(request: Request) -> None:
    options, name, text = _arguments(request)
    knowledge = await _knowledge(request, options)
    if not name:
        request.reply(skill_list(knowledge))
        return
    chosen = skills.find_skill(knowledge, name)
    if request.thread:
        chosen = await skills.with_body(request.thread.branch, chosen)
    task = f"Use the skill {chosen.name}. {text}".strip()
    prompts.require_room(request, task)
    preface = Accepted(speaker=None, text=skill_prompt(chosen, text), background=True)
    await prompts.submit(request, options, task, preface=preface)


async def reload(request: Request) -> None:
    thread = request.require_thread()
    with request.transaction():
        if thread.in_mid_run:
            request.reply("I will reload the instructions and skills once this run has ended.")
        request.enqueue(ReloadInstructions())


async def reload_instructions(thread: Thread, job: Job[ReloadInstructions]) -> JobResult:
    """Read the instructions and skills again between runs, and report what has changed."""
    with job.signal.scope():
        await thread.wait_until_current()
        thread.last_requester = job.event
        found = await reloading.reload(thread.branch)
        name = job.requester.person.name
        return Done(reload_report(name, found.changes, found.folders, found.faults))
    return Deferred()


def _arguments(request: Request) -> tuple[Options, str, str]:
    """In a first prompt, options may come before the skill's name or after it."""
    may_choose = not (request.thread and request.thread.branch.under_way)
    before, rest = split_options(request.text) if may_choose else (Options(), request.text)
    name, text = [*rest.split(maxsplit=1), "", ""][:2]
    after, text = split_options(text) if may_choose else (Options(), text)
    return Options(**(_given(before) | _given(after))), name, text


def _given(options: Options) -> dict[str, str]:
    return {key: value for key, value in asdict(options).items() if value}


async def _knowledge(request: Request, options: Options) -> ProjectContext:
    """Makes no session, so that a mere list or a mistyped name leaves nothing behind."""
    here = request.thread
    if here and here.branch.base:
        return current_context(here.branch)
    target = here.branch.target if here else Target()
    wanted, repo = pick_repo(request.repos, request.event, target, options.repo)
    if repo is None:
        choices = list_names(
            [f"repo:{name}" for name in usable_repos(request.repos, request.event)]
        )
        raise Problem(f"{which_repo(wanted)} Ask again with one of {choices} after `!skill`.")
    return await skills.context_for_new_session(
        request.branches, repo, options.branch or target.ref
    )
