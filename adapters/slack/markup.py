"""Reads Slack's markup: permalinks, the tags and entities of mrkdwn, and Block Kit."""

import html
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs

from bot.chat.events import Place

_PERMALINK = re.compile(r"https://[^/]+/archives/(\w+)/p(\d+)(\d{6})/?(?:\?(.*))?")

_ENTITIES = {"&lt;": "<", "&gt;": ">", "&amp;": "&"}
_ENTITY = re.compile("|".join(_ENTITIES))
_TAG = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_LEADING_TAG = re.compile(rf"\s*{_TAG.pattern}(?:[:,](?=\s|$))?")
_ADDRESSES_SOMEONE = re.compile(r"<(?:@|!(?:subteam|here|channel|everyone))")

_ALL_BUT_MENTIONS = re.compile(r"(<[@#!][^<>\s]+>)|[&<>]")
_PIPE_OUTSIDE_TAGS = re.compile(r"(<[^<>]*>)|\|")
# Where sections, cards, containers, plans, charts and the like keep their content, in the order
# in which it is drawn. Slack adds kinds of block often, and gives their parts these same names.
_CONTENT_KEYS = (
    *("hero_image", "title", "rich_text_title", "name", "label", "subtitle", "text", "body"),
    *("description", "status", "fields", "details", "output", "child_blocks", "tasks", "chart"),
    *("segments", "series", "data", "elements", "element", "initial_value", "initial_option"),
    *("initial_options", "initial_date", "accessory", "sources", "actions", "subtext", "hint"),
)


@dataclass(frozen=True)
class LeadingTags:
    """What the tags at the start of a message say."""

    rest: str
    """The markup without the mention of the bot and the link into this thread."""
    reply_to: str | None
    """The post of this thread that the message starts with a link to."""
    to_other: bool
    """Whether the message starts with a mention of someone other than the bot."""


def permalink(workspace_url: str, place: Place, post: str | None = None) -> str:
    """Return the web address of a channel, a thread or a post."""
    channel = f"{workspace_url.rstrip('/')}/archives/{place.channel}"
    ts = post or place.thread
    if ts is None:
        return channel
    address = f"{channel}/p{ts.replace('.', '')}"
    if place.thread in (None, ts):
        return address
    return f"{address}?thread_ts={place.thread}&cid={place.channel}"


def linked_post(address: str, place: Place) -> str | None:
    """Return the post that an address leads to, if it is in the thread at `place`."""
    if not (match := _PERMALINK.fullmatch(address)):
        return None
    channel, seconds, fraction, query = match.groups("")
    ts = f"{seconds}.{fraction}"
    thread = parse_qs(query).get("thread_ts", [ts])[0]
    return ts if Place(channel, thread) == place else None


def escape(text: str) -> str:
    """Escape the three characters that mrkdwn reserves: `&`, `<` and `>`."""
    return html.escape(text, quote=False)


def mentions(markup: str, user: str) -> bool:
    """Return whether the markup mentions this user."""
    return any(target == f"@{user}" for target, _ in _TAG.findall(markup))


def has_titled_link(markup: str) -> bool:
    """Return whether a link has a label that is no part of its address. Slack previews those."""
    return any(label not in target for target, label in _TAG.findall(markup))


def external_links(markup: str, place: Place) -> set[str]:
    """Return the addresses that someone pasted, but for those of posts in the thread at `place`."""
    return {
        target
        for target, label in _TAG.findall(markup)
        if target.startswith(("http://", "https://"))
        and target != f"http://{label}"
        and not linked_post(_decode(target), place)
    }


def parse_leading_tags(markup: str, bot: str, place: Place) -> LeadingTags:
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
    return LeadingTags(rest, reply_to, not addressed and bool(_ADDRESSES_SOMEONE.match(rest)))


def unnamed_targets(markup: str) -> list[str]:
    """Return the users (`@U…`) and channels (`#C…`) whose names the markup does not give."""
    bare = (target for target, label in _TAG.findall(markup) if not label)
    return list(dict.fromkeys(target for target in bare if target[0] in "@#"))


def to_plain_text(markup: str, names: Mapping[str, str]) -> str:
    """Return the markup as a person would have typed it, without tags or entities.

    `names` has the keys that `unnamed_targets` gives. A user or channel not in it keeps its id.
    """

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
                return _plain_link(target, label)

    return _decode(_TAG.sub(resolve, markup))


def _plain_link(address: str, label: str) -> str:
    # Slack makes links of bare words such as setup.py and git@example.com.
    if address in (f"http://{label}", f"mailto:{label}") or (label and address.startswith("tel:")):
        return label
    # The client labels a pasted address with a shortened form of itself.
    shortened = "/" in label and all(part in address for part in re.split(r"\[?…\]?", label))
    return address if shortened or not label else f"{label} ({address})"


def _decode(text: str) -> str:
    return _ENTITY.sub(lambda entity: _ENTITIES[entity[0]], text)


def block_text(part: Any) -> str:
    """Return what a reader sees of a block, an element, a text object or a list of those.

    The result is mrkdwn. A control that holds no choice gives nothing.
    """
    match part:
        case str(text):
            return escape(text)
        case [*parts]:
            return join_lines(map(block_text, parts))
        case {"type": "mrkdwn", "text": str(text)}:
            return text
        case {"type": "plain_text", "text": str(text)}:
            # It may come escaped or not, and `&` reads right either way if it is left alone.
            return text.replace("<", "&lt;").replace(">", "&gt;")
        case {"type": "markdown", "text": str(text)}:
            return _ALL_BUT_MENTIONS.sub(lambda found: found[1] or escape(found[0]), text)
        case {"type": "context", "elements": [*elements]}:
            return " ".join(filter(None, map(block_text, elements)))
        case {"type": "button" | "url", "url": str(url)}:
            return link(url, block_text(part.get("text")))
        case {"type": "button" | "icon_button" | "workflow_button"}:
            return ""
        case {"type": "checkboxes" | "radio_buttons", "options": [*options]}:
            chosen = [*(part.get("initial_options") or ()), part.get("initial_option")]
            return join_lines(f"{'☑' if o in chosen else '☐'} {block_text(o)}" for o in options)
        case {"type": "overflow", "options": [*options]}:
            return block_text([option | {"type": "button"} for option in options])
        case {"type": "image", "alt_text": str(alt)} if alt.strip():
            return join_lines([block_text(part.get("title")), f"[image: {escape(alt)}]"])
        case {"type": "video", "title": title}:
            video = link(part.get("title_url") or part.get("video_url"), block_text(title))
            return join_lines([video, block_text(part.get("description"))])
        case {"rows": [*rows]}:
            return join_lines(
                [block_text(part.get("caption") or part.get("label")), *map(_row, rows)]
            )
        case {"type": "rich_text_list", "elements": [*items]}:
            indent, ordered = "  " * (part.get("indent") or 0), part.get("style") == "ordered"
            return join_lines(
                f"{indent}{f'{number}.' if ordered else '•'} {block_text(item)}"
                for number, item in enumerate(items, (part.get("offset") or 0) + 1)
            )
        case {"type": "rich_text_section", "elements": [*spans]}:
            return _spans(spans)
        case {"type": "rich_text_preformatted", "elements": [*spans]}:
            return f"```\n{_spans(spans)}\n```"
        case {"type": "rich_text_quote", "elements": [*spans]}:
            return join_lines(f"&gt; {line}" for line in _spans(spans).split("\n"))
        case {"type": "raw_number", "value": number} if not part.get("text"):
            return escape(str(number))
        case {"label": str(label), "value": int() | float() as number}:  # a point of a chart
            return f"{escape(label)}: {number}"
        case dict():
            content = block_text([part[key] for key in _CONTENT_KEYS if key in part])
            return content or block_text(part.get("fallback"))
    return ""


def join_lines(texts: Iterable[str]) -> str:
    """Join the texts with line breaks, leaving out the blank ones."""
    return "\n".join(text.rstrip() for text in texts if text.strip())


def link(url: str | None, label: str) -> str:
    """Return a link in mrkdwn, or only the label if there is no address. `label` is mrkdwn."""
    if not url:
        return label
    address = escape(url.replace("&amp;", "&")).replace("|", "%7C")
    if "<" in label or ">" in label:  # tags do not nest
        return f"{label} (<{address}>)"
    return f"<{address}|{label}>"


def _row(row: Any) -> str:
    """Return a table's row as one line, on which only the cells are parted by `|`."""
    cells = map(block_text, row if isinstance(row, list) else [row])
    guarded = (_PIPE_OUTSIDE_TAGS.sub(lambda found: found[1] or r"\|", cell) for cell in cells)
    return " | ".join(cell.replace("\n", r"\n") for cell in guarded)


def _spans(spans: Iterable[Any]) -> str:
    return "".join(map(_span, spans))


def _span(span: Any) -> str:
    match span:
        case {"type": "text", "text": str(text), "style": {"code": True}}:
            return f"`{escape(text)}`"
        case {"type": "text", "text": str(text), "style": {"strike": True}}:
            return f"~{escape(text)}~"
        case {"url": str(url)}:
            label = span.get("text") or span.get("label") or span.get("fallback") or ""
            return link(url, escape(label))
        case {"user_id": user}:
            return f"<@{user}>"
        case {"type": "channel", "channel_id": channel}:
            return f"<#{channel}>"
        case {"type": "usergroup", "usergroup_id": name} | {"type": "broadcast", "range": name}:
            return f"<!{name}>"
        case {"type": "emoji", "name": name}:
            return f":{name}:"
        case {"text": str(text)} | {"fallback": str(text)} | {"value": str(text)}:
            return escape(text)
        case {"type": str(kind), "file_id": str(file)}:
            return escape(f"[{kind} {span.get('label') or file}]")
    return ""
