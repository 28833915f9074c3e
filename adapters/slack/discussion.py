"""Reads what was said in a thread before a message."""

from decimal import Decimal

from adapters.slack import history
from adapters.slack.api import Api
from adapters.slack.directory import Identity
from adapters.slack.failures import SlackRefused
from adapters.slack.visible import Posted, read_posted
from bot.chat.incoming import Place, Said

# Any other subtype is a notice: a join, a new topic, the tombstone of a deleted root.
_WRITTEN = ("", "bot_message", "file_share", "me_message", "thread_broadcast")


async def discussion(api: Api, me: Identity, said: Said, most: int) -> list[Posted]:
    """What someone forwarded follows their message, under the name of its own author."""
    if said.place.thread is None:
        return []
    thread = await _earlier(api, me, said.place, said.post, most)
    seen = {posted.ts for posted in thread}
    messages = []
    for posted in thread:
        messages.append(posted)
        for forward in posted.forwards:
            if forward.ts not in seen and not me.wrote(forward.user, forward.bot):
                seen.add(forward.ts)
                messages.append(forward)
    return messages


async def _earlier(api: Api, me: Identity, place: Place, before: str, most: int) -> list[Posted]:
    """The root and the latest `most` replies, oldest first, of those that others wrote."""
    try:
        stretch = await history.of_thread_before(api.read_patiently, place, before)
    except SlackRefused as refusal:
        if refusal.code != "thread_not_found":
            raise
        return []
    written = [
        message
        for message in stretch.messages
        # If the end was not reached, replies from the middle would pass for the latest.
        if (stretch.whole or message["ts"] == place.thread)
        and Decimal(message["ts"]) < Decimal(before)
        and (message.get("subtype") or "") in _WRITTEN
        and not me.wrote(message.get("user"), message.get("bot_id"))
    ]
    first = len(written) - most
    return [read_posted(m) for n, m in enumerate(written) if n >= first or m["ts"] == place.thread]
