"""Slack's rate limits: those that the scheduler keeps, and the share that backfill may use."""

from bot.chat.platform import RateLimit, Urgency

# Slack counts a call when it arrives and we count it when it leaves, so our windows are longer.
MINUTE = 62


LIMITS = (
    RateLimit(("edit",), "bot", 50, MINUTE),
    RateLimit(("edit",), "bot", 40, MINUTE, holds_back=Urgency.FIRST_TEXT),
    RateLimit(("edit",), "bot", 5, 10, holds_back=Urgency.PROGRESS),
    RateLimit(("edit",), "thread", 1, 1, holds_back=Urgency.PROGRESS),
    # About one a second, with short bursts allowed. Opening a thread costs only its root post.
    RateLimit(("post", "upload"), "channel", 4, 4.2, token_bucket=True),
    RateLimit(("upload",), "bot", 100, MINUTE),
    RateLimit(("receipt",), "bot", 50, MINUTE),
    RateLimit(("receipt",), "bot", 25, MINUTE, holds_back=Urgency.PROGRESS),
    # These stand in for receipts. The rest of Slack's 100 is left for refusals and errors.
    RateLimit(("ephemeral",), "bot", 80, MINUTE),
    RateLimit(("delete",), "bot", 50, MINUTE),
)


# The calls a minute that backfill may make, of the 50, 50, 50 and 20 that Slack allows. The rest
# are left for people who are waiting.
BACKFILL_SHARES = {
    "conversations.history": 35,
    "conversations.info": 35,
    "conversations.replies": 35,
    "users.conversations": 15,
}
