"""The things in a Discord server, and the shape that each has on the wire."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from tests.standins.chat import BOT, Post

GUILD, APP, BOT_USER = "900000000000000001", "900000000000000002", "900000000000000003"
BOT_ROLE, TEAM_ROLE, OWNER = "900000000000000004", "900000000000000005", "900000000000000006"
GUEST_ROLE = "900000000000000007"
WHEN = "2026-01-01T00:00:00+00:00"
EPOCH, MILLISECOND = datetime(2015, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)
PERMISSIONS = {
    "add_reactions": 1 << 6,
    "view_channel": 1 << 10,
    "send_messages": 1 << 11,
    "attach_files": 1 << 15,
    "read_message_history": 1 << 16,
    "create_public_threads": 1 << 35,
    "create_private_threads": 1 << 36,
    "send_messages_in_threads": 1 << 38,
}


@dataclass
class User:
    id: str
    name: str
    roles: list[str]
    bot: bool = False
    member: bool = True  # false for a webhook, and for someone who has left
    nick: str | None = None

    def wire(self):
        names = {"username": self.name.lower(), "global_name": self.name, "discriminator": "0"}
        return {"id": self.id, "avatar": None, "bot": self.bot, **names}

    def membership(self):
        unset = dict.fromkeys(("avatar", "banner", "communication_disabled_until", "premium_since"))
        off = dict.fromkeys(("pending", "mute", "deaf"), False)
        return {"roles": self.roles, "nick": self.nick, "joined_at": WHEN, "flags": 0} | unset | off

    def as_member(self):
        return {"user": self.wire(), **self.membership()}


@dataclass
class Channel:
    id: str
    name: str
    denied: frozenset[str] = frozenset()  # the permissions that the bot lacks here
    forum: bool = False
    tags: dict[str, str] = field(default_factory=dict)  # name: id
    require_tag: bool = False
    last_message: str | None = None  # in a forum, the last thread
    archive_minutes: int | None = None  # Discord's apps apply it, but the API does not

    @property
    def visible(self):
        """Whether the bot can see it."""
        return "view_channel" not in self.denied

    def announcement(self):
        """Return the channel as the gateway sends it: obfuscated if the bot cannot see it."""
        if self.visible:
            return self.wire()
        kept = {key: self.wire()[key] for key in ("id", "guild_id", "type", "position")}
        nobody = {"id": GUILD, "type": 0, "allow": "0", "deny": str(PERMISSIONS["view_channel"])}
        return kept | {"name": "___hidden___", "flags": 1 << 17, "permission_overwrites": [nobody]}

    def wire(self):
        minutes = self.archive_minutes
        deny = sum(PERMISSIONS[name] for name in self.denied)
        tag = {"moderated": False, "emoji_id": None, "emoji_name": None}
        return {
            "id": self.id,
            "guild_id": GUILD,
            "type": 15 if self.forum else 0,
            "name": self.name,
            "position": 0,
            "last_message_id": self.last_message,
            "flags": 16 if self.require_tag else 0,
            "available_tags": [{"id": v, "name": k, **tag} for k, v in self.tags.items()],
            "permission_overwrites": [{"id": BOT_ROLE, "type": 0, "allow": "0", "deny": str(deny)}],
            **({"default_auto_archive_duration": minutes} if minutes else {}),
        }


@dataclass
class Thread:
    id: str
    name: str
    parent: str
    owner: str
    private: bool = False
    tags: list[str] = field(default_factory=list)  # ids
    members: set[str] = field(default_factory=set)  # users' ids, or BOT
    archived: bool = False
    locked: bool = False
    renamed: list[float] = field(default_factory=list)  # when, by the bot
    last_message: str | None = None
    changed: datetime = field(default_factory=lambda: datetime.now(UTC))  # archived or reopened
    archive_minutes: int = 4320

    @property
    def visible(self):
        """Whether the bot can see it."""
        return not self.private or BOT in self.members

    def wire(self):
        return {
            "id": self.id,
            "guild_id": GUILD,
            "parent_id": self.parent,
            "owner_id": wire_id(self.owner),
            "name": self.name,
            "type": 12 if self.private else 11,
            "flags": 0,
            "last_message_id": self.last_message,
            "message_count": 0,
            "total_message_sent": 0,
            "member_count": len(self.members),
            "applied_tags": self.tags,
            "thread_metadata": {
                "archived": self.archived,
                "locked": self.locked,
                "auto_archive_duration": self.archive_minutes,
                "archive_timestamp": self.changed.isoformat(),
            },
        }


@dataclass(eq=False)
class Message(Post):
    type: int = 0
    flags: int = 0
    rows: list[dict] = field(default_factory=list)  # components, as they were sent
    reply_to: "Message | None" = None
    mentions: list[str] = field(default_factory=list)  # the users whom it notified
    extra: dict = field(default_factory=dict)  # further fields on the wire

    @property
    def holder(self):
        """The id of the channel or thread that lists it."""
        return self.thread or self.channel


def snowflake(time):
    return (time - EPOCH) // MILLISECOND << 22


def time_of(snowflake_id):
    return EPOCH + (int(snowflake_id) >> 22) * MILLISECOND


def wire_id(user):
    return BOT_USER if user == BOT else user


def own_id(user):
    return BOT if user == BOT_USER else user


def roles(not_granted=()):
    def role(role_id, name, permissions=0, **more):
        return {"id": role_id, "name": name, "permissions": str(permissions), **more}

    granted = sum(bit for name, bit in PERMISSIONS.items() if name not in not_granted)
    managed = {"managed": True, "tags": {"bot_id": BOT_USER}}
    return [
        role(GUILD, "@everyone"),
        role(GUEST_ROLE, "visitors", position=1),
        role(TEAM_ROLE, "developers", PERMISSIONS["view_channel"], position=1),
        role(BOT_ROLE, "forkbot", granted, position=2, **managed),
    ]
