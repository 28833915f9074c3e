"""Who may use the bot, and on which repositories."""

from collections.abc import Mapping
from dataclasses import dataclass

from bot.branches.branch import Branch
from bot.branches.records import Target
from bot.branches.settings import RepoSettings
from bot.chat.events import ChatEvent, Person
from bot.problem import Problem


@dataclass(frozen=True)
class Access:
    """One platform's lists. Each holds ids of users or of roles."""

    allowed: frozenset[str] = frozenset()
    maintainers: frozenset[str] = frozenset()
    setting: str = ""
    """Where the operator adds someone, for the message that turns them away."""

    def admits(self, person: Person) -> bool:
        return _listed(person, self.allowed) if self.allowed else person.member

    def trusts(self, person: Person) -> bool:
        """Whether they may do what is kept for maintainers. With none set, everyone may."""
        return not self.maintainers or _listed(person, self.maintainers)


def _listed(person: Person, ids: frozenset[str]) -> bool:
    return not ids.isdisjoint({person.id, *person.roles})


def is_usable(repo: RepoSettings, channel: str, *, shared: bool) -> bool:
    return channel in repo.channels or not (repo.channels or shared)


def usable_repos(repos: Mapping[str, RepoSettings], event: ChatEvent) -> list[str]:
    """The repositories that may be worked on where something was said. Never none."""
    channel = event.place.channel
    usable = [name for name, repo in repos.items() if is_usable(repo, channel, shared=event.shared)]
    if usable:
        return usable
    reason = (
        "This channel is shared with another organisation, so I don't work here."
        if event.shared
        else "No repository is set up for this channel."
    )
    raise Problem(f"{reason} The operator can add `{channel}` to a repository's `channels`.")


def default_repo(repos: Mapping[str, RepoSettings], event: ChatEvent) -> str | None:
    """The channel's own repository, or the only one. None if that leaves a choice."""
    usable = usable_repos(repos, event)
    likely = [name for name in usable if repos[name].channels] or usable
    return likely[0] if len(likely) == 1 else None


def pick_repo(
    repos: Mapping[str, RepoSettings], event: ChatEvent, target: Target, named: str | None
) -> tuple[str | None, str | None]:
    """The name that is meant, and the usable repository that has it."""
    # Once a name has been turned down, the default will not do: they meant something else.
    wanted = named or target.repo or (None if target.unsure else default_repo(repos, event))
    usable = usable_repos(repos, event)
    # Phones capitalise. An exact match comes first, for names that differ only in case.
    alike = [name for name in usable if name.lower() == (wanted or "").lower()]
    return wanted, wanted if wanted in usable else next(iter(alike), None)


def require_access(
    access: Access, repos: Mapping[str, RepoSettings], event: ChatEvent, branch: Branch | None
) -> None:
    """Raise a `Problem` unless the event's author may use the bot and the branch's repository."""
    if not access.admits(event.author):
        raise Problem(
            f"You may not use forkbot here. Its operator lists all who may in {access.setting}."
        )
    usable = usable_repos(repos, event)
    if branch and (repo := branch.target.repo) and repo not in usable:
        raise Problem(
            f"`{repo}` may no longer be used in this channel. The operator can add "
            f"`{event.place.channel}` to `repos.{repo}.channels`."
        )
