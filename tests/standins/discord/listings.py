"""The REST calls that list threads."""

from datetime import datetime

from tests.standins.chat import BOT

from .records import GUILD, WHEN, wire_id
from .rules import Refusal, read_numbers, require


class Listings:
    def __init__(self, guild):
        self._guild = guild

    def active(self, _, guild):
        if guild != GUILD:
            raise Refusal(404, 10004, "Unknown Guild")
        return _answer(sorted(self._guild.active_threads(), key=lambda t: -int(t.id)))

    def public(self, query, holder):
        """List the archived public threads, the latest to be archived first."""
        found = [thread for thread in self._archived(holder) if not thread.private]
        if "before" in query:
            require("T" in query["before"], "before is not a time")
            before = datetime.fromisoformat(query.pop("before"))
            found = [thread for thread in found if thread.changed < before]
        found.sort(key=lambda thread: thread.changed, reverse=True)
        return _page(found, read_numbers(query, "limit"))

    def private(self, _, holder):
        """Refuse to list all private threads: the invitation does not ask for Manage Threads."""
        raise Refusal(403, 50001, "Missing Access")

    def joined(self, query, holder):
        """List the bot's archived private threads, the latest to be opened first."""
        if self._guild.locate(holder)[0].forum:
            raise Refusal(400, 50024, "Cannot execute action on this channel type")
        numbers = read_numbers(query, "limit", "before")
        found = [t for t in self._archived(holder) if t.private and t.visible]
        found = [thread for thread in found if int(thread.id) < numbers.get("before", 1 << 64)]
        return _page(sorted(found, key=lambda thread: -int(thread.id)), numbers)

    def _archived(self, holder):
        if self._guild.locate(holder)[0].denied & {"view_channel", "read_message_history"}:
            raise Refusal(403, 50001, "Missing Access")
        return [t for t in self._guild.threads.values() if t.parent == holder and t.archived]


def _page(threads, numbers):
    limit = numbers.get("limit", 50)
    require(2 <= limit <= 100, "limit must be between 2 and 100")
    return _answer(threads[:limit], more=len(threads) > limit)


def _answer(threads, more=False):
    own = {"user_id": wire_id(BOT), "join_timestamp": WHEN, "flags": 0}
    members = [own | {"id": thread.id} for thread in threads if BOT in thread.members]
    return {"threads": [thread.wire() for thread in threads], "members": members, "has_more": more}
