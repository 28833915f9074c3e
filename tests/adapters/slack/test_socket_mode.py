"""Connecting, failing to, reconnecting and closing."""

import asyncio
import logging
import socket
from datetime import UTC, datetime

import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from adapters.slack import socket_mode
from bot.chat.events import Place
from bot.chat.platform import PlatformRefused, PlatformUnavailable, PlatformUnreachable
from bot.problem import Problem
from bot.render.page import Page


async def ignore(event):
    pass


async def problem(platform, caplog):
    with anyio.fail_after(10), pytest.raises(Problem) as raised:
        await platform.listen(ignore)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    return str(raised.value)


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/"


async def test_it_says_who_it_is_and_leaves_nothing_behind(slack, platform, monkeypatch, caplog):
    monkeypatch.setenv("SLACK_BOT_TOKEN", slack.env["SLACK_BOT_TOKEN"])
    before = asyncio.all_tasks()
    async with anyio.create_task_group() as tasks:
        assert await tasks.start(platform.listen, ignore) == "@forkbot in Acme"
        await slack.connected()
        tasks.cancel_scope.cancel()
    await slack.until(lambda: asyncio.all_tasks() <= before, timeout=30)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    await platform.post(Place(slack.channel), Page("Shutting down."), "k")


@pytest.mark.parametrize(
    ("tokens", "remedy"),
    [
        ({"bot_token": "xoxb-wrong"}, "Set SLACK_BOT_TOKEN"),
        ({"app_token": "xapp-wrong"}, "Set SLACK_APP_TOKEN"),
        ({"app_token": "xoxb-standin-bot"}, "Set SLACK_APP_TOKEN"),
        ({"bot_token": "xoxb-a\nb"}, "Set SLACK_BOT_TOKEN"),
        ({"app_token": ""}, "Set SLACK_APP_TOKEN"),
        ({"bot_token": "xapp-standin-app", "app_token": "xoxb-standin-bot"}, "swapped"),
    ],
)
async def test_a_wrong_token_is_a_problem_with_a_remedy(make_platform, caplog, tokens, remedy):
    text = await problem(make_platform(**tokens), caplog)
    assert remedy in text
    assert not any(token and token in text for token in tokens.values())


async def test_an_unreachable_api_is_a_problem(make_platform, closed_port, caplog, no_retry_pauses):
    platform = make_platform(api_url=closed_port)
    assert f"Could not connect to Slack at {closed_port}" in await problem(platform, caplog)
    with pytest.raises(PlatformUnavailable):
        await platform.post(Place("C1"), Page("hello"), "k")


@pytest.mark.parametrize(
    ("status", "kind", "raised"),
    [
        (200, "text/plain", PlatformRefused),
        (200, "text/html", PlatformRefused),
        (404, "text/plain", PlatformRefused),
        (503, "text/plain", PlatformUnavailable),
        (200, "application/json", PlatformUnavailable),
    ],
)
async def test_an_answer_that_is_not_slacks_raises_nothing_of_the_sdks(
    make_platform, status, kind, raised
):
    async def answer(request):
        return web.Response(status=status, text="hello", content_type=kind)

    async with RawTestServer(answer) as server:
        with pytest.raises(raised):
            await make_platform(api_url=str(server.make_url("/"))).post(Place("C1"), Page("a"), "k")


async def test_no_proxy_is_obeyed(slack, make_platform, closed_port, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", closed_port)

    async def answer(event):
        await event.reply_ephemeral(Page("direct"))

    async with anyio.create_task_group() as tasks:
        await tasks.start(make_platform().listen, answer)
        await slack.slash(slack.alice, "hi")
        assert await slack.until(lambda: slack.ephemeral_replies, timeout=30) == [
            (slack.alice, "direct")
        ]
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("method", ["auth.test", "apps.connections.open"])
async def test_listening_can_be_tried_again_after_an_outage(
    slack, platform, no_retry_pauses, method, status
):
    slack.fail_next(method, status, retry_after=0, times=4)
    with pytest.raises(PlatformUnreachable):
        await platform.listen(ignore)
    assert platform.last_alive_at is None
    async with anyio.create_task_group() as tasks:
        assert await tasks.start(platform.listen, ignore) == "@forkbot in Acme"
        tasks.cancel_scope.cancel()


async def test_a_socket_that_will_not_open_is_unreachable(slack, platform, closed_port):
    slack.address = closed_port.removeprefix("http://").rstrip("/")
    with pytest.raises(PlatformUnreachable, match="WebSocket"):
        await platform.listen(ignore)


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(socket_mode, "FIRST_PAUSE", 0.01)


async def test_a_half_open_socket_is_closed_and_replaced(quick, slack, platform, monkeypatch):
    monkeypatch.setattr(socket_mode, "DEADLINE_SECONDS", 2)
    at_request, at_connect = [], []  # `last_alive_at` as each socket is asked for, and announced
    request_url = socket_mode.SocketModeConnection._request_url

    def noting(connection):
        at_request.append(connection.last_alive_at)
        return request_url(connection)

    monkeypatch.setattr(socket_mode.SocketModeConnection, "_request_url", noting)
    async with anyio.create_task_group() as tasks:
        await tasks.start(
            platform.listen, ignore, lambda: at_connect.append(platform.last_alive_at)
        )
        greeted = platform.last_alive_at
        await slack.until(lambda: platform.last_alive_at > greeted, timeout=30)  # by a pong
        slack.go_silent()
        await slack.until(lambda: len(at_connect) == 2 and slack.sockets.count == 1, timeout=30)
        tasks.cancel_scope.cancel()
    last = at_request[1]
    assert at_connect == [None, last]
    assert platform.last_alive_at > last


async def test_many_breaks_leak_no_socket(quick, slack, inbox, monkeypatch):
    monkeypatch.setattr(socket_mode, "LONGEST_PAUSE", 0.01)
    for count in range(2, 14):
        await (slack.sockets.warn("refresh_requested") if count % 2 else slack.drop_connections())
        await slack.until(lambda count=count: inbox.connections == count, timeout=30)
    await slack.say(slack.alice, "still there?", channel=slack.direct(slack.alice))
    assert [event.text for event in await inbox.wait_for()] == ["still there?"]
    await slack.until(lambda: slack.sockets.count == 1)
    assert slack.refused == []


@pytest.mark.parametrize("reason", ["warning", "refresh_requested"])
async def test_a_socket_is_read_until_the_next_one_is_open(slack, inbox, reason):
    old = slack.sockets.newest()
    slack.sockets.turned_on = False  # which holds back the next socket
    await slack.sockets.warn(reason)
    await slack.until(lambda: slack.calls["apps.connections.open"] > 1)
    slack.sockets.turned_on = True
    assert slack.sockets.newest() is old
    await slack.slash(slack.alice, "in between")
    assert [command.text for command in await inbox.wait_for()] == ["in between"]
    await slack.until(lambda: old.closed)
    assert (inbox.connections, slack.sockets.newest() is None) == (2, False)


async def test_socket_mode_that_is_off_is_a_problem_at_the_start(slack, platform, caplog):
    slack.sockets.turned_on = False
    assert "Socket Mode is off" in await problem(platform, caplog)


async def test_socket_mode_that_is_turned_off_later_is_logged(quick, slack, inbox, caplog):
    slack.sockets.turned_on = False
    await slack.sockets.warn("link_disabled")
    await slack.drop_connections()
    await slack.until(lambda: "Socket Mode is off" in caplog.text)
    slack.sockets.turned_on = True
    await slack.until(lambda: inbox.connections == 2)


async def test_reconnecting_outlasts_an_outage_with_growing_pauses(quick, slack, inbox):
    for status in 500, 404, 429, 503, 502:
        slack.fail_next("apps.connections.open", status, retry_after=0)
    began = datetime.now(UTC)
    await slack.drop_connections()
    await slack.until(lambda: inbox.connections == 2, timeout=30)
    assert slack.calls["apps.connections.open"] == 7
    assert (datetime.now(UTC) - began).total_seconds() > 0.01 * (2**6 - 1) / 2


async def test_a_token_that_is_turned_away_at_a_reconnect_ends_the_retries(
    quick, slack, platform, monkeypatch
):
    async def revoke():
        await slack.connected()
        monkeypatch.setattr("tests.standins.slack.api.APP_TOKEN", "xapp-another")
        await slack.drop_connections()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(revoke)
        with anyio.fail_after(30), pytest.raises(PlatformRefused, match="SLACK_APP_TOKEN"):
            await platform.listen(ignore)
