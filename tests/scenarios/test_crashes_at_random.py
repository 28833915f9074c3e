"""Kills or shuts down the real process at random moments, among outages.

FORKBOT_KILLS says how often, and FORKBOT_SEED picks the moments and the work.
"""

import asyncio
import os
import random
import re
import sqlite3
from collections import Counter
from contextlib import closing

from tests.scenarios.installed import git
from tests.scenarios.workload import RACERS, TASK, Witness, Workload, respond
from tests.standins.chat import BOT

KILLS = int(os.environ.get("FORKBOT_KILLS", "4"))
SEED = os.environ.get("FORKBOT_SEED", "1")
GIVEN_UP = "during this, so I have stopped it"


async def test_each_message_is_acted_on_once_whenever_the_bot_dies(github, team):
    chat, bot, dice = team.chat, team.bot, random.Random(f"{SEED} {team.chat.name}")
    async with Witness() as witness:
        await start(team, github, witness)
        channels = [chat.channel, chat.add_channel(), chat.add_channel()]
        work = Workload(team, random.Random(dice.random()), channels)
        await work.send("start")
        await team.until(lambda: any("Fork" in post.buttons for post in chat.all_posts))
        await work.send("pr")
        await work.send("race")
        shutdowns = await keep_restarting(team, work, dice)
        while unfinished := bot.unfinished_jobs():
            await chat.until(lambda before=unfinished: bot.unfinished_jobs() != before, timeout=180)
        await bot.shut_down()

    posts = [post for post in chat.all_posts if post.author == BOT and not post.deleted]
    figures = [
        f"{KILLS - shutdowns} SIGKILLs, {shutdowns} SIGTERMs",
        check_runs(bot, work, posts, witness),
        check_forks_and_undos(bot, work, posts),
        check_races(bot, work, posts, witness),
        check_pushes(bot, work, posts, github),
    ]
    assert [post.text for post in posts if re.search("⏳|once it is back", post.text)] == []
    assert bot.strays() == [] and team.model.refused == []

    assert (await bot.run("sessions")).status == 0
    kept_up = index_of(bot)
    (bot.data / "index.db").unlink()
    assert (await bot.run("reindex")).status == 0 and index_of(bot) == kept_up
    print(f"{chat.name}: {', '.join(figures)}")


async def start(team, github, witness):
    (team.repo / "witness").write_text(witness.script())
    git(team.repo, "add", ".")
    git(team.repo, "commit", "-qm", "Add the witness")
    team.model.respond = respond
    team.model.models |= set(RACERS)
    url = github.host("acme/shop", team.repo)
    git(github.git.folder("acme/shop"), "config", "core.logAllRefUpdates", "true")
    # The stand-in runs git for each poll, which would starve the other stand-ins.
    forge = re.sub("poll_seconds = .*", "poll_seconds = 3600", github.settings())
    repo = f'url = "{url}"\ncheck = "sleep 0.3"\nallow_hosts = ["{witness.host}"]\n'
    await team.start(repos=f"{forge}[repos.shop]\n{repo}", **github.env)


async def keep_restarting(team, work, dice):
    """Returns how many of the endings were SIGTERMs, once the last start has caught up."""
    bot, is_up = team.bot, True
    orderly = set(dice.sample(range(KILLS), (KILLS + 2) // 3))
    async with asyncio.TaskGroup() as tasks:
        noise = [tasks.create_task(work.go_on()), tasks.create_task(work.disturb())]
        for kills_left in reversed(range(KILLS)):
            # Some lives are longer, or on a busy machine every push would be given up.
            await asyncio.sleep(dice.uniform(0, 12 if kills_left % 5 == 4 else 3.5))
            for task in () if kills_left else noise:
                task.cancel()
            if kills_left in orderly:
                await bot.shut_down()
                assert bot.server.returncode == 0 or not is_up, bot.log[-5000:]
            else:
                await bot.kill()
            await team.until(lambda: not bot.strays())
            since = len(bot.log)
            await bot.serve()
            if is_up := kills_left and dice.random() < 0.85:  # or else it may die as it starts
                await team.until(lambda start=since: "Connected to" in bot.log[start:])
    await team.chat.until(lambda: "Caught up" in bot.log[since:], timeout=600)
    return len(orderly)


def check_runs(bot, work, posts, witness):
    """Each prompt has one answer, no command ran twice, and only crashes stop a run for good."""
    # A slash command is lost if the bot is away, and the platform says so. Stored, it counts.
    stored = bot.stored()
    prompts = [*work.prompts, *(task for task in work.unacknowledged if task in stored)]
    answers = {task: sum(post.text.count(f"done {task}") for post in posts) for task in prompts}
    unanswered = {task for task, times in answers.items() if times == 0}
    endings = bot.recorded("run_ended")
    given_up = [e for e in endings if GIVEN_UP in (e["data"]["error"] or "")]
    assert max(answers.values()) == 1 and unanswered <= asked_before(given_up, bot)
    assert sum(GIVEN_UP in post.text for post in posts) >= len(given_up)
    by_shell = {entry["data"]["run"] for entry in bot.recorded("shell_begun")}
    unfinished = [e for e in endings if e["data"]["outcome"] != "finished" and e not in given_up]
    assert [e["data"] for e in unfinished if e["data"]["run"] not in by_shell] == []

    assert max(witness.runs.values()) == 1
    not_run = {*prompts, *work.commands} - witness.runs.keys() - unanswered
    assert len(not_run) <= len(re.findall("may have run in part|Not run, because", stored))
    shells = [e["data"]["text"] for e in bot.recorded("accepted") if "!sh" in e["data"]["text"]]
    assert len(shells) == len(set(shells))
    missing = {task for task in work.commands if f"!sh bash witness {task}" not in shells}
    assert len(missing) <= len(given_up) + bot.log.count(GIVEN_UP)  # or while it was being read

    footers = [
        (p.thread, re.findall(r"answer (\d+) ·", p.text)[-1]) for p in posts if "Fork" in p.buttons
    ]
    threads = {entry["branch"] for entry in bot.recorded("thread")}
    in_threads = [entry for entry in bot.recorded("answer") if entry["branch"] in threads]
    assert len(footers) == len(set(footers)) == len(in_threads)
    return (
        f"{len(prompts)} prompts, {len(work.commands)} commands, {len(given_up)} runs given up "
        f"with {len(unanswered)} prompts, {len(not_run)} calls unrun"
    )


def check_forks_and_undos(bot, work, posts):
    # The first line links to the parent by its title, which may be another fork's task.
    roots = [post.text.partition("\n")[2] for post in posts if post.text.startswith("Fork of")]
    assert [sum(task in text for text in roots) for task in work.forks] == [1] * len(work.forks)
    assert sum(" forked " in post.text for post in posts) == len(work.forks)
    undone = sum("took the conversation and the files back" in post.text for post in posts)
    assert undone == len(bot.recorded("moved")) == len(carried_out(bot, work.undos))
    refused = len(re.findall(f"then undo|nothing to undo|{GIVEN_UP}", bot.log))
    assert undone + refused >= len(work.undos)
    return f"{len(work.forks)} forks, {undone} undos"


def check_races(bot, work, posts, witness):
    """Each race has one board, and each racer has one answer, checked unless it was given up."""
    boards = [post for post in posts if post.text.startswith("Race: ")]
    tasks = [TASK.search(board.text)[0] for board in boards]
    assert len(tasks) == len(set(tasks)) >= len(work.races) - bot.log.count(GIVEN_UP)
    given_up = 0
    for task, board in zip(tasks, boards, strict=True):
        finished = [name for name in RACERS if f"Ran {task}{name}." in board.text]
        stopped = board.text.count(GIVEN_UP)
        passed = board.text.count("check passed")
        assert passed <= len(finished) and len(RACERS) - stopped <= passed, board.text
        assert sum(label.startswith("Adopt") for label in board.buttons) >= passed
        assert all(witness.runs[task + name] <= 1 for name in RACERS)
        given_up += len(RACERS) - passed

    jobs = (entry["data"]["job"] for entry in bot.recorded("owed"))
    racers = [name for job in jobs if job["type"] == "racing" for name in job["racers"]]
    answers = Counter(entry["branch"] for entry in bot.recorded("answer"))
    assert len(racers) == len(RACERS) * len(boards) and all(answers[name] <= 1 for name in racers)
    assert sum(answers[name] for name in racers) >= len(racers) - given_up
    return f"{len(boards)} races with {given_up} racers given up"


def check_pushes(bot, work, posts, github):
    """Each `!pr` has one outcome, and each thread has one branch with one pull request."""
    asked = Counter(said.thread for said in carried_out(bot, work.pushes))
    refused = len(re.findall(f"then push|already pushing|{GIVEN_UP}", bot.log))
    assert asked.total() + refused >= len(work.pushes)
    posts = [post for post in posts if "Proof of commit" not in post.text]
    outcomes = [p for p in posts if re.search("pull request|I did not push|pushed", p.text)]
    assert Counter(post.thread for post in outcomes) == asked
    failures = [post.text for post in outcomes if "⚠️" in post.text]
    harmless = f"files have changed since|nothing to push|{GIVEN_UP}"
    assert [text for text in failures if not re.search(harmless, text)] == []

    remote, pulls = github.git.folder("acme/shop"), {pull.head: pull for pull in github.pulls}
    threads = {e["branch"]: e["data"]["place"]["thread"] for e in bot.recorded("thread")}
    packed = {entry["id"]: entry for entry in bot.recorded("packed")}
    names = {(threads[e["branch"]], e["data"]["git_branch"]) for e in packed.values()}
    assert len(names) == len(dict(names)) and len(pulls) == len(github.pulls) > 0
    assert set(git(remote, "branch", "--list", "forkbot/*").split()) <= set(dict(names).values())
    last_pushed = {
        threads[entry["branch"]]: packed[entry["data"]["packed"]]["data"]["commit"]
        for entry in bot.recorded("pushed")
    }
    for thread, name in names:
        told = [post.text for post in outcomes if post.thread == thread]
        if any(GIVEN_UP in text for text in told):  # it may have got any distance
            continue
        successes = [text for text in told if "⚠️" not in text]
        assert successes and all(f"#{pulls[name].number}:" in text for text in successes)
        assert pulls[name].commit == last_pushed[thread]
        assert {*re.findall(r"forkbot-proof (\w+)", pulls[name].body)} <= {last_pushed[thread]}
        assert 1 <= len(git(remote, "reflog", name).splitlines()) <= len(successes)
        trees = git(remote, "log", "--format=%T", name).split()
        assert len(trees) == len(set(trees))  # a doubled commit would change nothing
    return f"{asked.total()} pushes to {len(pulls)} pull requests"


def carried_out(bot, messages):
    """Return the commands that were carried out, and check that none was carried out twice."""
    times = Counter(entry["key"].rpartition(":")[2] for entry in bot.recorded("obeyed"))
    assert max(times.values()) == 1
    return [said for said in messages if said.id in times]


def asked_before(endings, bot):
    """Return the tasks that each of these runs' threads was given before the run ended."""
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
