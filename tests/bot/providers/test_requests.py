import pytest

from tests.bot.agent.scripted import user
from tests.standins.model import Call, Fail, Say, Think


async def test_a_request_may_have_no_tools(server, connect, api):
    assert await connect(api, tools=()).run(user("Summarise.")) == "finished"
    assert "tools" not in server.requests[0].body


@pytest.mark.parametrize(
    ("api", "name", "field"),
    [
        ("anthropic", "test/m", "max_tokens"),
        ("openai-responses", "test/m", "max_output_tokens"),
        ("openai-chat", "test/m", "max_completion_tokens"),
        ("openai-chat", "ollama/m", "max_tokens"),
        ("openai-chat", "test/deepseek-flash", "max_tokens"),
        ("google", "test/m", "maxOutputTokens"),
        ("mistral", "test/m", "max_tokens"),
    ],
)
async def test_the_output_limit_goes_by_each_servers_name(server, connect, api, name, field):
    await connect(api, name, settings={"max_output_tokens": 777}).run(user("Go."))
    body = server.requests[0].body
    assert body.get("generationConfig", body)[field] == 777


async def test_a_fork_repeats_its_parents_request_and_adds_to_it(server, connect, api):
    server.script(Say(Think("Hm."), Call("echo", n=1)), Say(Think("So."), "Done."))
    parent = connect(api)
    await parent.run(user("Go."))
    await connect(api, messages=parent.messages).run(user("Another way."))
    before, after = (dict(request.body) for request in server.requests[-2:])
    turns = next(name for name in ("messages", "input", "contents") if name in before)
    earlier, later = before.pop(turns), after.pop(turns)
    assert later[: len(earlier)] == earlier
    assert before == after


@pytest.mark.parametrize(
    ("api", "name", "field", "header"),
    [
        ("openai-responses", "test/m", True, None),
        ("openai-chat", "openai/m", True, None),
        ("openai-chat", "openrouter/m", False, "x-session-id"),
        ("openai-chat", "test/m", False, None),
        ("mistral", "test/m", True, "x-affinity"),
    ],
)
async def test_the_cache_key_goes_where_it_is_known(server, connect, api, name, field, header):
    await connect(api, name).run(user("Go."))
    [request] = server.requests
    assert request.body.get("prompt_cache_key") == ("session-1" if field else None)
    assert header is None or request.headers[header] == "session-1"


async def test_any_text_will_do_as_a_cache_key(connect, api):
    assert await connect(api, cache_key="ü" * 99).run(user("Go.")) == "finished"


async def test_claude_is_asked_to_cache_behind_openrouter(server, connect):
    await connect("openai-chat", "openrouter/anthropic/claude-opus-5.6", thinking="off").run()
    assert server.requests[0].body["cache_control"] == {"type": "ephemeral", "ttl": "1h"}
    assert server.requests[0].body["reasoning"] == {"effort": "low"}


async def test_claudes_cache_is_found_behind_many_parallel_calls(server, connect):
    server.script(Say(*(Call("echo", n=n) for n in range(10))))
    await connect("anthropic").run(user("Go."))
    body = server.requests[-1].body
    marked = [body, body["system"][0], body["messages"][0]["content"][-1]]
    assert all("cache_control" in each for each in marked)


async def test_deepseek_takes_over_calls_that_another_model_made(server, connect):
    server.script(Say(Call("echo", n=1)))
    first = connect("anthropic", max_turns=1)
    await first.run(user("Go."))
    await connect("openai-chat", "test/deepseek-flash", messages=first.messages).run()
    assert server.requests[-1].body["messages"][2]["reasoning_content"] == ""


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        ("claude-sonnet-5-6", 128_000),
        ("claude-fable-5-2", 128_000),
        ("claude-haiku-5-5", 128_000),
        ("us.anthropic.claude-opus-4-6-v1", 128_000),
        ("claude-haiku-4-5", 64_000),
        ("claude-sonnet-4-20250514", 64_000),
        ("claude-opus-4-1", 32_000),
        ("claude-3-5-haiku-latest", 8192),
        ("unheard-of", 32_000),
    ],
)
async def test_claude_gets_all_the_output_that_it_allows(server, connect, model, limit):
    await connect("anthropic", f"test/{model}").run(user("Go."))
    assert (server.requests[0].max_output, server.refused) == (limit, [])


@pytest.mark.parametrize(
    ("model", "settings"), [("claude-haiku-4-5", {}), ("claude-opus-5-6", {"window": 200_000})]
)
async def test_the_output_leaves_room_for_the_input(server, connect, model, settings):
    server.window, server.output_shares_window = 200_000, True
    await connect("anthropic", f"test/{model}", settings=settings).run(user("word" * 150_000))
    assert 32_000 <= server.requests[0].max_output < 50_000 and server.overflows == []


async def test_a_window_that_is_smaller_than_was_known_gets_less_output(server, connect):
    server.window, server.output_shares_window = 100_000, True
    agent = connect("anthropic", "test/claude-opus-5-6")
    assert await agent.run(user("Go.")) == "finished"
    [request] = server.requests
    assert request.max_output == 100_000 - request.tokens


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens for m",
        "The maximum tokens you requested exceeds the model limit of 8192",
        "max_tokens is too large: 32000. This model supports at most 8192 completion tokens",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "`max_completion_tokens` must be less than or equal to `8192`",
    ],
)
async def test_a_models_own_output_limit_is_learned(server, connect, words):
    server.script(Fail(400, words))
    agent = connect("anthropic")
    await agent.run(user("Go."))
    await agent.run(user("More."))
    assert [request.max_output for request in server.requests] == [32_000, 8192, 8192]


@pytest.mark.parametrize(("table", "ttl"), [({}, {"ttl": "1h"}), ({"cache_ttl": "5m"}, {})])
async def test_claude_caches_for_an_hour_unless_told_otherwise(server, connect, table, ttl):
    await connect("anthropic", table=table).run(user("Go."))
    body = server.requests[0].body
    assert (
        body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral"} | ttl
    )


async def test_a_question_that_is_asked_once_pays_for_no_cache(server, connect):
    await connect("anthropic", tools=()).run(user("Summarise."))
    assert "ephemeral" not in server.requests[0].text


async def test_a_server_without_the_one_hour_cache_gets_the_short_one(server, connect):
    server.script(Fail(400, "system.0.cache_control.ephemeral.ttl: Extra inputs are not permitted"))
    assert await connect("anthropic").run(user("Go.")) == "finished"
    assert server.requests[-1].body["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("lifetimes", "for_an_hour"), [(None, 900), ({"ephemeral_5m_input_tokens": 600}, 300)]
)
async def test_writes_last_an_hour_unless_the_server_says_less(
    server, connect, lifetimes, for_an_hour
):
    usage = {"cache_creation_input_tokens": 900, "cache_creation": lifetimes}
    server.script(Say("Done.", usage=usage))
    agent = connect("anthropic")
    await agent.run(user("Go."))
    assert agent.messages[-1].usage.cache_write_1h_tokens == for_an_hour
