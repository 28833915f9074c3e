"""Slack's rate limits, as the scheduler and the backlog must keep them."""

from bot.chat.limits import Limit, Urgency

# Slack counts a call when it arrives and we count it when it leaves, so our windows are longer.
MINUTE = 62

LIMITS = (
    Limit(("edit",), "bot", 50, MINUTE),
    Limit(("edit",), "bot", 40, MINUTE, holds_back=Urgency.FIRST_TEXT),
    Limit(("edit",), "bot", 5, 10, holds_back=Urgency.PROGRESS),
    Limit(("edit",), "thread", 1, 1, holds_back=Urgency.PROGRESS),
    # About one a second, with short bursts allowed. Opening a thread costs only its root post.
    Limit(("post", "upload"), "channel", 4, 4.2),
    Limit(("upload",), "bot", 100, MINUTE),
    Limit(("receipt",), "bot", 50, MINUTE),
    Limit(("delete",), "bot", 50, MINUTE),
)

# What catching up takes of 50, 50, 50 and 20 a minute. The rest is for people who are waiting.
BULK_SHARES = {
    "conversations.history": 35,
    "conversations.info": 35,
    "conversations.replies": 35,
    "users.conversations": 15,
}
