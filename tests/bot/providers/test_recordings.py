"""Real vendors' responses, from the folder that FORKBOT_RECORDINGS names.

It holds streams/API/NAME.sse (or NAME.json, an error body) beside NAME.expected.json.
"""

import json
import os
from itertools import pairwise
from pathlib import Path
from random import Random

import pytest

from bot.agent.messages import Thinking
from bot.agent.provider import Overflow
from tests.bot.agent.scripted import user
from tests.bot.providers.support import next_body
from tests.standins.model import APIS, Raw

FOLDER = os.environ.get("FORKBOT_RECORDINGS")
CASES = [
    pytest.param(api, path, id=f"{api}/{path.name.partition('.')[0]}")
    for api in (APIS if FOLDER else ())
    for path in sorted(Path(FOLDER, "streams", api).glob("*.expected.json"))
]

pytestmark = pytest.mark.skipif(not FOLDER, reason="FORKBOT_RECORDINGS is not set")


def test_the_folder_holds_recordings():
    assert CASES


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("api", "path"), CASES)
async def test_a_recording_reads_as_the_vendors_sdk_reads_it(server, connect, api, path, seed):
    expected = json.loads(path.read_bytes())
    suffix = ".sse" if expected["status"] == 200 else ".json"
    data = path.with_name(path.name.replace(".expected.json", suffix)).read_bytes()
    cuts = sorted(Random(seed).sample(range(1, len(data)), min(60, len(data) - 1)))
    chunks = [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]
    server.script(Raw(chunks if seed else [data], expected["status"], {}))
    agent = connect(api, max_turns=1, tuning={"max_wait_seconds": 0})  # no second attempt
    await agent.run(user("Go."))

    reply = agent.messages[1]
    assert reply.stop_reason == expected["stop"]
    if expected["error"]:
        [error] = agent.of("error")
        assert " ".join(expected["error"].split()).rstrip(".") in error.message
        assert isinstance(error, Overflow) == ("overflow" in path.name)
        return
    thinking = [part for part in reply.content if isinstance(part, Thinking)]
    assert reply.text == streamed(agent, "message_delta") == expected["text"]
    assert "".join(part.text for part in thinking) == expected["thinking"]
    assert streamed(agent, "thinking_delta") == expected["thinking"]
    assert [(call.name, call.arguments) for call in reply.tool_calls] == [
        (call["name"], call["arguments"]) for call in expected["tool_calls"]
    ]
    usage = reply.usage
    counts = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) if usage else None
    wanted = (expected["input_tokens"], expected["output_tokens"], expected["cached_tokens"])
    assert (counts or (None, None, None)) == wanted

    sent = json.dumps(next_body(agent))
    places = [sent.index(json.dumps(signature)) for signature in expected["signatures"]]
    assert places == sorted(places)


def streamed(agent, kind):
    return "".join(event.delta for event in agent.of(kind))
