"""Pods that cannot start, that a crash has left, or that are no longer needed."""

import anyio
import pytest

from bot.problem import Problem
from bot.workspace.pods import pod as pod_module
from bot.workspace.pods.cluster import ClusterBusy, ClusterRefused
from bot.workspace.pods.manifest import disk_limit
from bot.workspace.pods.pool import IdleTimes
from bot.workspace.settings import KubernetesSettings
from tests.bot.workspace.fixtures import sh, until


def before_create(cluster, step):
    """Have `step` see each manifest first. If it returns true, no process is started."""
    create = cluster.create

    async def create_after_step(manifest):
        if not step(manifest):
            await create(manifest)

    cluster.create = create_after_step


async def test_a_refusal_fails_at_once_and_a_full_quota_is_waited_out(in_processes, source):
    answers = [ClusterRefused("cannot be created (no)"), ClusterBusy("cannot be created (quota)")]

    def refuse(manifest):
        if answers:
            raise answers.pop(0)

    async with in_processes() as bot:
        before_create(bot.cluster, refuse)
        trunk = await bot.open(source.url)
        with pytest.raises(Problem, match=r"cannot be created \(no\)"):
            await trunk.prepare()
        assert await sh(trunk, "echo started") == "started"
        [notice] = bot.notices
        assert "cannot be created (quota). forkbot waits up to 300 s" in notice.text


async def test_a_pod_on_a_node_that_never_answers_is_replaced_elsewhere(
    in_processes, source, monkeypatch
):
    monkeypatch.setattr(pod_module, "_SILENT_NODE_SECONDS", 0)
    manifests = []

    async with in_processes() as bot:
        before_create(bot.cluster, lambda manifest: manifests.append(manifest) or not manifests[1:])
        read = bot.cluster.read

        async def read_with_dead_node(name):
            if name in bot.cluster.pods:
                return await read(name)
            return {"metadata": {}, "spec": {"nodeName": "dead"}, "status": {"phase": "Pending"}}

        bot.cluster.read = read_with_dead_node
        assert await sh(await bot.open(source.url), "echo started") == "started"

    first, second = (each["spec"] for each in manifests)
    assert "affinity" not in first
    [[term]] = second["affinity"]["nodeAffinity"].values()
    avoided = {"key": "metadata.name", "operator": "NotIn", "values": ["dead"]}
    assert term["preference"] == {"matchFields": [avoided]}


async def test_a_pod_that_ends_just_after_it_has_dialled_is_replaced(
    in_processes, source, monkeypatch
):
    configure = pod_module.Pod._configure

    async def kill_the_first(pod):
        if len(bot.cluster.pods) == 1:
            bot.cluster.pods[pod.name].kill()
        await configure(pod)

    monkeypatch.setattr(pod_module.Pod, "_configure", kill_the_first)
    async with (
        in_processes() as bot,
        bot.workspaces.open_trial(await bot.spec(source.url)) as trial,
    ):
        await trial.prepare()
        assert len(bot.cluster.pods) == 2
        assert bot.workspaces.pool.warm_ups == {}  # a trial's `setup` is for no other session


async def test_an_idle_pod_offers_its_folders_and_goes_at_the_last_limit(in_processes, source):
    async with in_processes() as bot:
        trunk, pool = await bot.open(source.url), bot.workspaces.pool
        await sh(trunk, "touch unsaved")
        assert await bot.workspaces.idle_folders(0) == []

        pool.idle = IdleTimes(saved=0, unsaved=3600)
        await anyio.lowlevel.checkpoint()
        assert await bot.workspaces.idle_folders(3600) == [("session", "trunk")]

        pod, pool.idle = bot.pod_of(), IdleTimes(saved=0, unsaved=0)
        await until(lambda: pod.is_deleted)
        assert (await trunk.recover()).cause == "This session's pod was deleted when it was idle"


@pytest.mark.parametrize(
    ("resources", "limit"),
    [(None, 40 << 30), ({"limits": {"ephemeral-storage": "1.5G"}}, 1_500_000_000), ({}, None)],
)
def test_a_pod_knows_its_disk_limit(resources, limit):
    assert disk_limit(KubernetesSettings(image="any", resources=resources)) == limit
