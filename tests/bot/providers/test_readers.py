"""What servers send beyond the ordinary stream."""

import json

import pytest

from bot.agent.messages import Usage
from tests.bot.agent.scripted import user
from tests.bot.providers.support import next_body
from tests.standins.model import Raw

BARE_MESSAGE = {"type": "message", "content": [{"type": "output_text", "text": "Hi."}]}


@pytest.fixture
def reply_with(server, connect):
    async def reply_with(api, *chunks):
        server.script(Raw([f"data: {json.dumps(chunk)}\r\n\r\n".encode() for chunk in chunks]))
        agent = connect(api, max_turns=1, tuning={"max_wait_seconds": 0})
        await agent.run(user("Go."))
        return agent

    return reply_with


def gemini(*parts, **ending):
    return {"candidates": [{"content": {"parts": parts}, **ending}]}


def done(index, **item):
    return {"type": "response.output_item.done", "output_index": index, "item": item}


def ended(how="completed", **response):
    return {"type": f"response.{how}", "response": response}


def chat(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


async def test_gemini_gets_each_signature_back_on_its_part(reply_with):
    parts = [
        {"text": "Hm.", "thought": True, "thoughtSignature": "one"},
        {"text": "So.", "thoughtSignature": "two"},
        {"functionCall": {"id": "a", "name": "echo", "args": {}}, "thoughtSignature": "three"},
        {"functionCall": {"id": "b", "name": "echo", "args": {}}},
        {"text": "", "thoughtSignature": "four"},
    ]
    agent = await reply_with("google", *map(gemini, parts), gemini(finishReason="STOP"))
    assert next_body(agent)["contents"][1]["parts"] == parts


async def test_calls_without_ids_get_their_own(reply_with):
    call = {"functionCall": {"name": "echo"}}
    agent = await reply_with("google", gemini(call, call, finishReason="STOP"))
    assert len({start.tool_call.id for start in agent.of("tool_execution_start")}) == 2


@pytest.mark.parametrize(
    ("api", "chunk", "stop"),
    [
        ("google", {"promptFeedback": {"blockReason": "OTHER"}}, "refusal"),
        ("google", gemini(finishReason="RECITATION"), "refusal"),
        ("google", gemini(finishReason="MALFORMED_FUNCTION_CALL"), "error"),
        ("mistral", chat("model_length"), "length"),
        ("openai-chat", chat("stop", refusal="No."), "refusal"),
        ("openai-chat", chat("insufficient_system_resource"), "error"),
        ("openai-chat", {"choices": [{"finish_reason": "stop", "error": "Lost"}]}, "error"),
        ("openai-responses", ended("incomplete"), "length"),
        ("openai-responses", ended("failed", error=None), "error"),
        ("openai-responses", ended("done", output=[BARE_MESSAGE]), "stop"),
    ],
)
async def test_each_ending_has_its_meaning(reply_with, api, chunk, stop):
    assert (await reply_with(api, chunk)).messages[1].stop_reason == stop


@pytest.mark.parametrize(
    "chunk",
    [
        {"type": "error", "code": "insufficient_quota", "message": "No more"},
        ended("failed", error={"code": "insufficient_quota", "message": "No more"}),
    ],
)
async def test_a_lack_of_credit_may_follow_a_200(reply_with, chunk):
    [error] = (await reply_with("openai-responses", chunk)).of("error")
    assert "No more. Check the account's credit" in error.message


REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
MESSAGE = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
MESSAGE |= {"phase": "commentary"}
MESSAGE["content"] = [{"type": "output_text", "text": "So.", "annotations": []}]
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "echo", "arguments": "{}"}


@pytest.mark.parametrize("streamed", [True, False])
async def test_items_go_back_as_given_wherever_they_came(reply_with, streamed):
    items = [REASONING, MESSAGE, CALL]
    events = [done(index, **item) for index, item in enumerate(items)] if streamed else []
    agent = await reply_with("openai-responses", *events, ended(output=[] if streamed else items))
    assert next_body(agent)["input"][1:4] == items
    assert [event.delta for event in agent.of("message_delta")] == ["So."]


async def test_reasoning_that_cannot_go_back_takes_the_ids_with_it(reply_with):
    items = [REASONING | {"encrypted_content": None}, MESSAGE, CALL]
    agent = await reply_with("openai-responses", ended(output=items))
    said, call = next_body(agent)["input"][1:3]
    assert said == {"type": "message", "role": "assistant", "content": "So.", "phase": "commentary"}
    assert "id" not in call


async def test_a_call_marked_incomplete_has_no_arguments(reply_with):
    agent = await reply_with("openai-responses", done(0, **CALL, status="incomplete"), ended())
    assert agent.messages[1].tool_calls[0].arguments is None


async def test_mistrals_thinking_goes_back_as_one_chunk(reply_with):
    def thinking(text, **more):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}], **more}

    text = {"type": "text", "text": "4"}
    chunks = [chat(content=[thinking("2+")]), chat(content=[thinking("2", signature="s"), text])]
    agent = await reply_with("mistral", *chunks, chat("stop", content=""))
    assert next_body(agent)["messages"][1]["content"] == [thinking("2+2", signature="s"), text]


async def test_signatures_that_a_gateway_passes_on_go_back(reply_with):
    extra = {"google": {"thought_signature": "g"}}
    call = {"id": "a", "function": {"name": "echo", "arguments": "{}"}, "extra_content": extra}
    pieces = [{"text": "H"}, {"text": "m."}, {"signature": "s"}]
    chunks = [chat(reasoning_details=[{"type": "reasoning.text"} | piece]) for piece in pieces]
    agent = await reply_with("openai-chat", *chunks, chat("stop", tool_calls=[call]))
    sent = next_body(agent)["messages"][1]
    assert sent["reasoning_details"] == [
        {"type": "reasoning.text", "text": "Hm.", "signature": "s"}
    ]
    assert sent["tool_calls"][0]["extra_content"] == extra
    assert "".join(event.delta for event in agent.of("thinking_delta")) == "Hm."


async def test_redacted_thinking_goes_back_untouched(reply_with):
    block = {"type": "redacted_thinking", "data": "sealed"}
    blocks = [block, {"type": "text", "text": "So."}]
    starts = [
        {"type": "content_block_start", "index": index, "content_block": each}
        for index, each in enumerate(blocks)
    ]
    stop = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
    agent = await reply_with("anthropic", *starts, stop)
    assert next_body(agent)["messages"][1]["content"] == blocks


async def test_cache_writes_are_counted(reply_with):
    details = {"cached_tokens": 3, "cache_write_tokens": 4}
    usage = {"input_tokens": 9, "output_tokens": 2, "input_tokens_details": details}
    agent = await reply_with("openai-responses", ended(usage=usage))
    assert agent.messages[1].usage == Usage(
        input_tokens=9, output_tokens=2, cache_read_tokens=3, cache_write_tokens=4
    )
