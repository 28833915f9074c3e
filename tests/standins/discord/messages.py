"""The REST calls on messages."""

import time

from tests.standins.chat import BOT

from . import rules
from .records import wire_id
from .rules import Refusal, pings, read_buttons, read_files, read_text, require, unfurls

NONCE_SECONDS = 120


class Messages:
    def __init__(self, discord):
        self.nonces = {}  # nonce: (when, message)
        self._discord = discord
        self._guild = discord.guild

    def history(self, query, holder):
        channel, _ = self._guild.enter(holder)
        held = [m for m in self._guild.messages.values() if m.holder == holder and not m.deleted]
        page = rules.paged(held, query)
        return (
            [] if "read_message_history" in channel.denied else [*map(self._guild.describe, page)]
        )

    def message(self, _, holder, post):
        if "read_message_history" in self._guild.enter(holder)[0].denied:
            raise Refusal(403, 50001, "Missing Access")
        return self._guild.describe(self._guild.find(holder, post))

    def post(self, body, holder, parts=None):
        files = read_files(body, parts or {})
        in_thread = holder in self._guild.threads
        need = "send_messages_in_threads" if in_thread else "send_messages"
        channel, thread = self._guild.enter(holder, need, *(["attach_files"] if files else []))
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
        self._guild.enter(holder)
        message = self._guild.find(holder, post)
        if message.author != BOT:
            raise Refusal(403, 50013, "Missing Permissions")
        self._guild.delete(message)

    def react(self, _, holder, post, emoji):
        message = self._changeable(holder, post, "add_reactions", "read_message_history")
        if emoji.isascii():
            raise Refusal(400, 10014, "Unknown Emoji")
        if emoji not in message.reactions:
            message.reactions.append(emoji)

    def read(self, body, target=None):
        """Check a message from the bot, note whom and what it reaches, and return its fields."""
        text, rows, flags = read_text(body), body.get("components") or [], body.get("flags", 0)
        buttons = list(read_buttons(rows))
        notified = pings(text, body.get("allowed_mentions"), target and wire_id(target.author))
        self._discord.pings += notified
        self._discord.unfurls += unfurls(text, flags)
        self._discord.emoji += rules.emoji(text)
        return {
            "text": text,
            "rows": rows,
            "buttons": buttons,
            "flags": flags,
            "type": 19 if target else 0,
            "reply_to": target,
            "mentions": [user for user in notified if user in self._guild.users],
        }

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

    def _changeable(self, holder, post, *needs):
        _, thread = self._guild.enter(holder, *needs)
        if thread and thread.archived:
            raise Refusal(400, 50083, "Thread is archived")
        if thread and thread.locked:
            raise Refusal(403, 160005, "Thread is locked")
        return self._guild.find(holder, post)
