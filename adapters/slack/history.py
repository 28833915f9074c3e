"""The messages of a thread that came before one of them."""

from decimal import Decimal

from adapters.slack.api import Api, Json, patiently
from adapters.slack.directory import Identity
from adapters.slack.failures import SlackRefused
from adapters.slack.posted import Posted, read_posted

PAGES = 10

# Any other subtype is a notice: a join, a new topic, the tombstone of a deleted root.
_WRITTEN = ("", "bot_message", "file_share", "me_message", "thread_broadcast")


async def earlier(
    api: Api, me: Identity, channel: str, thread: str, before: str, most: int
) -> list[Posted]:
    """The root and the latest `most` replies, oldest first, of those that others wrote."""
    try:
        messages = await _read(api, channel, thread, before)
    except SlackRefused as refusal:
        if refusal.code != "thread_not_found":
            raise
        return []
    written = [
        messages[ts]
        for ts in sorted(messages, key=Decimal)
        if Decimal(ts) < Decimal(before)
        and (messages[ts].get("subtype") or "") in _WRITTEN
        and not me.wrote(messages[ts].get("user"), messages[ts].get("bot_id"))
    ]
    first = len(written) - most
    return [read_posted(m) for n, m in enumerate(written) if n >= first or m["ts"] == thread]


async def _read(api: Api, channel: str, thread: str, before: str) -> dict[str, Json]:
    """By `ts`, as each page may repeat the root."""
    messages: dict[str, Json] = {}
    arguments = {"channel": channel, "ts": thread, "latest": before, "limit": "1000"}
    for _ in range(PAGES):
        page = await patiently(lambda: api.read("conversations.replies", **arguments))
        messages |= {message["ts"]: message for message in page["messages"]}
        if not (cursor := (page.get("response_metadata") or {}).get("next_cursor")):
            return messages
        arguments["cursor"] = cursor
    # The end was not reached, and replies from the middle would pass for the latest.
    return {ts: message for ts, message in messages.items() if ts == thread}
