"""Cuts the power at random moments. FORKBOT_CUTS says how often, and FORKBOT_SEED seeds it."""

import asyncio
import os
import random
import re
from collections import Counter
from itertools import pairwise

from tests.disks import needs_loop_devices
from tests.scenarios.installed import git
from tests.scenarios.team import SHOP_TABLE, bash
from tests.standins.chat import BOT
from tests.standins.model import Say

CUTS = int(os.environ.get("FORKBOT_CUTS", "4"))
SEED = os.environ.get("FORKBOT_SEED", "1")

# Each of these files is named for its checksum, so any damage to one shows.
WRITE = """
mkdir -p $1
for i in $(seq $2); do
    head -c $((RANDOM * 3 + 1)) /dev/urandom > /tmp/new
    mv /tmp/new $1/$(sha1sum < /tmp/new | cut -c1-40)
done
"""
WORK = """
exec 2>&1
damaged() { echo "DAMAGED: $*"; }
git fsck --no-dangling --no-progress || damaged git
git status --porcelain | grep . && damaged status
sha1sum deps/* ~/cache/* $(git ls-files data) | grep -Ev '^(.{40})  .*/\\1$' && damaged files
test "$(ls deps | wc -l)" -ge 20 || damaged setup
echo "had: $(git log --reverse --format=%s | grep task- | xargs); did: $1"
bash write data 3; bash write deps 2; bash write ~/cache 1
git add -A; git commit -qm $1; sleep 0.3
"""
FILES = {"write": WRITE, "work": WORK, ".gitignore": "deps/\n", "requirements.txt": "0\n"}
SETUP = 'setup = "rm -rf deps; bash write deps 20; bash write ~/cache 2; sleep 0.5"\n'


def respond(request):
    """Runs the script for each task that has not had it to its end, then names them all."""
    tasks = dict.fromkeys(re.findall(r"do (task-\d+-)", "\n".join(request.prompts)))
    done = re.findall(r"did: (task-\d+-)", "\n".join(request.results))
    if left := [task for task in tasks if task not in done]:
        return bash(f"bash work {left[0]}") if len(request.results) < 200 else Say("I give up.")
    return Say("Done:", *(f" {task}" for task in tasks))


class People:
    def __init__(self, team, dice):
        self.team, self.dice = team, dice
        self.tasks, self.actions = [], Counter()

    async def go_on(self):
        while True:
            await asyncio.shield(self.do_something())
            await asyncio.sleep(self.dice.expovariate(1 / 2))

    async def do_something(self):
        chat, dice = self.team.chat, self.dice
        answered = [post for post in chat.all_posts if "Fork" in post.buttons][-5:]
        kinds = ["start", "push", "manifest", "prompt", "prompt", "fork", "undo", "undo"]
        kind = dice.choice(kinds) if answered else "start"
        self.actions[kind] += 1
        if kind == "undo":
            await chat.say(chat.alice, "!undo", thread=dice.choice(answered).thread)
        elif kind in ("prompt", "fork"):
            text = f"{'!fork ' * (kind == 'fork')}{self.new_task()}"
            await chat.say(chat.alice, text, thread=dice.choice(answered).thread)
        else:
            if kind != "start":  # the next thread has to fetch, or to run `setup` too
                name = "requirements.txt" if kind == "manifest" else "news"
                self.commit({name: dice.randbytes(5000).hex()})
            await chat.say(chat.alice, self.new_task(), mention=True)

    def new_task(self):
        self.tasks.append(f"task-{len(self.tasks)}-")
        return f"do {self.tasks[-1]}"

    def commit(self, files):
        for name, text in files.items():
            (self.team.repo / name).write_text(text)
        git(self.team.repo, "add", ".")
        git(self.team.repo, "commit", "-qm", "Change files")


@needs_loop_devices
async def test_every_thread_goes_on_with_whole_files_whenever_the_power_is_cut(disk, team):
    chat, bot, dice = team.chat, team.bot, random.Random(f"{SEED} {team.chat.name}")
    people = People(team, random.Random(dice.random()))
    people.commit(FILES)
    team.model.respond = respond
    await team.start(repos=f"{SHOP_TABLE}{SETUP}")

    just_posted = []
    for _ in range(CUTS):
        acting, seconds = asyncio.create_task(people.go_on()), dice.uniform(0.2, 6)
        await asyncio.sleep(max(seconds - 1, 0))
        earlier = len(chat.all_posts)
        await asyncio.sleep(min(seconds, 1))
        acting.cancel()
        await team.cut_power(disk, journal_written=dice.random() < 0.7)
        just_posted += chat.all_posts[earlier:]
        await team.resume()
        if dice.random() < 0.5:  # or else the next cut may come during the recovery from this one
            await all_done(team)
    await all_done(team)

    # Every thread takes one more prompt, and so does a new one.
    last_words = {}
    for thread in [*chat.threads(), None]:
        text = people.new_task()
        said = await chat.say(chat.alice, text, thread=thread, mention=True)
        last_words[thread or said.id] = people.tasks[-1]
    for thread, task in last_words.items():
        await chat.until(lambda at=thread, task=task: is_answered(chat.posts(at), task), 240)
    await all_done(team)

    posts = [post for post in chat.all_posts if post.author == BOT and not post.deleted]
    errors = [entry["data"]["error"] for entry in bot.recorded("run_ended")]
    assert [error for error in errors if error and "went down" not in error] == []
    given_up = sum("so I have stopped it" in post.text for post in posts)
    unanswered = [task for task in people.tasks if not is_answered(posts, task)]
    assert len(unanswered) <= 3 * given_up, unanswered
    results = {result for request in team.model.requests for result in request.results}
    assert [each for each in results if "DAMAGED" in each] == []
    assert [each for each in results if not re.match("had: |.*(Interrupted|Not run)", each)] == []
    for request in team.model.requests:
        assert_files_follow_the_conversation(request)
    reports = [entry for entry in bot.recorded("accepted") if "lost power" in entry["data"]["text"]]
    assert sum("lost power" in post.text for post in posts) >= len(reports)
    assert team.model.refused == []
    # No post waits for its record to reach the disk, so a cut in that moment leaves it as it is.
    orphans = [post for post in posts if "Stop" in post.buttons]
    assert [post.text for post in orphans if post not in just_posted] == []
    for post in orphans:
        post.deleted = True
    print(
        f"{chat.name}: {CUTS} cuts, {dict(people.actions)}, {len(last_words)} threads, "
        f"{sum('lost power' in post.text for post in posts)} losses reported, "
        f"{given_up} runs given up, {len(unanswered)} prompts unanswered, {len(orphans)} orphans"
    )


def is_answered(posts, task):
    return any(
        "Done:" in post.text and task in post.text and "Fork" in post.buttons for post in posts
    )


async def all_done(team):
    await team.chat.until(lambda: "Caught up" in team.bot.log.rpartition("Connected to")[2], 240)
    while unfinished := team.bot.unfinished_jobs():
        await team.chat.until(
            lambda before=unfinished: team.bot.unfinished_jobs() != before, timeout=120
        )


def assert_files_follow_the_conversation(request):
    """Each run of the script finds the last one's commits, unless the model heard of a loss."""
    runs = re.finditer(r"had: (.*); did: (task-\d+-)", request.text)
    for earlier, later in pairwise(runs):
        if "lost power" not in request.text[earlier.end() : later.start()]:
            assert later[1].split() == [*earlier[1].split(), earlier[2]], request.prompts
