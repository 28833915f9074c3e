"""Slack's tags and entities, and from them back to what a person typed."""

import html
import re
from collections.abc import Mapping
from dataclasses import dataclass

from adapters.slack.permalinks import linked_post
from bot.chat.incoming import Place

_ENTITIES = {"&lt;": "<", "&gt;": ">", "&amp;": "&"}
_ENTITY = re.compile("|".join(_ENTITIES))
_TAG = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_LEADING_TAG = re.compile(rf"\s*{_TAG.pattern}(?:[:,](?=\s|$))?")
_ADDRESSES_SOMEONE = re.compile(r"<(?:@|!(?:subteam|here|channel|everyone))")


@dataclass(frozen=True)
class Opening:
    """What a message's first tags say, and the markup that is left without them."""

    rest: str
    reply_to: str | None
    to_other: bool


def escape(text: str) -> str:
    return html.escape(text, quote=False)


def mentions(markup: str, user: str) -> bool:
    return any(target == f"@{user}" for target, _ in _TAG.findall(markup))


def has_titled_link(markup: str) -> bool:
    """Return whether a link has a label that is no part of its address. Slack previews those."""
    return any(label not in target for target, label in _TAG.findall(markup))


def outward_links(markup: str, place: Place) -> set[str]:
    """Return the addresses that someone pasted, but for those of posts in the thread at `place`."""
    return {
        target
        for target, label in _TAG.findall(markup)
        if target.startswith(("http://", "https://"))
        and target != f"http://{label}"
        and not linked_post(_decode(target), place)
    }


def read_opening(markup: str, bot: str, place: Place) -> Opening:
    """Take off a mention of the bot and a link into this thread, in either order."""
    reply_to, addressed = None, False
    while tag := _LEADING_TAG.match(markup):
        if tag[1] == f"@{bot}":
            addressed = True
        elif reply_to is None and (post := linked_post(_decode(tag[1]), place)):
            reply_to = post
        else:
            break
        markup = markup[tag.end() :]
    rest = markup.strip()
    return Opening(rest, reply_to, not addressed and bool(_ADDRESSES_SOMEONE.match(rest)))


def unnamed(markup: str) -> list[str]:
    """The users (`@U…`) and channels (`#C…`) whose names the markup does not give."""
    bare = (target for target, label in _TAG.findall(markup) if not label)
    return list(dict.fromkeys(target for target in bare if target[0] in "@#"))


def as_typed(markup: str, names: Mapping[str, str]) -> str:
    """`names` is keyed as `unnamed` gives them. Whoever is not in it keeps their id."""

    def resolve(tag: re.Match[str]) -> str:
        target, label = tag[1], tag[2] or ""
        match target[0]:
            case "@" | "#" as sign:
                # A name is plain text already, and must survive the decoding that follows.
                name = label or names.get(target, target[1:]).replace("&", "&amp;")
                return sign + name.removeprefix(sign)
            case "!":
                return label or f"@{target[1:].removeprefix('subteam^')}"
            case _:
                return _link(target, label)

    return _decode(_TAG.sub(resolve, markup))


def _link(address: str, label: str) -> str:
    # Slack makes links of bare words such as setup.py and git@example.com.
    if address in (f"http://{label}", f"mailto:{label}") or (label and address.startswith("tel:")):
        return label
    # The client labels a pasted address with a shortened form of itself.
    shortened = "/" in label and all(part in address for part in re.split(r"\[?…\]?", label))
    return address if shortened or not label else f"{label} ({address})"


def _decode(text: str) -> str:
    return _ENTITY.sub(lambda entity: _ENTITIES[entity[0]], text)
