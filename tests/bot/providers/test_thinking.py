import pytest

from bot.providers import openai_chat
from bot.providers.thinking import THINKING_LEVELS
from bot.providers.wire import ModelRequest
from tests.bot.agent.scripted import echo, user
from tests.standins.model import Call, Fail, Say, Think


def thinking_asked_for(body):
    """The request's thinking in a word, or a dash if it leaves that to the vendor."""
    claude = body.get("thinking", {})
    gemini = body.get("generationConfig", {}).get("thinkingConfig", {})
    words = [
        body.get("output_config", {}).get("effort"),
        claude.get("budget_tokens", claude.get("type")),
        body.get("reasoning", {}).get("effort"),
        body.get("reasoning_effort"),
        gemini.get("thinkingLevel", gemini.get("thinkingBudget")),
    ]
    return next((str(word) for word in words if word is not None), "-")


@pytest.mark.parametrize(
    ("api", "model", "expected"),  # default, off, low, medium, high, max
    [
        ("anthropic", "claude-opus-5-6", "adaptive low low medium high max"),
        ("anthropic", "claude-fable-5-2", "adaptive low low medium high max"),
        ("anthropic", "claude-sonnet-5-6", "adaptive low low medium high max"),
        ("anthropic", "global.anthropic.claude-sonnet-5-6", "adaptive low low medium high max"),
        ("anthropic", "claude-sonnet-5-5", "adaptive between_tools low medium high max"),
        ("anthropic", "claude-sonnet-5", "adaptive disabled low medium high max"),
        ("anthropic", "claude-haiku-5-5", "adaptive disabled low medium high max"),
        ("anthropic", "claude-haiku-4-5-20251001", "- - 2048 8192 16384 24000"),
        ("anthropic", "claude-3-5-haiku-latest", "- - - - - -"),
        ("openai-responses", "gpt-6.2-sol", "- low low medium high max"),
        ("openai-responses", "gpt-6-luna", "- none low medium high max"),
        ("openai-responses", "gpt-5.5-pro", "- medium medium medium high xhigh"),
        ("openai-responses", "gpt-4.1", "- - - - - -"),
        ("openai-chat", "gpt-6-sol", "none none none none none none"),
        ("openai-chat", "gpt-oss:20b", "- low low medium high high"),
        ("openai-chat", "moonshotai/Kimi-K3", "- low low high high max"),
        ("openai-chat", "unheard-of", "- none low medium high high"),
        ("google", "gemini-4-neon", "- LOW LOW MEDIUM HIGH XHIGH"),
        ("google", "gemini-4-hydrogen", "- LOW LOW MEDIUM HIGH XHIGH"),
        ("google", "gemini-4-argon", "- LOW LOW MEDIUM HIGH HIGH"),
        ("google", "gemini-3.8-flash", "- LOW LOW MEDIUM HIGH HIGH"),
        ("google", "gemini-3.5-flash", "- MINIMAL LOW MEDIUM HIGH HIGH"),
        ("google", "gemini-2.5-flash", "- 0 2048 8192 16384 24576"),
        ("google", "gemini-2.5-pro", "- 128 2048 8192 16384 24576"),
        ("google", "gemini-2.0-flash", "- - - - - -"),
        ("mistral", "mistral-medium-latest", "- none high high high high"),
        ("mistral", "mistral-large-4", "- low low medium high high"),
        ("mistral", "mistral-5-flash", "- low low high high max"),
        ("mistral", "zai-glm-5-4", "- low low high high max"),
        ("mistral", "codestral-latest", "- - - - - -"),
    ],
)
async def test_each_level_is_the_nearest_that_a_model_takes(server, connect, api, model, expected):
    for level in THINKING_LEVELS:
        await connect(api, f"test/{model}", thinking=level).run(user("Go."))
    assert [thinking_asked_for(request.body) for request in server.requests] == expected.split()
    assert server.refused == []


@pytest.mark.parametrize(("limit", "expected"), [(4000, "3000"), (1000, "-")])
async def test_a_budget_leaves_room_for_the_answer(server, connect, limit, expected):
    agent = connect("anthropic", thinking="max", settings={"max_output_tokens": limit})
    assert await agent.run(user("Go.")) == "finished"
    assert thinking_asked_for(server.requests[0].body) == expected


def test_deepseek_has_its_own_switch():
    body = openai_chat.body(
        ModelRequest("deepseek-flash", "", [user("Go.")], [echo], thinking="off")
    )
    assert body["thinking"] == {"type": "disabled"}
    assert "reasoning_effort" not in body


async def test_a_refused_level_gives_way_and_is_not_asked_for_again(server, connect):
    refusal = Fail(400, "Unsupported value for 'reasoning.effort' with this model")
    server.script(refusal, refusal)
    agent = connect("openai-responses", thinking="off")
    assert await agent.run(user("Go.")) == "finished"
    assert await agent.run(user("More.")) == "finished"
    assert [thinking_asked_for(request.body) for request in server.requests] == [
        "none",
        "low",
        "-",
        "-",
    ]
    assert "reasoning" not in server.requests[-1].body
    assert agent.of("retry")[0].message.endswith("Asking again with another thinking level")


async def test_a_fallback_that_did_not_help_is_forgotten(server, connect, api):
    server.script(*[Fail(400, "Thinking is not supported")] * 2)
    agent = connect(api, thinking="high")
    assert await agent.run(user("Go.")) == "failed"
    assert await agent.run(user("More.")) == "finished"
    first, second, third = (thinking_asked_for(request.body) for request in server.requests)
    assert first == third != second == "-"


@pytest.mark.parametrize("api", ["anthropic", "openai-responses", "google"])
async def test_thinking_that_the_vendor_disowns_is_left_out(server, connect, api):
    server.script(Say(Think("Old."), Call("echo", n=1)))
    first = connect(api)
    await first.run(user("Go."))
    stored = first.messages[1].model_dump_json()
    for key in ("signature", "encrypted_content"):  # as after a move to another account
        stored = stored.replace(f'"{key}":"', f'"{key}":"0000')
    first.messages[1] = first.messages[1].model_validate_json(stored)

    server.script(Say(Think("New."), Call("echo", n=2)))
    assert await first.run(user("More.")) == "finished"
    assert len(server.refused) == 1
    assert "Old." not in server.requests[-1].text
    assert "New." in server.requests[-1].text or api == "google"


async def test_an_account_that_may_not_see_summaries_keeps_its_level(server, connect):
    server.script(Fail(400, "Your organization must be verified to generate reasoning summaries"))
    await connect("openai-responses", "test/gpt-6.2-sol", thinking="max").run(user("Go."))
    assert server.requests[-1].body["reasoning"] == {"effort": "max"}
    assert server.requests[-1].body["include"]


async def test_a_server_that_takes_no_thinking_back_is_sent_none_after_two_refusals(
    server, connect
):
    def respond(request):
        if "Thought" in request.text:
            return Fail(400, "property 'reasoning_content' is unsupported")
        steps = len(request.results)
        return Say(Think(f"Thought {steps}"), Call("echo", n=1)) if steps < 5 else Say("Done.")

    server.respond, agent = respond, connect("openai-chat")
    assert await agent.run(user("Go.")) == "finished"
    assert len(agent.of("retry")) == 2
