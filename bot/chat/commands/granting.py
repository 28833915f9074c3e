"""A person's answer to the question about hosts."""

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Literal

from bot.branches.records import Grant
from bot.branches.sandbox import files
from bot.branches.sandbox.grants import how_to_list
from bot.chat.incoming import Clicked
from bot.chat.intake.request import Request
from bot.chat.jobs.jobs import Asking
from bot.chat.prompts.hearing import accepted
from bot.chat.records import HostQuestion
from bot.chat.threads.hosts import allow_button, deny_button
from bot.problem import Problem
from bot.render.phrases import naming
from bot.workspace.gate.rules import has_private_address

Choice = Literal["session", "always", "deny"]
_WORDS = {
    "session": "allowed {hosts} for this session",
    "always": "allowed {hosts} in every session on this repository",
    "deny": "denied {hosts}",
}


async def decide(request: Request, click: Clicked, entry: str, choice: Choice) -> None:
    desk, thread, branch = request.desk, request.thread, request.thread.branch
    request.require_maintainer("decide on a host")
    question, base = branch.own(HostQuestion).get(entry), branch.base
    if question is None or base is None:
        raise Problem("That question is not this thread's.")
    denied = choice == "deny"
    private = [] if denied else await _private_among(question.hosts)
    decided = [host for host in question.hosts if host not in private]
    goes_on = bool(decided) and not denied
    words = [f"I {'denied' if denied else 'allowed'} {naming(decided)}."] if decided else []
    decision = [f"{click.author.name} {_WORDS[choice].format(hosts=naming(decided))}."]
    if private:
        words.append(f"I cannot allow {naming(private)}: only the operator can, in the settings.")
        decision = [
            *(decision if decided else ()),
            f"{click.author.name} cannot allow {naming(private)}: a private address stays refused.",
            how_to_list(branch, private),
        ]
    said = accepted(desk, click, " ".join(words + ["Go on."] * goes_on), background=not goes_on)
    with request.concluding():
        # For a private host too, so that the next try gets the true reason and no new question.
        for host in question.hosts:
            branch.record(Grant(host=host, repository=base.url, verdict=choice, by=click.author.id))
        for racer in thread.race.racers if thread.race else ():
            racer.hear(question.hosts, said)
        if goes_on:
            files.workspace_of(branch).allowed(decided)
        if not (question.for_race and thread.stage.hosts.wanted_here.isdisjoint(question.hosts)):
            prompt = branch.accept(said)
            if goes_on:
                request.owe(Asking(prompt=prompt))

    second_thoughts = allow_button(entry) if denied else deny_button(entry, "Revoke")
    [page, *_] = desk.outbox.pages(" ".join(decision), second_thoughts)
    desk.later(click, partial(desk.outbox.edit, thread.place, click.post, page))


async def _private_among(hosts: Sequence[str]) -> list[str]:
    """Return the hosts that the gate refuses whatever a person says."""
    verdicts = await asyncio.gather(*map(has_private_address, hosts))
    return list(compress(hosts, verdicts))
