"""Sixty runs wait for a slot, and each one's message shows a sign of having arrived.

Slack's budgets for receipts and posts last a day here, and so does the holding back of a post. So
a test cannot pass by waiting for a budget to refill, and a slow machine changes no result.
"""

import tomllib
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio
import pytest

from adapters.discord.platform import DiscordPlatform
from adapters.discord.settings import DiscordSettings
from adapters.slack.limits import LIMITS
from adapters.slack.platform import SlackPlatform
from bot.branches.scheduling import RunSlot
from bot.chat import live_posts
from bot.chat.events import Place
from bot.chat.platform import PlatformRefused, Urgency
from bot.chat.records import Posted
from bot.chat.server import ChatServer
from bot.forge.forges import Forges
from bot.forge.github.settings import GitHubSettings
from tests.standins.discord import DiscordStandin

RUNS, RECEIPTS, POSTS_IN_A_CHANNEL, UNFINISHED = 60, 50, 4, 37
DAY = 86_400


@pytest.fixture(autouse=True)
async def no_free_slot(branches, monkeypatch):
    monkeypatch.setattr(live_posts, "_LONGEST_HOLD_SECONDS", DAY)
    limits = [each if "edit" in each.calls else replace(each, seconds=DAY) for each in LIMITS]
    monkeypatch.setattr(SlackPlatform, "limits", limits)
    for _ in range(branches.services.limits.runs_at_once):
        await branches.services.slots.acquire(RunSlot(None, lambda place: None))


async def ask(chat, count, channels):
    return [
        await chat.say(chat.alice, "Fix it.", channel=channels[at % len(channels)], mention=True)
        for at in range(count)
    ]


def count_with_sign(chat, messages):
    return sum(bool(each.reactions or chat.posts(each.id)) for each in messages)


async def use_up_receipts(slack, channels):
    messages = await ask(slack, RECEIPTS, channels)
    await slack.until(lambda: all(each.reactions for each in messages))
    return messages


async def test_a_run_with_no_receipt_gets_its_post_though_others_are_held_back(slack, server):
    early = await use_up_receipts(slack, [slack.add_channel() for _ in range(20)])
    await slack.until(lambda: sum(bool(slack.posts(each.id)) for each in early) >= UNFINISHED)
    late = await ask(slack, RUNS - RECEIPTS, [slack.add_channel() for _ in range(5)])
    await slack.until(lambda: all(slack.posts(each.id) for each in late))
    assert all("Stop" in slack.posts(each.id)[0].buttons for each in late)
    assert server.sender.is_short_of_edits
    assert not any(each.reactions for each in late)


async def test_a_channels_posts_go_first_to_the_runs_with_no_receipt(slack, server, monkeypatch):
    scheduler, channel = server.sender.scheduler, Place(slack.channel)
    scheduler.pause("post", channel, DAY)
    early = await use_up_receipts(slack, [slack.channel])

    def waiting_as_signs():
        return {
            each.place.thread for each in scheduler._waiting if each.urgency == Urgency.FIRST_SIGN
        }

    def is_any_silent():
        return any(server.sender.is_silent(Place(slack.channel, each.id)) for each in early)

    await slack.until(lambda: not is_any_silent() and not waiting_as_signs())
    monkeypatch.setattr(live_posts, "_RETRY_SECONDS", DAY)  # so that no post leaves the line
    late = await ask(slack, POSTS_IN_A_CHANNEL, [slack.channel])
    await slack.until(lambda: waiting_as_signs() >= {each.id for each in late})
    scheduler.pause("post", channel, 0)
    await slack.until(lambda: all(slack.posts(each.id) for each in late))
    assert not any(slack.posts(each.id) for each in early)


async def test_with_no_receipt_and_no_post_left_the_author_is_told_in_private(slack, server):
    server.sender.scheduler.pause("post", Place(slack.channel), DAY)
    messages = await ask(slack, RUNS, [slack.channel])
    await slack.until(
        lambda: count_with_sign(slack, messages) + len(slack.ephemeral_replies) >= RUNS
    )
    assert count_with_sign(slack, messages) == RECEIPTS
    told = (slack.alice, "I have your message, and will get to it.")
    assert slack.ephemeral_replies == [told] * (RUNS - RECEIPTS)
    assert slack.refused == []


async def test_a_queued_prompt_is_acknowledged_though_it_has_no_post_of_its_own(slack, server):
    [first] = await ask(slack, 1, [slack.channel])
    await slack.until(lambda: first.reactions and slack.posts(first.id))
    [thread] = server._threads.in_memory()
    await slack.until(lambda: thread.branch.own(Posted))
    server.sender.scheduler.pause("receipt", Place(slack.channel), DAY)
    await slack.say(slack.alice, "!queue Then the docs.", thread=first.id)
    [(user, text)] = await slack.until(lambda: slack.ephemeral_replies)
    assert user == slack.alice and "I have your message" in text


async def test_a_receipt_that_always_seems_near_does_not_keep_a_message_silent(
    slack, server, monkeypatch
):
    """After steady traffic the next receipt is always due soon, but it goes to someone else."""
    scheduler = server.sender.scheduler
    for call in ("post", "receipt"):
        scheduler.pause(call, Place(slack.channel), DAY)
    monkeypatch.setattr(scheduler, "delay", lambda *call: 1.2)
    await ask(slack, 1, [slack.channel])
    await slack.until(lambda: slack.ephemeral_replies)


async def test_a_message_whose_receipt_is_refused_gets_another_sign(slack, server, monkeypatch):
    async def refuse(place, post):
        raise PlatformRefused("The app lacks the scope reactions:write.")

    monkeypatch.setattr(server.sender.platform, "mark_received", refuse)
    server.sender.scheduler.pause("post", Place(slack.channel), DAY)
    await ask(slack, 1, [slack.channel])
    await slack.until(lambda: slack.ephemeral_replies)


async def test_an_answer_replaces_its_placeholder_when_no_edit_is_left(slack, server, branches):
    [message] = await ask(slack, 1, [slack.channel])
    [placeholder] = await slack.until(lambda: slack.posts(message.id))
    server.sender.scheduler.pause("edit", Place(slack.channel), DAY)
    slots = branches.services.slots
    slots.release(slots.running[0])
    await slack.until(lambda: placeholder.deleted)
    [answer] = slack.posts(message.id)
    assert "answer 1" in answer.text


@asynccontextmanager
async def serving(discord, branches):
    settings = DiscordSettings(**tomllib.loads(discord.settings())["discord"])
    platform = DiscordPlatform(settings, discord.env["DISCORD_TOKEN"])
    github = Forges([GitHubSettings()], {}, None)
    async with anyio.create_task_group() as tasks:
        server = ChatServer(platform, settings.access(), branches, github, tasks)
        tasks.start_soon(server.sender.scheduler.run)
        tasks.start_soon(server.listen)
        await server.intake.ready.wait()
        yield
        tasks.cancel_scope.cancel()


@pytest.mark.slow
@pytest.mark.parametrize(("channels", "threads"), [(1, 50), (20, RUNS)])
async def test_on_discord_each_message_gets_a_receipt_and_each_thread_a_post(
    branches, channels, threads
):
    async with DiscordStandin() as discord:
        places = [discord.add_channel() for _ in range(channels)]
        async with serving(discord, branches):
            messages = await ask(discord, RUNS, places)
            await discord.until(lambda: all(each.reactions for each in messages))
            await discord.until(
                lambda: sum(bool(discord.posts(each.id)) for each in messages) == threads
            )
