"""Commands about what the model knows of the project."""

from dataclasses import asdict

from bot.branches.context import reload as reloading
from bot.branches.context import skills
from bot.branches.context.knowledge import known
from bot.branches.records import Accepted, Target
from bot.chat.access import pick_repo, usable_repos
from bot.chat.desk import Desk
from bot.chat.intake.request import Request
from bot.chat.jobs.duties import Duty
from bot.chat.jobs.jobs import Reloading
from bot.chat.prompts import prompts
from bot.chat.prompts.aiming import which_repo
from bot.chat.prompts.options import Options, split_options
from bot.chat.threads.thread import Thread
from bot.coding.knowledge.reading import Knowledge
from bot.coding.knowledge.wording import invoked
from bot.problem import Problem
from bot.render.phrases import naming
from bot.render.replies.knowledge import reload_report, skill_list


async def skill(request: Request) -> None:
    options, name, text = _arguments(request)
    knowledge = await _knowledge(request, options)
    if not name:
        request.reply(skill_list(knowledge))
        return
    chosen = skills.named(knowledge, name)
    if request.here:
        chosen = await skills.with_body(request.here.branch, chosen)
    task = f"Use the skill {chosen.name}. {text}".strip()
    prompts.require_room(request, task)
    preface = Accepted(speaker=None, text=invoked(chosen, text), background=True)
    await prompts.submit(request, options, task, preface=preface)


async def reload(request: Request) -> None:
    thread = request.thread
    with request.concluding():
        if thread.in_mid_run:
            request.reply("I will reload the instructions and skills once this run has ended.")
        request.owe(Reloading())


async def do_reload(desk: Desk, thread: Thread, duty: Duty[Reloading]) -> None:
    thread.stage.watcher = duty.act
    found = await reloading.reload(thread.branch)
    name = duty.act.author.name
    desk.report(duty, reload_report(name, found.changes, found.folders, found.faults))


def _arguments(request: Request) -> tuple[Options, str, str]:
    """In a first prompt, options may come before the skill's name or after it."""
    may_choose = not (request.here and request.here.branch.under_way)
    before, rest = split_options(request.text) if may_choose else (Options(), request.text)
    name, text = [*rest.split(maxsplit=1), "", ""][:2]
    after, text = split_options(text) if may_choose else (Options(), text)
    return Options(**(_given(before) | _given(after))), name, text


def _given(options: Options) -> dict[str, str]:
    return {key: value for key, value in asdict(options).items() if value}


async def _knowledge(request: Request, options: Options) -> Knowledge:
    """Makes no session, so that a mere list or a mistyped name leaves nothing behind."""
    services, here = request.desk.services, request.here
    if here and here.branch.base:
        return known(here.branch)
    target = here.branch.target if here else Target()
    wanted, repo = pick_repo(services.repos, request.act, target, options.repo)
    if repo is None:
        choices = naming([f"repo:{name}" for name in usable_repos(services.repos, request.act)])
        raise Problem(f"{which_repo(wanted)} Ask again with one of {choices} after `!skill`.")
    return await skills.before_a_run(services, repo, options.branch or target.ref)
