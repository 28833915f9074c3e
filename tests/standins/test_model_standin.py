"""How tests script the model stand-in, and what it records for them."""

import asyncio
import json
import tomllib

import httpx
import pytest

from tests.standins.model import APIS, Cut, Fail, Say
from tests.standins.model.client import (
    ANTHROPIC,
    CHAT,
    CODEX,
    FORMATS,
    GOOGLE,
    MISTRAL,
    PNG,
    RESPONSES,
    call,
    connect,
    events,
    picture,
    result,
    said,
    tool,
    turn,
)

every_format = pytest.mark.parametrize("api", FORMATS)


@pytest.fixture
async def client():
    async with connect() as connected:
        yield connected


@every_format
async def test_every_format_gives_the_same_record(client, api):
    history = [said(api), said(api, "Yes?", "assistant"), turn(api, "user", picture(api))]
    history += [call(api), result(api)]
    fields = {"tools": [tool(api)], "model": "org/other", "headers": {"X-Mark": "1"}}
    if api == ANTHROPIC:
        fields["system"] = "Be brief."
    elif api == GOOGLE:
        fields["systemInstruction"] = {"parts": [{"text": "Be brief."}]}
    else:
        history.insert(0, said(api, "Be brief.", "system" if api == MISTRAL else "developer"))
    client.model.models.add("org/other")
    assert "OK." in (await client.post(api, *history, **fields)).text
    [request] = client.model.requests
    assert (request.prompts, request.answers, request.results) == (["hi"], ["Yes?"], ["pass"])
    assert (request.system, request.tools, request.images) == ("Be brief.", ["read"], [PNG])
    assert (request.api, request.codex) == ((RESPONSES, True) if api == CODEX else (api, False))
    assert (request.model, request.headers["x-mark"]) == ("org/other", "1")
    assert "x.py" in request.text


@pytest.mark.parametrize("api", [ANTHROPIC, RESPONSES, GOOGLE])
async def test_an_image_inside_a_result_is_recorded(client, api):
    inside = {"parts" if api == GOOGLE else "content": [picture(api)]}
    await client.post(api, said(api), call(api), result(api, **inside))
    assert client.model.requests[0].images == [PNG]


@every_format
async def test_a_wrong_key_and_an_unknown_model_are_refused(client, api):
    wrong_key = await client.post(api, said(api), key="wrong")
    wrong_model = await client.post(api, said(api), model="other")
    assert wrong_key.status_code == (400 if api == GOOGLE else 401)
    assert wrong_model.status_code == (400 if api in (MISTRAL, CODEX) else 404)
    assert (len(client.model.refused), client.model.requests) == (2, [])


async def test_anthropic_also_takes_its_key_as_a_bearer_token(client):
    headers = {"x-api-key": None, "authorization": f"Bearer {client.model.env['TEST_MODEL_KEY']}"}
    assert (await client.post(ANTHROPIC, said(ANTHROPIC), headers=headers)).status_code == 200


async def test_marked_replies_go_first_then_the_script_then_the_function(client):
    client.model.respond = lambda request: Say(request.prompts[-1])
    client.model.script(Say("plain"))
    client.model.when("parent", Say("mother"))
    client.model.when("fork", Say("child"))
    for expected in ("child", "mother", "plain", "the fork"):
        response = await client.post(CHAT, said(CHAT, "the parent"), said(CHAT, "the fork"))
        assert expected in response.text


@every_format
async def test_an_event_holds_only_its_own_stream(client, api):
    rest = asyncio.Event()
    client.model.when("hi", Say("before", rest, "after"))
    held = asyncio.create_task(client.post(api, said(api)))
    while not client.model.requests:
        await asyncio.sleep(0)
    assert "OK." in (await client.post(api, said(api, "other"))).text
    assert not held.done()
    rest.set()
    assert "after" in (await held).text


@every_format
async def test_failures_look_like_the_vendors(client, api):
    client.model.script(Fail(429, "Slow down", retry_after=3), Say("half", Cut()))
    response = await client.post(api, said(api))
    body = response.json()
    assert response.status_code == 429
    flat = {CODEX: "detail", MISTRAL: "message"}.get(api)
    assert (body[flat] if flat else body["error"]["message"]) == "Slow down"
    if api == GOOGLE:
        assert body["error"]["details"][0]["retryDelay"] == "3s"
    assert response.headers.get("retry-after") == (None if api == GOOGLE else "3")
    with pytest.raises(httpx.RemoteProtocolError):
        await client.post(api, said(api))
    assert client.model.refused == []


@pytest.mark.parametrize(
    ("api", "status", "words"),
    [
        (ANTHROPIC, 400, "prompt is too long"),
        (CHAT, 400, "maximum context length"),
        (RESPONSES, 400, "context_length_exceeded"),
        (CODEX, 200, "context_length_exceeded"),
        (GOOGLE, 400, "exceeds the maximum number of tokens"),
        (MISTRAL, 400, "maximum context length"),
    ],
)
async def test_a_request_beyond_the_window_overflows_and_spends_no_reply(
    client, api, status, words
):
    model = client.model
    model.window = 50
    model.script(Say("kept"))
    over = await client.post(api, said(api, "x" * 204))
    assert (over.status_code, words in over.text) == (status, True)
    assert "kept" in (await client.post(api, said(api, "x" * 200))).text
    assert ([r.tokens for r in model.overflows], len(model.requests), model.refused) == (
        [51],
        1,
        [],
    )


@every_format
async def test_calls_results_and_tools_count_towards_the_size(client, api):
    arguments = {"text": "x" * 400}
    long_call = call(
        api, arguments=arguments if api in (ANTHROPIC, GOOGLE) else json.dumps(arguments)
    )
    await client.post(api, said(api), long_call, result(api, content="x" * 400))
    await client.post(api, said(api), tools=[tool(api)])
    with_call, with_tool = (request.tokens for request in client.model.requests)
    assert 200 < with_call < 210
    assert with_tool > 3


@every_format
@pytest.mark.parametrize(("window", "expected"), [(None, (100, 40, 20)), (900, (500, 200, 20))])
async def test_usage_is_fixed_until_there_is_a_window(client, api, window, expected):
    client.model.window = window
    assert usage(api, events(await client.post(api, said(api, "x" * 2000)))) == expected


def usage(api, stream):
    """Tokens in, cached and out."""
    if api == ANTHROPIC:
        start = stream[0]["message"]["usage"]
        cached = start["cache_read_input_tokens"]
        return start["input_tokens"] + cached, cached, stream[-2]["usage"]["output_tokens"]
    if api == GOOGLE:
        counts = stream[-1]["usageMetadata"]
        return tuple(counts[f"{of}TokenCount"] for of in ("prompt", "cachedContent", "candidates"))
    counts = stream[-1].get("response", stream[-1])["usage"]
    sent, got = ("prompt", "completion") if api in (CHAT, MISTRAL) else ("input", "output")
    cached = counts[f"{sent}_tokens_details"]["cached_tokens"]
    return counts[f"{sent}_tokens"], cached, counts[f"{got}_tokens"]


@every_format
async def test_a_model_without_sight_turns_down_images_only(client, api):
    model = client.model
    model.takes_images = False
    response = await client.post(api, turn(api, "user", picture(api)))
    assert (response.status_code, "image" in response.text.lower()) == (400, True)
    assert (await client.post(api, said(api))).status_code == 200
    assert (len(model.image_refusals), len(model.requests), model.refused) == (1, 1, [])


async def test_one_server_can_be_five_providers(client):
    model = client.model
    tables = tomllib.loads("".join(model.settings(api, api) for api in APIS))["providers"]
    assert [table["api"] for table in tables.values()] == list(FORMATS[:5])
    assert tables[MISTRAL]["base_url"] != tables[CHAT]["base_url"]
    table = tomllib.loads(model.settings(ANTHROPIC))["providers"]["test"]
    assert table == {"api": ANTHROPIC, "base_url": model.url, "api_key_env": "TEST_MODEL_KEY"}


async def test_the_codex_login_is_accepted(client):
    tokens = json.loads(client.model.codex_login)["tokens"]
    headers = {"chatgpt-account-id": tokens["account_id"]}
    response = await client.post(CODEX, said(CODEX), key=tokens["access_token"], headers=headers)
    assert response.status_code == 200
