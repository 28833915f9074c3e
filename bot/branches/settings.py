"""The settings that branches follow: `[limits]`, `[repos.NAME]`, and which models may be picked."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pydantic import Field, PrivateAttr, field_validator, model_validator

from bot.agent.harness import MAX_TURNS
from bot.coding.changed_tests import matcher
from bot.coding.setup_proposals import COMMAND_KEYS, CommandKey, SetupProposal
from bot.problem import Problem
from bot.providers.catalog import Catalog, Model
from bot.providers.thinking import ThinkingLevel
from bot.settings import Table, VariableName, quoted
from bot.workspace.api import SandboxConfig, SetupCommand
from bot.workspace.settings import AllowedHosts, ImageName, PodResources

_MOST_OTHER_REPOS = 8
_FOLDER_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)
_NEED_FORGE_CHANNEL = {"forge_label", "review_new_pulls", "forge_runs_per_day"}


class Limits(Table):
    """The `[limits]` table."""

    idle_sandbox_minutes: float = Field(30, gt=0)
    """How long a sandbox, and any server in it, outlives its last use."""
    idle_workspace_hours: float = Field(24, gt=0)
    """How long a branch's folders stay on disk. They come back from a checkpoint."""
    checkpoint_mb: float = Field(2048, gt=0, allow_inf_nan=False)
    """How much one checkpoint may add before ignored paths are left out."""
    racers: int = Field(4, ge=2, le=12)  # two buttons each, and a post has room for 25
    attachment_mb: float = Field(25, gt=0)
    run_dollars: float = Field(10, gt=0)
    """Like the daily limits, it is checked before each request, so the last request may pass it."""
    run_turns: int = Field(MAX_TURNS, ge=1)
    person_daily_dollars: float = Field(50, gt=0)
    daily_dollars: float | None = Field(None, gt=0)
    """The limit for all people together."""
    prompt_kb: float = Field(256, gt=0)
    waiting_messages: int = Field(50, ge=1)
    """How many messages may wait in one thread."""
    runs_at_once: int = Field(50, ge=1)
    idle_sandboxes: int = Field(100, ge=0)
    """How many sandboxes may outlive their runs. Past that, those unused for longest stop first."""
    schedule_time_zone: str = "UTC"
    """The zone of a schedule that names none."""
    backfill_hours: float = Field(24, ge=0, le=10_000_000)
    """How old a message may be that is fetched after an outage."""


class RepoSettings(Table):
    """A `[repos.NAME]` table."""

    url: str = Field(min_length=1)
    """Any address or path that git can clone."""
    check: str | None = None
    """The command that tells whether a change is good. The model is told of it."""
    auto_check: bool = True
    """Whether forkbot runs the check after each answer that changed files, and after each push."""
    check_minutes: float = Field(15, gt=0, le=24 * 60)
    test_files: tuple[str, ...] = ()
    """Patterns, as in a `.gitignore`, in place of the usual conventions for test files."""
    channels: tuple[str, ...] = ()
    """If set, the repository is usable only in these channels, and is their default."""
    setup: str | None = None
    """Installs what the work needs. It runs once, and each thread starts from a copy."""
    start: str | None = None
    """Brings up services, each time that a sandbox starts."""
    allow_hosts: AllowedHosts = ()
    env: tuple[VariableName, ...] = ()
    """The names of the operator's variables that every sandbox gets."""
    setup_env: tuple[VariableName, ...] = ()
    """The names of further variables, which only the `setup` of the default branch gets."""
    submodules: tuple[str, ...] = ()
    """The addresses of private submodules, to be fetched with the credentials of forkbot's user."""
    push_url: str | None = None
    """A fork that takes the bot's branches in place of `url`."""
    related: tuple[str, ...] = ()
    """The names of other repositories, which this one's threads can read."""
    image: ImageName | None = None
    resources: PodResources | None = None
    """These two replace those of `[kubernetes]` for this repository's pods."""
    forge_channel: str | None = None
    """Where mentions and labels on the forge open threads. Without it, they start nothing."""
    forge_label: str = Field("forkbot", min_length=1)
    review_new_pulls: bool = False
    forge_runs_per_day: int = Field(50, ge=1, le=1000)
    """How many runs the forge may start in one day, by UTC."""

    _adopted_setup: SetupProposal | None = PrivateAttr(None)
    """The proposal that `setup` is from, if the operator did not write it."""

    @property
    def commands(self) -> dict[CommandKey, str]:
        """The commands that are set. An empty one counts, and so keeps an adopted one out."""
        return {key: text for key in COMMAND_KEYS if (text := getattr(self, key)) is not None}

    def is_usable_in(self, channel: str, *, shared: bool) -> bool:
        """Return whether the repository may be used in a channel.

        One that lists no channels may be used in any that is not shared with another organisation.
        """
        return channel in self.channels or not (self.channels or shared)

    def with_adopted(self, proposal: SetupProposal) -> "RepoSettings":
        """Return these settings with a proposal's commands in place of those that are not set."""
        unset: dict[str, str] = {
            k: text for k, text in proposal.commands.items() if k not in self.commands
        }
        repo = self.model_copy(update=unset)
        if self.setup is None:
            repo._adopted_setup = proposal
        return repo

    def sandbox_config(
        self, name: str, variables: Mapping[str, str], *, is_withdrawn: bool = False
    ) -> SandboxConfig:
        """Return what this repository's sandboxes get.

        `name` is the table's name, and `variables` are the operator's environment variables.
        `is_withdrawn` says that an adopted `setup` is no longer the one for new sessions.
        """

        def values_of(names: Iterable[str]) -> dict[str, str]:
            return {key: variables[key] for key in names if key in variables}

        setup = None
        if self.setup and (adopted := self._adopted_setup):  # it never gets `setup_env`
            hosts = None if adopted.is_suggested else adopted.hosts
            setup = SetupCommand(
                self.setup, name=name, is_adopted=True, hosts=hosts, is_withdrawn=is_withdrawn
            )
        elif self.setup:
            setup = SetupCommand(self.setup, values_of(self.setup_env), name)
        return SandboxConfig(
            env=values_of(self.env),
            setup=setup,
            submodules=self.submodules,
            start=self.start,
            allow_hosts=self.allow_hosts,
            repo=name,
        )

    @field_validator("test_files")
    @classmethod
    def _require_patterns(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for each in patterns:
            try:
                matcher([each])
            except ValueError:
                raise ValueError(f"{quoted(each)} is no pattern, such as `tests/`") from None
        return patterns

    @field_validator("channels")
    @classmethod
    def _require_channel_ids(cls, ids: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(_checked_channel_id, ids))

    @field_validator("forge_channel")
    @classmethod
    def _require_forge_channel_id(cls, channel: str) -> str:
        return _checked_channel_id(channel, "[CG][A-Z0-9]+|[0-9]+")  # and no direct message's

    @model_validator(mode="after")
    def _require_usable_forge_channel(self) -> "RepoSettings":
        if self.forge_channel is None:
            if idle := sorted(self.model_fields_set & _NEED_FORGE_CHANNEL):
                raise ValueError(f"`{idle[0]}` needs a `forge_channel`, in which its threads open")
        elif not self.is_usable_in(self.forge_channel, shared=False):
            raise ValueError("`forge_channel` must be one of the repository's `channels`")
        return self


def _checked_channel_id(text: str, pattern: str = "[A-Z0-9]+") -> str:
    if not re.fullmatch(pattern, text):
        raise ValueError(
            f"{quoted(text)} is not a channel's id, such as C0123456789 or "
            "123456789012345678. The id is the last part of the channel's link."
        )
    return text


def with_forge_channel_on(platform: str, repos: Mapping[str, RepoSettings]) -> list[str]:
    """Return the repositories whose `forge_channel` is on a platform. Discord's ids are numbers."""
    return [
        name
        for name, repo in repos.items()
        if (channel := repo.forge_channel)
        and platform == ("discord" if channel.isdecimal() else "slack")
    ]


def why_not_readable(names: Sequence[str], own: str | None = None) -> str | None:
    """Return why a thread on `own` cannot have these repositories under /repos, if it cannot."""
    if len(names) > _MOST_OTHER_REPOS:
        return f"{len(names)} other repositories are named, and the limit is {_MOST_OTHER_REPOS}"
    for at, name in enumerate(names):
        if name == own:
            return f"{quoted(name)} is the repository to work in, so it cannot be another one too"
        if name in names[:at]:
            return f"{quoted(name)} is named twice"
        if not _FOLDER_NAME.fullmatch(name):
            return (
                f"{quoted(name)} cannot be a folder under /repos, so it needs a name of up to 64 "
                "letters, digits, `_`, `-` and `.` that starts with neither `-` nor `.`"
            )
    return None


def require_valid_related(repos: Mapping[str, RepoSettings]) -> Mapping[str, RepoSettings]:
    """Return the `[repos]` table, or raise a `ValueError` for a mistake in a `related` list."""
    for name, repo in repos.items():
        unknown = (f"there is no repository {quoted(n)}" for n in repo.related if n not in repos)
        if why := next(unknown, None) or why_not_readable(repo.related, name):
            raise ValueError(f"in `{name}.related`, {why}")
    return repos


@dataclass(frozen=True)
class AllowedModels:
    """The models that people may pick, and the thinking level that applies unless they pick one."""

    catalog: Catalog
    patterns: tuple[str, ...] = ()
    """Names, or patterns such as `anthropic/*`. With none, any model may be picked."""
    thinking: ThinkingLevel = "default"

    @property
    def default(self) -> str:
        return self.catalog.default

    def find_default(self) -> Model:
        """Return the default model, or raise a `Problem` if it cannot be used."""
        return self.catalog.find(self.default)

    def suggested_names(self) -> list[str]:
        """Return the names to suggest, the default first."""
        return list(dict.fromkeys([self.default, *(self.patterns or self.catalog.suggestions())]))

    def check(self, name: str) -> None:
        """Raise a `Problem` if a model cannot be used. Only its vendor knows whether it exists."""
        self.require_allowed(name)
        self.catalog.find(name)

    def require_allowed(self, name: str) -> None:
        """Raise a `Problem` unless the model is the default, or the operator allows it."""
        is_listed = not self.patterns or any(fnmatchcase(name, each) for each in self.patterns)
        if not (is_listed or name == self.default):
            names = ", ".join(f"`{each}`" for each in self.suggested_names())
            raise Problem(f"The operator does not allow `{name}`. Pick one of these: {names}.")
