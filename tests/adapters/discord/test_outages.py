from datetime import UTC, datetime

import anyio
import pytest

from adapters.discord import gateway
from bot.chat.events import Place
from bot.chat.platform import PlatformUnavailable, PlatformUnreachable
from bot.problem import Problem


async def ignore(act):
    pass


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

    async def receive(said):
        events.append(said.text)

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


async def test_heartbeats_move_heard_at_but_not_ahead_of_a_replay(discord, running, heard):
    discord.heartbeat_interval = 0.1
    async with running() as platform:
        quiet = now()
        await discord.until(lambda: platform.last_alive_at > quiet)
        discord.gateway.stalling = True
        await discord.drop_connections()
        lost = now()
        await discord.say(discord.alice, "hi", mention=True)
        await anyio.sleep(0.3)
        assert (platform.last_alive_at < lost, heard) == (True, [])
        discord.gateway.stalling = False
        await discord.drop_connections()
        await discord.until(lambda: platform.last_alive_at > lost)
        assert [said.text for said in heard] == ["hi"]


async def test_heard_at_stays_before_a_message_until_it_is_stored(discord, running):
    entered, stored = anyio.Event(), anyio.Event()

    async def receive(said):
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


async def test_a_half_open_socket_is_closed_and_replaced(discord, running, hear):
    discord.heartbeat_interval = 0.1
    async with running():
        discord.go_silent()
        discord.heartbeat_interval = 40
        assert (await hear(discord.say(discord.alice, "hi", mention=True))).text == "hi"
        await discord.until(lambda: discord.gateway.sockets == 1, timeout=5)
    assert discord.gateway.identifies == 1


async def test_it_outlasts_a_long_outage_and_warns_once(discord, running, monkeypatch, caplog):
    monkeypatch.setattr(gateway, "FIRST_PAUSE", 0)
    sessions = []
    async with running(ignore, lambda: sessions.append(discord.gateway.identifies)):
        discord.fail_next("gateway", 503, times=25)
        await discord.drop_connections()
        await discord.until(lambda: sessions == [1, 2], timeout=5)
    [warning] = [record for record in caplog.records if record.levelname != "INFO"]
    assert (warning.levelname, warning.exc_info) == ("WARNING", None)


async def test_new_sessions_are_spaced_out(discord, platform, monkeypatch):
    monkeypatch.setattr(gateway, "SESSION_GAP", 60)
    await discord.drop_connections(resumable=False)
    await anyio.sleep(0.2)
    assert discord.gateway.identifies == 1


async def test_an_event_that_cannot_be_read_is_skipped(discord, platform, hear):
    discord.gateway.dispatch("THREAD_CREATE", {})
    assert (await hear(discord.say(discord.alice, "hi", mention=True))).text == "hi"
