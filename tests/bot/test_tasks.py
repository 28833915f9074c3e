import anyio
import pytest

from bot.problem import Problem
from bot.tasks import BackgroundTasks


async def test_the_blocks_own_error_comes_out_unwrapped_and_ends_the_tasks():
    tasks = BackgroundTasks()
    with pytest.raises(Problem, match="mine"):
        async with tasks.running():
            task = tasks.start(anyio.sleep_forever, "sleeper")
            raise Problem("mine")
    assert task.ended.is_set()
    with pytest.raises(RuntimeError, match="no running owner"):
        tasks.start(anyio.sleep_forever, "late")


async def test_a_task_that_fails_is_logged_and_ends_no_other(caplog):
    async def fail():
        raise ValueError

    tasks = BackgroundTasks()
    async with tasks.running():
        other = tasks.start(anyio.sleep_forever, "sleeper")
        await tasks.start(fail, "failing").wait()
        assert not other.ended.is_set()
    assert "'failing' failed" in caplog.text


async def test_tasks_go_on_while_a_cancelled_owner_cleans_up():
    tasks, asked, answers = BackgroundTasks(), anyio.Event(), []

    async def serve():
        await asked.wait()
        answers.append("served")

    with anyio.CancelScope() as scope:
        async with tasks.running():
            task = tasks.start(serve, "server")
            try:
                scope.cancel()
                await anyio.sleep_forever()
            finally:
                asked.set()
                await task.wait()
    assert answers == ["served"]
