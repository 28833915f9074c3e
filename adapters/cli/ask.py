"""`forkbot ask`: does one run, and prints it to standard output and standard error."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from textwrap import indent
from typing import TextIO

import anyio

from adapters.cli.checkout import repo_for_ask
from adapters.cli.logs import LogSettings, start_logging
from adapters.cli.running import OutputFormat, on_interrupt, user_name
from adapters.cli.settings import Config, for_this_machine
from adapters.cli.wiring import open_branches, secrets_of
from bot.agent.signal import CancelSignal
from bot.branches import files
from bot.branches.agent_run import AgentRun
from bot.branches.branch import Branch, Branches
from bot.branches.checks import CheckRunner, check_of, failing_lines_of
from bot.branches.observer import NullObserver
from bot.branches.proof import Prover, change_start, changed_source, failure_report, needs_proof
from bot.branches.records import AcceptedMessage, AnswerProved, SessionTarget
from bot.branches.secrets import check_before_masking
from bot.coding.proof import CheckProgress, Proof
from bot.notices import Cloning, Note, Notice, SettingUp, Summarising
from bot.problem import Problem
from bot.render.phrases import strip_controls
from bot.render.proof import remarks, verdict
from bot.render.streams import JsonRenderer, Renderer, TextRenderer, TranscriptRenderer
from bot.sessions.entries import new_id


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
    config = for_this_machine(config)
    if config.no_pods_notice:
        _print_aside(config.no_pods_notice)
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
    """Run a prompt on a branch, print the run and its proof, and return whether it finished.

    If the change breaks the check, a second run follows, in which the model has the failure.
    Ctrl-C stops the work. Either way, the sandbox is stopped and the answer's files are saved.
    """
    await check_before_masking(branch, prompt)
    branch.accept(AcceptedMessage(speaker=user_name(), text=prompt))
    await branch.commit()
    branch.observer = _StderrObserver()
    finished = await _run(branch, output, model)
    answer = branch.latest_answer
    if not (finished and answer and needs_proof(branch, answer)):
        return finished
    since = change_start(branch, answer)
    proof, was_stopped = await _prove(branch, since)
    if proof.is_regression and changed_source(branch, answer) and not was_stopped:
        _print_aside("The check passed before this change, so the model gets the failure.")
        branch.accept(failure_report(branch, proof))
        if finished := await _run(branch, output, model):
            await _prove(branch, since)
    return finished


async def _run(branch: Branch, output: OutputFormat, model: str | None) -> bool:
    renderer, run = _renderer_for(output), AgentRun(branch, model=model)
    async with _interrupted_by_ctrl_c(run.stop):
        await run.execute(renderer.render)
    finished = renderer.finish()
    await files.close(branch)
    try:
        await files.save_answer(branch)
    except Problem as problem:
        if finished:  # A run that failed has already printed the cause.
            branch.notify(Note(f"This answer may not be forkable. {problem}"))
    return finished


async def _prove(branch: Branch, since: int) -> tuple[Proof, bool]:
    """Prove what has changed since an answer. Return the proof, and whether Ctrl-C cut it short."""
    work, stop, answer = new_id(), CancelSignal(), branch.latest_answer
    assert answer

    def show(progress: CheckProgress) -> None:
        branch.notify(Note(f"{progress.label}: {progress.command}"))

    runner = CheckRunner(
        branch, check_of(branch), work=work, payer=None, on_progress=show, reuse=True
    )
    prover = Prover(runner)
    async with _interrupted_by_ctrl_c(stop.cancel):
        with stop.scope():
            await prover.prove_answers(since, branch.latest_number)
    if stop.cancelled:
        prover.give_up("The check was stopped.")
    proof = prover.proof
    branch.record(AnswerProved(work=work, answer=answer, proof=proof))
    await branch.commit()
    if proof.failure and proof.check != "passed":
        _print_aside(indent(failing_lines_of(branch, proof.failure), "  "))
    _print_aside("\n".join([*remarks(proof), f"Verdict: {verdict(proof)}"]))
    return proof, stop.cancelled


@asynccontextmanager
async def _interrupted_by_ctrl_c(stop: Callable[[], None]) -> AsyncIterator[None]:
    async with anyio.create_task_group() as signals:
        await signals.start(on_interrupt, stop)
        yield
        signals.cancel_scope.cancel()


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
            _print_aside(text)


def _print_aside(text: str) -> None:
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
