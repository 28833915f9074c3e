"""The messages that people, apps and webhooks write, as Discord's own apps shape them."""

from datetime import UTC, datetime

from tests.standins.chat import BOT

from .records import GUILD, User, wire_id
from .rules import mentioned_users, units

_KEPT_IN_A_FORWARD = (
    *("type", "content", "mentions", "mention_roles", "attachments", "embeds"),
    *("timestamp", "edited_timestamp", "flags", "components", "sticker_items"),
)


class Writing:
    def __init__(self, guild, files):
        self._guild = guild
        self._files = files
        self.webhook = guild.add_user(User(guild.new_id(), "Alerts", [], bot=True, member=False))

    def message(self, user, holder, text, mention, *, reply_to=None, ping=True, files=(), **more):
        """`extra` holds further fields on the wire, such as embeds or a poll."""
        files = dict(files or {})
        if units(text) > 2000:  # Discord's apps turn a long paste into a file.
            text, files["message.txt"] = "", text.encode()
        if mention:
            text = f"<@{wire_id(BOT)}> {text}".rstrip()
        mentions = mentioned_users(text)
        if reply_to and ping and wire_id(reply_to.author) not in mentions:
            mentions.append(wire_id(reply_to.author))
        details = self._files.attach(files)
        details["extra"] |= more.pop("extra", {})
        details |= {"type": 19 if reply_to else 0, "reply_to": reply_to, "mentions": mentions}
        return self._guild.publish(user, holder, text, **details | more)

    def edit(self, message, text, mention):
        """Return the event, which has the whole message. A reply keeps its ping."""
        pinged = [user for user in message.mentions if user not in mentioned_users(message.text)]
        message.text = f"<@{wire_id(BOT)}> {text}".rstrip() if mention else text
        message.versions.append(message.text)
        message.mentions = [*dict.fromkeys([*mentioned_users(message.text), *pinged])]
        message.extra["edited_timestamp"] = datetime.now(UTC).isoformat()
        return self._guild.announce(message, "MESSAGE_UPDATE")

    def alert(self, holder, title, fields, mention, **more):
        listed = [{"name": name, "value": str(value)} for name, value in fields.items()]
        embed = {"type": "rich", "title": title, "fields": listed}
        extra = {"webhook_id": self.webhook, "embeds": [embed]}
        return self.message(self.webhook, holder, "", mention, extra=extra, **more)

    def forward(self, user, holder, post):
        whole = self._guild.describe(post)
        kept = {key: whole[key] for key in _KEPT_IN_A_FORWARD if key in whole}
        reference = {"type": 1, "channel_id": post.holder, "message_id": post.id}
        extra = {
            "message_reference": reference | {"guild_id": GUILD},
            "message_snapshots": [{"message": kept}],
        }
        return self._guild.publish(user, holder, "", extra=extra)
