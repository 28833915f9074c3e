"""`forkbot doctor` and the other commands, with `[kubernetes]` and a real cluster."""

import asyncio
import json
import signal
import socket
import sys
from copy import copy
from pathlib import Path

import pytest
import yaml

from tests.cluster.cluster import wait_until
from tests.scenarios.installed import PATIENCE, Installed, make_repo
from tests.scenarios.team import SHOP_TABLE, one_platform
from tests.scenarios.test_doctor import a_site, assert_each_holds, get, marked
from tests.standins.mcp import command_table

ONLY_IN_THE_IMAGE = "/home/forkbot/.config/forkbot"
TOOLCHAIN = '[sandbox]\ntoolchains = ["/usr", "~/.config/forkbot"]\n'


@pytest.fixture(autouse=True)
def leaves_no_pod(cluster):
    yield
    assert cluster.pods() == []


def repo_table(name, more=""):
    return f'[repos.{name}]\nurl = "shop"\n{more}\n'


def after(statement):
    """Return the program that is `forkbot`, once a Python statement has run."""
    return sys.executable, "-c", f"{statement}\nfrom adapters.cli.entry import main; main()"


def pins(bot):
    return {pin.name for pin in bot.data.glob("mirrors/*/prepared/refs/checkpoints/*")}


@one_platform
async def test_every_command_works_beside_serve_and_on_its_data(cluster, team):
    # A pod tries to reach the bot for half a minute, so that case runs meanwhile.
    async with asyncio.TaskGroup() as meanwhile:
        meanwhile.create_task(diagnose_a_wrong_address(cluster, team.bot.folder / "other"))
        await use_every_command(cluster, team)


async def diagnose_a_wrong_address(cluster, folder):
    folder.mkdir()
    bot = Installed(folder)
    bot.cluster = copy(cluster)
    bot.cluster.settings = cluster.settings | {"address": "127.0.0.1"}  # in a pod, this is the pod
    [text] = await failures(bot)
    assert "cannot reach forkbot at 127.0.0.1" in text and "NetworkPolicies" in text


async def use_every_command(cluster, team):
    bot, own_size = team.bot, 'resources.requests.memory = "65Mi"'
    async with a_site() as index:
        sandbox = f'{TOOLCHAIN}mirrors.pip = "http://{index}"\n'
        server = command_table("notes") + 'repos = ["docs"]\n'
        others = repo_table("docs", own_size) + repo_table("blog") + sandbox + server
        cluster.settings["warm_pods"] = 0
        shop = f'{SHOP_TABLE}channels = ["{team.chat.channel}"]\nsetup = "echo first > built"\n'
        await team.start(repos=shop + others)
        thread = await team.answered("hello")
        await team.look(thread, 2, "echo kept > /tmp/mark; echo new > added")
        result = await bot.run("doctor")

    assert result.status == 0, result.out
    section = result.out.partition("\nKubernetes\n")[2].partition("\nPackage mirrors\n")[0]
    in_each = ["It has git", "`python3` runs in the sandbox", f"{index} answers in the pod"]
    expected = ["may get, list and delete", "The pod for shop, blog started", *in_each]
    expected += ["The pod for docs started", *in_each, "notes: It has 10 tools", "notes: It runs"]
    assert_each_holds([line for line in section.split("\n") if "✓" in line], expected)
    assert section.count(f"! {ONLY_IN_THE_IMAGE} has no `bin`") == 2
    assert (await team.look(thread, 3, "cat /tmp/mark")).strip() == "kept"  # the same pod
    assert not any(bot.data.glob(".forkbot-trial-*"))

    await bot.shut_down()
    settings, [replaced] = bot.folder / "forkbot.toml", pins(bot)
    [session] = [log.stem for log in bot.data.glob("sessions/*.jsonl")]
    settings.write_text(settings.read_text().replace("echo first", "echo second"))
    await team.resume()
    await team.look(await team.answered("again"), 2, "true")
    [present] = pins(bot) - {replaced}
    listed, patch, set_up = await asyncio.gather(
        bot.run("sessions"),
        bot.run("export", session, "--format", "patch"),
        bot.run("init", "--platform", "none", "--no-verify"),
    )
    assert session in listed.out and "+new" in patch.out
    assert "toolchains from the pods' image" in set_up.out and set_up.status == 0, set_up
    assert (await bot.run("delete", session)).status == 0
    assert (await bot.run("prune", "--older-than", "0", "--yes")).status == 0
    assert pins(bot) == {present}
    assert (await team.look(await team.answered("more"), 2, "cat built")).strip() == "second"
    assert pins(bot) == {present}

    asked = await bot.run("ask", "--repo", "blog", "hello")
    assert asked.status == 0 and "are left out: `~/.config/forkbot`." in asked.err


async def test_a_trial_runs_in_the_image_and_lists_its_hosts(bot):
    make_repo(bot.folder / "shop")
    async with a_site() as index, a_site() as unlisted:
        commands = {
            "setup": f"{get(index)} && ls -d {ONLY_IN_THE_IMAGE} > installed",
            "start": f"ls -d {ONLY_IN_THE_IMAGE} > /tmp/started",
            "check": f"{get(unlisted)}; grep {ONLY_IN_THE_IMAGE} installed && test -s /tmp/started",
        }
        table = "".join(f"{key} = '''{command} '''\n" for key, command in commands.items())
        bot.configure(f'{SHOP_TABLE}{table}allow_hosts = ["{index}"]\n{TOOLCHAIN}')
        result = await bot.run("doctor", "--repo", "shop")
    assert result.status == 0, result.out
    assert f"`setup` reached {index}" in marked(result, "✓")
    assert f"`check` was refused {unlisted}" in marked(result, "!")


async def failures(bot, tables="", **options):
    bot.configure(tables)
    result = await bot.run("doctor", **options)
    assert result.status == 1, result.out
    return marked(result, "✗")


async def test_it_listens_on_the_port_after_the_bots(bot):
    with socket.create_server((bot.cluster.settings["address"], 0)) as taken:
        port = taken.getsockname()[1]
        bot.cluster.settings["port"] = port - 1
        [text] = await failures(bot)
    assert f"port {port} " in text and "only one can run" in text


async def test_no_pod_is_created_that_could_not_be_deleted(bot):
    cluster = bot.cluster
    for command in (
        "create role some --verb create,get,list --resource pods",
        f"create rolebinding some --role some --serviceaccount {cluster.namespace}:default",
    ):
        cluster.kubectl(*command.split())
    token = cluster.kubectl("create", "token", "default")
    kubeconfig = yaml.safe_load(Path(cluster.kubeconfig).read_text())
    for entry in kubeconfig["users"]:
        entry["user"] = {"token": token.strip()}
    cluster.kubeconfig = str(bot.folder / "kubeconfig")
    Path(cluster.kubeconfig).write_text(json.dumps(kubeconfig))
    [text] = await failures(bot)
    assert "lacks the right to: delete." in text and "needs create, get, list and delete" in text


async def test_a_refusal_by_pod_security(bot):
    bot.cluster.label_namespace({"pod-security.kubernetes.io/enforce": "baseline"})
    [text] = await failures(bot)
    assert "violates PodSecurity" in text and "enforce=privileged" in text


async def test_each_repository_gets_its_own_fault(bot):
    make_repo(bot.folder / "shop")
    tables = repo_table("big", 'resources.requests.cpu = "9999"')
    tables += repo_table("typo", 'image = "No/Such:Image"') + repo_table("old")
    changes = (
        "import adapters.cli.doctor.cluster as c; c._HELD_UP_SECONDS = 1\n"
        "import bot.workspace.pods.listener as l; l.source_digest = lambda: 'other'"
    )
    big, typo, old = await failures(bot, tables, program=after(changes))
    assert "big still cannot be scheduled" in big and "Insufficient cpu" in big
    assert "typo cannot pull its image" in typo and "`imagePullSecrets`" in typo
    assert "old has another version of forkbot" in old


async def interrupted_at(bot, words):
    """Press Ctrl-C once `doctor` has printed a line with these words, and return that line."""
    bot.configure("")
    process = await bot.spawn("doctor")
    try:
        async with asyncio.timeout(PATIENCE):
            while words not in (line := (await process.stdout.readline()).decode()):
                assert line, f"doctor ended without saying: {words}"
            process.send_signal(signal.SIGINT)
            out, err = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    assert (process.returncode, out.splitlines()[-1], err) == (1, b"Stopped.", b"")
    return line


async def test_a_full_quota_is_told_at_once(bot):
    kubectl = bot.cluster.kubectl
    kubectl("create", "quota", "none", "--hard", "pods=0")
    wait_until(
        lambda: kubectl("get", "quota", "none", "-o", "jsonpath={.status.used}"), "the quota"
    )
    assert "Raise the namespace's ResourceQuota" in await interrupted_at(bot, "exceeded quota")


async def test_ctrl_c_deletes_a_pod_that_waits(bot):
    bot.cluster.settings["pod_spec"] = {"nodeSelector": {"example.com/pool": "none"}}
    assert "This waits up to 30 s" in await interrupted_at(bot, "cannot be scheduled")
