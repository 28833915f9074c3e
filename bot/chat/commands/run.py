"""Commands about what runs, and when.

A person's answer to the question about hosts.

`!race`, and opening a racer's thread.
"""

import asyncio
import re
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Literal

from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.grants import how_to_list
from bot.branches.instructions import starting_context
from bot.branches.race import check_racers, line_up, starting_line
from bot.branches.records import Checked, Grant
from bot.branches.run_log import shell_runs
from bot.branches.secrets import check_before_masking
from bot.branches.session_start import StaleStart
from bot.branches.user_message import title_of
from bot.chat import prompts
from bot.chat.events import ButtonEvent
from bot.chat.host_questions import allow_button, deny_button
from bot.chat.job_records import OpenThread, PostAnswer, PushCommits, RunPrompt, RunRace, RunShell
from bot.chat.jobs import unfinished_jobs
from bot.chat.prompt_context import store_background
from bot.chat.prompts import Options, split_options
from bot.chat.records import HostQuestion, Muted
from bot.chat.request import Request
from bot.coding.project_context import describe_faults
from bot.problem import Problem
from bot.render.phrases import list_names
from bot.render.text.blocks import Link
from bot.workspace.api import Workspaces

_AS_CODE = re.compile(r"```(?:(?:sh|bash|shell|console)\n)?(.*)```|`([^`]*)`", re.DOTALL)
_TYPOGRAPHY = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'", "—": "--", "\xa0": " "})


async def stop(request: Request) -> None:
    thread, person = request.require_thread(), request.event.author
    request.require_owner(thread, "stop it")
    note, run, has_post = (
        f"Stopped by {person.name}.",
        thread.run,
        thread.is_busy_with(RunRace, PushCommits),
    )
    with request.transaction():
        stopped = thread.stop(note)
        leftovers = [] if run else thread.queue.describe_leftovers()  # a run's post has them
        if leftovers or not (run or has_post):
            request.reply(" ".join([note if stopped else "Nothing is running.", *leftovers]))


async def aside(request: Request) -> None:
    await store_background(request, request.require_thread().branch, request.text)


async def queue(request: Request) -> None:
    if not request.text:
        raise Problem("Write it as `!queue TEXT`. That runs once this run has ended.")
    if request.thread and request.thread.is_busy_with(RunRace):
        raise Problem("A race has no one end to go on from. Adopt or open a racer, then ask.")
    await prompts.handle_prompt(request, request.text, queued=True)


async def continue_run(request: Request, click: ButtonEvent, answer: str) -> None:
    """The Continue button: a new run, with a new allowance."""
    thread, branch = request.require_thread(), request.require_thread().branch
    by_shell = shell_runs(branch)
    by_model = [key for key, each in branch.answers.items() if each.run not in by_shell]
    if thread.in_mid_run or by_model[-1:] != [answer]:
        raise Problem("This thread has already gone on from there.")
    request.require_budget()
    with request.transaction():
        said = request.as_accepted("Go on with what you were doing.")
        request.enqueue(RunPrompt(prompt=branch.accept(said)))


async def shell(request: Request) -> None:
    here = request.thread
    request.require_maintainer("use `!sh`")
    has_clone = here and here.branch.base
    options, text = (Options(), request.text) if has_clone else split_options(request.text)
    if not (command := shell_command(text)):
        raise Problem("Write it as `!sh COMMAND`, such as `!sh git status`.")
    prompts.require_room(request, command)
    branch = request.branch()
    prompt = await prompts.gather(request, branch, options, "")
    if prompt.question:
        raise Problem(f"{prompt.question} Name one after `!sh`, as `repo:NAME`.")
    await check_before_masking(branch, command)
    if branch.secrets.mask(command) != command:
        raise Problem(
            "That command holds a secret, which I would have to store, so I did not run it. "
            "If the repository's `env` lists its variable, write `$NAME` instead."
        )
    with request.transaction():
        branch.use_model(options.model)
        prompt.context.accept_background(branch)
        if not branch.title:
            branch.name_after(f"$ {command}")
        echo = request.echo() if here else None
        if lines := [*filter(None, [echo]), *prompt.context.notes]:
            request.reply("\n".join(lines))
        said = prompt.context.said.model_copy(update={"text": command, "lead": "!sh "})
        request.enqueue(RunShell(said=said))


def shell_command(text: str) -> str:
    """Chat apps curl quotes and join hyphens, but not in code."""
    if code := _AS_CODE.fullmatch(text.strip()):
        return (code[1] or code[2] or "").strip()
    return text.translate(_TYPOGRAPHY).strip()


async def mute(request: Request) -> None:
    request.require_thread().branch.record(Muted(on=True))
    request.reply("In this thread I now answer only mentions. `!unmute` changes that.")


async def unmute(request: Request) -> None:
    request.require_thread().branch.record(Muted(on=False))
    request.require_thread().add_participant(request.event.author, addressed=True)
    request.reply("Whoever has addressed me in this thread needs no mention now.")


Choice = Literal["session", "always", "deny"]
_WORDS = {
    "session": "allowed {hosts} for this session",
    "always": "allowed {hosts} in every session on this repository",
    "deny": "denied {hosts}",
}


async def decide_on_hosts(request: Request, click: ButtonEvent, entry: str, choice: Choice) -> None:
    thread, branch = request.require_thread(), request.require_thread().branch
    request.require_maintainer("decide on a host")
    question, base = branch.own(HostQuestion).get(entry), branch.base
    if question is None or base is None:
        raise Problem("That question is not this thread's.")
    denied = choice == "deny"
    private = [] if denied else await _private_among(branch.services.workspaces, question.hosts)
    decided = [host for host in question.hosts if host not in private]
    goes_on = bool(decided) and not denied
    words = [f"I {'denied' if denied else 'allowed'} {list_names(decided)}."] if decided else []
    decision = [f"{click.author.name} {_WORDS[choice].format(hosts=list_names(decided))}."]
    if private:
        words.append(
            f"I cannot allow {list_names(private)}: only the operator can, in the settings."
        )
        decision = [
            *(decision if decided else ()),
            f"{click.author.name} cannot allow {list_names(private)}: "
            "a private address stays refused.",
            how_to_list(branch, private),
        ]
    said = request.as_accepted(" ".join(words + ["Go on."] * goes_on), background=not goes_on)
    with request.transaction():
        # For a private host too, so that the next try gets the true reason and no new question.
        for host in question.hosts:
            branch.record(Grant(host=host, repository=base.url, verdict=choice, by=click.author.id))
        for racer in thread.racers:
            racer.apply_host_decision(question.hosts, said)
        if goes_on:
            files.workspace_of(branch).hosts_allowed(decided)
        if not (question.for_race and thread.hosts.wanted_here.isdisjoint(question.hosts)):
            prompt = branch.accept(said)
            if goes_on:
                request.enqueue(RunPrompt(prompt=prompt))

    second_thoughts = allow_button(entry) if denied else deny_button(entry, "Revoke")
    request.replace_clicked_post(click, " ".join(decision), second_thoughts)


async def _private_among(workspaces: Workspaces, hosts: Sequence[str]) -> list[str]:
    """Return the hosts that the gate refuses whatever a person says."""
    verdicts = await asyncio.gather(*map(workspaces.has_private_address, hosts))
    return list(compress(hosts, verdicts))


_SEPARATOR = re.compile(r"(?:^|\s)--(?:\s|$)|[—–]")  # phones turn two hyphens into a dash
_USAGE = "Write it as `!race MODEL MODEL -- PROMPT`, with each model as `PROVIDER/MODEL`."


async def race(request: Request) -> None:
    thread = request.thread
    request.require_maintainer("start a race")
    names, *rest = _SEPARATOR.split(request.text, maxsplit=1)
    options, task = split_options("".join(rest).strip())
    if not task or options.model:
        raise Problem(_USAGE)
    models = names.replace(",", " ").split()
    check_racers(models, request.models, request.limits.racers)
    if thread and (thread.in_mid_run or thread.is_busy_with(RunRace)):
        raise Problem("Something is running here. Wait for it, or `!stop` it, then race.")
    prompts.require_room(request, task)
    request.require_budget()

    parent = request.branch()
    unheard = not parent.base and not (thread and thread.last_requester)
    prompt = await prompts.gather(request, parent, options, task)
    if prompt.question:
        hint = "" if parent.base else " Name one first after the `--`, as `repo:NAME`."
        raise Problem(f"{prompt.question}{hint}")
    prompt.context.accept_discussion(parent)
    point = await starting_line(parent)
    with request.transaction():
        if thread is None:
            parent.name_after(f"Race: {task}")
        prompt.context.accept_background(parent)
        racers = line_up(parent, point, models, prompt.context.said)
        faults = describe_faults(starting_context(parent).faults if unheard else ())
        stale = [each.note for each in parent.own(StaleStart).values()] if unheard else []
        if notes := [*prompt.context.notes, *stale, *faults]:
            request.reply("\n".join(notes))
        request.enqueue(RunRace(racers=tuple(racer.name for racer in racers)))


def open_racer(request: Request, racer: Branch, answer: str) -> None:
    event, parent = request.event, request.require_thread()
    if opened := request.threads.of(racer):
        link = Link(racer.title, request.platform.link(opened.place))
        request.tasks.spawn(
            event,
            partial(request.tasks.reply_ephemeral, event, ("That racer has a thread: ", link)),
        )
        return
    if unfinished_jobs(racer):
        raise Problem("That racer's thread is on its way.")
    checks = racer.own(Checked).values()
    notes = tuple("The check passed." if each.passed else "The check failed." for each in checks)
    source = Link(parent.branch.title, request.platform.link(parent.place))
    opening = OpenThread(
        title=title_of(f"{racer.model}: {racer.title}"),
        first=(f"Racer `{racer.model}` from ", source, f"\n“{racer.title}”"),
        parent_note=f"{event.author.name} opened `{racer.model}`",
    )
    with request.transaction():
        request.enqueue(opening, racer)
        request.enqueue(PostAnswer(answer=answer, notes=notes), racer)
