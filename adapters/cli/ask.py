"""`forkbot ask`: does one run, and prints it to standard output and standard error."""

import os
import signal
import sys
from functools import partial
from typing import TextIO

import anyio

from adapters.cli.checkout import repo_for_ask
from adapters.cli.logs import LogSettings, start_logging
from adapters.cli.running import OutputFormat, on_interrupt, user_name
from adapters.cli.settings import Config
from adapters.cli.wiring import open_branches, secrets_of
from bot.branches import files
from bot.branches.agent_run import AgentRun
from bot.branches.branch import Branch, Branches
from bot.branches.observer import NullObserver
from bot.branches.records import AcceptedMessage, SessionTarget
from bot.branches.secrets import check_before_masking
from bot.notices import Cloning, Note, Notice, SettingUp, Summarising
from bot.problem import Problem
from bot.render.phrases import strip_controls
from bot.render.streams import JsonRenderer, Renderer, TextRenderer, TranscriptRenderer


async def ask(
    config: Config,
    prompt: str,
    *,
    repo: str | None,
    model: str | None,
    session: str | None,
    output: OutputFormat,
) -> bool:
    """Run a prompt in a new session or a stored one, and return whether the run finished."""
    if not prompt.strip():
        raise Problem('The prompt is empty. Try: forkbot ask "what does this project do?"')
    if repo or not session:
        repo, config = repo_for_ask(config, repo)
    start_logging(LogSettings(level="warning"), secrets_of(config))
    async with open_branches(config, personal=True) as branches:
        if model or not session:
            models = branches.services.models
            models.check(model or models.default)  # Fail before storing anything.
        branch = await _first_branch(branches, session) if session else branches.create()
        with branch.log.writing():
            if repo and not branch.base:
                branch.record(SessionTarget(repo=repo))
            elif repo and repo != branch.target.repo:
                raise Problem(f"That session works on `{branch.target.repo}`. Leave out --repo.")
            finished = await run_prompt(branch, prompt, output, model)
    if output is not OutputFormat.JSON and branch.answers:
        print(f"To go on: forkbot ask --session {branch.log.id} PROMPT", file=sys.stderr)
    return finished


async def run_prompt(
    branch: Branch, prompt: str, output: OutputFormat, model: str | None = None
) -> bool:
    """Run a prompt on a branch, print the run, and return whether it finished.

    Ctrl-C stops the run. Either way, the sandbox is stopped and the answer's files are saved.
    """
    await check_before_masking(branch, prompt)
    branch.accept(AcceptedMessage(speaker=user_name(), text=prompt))
    await branch.commit()
    renderer = _renderer_for(output)
    run, branch.observer = AgentRun(branch, model=model), _StderrObserver()
    async with anyio.create_task_group() as signals:
        await signals.start(on_interrupt, run.stop)
        await run.execute(renderer.render)
        signals.cancel_scope.cancel()
    finished = renderer.finish()
    await files.close(branch)
    try:
        await files.save_answer(branch)
    except Problem as problem:
        if finished:  # A run that failed has already printed the cause.
            branch.notify(Note(f"This answer may not be forkable. {problem}"))
    return finished


async def _first_branch(branches: Branches, id_prefix: str) -> Branch:
    log = await branches.open_log(id_prefix)
    if not log.tree.heads:
        raise Problem(f"Session {log.id} is empty. Start a new one.")
    return branches.of(log, next(iter(log.tree.heads)))


def _renderer_for(output: OutputFormat) -> Renderer:
    out, err = partial(_write, sys.stdout), partial(_write, sys.stderr)
    match output:
        case OutputFormat.TEXT:
            return TextRenderer(out, err)
        case OutputFormat.JSON:
            return JsonRenderer(out)
        case OutputFormat.TRANSCRIPT:
            return TranscriptRenderer(out, err)


class _StderrObserver(NullObserver):
    """Prints each of a branch's notices once, to standard error. It cannot ask questions."""

    def __init__(self) -> None:
        self._printed: set[str] = set()

    def notify(self, notice: Notice) -> None:
        match notice:
            case Note():
                self._print(notice.text)
            case Cloning() if notice.text:
                self._print(f"Cloning the repository: {notice.text}")
            case SettingUp(text=None):
                self._print("The setup has ended.")
            case SettingUp():
                self._print("Setting up the repository…")
            case Summarising(going_on=True):
                self._print("Summarising the conversation…")

    def ask_about_host(self, host: str) -> bool:
        self._print(f"The sandbox may not reach {host}. Add it to the repository's `allow_hosts`.")
        return False

    def _print(self, text: str) -> None:
        if text not in self._printed:
            self._printed.add(text)
            _write(sys.stderr, f"{strip_controls(text)}\n")


def _write(stream: TextIO, text: str) -> None:
    """Write and flush. If that fails, discard all further output and stop the run."""
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:  # The reader has left, as `head` does, or the disk is full.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            print(f"The output could not be written: {error.strerror}.", file=sys.stderr)
        signal.raise_signal(signal.SIGTERM)
