"""A second try after an empty reply, or after a tool call written as text, in every format."""

from itertools import pairwise

import pytest

from bot.render.view import View
from tests.bot.branches.vendors import ask, first_branch
from tests.standins.model import APIS, Call, ModelStandin, Say, Think

WRITTEN = Say('<tool_call>{"name": "bash", "arguments": {"command": "ls"}}</tool_call>')


def conversation(request):
    """Return the messages without the cache marker, which moves to the end of each request."""

    def plain(value):
        if isinstance(value, dict):
            return {name: plain(each) for name, each in value.items() if name != "cache_control"}
        return [*map(plain, value)] if isinstance(value, list) else value

    body = request.body
    messages = plain(body.get("messages") or body.get("input") or body["contents"])
    # Anthropic and Gemini join a user's turns, so the parts are compared one by one.
    return [
        (message.get("role"), part)
        for message in messages
        for parts in [message.get("parts") or message.get("content")]
        for part in (parts if isinstance(parts, list) else [message])
    ]


@pytest.mark.parametrize("api", APIS)
async def test_the_model_is_told_what_was_wrong_and_requests_only_grow(tmp_path, api):
    async with ModelStandin() as server, first_branch(tmp_path, server, api) as branch:
        call = Say(Think("Hm."), Call("bash", command="true"))
        server.script(WRITTEN, call, Say(Think("Hm.")), Say("Done."), Say(), Say(" "))
        view = View()
        for event in await ask(branch, "go"):
            view.fold(event, now=0)
        assert (view.outcome, view.texts) == ("finished", ["Done."])
        assert "as text" in server.requests[1].prompts[-1]
        assert "empty" in server.requests[3].prompts[-1]

        assert (await ask(branch, "more"))[-1].outcome == "failed"
        assert (await ask(branch, "again"))[-1].outcome == "finished"
    sent = [conversation(request) for request in server.requests]
    assert len(sent) == 7 and server.refused == []
    for earlier, later in pairwise(sent):
        assert later[: len(earlier)] == earlier
