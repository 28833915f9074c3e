"""What the Slack and Discord stand-ins share, so that one scenario can drive either."""

import asyncio
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

BOT = "bot"


@dataclass(eq=False)
class Post:
    """A message as the platform holds it."""

    id: str
    channel: str  # the channel, also for a post inside one of its threads
    thread: str | None  # None at the top level; a thread made from a post has that post's id
    author: str  # a user's id, or BOT
    text: str  # all the markup that a reader is shown, in the platform's own dialect
    buttons: list[str] = field(default_factory=list)  # labels
    versions: list[str] = field(default_factory=list)  # the text as posted, then after each edit
    reactions: list[str] = field(default_factory=list)
    deleted: bool = False
    files: dict[str, bytes] = field(default_factory=dict, repr=False)  # by name


class ChatStandin(ABC):
    """A strict chat service on loopback. Use it as an async context manager.

    It starts with one channel that the bot is in, two people who may use the bot
    (`alice`, `bob`) and one who may not (`mallory`).
    """

    name: str
    channel: str
    alice: str
    bob: str
    mallory: str
    other_app: str
    guest: str  # on Slack a guest, on Discord someone with a role that is not listed
    outsider: str  # from another organisation, or with no role at all
    alerts_app: str  # the id of the app that posts each `alert`, as a watch lists it
    env: dict[str, str]  # the tokens that the service accepts, under forkbot's variable names

    def __init__(self):
        self.all_posts: list[Post] = []
        self.ephemeral_replies: list[tuple[str, str]] = []  # (user, text) shown to that user alone
        self.pings: list[str] = []  # whom the bot's posts and edits mention live: id or "everyone"
        self.unfurls: list[str] = []  # addresses that the service would fetch for a preview
        self.refused: list[str] = []  # each request turned down, and why; faults asked for aside

    def posts(self, thread):
        """The bot's surviving posts inside a thread, oldest first."""
        return [
            p for p in self.all_posts if (p.thread, p.author, p.deleted) == (thread, BOT, False)
        ]

    async def until(self, probe, timeout=30):
        """Wait for `probe()` to give something true, and return that."""
        deadline = time.monotonic() + timeout
        while not (found := probe()):
            assert time.monotonic() < deadline, f"Timed out.\n{self.describe()}"
            await asyncio.sleep(0.02)
        return found

    def describe(self):
        lines = [
            f"[{p.thread}] {p.author}: {p.text[:400]!r} {[*p.buttons, *p.files]}"
            for p in self.all_posts
        ]
        return "\n".join(
            [*lines, f"ephemeral replies: {self.ephemeral_replies}", f"refused: {self.refused}"]
        )

    @abstractmethod
    def settings(self):
        """The platform's table for forkbot.toml. It ends inside the table, so keys can be added."""

    @abstractmethod
    async def connected(self):
        """Wait until a bot is connected now and can be sent events."""

    @abstractmethod
    def add_channel(self, *, bot_can_post=True):
        """Make another channel and return its id."""

    @abstractmethod
    def threads(self):
        """The ids of all threads, oldest first."""

    @abstractmethod
    def mention(self, user):
        """The markup with which a person's message mentions a user."""

    @abstractmethod
    async def say(
        self, user, text, *, channel=None, thread=None, mention=False, reply_to=None, files=None
    ):
        """Send what a person typed, and return its Post.

        `mention` puts a mention of the bot first. `reply_to` is a Post that the message points at,
        in the platform's own way: a reply on Discord, a leading permalink on Slack.
        """

    async def edit(self, post, text, *, mention=False):
        """Its author changes a message. Returns a function that sends the events once more."""
        raise NotImplementedError

    async def delete(self, post):
        """Remove a post, as its author or a moderator can."""
        raise NotImplementedError

    async def unfurl(self, post):
        """The service adds a preview to a message, and reports that as a change."""
        raise NotImplementedError

    @abstractmethod
    async def alert(self, title, fields, *, channel=None, thread=None, mention=False):
        """Another app posts, with all its content in blocks or an embed. Returns its Post."""

    @abstractmethod
    async def other_app_says(self, text, *, channel=None, files=None):
        """A second app, whose id is `other_app`, posts. Returns its Post.

        On Slack it is a webhook, with its text in an attachment. On Discord it is a bot.
        """

    @abstractmethod
    async def open_thread(self, post):
        """A person starts a thread under a post. Returns its id."""

    @abstractmethod
    def title(self, thread):
        """Return a thread's title, or None where threads have no titles."""

    @abstractmethod
    def refuse_downloads(self):
        """From now on the bot cannot download what people attach."""

    @abstractmethod
    async def redeliver(self, post):
        """Send a person's message to the bot once more, as the service does after a lost ack."""

    @abstractmethod
    async def slash(self, user, text, *, channel=None):
        """Run /forkbot. Fails unless the bot acknowledges it within three seconds."""

    @abstractmethod
    async def click(self, user, post, label):
        """Press a button. Fails unless the bot acknowledges it within three seconds."""

    @abstractmethod
    async def menu(self, user, post):
        """Choose "Fork from here" in a post's menu. The same three seconds apply."""

    @abstractmethod
    def forget_rate_limits(self):
        """Start the rate limits on messages afresh, as if their windows had ended."""

    @property
    @abstractmethod
    def has_faults_left(self):
        """Whether a fault from `fail_next` has yet to meet its request."""

    @abstractmethod
    def fail_next(self, call, status, *, retry_after=1, times=1):
        """Answer the next `times` calls ("post", "edit" or "upload") with this HTTP status."""
