"""deploy/kubernetes, applied as an operator would apply it."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import tomlkit
import yaml
from anyio.to_thread import run_sync

from bot.workspace.pods.manifest import pod_manifest
from bot.workspace.pods.protocol import Invitation
from bot.workspace.settings import KubernetesSettings
from tests.cluster.cluster import ADDRESS, IMAGE, LOCAL_CLUSTER, Cluster
from tests.scenarios.installed import PATIENCE, make_repo
from tests.scenarios.team import bash
from tests.standins.git import TOKEN, GitServer
from tests.standins.model import ModelStandin, Say
from tests.standins.slack import SlackStandin

pytestmark = pytest.mark.skipif(not IMAGE, reason="It needs a cluster. Run `make test-cluster`.")

_DEPLOY = Path(__file__).parents[2] / "deploy/kubernetes"
_BOT = "pod/forkbot-0"


def customize(folder, namespace, settings):
    """Copy deploy/kubernetes, and fill in the namespace, the image and these settings."""
    shutil.copytree(_DEPLOY, folder)
    kustomization = yaml.safe_load((folder / "kustomization.yaml").read_text())
    kustomization["namespace"] = namespace
    kustomization["images"] = [{"name": "forkbot", "newName": IMAGE}]
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
    example = tomlkit.loads((folder / "forkbot.toml").read_text()).unwrap()
    example["kubernetes"]["image"] = IMAGE
    (folder / "forkbot.toml").write_text(tomlkit.dumps(example | tomlkit.loads(settings).unwrap()))
    return folder


@contextmanager
def volume_for_the_bot(cluster):
    """Make a volume by hand on the local cluster, which has no provisioner."""
    if not LOCAL_CLUSTER:
        yield
        return
    node = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["node1"]}
    spec = {
        "capacity": {"storage": "100Gi"},
        "accessModes": ["ReadWriteOnce"],
        "claimRef": {"namespace": cluster.namespace, "name": "forkbot-home"},
        "hostPath": {"path": f"/var/lib/{cluster.namespace}", "type": "DirectoryOrCreate"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}},
    }
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "spec": spec}
    volume["metadata"] = {"name": cluster.namespace}
    cluster.kubectl("create", "--filename=-", input=yaml.safe_dump(volume))
    try:
        yield
    finally:
        cluster.kubectl("delete", "persistentvolume", cluster.namespace, "--wait=false")


def assert_the_bot_can_create_only_session_pods(cluster):
    settings = KubernetesSettings(image=IMAGE)
    session = pod_manifest("tried", "id", settings, Invitation.model_construct())
    [container] = session["spec"]["containers"]

    def create(pod):
        account = f"--as=system:serviceaccount:{cluster.namespace}:forkbot"
        cluster.kubectl("create", account, "--dry-run=server", "-f-", input=json.dumps(pod))

    def with_spec(**fields):
        return session | {"spec": session["spec"] | fields}

    create(session)
    plain, privileged = (
        container | {"securityContext": {"privileged": on}} for on in (False, True)
    )
    for cause, pod in {
        "needs the labels": session | {"metadata": {"name": "tried"}},
        "user namespace": with_spec(hostUsers=True, containers=[plain]),
        "may not be privileged": with_spec(containers=[privileged]),
        "no volume of a node": with_spec(volumes=[{"name": "cache", "hostPath": {"path": "/tmp"}}]),
    }.items():
        with pytest.raises(AssertionError, match=cause):
            create(pod)


async def test_the_deployed_bot_answers_from_a_session_pod_and_keeps_its_data(tmp_path):
    async with SlackStandin(ADDRESS) as slack, ModelStandin(ADDRESS) as model:
        with GitServer(tmp_path, ADDRESS) as git, Cluster() as cluster, volume_for_the_bot(cluster):

            async def kubectl(*arguments):
                """Run it in a thread, since the bot talks to this loop's stand-ins meanwhile."""
                return await run_sync(cluster.kubectl, *arguments)

            async def ready():
                await kubectl("rollout", "status", "statefulset/forkbot", f"--timeout={PATIENCE}s")
                await slack.connected()

            async def answered(thread, number):
                def footers():
                    return [p for p in slack.posts(thread) if f"answer {number} ·" in p.text]

                await slack.until(footers, PATIENCE)
                return model.requests[-1].results[-1]

            url = git.host("acme/shop", make_repo(tmp_path / "shop"))
            repo = f'[repos.shop]\nurl = "{url.replace("//", f"//bot:{TOKEN}@")}"\n'
            tables = f"{model.settings('anthropic')}{slack.settings()}{repo}"
            folder = tmp_path / "kubernetes"
            customize(folder, cluster.namespace, f'model = "test/test-model"\n{tables}')
            tokens = (f"--from-literal={k}={v}" for k, v in (slack.env | model.env).items())
            await kubectl("create", "secret", "generic", "forkbot-tokens", *tokens)
            await kubectl("apply", "--kustomize", folder)
            await ready()

            model.script(bash("echo kept > note; ls"), Say("Noted."))
            thread = (await slack.say(slack.alice, "take a note", mention=True)).id
            assert "prices.py" in await answered(thread, 1)
            assert (first_pods := {pod.name for pod in cluster.pods()})
            assert await kubectl("exec", _BOT, "--", "find", ".", "-name", "note") == ""
            log = await kubectl("logs", _BOT)
            assert '"level": "warning"' not in log and '"level": "error"' not in log, log

            await kubectl("delete", _BOT)
            await kubectl("wait", "--for=create", _BOT, f"--timeout={PATIENCE}s")
            await ready()
            model.script(bash("cat note"))
            await slack.say(slack.alice, "read it back", thread=thread)
            assert await answered(thread, 2) == "kept\n"
            assert first_pods.isdisjoint(pod.name for pod in cluster.pods())
            await run_sync(assert_the_bot_can_create_only_session_pods, cluster)
