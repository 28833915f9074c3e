"""The workspace's people, channels and messages, and the events that changes to them cause."""

import itertools
import time
from dataclasses import dataclass, field

from tests.standins.chat import BOT, Post

from .apps import ALERTS_NAME, ALERTS_USER
from .rules import Content

URL = "https://acme.example.com/"
TEAM, OTHER_TEAM = "T0ACME", "T0OTHER"
APP, BOT_USER, BOT_ID = "A0FORKBOT", "U0FORKBOT", "B0FORKBOT"


@dataclass(frozen=True)
class User:
    id: str
    name: str
    kind: str  # member, guest, outsider or bot

    @property
    def team(self):
        return OTHER_TEAM if self.kind == "outsider" else TEAM


@dataclass(frozen=True)
class Channel:
    id: str
    has_bot: bool = True
    shared: bool = False
    private: bool = False
    partner: str | None = None  # the person, in a direct conversation
    archived: bool = False
    left: tuple[str, ...] = ()  # the users who are not in it

    @property
    def type(self):
        return "im" if self.partner else "group" if self.private else "channel"

    @property
    def listed_as(self):
        return "im" if self.partner else "private_channel" if self.private else "public_channel"


@dataclass(eq=False)
class SlackPost(Post):
    content: Content = field(default_factory=Content)
    subtype: str | None = None
    extra: dict = field(default_factory=dict, repr=False)  # further fields of its message object
    stored: list = field(default_factory=list, repr=False)  # its files, as the file host has them
    events: list[dict] = field(default_factory=list, repr=False)  # those that announced it

    @property
    def fallback(self):
        return self.content.text

    @property
    def permalink(self):
        query = f"?thread_ts={self.thread}&cid={self.channel}" if self.thread else ""
        return f"{URL}archives/{self.channel}/p{self.id.replace('.', '')}{query}"

    def show(self, content):
        self.content, self.text = content, content.shown
        self.buttons = [button["text"]["text"] for button in content.buttons]
        self.versions.append(self.text)


class Workspace:
    def __init__(self, posts, sockets, files):
        self.users = {
            BOT_USER: User(BOT_USER, "forkbot", "bot"),
            ALERTS_USER: User(ALERTS_USER, ALERTS_NAME, "bot"),
        }
        self.channels = {}
        self.posts = posts
        self.seconds_ago = 0  # for making old messages, which must be made first
        self._last_microsecond = 0
        self._sockets = sockets
        self._files = files
        self._serial = itertools.count(1)

    def new_id(self, prefix):
        return f"{prefix}{next(self._serial):010}"

    def new_ts(self):
        now = time.time_ns() // 1000 - self.seconds_ago * 10**6
        self._last_microsecond = max(now, self._last_microsecond + 1)
        return "{}.{:06}".format(*divmod(self._last_microsecond, 10**6))

    def find(self, ts):
        return next((post for post in self.posts if post.id == ts), None)

    def replies(self, root):
        return [post for post in self.posts if post.thread == root.id and not post.deleted]

    def top_level(self, channel):
        """What the channel shows: replies that were also sent there, and tombstones, too."""
        return [
            post
            for post in self.posts
            if post.channel == channel
            and (not post.thread or post.subtype == "thread_broadcast")
            and (not post.deleted or self.replies(post))
        ]

    def publish(self, author, channel, thread, content, subtype=None, files=(), extra=()):
        post = SlackPost(
            self.new_ts(), channel, thread, author, "", files=dict(files), subtype=subtype
        )
        post.extra = dict(extra)
        thin = self.channels[channel].shared
        post.stored = [self._files.add(name, data, thin=thin) for name, data in post.files.items()]
        post.show(content)
        self.posts.append(post)
        message = self.describe(post)
        post.events += self._emit(channel, message)
        mentions_bot = author != BOT and f"<@{BOT_USER}>" in content.text
        if mentions_bot and not self.channels[channel].partner:
            post.events += self._emit(channel, message | {"type": "app_mention"})
        if thread:
            root = self.find(thread)
            self._changed(root, previous=self.describe(root))
        return post

    def edit(self, post, content):
        previous = self.describe(post)
        post.show(content)
        self._changed(post, previous)

    def edit_by_author(self, post, content):
        """Return the events. Recordings give `edited.ts` in whole seconds."""
        previous = self.describe(post)
        post.show(content)
        post.extra["edited"] = {"user": post.author, "ts": f"{int(time.time())}.000000"}
        events = self._changed(post, previous)
        if f"<@{BOT_USER}>" in content.text and not self.channels[post.channel].partner:
            events += self._emit(post.channel, self.describe(post) | {"type": "app_mention"})
        return events

    def unfurl(self, post):
        previous = self.describe(post)
        address = "https://example.com/"
        preview = {"id": 1, "from_url": address, "original_url": address, "title": "Example"}
        post.extra["attachments"] = [*post.extra.get("attachments", ()), preview]
        self._changed(post, previous)

    def delete(self, post):
        previous = self.describe(post)
        post.deleted = True
        if self.replies(post):
            self._changed(post, previous)  # a tombstone stays, to hold the thread
        else:
            self._notify(post, "message_deleted", deleted_ts=post.id, previous_message=previous)

    def describe(self, post):
        """The message object that events, interactions and API answers carry."""
        message = {"type": "message", "ts": post.id, "text": post.content.text}
        if post.thread:
            message["thread_ts"] = post.thread
        elif replies := self.replies(post):
            authors = (BOT_USER if reply.author == BOT else reply.author for reply in replies)
            message |= {
                "thread_ts": post.id,
                "reply_count": len(replies),
                "reply_users": list(dict.fromkeys(authors))[:5],
                "latest_reply": replies[-1].id,
            }
        if post.deleted:
            return message | {"subtype": "tombstone", "user": "USLACKBOT", "text": "Deleted."}
        if post.content.blocks:
            message["blocks"] = post.content.blocks
        if post.files:
            files = [self._files.in_message(file) for file in post.stored]
            message |= {"subtype": post.subtype, "files": files}
        message |= post.extra
        if post.author == BOT:
            return message | {"user": BOT_USER, "bot_id": BOT_ID, "app_id": APP, "team": TEAM}
        if post.subtype != "bot_message":
            message["user"] = post.author
        match post.subtype:  # messages with a subtype name no team
            case None:
                return message | {"team": self.users[post.author].team}
            case "thread_broadcast":
                message["root"] = self.describe(self.find(post.thread))
        return message | {"subtype": post.subtype}

    def _changed(self, post, previous):
        message = self.describe(post)
        return self._notify(post, "message_changed", message=message, previous_message=previous)

    def _notify(self, post, subtype, **details):
        event = {"type": "message", "subtype": subtype, "hidden": True, "ts": self.new_ts()}
        return self._emit(post.channel, event | details)

    def _emit(self, channel_id, event):
        """Send an event if the bot can see the channel, and return the payloads that went out."""
        channel = self.channels[channel_id]
        if not channel.has_bot:
            return []
        event = event | {"channel": channel.id, "event_ts": event["ts"]}
        if event["type"] == "message":
            event["channel_type"] = channel.type
        payload = {
            "type": "event_callback",
            "team_id": TEAM,
            "api_app_id": APP,
            "event": event,
            "event_id": self.new_id("Ev"),
            "event_time": int(time.time()),
            "authorizations": [{"team_id": TEAM, "user_id": BOT_USER, "is_bot": True}],
            "is_ext_shared_channel": channel.shared,
        }
        self._sockets.send("events_api", payload)
        return [payload]
