"""`!pr` and its buttons: from a person's wish to a pushed branch and a pull request."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from bot.branches import publish
from bot.branches.branch import Branch
from bot.branches.describing import write_up
from bot.branches.points import changes_at
from bot.branches.records import Changed, Packed, Pushed
from bot.chat.desk import Desk
from bot.chat.incoming import Act
from bot.chat.limits import Urgency
from bot.chat.pulls import Pulls, Standing
from bot.chat.records import Proposed
from bot.chat.thread import Thread
from bot.coding.describing import WriteUp
from bot.problem import Problem, explain
from bot.render.page import Button, Page
from bot.render.phrases import naming
from bot.sessions.entries import new_id
from bot.sessions.tree import latest

_AGAIN = "`!pr` tries again."


@dataclass
class _Bulletin:
    """One post that says what is going on, and then how it ended."""

    shown: list[Page]
    stage: Urgency = field(default=Urgency.PROGRESS)

    def pages(self) -> list[Page]:
        return self.shown


@dataclass(frozen=True)
class Publication:
    desk: Desk
    thread: Thread
    act: Act
    title: str | None = None

    def start(self, step: Callable[[], Awaitable[list[Page]]]) -> None:
        """One of the two steps below, without holding up the thread's messages."""
        if self.thread.publishing:
            raise Problem("I am already pushing this thread's work.")
        self.thread.publishing = True
        self.desk.later(self.act, partial(self.carry_out, step))

    async def carry_out(self, step: Callable[[], Awaitable[list[Page]]]) -> None:
        thread, act, mask = self.thread, self.act, self.desk.services.secrets.mask
        thread.publishing, thread.stage.watcher = True, act
        bulletin = _Bulletin(self._pages(f"⏳ Pushing for {act.author.name}…"))
        try:
            with thread.stage.showing(bulletin, new_id(), act, in_line=True, on_end=lambda: None):
                try:
                    async with thread.branch.busy:
                        bulletin.shown = await step()
                except Exception as error:
                    bulletin.shown = self._pages(f"⚠️ I did not push. {mask(explain(error))}")
                bulletin.stage = Urgency.FINAL
        finally:
            thread.publishing = False

    async def publish(self) -> list[Page]:
        branch, pulls = self.thread.branch, Pulls(self.desk, self.thread)
        standing = await pulls.standing()
        name = standing.git_branch or publish.new_git_branch("")
        preview = await publish.preview(branch, name, standing.base)
        if preview.published and (packed := latest(branch.own_entries, Packed)):
            return await self._announce(pulls, standing, packed, pushed=False)

        words = _words_at_hand(branch) or await write_up(
            branch, self.act.author.id, preview.summary
        )
        if self.title:
            commit = words.commit if standing.git_branch else self.title
            words = words.model_copy(update={"title": self.title, "commit": commit})
        name = standing.git_branch or publish.new_git_branch(words.title)
        entry = await publish.pack(branch, name, preview.base, words)
        packed = branch.own(Packed)[entry]
        if packed.ci_files:
            question = (
                f"Nothing is pushed yet. This changes CI configuration: {naming(packed.ci_files)}. "
                "Once pushed, it runs with the repository's secrets. `!diff` shows the change."
            )
            return self._pages(question, Button("Push it", f"push:{entry}"))
        await publish.push(branch, entry)
        return await self._announce(pulls, standing, packed, pushed=True)

    async def confirm(self, entry: str) -> list[Page]:
        """Pushes the very commit whose files were named, whatever has changed since."""
        branch, pulls = self.thread.branch, Pulls(self.desk, self.thread)
        packed, standing = branch.own(Packed)[entry], await pulls.standing()
        if standing.git_branch != packed.git_branch:
            raise Problem("Its pull request is over. `!pr` opens another.")
        await publish.push(branch, entry)
        return await self._announce(pulls, standing, packed, pushed=True)

    async def _announce(
        self, pulls: Pulls, standing: Standing, packed: Packed, *, pushed: bool
    ) -> list[Page]:
        who, name = self.act.author.name, f"`{packed.git_branch}`"
        done = f"{who} pushed {name} to" if pushed else f"Nothing is new. {name} is on"
        done += f" `{pulls.pushed_to}`."
        if not pulls.on_github:
            return self._pages(done)
        try:
            pull = await pulls.open_or_update(packed, standing.pull, self.act.author, self.title)
        except Exception as error:
            lack = "its pull request was not updated" if standing.pull else "it has no pull request"
            cause = self.desk.services.secrets.mask(explain(error))
            return self._pages(f"⚠️ {done} But {lack}. {cause}\n{_AGAIN}")
        what = f"pull request #{pull.number}, “{pull.title}”: {pull.url}"
        if standing.pull is None:
            return self._pages(f"{who} opened {'draft ' * pull.draft}{what}")
        changed = pushed or self.title
        return self._pages(f"{who} updated {what}" if changed else f"Nothing is new for {what}")

    def _pages(self, text: str, *buttons: Button) -> list[Page]:
        return self.desk.outbox.pages(text, *buttons)


def is_as_at(branch: Branch, answer: str) -> bool:
    """Whether the source files are as they were at an answer."""
    then, now = changes_at(branch, answer), latest(branch.path, Changed)
    # The latest answer's own files may still be on their way to the disk.
    return next(reversed(branch.answers), None) == answer or bool(
        then and now and then.tree == now.tree
    )


def require_unpushed(branch: Branch, entry: str) -> None:
    if Pushed(packed=entry) in branch.own(Pushed).values():
        raise Problem("That is already pushed.")
    if next(reversed(branch.own(Packed)), None) != entry:
        raise Problem("A later `!pr` has taken the place of that one.")


def _words_at_hand(branch: Branch) -> WriteUp | None:
    """Those of an earlier try, or the agent's own, if the work has not gone on since."""
    packed = latest(branch.own_entries, Packed)
    if packed and packed.answer == branch.latest_number:
        return packed.words
    proposed = latest(branch.path, Proposed)
    if proposed and proposed.title and proposed.description:
        answer = branch.answer_to(proposed.run)
        if answer and is_as_at(branch, answer):
            title = proposed.title
            return WriteUp(title=title, commit=title, description=proposed.description)
    return None
