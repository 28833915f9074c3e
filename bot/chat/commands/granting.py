"""A person's answer to the question about hosts."""

from functools import partial
from typing import Literal

from bot.branches.records import Grant
from bot.branches.sandbox import files
from bot.chat.incoming import Clicked
from bot.chat.intake.request import Request
from bot.chat.jobs.jobs import Asking
from bot.chat.prompts.hearing import accepted
from bot.chat.records import HostQuestion
from bot.chat.threads.hosts import allow_button, deny_button
from bot.problem import Problem
from bot.render.phrases import naming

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
    word = f"I {'denied' if denied else 'allowed'} {naming(question.hosts)}."
    said = accepted(desk, click, word if denied else f"{word} Go on.", background=denied)
    with request.concluding():
        for host in question.hosts:
            branch.record(Grant(host=host, repository=base.url, verdict=choice, by=click.author.id))
        for racer in thread.race.racers if thread.race else ():
            racer.hear(question.hosts, said)
        if not denied:
            files.workspace_of(branch).allowed(question.hosts)
        if not (question.for_race and thread.stage.hosts.wanted_here.isdisjoint(question.hosts)):
            prompt = branch.accept(said)
            if not denied:
                request.owe(Asking(prompt=prompt))

    decision = f"{click.author.name} {_WORDS[choice].format(hosts=naming(question.hosts))}."
    second_thoughts = allow_button(entry) if denied else deny_button(entry, "Revoke")
    [page] = desk.outbox.pages(decision, second_thoughts)
    desk.later(click, partial(desk.outbox.edit, thread.place, click.post, page))
