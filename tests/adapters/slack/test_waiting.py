"""A message waits for its previews and transcripts, and must not hold up its thread for long."""

import anyio

from adapters.slack import intake
from adapters.slack import intake as twins
from adapters.slack.payloads import parse
from bot.chat.events import ButtonEvent, Place
from bot.render.page import Button, Page
from tests.standins.slack.apps import link_preview

URL = "https://example.com/1"


async def test_a_message_waits_for_its_preview_and_its_thread_keeps_its_order(
    slack, inbox, monkeypatch
):
    monkeypatch.setattr(twins, "PREVIEW_SECONDS", 3600)
    root = await slack.say(slack.alice, "a topic")
    link = await slack.say(slack.alice, f"see {URL}", thread=root.id)
    await slack.say(slack.alice, "and fix it", thread=root.id)
    link.extra["attachments"] = [link_preview(URL, "KeyError")]
    slack.workspace.edit(link, link.content)
    first, second = await inbox.take(2)
    assert ([quote.text for quote in first.quotes], second.text) == (["KeyError"], "and fix it")


async def test_time_in_the_queue_counts_as_waiting_for_a_preview(monkeypatch):
    """Or each link without one, and each twin of its message, would add to a thread's delay."""
    monkeypatch.setattr(twins, "PREVIEW_SECONDS", 3600)
    event = {"type": "message", "channel": "C1", "ts": "1.0", "user": "U1"}
    message = parse({"event": event | {"text": f"<@UBOT> <{URL}>"}}, "UBOT")
    with anyio.fail_after(30):
        assert await twins.Twins().fuller(message, anyio.current_time() - 3600) == message


async def test_the_stop_button_does_not_wait_for_a_slow_message(
    slack, platform, inbox, monkeypatch
):
    monkeypatch.setattr(twins, "PREVIEW_SECONDS", 3600)
    monkeypatch.setattr(intake, "STOP_SECONDS", 0.01)
    root = await slack.say(slack.alice, "a topic")
    page = Page("Working", buttons=(Button("Stop", "stop:1"),))
    post = slack.workspace.find(await platform.post(Place(slack.channel, root.id), page, "key"))
    await slack.say(slack.bob, f"see {URL}", thread=root.id)
    await slack.click(slack.alice, post, "Stop")
    [act] = await inbox.take()
    assert isinstance(act, ButtonEvent)
