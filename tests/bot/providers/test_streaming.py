import asyncio
import json

import pytest

from bot.agent.messages import Usage
from bot.providers.http import read_events
from tests.bot.agent.scripted import user
from tests.standins.model import Call, Raw, Say, Think


async def test_text_streams_in_pieces_and_arrives_whole(server, connect, api):
    text = "Line\u2028and\u0085more,\r\ndata: [DONE]\n\n🙂 end"
    server.script(Say(text))
    agent = connect(api)
    assert await agent.run(user("Hi.")) == "finished"
    deltas = [event.delta for event in agent.of("message_delta")]
    assert len(deltas) > 1
    assert "".join(deltas) == agent.said[-1] == text
    usage = Usage(input_tokens=100, output_tokens=20, cache_read_tokens=40)
    assert agent.messages[-1].usage == usage
    [request] = server.requests
    assert (request.system, request.prompts, request.tools) == ("Be brief.", ["Hi."], ["echo"])


async def test_text_is_shown_before_the_reply_ends(server, connect, api):
    resume = asyncio.Event()
    server.script(Say("Early ", resume, "late."))
    agent = connect(api, tools=[])
    agent.on_first("message_delta", resume.set)
    await agent.run(user("Hi."))
    assert agent.said[-1] == "Early late."


async def test_a_stop_leaves_a_stream_that_has_stalled(server, connect, api):
    server.script(Say("So far", asyncio.Event()))
    agent = connect(api)
    agent.on_first("message_delta", lambda: asyncio.get_running_loop().call_soon(agent.cancel))
    assert await agent.run(user("Hi.")) == "stopped"
    assert await agent.run(user("Again.")) == "finished"
    assert (server.requests[-1].prompts, server.requests[-1].answers) == (["Hi.", "Again."], [])


async def test_parallel_calls_are_answered_in_order(server, connect, api):
    long = {"quote": 'a "b"\n' * 9, "list": [1, None]}
    server.script(Say("Both.", Call("echo", n=long), Call("echo", n=2), Call("echo")))
    agent = connect(api)
    assert await agent.run(user("Go.")) == "finished"
    assert [call.arguments for call in agent.messages[1].tool_calls] == [{"n": long}, {"n": 2}, {}]
    assert server.requests[1].results[:2] == [f"echo {long}", "echo 2"]


async def test_thinking_goes_back_as_the_vendor_signed_it(server, connect, api):
    server.script(Say(Think("Let me look."), Call("echo", n=1)), Say(Think(""), "Done."))
    agent = connect(api)
    await agent.run(user("Go."))
    assert await agent.run(user("More.")) == "finished"
    assert "".join(event.delta for event in agent.of("thinking_delta")) == "Let me look."
    sent = json.dumps(server.requests[-1].body)
    marks = {"anthropic": "signature", "openai-responses": "encrypted_content"}
    if mark := (marks | {"google": "thoughtSignature"}).get(api):
        assert sent.count(f'"{mark}"') == 2
        assert "skip_thought" not in sent
    else:
        assert "Let me look." in sent
    assert server.refused == []


async def test_thinking_is_kept_from_other_models(server, connect, api):
    server.script(Say(Think("Private."), Call("echo", n=1)))
    first = connect(api)
    await first.run(user("Go."))
    second = connect("openai-chat" if api == "anthropic" else "anthropic", messages=first.messages)
    assert await second.run(user("More.")) == "finished"
    assert "Private." not in server.requests[-1].text
    assert server.requests[-1].results == ["echo 1"]


async def test_thinking_is_kept_from_another_provider_of_the_same_model(server, connect, api):
    server.script(Say(Think("Private."), Call("echo", n=1)))
    first = connect(api)
    await first.run(user("Go."))
    await connect(api, "gateway/test-model", messages=first.messages).run(user("More."))
    assert "Private." not in server.requests[-1].text
    assert ("skip_thought" in server.requests[-1].text) == (api == "google")


async def test_claude_models_get_each_others_thinking(server, connect):
    server.script(Say(Think("Shared."), "Done."))
    first = connect("anthropic", "test/claude-sonnet-5-6")
    await first.run(user("Go."))
    await connect("anthropic", "test/claude-opus-5-6", messages=first.messages).run(user("More."))
    assert "Shared." in server.requests[-1].text


async def test_a_reply_is_kept_though_its_connection_stays_open(server, connect):
    chunk = {"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]}
    server.script(Raw([f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode(), asyncio.Event()]))
    agent = connect("openai-chat")
    assert await agent.run(user("Go.")) == "finished"
    assert agent.said == ["Go.", "Hi."]


def piece(arguments, name=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


@pytest.mark.parametrize(
    "pieces",
    [
        [piece('{"n":', "echo", id="a"), piece("1}"), piece('{"n":2}', "echo", id="b")],
        [piece('{"n":1}', "echo", id="a", index=0), piece('{"n":2}', "echo", id="b", index=0)],
        [piece('{"n":1}', "echo", index=0), piece('{"n":2}', "echo", index=1)],
        [piece({"n": 1}, "echo", id="a", index=0), piece({"n": 2}, "echo", id="b", index=1)],
        [
            piece("", "echo", id="a", index=0),
            piece('{"n":2}', "echo", id="b", index=1),
            piece('{"n":1}', "echo", id="a", index=0),
        ],
    ],
    ids=["no index", "one index for all", "no id", "parsed arguments", "interleaved"],
)
async def test_calls_from_loosely_compatible_servers_stay_apart(server, connect, pieces):
    choices = [*({"delta": {"tool_calls": [one]}} for one in pieces), {"finish_reason": "stop"}]
    server.script(Raw([f"data: {json.dumps({'choices': [c]})}\n\n".encode() for c in choices]))
    assert await connect("openai-chat").run(user("Go.")) == "finished"
    assert server.requests[-1].results == ["echo 1", "echo 2"]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
async def test_events_are_found_wherever_the_bytes_are_cut(newline):
    lines = [
        b"\xef\xbb\xbfdata: a",
        b": hello",
        b"event: x",
        b"data:b",
        b"",
        "data: \u2028".encode(),
    ]
    stream = newline.join(lines)

    async def chunks(size):
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    for size in range(1, len(stream) + 1):
        assert [data async for data in read_events(chunks(size))] == [b"a\nb", "\u2028".encode()]
