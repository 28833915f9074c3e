"""Branches whose pod ends at an awkward moment. The pods are plain processes."""

import pytest

from adapters.cli.settings import load
from adapters.cli.wiring import open_branches
from bot.agent import events
from bot.branches import eviction, files, history
from bot.branches.adopt import adopt
from bot.branches.agent_run import AgentRun
from bot.branches.records import AcceptedMessage
from bot.sessions.replay import replay
from bot.workspace.pods import workspaces
from bot.workspace.pods.workspace import PodWorkspace
from tests.bot.branches.project import SETTINGS, People, Project, work
from tests.bot.workspace.fixtures import until
from tests.bot.workspace.pods.processes import ProcessCluster

KUBERNETES = '[kubernetes]\nimage = "any"\naddress = "127.0.0.1"\nport = 0\nwarm_pods = 0\n'


class ProjectInPods(Project):
    def __init__(self, folder):
        super().__init__(folder)
        self.cluster, self.limits = ProcessCluster(folder / "pods"), ""

    async def boot(self):
        await self.running.aclose()
        (file := self.folder / "forkbot.toml").write_text(SETTINGS + KUBERNETES + self.limits)
        opening = open_branches(load(file), serving=True)
        self.branches = await self.running.enter_async_context(opening)

    def pod_of(self, branch):
        return self.branches.services.workspaces.pool.find(branch.log.id)

    async def lose_pod(self, branch):
        """Kill the branch's pod, and return once the bot has noticed."""
        self.cluster.pods[self.pod_of(branch).name].kill()
        await until(lambda: not self.pod_of(branch))


@pytest.fixture
async def project(tmp_path, monkeypatch):
    project = ProjectInPods(tmp_path)
    monkeypatch.setattr(workspaces, "KubernetesCluster", lambda namespace: project.cluster)
    async with project.running:
        yield project


async def results_of(branch, *commands, listener=lambda event: None, before_asking=None):
    """Return the results of one reply that has a call for each command."""
    prompt = "\n".join(f"$ {command}" for command in commands)
    branch.accept(AcceptedMessage(speaker="alice", text=prompt))
    assert await AgentRun(branch, before_asking=before_asking).execute(listener) == "finished"
    await files.save_answer(branch)
    return [each.content for each in replay(branch.path).messages[-1 - len(commands) : -1]]


async def test_no_call_that_was_planned_before_a_loss_runs_after_it(project, monkeypatch):
    branch = await project.start({"app.py": "1\n"})
    await work(branch, "echo 2 > app.py")
    prepare, prepared = PodWorkspace.prepare, []

    async def lose_pod_and_fork_before_the_second_call(workspace):
        if prepared == ["first"]:
            prepared.clear()
            await project.lose_pod(branch)
            await history.fork(branch, 1)
        await prepare(workspace)

    def listener(event):
        if isinstance(event, events.ToolExecutionEnd) and event.result.content == "first\n":
            prepared.append("first")

    monkeypatch.setattr(PodWorkspace, "prepare", lose_pod_and_fork_before_the_second_call)
    calls = "echo 3 > app.py; echo first", "touch second", "touch third"
    _, second, third = await results_of(branch, *calls, listener=listener)
    [loss] = branch.observer.notes
    assert "as they were at answer 1. Later changes" in loss
    assert second.startswith(loss) and third.startswith("Not run")
    assert await work(branch, "ls; cat app.py") == "app.py\n2\n"
    assert branch.observer.notes == [loss]


async def test_a_run_goes_on_if_the_pod_ends_before_its_first_call(project):
    branch = await project.start({"app.py": "1\n"})
    await work(branch, "sleep 600 &")
    [told] = await results_of(branch, "true", before_asking=lambda: project.lose_pod(branch))
    [loss] = branch.observer.notes
    assert told.startswith(loss)
    assert "The background processes have ended" in loss and "Later changes" not in loss


async def test_a_checkpoint_that_never_reached_the_log_is_not_lost_in_silence(project, monkeypatch):
    branch = await project.start({"app.py": "1\n"})
    branch.accept(AcceptedMessage(speaker="alice", text="$ echo 2 > app.py"))
    await AgentRun(branch).execute(lambda event: None)
    assert await files.workspace_of(branch).checkpoint()
    await project.lose_pod(branch)

    branch = await project.restart(branch)
    branch.observer = People()
    await files.save_answer(branch)
    [loss] = branch.observer.notes
    assert "as they were at the start. Later changes" in loss


async def test_a_shutdown_saves_a_folder_whose_sandbox_has_been_stopped(project):
    branch = await project.start({"app.py": "1\n"})
    await work(branch, "sleep 600 &")
    [clone] = project.folder.glob("pods/*/workspaces/*/*/workspace")
    (clone / "app.py").write_text("late\n")  # as a background process would
    await files.close(branch)

    branch = await project.restart(branch)
    branch.observer = People()
    assert await work(branch, "cat app.py") == "late\n"
    assert branch.observer.notes == []


async def test_files_too_big_to_save_do_not_renew_their_pod_and_their_loss_is_told(project):
    project.limits = "[limits]\ncheckpoint_mb = 0.1\n"
    branch = await project.start({".gitignore": "big\n"})
    await work(branch, "head -c 1M /dev/urandom > big")
    last_used = project.pod_of(branch).last_used
    assert not await eviction.evict(branch)
    assert project.pod_of(branch).last_used == last_used

    await history.undo(branch)
    await project.lose_pod(branch)
    await history.redo(branch)
    await files.save_answer(branch)
    assert branch.observer.notes[-1].endswith("are gone too: `big`.")


async def test_an_adoption_that_is_lost_with_its_pod_can_be_made_again(project):
    branch = await project.start({"app.py": "1\n"})
    await work(branch, "true")
    await work(fork := await history.fork(branch, 1), "echo 2 > app.py")
    pod = project.cluster.pods[project.pod_of(branch).name]
    await adopt(fork, 2, lambda adoption: pod.kill())
    [loss] = branch.observer.notes
    assert "as they were at answer 1" in loss and "`!undo 1`, and adopt again" in loss

    await history.undo(branch, 1)
    await adopt(fork, 2)
    assert await work(branch, "cat app.py") == "2\n"


async def test_a_pod_follows_what_the_terminal_has_done_on_the_bots_machine(project):
    branch = await project.start({"app.py": "1\n"})
    await work(branch, "echo 2 >> app.py; sleep 600 &")
    async with open_branches(load(project.folder / "forkbot.toml")) as terminal:
        same = await terminal.open(branch.log.id, branch.name)
        same.observer = People()
        await work(same, "echo 3 >> app.py")
    async with branch.locked_for_change():
        assert await work(branch, "cat app.py") == "1\n2\n3\n"
