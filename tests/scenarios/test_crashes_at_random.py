"""Kills the real process at random moments, among outages. FORKBOT_KILLS says how often."""

import asyncio
import json
import os
import random
import sqlite3
from collections import Counter
from contextlib import closing

from tests.scenarios.installed import git
from tests.scenarios.team import SHOP_TABLE
from tests.scenarios.workload import Witness, Workload, respond
from tests.standins.chat import BOT

KILLS = int(os.environ.get("FORKBOT_KILLS", "4"))
SEED = os.environ.get("FORKBOT_SEED", "1")


async def test_each_message_is_acted_on_once_whenever_the_bot_dies(team):
    chat, bot, dice = team.chat, team.bot, random.Random(f"{SEED} {team.chat.name}")
    async with Witness() as witness:
        (team.repo / "witness").write_text(witness.script())
        git(team.repo, "add", ".")
        git(team.repo, "commit", "-qm", "Add the witness")
        team.model.respond = respond
        channels = [chat.channel, chat.add_channel(), chat.add_channel()]
        work = Workload(team, random.Random(dice.random()), channels)
        await team.start(repos=f'{SHOP_TABLE}allow_hosts = ["{witness.host}"]\n')
        await work.act()
        await team.until(lambda: any("Fork" in post.buttons for post in chat.all_posts))

        async with asyncio.TaskGroup() as tasks:
            noise = [tasks.create_task(work.go_on()), tasks.create_task(work.disturb())]
            for kills_left in reversed(range(KILLS)):
                await asyncio.sleep(dice.uniform(0, 3.5))
                for task in () if kills_left else noise:
                    task.cancel()
                await bot.kill()
                await team.until(lambda: not bot.strays())
                connections = bot.log.count("Connected to")
                await bot.serve()
                if kills_left and dice.random() < 0.85:  # or else it may die as it starts
                    await team.until(lambda n=connections: bot.log.count("Connected to") > n)

        since = len(bot.log)
        await chat.until(lambda: "Caught up" in bot.log[since:], timeout=240)
        while owed := still_owed(bot):
            await chat.until(lambda before=owed: still_owed(bot) != before, timeout=120)
        await bot.shut_down()

    posts = [post for post in chat.all_posts if post.author == BOT and not post.deleted]
    given_up = {post.thread for post in posts if "so I have stopped it" in post.text}
    # A slash command is lost if the bot is away, and the platform says so. Stored, it counts.
    prompts = [*work.prompts, *(task for task in work.unacknowledged if task in bot.stored())]
    answers = {task: sum(post.text.count(f"done {task}") for post in posts) for task in prompts}
    excused = {task for task, times in answers.items() if times != 1 and is_in(task, given_up, bot)}
    assert {task: n for task, n in answers.items() if n != 1 and task not in excused} == {}
    assert [task for task, times in witness.runs.items() if times > 1] == []

    shells = Counter(each["text"] for each in recorded(bot, "accepted") if "!sh" in each["text"])
    assert shells == Counter(f"!sh bash witness {task}" for task in work.commands)
    roots = [post.text for post in posts if post.text.startswith("Fork of")]
    assert [sum(task in text for text in roots) for task in work.forks] == [1] * len(work.forks)
    assert sum(" forked " in post.text for post in posts) == len(work.forks)
    undone = sum("took the conversation and the files back" in post.text for post in posts)
    assert undone == len(recorded(bot, "moved")) <= len(work.undos)
    refusals = [text for text in team.told(chat.alice) if "undo" in text]
    assert undone + len(refusals) >= len(work.undos)
    footers = Counter(
        (p.thread, p.text.rpartition("answer ")[2].split(" ·")[0])
        for p in posts
        if "Fork" in p.buttons
    )
    assert set(footers.values()) == {1} and len(footers) == len(recorded(bot, "answer"))
    assert [post.text for post in posts if "⏳" in post.text] == []
    assert bot.strays() == [] and team.model.refused == []

    await bot.run("sessions")
    kept_up = index_of(bot)
    await bot.run("reindex")
    assert index_of(bot) == kept_up
    print(
        f"{chat.name}: {KILLS} kills, {len(prompts)} prompts, {len(work.forks)} forks, {undone} "
        f"undos, {len(work.commands)} commands, {len(recorded(bot, 'retried'))} jobs resumed, "
        f"{len(given_up)} threads with a run given up, {len(excused)} prompts in those runs"
    )


def recorded(bot, kind):
    lines = (line for line in bot.stored().split("\n") if f'"kind":"{kind}"' in line)
    return [json.loads(line)["data"] for line in lines if line.endswith("}}")]


def still_owed(bot):
    return {each["name"] for each in recorded(bot, "owed")} - {
        each["name"] for each in recorded(bot, "settled")
    }


def is_in(task, threads, bot):
    """Whether it was asked in a session where the bot gave up a run, and said so."""
    logs = (path.read_text() for path in bot.data.glob("sessions/*.jsonl"))
    return any(task in log and any(thread in log for thread in threads) for log in logs)


def index_of(bot):
    with closing(sqlite3.connect(bot.data / "index.db")) as db:
        tables = ("logs", "branches", "records", "words")
        return {name: Counter(db.execute(f"SELECT * FROM {name}")) for name in tables}
