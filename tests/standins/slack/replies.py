"""conversations.replies: a thread in pages, oldest first."""

import re
from decimal import Decimal

from .rules import Refusal


def page(thread, args, most):
    """`thread` holds message objects. Slack may give fewer than asked for: here, `most`."""
    limit = str(args.get("limit", 1000))
    if not limit.isdecimal() or not 1 <= int(limit) <= 1000:
        raise Refusal("invalid_arguments", f"limit {limit}")
    oldest, latest = bound(args, "oldest", "0"), bound(args, "latest", "Infinity")
    inclusive = str(args.get("inclusive")).lower() in ("1", "true")
    root, *replies = thread
    replies = [
        reply
        for reply in replies
        if oldest < (ts := Decimal(reply["ts"])) < latest or (inclusive and ts in (oldest, latest))
    ]
    cursors = [f"next_ts:{reply['ts']}" for reply in replies]
    if (cursor := args.get("cursor")) and cursor not in cursors:
        raise Refusal("invalid_cursor", cursor)
    start = cursors.index(cursor) if cursor else 0
    end = start + min(int(limit), most)
    # Reports differ on whether later pages repeat the root, so this assumes the worse.
    answer = {"messages": [root, *replies[start:end]], "has_more": end < len(replies)}
    if answer["has_more"]:
        answer["response_metadata"] = {"next_cursor": cursors[end]}
    return answer


def bound(args, name, default):
    if name in args and not re.fullmatch(r"\d+(\.\d+)?", str(args[name])):
        raise Refusal(f"invalid_ts_{name}", args[name])
    return Decimal(str(args.get(name, default)))
