import json
import socket

import pytest

from bot.agent.provider import Overflow
from bot.providers.failures import RequestFailed
from tests.bot.agent.scripted import user
from tests.bot.providers.failing import failure
from tests.standins.model import Call, CutCall, Fail, Raw, Say

PAGE = [b"<!DOCTYPE html>\n<html><body>\n<h1>nginx</h1>\n</body></html>\n"]
HTML = {"content-type": "text/html"}


async def test_a_wrong_key_is_named_but_never_shown(server, connect, api):
    error = await failure(connect(api, env={"TEST_MODEL_KEY": "sk-wrong-0123456789"}))
    assert "Check `TEST_MODEL_KEY`" in error.message
    assert not error.recoverable
    assert len(server.refused) == 1


@pytest.mark.parametrize("shift", [0, 12])
async def test_a_quoted_key_is_hidden_in_retries_and_in_long_messages(server, connect, api, shift):
    """The message is all keys, so a cut anywhere splits one of them for at least one shift."""
    key = server.env["TEST_MODEL_KEY"]
    keys = "x" * shift + key * 500
    server.script(Fail(429, f"Limit for\n{keys}"), Fail(400, keys))
    agent = connect(api)
    await failure(agent)
    for event in (*agent.of("retry"), *agent.of("error")):
        assert "[key]" in event.message and key[:3] not in event.message


async def test_a_key_pasted_with_white_space_works(server, connect, api):
    agent = connect(api, env={"TEST_MODEL_KEY": f" {server.env['TEST_MODEL_KEY']} "})
    assert await agent.run(user("Go.")) == "finished"


async def test_a_server_that_wants_a_key_says_where_to_name_one(connect, api):
    error = await failure(connect(api, table={"api_key_env": None}))
    assert "`providers.test.api_key_env`" in error.message


async def test_an_unknown_model_is_named(server, connect, api):
    agent = connect(api, name="test/org/typo")
    server.models.remove("org/typo")
    error = await failure(agent)
    assert error.message.startswith("test/org/typo failed")
    assert "Check the model's name" in error.message
    assert len(server.refused) == 1


@pytest.mark.parametrize(
    ("status", "remedy"),
    [
        (502, "Ask again"),
        (200, "base_url"),
        (301, "base_url"),
        (403, "firewall"),
        (404, "base_url"),
        (405, "base_url"),
    ],
)
async def test_a_web_page_is_not_quoted(server, connect, status, remedy):
    server.script(*[Raw(PAGE, status, HTML)] * 5)
    error = await failure(connect("google"))
    assert "<" not in error.message
    assert remedy in error.message


async def test_an_unreachable_server_points_at_its_address(connect, api):
    with socket.socket() as deaf:  # bound but not listening, so that the port stays ours
        deaf.bind(("127.0.0.1", 0))
        agent = connect(api, table={"base_url": f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"})
        error = await failure(agent)
    assert "`providers.test.base_url`" in error.message
    assert error.recoverable


@pytest.mark.parametrize(
    ("reply", "remedy"),
    [
        (Fail(429, code="insufficient_quota"), "credit"),
        (Fail(400, "Your credit balance is too low"), "spending limit"),
        (Fail(403, "This model requires moderation and your input was flagged"), "fork an"),
        (Fail(429, retry_after=3600), "in 60 minutes"),
        (Say("Half", Call("echo", n=1), stop="length"), "go on"),
        (Say(Call("echo", n=1), CutCall("echo", n=2)), "go on"),
    ],
)
async def test_what_a_retry_cannot_mend_fails_at_once(server, connect, api, reply, remedy):
    server.script(reply)
    agent = connect(api)
    assert remedy in (await failure(agent)).message
    assert len(server.requests) == 1
    assert agent.of("tool_execution_start") == []
    assert await agent.run(user("Again.")) == "finished"


@pytest.mark.parametrize("api", ["anthropic", "openai-chat", "openai-responses", "google"])
async def test_a_refusal_fails_the_run_and_is_not_sent_again(server, connect, api):
    server.script(Say("No.", Call("echo", n=1), stop="refusal"))
    agent = connect(api)
    assert "other words" in (await failure(agent)).message
    assert await agent.run(user("Again.")) == "finished"
    assert (server.requests[-1].answers, server.requests[-1].results) == ([], [])


async def test_the_reason_for_a_refusal_is_shown(server, connect):
    delta = {"stop_reason": "refusal", "stop_details": {"explanation": "It could do harm."}}
    refusal = Raw(
        [b"data: %b\n\n" % json.dumps({"type": "message_delta", "delta": delta}).encode()]
    )
    server.script(refusal)
    assert "(It could do harm)" in (await failure(connect("anthropic"))).message


async def test_a_gateway_that_refuses_automatic_caching_gets_a_marker_instead(server, connect):
    server.script(Fail(400, "cache_control: Extra inputs are not permitted"))
    assert await connect("anthropic").run(user("Go.")) == "finished"
    body = server.requests[-1].body
    assert "cache_control" not in body and "cache_control" in body["messages"][-1]["content"][-1]


def test_a_placeholder_key_is_not_hidden():
    error = RequestFailed("try `ollama pull qwen`", "model")
    error.hide("ollama")
    assert "ollama pull" in error.describe()


async def test_a_request_beyond_the_window_is_an_overflow_at_once(server, connect, api):
    server.window = 5
    error = await failure(connect(api))
    assert isinstance(error, Overflow)
    assert len(server.overflows) == 1


@pytest.mark.parametrize(
    ("status", "words", "overflow"),
    [
        (413, "", True),
        (400, "request (2009 tokens) exceeds the available context size (512 tokens)", True),
        (500, "Context size has been exceeded.", True),
        (400, "prompt too long; exceeded max context length by 9 tokens", True),
        (400, "input length and `max_tokens` exceed context limit: 9 + 9 > 10", True),
        (400, "This model's maximum prompt length is 10 but the request contains 11", True),
        (400, "The input (11 tokens) is longer than the model's context length (10 tokens)", True),
        (400, "Please reduce the length of the messages or completion.", True),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 10", True),
        (429, "The input token count exceeds the maximum number of tokens allowed 10", True),
        (429, "This would exceed the rate limit of 30,000 input tokens per minute", False),
        (429, "Quota exceeded for metric: generate_content_input_token_count, limit: 10", False),
        (429, "Too many tokens, please wait before trying again.", False),
        (413, "Request too large for model m on tokens per minute (TPM): Limit 6000", True),
        (400, "max_tokens: 9 > 8, which is the maximum allowed number of output tokens", False),
    ],
)
async def test_an_overflow_is_known_by_any_words(server, connect, status, words, overflow):
    server.script(*[Fail(status, words)] * 5)
    assert isinstance(await failure(connect("openai-chat")), Overflow) == overflow
    assert len(server.requests) == 1 or not overflow


async def test_a_quoted_conversation_does_not_decide_the_cause(server, connect):
    finding = {"loc": ["body", "x"], "msg": "Not permitted", "input": "prompt is too long"}
    server.script(Raw([json.dumps({"detail": [finding]}).encode()], 422, {}))
    error = await failure(connect("mistral"))
    assert "body.x: Not permitted" in error.message
    assert not isinstance(error, Overflow)
