"""Commands about the model: `!model`, `!thinking`, `!compact`, `!skill`, `!reload`."""

from bot.branches import instructions
from bot.branches.compaction import compact_between_runs
from bot.branches.model import model_name, thinking_level
from bot.branches.records import AcceptedMessage, SessionTarget
from bot.chat import prompts
from bot.chat.access import pick_repo, usable_repos
from bot.chat.job_records import CompactConversation, ReloadInstructions
from bot.chat.jobs import Deferred, Done, Job, JobResult
from bot.chat.prompts import PromptOptions, split_options, which_repo
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.coding.project_context import ProjectContext
from bot.coding.prompt import skill_prompt
from bot.problem import Problem
from bot.providers.thinking import THINKING_LEVELS
from bot.render.phrases import list_names, tokens
from bot.render.replies import reload_report, skill_list

_LONGEST_NAME = 200


# !model and !thinking


async def model(request: Request) -> None:
    """Show the model and the choices, or switch the thread to the model that is named."""
    thread, models = request.thread, request.models
    name = request.text.strip("`").removeprefix("model:")
    if not name:
        current = model_name(thread.branch) if thread else models.default
        how = "Switch with `!model NAME`" if thread else "Start a prompt with `model:NAME`"
        lead = "The choices are" if models.patterns else "For example"
        request.reply(
            f"The model is `{current}`. {how}. {lead}: {list_names(models.suggested_names())}."
        )
        return
    if thread is None:
        raise Problem("That works inside one of my threads. To start one, use `model:NAME PROMPT`.")
    holds_secret = request.operator_secrets.mask(name) != name
    if len(name.split()) > 1 or len(name) > _LONGEST_NAME or holds_secret:
        raise Problem("Write it as `!model PROVIDER/MODEL`, and your prompt in the next message.")
    models.check(name)
    thread.branch.use_model(name)
    _announce_setting(request, f"switched to `{name}`")


async def thinking(request: Request) -> None:
    """Show the thinking level, or set it."""
    branch, level = request.require_thread().branch, request.text.strip("`").lower()
    levels = list_names(THINKING_LEVELS)
    if not level:
        request.reply(f"Thinking is `{thinking_level(branch)}`. The levels are {levels}.")
    elif level in THINKING_LEVELS:
        branch.use_thinking(level)
        _announce_setting(request, f"set thinking to `{level}`")
    else:
        raise Problem(f"Write it as `!thinking LEVEL`, with one of {levels}.")


def _announce_setting(request: Request, change: str) -> None:
    when = ", from the next run on" if request.require_thread().run else ""
    request.reply(f"{request.event.author.name} {change}{when}.")


# !compact


async def compact(request: Request) -> None:
    """Queue a summary of the older turns. Any text says what the summary should mind."""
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
    """Run the job of `!compact`: summarise between runs, and report how that went."""
    person = job.requester.person
    # After a restart, an unfinished run waits for the same thing, and so it goes first.
    with job.signal.scope():
        await thread.wait_until_current()
    try:
        before, after = await compact_between_runs(
            thread.branch, job.signal, job.spec.focus, person.id
        )
    except Problem as problem:  # the summary was announced in the thread, so its failure is too
        return Deferred() if job.signal.is_pause else Done(str(problem))
    return Done(
        f"{person.name} had the older turns summarised: from about {tokens(before)} tokens to "
        f"{tokens(after)}. A fork of any answer so far still sees them in full."
    )


# !skill


async def skill(request: Request) -> None:
    """List the skills, or start a run with the named skill's instructions as background."""
    options, name, text = _parse_skill_arguments(request)
    context = await _project_context(request, options)
    if not name:
        request.reply(skill_list(context))
        return
    chosen = instructions.find_skill(context, name)
    if request.thread:
        chosen = await instructions.with_body(request.thread.branch, chosen)
    task = f"Use the skill {chosen.name}. {text}".strip()
    prompts.require_queue_room(request, task)
    preface = AcceptedMessage(speaker=None, text=skill_prompt(chosen, text), background=True)
    await prompts.submit_prompt(request, options, task, preface=preface)


def _parse_skill_arguments(request: Request) -> tuple[PromptOptions, str, str]:
    """Return the options, the skill's name and the rest of the text.

    In a first prompt, options may come before the skill's name or after it.
    """
    may_choose = not (request.thread and request.thread.branch.has_model_reply)
    rest = split_options(request.text)[1] if may_choose else request.text
    name, text = [*rest.split(maxsplit=1), "", ""][:2]
    without_name = request.text.removesuffix(rest) + text
    options, text = split_options(without_name) if may_choose else (PromptOptions(), text)
    return options, name, text


async def _project_context(request: Request, options: PromptOptions) -> ProjectContext:
    """Return the instructions and skills that a prompt here would get.

    This starts no session, so a mere listing or a mistyped name leaves nothing behind.
    """
    thread, repos, event = request.thread, request.repos, request.event
    if thread and thread.branch.base:
        return instructions.current_context(thread.branch)
    target = thread.branch.target if thread else SessionTarget()
    wanted, repo = pick_repo(repos, event, target, options.repo)
    if repo is None:
        choices = list_names([f"repo:{name}" for name in usable_repos(repos, event)])
        raise Problem(f"{which_repo(wanted)} Ask again with one of {choices} after `!skill`.")
    ref = options.branch or target.ref
    return await instructions.context_for_new_session(request.branches, repo, ref)


# !reload


async def reload(request: Request) -> None:
    """Queue a fresh reading of the project's instructions and skills."""
    thread = request.require_thread()
    with request.transaction():
        if thread.in_mid_run:
            request.reply("I will reload the instructions and skills once this run has ended.")
        request.enqueue(ReloadInstructions())


async def reload_instructions(thread: Thread, job: Job[ReloadInstructions]) -> JobResult:
    """Run the job of `!reload`: read between runs, and report what has changed."""
    with job.signal.scope():
        await thread.wait_until_current()
        thread.last_requester = job.event
        found = await instructions.reload(thread.branch)
        name = job.requester.person.name
        return Done(reload_report(name, found.changes, found.folders, found.faults))
    return Deferred()
