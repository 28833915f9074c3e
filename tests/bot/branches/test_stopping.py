"""What the model learns of a run that was stopped."""

import pytest

from bot.agent import events
from bot.branches import files
from bot.branches.adopt import adopt
from bot.branches.history import fork
from bot.branches.records import AcceptedMessage, SessionTarget
from bot.branches.shell_run import ShellRun
from bot.sessions.replay import replay
from tests.bot.branches.vendors import ask

NOTE = "Your last run was stopped"


def stop_at_first_call(run, event):
    if isinstance(event, events.ToolExecutionStart):
        run.stop()


async def run_shell_command(branch, react=lambda run, event: None):
    run = ShellRun(branch, AcceptedMessage(speaker="alice", text="true"), payer=None)
    await run.execute(lambda event: react(run, event))
    await files.save_answer(branch)


async def adopt_a_fork(branch):
    child = await fork(branch, branch.latest_number)
    await ask(child, "$ touch theirs")
    await adopt(child, child.latest_number)


async def do_nothing(branch):
    pass


async def next_prompt(branch):
    await ask(branch, "Hello")
    return replay(branch.path).messages[-2].content


@pytest.fixture
def branch(branches):
    branch = branches.create()
    branch.record(SessionTarget(repo="shop"))
    return branch


@pytest.mark.parametrize("in_between", [do_nothing, run_shell_command, adopt_a_fork])
async def test_the_model_is_told_once_of_a_stop_whatever_answers_came_since(branch, in_between):
    await ask(branch, "$ sleep 600", react=stop_at_first_call)
    await in_between(branch)
    assert NOTE in await next_prompt(branch)
    assert NOTE not in await next_prompt(branch)


async def test_a_stopped_shell_command_is_not_a_stop_of_the_models_run(branch):
    await ask(branch, "$ true")
    await run_shell_command(branch, stop_at_first_call)
    assert branch.answers[branch.latest_answer].outcome == "stopped"
    assert NOTE not in await next_prompt(branch)
