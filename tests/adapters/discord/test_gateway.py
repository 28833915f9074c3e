import logging
import time
from datetime import UTC, datetime

import anyio
import pytest

from adapters.discord import gateway
from bot.chat.events import Place
from bot.chat.platform import PlatformUnavailable, PlatformUnreachable
from bot.problem import Problem
from bot.render.page import Page
from tests.standins.discord import DiscordStandin


async def ignore(event):
    pass


async def problem_of(platform):
    with pytest.raises(Problem) as caught, anyio.fail_after(10):
        await platform.listen(ignore)
    return str(caught.value)


async def test_it_reports_its_name_promptly_and_logs_no_warning(discord, new_platform, caplog):
    began = time.monotonic()
    async with anyio.create_task_group() as tasks:
        assert await tasks.start(new_platform().listen, ignore) == "forkbot"
        assert time.monotonic() - began < 1.9
        tasks.cancel_scope.cancel()
    assert [r for r in caplog.records if r.levelno >= logging.WARNING] == []
    assert discord.refused == []


async def test_its_commands_are_for_servers_only(discord, platform):
    commands = discord.interactions.commands
    assert {name: c["contexts"] for name, c in commands.items()} == {
        "forkbot": [0],
        "Fork from here": [0],
    }


async def test_a_wrong_token_names_the_variable(new_platform):
    assert "DISCORD_TOKEN" in await problem_of(new_platform(token="wrong"))


async def test_a_missing_intent_names_the_switch(discord, new_platform):
    discord.content_intent = False
    assert "Message Content Intent" in await problem_of(new_platform())


@pytest.mark.parametrize("key", ["api_url", "gateway_url"])
async def test_an_unreachable_address_names_its_setting(new_platform, key, caplog):
    async with DiscordStandin() as stopped:
        url = getattr(stopped, key)
    problem = await problem_of(new_platform(**{key: url}))
    assert url in problem and key in problem
    assert not any(record.exc_info for record in caplog.records)


async def test_a_token_that_is_reset_later_ends_the_listening(discord, new_platform):
    platform = new_platform()

    async def reset():
        await discord.connected()
        discord.env["DISCORD_TOKEN"] = "new"
        await discord.drop_connections()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(reset)
        assert "DISCORD_TOKEN" in await problem_of(platform)


async def test_mentions_work_even_if_the_commands_cannot_be_registered(
    discord, running, receive_one
):
    discord.fail_next("sync", 503)
    async with running():
        assert (await receive_one(discord.say(discord.alice, "hi", mention=True))).text == "hi"


async def test_a_message_sent_during_a_dropped_connection_arrives(discord, platform, receive_one):
    await discord.drop_connections()
    assert (await receive_one(discord.say(discord.alice, "hi", mention=True))).text == "hi"
    assert discord.gateway.resumes == 1


async def test_closing_waits_for_no_call_and_no_handler(discord, running):
    place, entered, left = Place(discord.channel), anyio.Event(), anyio.Event()

    async def never_returns(event):
        entered.set()
        try:
            await anyio.sleep_forever()
        finally:
            left.set()

    async def post(platform):
        with pytest.raises(PlatformUnavailable):
            await platform.post(place, Page("held up"), "key")

    discord.fail_next("post", 429, retry_after=25)
    with anyio.fail_after(30):
        async with anyio.create_task_group() as tasks, running(never_returns) as platform:
            tasks.start_soon(post, platform)
            await discord.say(discord.alice, "hi", mention=True)
            await entered.wait()
            await discord.until(lambda: "post" in discord.calls)
        await left.wait()
        await post(platform)


def now():
    return datetime.now(UTC)


@pytest.mark.parametrize(
    ("call", "status"), [("login", 503), ("login", 429), ("gateway", 502), ("gateway", 429)]
)
async def test_a_failed_first_connection_can_be_tried_again(discord, new_platform, call, status):
    platform = new_platform()
    discord.fail_next(call, status, retry_after=60)
    with pytest.raises(PlatformUnreachable):
        await platform.listen(ignore)
    assert platform.last_alive_at is None
    with pytest.raises(PlatformUnavailable):
        await platform.channels()
    async with anyio.create_task_group() as tasks:
        assert await tasks.start(platform.listen, ignore) == "forkbot"
        assert await platform.channels() == [discord.channel]
        tasks.cancel_scope.cancel()


async def test_an_address_that_is_no_gateway_is_not_worth_another_try(discord, new_platform):
    discord.fail_next("gateway", 404)
    with pytest.raises(Problem, match=r"status 404.*gateway_url") as caught:
        await new_platform().listen(ignore)
    assert not isinstance(caught.value, PlatformUnreachable)


async def test_a_new_session_is_announced_before_its_messages_and_a_resume_is_not(
    discord, new_platform
):
    platform, events, began = new_platform(), [], now()

    async def receive(event):
        events.append(event.text)

    def connected():
        events.append((platform.last_alive_at, platform.link(Place(discord.channel))))

    async with anyio.create_task_group() as tasks:
        await tasks.start(platform.listen, receive, connected)
        assert began < platform.last_alive_at <= now()
        await discord.drop_connections()
        await discord.say(discord.alice, "replayed", mention=True)
        await discord.until(lambda: "replayed" in events)
        await discord.drop_connections(resumable=False)
        lost = now()
        await discord.say(discord.alice, "lost", mention=True)
        await discord.connected()
        await discord.say(discord.alice, "new", mention=True)
        await discord.until(lambda: "new" in events)
        assert platform.last_alive_at > lost
        tasks.cancel_scope.cancel()
    link = f"https://discord.com/channels/{discord.guild_id}/{discord.channel}"
    before = events[2][0]
    assert events == [(None, link), "replayed", (before, link), "new"]
    assert began < before < lost


async def test_heartbeats_move_last_alive_at_but_not_ahead_of_a_replay(discord, running, received):
    discord.heartbeat_interval = 0.1
    async with running() as platform:
        quiet = now()
        await discord.until(lambda: platform.last_alive_at > quiet)
        discord.gateway.stalling = True
        await discord.drop_connections()
        lost = now()
        await discord.say(discord.alice, "hi", mention=True)
        await anyio.sleep(0.3)
        assert (platform.last_alive_at < lost, received) == (True, [])
        discord.gateway.stalling = False
        await discord.drop_connections()
        await discord.until(lambda: platform.last_alive_at > lost)
        assert [event.text for event in received] == ["hi"]


async def test_last_alive_at_stays_before_a_message_until_it_is_stored(discord, running):
    entered, stored = anyio.Event(), anyio.Event()

    async def receive(event):
        entered.set()
        await stored.wait()

    async with running(receive) as platform:
        await anyio.wait_all_tasks_blocked()
        sent = now()
        await discord.say(discord.alice, "hi", mention=True)
        await entered.wait()
        assert platform.last_alive_at < sent
        stored.set()
        await discord.until(lambda: platform.last_alive_at > sent)


async def test_a_half_open_socket_is_closed_and_replaced(discord, running, receive_one):
    discord.heartbeat_interval = 0.1
    async with running():
        discord.go_silent()
        discord.heartbeat_interval = 40
        assert (await receive_one(discord.say(discord.alice, "hi", mention=True))).text == "hi"
        await discord.until(lambda: discord.gateway.sockets == 1, timeout=30)
    assert discord.gateway.identifies == 1


async def test_it_outlasts_a_long_outage_and_warns_once(discord, running, monkeypatch, caplog):
    monkeypatch.setattr(gateway, "FIRST_PAUSE", 0)
    sessions = []
    async with running(ignore, lambda: sessions.append(discord.gateway.identifies)):
        discord.fail_next("gateway", 503, times=25)
        await discord.drop_connections()
        await discord.until(lambda: sessions == [1, 2], timeout=30)
    [warning] = [record for record in caplog.records if record.levelname != "INFO"]
    assert (warning.levelname, warning.exc_info) == ("WARNING", None)


async def test_new_sessions_are_spaced_out(discord, platform, monkeypatch):
    monkeypatch.setattr(gateway, "SESSION_GAP", 60)
    await discord.drop_connections(resumable=False)
    await anyio.sleep(0.2)
    assert discord.gateway.identifies == 1


async def test_an_event_that_cannot_be_read_is_skipped(discord, platform, receive_one):
    discord.gateway.dispatch("THREAD_CREATE", {})
    assert (await receive_one(discord.say(discord.alice, "hi", mention=True))).text == "hi"


async def test_a_call_outlives_its_caller_but_not_the_client(discord, running):
    started, ended = anyio.Event(), anyio.Event()

    async def call():
        started.set()
        try:
            await anyio.sleep_forever()
        finally:
            try:
                await anyio.sleep_forever()  # as discord.py may, when a call leaves its bucket
            finally:
                ended.set()

    async with running() as platform:
        async with anyio.create_task_group() as callers:
            callers.start_soon(platform.client.calls.make, call, Place(discord.channel))
            await started.wait()
            callers.cancel_scope.cancel()
        assert not ended.is_set()
    assert ended.is_set()
