"""The REST calls on channels, threads and messages."""

import time

from tests.standins.chat import BOT

from . import rules
from .records import WHEN, own_id, wire_id
from .rules import Refusal, pings, read_buttons, read_files, read_name, read_text, require, unfurls

NONCE_SECONDS = 120
RENAMES, RENAME_SECONDS = 2, 600


class Channels:
    def __init__(self, discord):
        self.nonces = {}  # nonce: (when, message)
        self._discord = discord
        self._guild = discord.guild

    def get(self, _, holder):
        channel, thread = self._enter(holder)
        return (thread or channel).wire()

    def rename(self, body, holder):
        _, thread = self._enter(holder)
        require(body.keys() == {"name"}, "the stand-in changes only a name")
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

    def history(self, query, holder):
        channel, _ = self._enter(holder)
        limit, before = rules.read_paging(query)
        if "read_message_history" in channel.denied:
            return []
        held = (m for m in self._guild.messages.values() if m.holder == holder and not m.deleted)
        listed = [message for message in held if int(message.id) < before]
        return [self._guild.describe(message) for message in reversed(listed[-limit:])]

    def message(self, _, holder, post):
        if "read_message_history" in self._enter(holder)[0].denied:
            raise Refusal(403, 50001, "Missing Access")
        return self._guild.describe(self._guild.find(holder, post))

    def post(self, body, holder, parts=None):
        files = read_files(body, parts or {})
        in_thread = holder in self._guild.threads
        need = "send_messages_in_threads" if in_thread else "send_messages"
        channel, thread = self._enter(holder, need, *(["attach_files"] if files else []))
        if channel.forum and not thread:
            raise Refusal(400, 50008, "Cannot send messages in a non-text channel")
        if thread and thread.locked:
            raise Refusal(403, 160005, "Thread is locked")
        when, message = self.nonces.get(body.get("nonce"), (None, None))
        if not (message and body.get("enforce_nonce") and time.monotonic() - when < NONCE_SECONDS):
            target = self._reply_target(channel, holder, body.get("message_reference"))
            fields = self.read(body, target) | self._discord.files.attach(files)
            message = self._guild.publish(BOT, holder, **fields)
            if "nonce" in body:
                self.nonces[body["nonce"]] = time.monotonic(), message
        return self._guild.describe(message)

    def edit(self, body, holder, post):
        message = self._changeable(holder, post)
        if message.author != BOT:
            raise Refusal(403, 50005, "Cannot edit a message authored by another user")
        kept = {"content": message.text, "components": message.rows, "flags": message.flags}
        fields = self.read(kept | body)
        for name in "text", "rows", "buttons", "flags":
            setattr(message, name, fields[name])
        message.versions.append(message.text)
        self._guild.announce(message, "MESSAGE_UPDATE")
        return self._guild.describe(message)

    def delete(self, _, holder, post):
        self._enter(holder)
        message = self._guild.find(holder, post)
        if message.author != BOT:
            raise Refusal(403, 50013, "Missing Permissions")
        message.deleted = True

    def react(self, _, holder, post, emoji):
        message = self._changeable(holder, post, "add_reactions", "read_message_history")
        if emoji.isascii():
            raise Refusal(400, 10014, "Unknown Emoji")
        if emoji not in message.reactions:
            message.reactions.append(emoji)

    def thread_under(self, body, holder, post):
        channel = self._thread_parent(holder, "create_public_threads")
        message, name = self._guild.find(holder, post), read_name(body)
        if post in self._guild.threads:
            raise Refusal(400, 160004, "A thread has already been created for this message")
        return self._guild.open_thread(BOT, channel, name, under=message).wire()

    def thread(self, body, holder):
        if self._guild.locate(holder)[0].forum:
            return self._forum_post(body, self._thread_parent(holder, "send_messages"))
        private = body.get("type", 12) == 12
        need = "create_private_threads" if private else "create_public_threads"
        channel = self._thread_parent(holder, need)
        return self._guild.open_thread(BOT, channel, read_name(body), private=private).wire()

    def members(self, _, holder):
        _, thread = self._enter(holder)
        if not self._discord.members_intent:
            raise Refusal(403, 50001, "Missing Access")
        return [self.member(None, holder, wire_id(user)) for user in sorted(thread.members)]

    def member(self, _, holder, user):
        if own_id(user) not in self._enter(holder)[1].members:
            raise Refusal(404, 10007, "Unknown Member")
        return {"id": holder, "user_id": user, "join_timestamp": WHEN, "flags": 0}

    def add_member(self, _, holder, user):
        _, thread = self._enter(holder, "send_messages_in_threads")
        if thread.archived:
            raise Refusal(400, 50083, "Thread is archived")
        if own_id(user) not in self._guild.users:
            raise Refusal(404, 10007, "Unknown Member")
        self._guild.join(thread, own_id(user))

    def read(self, body, target=None):
        """Check a message from the bot, note whom and what it reaches, and return its fields."""
        text, rows, flags = read_text(body), body.get("components") or [], body.get("flags", 0)
        buttons = list(read_buttons(rows))
        notified = pings(text, body.get("allowed_mentions"), target and wire_id(target.author))
        self._discord.pings += notified
        self._discord.unfurls += unfurls(text, flags)
        return {
            "text": text,
            "rows": rows,
            "buttons": buttons,
            "flags": flags,
            "type": 19 if target else 0,
            "reply_to": target,
            "mentions": [user for user in notified if user in self._guild.users],
        }

    def _forum_post(self, body, forum):
        name, tags = read_name(body), body.get("applied_tags", [])
        require("message" in body, "message is required")
        require(set(tags) <= set(forum.tags.values()), "unknown tag")
        if forum.require_tag and not tags:
            raise Refusal(400, 40067, "A tag is required to create a forum post in this channel")
        fields = self.read(body["message"])
        thread = self._guild.open_thread(BOT, forum, name, tags=tags)
        message = self._guild.publish(BOT, thread.id, message_id=thread.id, **fields)
        return thread.wire() | {"message": self._guild.describe(message)}

    def _reply_target(self, channel, holder, reference):
        if not reference:
            return None
        if "read_message_history" in channel.denied:
            raise Refusal(403, 160002, "Cannot reply without permission to read message history")
        target = self._guild.messages.get(str(reference["message_id"]))
        if target and not target.deleted and target.holder == holder:
            return target
        require(not reference.get("fail_if_not_exists", True), "message_reference is unknown")
        return None

    def _thread_parent(self, holder, need):
        channel, thread = self._enter(holder, need)
        if thread:
            raise Refusal(400, 50024, "Cannot execute action on this channel type")
        return channel

    def _changeable(self, holder, post, *needs):
        _, thread = self._enter(holder, *needs)
        if thread and thread.archived:
            raise Refusal(400, 50083, "Thread is archived")
        return self._guild.find(holder, post)

    def _enter(self, holder, *needs):
        channel, thread = self._guild.locate(holder)
        if "view_channel" in channel.denied or (thread and not thread.visible):
            raise Refusal(403, 50001, "Missing Access")
        if channel.denied.intersection(needs):
            raise Refusal(403, 50013, "Missing Permissions")
        return channel, thread
