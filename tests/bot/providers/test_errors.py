import json
import socket

import httpx
import pytest

from bot.agent.provider import Overflow
from bot.providers.errors import RequestFailed, failure_from_response, failure_in_chunk
from tests.bot.agent.scripted import user
from tests.bot.providers.support import run_to_failure
from tests.standins.model import Call, CutCall, Fail, Raw, Say, errors

PAGE = [b"<!DOCTYPE html>\n<html><body>\n<h1>nginx</h1>\n</body></html>\n"]
HTML = {"content-type": "text/html"}


async def test_a_wrong_key_is_named_but_never_shown(server, connect, api):
    error = await run_to_failure(connect(api, env={"TEST_MODEL_KEY": "sk-wrong-0123456789"}))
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
    await run_to_failure(agent)
    for event in (*agent.of("retry"), *agent.of("error")):
        assert "[key]" in event.message and key[:3] not in event.message


async def test_a_key_pasted_with_white_space_works(server, connect, api):
    agent = connect(api, env={"TEST_MODEL_KEY": f" {server.env['TEST_MODEL_KEY']} "})
    assert await agent.run(user("Go.")) == "finished"


async def test_a_server_that_wants_a_key_says_where_to_name_one(connect, api):
    error = await run_to_failure(connect(api, table={"api_key_env": None}))
    assert "`providers.test.api_key_env`" in error.message


async def test_an_unknown_model_is_named(server, connect, api):
    agent = connect(api, name="test/org/typo")
    server.models.remove("org/typo")
    error = await run_to_failure(agent)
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
    server.script(*[Raw(PAGE, status, HTML)] * 16)
    error = await run_to_failure(connect("google"))
    assert "<" not in error.message
    assert remedy in error.message


async def test_an_unreachable_server_points_at_its_address(connect, api):
    with socket.socket() as unlistened:  # bound but not listening, so that the port stays ours
        unlistened.bind(("127.0.0.1", 0))
        agent = connect(
            api, table={"base_url": f"http://127.0.0.1:{unlistened.getsockname()[1]}/v1"}
        )
        error = await run_to_failure(agent)
    assert "`providers.test.base_url`" in error.message
    assert error.recoverable
    assert len(agent.of("retry")) == 4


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
    assert remedy in (await run_to_failure(agent)).message
    assert len(server.requests) == 1
    assert agent.of("tool_execution_start") == []
    assert await agent.run(user("Again.")) == "finished"


@pytest.mark.parametrize("api", ["anthropic", "openai-chat", "openai-responses", "google"])
async def test_a_refusal_fails_the_run_and_is_not_sent_again(server, connect, api):
    server.script(Say("No.", Call("echo", n=1), stop="refusal"))
    agent = connect(api)
    assert "other words" in (await run_to_failure(agent)).message
    assert await agent.run(user("Again.")) == "finished"
    assert (server.requests[-1].answers, server.requests[-1].results) == ([], [])


async def test_the_reason_for_a_refusal_is_shown(server, connect):
    delta = {"stop_reason": "refusal", "stop_details": {"explanation": "It could do harm."}}
    refusal = Raw(
        [b"data: %b\n\n" % json.dumps({"type": "message_delta", "delta": delta}).encode()]
    )
    server.script(refusal)
    assert "(It could do harm)" in (await run_to_failure(connect("anthropic"))).message


async def test_a_gateway_that_refuses_automatic_caching_gets_a_marker_instead(server, connect):
    server.script(Fail(400, "cache_control: Extra inputs are not permitted"))
    assert await connect("anthropic").run(user("Go.")) == "finished"
    body = server.requests[-1].body
    assert "cache_control" not in body and "cache_control" in body["messages"][-1]["content"][-1]


def test_a_placeholder_key_is_not_hidden():
    error = RequestFailed("try `ollama pull qwen`", "model")
    error.mask_secrets(["ollama"])
    assert "ollama pull" in error.describe()


async def test_a_request_beyond_the_window_is_an_overflow_at_once(server, connect, api):
    server.window = 5
    error = await run_to_failure(connect(api))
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
        (429, "Quota exceeded for metric: generate_content_input_token_count, limit: 900", False),
        (429, "Too many tokens, please wait before trying again.", False),
        (413, "Request too large for model m on tokens per minute (TPM): Limit 6000", True),
        (400, "max_tokens: 9 > 8, which is the maximum allowed number of output tokens", False),
    ],
)
async def test_an_overflow_is_known_by_any_words(server, connect, status, words, overflow):
    server.script(*[Fail(status, words)] * 16)
    assert isinstance(await run_to_failure(connect("openai-chat")), Overflow) == overflow
    assert len(server.requests) == 1 or not overflow


async def test_a_quoted_conversation_does_not_decide_the_cause(server, connect):
    finding = {"loc": ["body", "x"], "msg": "Not permitted", "input": "prompt is too long"}
    server.script(Raw([json.dumps({"detail": [finding]}).encode()], 422, {}))
    error = await run_to_failure(connect("mistral"))
    assert "body.x: Not permitted" in error.message
    assert not isinstance(error, Overflow)


def classify(status, words, **headers):
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    body = json.dumps({"error": {"message": words}}).encode()
    return failure_from_response(httpx.Response(status, headers=headers), body)


@pytest.mark.parametrize(
    ("status", "words", "cause"),
    [
        (429, "Your prepayment credits are depleted. Please go to AI Studio", "credit"),
        (429, "Your project has exceeded its monthly spending cap.", "credit"),
        (429, "enforced_spend_limit_reached", "credit"),
        (429, "Rate limit exceeded: free-models-per-day", "credit"),
        (429, "Too many tokens per day, please wait before trying again.", "credit"),
        (429, "Your team has either used all available credits or reached its limit", "credit"),
        (429, "Usage limit reached for 5 hour. Your limit will reset at 18:00", "credit"),
        (400, "Budget has been exceeded! Current cost: 10.2, Max budget: 10", "credit"),
        (403, "Key limit exceeded (monthly limit)", "credit"),
        (402, "Prompt tokens limit exceeded: 14856 > 9376", "credit"),
        (402, errors.credit_in_flight(None).message, "transient"),
        (429, "Resource has been exhausted (e.g. check quota).", "transient"),
        (429, "You exceeded your current quota, check your plan and billing details", "transient"),
        (429, "Rate limit reached on requests per day (RPD). Please try again in 8s", "transient"),
        (500, "no user query found in messages", "overflow"),
        (500, "Jinja Exception: No user query found in messages.", "overflow"),
        (500, "model requires more system memory (40 GiB) than is available (9 GiB)", "request"),
        (500, "tools param requires --jinja flag", "request"),
        (503, "Loading model", "transient"),
    ],
)
def test_the_vendors_words_decide_the_cause(status, words, cause):
    assert classify(status, words).cause == cause


def test_headers_decide_where_the_words_do_not():
    assert classify(402, "Payment required", retry_after=120).cause == "transient"
    assert classify(429, "Rate limit", x_ratelimit_remaining_tokens_month=0).cause == "credit"
    assert classify(429, "Rate limit", x_ratelimit_limit_req_minute=0).cause == "credit"


def test_a_wait_is_read_in_minutes_and_from_openrouters_metadata():
    assert classify(429, "Please try again in 7m12.5s.").retry_after == 432.5
    assert classify(429, "Please retry after 6 seconds.").retry_after == 6
    metadata = {"reason": "in_flight_budget_exhausted", "headers": {"Retry-After": "120"}}
    failed = failure_in_chunk({"error": {"code": 402, "message": "No.", "metadata": metadata}})
    assert (failed.cause, failed.retry_after) == ("transient", 120)


MISTRAL_LIMIT = {"x-ratelimit-limit-tokens-minute": "5000"}
MISTRAL_FULL = MISTRAL_LIMIT | {"x-ratelimit-remaining-tokens-minute": "5000"}
CLAUDE_LIMIT = {"anthropic-ratelimit-input-tokens-limit": "5000"}


@pytest.mark.parametrize(
    ("tokens", "words", "headers", "overflow"),
    [
        (6000, "", MISTRAL_LIMIT, True),
        (4000, "", MISTRAL_LIMIT, False),
        (4000, "", MISTRAL_FULL, True),
        (4000, "", MISTRAL_FULL | {"x-ratelimit-remaining-req-minute": "0"}, False),
        (100, "", MISTRAL_FULL, False),
        (100, "", MISTRAL_LIMIT | {"x-ratelimit-tokens-query-cost": "5001"}, True),
        (6000, "", MISTRAL_LIMIT | {"x-ratelimit-tokens-query-cost": "900"}, False),
        (6000, "", MISTRAL_LIMIT | {"x-ratelimit-tokens-query-cost": "0"}, True),
        (6000, "", {"x-ratelimitbysize-limit-minute": "5000"}, True),
        (100, "", {"ratelimitbysize-limit": "5000", "ratelimitbysize-query-cost": "5001"}, True),
        (6000, "", {"x-ratelimit-limit-tokens": "5000"}, True),
        (6000, "", {"x-ratelimit-limit-tokens": "-1"}, False),
        (6000, "", CLAUDE_LIMIT | {"anthropic-ratelimit-input-tokens-remaining": "5000"}, True),
        (4000, "", CLAUDE_LIMIT | {"anthropic-ratelimit-input-tokens-remaining": "5000"}, False),
        (6000, "", CLAUDE_LIMIT | {"anthropic-ratelimit-input-tokens-remaining": "10"}, False),
        (6000, "Quota exceeded for metric: free_tier_input_token_count, limit: 5000", {}, True),
        (4000, "Quota exceeded for metric: free_tier_input_token_count, limit: 5000", {}, False),
    ],
)
async def test_a_request_above_the_minutes_budget_is_not_waited_for(
    server, connect, tokens, words, headers, overflow
):
    server.script(Fail(429, words, headers=headers))
    agent = connect("mistral")
    assert await agent.run(user("word" * tokens)) == ("failed" if overflow else "finished")
    for error in agent.of("error"):
        assert isinstance(error, Overflow) and "5,000 tokens a minute" in error.message


NONE_LEFT = MISTRAL_LIMIT | {"x-ratelimit-remaining-tokens-minute": "0"}


@pytest.mark.parametrize(
    ("tokens", "refusal", "overflow"),
    [
        (20_000, errors.over_the_minute(), True),
        (20_000, Fail(429, "Tokens rate limit exceeded"), True),
        (4500, Fail(429, headers=NONE_LEFT), True),  # the vendor counts more than the estimate
        (1000, Fail(429, headers=NONE_LEFT), False),
        (1000, errors.over_the_minute(), False),
        (20_000, Fail(429, "Service tier capacity exceeded for this model."), False),
        (20_000, Fail(429, code="rate_limited", headers={"x-ratelimit-remaining-req": "0"}), False),
    ],
)
async def test_a_large_request_that_a_minutes_wait_does_not_let_in_is_too_large(
    server, connect, tokens, refusal, overflow
):
    server.respond = lambda request: refusal
    error = await run_to_failure(connect("mistral"), "word" * tokens)
    assert isinstance(error, Overflow) == overflow
    assert len(server.requests) in ((8, 9) if overflow else (16,))
    assert ("tokens a minute" in error.message) == overflow


async def test_a_servers_low_count_does_not_hide_a_large_request(server, connect):
    server.script(Say("word" * 6000), Fail(429, headers=MISTRAL_LIMIT))
    agent = connect("mistral")
    await agent.run(user("Go."))
    assert isinstance(await run_to_failure(agent), Overflow)


async def test_low_credit_shortens_only_the_replies_that_it_must(server, connect):
    server.affordable, agent = 10_000, connect("openai-chat", "openrouter/m")
    assert await agent.run(user("Go.")) == "finished"
    server.affordable = None
    await agent.run(user("I have added credit."))
    assert [request.max_output for request in server.requests] == [9000, None]


@pytest.mark.parametrize(("affordable", "requests"), [(300, 1), (10_000, 2)])
async def test_credit_that_covers_no_reply_is_named(server, connect, affordable, requests):
    server.respond = lambda request: errors.unaffordable(65_536, affordable)
    assert (
        "account's credit" in (await run_to_failure(connect("openai-chat", "openrouter/m"))).message
    )
    assert len(server.requests) == requests
