"""The methods that answer in pages. Slack may give fewer than asked for: here, `most`."""

import re
from decimal import Decimal

from .rules import Refusal

TYPES = {"public_channel", "private_channel", "mpim", "im"}


def replies(thread, args, most):
    """`thread` holds message objects, oldest first."""
    root, *later = thread
    found, more = cut(between(later, args), "ts", args, min(limit(args, 1000, 1000), most))
    # Reports differ on whether later pages repeat the root, so this assumes the worse.
    return {"messages": [root, *found], "has_more": bool(more)} | more


def history(messages, args, most):
    """Each page is newest first. Given `oldest` alone, Slack starts paging from that end."""
    forwards = "oldest" in args and "latest" not in args
    messages = between(messages if forwards else messages[::-1], args)
    found, more = cut(messages, "ts", args, min(limit(args, 100, 999), most))
    return {"messages": found[::-1] if forwards else found, "has_more": bool(more)} | more


def conversations(channels, args, most):
    types = set(args.get("types", "public_channel").split(","))
    if not types <= TYPES:
        raise Refusal("invalid_types", args["types"])
    listed = [
        {"id": channel.id, "is_im": bool(channel.partner), "is_archived": channel.archived}
        for channel in channels
        if channel.has_bot
        and channel.listed_as in types
        and not (channel.archived and flag(args, "exclude_archived"))
    ]
    found, more = cut(listed, "id", args, min(limit(args, 100, 999), most))
    return {"channels": found, "response_metadata": {"next_cursor": ""}} | more


def members(users, args, most):
    found, more = cut(
        [{"id": each} for each in users], "id", args, min(limit(args, 100, 1000), most)
    )
    return {
        "members": [each["id"] for each in found],
        "response_metadata": {"next_cursor": ""},
    } | more


def cut(items, key, args, size):
    """One page, and the fields that lead to the next."""
    cursors = [f"next_{key}:{item[key]}" for item in items]
    if (cursor := args.get("cursor")) and cursor not in cursors:
        raise Refusal("invalid_cursor", cursor)
    start = cursors.index(cursor) if cursor else 0
    end = start + size
    more = {"response_metadata": {"next_cursor": cursors[end]}} if end < len(items) else {}
    return items[start:end], more


def between(messages, args):
    oldest, latest = bound(args, "oldest", "0"), bound(args, "latest", "Infinity")
    edges = (oldest, latest) if flag(args, "inclusive") else ()
    return [
        each for each in messages if oldest < (ts := Decimal(each["ts"])) < latest or ts in edges
    ]


def limit(args, default, highest):
    asked = str(args.get("limit", default))
    if not asked.isdecimal() or not 1 <= int(asked) <= highest:
        raise Refusal("invalid_arguments", f"limit {asked}")
    return int(asked)


def bound(args, name, default):
    if name in args and not re.fullmatch(r"\d+(\.\d{1,6})?", str(args[name])):
        raise Refusal(f"invalid_ts_{name}", args[name])
    return Decimal(str(args.get(name, default)))


def flag(args, name, default=False):
    return str(args.get(name, default)).lower() in ("1", "true")
