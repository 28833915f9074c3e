"""What only a cluster has: pods that are warm, idle, lost or refused. See `make test-cluster`."""

import asyncio
import json

import pytest

from tests.bot.workspace.fixtures import DESCRIBE
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Call, Say

pytestmark = one_platform

WORK = (
    "echo one > one.txt; git add one.txt; git commit -qm One; echo mine > ~/notes; "
    "echo build >> .git/info/exclude; mkdir build; head -c 2M /dev/urandom > build/big"
)
FINGERPRINT = f"({DESCRIBE}) | cksum"


@pytest.fixture
def cluster(cluster):
    """With no warm pod, the only pods are those of sessions."""
    cluster.settings["warm_pods"] = 0
    return cluster


async def at_work(team):
    """Return a thread whose first answer has changed files of every kind, and their fingerprint."""
    team.model.script(bash(WORK), bash(FINGERPRINT), Say("Done."))
    thread = await team.answered("do some work")
    return thread, team.model.requests[-1].results[-1]


def texts(team, thread):
    return "\n".join(post.text for post in team.chat.posts(thread))


async def test_a_run_whose_node_dies_goes_on_from_the_last_checkpoint(cluster, power, team):
    await team.start()
    thread, files = await at_work(team)
    [first] = cluster.pods()

    team.model.script(
        Say(Call("write", path="draft.txt", content="unsaved\n")),
        bash("echo working; sleep 600"),
        bash(FINGERPRINT),
        Say(Call("write", path="draft.txt", content="again\n")),
        Say("Finished."),
    )
    await team.reply(thread, "go on")
    await team.post(thread, "working")
    await asyncio.to_thread(cluster.cut_power, first.node)

    assert (await team.answer(thread, 2)).text.startswith("Finished.")
    _, told, restored, _ = team.model.requests[-1].results[-4:]
    loss = (
        f"This session's pod was lost on the node {first.node}: its connection fell silent, so the "
        "files are back as they were at answer 1. Later changes and commits are no longer in "
        "place. That includes the edits to `draft.txt`."
    )
    assert told.startswith(loss)
    assert texts(team, thread).count(loss) == 1
    assert restored == files
    [second] = cluster.pods()
    assert second.node != first.node
    assert await team.look(thread, 3, "cat one.txt draft.txt") == "one\nagain\n"


async def test_no_call_runs_on_files_that_the_model_does_not_know_to_be_lost(cluster, team):
    await team.start()
    deleted = asyncio.Event()
    team.model.script(
        bash("echo draft > draft.txt"),
        Say("Written. ", deleted, Call("bash", command="touch ran")),
        bash("ls draft.txt ran"),
        Say("Finished."),
    )
    thread = await team.ask("go")
    await team.post(thread, "Written.")
    cluster.delete_pod(cluster.pods()[0].name)
    await team.until(lambda: "was deleted." in team.bot.log)
    deleted.set()

    await team.answer(thread, 1)
    _, told, listed = team.model.requests[-1].results
    assert told.startswith("This session's pod was deleted, so the files are back as they were at")
    assert listed.count("No such file") == 2
    assert texts(team, thread).count("This session's pod was deleted") == 1


async def test_a_loss_after_the_last_call_is_told_with_the_answer(cluster, team):
    await team.start()
    deleted = asyncio.Event()
    team.model.script(bash("touch draft.txt"), Say("It is written. ", deleted, "Finished."))
    thread = await team.ask("go")
    await team.post(thread, "It is written.")
    cluster.delete_pod(cluster.pods()[0].name)
    await team.until(lambda: "was deleted." in team.bot.log)
    deleted.set()

    await team.post(thread, "so the files are back as they were at the start")
    await team.answer(thread, 1)
    assert "No such file" in await team.look(thread, 2, "ls draft.txt")
    assert "files are back" in team.model.requests[-1].prompts[-1]


async def test_a_pod_that_is_lost_or_idle_between_answers_costs_nothing(cluster, team):
    await team.start()
    thread, files = await at_work(team)
    cluster.delete_pod(cluster.pods()[0].name)
    await team.until(lambda: "was deleted." in team.bot.log)
    assert await team.look(thread, 2, FINGERPRINT) == files

    await team.bot.shut_down()
    assert cluster.pods() == []
    await team.start(platform="[limits]\nidle_sandbox_minutes = 0.02")
    assert await team.look(thread, 3, FINGERPRINT) == files
    await team.until(lambda: not cluster.pods())
    await team.reply(thread, "!diff")
    assert "one.txt" in (await team.post(thread, "From the start to answer 3")).text
    assert cluster.pods() == []
    assert await team.look(thread, 4, FINGERPRINT) == files
    assert "files are back" not in texts(team, thread)


async def test_a_deleted_session_takes_its_pod_along(cluster, team):
    await team.start()
    await at_work(team)
    await team.jobs_done()
    [log] = team.bot.data.glob("sessions/*")
    assert (await team.bot.run("delete", log.stem)).status == 0
    await team.until(lambda: not cluster.pods())
    assert list(team.bot.data.glob(f"*/{log.stem}*")) == []


async def test_a_shutdown_saves_what_a_background_process_wrote_and_a_crash_is_told(cluster, team):
    await team.start()
    team.model.script(
        bash("(until [ -e /tmp/go ]; do sleep .1; done; echo late > late; sleep 600) &")
    )
    thread = await team.answered("start the build")
    [pod] = cluster.pods()
    go = "for p in /proc/[0-9]*; do [ -d $p/root/workspace ] && touch $p/root/tmp/go; done 2>&-"
    wait = "until [ -s /var/lib/forkbot/workspaces/*/*/workspace/late ]; do sleep .1; done"
    await asyncio.to_thread(cluster.kubectl, "exec", pod.name, "--", "sh", "-c", f"{go}; {wait}")

    await team.restart()
    assert await team.look(thread, 2, "cat late; sleep 600 &") == "late\n"
    assert "files are back" not in texts(team, thread)

    await team.crash()
    await team.resume()
    await team.look(thread, 3, "true")
    loss = "as they were at answer 2. The background processes have ended, and what they wrote"
    assert loss in texts(team, thread) and loss in team.model.requests[-1].prompts[-1]


async def test_after_a_crash_no_orphan_stays_and_the_run_goes_on(cluster, team):
    await team.start()
    thread, files = await at_work(team)
    team.model.script(bash("touch unsaved; echo working; sleep 600"))
    await team.reply(thread, "go on")
    await team.post(thread, "working")
    [orphan] = cluster.pods()
    await team.crash()

    team.model.script(bash(FINGERPRINT), Say("Finished."))
    await team.resume()
    await team.answer(thread, 2)
    loss = "which ended this session's pod, so the files are back as they were at answer 1"
    assert loss in team.model.requests[-1].prompts[-1]
    assert loss in texts(team, thread)
    assert team.model.requests[-1].results[-1] == files
    await team.until(lambda: orphan.name not in [pod.name for pod in cluster.pods()])


async def test_a_data_folder_moves_between_the_two_modes(cluster, team):
    team.bot.cluster = None
    await team.start()
    thread, files = await at_work(team)
    await team.bot.shut_down()

    team.bot.cluster = cluster
    await team.start()
    assert await team.look(thread, 2, FINGERPRINT) == files
    files = await team.look(thread, 3, f"echo two > two.txt; {FINGERPRINT}")
    assert len(cluster.pods()) == 1
    assert team.bot.clones() == []
    await team.bot.shut_down()

    team.bot.cluster = None
    await team.start()
    assert await team.look(thread, 4, FINGERPRINT) == files
    await team.reply(thread, "!diff")
    diff = (await team.post(thread, "From the start to answer 4")).text
    assert "one.txt" in diff and "two.txt" in diff
    assert cluster.pods() == []


async def test_a_new_thread_takes_the_warm_pod_and_a_fork_shares_its_parents(cluster, team):
    cluster.settings["warm_pods"] = 1
    repo = f'{SHOP_TABLE}setup = "echo $RANDOM$RANDOM > ~/built"\nsetup_env = ["INDEX_TOKEN"]\n'
    await team.start(repos=repo, INDEX_TOKEN="token-for-setup-alone")
    team.model.script(bash("cat ~/built"))
    thread = await team.answered("which build?")
    built = team.model.requests[-1].results[-1]

    def names():
        return {pod.name for pod in cluster.pods()}

    await team.until(lambda: [pod.phase for pod in cluster.pods()] == ["Running"] * 2)
    before = names()
    await team.reply(thread, "!fork")
    fork, _ = await team.fork_thread(thread)
    assert await team.look(fork, 2, "cat ~/built") == built
    assert names() == before

    team.model.script(bash("cat ~/built"))
    await team.answered("and this one?")
    assert team.model.requests[-1].results == [built]
    sessions = "ls /var/lib/forkbot/checkpoints"
    held = [cluster.kubectl("exec", name, "--", "sh", "-c", sessions).split() for name in before]
    assert sorted(held) == sorted([f"{log.stem}.git"] for log in team.bot.data.glob("sessions/*"))

    secrets = ["token-for-setup-alone", *team.chat.env.values(), *team.model.env.values()]
    for pod in cluster.pods():
        assert [each for each in secrets if each in json.dumps(pod.spec)] == []
        assert pod.spec["automountServiceAccountToken"] is False


async def test_a_repository_has_its_own_limits_and_a_pod_that_passes_them_is_replaced(
    cluster, team
):
    limits = 'resources = { limits = { memory = "300Mi" }, requests = { memory = "64Mi" } }\n'
    await team.start(repos=SHOP_TABLE + limits)
    hog = "python3 -c 'import time; held = [b\"x\" * 2**20 for _ in range(600)]; time.sleep(60)'"
    team.model.script(bash(hog), bash("echo alive"), Say("Finished."))
    await team.answered("use much memory")

    stopped, after = team.model.requests[-1].results
    assert "memory" in stopped or "137" in stopped  # the watchdog's words, or the kernel's kill
    assert after.startswith("alive")
    assert cluster.pods()[0].spec["containers"][0]["resources"]["limits"] == {"memory": "300Mi"}


@pytest.mark.parametrize(
    ("repo", "labels", "cause"),
    [
        ('image = "localhost/absent:1"', {}, "cannot pull its image `localhost/absent:1`"),
        ('resources.requests.cpu = "1000"', {}, "Insufficient cpu"),
        ("", {"pod-security.kubernetes.io/enforce": "baseline"}, "violates PodSecurity"),
    ],
    ids=["image", "scheduling", "pod security"],
)
async def test_a_pod_that_cannot_start_reaches_the_thread_with_the_cause(
    cluster, team, repo, labels, cause
):
    cluster.settings["start_seconds"] = 10 if "cpu" in repo else 300
    cluster.label_namespace(labels)
    await team.start(repos=SHOP_TABLE + repo)
    thread = await team.ask("hello")
    assert cause in (await team.post(thread, "The operator can mend that")).text
    await team.jobs_done()
    await team.until(lambda: not cluster.pods())


async def test_a_thread_waits_for_the_quota_and_is_told_why(cluster, team):
    def allow(pods):
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}}
        cluster.kubectl(
            "apply", "-f-", input=json.dumps(quota | {"spec": {"hard": {"pods": pods}}})
        )
        cluster.kubectl("wait", "quota/few", f"--for=jsonpath={{.status.hard.pods}}={pods}")

    await asyncio.to_thread(allow, 0)
    await team.start()
    team.model.script(bash("echo started"))
    thread = await team.ask("hello")
    await team.post(thread, "exceeded quota")
    await asyncio.to_thread(allow, 1)
    await team.answer(thread, 1)
    assert team.model.requests[-1].results == ["started\n"]
