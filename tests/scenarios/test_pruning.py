"""`forkbot prune`, the sizes in `forkbot sessions`, and the shared content that `delete` frees."""

import asyncio
import fcntl
import re
import shutil
import signal
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from bot.chat.job_records import JobDone
from tests.bot.workspace.shared_store import blob_of, shared, write
from tests.disks import needs_loop_devices
from tests.scenarios.installed import PATIENCE, make_repo
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Say

pytestmark = pytest.mark.slow


@pytest.fixture
def ask(bot, model):
    """A function that has the model run a command, and returns the session's id."""
    make_repo(bot.folder / "shop")
    settings = f'model = "test/test-model"\n{model.settings("anthropic")}{SHOP_TABLE}'
    bot.configure(settings, **model.env)

    async def ask(command, *options, prompt="do it"):
        model.script(bash(command), Say("Done."))
        result = await bot.run("ask", *options, prompt)
        assert result.status == 0, result.err
        return re.findall(r"--session (\w+)", result.err)[0]

    return ask


def log_of(bot, session):
    return bot.data / "sessions" / f"{session}.jsonl"


def stored(bot):
    return {log.stem for log in bot.data.glob("sessions/*")}


async def age(bot, days, *sessions):
    """Make all that has happened in the sessions so many days old."""
    time = f'"time":"{(datetime.now(UTC) - timedelta(days)).isoformat()}"'
    for log in (log_of(bot, session) for session in sessions):
        log.write_text(re.sub(r'"time":"[^"]*"', time, log.read_text()))
    await bot.run("reindex")


async def asking(bot, days):
    """Start `prune`, and return its process and its output once it waits for an answer."""
    process = await bot.spawn("prune", "--older-than", days, stdin=subprocess.PIPE)
    shown = await asyncio.wait_for(process.stdout.readuntil(b"[y/N] "), PATIENCE)
    return process, shown.decode()


async def answer(process, text):
    out, err = await asyncio.wait_for(process.communicate(text.encode()), PATIENCE)
    return process.returncode, out.decode() + err.decode()


async def test_prune_shows_what_would_go_and_deletes_only_when_told(bot, ask):
    old = await ask(write("common", "private"), prompt="old teapots")
    revived = await ask(write("common"))
    await age(bot, 31, old, revived)
    await ask("true", "--session", revived)

    process, shown = await asking(bot, "30")
    assert old in shown and "old teapots" in shown and revived not in shown
    assert re.search(r"1\.[12] MB  shared content", shown)
    assert await answer(process, "\n") == (0, "Nothing was deleted.\n")
    process, _ = await asking(bot, "30")
    process.send_signal(signal.SIGINT)
    assert await asyncio.wait_for(process.wait(), PATIENCE) == 1
    unattended = await bot.run("prune", "--older-than", "30", stdin=subprocess.DEVNULL)
    assert unattended.status == 1 and "--yes" in unattended.err
    assert "no session to delete" in (await bot.run("prune", "--older-than", "31.5")).out
    assert stored(bot) == {old, revived} and shared(bot.data, "private")

    process, shown = await asking(bot, "30")
    [size] = re.findall(r"would free (.*):", shown)
    assert await answer(process, "y\n") == (0, f"Deleted 1 session, and freed {size}.\n")
    assert not list(bot.data.glob(f"*/{old}*")) and stored(bot) == {revived}
    assert shared(bot.data, "common", "private") == ["common"]
    assert not any(b"teapots" in path.read_bytes() for path in bot.data.glob("index.db*"))


@pytest.mark.parametrize("days", ["-1", "nan", "inf", "30d", ""])
async def test_bad_days_are_refused(bot, days):
    result = await bot.run("prune", "--older-than", days, "--yes")
    assert result.status == 2 and "is no number of days" in result.err


async def test_sessions_that_may_be_needed_stay(bot, ask):
    damaged, running, woken, idle = [await ask("true") for _ in range(4)]
    with log_of(bot, damaged).open("a") as log:
        log.write("not JSON\n")
    with log_of(bot, running).open() as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        process, shown = await asking(bot, "0")
    assert f"{damaged} stays: its log is damaged" in shown
    assert f"{running} stays: it is in use" in shown
    await ask("true", "--session", woken)
    status, said = await answer(process, "yes\n")
    assert status == 1 and f"{woken} has just been used" in said and "Deleted 1 session" in said
    assert stored(bot) == {damaged, running, woken} and idle in shown


async def test_a_repository_goes_once_neither_a_session_nor_the_settings_have_it(bot, ask):
    def repositories():
        return sorted(path.name.split("-")[0] for path in bot.data.glob("mirrors/*.git"))

    settings = bot.folder / "forkbot.toml"
    settings.write_text(settings.read_text() + f"setup = '''{write('installed')}'''\n")
    old, recent = await ask("true"), await ask(write("kept"))
    await age(bot, 9, old)
    (bot.folder / "shop").rename(bot.folder / "moved")
    settings.write_text(settings.read_text().replace('url = "shop"', 'url = "moved"'))
    moved = await ask("true")
    assert (await bot.run("prune", "--older-than", "5", "--yes")).status == 0
    assert repositories() == ["moved", "shop"] and shared(bot.data, "kept")

    await age(bot, 9, recent, moved)
    (bot.data / "sessions/garbled.jsonl").write_text("not JSON\n")
    unsure = await bot.run("prune", "--older-than", "5", "--yes")
    assert "these sessions use: garbled" in unsure.out and repositories() == ["moved", "shop"]
    assert (await bot.run("delete", "garbled")).status == 0
    assert "the repository shop-" in (await bot.run("prune", "--older-than", "5", "--yes")).out
    assert not list(bot.data.glob("*/shop*")) and repositories() == ["moved"]
    assert shared(bot.data, "installed")


@one_platform
async def test_delete_and_prune_work_beside_serve(team):
    bot = team.bot
    await team.start()
    team.model.script(bash(write("common", "private")), Say("One."))
    await team.answered("first")
    [first] = stored(bot)
    team.model.script(bash(write("common")), Say("Two."))
    thread = await team.answered("second")
    [second] = stored(bot) - {first}

    assert (await bot.run("delete", first)).status == 0
    assert shared(bot.data, "common", "private") == ["common"]
    pruned = await bot.run("prune", "--older-than", "0", "--yes")
    assert f"{second} stays: it is in use" in pruned.out
    team.model.script(bash("git hash-object common"))
    await team.reply(thread, "!fork 1 look")
    child, _ = await team.fork_thread(thread)
    await team.answer(child, 2)
    assert team.model.requests[-1].results[-1].strip() == blob_of("common")

    await bot.shut_down()
    log, done = log_of(bot, second), f'"kind":"{JobDone.kind}"'
    whole = log.read_text()
    log.write_text(whole.replace(done, '"kind":"unknown"', 1))
    await bot.run("reindex")
    assert "unfinished work" in (await bot.run("prune", "--older-than", "0", "--yes")).out
    assert stored(bot) == {second}


async def test_delete_waits_for_a_backup_and_says_what_it_could_not_free(bot, ask):
    going, damaged = await ask(write("private")), await ask("echo small > note")
    for pack in bot.data.glob(f"checkpoints/{damaged}.git/objects/pack/*"):
        pack.unlink()
    with (bot.data / "mirrors/packs.lock").open("a") as backup:
        fcntl.flock(backup, fcntl.LOCK_EX)
        process = await bot.spawn("delete", going, stdin=subprocess.PIPE)
        await asyncio.wait_for(process.stderr.readuntil(b"Waiting for a backup"), PATIENCE)
        assert going in stored(bot)
    status, said = await answer(process, "")
    assert status == 1 and f"cannot be read: {damaged}" in said and shared(bot.data, "private")
    assert (await bot.run("delete", damaged)).status == 0
    assert not shared(bot.data, "private")


@needs_loop_devices
async def test_a_full_disk_is_freed_and_a_power_cut_after_that_loses_nothing(disk, bot, ask, model):
    first, second = await ask(write("common", "private")), await ask(write("common"))
    for folder in (*bot.data.glob("workspaces/*"), bot.data / f"changes/{first}.git"):
        shutil.rmtree(folder)  # or deleting these would make the room for a new pack
    disk.sync()
    filler = bot.data / "workspaces/filler"
    subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=64k"], capture_output=True)
    full = await bot.run("delete", first)
    assert full.status == 1 and "could not be freed" in full.err and stored(bot) == {second}
    assert shared(bot.data, "common", "private") == ["common", "private"]

    filler.unlink()
    assert (await bot.run("prune", "--older-than", "1", "--yes")).status == 0
    disk.cut_power()
    disk.mount_again()
    assert shared(bot.data, "common", "private") == ["common"]
    await ask("git hash-object common", "--session", second)
    assert model.requests[-1].results[-1].strip() == blob_of("common")


async def test_sessions_shows_own_and_shared_sizes_and_follows_no_link(bot, ask):
    async def sizes():
        result = await bot.run("sessions")
        assert "The repositories take" in result.err
        rows = (line.split() for line in result.out.splitlines()[1:])
        unit = {"KB": 1 / 1024, "MB": 1}
        return {row[0]: [int(float(row[at]) * unit[row[at + 1]]) for at in (4, 6)] for row in rows}

    first = await ask(f"cd; {write('a', 'b')}; ln a hard; ln -s /usr link")
    second = await ask(f"cd; {write('a')}")
    assert await sizes() == {first: [2, 2], second: [1, 0]}
    await ask(f"cd; {write('c')}", "--session", second)
    assert await sizes() == {first: [2, 2], second: [2, 1]}
    shutil.rmtree(bot.data / "workspaces" / second)
    assert (await sizes())[second] == [0, 1]


@pytest.mark.parametrize(("sample", "root"), [("format-1", "data"), ("format-1-serving", ".")])
async def test_the_data_of_released_versions_is_measured_and_pruned(bot, sample, root):
    bot.configure("")
    bot.data.mkdir(mode=0o700)
    archive = Path(__file__).parents[1] / "stored" / sample / "data.tar.gz"
    subprocess.run(["tar", "-xzf", archive, "-C", bot.folder / root], check=True)
    before = stored(bot)
    assert len((await bot.run("sessions")).out.splitlines()) == len(before) + 1 > 1
    kept = await bot.run("prune", "--older-than", "100000", "--yes")
    assert kept.status == 0 and stored(bot) == before and list(bot.data.glob("mirrors/*.git"))
    pruned = await bot.run("prune", "--older-than", "0", "--yes")
    assert pruned.status == 0
    assert stored(bot) == set(re.findall(r"(\w+) stays: it has unfinished work", pruned.out))
    assert bool(list(bot.data.glob("mirrors/*.git"))) == bool(stored(bot))
