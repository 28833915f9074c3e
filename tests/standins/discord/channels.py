"""The REST calls on channels and threads."""

import time

from tests.standins.chat import BOT

from . import rules
from .records import WHEN, own_id, wire_id
from .rules import Refusal, read_name, require

RENAMES, RENAME_SECONDS = 2, 600


class Channels:
    def __init__(self, discord, messages):
        self._discord = discord
        self._guild = discord.guild
        self._messages = messages

    def get(self, _, holder):
        channel, thread = self._guild.enter(holder)
        return (thread or channel).wire()

    def change(self, body, holder):
        _, thread = self._guild.enter(holder)
        if thread and body == {"archived": False}:
            return self._reopen(thread)
        require(body.keys() == {"name"}, "the stand-in only renames and reopens")
        name, now = read_name(body), time.monotonic()
        if not thread or thread.owner != BOT:
            raise Refusal(403, 50013, "Missing Permissions")
        if thread.archived:
            raise Refusal(400, 50083, "Thread is archived")
        recent = [when for when in thread.renamed if when > now - RENAME_SECONDS]
        if len(recent) >= RENAMES:
            raise rules.Throttled(recent[0] + RENAME_SECONDS - now)
        thread.renamed.append(now)
        self._guild.rename(thread, BOT, name)
        return thread.wire()

    def thread_under(self, body, holder, post):
        channel = self._thread_parent(holder, "create_public_threads")
        message, name = self._guild.find(holder, post), read_name(body)
        if post in self._guild.threads:
            raise Refusal(400, 160004, "A thread has already been created for this message")
        return self._guild.open_thread(BOT, channel, name, under=message, **_options(body)).wire()

    def thread(self, body, holder):
        if self._guild.locate(holder)[0].forum:
            return self._forum_post(body, self._thread_parent(holder, "send_messages"))
        private = body.get("type", 12) == 12
        need = "create_private_threads" if private else "create_public_threads"
        channel = self._thread_parent(holder, need)
        name = read_name(body)
        return self._guild.open_thread(BOT, channel, name, private=private, **_options(body)).wire()

    def members(self, _, holder):
        _, thread = self._guild.enter(holder)
        if not self._discord.members_intent:
            raise Refusal(403, 50001, "Missing Access")
        return [self.member(None, holder, wire_id(user)) for user in sorted(thread.members)]

    def member(self, _, holder, user):
        if own_id(user) not in self._guild.enter(holder)[1].members:
            raise Refusal(404, 10007, "Unknown Member")
        return {"id": holder, "user_id": user, "join_timestamp": WHEN, "flags": 0}

    def add_member(self, _, holder, user):
        _, thread = self._guild.enter(holder, "send_messages_in_threads")
        if thread.archived:
            raise Refusal(400, 50083, "Thread is archived")
        if own_id(user) not in self._guild.users:
            raise Refusal(404, 10007, "Unknown Member")
        self._guild.join(thread, own_id(user))

    def _reopen(self, thread):
        if thread.locked:
            raise Refusal(403, 160005, "Thread is locked")
        self._guild.set_archived(thread, False)
        return thread.wire()

    def _forum_post(self, body, forum):
        name, tags = read_name(body), body.get("applied_tags", [])
        require("message" in body, "message is required")
        require(set(tags) <= set(forum.tags.values()), "unknown tag")
        if forum.require_tag and not tags:
            raise Refusal(400, 40067, "A tag is required to create a forum post in this channel")
        fields = self._messages.read(body["message"])
        thread = self._guild.open_thread(BOT, forum, name, tags=tags, **_options(body))
        message = self._guild.publish(BOT, thread.id, message_id=thread.id, **fields)
        return thread.wire() | {"message": self._guild.describe(message)}

    def _thread_parent(self, holder, need):
        channel, thread = self._guild.enter(holder, need)
        if thread:
            raise Refusal(400, 50024, "Cannot execute action on this channel type")
        return channel


def _options(body):
    minutes = body.get("auto_archive_duration")
    return {"archive_minutes": minutes} if minutes else {}
