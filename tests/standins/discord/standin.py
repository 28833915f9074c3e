"""The side that tests hold: the server's lifetime, and what people do in Discord."""

from functools import partial

from aiohttp import web

from tests.standins.chat import BOT, ChatStandin

from .api import TOKEN, RestApi
from .files import Files
from .gateway import Gateway
from .guild import Guild
from .interactions import CLICK, Interactions
from .messages import Messages
from .records import BOT_ROLE, GUEST_ROLE, GUILD, PERMISSIONS, TEAM_ROLE, Channel, User, wire_id
from .rules import read_buttons
from .writing import Writing

POSTING = {name for name in PERMISSIONS if name.startswith(("send_", "create_"))}


class DiscordStandin(ChatStandin):
    """A Discord server on loopback. The two arguments are switches in the developer portal."""

    name = "discord"
    guild_id = GUILD
    role = TEAM_ROLE  # the one in `allow_roles`
    role_mention = f"<@&{BOT_ROLE}>"  # the bot's managed role, which the picker offers beside it

    def __init__(self, *, content_intent=True, members_intent=False):
        super().__init__()
        self.content_intent, self.members_intent = content_intent, members_intent
        self.env = {"DISCORD_TOKEN": TOKEN}
        self.interactions_url = None  # as the portal reports it
        self.heartbeat_interval = 41.25  # seconds, for the sockets that open from now on
        self.calls = []  # each REST request, by the name that `fail_next` takes
        self.emoji = []  # the shortcodes in the bot's text that Discord's apps show as emoji
        self.ephemeral_posts = []  # the ephemeral replies as Posts, to click their buttons
        self.gateway = Gateway(self)
        self.guild = Guild(self.all_posts, self.gateway.dispatch)
        self._messages = Messages(self)
        self.interactions = Interactions(self, self._messages)
        self.api = RestApi(self, self._messages, self.interactions)
        self.files = Files(self, self.api.faults)
        self._writing = Writing(self.guild, self.files)
        self.channel = self.add_channel()
        self.alice = self.add_user("Alice")
        self.bob = self.add_user("Bob")
        self.mallory = self.add_user("Mallory", allowed=False)
        self.guest = self.guild.add_user(User(self.guild.new_id(), "Gus", [GUEST_ROLE]))
        self.outsider = self.add_user("Olga", allowed=False)
        self.alerts_app = self._writing.webhook
        self.other_app = self.add_user("Alertmanager", allowed=False, bot=True)

    async def __aenter__(self):
        app = web.Application(client_max_size=64 << 20)
        self.api.add_to(app.router)
        app.router.add_get("/gateway", self.gateway.serve)
        app.router.add_get("/files/{id}", self.files.serve)
        app.on_shutdown.append(lambda _: self.gateway.drop())
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.address = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.api_url = f"http://{self.address}/api/v10"
        self.gateway_url = f"ws://{self.address}/gateway"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def settings(self):
        return (
            f'[discord]\napi_url = "{self.api_url}"\ngateway_url = "{self.gateway_url}"\n'
            f'allow_roles = ["{self.role}"]\n'
        )

    @property
    def is_connected(self):
        """Whether a bot can be sent events. A silent socket does not count."""
        return self.gateway.live and self.interactions.synced

    async def connected(self):
        await self.until(lambda: self.is_connected)

    def go_silent(self):
        """The sockets that are open stay so, and carry nothing either way."""
        self.gateway.go_silent()

    async def drop_connections(self, *, resumable=True):
        """Close every socket. Events wait for a RESUME, or are lost if there can be none."""
        await self.gateway.drop(resumable=resumable)

    def fail_next(self, call, status, *, retry_after=1, times=1):
        """`call` may also be "gateway", or any name in the table of routes, such as "history"."""
        self.api.faults[call] += [(status, retry_after)] * times

    @property
    def has_faults_left(self):
        return any(self.api.faults.values())

    def forget_rate_limits(self):
        self.api.message_buckets.clear()

    def lose_next_reply(self, call, times=1):
        """The call takes effect, and then its connection is cut."""
        self.api.losses[call] += [None] * times

    def spoil_next_reply(self, call, status):
        """The call takes effect, and then a proxy answers with this status."""
        self.api.losses[call].append(status)

    def refuse_downloads(self):
        self.files.refusing = True

    def forget_nonces(self):
        """Forget the nonces of earlier posts, as Discord does after a few minutes."""
        self._messages.nonces.clear()

    def add_user(self, name, allowed=True, bot=False):
        user = User(self.guild.new_id(), name, [self.role] if allowed else [], bot)
        return self.guild.add_user(user)

    def add_channel(self, *, bot_can_post=True, deny=(), **more):
        """`deny` names permissions that the bot lacks there, such as "add_reactions"."""
        denied = frozenset(deny).union(() if bot_can_post else POSTING)
        name = f"channel-{len(self.guild.channels) + 1}"
        return self.guild.add_channel(Channel(self.guild.new_id(), name, denied, **more))

    def add_forum(self, require_tag=False, **more):
        """Add a forum with the tags "bug" and "idea", and return its id."""
        tags = {name: self.guild.new_id() for name in ("bug", "idea")}
        forum = Channel(self.guild.new_id(), "forum", frozenset(), True, tags, require_tag, **more)
        return self.guild.add_channel(forum)

    def threads(self):
        return list(self.guild.threads)

    def thread(self, thread):
        """Return a thread's record: name, parent, private, tags (as ids), members and archived."""
        return self.guild.threads[thread]

    def title(self, thread):
        return self.thread(thread).name

    def thinking(self):
        """The users who still see "forkbot is thinking…" under a command."""
        return [each.user for each in self.interactions.by_token.values() if each.thinking]

    def replies_to(self, user):
        """Return what the bot said to one user: ephemeral replies, then replies to messages."""
        replies = [p for p in self.all_posts if p.author == BOT and p.reply_to]
        ephemeral = [text for listener, text in self.ephemeral_replies if listener == user]
        return ephemeral + [p.text for p in replies if p.reply_to.author == user]

    def mention(self, user):
        return f"<@{wire_id(user)}>"

    async def say(
        self, user, text, *, channel=None, thread=None, mention=False, reply_to=None, **more
    ):
        """A reply pings its target unless `ping=False`. `files` maps names to bytes."""
        holder = thread or channel or (reply_to.holder if reply_to else self.channel)
        assert not reply_to or reply_to.holder == holder, "A reply stays in its target's channel."
        return self._writing.message(user, holder, text, mention, reply_to=reply_to, **more)

    async def alert(self, title, fields, *, channel=None, thread=None, mention=False):
        """A webhook posts an embed."""
        return self._writing.alert(thread or channel or self.channel, title, fields, mention)

    async def other_app_says(self, text, *, channel=None, files=None):
        return await self.say(self.other_app, text, channel=channel, files=files)

    async def forum_alert(self, forum, title, fields):
        """A webhook opens a post in a forum. Return its first message."""
        thread = self.guild.open_thread(self.alerts_app, self.guild.channels[forum], title)
        return self._writing.alert(thread.id, title, fields, False, message_id=thread.id)

    async def forum_post(self, user, forum, text, *, title="A question", tags=(), mention=False):
        """Return the first message, whose id is the thread's too. `tags` are names."""
        channel = self.guild.channels[forum]
        assert channel.forum and (tags or not channel.require_tag)
        thread = self.guild.open_thread(user, channel, title, tags=[channel.tags[t] for t in tags])
        return self._writing.message(user, thread.id, text, mention, message_id=thread.id)

    async def start_thread(self, user, channel=None, private=False, *, under=None, members=()):
        """Return a new thread's id. The bot sees a private one once it is added or mentioned."""
        parent = self.guild.channels[under.channel if under else channel or self.channel]
        thread = self.guild.open_thread(user, parent, "A chat", under=under, private=private)
        for member in members:
            self.guild.join(thread, member)
        return thread.id

    async def open_thread(self, post):
        return await self.start_thread(self.alice, under=post)

    async def private_thread(self, user):
        return await self.start_thread(user, private=True, members=[BOT])

    async def system_message(self, user, thread, text, *, kind=4):
        """Type 4 is a rename, whose text is the new name."""
        return self.guild.publish(user, thread, text, type=kind)

    async def forward(self, user, post, thread):
        return self._writing.forward(user, thread, post)

    async def archive(self, thread, *, locked=False):
        self.thread(thread).locked = locked
        self.guild.set_archived(self.thread(thread), True)

    async def remove_thread(self, thread):
        self.guild.delete_thread(thread)

    async def edit(self, post, text, *, mention=False):
        event = self._writing.edit(post, text, mention)
        return partial(self.gateway.dispatch, "MESSAGE_UPDATE", event)

    async def delete(self, post):
        self.guild.delete(post)

    async def purge(self, *posts):
        """A moderator's bot removes several posts of one channel or thread in one call."""
        for post in posts:
            post.deleted = True
        where = {"channel_id": posts[0].holder, "guild_id": GUILD}
        self.gateway.dispatch("MESSAGE_DELETE_BULK", where | {"ids": [post.id for post in posts]})

    async def unfurl(self, post):
        post.extra["embeds"] = [{"type": "link", "url": "https://example.com/", "title": "Example"}]
        self.guild.announce(post, "MESSAGE_UPDATE")

    async def redeliver(self, post):
        self.guild.announce(post)

    async def slash(self, user, text, *, channel=None, thread=None):
        await self.interactions.slash(user, thread or channel or self.channel, text)

    async def try_slash(self, user, text, **where):
        return await self.interactions.attempt(partial(self.slash, user, text, **where))

    async def try_click(self, user, post, label):
        return await self.interactions.attempt(partial(self.click, user, post, label))

    async def click(self, user, post, label):
        assert label in post.buttons, f"No {label!r} button among {post.buttons}."
        data = {"component_type": 2, "custom_id": read_buttons(post.rows)[label]}
        await self.interactions.send(CLICK, user, post.holder, data, post)

    async def menu(self, user, post):
        resolved = {"messages": {post.id: self.guild.describe(post)}}
        await self.interactions.run_command(
            user, post.holder, "Fork from here", target_id=post.id, resolved=resolved
        )
