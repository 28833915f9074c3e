"""Discord's rate limits, as the scheduler must keep them."""

from bot.chat.limits import Limit, Urgency

LIMITS = (
    # Discord's window is 5 s. The rest allows for requests that travel at different speeds.
    Limit(("post", "edit", "upload"), "thread", 5, 5.25),
    Limit(("post", "edit", "upload"), "thread", 3, 5, holds_back=Urgency.PROGRESS),
    Limit(("post", "edit", "delete", "receipt", "thread", "upload", "rename"), "bot", 45, 1),
    Limit(("rename",), "thread", 2, 605),
)
