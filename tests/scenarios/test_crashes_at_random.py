"""Kills the real process at random moments, among outages. FORKBOT_KILLS says how often."""

import asyncio
import os
import random
import re
import sqlite3
from collections import Counter
from contextlib import closing

from tests.scenarios.installed import git
from tests.scenarios.team import SHOP_TABLE
from tests.scenarios.workload import TASK, Witness, Workload, respond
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
        while owed := bot.owed():
            await chat.until(lambda before=owed: bot.owed() != before, timeout=120)
        await bot.shut_down()

    posts = [post for post in chat.all_posts if post.author == BOT and not post.deleted]
    # A slash command is lost if the bot is away, and the platform says so. Stored, it counts.
    prompts = [*work.prompts, *(task for task in work.unacknowledged if task in bot.stored())]
    answers = {task: sum(post.text.count(f"done {task}") for post in posts) for task in prompts}
    unanswered = {task for task, times in answers.items() if times == 0}
    given_up = [e for e in bot.recorded("run_ended") if "went down" in (e["data"]["error"] or "")]
    assert max(answers.values()) == 1 and unanswered <= asked_before(given_up, bot)
    assert sum("so I have stopped it" in post.text for post in posts) >= len(given_up)

    assert max(witness.runs.values()) == 1
    not_run = {*prompts, *work.commands} - witness.runs.keys() - unanswered
    assert len(not_run) <= len(re.findall("may have run in part|Not run, because", bot.stored()))
    shells = [e["data"]["text"] for e in bot.recorded("accepted") if "!sh" in e["data"]["text"]]
    assert len(shells) == len(set(shells))
    missing = {task for task in work.commands if f"!sh bash witness {task}" not in shells}
    assert len(missing) <= len(given_up)

    roots = [post.text for post in posts if post.text.startswith("Fork of")]
    assert [sum(task in text for text in roots) for task in work.forks] == [1] * len(work.forks)
    assert sum(" forked " in post.text for post in posts) == len(work.forks)
    undone = sum("took the conversation and the files back" in post.text for post in posts)
    obeyed = Counter(entry["key"].rpartition(":")[2] for entry in bot.recorded("obeyed"))
    assert max(obeyed.values()) == 1
    assert undone == len(bot.recorded("moved")) == sum(said.id in obeyed for said in work.undos)
    refused = len(re.findall("then undo|nothing to undo|during this, so", bot.log))
    assert undone + refused >= len(work.undos)

    footers = [
        (p.thread, re.findall(r"answer (\d+) ·", p.text)[-1]) for p in posts if "Fork" in p.buttons
    ]
    assert len(footers) == len(set(footers)) == len(bot.recorded("answer"))
    assert [post.text for post in posts if "⏳" in post.text] == []
    assert bot.strays() == [] and team.model.refused == []

    assert (await bot.run("sessions")).status == 0
    kept_up = index_of(bot)
    (bot.data / "index.db").unlink()
    assert (await bot.run("reindex")).status == 0 and index_of(bot) == kept_up
    print(
        f"{chat.name}: {KILLS} kills, {len(prompts)} prompts, {len(work.forks)} forks, {undone} "
        f"undos, {len(work.commands)} commands, {len(bot.recorded('retried'))} jobs resumed, "
        f"{len(given_up)} runs given up with {len(unanswered)} prompts, {len(not_run)} calls unrun"
    )


def asked_before(endings, bot):
    """The tasks that were put to each of these runs' own threads before it ended."""
    return {
        task
        for entry in bot.recorded("accepted")
        for task in TASK.findall(entry["data"]["text"])
        if any(e["branch"] == entry["branch"] and e["time"] > entry["time"] for e in endings)
    }


def index_of(bot):
    with closing(sqlite3.connect(bot.data / "index.db")) as db:
        tables = ("logs", "branches", "records", "words")
        return {name: Counter(db.execute(f"SELECT * FROM {name}")) for name in tables}
