"""Which counts of tokens show that a server cut a request, and which are no cause for alarm."""

import pytest

from bot.agent.messages import (
    AssistantMessage,
    Image,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
    UserMessage,
)
from bot.agent.provider import Overflow
from tests.bot.agent.scripted import user
from tests.standins.model import Call, Say
from tests.standins.model.client import PNG

PROSE = "The quick brown fox jumps over the lazy dog, and then it goes home. " * 600  # 9,600 tokens


def counting(tokens, cached=0, call=False):
    details = {"cached_tokens": cached}
    piece = Call("echo", n=1) if call else "Done."
    return Say(piece, usage={"prompt_tokens": tokens, "prompt_tokens_details": details})


def answered(tokens, *parts, model="test-model"):
    return AssistantMessage(
        content=(*parts, Text(text="Yes.")),
        stop_reason="stop",
        usage=Usage(input_tokens=tokens, output_tokens=3000 if parts else 2),
        api="openai-chat",
        model=model,
    )


@pytest.mark.parametrize("provider", ["ollama", "test"])
@pytest.mark.parametrize(
    "text",
    [PROSE, "春眠不觉晓处处闻啼鸟" * 1500, "x" * 80_000, "2024,17.5,3\n" * 900],
    ids=["prose", "Chinese", "one word", "numbers"],
)
async def test_a_count_far_below_what_was_sent_is_an_overflow(server, connect, provider, text):
    server.script(counting(4096, cached=4000))
    agent = connect("openai-chat", f"{provider}/test-model")
    assert await agent.run(user(text)) == "failed"
    [error] = agent.of("error")
    assert isinstance(error, Overflow) and "4,096 tokens" in error.message
    assert agent.messages[-1].content == ()


@pytest.mark.parametrize("provider", ["ollama", "test"])
@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        (user(PROSE), counting(7000)),
        (user(PROSE), counting(1600, cached=8000)),
        (user(PROSE), counting(0)),
        (user(PROSE), Say("Done.", usage=None)),
        (user((" " * 60 + "pass\n" + "=" * 79 + "\n") * 500), counting(2500)),
        (user("internationally " * 2000), counting(2020)),
        (user("यह एक बहुत लंबा वाक्य है " * 500), counting(3000)),
        (
            UserMessage(content="See.", images=[Image(media_type="image/png", data=PNG)] * 8),
            counting(1100),
        ),
    ],
    ids=["tokeniser", "cache", "zero", "no usage", "padding", "long words", "Hindi", "images"],
)
async def test_a_low_count_with_another_cause_is_accepted(server, connect, provider, prompt, reply):
    server.script(reply)
    assert await connect("openai-chat", f"{provider}/test-model").run(prompt) == "finished"


async def test_a_gateway_may_count_only_what_it_had_not_cached(server, connect):
    server.script(counting(2400))
    agent = connect("openai-chat", messages=[user(PROSE), answered(9600)])
    assert await agent.run(user(PROSE[:10_000])) == "finished"


@pytest.mark.parametrize(
    ("earlier", "outcome"),
    [
        (answered(4000), "failed"),
        (answered(4000, model="another"), "finished"),
    ],
)
async def test_ollamas_count_must_grow_with_the_conversation(server, connect, earlier, outcome):
    server.script(counting(3900))
    agent = connect("openai-chat", "ollama/test-model", messages=[user("Go."), earlier])
    assert await agent.run(user("More.")) == outcome


async def test_a_template_may_leave_out_earlier_thinking(server, connect):
    server.script(counting(2020, call=True), counting(2040))
    call = ToolCall(id="a", name="echo", arguments={"n": 1})
    thought, result = answered(2000, Thinking(text="Hm."), call), ToolResult.failed(call, "No.")
    history = [user("Go."), thought, result, answered(5010)]
    agent = connect("openai-chat", "ollama/test-model", messages=history)
    assert await agent.run(user("More.")) == "finished"


async def test_a_template_may_list_the_tools_only_after_a_prompt(server, connect):
    server.script(counting(2000, call=True), counting(1500))
    assert await connect("openai-chat", "ollama/test-model").run(user("Go.")) == "finished"
