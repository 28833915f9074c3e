"""People, a chat service, a model and the bot between them."""

import pytest

from tests.cluster.cluster import IMAGE
from tests.scenarios.installed import PATIENCE, make_repo
from tests.standins.chat import BOT
from tests.standins.model import Call, Say

SHOP_TABLE = '[repos.shop]\nurl = "shop"\n'

one_platform = pytest.mark.parametrize("team", ["slack"], indirect=True)
"""Runs a scenario on Slack alone, if other scenarios cover all that it needs of a platform."""


def one_machine(reason):
    """Leave a scenario out of `make test-cluster`, because it is about the bot's own machine."""
    return pytest.mark.skipif(bool(IMAGE), reason=reason)


def bash(command):
    return Say(Call("bash", command=command))


class Team:
    """Acts as the people in the chat, and waits for what the bot does in return."""

    def __init__(self, bot, chat, model):
        self.bot, self.chat, self.model = bot, chat, model
        self.repo = make_repo(bot.folder / "shop")

    async def start(self, *, repos=SHOP_TABLE, platform="", **secrets):
        """Configure and start the bot. Each platform gets another model API, to cover both."""
        api = {"slack": "anthropic", "discord": "openai-chat"}[self.chat.name]
        tables = [self.model.settings(api), repos, self.chat.settings(), platform]
        secrets = self.chat.env | self.model.env | secrets
        self.bot.configure("\n".join(['model = "test/test-model"', *tables]), **secrets)
        await self.resume()

    async def start_on(self, github, *, repo="", tables="", platform=""):
        """Start the bot with the repository on GitHub, where only the token can read it."""
        url = github.host("acme/shop", self.repo)
        repos = f'{github.settings()}{tables}\n[repos.shop]\nurl = "{url}"\n{repo}'
        await self.start(repos=repos, platform=platform, **github.env)

    def watch_table(self, prompt="Find the cause and fix it.", more="", *, channel=None, app=None):
        """Return a `[[watch]]` for the posts of `chat.alert`. `more` holds further keys."""
        channel, app = channel or self.chat.channel, app or self.chat.alerts_app
        return f'[[watch]]\nchannel = "{channel}"\nfrom = ["{app}"]\nprompt = "{prompt}"\n{more}\n'

    async def resume(self):
        """Start the bot with the settings that it has, and wait until it is connected."""
        before = self.bot.log.count("Connected to")
        self.chat.forget_rate_limits()  # a new process cannot know what the last one has spent
        await self.bot.serve()
        await self.until(lambda: self.bot.log.count("Connected to") > before)
        await self.chat.connected()

    async def restart(self):
        await self.bot.shut_down()
        assert self.bot.server.returncode == 0
        await self.resume()

    async def jobs_done(self):
        """Wait until no job is unfinished. A message that is still on its way has no job yet."""
        await self.until(lambda: not self.bot.unfinished_jobs())

    async def crash(self):
        await self.bot.kill()
        await self.until(lambda: not self.chat.is_connected and not self.bot.strays())

    async def cut_power(self, disk, **how):
        """Cut the disk's power. The bot dies first, so that it cannot report a failing disk."""
        if self.bot.server.returncode is None:
            self.bot.server.kill()
        disk.cut_power(**how)
        await self.bot.server.wait()
        await self.until(lambda: not self.chat.is_connected)
        disk.mount_again()

    async def until(self, probe):
        try:
            return await self.chat.until(probe, timeout=PATIENCE)
        except AssertionError as error:
            pods = self.bot.cluster.describe() if self.bot.cluster else ""
            raise AssertionError(f"{error}\nlog:\n{self.bot.log}{pods}") from None

    async def ask(self, text, *, user=None, channel=None):
        """Mention the bot at the top level, and return the thread that it opens."""
        said = await self.chat.say(user or self.chat.alice, text, channel=channel, mention=True)
        await self.until(lambda: self.chat.posts(said.id))
        return said.id

    async def reply(self, thread, text, *, user=None, **how):
        return await self.chat.say(user or self.chat.alice, text, thread=thread, **how)

    async def answered(self, *prompts):
        """Return a new thread with a finished answer to each prompt."""
        thread = await self.ask(prompts[0])
        await self.answer(thread, 1)
        for number, prompt in enumerate(prompts[1:], 2):
            await self.reply(thread, prompt)
            await self.answer(thread, number)
        return thread

    async def look(self, thread, number, command, user=None):
        """Have the model run a command for answer `number`, and return the command's output."""
        self.model.script(bash(command))
        await self.reply(thread, "have a look", user=user)
        await self.answer(thread, number)
        return self.model.requests[-1].results[-1]

    async def post(self, thread, words):
        """Wait for a post with these words, and return it. The bot may still be editing it."""
        return await self.until(
            lambda: next((post for post in self.chat.posts(thread) if words in post.text), None)
        )

    async def post_with_button(self, thread, label, *known):
        """Wait for a post with this button, other than the `known` ones, and return it."""

        def found():
            return [p for p in self.chat.posts(thread) if label in p.buttons and p not in known]

        return (await self.until(found))[0]

    async def result(self, thread, text, **how):
        """Send a command, and return the post that it ends in."""
        await self.until(lambda: not self._unfinished_jobs_in(thread))  # they may still post
        known = self.chat.posts(thread)
        await self.reply(thread, text, **how)

        def ended():
            new = [p for p in self.chat.posts(thread) if p not in known]
            return new and "⏳" not in new[-1].text and "Stop" not in new[-1].buttons and new[-1]

        return await self.until(ended)

    async def answer(self, thread, number):
        """Wait until an answer's job is done, and return the post with its footer.

        The footer shows sooner. The checkpoint, the size of the change, some buttons and notes,
        and the deletion of a replaced post all come after it.
        """
        footer = f"answer {number} ·"
        await self.post(thread, footer)
        await self.until(lambda: not self._is_finishing(thread, number))
        return await self.post(thread, footer)

    async def new_thread(self, *known):
        return await self.until(lambda: next((t for t in self.chat.threads() if t not in known), 0))

    async def fork_thread(self, *known, words="Fork of"):
        """Return a new fork's thread and first post. Slack lists no thread without a reply."""

        def root():
            roots = (post for post in self.chat.all_posts if words in post.text)
            return next((p for p in roots if (p.thread or p.id) not in known), None)

        first = await self.until(root)
        thread = first.thread or first.id
        if self.chat.name == "discord":
            await self.until(lambda: thread in self.chat.threads())
        return thread, first

    def ephemeral_replies(self, user):
        """Return what was said to one person alone, as far as the platform can do that."""
        if self.chat.name == "discord":
            return self.chat.replies_to(user)
        return [text for listener, text in self.chat.ephemeral_replies if listener == user]

    async def ephemeral_reply(self, user, words):
        return await self.until(
            lambda: next((t for t in self.ephemeral_replies(user) if words in t), None)
        )

    async def received(self, post):
        """Wait for the reaction which shows that the bot has stored a message."""
        await self.until(lambda: post.reactions)

    def still_working(self):
        """Return the text of each post that still has a Stop button."""
        posts = (p for p in self.chat.all_posts if p.author == BOT and not p.deleted)
        return [post.text for post in posts if "Stop" in post.buttons]

    def _branches_of(self, thread):
        bound = self.bot.recorded("thread")
        return {entry["branch"] for entry in bound if entry["data"]["place"]["thread"] == thread}

    def _unfinished_jobs_in(self, thread):
        branches = self._branches_of(thread)
        return {
            name: e for name, e in self.bot.unfinished_jobs().items() if e["branch"] in branches
        }

    def _is_finishing(self, thread, number):
        """Return whether the job that posts an answer is unfinished."""
        if not (jobs := self._unfinished_jobs_in(thread)):
            return False
        answers = [e for e in self.bot.recorded("answer") if e["data"]["number"] == number]
        runs = {entry["data"]["run"] for entry in answers}
        starts = (entry["data"] for entry in self.bot.recorded("begun"))
        if any(start["run"] in runs and start["name"] in jobs for start in starts):
            return True
        specs = (entry["data"]["job"] for entry in jobs.values())
        adopted_or_raced = {spec["answer"] for spec in specs if spec["type"] == "showing"}
        return any(entry["id"] in adopted_or_raced for entry in answers)
