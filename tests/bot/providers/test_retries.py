import asyncio
import json
import socket
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import httpx
import pytest

from bot.agent.events import Retry
from bot.agent.messages import AssistantMessage
from bot.agent.signal import CancelSignal
from bot.providers.errors import RequestFailed
from bot.providers.http_provider import HttpProvider, RetryPolicy
from bot.providers.settings import ProviderSettings
from tests.bot.agent.scripted import Watched, user
from tests.bot.providers.support import SkippingClock, run_to_failure
from tests.standins.model import Break, Call, Cut, Fail, Raw, Say


async def test_transient_failures_are_retried_when_the_server_says(server, connect, api):
    server.script(Fail(429, "Slow down", retry_after=0.05), Fail(529), Fail(500), Say("Done."))
    agent = connect(api)
    times = []
    agent.subscribe(lambda event: times.append(asyncio.get_running_loop().time()))
    assert await agent.run(user("Go.")) == "finished"
    retries = agent.of("retry")
    assert [retry.attempt for retry in retries] == [2, 3, 4] and retries[0].delay_seconds == 0.05
    assert retries[0].message == "Slow down (HTTP 429)"
    first = agent.types.index("retry")
    assert times[first + 1] - times[first] >= 0.049
    assert all(request.body == server.requests[0].body for request in server.requests)


@pytest.mark.parametrize("form", ["seconds", "milliseconds", "date"])
async def test_a_stop_ends_a_long_wait_in_any_notation(server, connect, form):
    date = format_datetime(datetime.now(UTC) + timedelta(seconds=200), usegmt=True)
    headers = {
        "seconds": {"retry-after": "200"},
        "milliseconds": {"retry-after-ms": "200000", "retry-after": "1"},
        "date": {"retry-after": date},
    }
    server.script(Raw([b"busy"], 503, headers[form]))
    agent = connect("anthropic")
    agent.on_first("retry", lambda: asyncio.get_running_loop().call_soon(agent.cancel))
    assert await agent.run(user("Go.")) == "stopped"
    assert 100 < agent.of("retry")[0].delay_seconds <= 200
    assert len(server.requests) == 1


async def test_retries_end_after_sixteen_attempts(server, connect, api):
    server.script(*[Fail(503, retry_after="soon")] * 20)
    agent = connect(api)
    error = await run_to_failure(agent)
    assert error.recoverable
    assert error.message.endswith("(HTTP 503). Ask again in a moment.")
    assert len(server.requests) == 16
    assert {retry.max_attempts for retry in agent.of("retry")} == {16}


def waits(cause, retry_after=None, has_answered=False):
    """Return the real waits between attempts that all fail alike."""
    retries = RetryPolicy(
        HttpProvider.first_wait_seconds, HttpProvider.max_wait_seconds, has_answered
    )
    failed = RequestFailed("", cause, retry_after=retry_after)
    return list(iter(lambda: retries.wait_after(failed), None))


def test_an_overload_is_waited_out_for_minutes_and_threads_drift_apart():
    one, other = waits("transient"), waits("transient")
    assert 400 < sum(one) < 600 and one[0] <= 0.5 and max(one) <= 60
    assert one != other


def test_the_servers_own_waits_neither_shorten_nor_stretch_the_minutes():
    assert sum(waits("transient", retry_after=1)) > 400
    assert waits("transient", retry_after=120) == [120] * 5


def test_an_address_is_waited_for_only_if_it_has_answered_before():
    assert sum(waits("unreachable")) <= 7.5
    assert sum(waits("unreachable", has_answered=True)) > 400


async def test_a_server_that_goes_away_in_mid_run_is_waited_for(server, connect):
    agent = connect("anthropic")
    await agent.run(user("Go."))
    with socket.socket() as unlistened:  # bound but not listening, so that the port stays ours
        unlistened.bind(("127.0.0.1", 0))
        gone = ProviderSettings(base_url=f"http://127.0.0.1:{unlistened.getsockname()[1]}/v1")
        later = Watched(provider=replace(agent.provider, table=gone), model="test-model")
        await run_to_failure(later)
    assert len(later.of("retry")) == 15


async def test_a_reply_that_always_breaks_off_is_paid_for_five_times_at_most(server, connect, api):
    server.respond = lambda request: Say("Half", Cut())
    await run_to_failure(connect(api))
    assert len(server.requests) == 5


async def test_a_cut_stream_doubles_no_text_and_runs_no_call(server, connect, api):
    server.script(Say("The answer", Cut()), Say(Call("echo", n=1), Cut()), Say("The answer is 4."))
    agent = connect(api)
    assert await agent.run(user("Go.")) == "finished"
    assert agent.said == ["Go.", "The answer is 4."]
    shown = "".join(
        "|" if event.type == "retry" else getattr(event, "delta", "") for event in agent.events
    )
    assert shown == "The answer||The answer is 4."


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"data: {broken\n\n",
        b"data: [1]\n\n",
        b"data: \xff\n\n",
        b'data: {"type": "content_block_delta", "choices": [7], "candidates": [7]}\n\n',
        b'error: {"code": 500, "message": "slot lost"}\n\n',
    ],
)
async def test_a_garbled_stream_is_retried(server, connect, api, body):
    server.script(Raw([body]), Say("Done."))
    agent = connect(api)
    assert await agent.run(user("Go.")) == "finished"
    assert len(agent.of("retry")) == 1


async def test_an_error_in_mid_stream_is_retried_and_runs_no_call(server, connect, api):
    server.script(Say("Half", Call("echo", n=1), Break()), Say("Whole."))
    agent = connect(api)
    assert await agent.run(user("Go.")) == "finished"
    assert agent.said == ["Go.", "Whole."]
    assert ("(error)" if api == "mistral" else "Overloaded") in agent.of("retry")[0].message


@pytest.mark.parametrize(
    ("body", "wait"),
    [
        ({"message": "Limit. Please try again in 3ms.", "code": "rate_limit_exceeded"}, 0.003),
        ({"message": "Please retry in 0.004s.", "details": [{"retryDelay": "0s"}]}, 0.004),
    ],
)
async def test_a_wait_may_stand_in_an_error_outside_any_event(server, connect, body, wait):
    server.script(Raw([json.dumps({"error": body}, indent=2).encode()]))
    agent = connect("google")
    assert await agent.run(user("Go.")) == "finished"
    assert [retry.delay_seconds for retry in agent.of("retry")] == [wait]


async def test_a_daily_quota_is_not_waited_for(server, connect):
    details = [{"violations": [{"quotaId": "RequestsPerDayPerProject"}]}, {"retryDelay": "9s"}]
    body = {"error": {"message": "Quota exceeded", "details": details}}
    server.script(Raw([json.dumps(body).encode()], 429, {}))
    assert "spending limit" in (await run_to_failure(connect("google"))).message


async def test_a_server_may_forbid_a_retry(server, connect):
    server.script(Raw([b"gone"], 500, {"x-should-retry": "false"}))
    assert "gone (HTTP 500)" in (await run_to_failure(connect("anthropic"))).message


async def test_a_stall_is_tried_once_more(server, connect, api):
    server.respond = lambda request: Say(asyncio.Event())
    agent = connect(api, table={"timeout_seconds": 0.03})
    assert "`providers.test.timeout_seconds`" in (await run_to_failure(agent)).message
    [retry] = agent.of("retry")
    assert (retry.message, retry.attempt, retry.max_attempts) == ("its reply stalled", 2, 2)


@pytest.fixture
async def clock(monkeypatch):
    return SkippingClock(monkeypatch)


class Paced(httpx.AsyncByteStream):
    """A body whose chunks come ten minutes apart, by the event loop's clock."""

    def __init__(self, chunks, clock):
        self.chunks, self.clock = chunks, clock

    async def __aiter__(self):
        for chunk in self.chunks:
            self.clock.skip(600)
            await asyncio.sleep(0.001)
            yield chunk


@pytest.mark.parametrize("ping", [b": keep-alive\n\n", b'data: {"type": "ping"}\n\n', b"\n"])
@pytest.mark.parametrize(("count", "outcome"), [(6, "finished"), (13, "stopped")])
async def test_pings_are_signs_of_life_for_two_hours(connect, clock, ping, count, outcome):
    end = b'data: {"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]}\n\n'
    body = Paced([*[ping] * count, end], clock)
    transport = httpx.MockTransport(lambda request: httpx.Response(200, stream=body))
    async with httpx.AsyncClient(transport=transport, trust_env=False) as client:
        agent = connect("openai-chat", tuning={"client": client})
        agent.on_first("retry", agent.cancel)
        assert await agent.run(user("Go.")) == outcome


@pytest.mark.parametrize(
    ("ending", "seconds", "attempts", "is_billed"),
    [
        (504, 300, 5, True),
        (httpx.RemoteProtocolError("Server disconnected"), 300, 5, True),
        (429, 300, 16, False),
        (504, 0, 16, False),
        (httpx.ReadError("Connection reset"), 0, 16, False),
        (httpx.ConnectError("Connection refused"), 0, 5, False),
    ],
)
async def test_silent_thinking_that_a_gateway_cuts_off_is_no_free_overload(
    connect, clock, ending, seconds, attempts, is_billed
):
    def respond(request):
        clock.skip(seconds)
        if isinstance(ending, Exception):
            raise ending
        return httpx.Response(ending)

    async with httpx.AsyncClient(transport=httpx.MockTransport(respond), trust_env=False) as client:
        provider = connect("openai-chat", tuning={"client": client}).provider
        response = provider.stream_response(
            model="m", system="", messages=[user("Go.")], tools=(), signal=CancelSignal()
        )
        kinds = [type(item) async for item in response]
    assert kinds.count(Retry) == attempts - 1
    assert kinds.count(AssistantMessage) == attempts * is_billed
