"""The side that tests hold: the server's lifetime, and what people do in Slack."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path

from aiohttp import web

from tests.standins.chat import BOT, ChatStandin

from . import apps, interactions
from .api import APP_TOKEN, BOT_TOKEN, WebApi
from .files import Files
from .markup import as_typed
from .rates import Rates
from .rules import Content
from .sockets import Sockets
from .uploads import Uploads
from .workspace import APP, BOT_USER, Channel, User, Workspace

_MANIFEST = json.loads((Path(__file__).parents[3] / "deploy/slack-manifest.json").read_text())


class SlackStandin(ChatStandin):
    name = "slack"
    alerts_app, other_app = apps.ALERTS_APP, apps.WEBHOOK_BOT

    def __init__(self, ip="127.0.0.1"):
        super().__init__()
        self._ip = ip
        self.env = {"SLACK_BOT_TOKEN": BOT_TOKEN, "SLACK_APP_TOKEN": APP_TOKEN}
        self.methods_called = set()
        self.ephemeral_posts = []  # those of chat.postEphemeral as Posts, to click their buttons
        self.scopes = set(_MANIFEST["oauth_config"]["scopes"]["bot"])  # as each answer lists them
        self.can_upload = True  # the app has the scope files:write
        self.can_download = True  # files:read
        self.can_read_threads = True  # channels:history
        self.replies_in_a_page = 1000
        self.items_in_a_page = 999  # of a channel's history, and of the list of channels
        self.uploads = Uploads()
        self.files = Files(self)
        self.sockets = Sockets(self.refused)
        self._api = WebApi(self)
        self.calls = self._api.calls  # how often each method was called
        self.workspace = Workspace(self.all_posts, self.sockets, self.files)
        self.channel = self.add_channel()
        self.alice = self.add_user("Alice")
        self.bob = self.add_user("Bob")
        self.mallory = self.add_user("Mallory", "guest")
        self.guest = self.add_user("Grace", "guest")
        self.outsider = self.add_user("Oscar", "outsider")

    async def __aenter__(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_route("*", "/api/{method}", self._api.call)
        app.router.add_post("/respond/{key}", self._api.respond)
        app.router.add_post("/upload/{file}", self._api.transfer)
        app.router.add_get("/files-pri/{file}/{name:.*}", self._api.download)
        app.router.add_get("/socket", self.sockets.serve)
        app.on_shutdown.append(lambda _: self.sockets.close())
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, self._ip, 0).start()
        self.address = f"{self._ip}:{self._runner.addresses[0][1]}"
        self.api_url = f"http://{self.address}/api/"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def settings(self):
        return f'[slack]\napi_url = "{self.api_url}"\n'

    async def connected(self):
        try:
            await asyncio.wait_for(self.sockets.live(), 30)
        except TimeoutError:
            raise AssertionError(f"No bot connected.\n{self.describe()}") from None

    @property
    def is_connected(self):
        return self.sockets.newest() is not None

    async def drop_connections(self):
        """Close every socket. What is said before the next one opens is only in the history."""
        await self.sockets.drop()

    def go_silent(self):
        """The present sockets stay open, but carry nothing either way."""
        self.sockets.go_silent()

    def fail_next(self, call, status, *, retry_after=1, times=1):
        """`call` may also be the name of any Web API method, "transfer" or "download"."""
        self._api.faults.failures[call] += [(status, retry_after)] * times

    @property
    def has_faults_left(self):
        return any(self._api.faults.failures.values())

    def forget_rate_limits(self):
        self._api.rates = Rates()

    def lose_next_reply(self, call, times=1):
        """The call takes effect, then its connection is cut. A "thread" is a top-level post."""
        self._api.faults.losses[call] += [True] * times

    async def remove_thread(self, thread):
        root = self.workspace.find(thread)
        for post in *self.workspace.replies(root), root:
            self.workspace.delete(post)

    async def archive_channel(self, channel):
        self.workspace.channels[channel] = replace(self.workspace.channels[channel], archived=True)

    def refuse_downloads(self):
        self.can_download = False

    def add_user(self, name, kind="member"):
        """Add a member, a guest or an outsider (from another organisation); return their id."""
        assert kind in ("member", "guest", "outsider"), kind
        user = User(self.workspace.new_id("U"), name, kind)
        self.workspace.users[user.id] = user
        return user.id

    def add_channel(self, *, bot_can_post=True, shared=False, private=False):
        channel = Channel(self.workspace.new_id("C"), bot_can_post, shared, private)
        self.workspace.channels[channel.id] = channel
        return channel.id

    def direct(self, user):
        """The id of the user's direct conversation with the bot."""
        channel = Channel(f"D{user[1:]}", partner=user)
        return self.workspace.channels.setdefault(channel.id, channel).id

    def threads(self):
        """A message becomes a thread with its first reply."""
        return list(dict.fromkeys(post.thread for post in self.all_posts if post.thread))

    def title(self, thread):
        """Return None, since Slack's threads have no titles."""

    async def open_thread(self, post):
        return post.id

    def mention(self, user):
        return f"<@{BOT_USER if user == BOT else user}>"

    async def say(
        self,
        user,
        text,
        *,
        channel=None,
        thread=None,
        mention=False,
        reply_to=None,
        files=(),
        subtype=None,
        forward=None,
    ):
        """`forward` is a Post to share. A mention goes before a permalink."""
        if reply_to:
            text = f"{reply_to.permalink} {text}".rstrip()
            if not (channel or thread):
                thread = reply_to.thread or reply_to.id
        if mention:
            text = f"{self.mention(BOT)} {text}".rstrip()
        extra = {}
        if forward:
            message = self.workspace.describe(forward)
            author = self.workspace.users[message["user"]]
            extra["attachments"] = [apps.share(forward, message, author)]
        channel, content = self._channel_of(channel, thread), Content(as_typed(text))
        subtype = subtype or ("file_share" if files else None)
        return self.workspace.publish(user, channel, thread, content, subtype, files or (), extra)

    async def alert(self, title, fields, *, channel=None, thread=None, mention=False):
        channel = self._channel_of(channel, thread)
        content, extra = Content(self.mention(BOT) if mention else ""), apps.alert(title, fields)
        return self.workspace.publish(apps.ALERTS_USER, channel, thread, content, extra=extra)

    async def other_app_says(self, text, *, channel=None, files=None):
        channel, extra = channel or self.channel, apps.webhook_post(text)
        return self.workspace.publish(
            self.other_app, channel, None, Content(""), "bot_message", files or (), extra
        )

    def _channel_of(self, channel, thread):
        if not thread:
            return channel or self.channel
        root = self.workspace.find(thread)
        assert root and not root.thread, f"{thread} is not a top-level message."
        return root.channel

    async def redeliver(self, post):
        await asyncio.gather(*(self.sockets.send("events_api", e, attempt=1) for e in post.events))

    async def edit(self, post, text, *, mention=False):
        text = f"{self.mention(BOT)} {text}".rstrip() if mention else text
        events = self.workspace.edit_by_author(post, Content(as_typed(text)))
        return lambda: [self.sockets.send("events_api", each, attempt=1) for each in events]

    async def delete(self, post):
        self.workspace.delete(post)

    async def unfurl(self, post):
        self.workspace.unfurl(post)

    async def send_envelope(self, kind, payload):
        """Send any payload. Return the bot's ack, or None if none came."""
        return await self.sockets.send(kind, payload)

    async def slash(self, user, text, *, channel=None):
        """Slack offers outsiders no commands or shortcuts, but the bot must not rely on that."""
        self._insist(await self.try_slash(user, text, channel=channel))

    async def try_slash(self, user, text, *, channel=None):
        payload = interactions.slash(self.workspace, user, text, channel or self.channel)
        ack = await self._interact("slash_commands", user, payload)
        if ack and (response := ack.get("payload")):
            self._api.show_response(user, response)
        return bool(ack)

    async def click(self, user, post, label):
        self._insist(await self.try_click(user, post, label))

    async def try_click(self, user, post, label):
        payload = interactions.click(self.workspace, user, post, label)
        return bool(await self._interact("interactive", user, payload))

    async def menu(self, user, post):
        payload = interactions.menu(self.workspace, user, post)
        self._insist(await self._interact("interactive", user, payload))

    async def _interact(self, kind, user, payload):
        common = {
            "api_app_id": APP,
            "trigger_id": self.workspace.new_ts(),
            "response_url": self._api.response_url(user),
        }
        return await self.send_envelope(kind, payload | common)

    def _insist(self, acknowledged):
        assert acknowledged, f"The bot did not acknowledge in time.\n{self.describe()}"
