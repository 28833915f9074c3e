"""One Discord server: its state, and the gateway event that each change causes."""

from datetime import UTC, datetime

from tests.standins.chat import BOT

from . import records
from .records import BOT_ROLE, BOT_USER, GUILD, OWNER, Message, Thread, User, own_id, roles
from .rules import Refusal, mentioned_roles


class Guild:
    def __init__(self, all_posts, dispatch):
        self.users = {BOT: User(BOT_USER, "forkbot", [BOT_ROLE], bot=True)}
        self.channels, self.threads, self.messages = {}, {}, {}
        self.resolves_replies = True  # Discord does not promise to
        self.has_bot = True  # as the list of the bot's servers has it
        self.not_granted = set()  # the permissions that its invitation left out of its role
        self._all_posts = all_posts
        self._dispatch = dispatch
        self._last_id = 0

    def new_id(self):
        self._last_id = max(self._last_id + 1, records.snowflake(datetime.now(UTC)))
        return str(self._last_id)

    def active_threads(self):
        seen = [t for t in self.threads.values() if t.visible and not t.archived]
        return [t for t in seen if self.channels[t.parent].visible]

    def locate(self, holder):
        """The channel, and the thread or None, that a channel id on the wire stands for."""
        if thread := self.threads.get(holder):
            return self.channels[thread.parent], thread
        if holder not in self.channels:
            raise Refusal(404, 10003, "Unknown Channel")
        return self.channels[holder], None

    def enter(self, holder, *needs):
        """As `locate`, for a request of the bot's that takes these permissions."""
        channel, thread = self.locate(holder)
        if not channel.visible or (thread and not thread.visible):
            raise Refusal(403, 50001, "Missing Access")
        if channel.denied.intersection(needs):
            raise Refusal(403, 50013, "Missing Permissions")
        return channel, thread

    def find(self, holder, message_id):
        message = self.messages.get(message_id)
        if not message or message.deleted or message.holder != holder:
            raise Refusal(404, 10008, "Unknown Message")
        return message

    def add_user(self, user):
        self.users[user.id] = user
        return user.id

    def list_guilds(self, _):
        return [{"id": GUILD, "name": "Acme", "icon": None, "owner": False}] * self.has_bot

    def get_guild(self, _, guild):
        """Return the server. Only the gateway sends members, channels and threads with it."""
        if guild != GUILD:
            raise Refusal(404, 10004, "Unknown Guild")
        return {"id": GUILD, "name": "Acme", "owner_id": OWNER, "roles": roles(self.not_granted)}

    def list_channels(self, query, guild):
        self.get_guild(query, guild)
        return [channel.wire() for channel in self.channels.values() if channel.visible]

    def get_member(self, _, guild, user):
        if guild != GUILD:
            raise Refusal(404, 10004, "Unknown Guild")
        found = self.users.get(own_id(user))
        if not found or not found.member:
            raise Refusal(404, 10007, "Unknown Member")
        return found.as_member()

    def add_channel(self, channel):
        self.channels[channel.id] = channel
        self._dispatch("CHANNEL_CREATE", channel.announcement())
        return channel.id

    def open_thread(self, owner, channel, name, *, under=None, private=False, tags=(), **more):
        thread_id = under.id if under else self.new_id()
        thread = Thread(thread_id, name, channel.id, owner, private, list(tags), {owner}, **more)
        self.threads[thread.id] = thread
        if channel.forum:
            channel.last_message = thread.id
        if thread.visible:
            self._dispatch("THREAD_CREATE", thread.wire() | {"newly_created": True})
        if under:
            pointer = {"message_reference": {"channel_id": channel.id, "message_id": under.id}}
            self.publish(owner, thread.id, "", type=21, extra=pointer)
        elif not private and not channel.forum:
            pointer = {"message_reference": {"channel_id": thread.id}}
            self.publish(owner, channel.id, name, type=18, extra=pointer)
        return thread

    def join(self, thread, user):
        was_visible = thread.visible
        thread.members.add(user)
        if thread.visible and not was_visible:
            self._dispatch("THREAD_CREATE", thread.wire())

    def set_archived(self, thread, archived):
        thread.archived, thread.changed = archived, datetime.now(UTC)
        if thread.visible:
            self._dispatch("THREAD_UPDATE", thread.wire())

    def rename(self, thread, user, name):
        thread.name = name
        self._dispatch("THREAD_UPDATE", thread.wire())
        self.publish(user, thread.id, name, type=4)

    def delete_thread(self, thread):
        self._dispatch("THREAD_DELETE", self.threads.pop(thread).wire())
        for message in self.messages.values():
            message.deleted |= message.thread == thread

    def draft(self, author, holder, text, *, message_id=None, **details):
        channel, thread = self.locate(holder)
        where = channel.id, thread and thread.id
        return Message(
            message_id or self.new_id(), *where, author, text, versions=[text], **details
        )

    def publish(self, author, holder, text, **details):
        """Store a message and tell the bot, which hears its own too."""
        message = self.draft(author, holder, text, **details)
        if thread := self.threads.get(holder):
            if thread.archived:
                self.set_archived(thread, False)
            for user in author, *message.mentions:
                self.join(thread, own_id(user))
        self.messages[message.id] = message
        (thread or self.channels[holder]).last_message = message.id
        if message.type in (0, 19):
            self._all_posts.append(message)
        self.announce(message)
        return message

    def announce(self, message, event="MESSAGE_CREATE"):
        """Send a message's event. Only that has the memberships of its author and its mentions."""
        thread = self.threads.get(message.thread)
        if message.thread and not (thread and thread.visible):
            return None
        wire = self.describe(message) | {"guild_id": GUILD}
        wire["mentions"] = [user | self._membership(user["id"]) for user in wire["mentions"]]
        wire |= self._membership(message.author)
        self._dispatch(event, wire)
        return wire

    def delete(self, message):
        """Delete a message, and send an event that names no author."""
        message.deleted = True
        gone = {"id": message.id, "channel_id": message.holder, "guild_id": GUILD}
        self._dispatch("MESSAGE_DELETE", gone)

    def _membership(self, user_id):
        user = self.users[own_id(user_id)]
        return {"member": user.membership()} if user.member else {}

    def describe(self, message, *, resolve=True):
        mentioned = filter(None, (self.users.get(own_id(user)) for user in message.mentions))
        wire = {
            "id": message.id,
            "channel_id": message.holder,
            "type": message.type,
            "content": message.text,
            "author": self.users[message.author].wire(),
            "timestamp": records.time_of(message.id).isoformat(),
            "edited_timestamp": None,
            "attachments": [],
            "embeds": [],
            **dict.fromkeys(("pinned", "mention_everyone", "tts"), False),
            "flags": message.flags,
            "components": message.rows,
            "mentions": [user.wire() for user in mentioned],
            "mention_roles": mentioned_roles(message.text),
        }
        if target := message.reply_to:
            reference = {"type": 0, "channel_id": target.holder, "message_id": target.id}
            wire["message_reference"] = reference | {"guild_id": GUILD}
            if resolve and self.resolves_replies:
                copy = None if target.deleted else self.describe(target, resolve=False)
                wire["referenced_message"] = copy
        return wire | message.extra

    def wire(self):
        return {
            "id": GUILD,
            "name": "Acme",
            "owner_id": OWNER,
            "unavailable": False,
            "member_count": len(self.users),
            "roles": roles(),
            "members": [self.users[BOT].as_member()],
            "channels": [channel.announcement() for channel in self.channels.values()],
            "threads": [thread.wire() for thread in self.active_threads()],
        }
