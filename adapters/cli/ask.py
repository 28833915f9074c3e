"""Connects the renderers to standard output and standard error.

`forkbot ask`: one run, printed.
"""

import os
import signal
import sys
from functools import partial
from typing import TextIO

import anyio

from adapters.cli.logs import LogSettings, start_logging
from adapters.cli.main import Output
from adapters.cli.repository import given_or_only
from adapters.cli.settings import Config
from adapters.cli.wiring import on_interrupt, open_services, secrets_of, user_name
from bot.branches import files
from bot.branches.branch import Branch
from bot.branches.notices import NullObserver
from bot.branches.records import Accepted, Target
from bot.branches.run import Run
from bot.branches.secrets import check_before_masking
from bot.branches.services import Services
from bot.problem import Problem
from bot.render.phrases import inert
from bot.render.streams import JsonRenderer, TextRenderer, TranscriptRenderer
from bot.render.view import Renderer


def renderer_for(output: Output) -> Renderer:
    out, err = partial(_write, sys.stdout), partial(_write, sys.stderr)
    match output:
        case Output.TEXT:
            return TextRenderer(out, err)
        case Output.JSON:
            return JsonRenderer(out)
        case Output.TRANSCRIPT:
            return TranscriptRenderer(out, err)


class Console(NullObserver):
    """The audience of `ask`: it reads standard error, and cannot be asked anything."""

    def __init__(self) -> None:
        self._told: set[str] = set()

    def tell(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            _write(sys.stderr, f"{inert(text)}\n")

    def show_cloning(self, progress: str | None) -> None:
        if progress:
            self.tell(f"Cloning the repository: {progress}")

    def show_setup(self, output: str | None) -> None:
        self.tell("Setting up the repository…" if output is not None else "The setup has ended.")

    def show_summarising(self, going_on: bool) -> None:
        if going_on:
            self.tell("Summarising the conversation…")

    def ask_about(self, host: str) -> bool:
        self.tell(f"The sandbox may not reach {host}. Add it to the repository's `allow_hosts`.")
        return False


def _write(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:  # the reader has left, as `head` does, or its disk is full
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            print(f"The output could not be written: {error.strerror}.", file=sys.stderr)
        signal.raise_signal(signal.SIGTERM)


async def ask(
    setup: Config,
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
