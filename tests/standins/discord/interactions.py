"""Commands and clicks: registration, the three-second deadline, responses and follow-ups."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from uuid import uuid4

from tests.standins.chat import BOT

from .records import APP, GUILD
from .rules import EPHEMERAL, Refusal, check_command, mentioned_users, require

COMMAND, CLICK = 2, 3
REPLY, DEFER_REPLY, DEFER_UPDATE = 4, 5, 6


class UnansweredError(AssertionError):
    pass


@dataclass
class Interaction:
    id: str
    type: int
    user: str
    holder: str
    deadline: float
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    thinking: bool = False  # "forkbot is thinking…" is on the user's screen
    original: object = None  # the message that `@original` names, once there is one


class Interactions:
    def __init__(self, discord, messages):
        self.commands = {}  # name: what the bot registered
        self.synced = False  # by the process that logged in last
        self.seconds = 3
        self.by_token = {}
        self._discord = discord
        self._messages = messages

    def sync(self, body, app):
        for command in body:
            check_command(command)
        known = {"application_id": app, "description": "", "version": "1"}
        self.commands = {c["name"]: known | c | {"id": self._discord.guild.new_id()} for c in body}
        self.synced = True
        return list(self.commands.values())

    async def slash(self, user, holder, text):
        options = [{"name": "prompt", "type": 3, "value": text}] if text else []
        [declared] = self.commands["forkbot"]["options"]
        assert declared["name"] == "prompt" and (text or not declared.get("required"))
        users = self._discord.guild.users
        named = [users[each] for each in mentioned_users(text) if each in users]
        resolved = {
            "users": {each.id: each.wire() for each in named},
            "members": {each.id: each.membership() for each in named},
        }
        await self.run_command(user, holder, "forkbot", options=options, resolved=resolved)

    async def run_command(self, user, holder, name, **data):
        assert name in self.commands, f"The bot registered no {name!r} command."
        command = {key: self.commands[name][key] for key in ("id", "name", "type")}
        await self.send(COMMAND, user, holder, command | data)

    async def send(self, kind, user, holder, data, message=None):
        guild, token = self._discord.guild, uuid4().hex
        channel, thread = guild.locate(holder)
        deadline = time.monotonic() + self.seconds
        interaction = Interaction(guild.new_id(), kind, user, holder, deadline, original=message)
        self.by_token[token] = interaction
        payload = {
            "id": interaction.id,
            "application_id": APP,
            "type": kind,
            "token": token,
            "version": 1,
            "attachment_size_limit": 10 << 20,
            "guild_id": GUILD,
            "channel_id": holder,
            "channel": (thread or channel).wire(),
            "member": guild.users[user].as_member(),
            "data": data,
        }
        if message:
            payload["message"] = guild.describe(message)
        self._discord.gateway.dispatch("INTERACTION_CREATE", payload)
        with suppress(TimeoutError):
            await asyncio.wait_for(interaction.answered.wait(), self.seconds)
        if not interaction.answered.is_set():
            state = self._discord.describe()
            raise UnansweredError(f"The bot did not acknowledge in time.\n{state}")

    async def attempt(self, action):
        """Whether it was acknowledged. One made while the bot is away never reaches it."""
        if self._discord.is_connected:
            with suppress(UnansweredError):
                await action()
                return True
        return False

    def callback(self, body, interaction_id, token):
        interaction, data = self.by_token.get(token), body.get("data") or {}
        if interaction and interaction.answered.is_set():
            raise Refusal(400, 40060, "Interaction has already been acknowledged")
        if not interaction or time.monotonic() > interaction.deadline:
            raise Refusal(404, 10062, "Unknown interaction")
        if body["type"] == REPLY:
            interaction.original = self._reply_ephemeral(interaction, data)
        elif body["type"] == DEFER_REPLY:
            require(data.get("flags", 0) & EPHEMERAL, "the stand-in takes only ephemeral responses")
            interaction.thinking, interaction.original = True, None
        else:
            require((body["type"], interaction.type) == (DEFER_UPDATE, CLICK), "response type")
        interaction.answered.set()
        return {"interaction": {"id": interaction_id, "type": interaction.type}}

    def follow_up(self, body, app, token):
        interaction = self._answered(token)
        message = self._reply_ephemeral(interaction, body)
        if interaction.thinking:  # The first follow-up takes the place of a deferred response.
            interaction.thinking, interaction.original = False, message
        return self._discord.guild.describe(message)

    def delete_original(self, _, app, token):
        """After a click that was deferred as an update, this deletes the post with the button."""
        interaction = self._answered(token)
        if interaction.original:
            interaction.original.deleted = True
        elif not interaction.thinking:
            raise Refusal(404, 10008, "Unknown Message")
        interaction.thinking, interaction.original = False, None

    def _answered(self, token):
        interaction = self.by_token.get(token)
        if not interaction or not interaction.answered.is_set():
            raise Refusal(404, 10015, "Unknown Webhook")
        return interaction

    def _reply_ephemeral(self, interaction, body):
        private = interaction.thinking or body.get("flags", 0) & EPHEMERAL
        require(private, "the stand-in takes only ephemeral responses")
        message = self._discord.guild.draft(BOT, interaction.holder, **self._messages.read(body))
        message.flags |= EPHEMERAL
        self._discord.ephemeral_replies.append((interaction.user, message.text))
        self._discord.ephemeral_posts.append(message)
        return message
