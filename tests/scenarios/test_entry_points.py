"""Every entry point, tried by a maintainer, a member, a guest, an outsider and a bot."""

import asyncio
import json
import re
from copy import copy
from functools import partial

import pytest

from bot.chat.commands import buttons
from bot.chat.commands.table import COMMANDS
from tests.scenarios.team import bash, one_platform
from tests.scenarios.test_hosts import FETCH
from tests.standins.mcp import command_table
from tests.standins.model import Say

ALL, MAINTAINERS = "all who may use the bot", "maintainers"

# Tried in a thread that neither the member nor the maintainer started. Most are given nothing to
# do, so that one leaves the next as it was: if allowed, they end in a receipt or another refusal.
MESSAGES = {
    "!stop": MAINTAINERS,
    "!fork 99": ALL,
    "!undo 99": MAINTAINERS,
    "!diff 99": ALL,
    "!pr": MAINTAINERS,
    "!push": MAINTAINERS,
    "!ready": MAINTAINERS,
    "!review": ALL,
    "!race": MAINTAINERS,
    "!compare now": ALL,
    "!bisect": MAINTAINERS,
    "!setup drop": MAINTAINERS,
    "!prove": ALL,
    "!redo": MAINTAINERS,
    "!adopt": MAINTAINERS,
    "!tree": ALL,
    "!model no/such": ALL,
    "!thinking wildly": ALL,
    "!compact": ALL,
    "!status": ALL,
    "!skill none": ALL,
    "!reload": ALL,
    "!remember": MAINTAINERS,
    "!memory": ALL,
    "!forget": MAINTAINERS,
    "!queue": ALL,
    "!sh": MAINTAINERS,
    "!schedule": ALL,
    "!schedules": ALL,
    "!mute": ALL,
    "!unmute": ALL,
    "!name": ALL,
    "!search": ALL,
    "!export pdf": ALL,
    "!aside psst": ALL,
    "!help": ALL,
}
BUTTONS = {  # by label: the action, and who may
    "Stop": ("stop", MAINTAINERS),
    "Continue": ("continue", ALL),
    "Fork": ("fork", ALL),
    "Diff": ("diff", ALL),
    "Pull request": ("pr", MAINTAINERS),
    "Open pull request": ("pr", MAINTAINERS),
    "Remember": ("remember", MAINTAINERS),
    "Push it": ("push", MAINTAINERS),
    "Fix": ("fix", MAINTAINERS),
    "Open 1": ("open", ALL),
    "Adopt 1": ("adopt", MAINTAINERS),
    "Undo": ("undo", MAINTAINERS),
    "Continue here instead": ("here", ALL),
    "shop": ("repo", ALL),
    "Deny": ("deny", MAINTAINERS),
    "Allow for this session": ("session", MAINTAINERS),
    "Always for this repository": ("always", MAINTAINERS),
}
LATER_BUTTONS = {  # those that only follow an undo or an adoption
    "Undo 2 answers": ("rewind", MAINTAINERS),
    "Redo": ("redo", MAINTAINERS),
    "Take the fork's files": ("take", MAINTAINERS),
    "Merge both": ("merge", MAINTAINERS),
}
SETUP_BUTTONS = {
    "Try again": ("setup_try", MAINTAINERS),
    "Adopt anyway": ("setup_adopt", MAINTAINERS),
    "Failing lines": ("lines", ALL),
    "Ask the agent": ("setup_mend", ALL),
}
CALL_BUTTONS = {"Run once": ("mcp_run", MAINTAINERS), "Deny call": ("mcp_deny", MAINTAINERS)}
FORGE_BUTTONS = {
    "Post review": ("review", MAINTAINERS),
    "Post comment": ("comment", MAINTAINERS),
    "Push to #1 instead": ("push_to_pull", MAINTAINERS),
    "Mark ready": ("ready", MAINTAINERS),
}
LINKED_BUTTONS = {"Open linked thread": ("linked", ALL)}
SCHEDULE_BUTTONS = {  # on another person's schedule
    "Remove": ("schedule_remove", MAINTAINERS),
    "Resume": ("schedule_resume", MAINTAINERS),
}


def test_the_tables_have_every_command_and_every_button():
    assert {text.split()[0] for text in MESSAGES} == {f"!{row.name}" for row in COMMANDS}
    actions = {action for action, _ in (BUTTONS | LATER_BUTTONS | SETUP_BUTTONS).values()}
    actions |= {action for action, _ in (CALL_BUTTONS | LINKED_BUTTONS).values()}
    actions |= {action for action, _ in (SCHEDULE_BUTTONS | FORGE_BUTTONS).values()}
    assert actions == set(buttons.BUTTONS)


class EntryPoints:
    def __init__(self, team):
        self.team, self.chat = team, team.chat
        self.maintainer, self.member = team.chat.alice, team.chat.bob
        self.opener = team.chat.add_user("olive")
        # One for each try, so that no late reply can pass for the outcome of the next.
        self._maintainers = [team.chat.add_user(f"maintainer{n}") for n in range(len(MESSAGES) + 5)]

    async def open(self, github, tables=""):
        url = f"{github.git.url}/acme/shop"
        await self.team.start_on(
            github,
            repo=f'[repos.other]\nurl = "{url}"',
            tables=f"{tables}[limits]\nrun_turns = 2",
            platform=f"maintainers = {[self.maintainer, *self._maintainers]}",
        )

    async def thread(self, prompt="repo:shop begin"):
        return await self.team.ask(prompt, user=self.opener)

    async def assert_strangers_refused(self, tries, refusals):
        """Make each try as a guest and as an outsider, and check that it has no effect.

        A try is a function of the person. Each person must get at least `refusals` refusals.
        """
        team, chat = self.team, self.chat
        stored, asked = team.bot.stored(), len(team.model.requests)
        for person in (chat.guest, chat.outsider):
            for attempt in tries:
                await attempt(person)
        await chat.slash(self.member, "!help")  # by its answer, the others have been dealt with
        await team.ephemeral_reply(self.member, "Mention me with a task")
        await team.until(
            lambda: (
                min(len(team.ephemeral_replies(p)) for p in (chat.guest, chat.outsider)) >= refusals
            )
        )
        await asyncio.sleep(0.5)
        for person in (chat.guest, chat.outsider):
            assert all("may not use forkbot" in text for text in team.ephemeral_replies(person))
        assert (team.bot.stored(), len(team.model.requests)) == (stored, asked)

    async def who_is_allowed(self, attempt):
        member = self.chat.add_user(f"member{len(self._maintainers)}")
        passed = [
            await self._is_allowed(attempt, each) for each in (member, self._maintainers.pop())
        ]
        return {(True, True): ALL, (False, True): MAINTAINERS}.get(tuple(passed))

    async def _is_allowed(self, attempt, person):
        team = self.team

        def handled():
            return len(re.findall('"kind":"obeyed"', team.bot.stored()))

        before = handled()
        await attempt(person)
        await team.until(lambda: team.ephemeral_replies(person) or handled() > before)
        refused = any(
            re.search("may not use|Only a maintainer", t) for t in team.ephemeral_replies(person)
        )
        assert not (refused and handled() > before)
        return not refused


@pytest.fixture
async def entry_points(github, team):
    entry_points = EntryPoints(team)
    await entry_points.open(github)
    return entry_points


async def test_every_message_and_command(entry_points):
    team, chat = entry_points.team, entry_points.chat
    parent = await entry_points.thread()
    first = await team.answer(parent, 1)
    await team.reply(parent, "more", user=entry_points.opener)
    answer = await team.answer(parent, 2)
    await team.reply(parent, "!fork", user=entry_points.opener)
    thread, _ = await team.fork_thread(parent)
    await team.post(parent, "forked")
    await team.jobs_done()

    def writing(text, **how):
        return lambda person: team.reply(thread, text, user=person, **how)

    starts = {
        "mention": lambda person: chat.say(person, "repo:shop hi", mention=True),
        "slash command": lambda person: chat.slash(person, "repo:shop hi"),
        "reply that forks": lambda person: team.reply(parent, "no", user=person, reply_to=first),
        "menu": lambda person: chat.menu(person, answer),
    }
    if chat.name == "slack":
        starts["direct"] = lambda person: chat.say(
            person, "repo:shop hi", channel=chat.direct(person)
        )
    commands = {text: writing(text) for text in MESSAGES}
    posts = len(chat.all_posts)
    for text in ("do it", *MESSAGES):
        await chat.alert(text, {}, thread=thread, mention=True)
    await chat.alert("do it", {}, mention=True)
    await entry_points.assert_strangers_refused(
        [*starts.values(), *commands.values(), writing("go", mention=True)], 1 + len(starts)
    )
    for person in (chat.guest, chat.outsider):
        assert len(team.ephemeral_replies(person)) == 1 + len(starts), (
            "once in the thread, and once at each other entry point"
        )
    assert not [p for p in chat.all_posts[posts:] if p.author == "bot" and "may not" not in p.text]

    found = {
        name: await entry_points.who_is_allowed(each) for name, each in (commands | starts).items()
    }
    assert found == MESSAGES | dict.fromkeys(starts, ALL)
    await team.until(lambda: not team.still_working())


async def test_every_button(entry_points, github):
    team, chat, model = entry_points.team, entry_points.chat, entry_points.team.model
    choice = await entry_points.thread("which one?")
    change = "mkdir .circleci; echo 1 > .circleci/config.yml; forkbot propose-pr"
    change += "; forkbot remember Hi"
    model.script(bash(f"{change}; {FETCH.format('a.invalid')}"), Say("Done."))
    thread = await entry_points.thread()
    first = await team.post_with_button(thread, "Pull request")
    await team.reply(thread, "!pr", user=entry_points.maintainer)
    await chat.click(
        entry_points.maintainer, await team.post_with_button(thread, "Push it"), "Push it"
    )
    await team.post(thread, "opened draft")
    github.fail_check(1, "test", "boom")
    await team.reply(
        thread, "!race test/test-model test/test-model -- go", user=entry_points.maintainer
    )
    board = await team.post_with_button(thread, "Open 1")
    await team.until(lambda: "Stop" not in board.buttons)
    model.script(bash("true"), bash("true"))
    await team.reply(thread, "loop", user=entry_points.opener)
    await team.post_with_button(thread, "Continue")
    await team.reply(thread, "elsewhere", user=entry_points.opener, reply_to=first)
    child, _ = await team.fork_thread(thread, choice)
    await team.answer(child, 2)
    model.script(Say("Busy ", asyncio.Event()))
    await team.reply(child, "work", user=entry_points.opener)
    await team.post(child, "Busy")

    homes = {"shop": choice, "Stop": child}
    posts = {
        label: await team.post_with_button(homes.get(label, thread), label) for label in BUTTONS
    }
    tries = {label: pressing(chat, post, label) for label, post in posts.items()}
    await team.until(lambda: len(team.bot.unfinished_jobs()) == 1)  # the run that is going on
    await team.until(lambda: f'"post":"{posts["Stop"].id}"' in team.bot.stored())
    await entry_points.assert_strangers_refused(
        [attempt for attempt in tries.values() for _ in range(2)], len(BUTTONS)
    )
    assert (
        len(team.ephemeral_replies(chat.guest))
        == len(team.ephemeral_replies(chat.outsider))
        == len(BUTTONS)
    )

    found = {label: await entry_points.who_is_allowed(attempt) for label, attempt in tries.items()}
    assert found == {label: who for label, (_, who) in BUTTONS.items()}
    await team.until(lambda: not team.still_working())


def pressing(chat, post, label):
    """Return a function that presses the button, even after an edit has removed it."""
    return partial(chat.click, post=copy(post), label=label)


@one_platform
async def test_the_buttons_of_questions_and_of_an_undo(entry_points):
    team, chat = entry_points.team, entry_points.chat
    team.model.script(Say("Hello."), bash("touch ours"), Say("Done."), bash("touch theirs"))
    thread = await entry_points.thread()
    first = await team.answer(thread, 1)
    await team.reply(thread, "more", user=entry_points.opener)
    await team.answer(thread, 2)
    await team.reply(thread, "!fork 1 otherwise", user=entry_points.opener)
    child, _ = await team.fork_thread(thread)
    await team.answer(child, 2)
    await team.reply(child, "!adopt", user=entry_points.opener)
    choice = await team.post_with_button(child, "Merge both")
    await chat.click(entry_points.opener, first, "Undo")
    await team.post_with_button(thread, "Undo 2 answers")
    await team.reply(thread, "!undo", user=entry_points.opener)
    posts = {
        label: await team.post_with_button(thread, label) for label in ("Undo 2 answers", "Redo")
    }
    posts |= dict.fromkeys(choice.buttons, choice)
    found = {
        label: await entry_points.who_is_allowed(pressing(chat, posts[label], label))
        for label in posts
    }
    assert found == {label: who for label, (_, who) in LATER_BUTTONS.items()}


async def test_the_buttons_of_an_mcp_call(github, team):
    entry_points = EntryPoints(team)
    await entry_points.open(github, command_table("odd"))
    calls = (f"""forkbot mcp call odd write '{{"text": "{text}"}}'""" for text in "ab")
    team.model.script(bash("; ".join(calls)), Say("Asked."))
    thread = await entry_points.thread()
    first = await team.post_with_button(thread, "Run once")
    posts = first, await team.post_with_button(thread, "Deny call", first)
    await team.jobs_done()
    tries = {
        label: pressing(team.chat, post, label)
        for label, post in zip(CALL_BUTTONS, posts, strict=True)
    }
    await entry_points.assert_strangers_refused([*tries.values()], len(tries))
    found = {label: await entry_points.who_is_allowed(each) for label, each in tries.items()}
    assert found == {label: who for label, (_, who) in CALL_BUTTONS.items()}
    await team.answer(thread, 2)


@one_platform
async def test_the_buttons_of_a_trial(entry_points):
    team, chat = entry_points.team, entry_points.chat
    team.model.script(bash("forkbot propose-setup --check false"), Say("Proposed."))
    post = await team.post_with_button(await entry_points.thread(), "Adopt anyway")
    found = {
        label: await entry_points.who_is_allowed(pressing(chat, post, label))
        for label in post.buttons
    }
    assert found == {label: who for label, (_, who) in SETUP_BUTTONS.items()}
    await team.jobs_done()
    await team.until(lambda: not team.still_working())


async def test_what_changes_the_memory_or_the_schedules(entry_points):
    """Unlike those in `MESSAGES`, these commands have all that they need to take effect."""
    team, chat, opener = entry_points.team, entry_points.chat, entry_points.opener
    thread = await entry_points.thread()
    await team.answer(thread, 1)
    await team.result(thread, "!remember Old.", user=entry_points.maintainer)
    for number in range(4):
        await team.result(thread, f"!schedule daily 9am -- task {number}", user=opener)
    files = sorted(team.bot.data.glob("schedules/*/*.json"))
    pause = {"reason": "It failed.", "time": "2026-01-01T00:00:00Z", "is_told": True}
    for file in files:
        file.write_text(json.dumps(json.loads(file.read_text()) | {"pause": pause}))
    listing = await team.result(thread, "!schedules", user=opener)
    await team.jobs_done()

    def writing(text):
        return lambda person: team.reply(thread, text, user=person)

    def kept():
        parts = (team.bot.data / part for part in ("memory", "schedules"))
        return {file: file.read_text() for part in parts for file in part.rglob("*.json")}

    commands = {
        "!remember New.": MESSAGES["!remember"],
        "!forget 1": MESSAGES["!forget"],
        "!schedule daily 9am -- look": MESSAGES["!schedule"],
        f"!schedules remove {files[0].stem}": SCHEDULE_BUTTONS["Remove"][1],
        f"!schedules resume {files[1].stem}": SCHEDULE_BUTTONS["Resume"][1],
    }
    tries = [(writing(text), who) for text, who in commands.items()]
    for file, (label, (_, who)) in zip(files[2:], SCHEDULE_BUTTONS.items(), strict=True):
        tries.append((pressing(chat, listing, f"{label} {file.stem}"), who))

    before = kept()
    await entry_points.assert_strangers_refused([attempt for attempt, _ in tries], 3)
    assert kept() == before
    for attempt, who in tries:
        before = kept()
        assert await entry_points.who_is_allowed(attempt) == who
        assert kept() != before
    await team.jobs_done()


@one_platform
async def test_the_button_of_a_linked_thread(entry_points):
    team = entry_points.team
    team.model.script(bash("forkbot propose-thread other 'Change it.'"), Say("Proposed."))
    thread = await entry_points.thread("repo:shop repo:other begin")
    post = await team.post_with_button(thread, "Open linked thread")
    await team.jobs_done()
    await entry_points.assert_strangers_refused([pressing(team.chat, post, *post.buttons)], 1)
    found = {
        label: await entry_points.who_is_allowed(pressing(team.chat, post, label))
        for label in post.buttons
    }
    assert found == {label: who for label, (_, who) in LINKED_BUTTONS.items()}
    await team.post(thread, "opened a linked thread")
    await team.jobs_done()


@one_platform
async def test_the_buttons_that_write_to_the_forge(entry_points, github):
    team = entry_points.team
    github.commit("feature", {"feature": "1\n"})
    github.add_pull("feature", author="carol")
    thread = await entry_points.thread("!review repo:shop 1")
    await team.post_with_button(thread, "Post review")
    team.model.script(bash("touch new; forkbot propose-comment Hi; forkbot propose-pr"), Say("Ok."))
    await team.reply(thread, "go on", user=entry_points.opener)
    await team.answer(thread, 2)
    await team.reply(thread, "!pr", user=entry_points.maintainer)
    posts = {label: await team.post_with_button(thread, label) for label in FORGE_BUTTONS}
    await team.jobs_done()
    tries = {label: pressing(team.chat, post, label) for label, post in posts.items()}
    await entry_points.assert_strangers_refused([*tries.values()], len(tries))
    assert github.said(1) == [] and github.pull_views()[1].draft
    found = {label: await entry_points.who_is_allowed(each) for label, each in tries.items()}
    assert found == {label: who for label, (_, who) in FORGE_BUTTONS.items()}
    await team.jobs_done()
