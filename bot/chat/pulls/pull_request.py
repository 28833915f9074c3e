"""A thread's pull request on GitHub: which one it is, and opening or updating it."""

from dataclasses import dataclass, replace

from bot.branches.pushing import publish
from bot.branches.pushing.publish import Aim
from bot.branches.pushing.records import Packed
from bot.chat.desk import Desk
from bot.chat.incoming import Person
from bot.chat.pulls.records import Following, Unfollowed
from bot.chat.threads.thread import Thread
from bot.forge.items import Pull
from bot.problem import Problem
from bot.render.github import pull_body, pull_title
from bot.workspace.git.refs import pull_number
from bot.workspace.git.urls import public_url


@dataclass(frozen=True)
class Whereabouts:
    aim: Aim
    is_new: bool = False
    """The branch has no name yet: there has been none, or its pull request is over."""
    packed: Packed | None = None
    """What was last pushed to it."""
    pull: Pull | None = None


class Pulls:
    def __init__(self, desk: Desk, thread: Thread) -> None:
        self._desk = desk
        self._thread = thread
        self._branch = thread.branch
        self._url, push_url = publish.addresses(thread.branch)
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
        pushed = publish.last_pushed(branch)
        pushed = pushed if pushed and pushed.git_branch == packed.git_branch else None
        if not (self._repository and following and following.git_branch == packed.git_branch):
            return Whereabouts(Aim.of(packed), packed=pushed)
        pull = await self._repository.pull(following.number)
        if pull.state == "open":
            return Whereabouts(replace(Aim.of(packed), base=pull.base), packed=pushed, pull=pull)
        merged = pull.commit if pull.state == "merged" else packed.merged
        return Whereabouts(Aim(unnamed, pull.base, merged), is_new=True)

    async def open_or_update(self, packed: Packed, pull: Pull | None, asker: Person) -> Pull:
        """What people changed on GitHub stays as it is, unless a person gives a title here."""
        title = packed.title
        repository, head = self._repository, self._head
        assert repository and head
        if not self._desk.github.has_token:
            raise Problem(
                "forkbot has no `GITHUB_TOKEN`. The operator can set one, or you can open it at "
                f"{head.url}/pull/new/{packed.git_branch}"
            )
        body = self._body(packed, asker)
        if pull is None:
            name = pull_title(title or packed.words.title)
            pull = await repository.open_pull(
                head, packed.git_branch, base=packed.base, title=name, body=body
            )
        elif title or self._is_stale(pull, body):
            pull = await repository.update_pull(
                pull.number,
                title=pull_title(title) if title else None,
                body=body if self._is_stale(pull, body) else None,
            )
        following = Following(
            platform=self._desk.platform.name,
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

    def _body(self, packed: Packed, asker: Person) -> str:
        platform = self._desk.platform
        askers = [*dict.fromkeys([*publish.askers(self._branch), asker.name])]
        link = platform.link(self._thread.place)
        return pull_body(packed.words.description, askers, platform.name.capitalize(), link)

    def _is_stale(self, pull: Pull, body: str) -> bool:
        ours = {each.body for each in self._branch.own(Following).values()}
        return pull.body in ours and pull.body != body

    async def _first_base(self) -> str | None:
        """Work that goes on from a pull request is for that one's branch, if it is ours to name."""
        base, number = self._branch.base, pull_number(self._branch.target.ref or "")
        assert base
        if number is None:
            return base.git_branch
        if self._repository is None:
            return None
        origin = await self._repository.pull(number)
        return origin.head if origin.state == "open" and not origin.from_fork else origin.base
