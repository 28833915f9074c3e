from base64 import b64encode

import pytest

from bot.agent.messages import AssistantMessage, Image, ToolCall, ToolResult, UserMessage
from tests.bot.agent.scripted import user
from tests.bot.providers.support import GIF, OTHER_PNG, PNG
from tests.standins.model import Fail, Say


def showing(*images):
    return UserMessage(content="Look.", images=images)


def read_an_image(ok=True):
    calls = [ToolCall(id=name, name="read", arguments={}) for name in "ab"]
    return [
        showing(PNG),
        AssistantMessage(content=calls, stop_reason="tool_use"),
        ToolResult(tool_call_id="a", name="read", ok=ok, content="a.png", images=(OTHER_PNG,)),
        ToolResult(tool_call_id="b", name="read", ok=True, content="b.txt"),
    ]


@pytest.mark.parametrize("ok", [True, False])
async def test_images_in_prompts_and_results_reach_the_model(server, connect, api, ok):
    assert await connect(api, messages=read_an_image(ok)).run() == "finished"
    assert server.requests[0].images == [PNG.data, OTHER_PNG.data]
    assert server.refused == []


async def test_an_older_gemini_gets_images_beside_the_results(server, connect):
    await connect("google", "test/gemini-2.5-pro", messages=read_an_image()).run()
    assert server.requests[0].body["contents"][-1]["parts"][-1]["inlineData"]["data"]
    assert "skip_thought" not in server.requests[0].text


async def test_gemini_is_sent_no_gif(server, connect):
    await connect("google").run(showing(GIF, PNG))
    assert server.requests[0].images == [PNG.data]


async def test_a_model_that_takes_none_is_told_of_them(server, connect, api):
    await connect(api, settings={"images": False}, messages=read_an_image()).run()
    assert server.requests[0].images == []
    assert server.requests[0].text.count("An image is left out") == 2


async def test_a_vendor_that_refuses_images_is_asked_without(server, connect, api):
    server.takes_images = False
    agent = connect(api, messages=read_an_image())
    assert await agent.run() == "finished"
    assert agent.of("retry")[-1].message.endswith("Asking again without images")
    refusals = len(server.image_refusals)
    assert await agent.run(user("More.")) == "finished"
    assert len(server.image_refusals) == refusals


@pytest.mark.parametrize(
    "refusal",
    [
        Fail(400, "image exceeds 5 MB maximum"),
        Fail(400, "content must be a string"),
        Fail(404, "No endpoints found that support image input"),
        Fail(500, "image input is not supported - hint: you may need to provide the mmproj"),
    ],
)
async def test_one_bad_image_costs_neither_earlier_nor_later_ones(server, connect, refusal):
    agent = connect("openai-chat")
    await agent.run(showing(PNG))
    server.script(refusal)
    assert await agent.run(showing(GIF)) == "finished"
    await agent.run(showing(OTHER_PNG))
    assert server.requests[-1].images == [PNG.data, OTHER_PNG.data]


async def test_an_overflow_that_counts_images_is_still_an_overflow(server, connect):
    server.script(Fail(400, "The maximum context length is 9 tokens (5 of image input)"))
    assert await connect("openai-chat").run(showing(PNG)) == "failed"
    assert len(server.requests) == 1


@pytest.mark.parametrize("words", ["Provisioned capacity is out", "llama3.2-vision has crashed"])
async def test_a_transient_fault_costs_no_image(server, connect, words):
    server.script(Fail(500, words))
    await connect("openai-chat").run(showing(PNG))
    assert server.requests[-1].images == [PNG.data]


async def test_an_image_that_is_attached_again_is_tried_again(server, connect):
    server.script(Fail(400, "Provider returned error"))
    agent = connect("openai-chat")
    await agent.run(showing(PNG))
    await agent.run(UserMessage(content="Here it is again.", images=(PNG,)))
    assert [len(request.images) for request in server.requests] == [1, 0, 1]


def numbered(*numbers):
    data = (b"\x89PNG\r\n\x1a\n" + b"%d" % number * 300 for number in numbers)
    return [Image(media_type="image/png", data=b64encode(each).decode()) for each in data]


def cap(server, most, refusal):
    server.respond = lambda request: refusal if len(request.images) > most else Say("OK.")


@pytest.mark.parametrize(
    ("api", "refusal"),
    [
        ("mistral", Fail(400, "Total number of images exceeds the maximum allowed of 8.")),
        ("openai-chat", Fail(400, "Too many images provided. This model supports up to 8 images")),
        ("openai-chat", Fail(400, "At most 8 image(s) may be provided in one request.")),
        ("anthropic", Fail(400, "too much media: 0 document pages + 9 images > 8")),
        ("anthropic", Fail(413, "Request exceeds the maximum size")),
        ("google", Fail(400, "Request payload size exceeds the limit: 20971520 bytes.")),
    ],
)
async def test_at_a_cap_on_images_the_oldest_make_room(server, connect, api, refusal):
    cap(server, 8, refusal)
    agent = connect(api)
    for numbers in (range(8), [8], [9]):
        assert await agent.run(showing(*numbered(*numbers))) == "finished"
    assert [len(request.images) for request in server.requests] == [8, 9, 4, 5]
    assert server.requests[-1].images == [image.data for image in numbered(5, 6, 7, 8, 9)]


async def test_a_message_with_more_images_than_the_cap_keeps_its_last(server, connect):
    cap(server, 5, Fail(400, "Too many images provided."))
    await connect("openai-chat").run(showing(*numbered(*range(8))))
    assert server.requests[-1].images == [image.data for image in numbered(3, 4, 5, 6, 7)]


async def test_an_image_that_made_room_is_seen_when_it_is_read_again(server, connect):
    def reading(call, image):
        return (
            AssistantMessage(
                content=[ToolCall(id=call, name="read", arguments={})], stop_reason="tool_use"
            ),
            ToolResult(tool_call_id=call, name="read", ok=True, content="a.png", images=(image,)),
        )

    cap(server, 2, Fail(400, "Too many images provided."))
    history = [user("Go."), *reading("a", PNG), *reading("b", OTHER_PNG), *reading("c", PNG)]
    await connect("mistral", messages=history).run()
    assert server.requests[-1].images == [PNG.data]


@pytest.mark.parametrize(("words", "text"), [("", "long " * 999), ("Over 6000 tokens", "Look.")])
async def test_a_413_that_is_not_about_images_costs_none(server, connect, words, text):
    server.script(Fail(413, words))
    await connect("openai-chat").run(UserMessage(content=text, images=numbered(1, 2)))
    assert len(server.requests) == 1
