"""What an operator does: watch, back up, restore, and deal with damage."""

import asyncio
import fcntl
import json
import re
import resource
import shutil
import socket
import stat
import subprocess
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from adapters.cli.data_dir import CONTENTS
from adapters.terminal.store import FOLDER, Post, PostStore
from bot.render.page import Page
from tests.bot.workspace.fixtures import until
from tests.bot.workspace.shared_store import is_awaited
from tests.scenarios.installed import COMMAND, git
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Say

MANUAL = Path(__file__).parents[2] / "docs/operating.md"


def follow_manual(heading, bot, **variables):
    script = re.search(rf"## {heading}\n.*?```sh\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    subprocess.run(["sh", "-c", script], env=bot.env | variables, cwd=bot.folder, check=True)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@one_platform
async def test_a_backup_of_a_running_bot_is_restored_into_another_folder(github, team):
    bot, model = team.bot, team.model
    await team.start_on(github, repo='setup = "mkdir -p ~/tools; echo installed > ~/tools/one"\n')
    model.script(bash("echo tea > menu"), Say("Tea."), bash("echo cake >> menu"), Say("Cake."))
    thread = await team.answered("first wish", "second wish")
    assert "opened draft" in (await team.result(thread, "!pr")).text
    backup, restored = bot.folder / "a backup.tar", bot.folder / "restored data"
    follow_manual("Backup", bot, DATA=bot.data, BACKUP=backup)
    assert {path.name for path in bot.data.iterdir()} <= CONTENTS
    await bot.shut_down()
    shutil.rmtree(bot.data)

    follow_manual("Restore", bot, DATA=restored, BACKUP=backup)
    assert (mode(backup), mode(restored)) == (0o600, 0o700)
    settings = bot.folder / "forkbot.toml"
    settings.write_text(settings.read_text().replace('"data"', f'"{restored.name}"', 1))
    await team.resume()

    seen = await team.look(thread, 3, "echo soup >> menu; cat menu ~/tools/one")
    assert seen == "tea\ncake\nsoup\ninstalled\n" and "second wish" in model.requests[-1].text
    assert "updated pull request" in (await team.result(thread, "!pr")).text
    [pull] = github.pulls
    assert git(github.git.folder("acme/shop"), "show", f"{pull.head}:menu") == "tea\ncake\nsoup"
    await team.reply(thread, "!diff 2")
    [patch] = (await team.until(lambda: team.chat.posts(thread)[-1].files)).values()
    assert patch.endswith(b" tea\n+cake\n")

    model.script(bash("cat menu AGENTS.md"))
    await team.reply(thread, "!fork 1 another way")
    child, _ = await team.fork_thread(thread)
    await team.answer(child, 2)
    assert model.requests[-1].results[-1] == "tea\nPrices are in cents.\n"
    assert not bot.data.exists()


def test_a_backup_has_the_posts_and_files_of_a_chat_that_is_open(bot):
    backup, restored = bot.folder / "backup.tar", bot.folder / "restored"
    post = Post("p1", "t1", Page("Tea."), "ada")
    bot.data.mkdir()
    with closing(PostStore(bot.data / FOLDER, "shop")) as archive:
        archive.open_thread("t1", "", "A menu")
        archive.save(post)
        saved = archive.save_file("t1", "p1", "menu.patch", b"+tea\n").relative_to(bot.data)
        before = set(bot.data.rglob("*"))
        follow_manual("Backup", bot, DATA=bot.data, BACKUP=backup)
        assert set(bot.data.rglob("*")) == before

    follow_manual("Restore", bot, DATA=restored, BACKUP=backup)
    assert (restored / saved).read_bytes() == b"+tea\n"
    with closing(PostStore(restored / FOLDER, "shop")) as archive:
        assert [thread.title for thread in archive.threads()] == ["A menu"]
        assert archive.posts("t1") == [post]


async def test_a_backup_waits_for_whoever_deletes_packs(bot):
    backup, lock = bot.folder / "backup.tar", bot.data / "mirrors/packs.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        script = asyncio.to_thread(follow_manual, "Backup", bot, DATA=bot.data, BACKUP=backup)
        running = asyncio.create_task(script)
        await until(lambda: is_awaited(lock))
        (lock.parent / "repacked").touch()
    await running
    assert b"repacked" in subprocess.check_output(["tar", "--list", "--file", backup])


@pytest.fixture
def reserved_port():
    """A port that the bot can listen on, and that no other test is given meanwhile."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@one_platform
async def test_serve_logs_json_serves_its_figures_and_closes_its_folder(
    team, reserved_port, monkeypatch
):
    bot, spawn = team.bot, team.bot.spawn
    bot.data.mkdir()
    bot.data.chmod(0o755)
    usual_limit = ("sh", "-c", 'ulimit -Sn 1024; exec "$0" "$@"', COMMAND)
    monkeypatch.setattr(
        bot, "spawn", lambda *words, **how: spawn(*words, program=usual_limit, **how)
    )
    await team.start(repos=f'{SHOP_TABLE}[log]\nformat = "json"\n[monitor]\nport = {reserved_port}')
    address = f"http://127.0.0.1:{reserved_port}"
    async with httpx.AsyncClient(base_url=address, trust_env=False) as client:
        thread = await team.answered("hello")
        metrics = (await client.get("/metrics")).text
        assert (await client.get("/healthz")).status_code == 200
    assert 'forkbot_runs_total{outcome="finished"} 1.0' in metrics
    assert 'forkbot_acts_total{kind="message",platform="slack"} 1.0' in metrics
    assert 'forkbot_tokens_total{kind="output"} 20.0' in metrics
    [line] = (json.loads(line) for line in bot.log.splitlines() if "A run finished" in line)
    [session] = bot.data.glob("sessions/*.jsonl")
    assert (line["platform"], line["thread"], line["session"]) == ("slack", thread, session.stem)
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    assert f"\nprocess_max_fds {min(hard, 65536)}.0\n" in metrics

    messages = [json.loads(line)["message"] for line in bot.log.splitlines()]
    assert f"Serving /healthz and /metrics at {address}." in messages
    assert any(message.startswith("Connected to Slack as ") for message in messages)
    assert mode(bot.data) == 0o700 and "Now only its owner has" in bot.log


@one_platform
async def test_a_torn_log_is_repaired_and_a_damaged_one_is_reported_and_kept(team):
    bot, chat = team.bot, team.chat
    await team.start()
    threads = [await team.answered(wish) for wish in ("first wish", "second wish")]
    await bot.shut_down()
    logs = bot.data.glob("sessions/*.jsonl")
    torn, damaged = sorted(logs, key=lambda log: "second wish" in log.read_text())
    whole = torn.read_bytes()
    torn.write_bytes(whole + whole.splitlines()[-1][:60])
    before, found, after = damaged.read_bytes().partition(b'{"type":"message"')
    wrecked = before + b"\0" * len(found) + after
    damaged.write_bytes(wrecked)
    report = f"`sessions/{damaged.name}` is damaged at byte {len(before)}."

    reindexed = await bot.run("reindex")
    assert reindexed.out == "Indexed 2 sessions.\n" and report in reindexed.err
    await team.resume()
    assert report in bot.log
    await team.reply(threads[1], "go on", mention=True)
    await team.ephemeral_reply(chat.alice, report)
    await team.reply(threads[0], "go on")
    await team.answer(threads[0], 2)
    assert "first wish" in team.model.requests[-1].text
    await bot.shut_down()

    assert bot.server.returncode == 0 and damaged.read_bytes() == wrecked
    assert torn.read_bytes().startswith(whole)
    assert json.loads(torn.read_bytes()[len(whole) :].splitlines()[0])["type"] == "custom"
