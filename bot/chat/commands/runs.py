"""Commands that start or stop work: `!stop`, `!queue` and `!sh`.

The buttons that let a run go on are here too: Continue, a repository, and the answers about hosts.
"""

import asyncio
import re
from collections.abc import Sequence
from itertools import compress
from typing import Literal

from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.grants import how_to_list
from bot.branches.records import HostGrant
from bot.branches.run_log import shell_runs
from bot.branches.secrets import check_before_masking
from bot.chat import prompts
from bot.chat.events import ButtonEvent
from bot.chat.host_questions import allow_button, deny_button
from bot.chat.job_records import (
    CHECKING,
    PushCommits,
    RunPrompt,
    RunRace,
    RunShell,
)
from bot.chat.prompts import PromptOptions, split_options
from bot.chat.records import HostQuestion
from bot.chat.request import Request
from bot.problem import Problem
from bot.render.phrases import list_names
from bot.workspace.api import Workspaces

HostChoice = Literal["session", "always", "deny"]

_HOST_DECISIONS = {
    "session": "allowed {hosts} for this session",
    "always": "allowed {hosts} in every session on this repository",
    "deny": "denied {hosts}",
}
_AS_CODE = re.compile(r"```(?:(?:sh|bash|shell|console)\n)?(.*)```|`([^`]*)`", re.DOTALL)
_TYPOGRAPHY = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'", "—": "--", "\xa0": " "})


# !stop and !queue


async def stop(request: Request) -> None:
    """Stop all work in the thread. Reply only if no live post is going to show the stop."""
    thread = request.require_thread()
    request.require_owner(thread, "stop it")
    note, run = f"Stopped by {request.event.author.name}.", thread.run
    has_live_post = run or thread.is_busy_with(RunRace, PushCommits, *CHECKING)
    with request.transaction():
        stopped = thread.stop(note)
        leftovers = [] if run else thread.queue.describe_leftovers()  # a run's post lists them
        if leftovers or not has_live_post:
            request.reply(" ".join([note if stopped else "Nothing is running.", *leftovers]))


async def press_stop(request: Request, click: ButtonEvent, work: str) -> None:
    """Handle a Stop button, unless its work has ended. That of a check stops nothing else."""
    thread = request.require_thread()
    if checks := [job for job in request.jobs.active(thread.branch, *CHECKING) if job.id == work]:
        request.require_owner(thread, "stop it")
        with request.transaction():
            request.jobs.stop(checks, f"Stopped by {click.author.name}.")
        return
    jobs = request.jobs.active(thread.branch, RunPrompt, RunShell, RunRace)
    if work not in (job.work_id for job in jobs):
        raise Problem("That has already ended.")
    await stop(request)


async def queue(request: Request) -> None:
    """Handle a prompt that waits for a run of its own, and does not steer the run in progress."""
    if not request.text:
        raise Problem("Write it as `!queue TEXT`. That runs once this run has ended.")
    if request.thread and request.thread.is_busy_with(RunRace):
        raise Problem("A race has no one end to go on from. Adopt or open a racer, then ask.")
    await prompts.handle_prompt(request, request.text, queued=True)


# !sh


async def shell(request: Request) -> None:
    """Queue a shell command for the sandbox. Outside a thread, this starts a session."""
    thread = request.thread
    request.require_maintainer("use `!sh`")
    has_clone = thread and thread.branch.base
    options, text = (PromptOptions(), request.text) if has_clone else split_options(request.text)
    if not (command := parse_shell_command(text)):
        raise Problem("Write it as `!sh COMMAND`, such as `!sh git status`.")
    prompts.require_queue_room(request, command)
    branch = request.branch()
    prompt = await prompts.prepare_prompt(request, branch, options, "")
    if prompt.question:
        raise Problem(f"{prompt.question.text} Name one after `!sh`, as `repo:NAME`.")
    await require_no_secret(branch, command)
    with request.transaction():
        branch.use_model(options.model)
        prompt.context.accept_background(branch)
        if not branch.title:
            branch.set_title_from(f"$ {command}")
        echo = request.echo() if thread else None
        if lines := [*filter(None, [echo]), *prompt.context.notes]:
            request.reply("\n".join(lines))
        said = prompt.context.said.model_copy(update={"text": command, "lead": "!sh "})
        request.enqueue(RunShell(said=said))


async def require_no_secret(branch: Branch, command: str) -> None:
    """Refuse a person's command if it holds a secret, since its job would store it."""
    await check_before_masking(branch, command)
    if branch.secrets.mask(command) != command:
        raise Problem(
            "That command holds a secret, which I would have to store, so I did not run it. "
            "If the repository's `env` lists its variable, write `$NAME` instead."
        )


def parse_shell_command(text: str) -> str:
    """Return the command in the text of `!sh`, with the chat app's formatting undone.

    Chat apps curl quotes and join hyphens, but not inside a code span or a code block.
    """
    if code := _AS_CODE.fullmatch(text.strip()):
        return (code[1] or code[2] or "").strip()
    return text.translate(_TYPOGRAPHY).strip()


# Buttons that let a run go on


async def press_continue(request: Request, click: ButtonEvent, answer: str) -> None:
    """Handle the Continue button of the latest answer: start a new run, with fresh limits."""
    thread = request.require_thread()
    branch = thread.branch
    by_shell = shell_runs(branch)
    by_model = [key for key, each in branch.answers.items() if each.run not in by_shell]
    if thread.in_mid_run or by_model[-1:] != [answer]:
        raise Problem("This thread has already gone on from there.")
    request.require_budget()
    with request.transaction():
        said = request.as_accepted("Go on with what you were doing.")
        request.enqueue(RunPrompt(prompt=branch.accept(said)))


async def press_repo(request: Request, click: ButtonEvent, name: str) -> None:
    """Handle a repository's button under "Which repository?", as if `repo:NAME` were typed."""
    thread = request.require_thread()
    if thread.run or thread.branch.base:
        raise Problem(f"This thread already works on `{thread.branch.target.repo}`.")
    await prompts.handle_prompt(request, f"repo:{name}")
    request.replace_clicked_post(click, f"{click.author.name} picked `{name}`.")


async def press_host_choice(
    request: Request, click: ButtonEvent, entry: str, *, choice: HostChoice
) -> None:
    """Record the answer to a question about hosts, tell the model, and go on if any is allowed."""
    thread = request.require_thread()
    branch = thread.branch
    request.require_maintainer("decide on a host")
    question, base = branch.own(HostQuestion).get(entry), branch.base
    if question is None or base is None:
        raise Problem("That question is not this thread's.")
    denied = choice == "deny"
    private = [] if denied else await _private_among(branch.services.workspaces, question.hosts)
    decided = [host for host in question.hosts if host not in private]
    goes_on = bool(decided) and not denied

    to_model, to_thread, who = [], [], click.author.name
    if decided:
        to_model.append(f"I {'denied' if denied else 'allowed'} {list_names(decided)}.")
        to_thread.append(f"{who} {_HOST_DECISIONS[choice].format(hosts=list_names(decided))}.")
    if private:
        hosts = list_names(private)
        to_model.append(f"I cannot allow {hosts}: only the operator can, in the settings.")
        to_thread.append(f"{who} cannot allow {hosts}: a private address stays refused.")
        to_thread.append(how_to_list(branch, private))
    if goes_on:
        to_model.append("Go on.")
    said = request.as_accepted(" ".join(to_model), background=not goes_on)

    with request.transaction():
        # A private host gets a record too, so that the next try gets the reason and no question.
        for host in question.hosts:
            branch.record(
                HostGrant(host=host, repository=base.url, verdict=choice, by=click.author.id)
            )
        for racer in thread.racers:
            racer.apply_host_decision(question.hosts, said)
        if goes_on:
            files.workspace_of(branch).hosts_allowed(decided)
        only_for_racers = question.for_race and thread.hosts.wanted_here.isdisjoint(question.hosts)
        if not only_for_racers:
            prompt = branch.accept(said)
            if goes_on:
                request.enqueue(RunPrompt(prompt=prompt))

    reverse = allow_button(entry) if denied else deny_button(entry, "Revoke")
    request.replace_clicked_post(click, " ".join(to_thread), reverse)


async def _private_among(workspaces: Workspaces, hosts: Sequence[str]) -> list[str]:
    """Return the hosts with a private address, which the proxy refuses whatever a person says."""
    verdicts = await asyncio.gather(*map(workspaces.has_private_address, hosts))
    return list(compress(hosts, verdicts))
