"""What a reader sees of Block Kit, as mrkdwn. Parts of an unknown shape give nothing."""

import re
from collections.abc import Iterable
from typing import Any

from adapters.slack.markup import escape

_ALL_BUT_MENTIONS = re.compile(r"(<[@#!][^<>\s]+>)|[&<>]")


def block_text(part: Any) -> str:
    """Of a block, an element, a text object, or a list of any of these."""
    match part:
        case [*parts]:
            return lines(map(block_text, parts))
        case {"type": "mrkdwn", "text": str(text)}:
            return text
        case {"type": "plain_text", "text": str(text)}:
            # It may come escaped or not, and `&` reads right either way if it is left alone.
            return text.replace("<", "&lt;").replace(">", "&gt;")
        case {"type": "markdown", "text": str(text)}:
            return _ALL_BUT_MENTIONS.sub(lambda found: found[1] or escape(found[0]), text)
        case {"type": "section" | "header"}:
            return block_text([part.get(key) for key in ("text", "fields", "accessory")])
        case {"type": "context", "elements": [*elements]}:
            return " ".join(filter(None, map(block_text, elements)))
        case {"type": "actions" | "rich_text", "elements": [*elements]}:
            return block_text(elements)
        case {"type": "button", "url": str(url)}:
            return link(url, block_text(part.get("text")))
        case {"type": "overflow", "options": [*options]}:
            return block_text([option | {"type": "button"} for option in options])
        case {"type": "image", "alt_text": str(alt)} if alt.strip():
            return lines([block_text(part.get("title")), f"[image: {escape(alt)}]"])
        case {"type": "video", "title": title}:
            return link(part.get("title_url") or part.get("video_url"), block_text(title))
        case {"type": "table", "rows": [*rows]}:
            return lines(" | ".join(map(block_text, row)) for row in rows)
        case {"type": "rich_text_list", "elements": [*items]}:
            indent, ordered = "  " * (part.get("indent") or 0), part.get("style") == "ordered"
            return lines(
                f"{indent}{f'{number}.' if ordered else '•'} {block_text(item)}"
                for number, item in enumerate(items, (part.get("offset") or 0) + 1)
            )
        case {"type": "rich_text_section", "elements": [*spans]}:
            return _spans(spans)
        case {"type": "rich_text_preformatted", "elements": [*spans]}:
            return f"```\n{_spans(spans)}\n```"
        case {"type": "rich_text_quote", "elements": [*spans]}:
            return lines(f"&gt; {line}" for line in _spans(spans).split("\n"))
        case {"type": "raw_text" | "raw_number", "text": str(text)}:
            return escape(text)
    return ""


def lines(texts: Iterable[str]) -> str:
    return "\n".join(text.rstrip() for text in texts if text.strip())


def link(url: str | None, label: str) -> str:
    """`label` is mrkdwn already."""
    if not url:
        return label
    address = escape(url.replace("&amp;", "&")).replace("|", "%7C")
    if "<" in label or ">" in label:  # tags do not nest
        return f"{label} (<{address}>)"
    return f"<{address}|{label}>"


def _spans(spans: Iterable[Any]) -> str:
    return "".join(map(_span, spans))


def _span(span: Any) -> str:
    match span:
        case {"type": "text", "text": str(text), "style": {"code": True}}:
            return f"`{escape(text)}`"
        case {"url": str(url)}:
            return link(url, escape(span.get("text") or ""))
        case {"type": "user", "user_id": user}:
            return f"<@{user}>"
        case {"type": "channel", "channel_id": channel}:
            return f"<#{channel}>"
        case {"type": "usergroup", "usergroup_id": name} | {"type": "broadcast", "range": name}:
            return f"<!{name}>"
        case {"type": "emoji", "name": name}:
            return f":{name}:"
        case {"text": str(text)} | {"fallback": str(text)} | {"value": str(text)}:
            return escape(text)
    return ""
