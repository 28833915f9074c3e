"""Which threads of a channel may have new replies, going by its history."""

from dataclasses import dataclass
from decimal import Decimal

from adapters.slack.api import Json
from adapters.slack.directory import Identity
from adapters.slack.history import Stretch
from adapters.slack.markup import mentions
from adapters.slack.payloads import is_direct

KNOWN_BEYOND = 20
"""How many of the bot's threads count although the history that was read does not reach them."""
OTHERS_THREADS = 100


@dataclass(frozen=True)
class Stirred:
    """By `ts`, the one with the latest reply first."""

    own: list[str]
    others: list[str]
    """Those in which the bot has had no part."""


def stirred_threads(
    me: Identity, channel: str, stretch: Stretch, start: Decimal, known: list[str]
) -> Stirred:
    latest = _latest_replies(stretch)
    new = [ts for ts in sorted(latest, key=latest.__getitem__, reverse=True) if latest[ts] >= start]
    roots = (message for message in stretch.messages if message.get("latest_reply"))
    own = {*known, *(root["ts"] for root in roots if takes_part(me, channel, root))}
    seen = (Decimal(message["ts"]) for message in stretch.messages)
    reach = Decimal(0) if stretch.whole else min(seen, default=Decimal("Infinity"))
    beyond = [ts for ts in known if Decimal(ts) < reach and ts not in new]
    return Stirred(
        own=[ts for ts in new if ts in own] + beyond[:KNOWN_BEYOND],
        others=[ts for ts in new if ts not in own][:OTHERS_THREADS],
    )


def takes_part(me: Identity, channel: str, root: Json) -> bool:
    return (
        is_direct(channel)
        or me.wrote(root.get("user"), root.get("bot_id"))
        or me.user in (root.get("reply_users") or ())
        or mentions(root.get("text") or "", me.user)
    )


def _latest_replies(stretch: Stretch) -> dict[str, Decimal]:
    latest: dict[str, Decimal] = {}
    for message in stretch.messages:
        root = message.get("thread_ts") or message["ts"]
        if root != message["ts"]:  # also sent to the channel, so its root may be far older
            latest[root] = max(latest.get(root, Decimal(0)), Decimal(message["ts"]))
        elif message.get("latest_reply"):
            latest[root] = Decimal(message["latest_reply"])
    return latest
