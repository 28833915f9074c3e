"""The data folder's disk loses its power at chosen moments."""

import asyncio
import shutil

import pytest

from tests.disks import needs_loop_devices
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Say

pytestmark = [needs_loop_devices, one_platform]

WITH_SETUP = f'{SHOP_TABLE}setup = "echo installed > ~/lib; date +%N > ~/made"\n'
COMMIT = "echo tea > menu; git add menu; git commit -qm 'Add a menu'"
LOOK = (
    "git fsck --no-dangling --no-progress; git status -s; git log --format=%s; cat menu AGENTS.md"
)
WHOLE = ["Add a menu", "Start", "tea", "Prices are in cents."]


def notices(team, thread):
    return [post.text for post in team.chat.posts(thread) if "lost power" in post.text]


async def test_answers_workspaces_and_the_environment_outlive_a_cut(disk, team):
    await team.start(repos=WITH_SETUP)
    team.model.script(bash(f"{COMMIT}; cat ~/made"))
    thread = await team.answered("write a menu")
    [made] = team.model.requests[-1].results
    await team.jobs_done()
    await team.cut_power(disk)
    await team.resume()

    assert (await team.look(thread, 2, LOOK)).splitlines() == WHOLE
    assert notices(team, thread) == [] and "lost power" not in team.model.requests[-1].text
    await team.reply(thread, "!diff")
    await team.until(
        lambda: any(b"+tea" in b"".join(p.files.values()) for p in team.chat.all_posts)
    )
    await team.reply(thread, "!fork 1")
    fork, _ = await team.fork_thread(thread)
    assert (await team.look(fork, 2, LOOK)).splitlines() == WHOLE

    team.model.script(bash("git status -s; cat AGENTS.md ~/lib ~/made"))
    await team.answered("a new thread")
    assert team.model.requests[-1].results == [f"Prices are in cents.\ninstalled\n{made}"]


async def test_a_cut_in_mid_run_is_reported_and_what_reached_the_disk_is_kept(disk, team):
    await team.start()
    team.model.script(bash(COMMIT))
    thread = await team.answered("write a menu")
    work = "echo kept > draft; sync draft; echo cake > more; git add more; git commit -qm More"
    team.model.script(bash(work), Say("Nearly ", asyncio.Event()))
    await team.reply(thread, "add cake", files={"order.txt": b"two cakes\n"})
    await team.post(thread, "Nearly")
    await team.received(await team.reply(thread, "and be quick"))  # its receipt syncs the log
    await team.cut_power(disk)

    team.model.script(bash(f"{LOOK} ~/attachments/*/order.txt ~/recovered-*/workspace/*"))
    await team.resume()
    await team.answer(thread, 2)
    request = team.model.requests[-1]
    assert request.results[-1].splitlines() == [*WHOLE, "two cakes", "kept"]
    await team.jobs_done()
    [notice] = notices(team, thread)
    assert "answer 1" in notice and "draft" in notice and "more" not in notice
    assert "lost power" in request.prompts[-1]


async def test_a_loss_is_reported_when_a_command_is_the_first_to_find_it(disk, team):
    await team.start()
    team.model.script(bash(COMMIT))
    thread = await team.answered("write a menu")
    await team.jobs_done()
    [clone] = team.bot.clones()
    (clone / "late.log").write_text("as a background process would write it\n")
    disk.sync()
    await team.cut_power(disk)
    await team.resume()
    await team.reply(thread, "!fork")
    assert "late.log" in (await team.post(thread, "lost power")).text


@pytest.mark.slow
async def test_a_recovery_needs_no_room_for_a_second_copy(disk, team):
    await team.start()
    threads = []
    for _ in range(2):  # their processes keep them from being evicted
        team.model.script(bash("for i in 1 2 3; do yes | head -c 18M > ~/$i; done; sleep 600 &"))
        threads.append(await team.answered("install it"))
    await team.jobs_done()
    free = shutil.disk_usage(disk.path).free
    (disk.path / "ballast").write_bytes(bytes(free - (30 << 20)))
    disk.sync()
    await team.cut_power(disk)
    await team.resume()
    for thread in threads:
        assert await team.look(thread, 2, "cat ~/? | wc -c") == f"{54 << 20}\n"


@pytest.mark.parametrize("ending", ["shut down", "idle"])
async def test_files_that_no_checkpoint_holds_outlive_a_later_cut(disk, team, ending):
    minutes = 0.02 if ending == "idle" else 10
    limits = f"[limits]\ncheckpoint_mb = 1\nidle_sandbox_minutes = {minutes}\n"
    await team.start(repos=f"{limits}{SHOP_TABLE}")
    team.model.script(bash("head -c 3000000 /dev/urandom > ~/big; cksum < ~/big"))
    thread = await team.answered("build it")
    [checksum] = team.model.requests[-1].results
    await team.post(thread, "Too big for a checkpoint")
    if ending == "idle":
        await team.until(lambda: not list(team.bot.data.glob("workspaces/*/*/unsynced-*")))
    else:
        await team.bot.shut_down()
    await team.cut_power(disk)
    await team.resume()
    assert await team.look(thread, 2, "cksum < ~/big") == checksum
    assert notices(team, thread) == []
