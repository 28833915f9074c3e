"""A thread's pull request on GitHub: which one it is, and opening or updating it."""

from dataclasses import dataclass, replace

from bot.branches.pushing.destination import Aim, addresses, last_pushed
from bot.branches.pushing.records import Packed, Unfollowed
from bot.branches.pushing.status import starting_pull
from bot.chat.desk import Desk
from bot.chat.incoming import Person
from bot.chat.pulls.authorship import contributors, plain_name
from bot.chat.pulls.proposals import is_unedited
from bot.chat.pulls.records import Following, Proposed
from bot.chat.threads.thread import Thread
from bot.forge.items import Pull
from bot.render.github import description_in, pull_body, pull_title, with_credit
from bot.workspace.git.urls import public_url


@dataclass(frozen=True)
class Whereabouts:
    aim: Aim
    is_new: bool = False
    """The branch has no name yet: there has been none, or its pull request is over."""
    packed: Packed | None = None
    """What was last pushed to it."""
    pull: Pull | None = None


@dataclass(frozen=True)
class Edits:
    """What a push changes in the text of an open pull request. None keeps what is there."""

    title: str | None = None
    description: str | None = None
    notes: tuple[str, ...] = ()
    """Why a confirmed replacement is not made."""


class Pulls:
    def __init__(self, desk: Desk, thread: Thread) -> None:
        self._desk = desk
        self._thread = thread
        self._branch = thread.branch
        self._url, push_url = addresses(thread.branch)
        self.pushed_to = public_url(push_url or self._url)
        self._repository = desk.github.repository(self._url)
        self._head = desk.github.repository(push_url or self._url)

    @property
    def on_github(self) -> bool:
        return bool(self._repository and self._head)

    async def whereabouts(self) -> Whereabouts:
        branch, unnamed = self._branch, f"forkbot/thread-{self._branch.name}"
        packed = branch.own_entries.latest(Packed)
        following = branch.own_entries.latest(Following)
        if packed is None:
            return Whereabouts(Aim(unnamed, await self._first_base()), is_new=True)
        pushed = last_pushed(branch)
        pushed = pushed if pushed and pushed.git_branch == packed.git_branch else None
        if not (self._repository and following and following.git_branch == packed.git_branch):
            return Whereabouts(Aim.of(packed), packed=pushed)
        pull = await self._repository.pull(following.number)
        if pull.state == "open":
            return Whereabouts(replace(Aim.of(packed), base=pull.base), packed=pushed, pull=pull)
        merged = pull.commit if pull.state == "merged" else packed.merged
        return Whereabouts(Aim(unnamed, pull.base, merged), is_new=True)

    def edits(self, packed: Packed, pull: Pull) -> Edits:
        """Return what people asked to change, but for a text that has changed since they saw it."""
        if packed.replacement is None:
            return Edits(title=packed.title)
        proposed, notes = self._branch.own(Proposed)[packed.replacement], []
        title, description, shown = proposed.title, proposed.description, proposed.updates
        assert shown
        if title and self._branch.secrets.mask(pull.title) not in (shown.title, title):
            title = ""
            notes.append("The title has changed since that was proposed, so I kept it.")
        present = description_in(pull.body)
        is_as_shown = present == shown.description and is_unedited(self._branch, pull)
        # After a crash, or at a second click, the replacement may be in place already.
        is_in_place = present == description_in(pull_body(description, [], "", ""))
        if description and not (is_as_shown or is_in_place):
            description = ""
            notes.append("The description has changed since that was proposed, so I kept it.")
        return Edits(title or None, description or None, tuple(notes))

    def manual_form(self, packed: Packed) -> str | None:
        """Return the page where a person can open the pull request, if forkbot has no token."""
        assert self._head
        has_token = self._desk.github.has_token
        return None if has_token else f"{self._head.url}/pull/new/{packed.git_branch}"

    async def open_or_update(
        self, packed: Packed, pull: Pull | None, edits: Edits, asker: Person
    ) -> Pull:
        """Open the pull request, or make the edits to `pull`. Either way, follow it from now on."""
        repository, head = self._repository, self._head
        assert repository and head
        platform = self._desk.platform
        askers = [*dict.fromkeys([*contributors(self._branch).values(), plain_name(asker.name)])]
        credit = askers, platform.name.capitalize(), platform.link(self._thread.place)
        if pull is None:
            title = pull_title(packed.title or packed.words.title)
            body = pull_body(packed.words.description, *credit)
            pull = await repository.open_pull(
                head, packed.git_branch, base=packed.base, title=title, body=body
            )
        else:
            body = self._next_body(pull, edits, credit)
            new_body = body if body not in ("", pull.body) else None
            if edits.title or new_body:
                new_title = pull_title(edits.title) if edits.title else None
                pull = await repository.update_pull(pull.number, title=new_title, body=new_body)
        following = Following(
            platform=platform.name,
            place=self._thread.place,
            repo=self._branch.target.repo or "",
            repository=repository.url,
            url=pull.url,
            number=pull.number,
            git_branch=packed.git_branch,
            asker=asker.id,
            body=body,
        )
        over = [each.pull for each in self._branch.own(Unfollowed).values()]
        closings = sum(key.startswith(following.name) for key in over)
        self._branch.record(following.model_copy(update={"closings": closings}))
        await self._branch.commit()
        return pull

    def _next_body(self, pull: Pull, edits: Edits, credit: tuple[list[str], str, str]) -> str:
        """Return the body that the pull request should have, or "" to leave a person's alone."""
        if edits.description:
            return pull_body(edits.description, *credit)
        for earlier in filter(None, (each.body for each in self._branch.own(Following).values())):
            body = with_credit(earlier, *credit)
            if pull.body in (earlier, body):  # a crash may have cut off the record of `body`
                return body
        return ""

    async def _first_base(self) -> str | None:
        """Work that goes on from a pull request is for that one's branch, if it is ours to name."""
        base, number = self._branch.base, starting_pull(self._branch)
        assert base
        if number is None:
            return base.git_branch
        if self._repository is None:
            return None
        origin = await self._repository.pull(number)
        return origin.head if origin.state == "open" and not origin.from_fork else origin.base
