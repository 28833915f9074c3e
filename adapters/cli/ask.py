"""`forkbot ask`: one run, printed."""

import sys

import anyio

from adapters.cli.commands.working import Output
from adapters.cli.logs import LogSettings, start_logging
from adapters.cli.outputs import Console, renderer_for
from adapters.cli.repository import given_or_only
from adapters.cli.settings.loading import Setup
from adapters.cli.wiring import on_interrupt, open_services, secrets_of, user_name
from bot.branches.branch import Branch
from bot.branches.records import Accepted, Target
from bot.branches.running.run import Run
from bot.branches.sandbox import files
from bot.branches.secrets import check_before_masking
from bot.branches.services import Services
from bot.problem import Problem
from bot.render.renderer import Renderer


async def ask(
    setup: Setup,
    prompt: str,
    *,
    repo: str | None,
    model: str | None,
    session: str | None,
    output: Output,
) -> bool:
    if not prompt.strip():
        raise Problem('The prompt is empty. Try: forkbot ask "what does this project do?"')
    if repo or not session:
        repo, setup = given_or_only(setup, repo)
    start_logging(LogSettings(level="warning"), secrets_of(setup))
    async with open_services(setup, personal=True) as services:
        if model or not session:
            services.models.find(model or services.models.default)
        branch = await _resume(services, session) if session else Branch.create(services)
        with branch.log.writing():
            if repo and not branch.base:
                branch.record(Target(repo=repo))
            elif repo and repo != branch.target.repo:
                raise Problem(f"That session works on `{branch.target.repo}`. Leave out --repo.")
            finished = await answer(branch, prompt, renderer_for(output), model)
    if output is not Output.JSON and branch.answers:
        print(f"To go on: forkbot ask --session {branch.log.id} PROMPT", file=sys.stderr)
    return finished


async def answer(branch: Branch, prompt: str, renderer: Renderer, model: str | None = None) -> bool:
    await check_before_masking(branch, prompt)
    branch.accept(Accepted(speaker=user_name(), text=prompt))
    await branch.commit()
    run, branch.audience = Run(branch, model), Console()
    async with anyio.create_task_group() as signals:
        await signals.start(on_interrupt, run.stop)
        await run.work(renderer.render)
        signals.cancel_scope.cancel()
    finished = renderer.finish()
    await files.close(branch)
    try:
        await files.save_answer(branch)
    except Problem as problem:
        if finished:  # or else the cause has been given
            branch.audience.tell(f"This answer may not be forkable. {problem}")
    return finished


async def _resume(services: Services, start_of_id: str) -> Branch:
    log = await services.store.open(services.store.resolve(start_of_id))
    if not log.tree.heads:
        raise Problem(f"Session {log.id} is empty. Start a new one.")
    return Branch.of(services, log, next(iter(log.tree.heads)))
