"""Finds and reads forkbot.toml, and the `.env` beside it.

What git says of the operator's own checkout.

Which of the settings that lie in a checkout count.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs
from pydantic import Field

from adapters.cli.logs import LogSettings
from adapters.cli.settings_files import (
    Keys,
    Mistake,
    mending,
    misnamed,
    read_table,
    read_variables,
)
from adapters.discord.settings import DiscordSettings
from adapters.slack.settings import SlackSettings
from bot.branches.settings import Limits, RepoSettings
from bot.coding.project_context import KnowledgeSettings, OperatorFiles
from bot.forge.github.settings import GitHubSettings
from bot.problem import Problem
from bot.providers.auth import CodexLogin
from bot.providers.settings import ModelSettings, ProviderSettings
from bot.providers.thinking import ThinkingLevel
from bot.secrets import IssuedTokens
from bot.settings import Table, quoted_variable
from bot.workspace.git.remote import Login, is_local
from bot.workspace.settings import SandboxSettings

# pathlib raises for `~typo`, and in a folder that is closed to this user, as after `sudo -u`.
# ruff: noqa: PTH110, PTH111, PTH112


FILE_NAME = "forkbot.toml"


class MonitorSettings(Table):
    port: int | None = Field(default=None, ge=1, le=65535, strict=True)
    host: str = Field(default="127.0.0.1", min_length=1)  # an empty one would be every address


class Settings(Table):
    data_dir: str | None = None
    model: str | None = None
    thinking: ThinkingLevel = "default"
    allow_models: tuple[str, ...] = ()
    providers: Mapping[str, ProviderSettings] = {}
    models: Mapping[str, ModelSettings] = {}
    repos: Mapping[str, RepoSettings] = {}
    limits: Limits = Limits()
    sandbox: SandboxSettings = SandboxSettings()
    knowledge: KnowledgeSettings = KnowledgeSettings()
    github: GitHubSettings = GitHubSettings()
    slack: SlackSettings = SlackSettings()
    discord: DiscordSettings = DiscordSettings()
    log: LogSettings = LogSettings()
    monitor: MonitorSettings = MonitorSettings()


@dataclass(frozen=True)
class Config:
    """The settings, with their paths resolved, and the variables that hold the secrets."""

    settings: Settings
    file: Path
    """Where the settings are, or would be."""
    data_dir: Path
    repos: Mapping[str, RepoSettings]
    variables: Mapping[str, str]
    is_explicit: bool
    """Whether the operator gave the file, rather than forkbot finding it."""
    ignored_env_notice: str | None = None
    """What was found and is not used, and why."""
    issued_tokens: IssuedTokens = field(default_factory=IssuedTokens, compare=False)
    """The tokens that providers obtain later. Every mask that is made from this shares them."""

    @property
    def env_file(self) -> Path:
        return self.file.with_name(".env")

    @property
    def secret_files(self) -> tuple[Path, ...]:
        """No sandbox may see these."""
        return self.file, self.env_file, CodexLogin.locate(self.variables).file

    @property
    def logins(self) -> list[Login]:
        token = self.variables.get("GITHUB_TOKEN")
        return [Login(self.settings.github.url, "x-access-token", token)] if token else []

    @property
    def operator_files(self) -> OperatorFiles:
        """Links stay as they are, since the operator may point them elsewhere before a reload."""
        table, folder = self.settings.knowledge, self.file.parent
        return OperatorFiles(
            instructions_file=_placed(table.instructions, folder) if table.instructions else None,
            skills_folder=_placed(table.skills, folder) if table.skills else None,
            hidden=(*self.secret_files, self.data_dir),
        )


def load(
    given: Path | None = None, *, may_be_new: bool = False, search_from: Path | None = None
) -> Config:
    """`search_from` takes the place of the current folder."""
    named = given or os.environ.get("FORKBOT_CONFIG")
    file = _named(named, may_be_new=may_be_new) if named else _usual(search_from or Path.cwd())
    settings = read_table(file, Settings) if os.path.exists(file) else Settings()
    folder = file.parent
    if mistakes := list(_foreign_paths(settings, folder)):
        raise mending(file, mistakes)
    data_dir = platformdirs.user_data_path("forkbot")
    if settings.data_dir:
        data_dir = _resolved(settings.data_dir, folder)
    repos = {name: _with_paths(repo, folder) for name, repo in settings.repos.items()}
    variables = read_variables(folder / ".env")
    for name, repo in repos.items():
        if unset := [each for each in (*repo.env, *repo.setup_env) if each not in variables]:
            raise Problem(
                f"`repos.{name}` asks for {', '.join(map(quoted_variable, unset))}. Set that in "
                f"the environment or in {folder / '.env'}, or take it off the list."
            )
    return Config(settings, file, data_dir, repos, variables, bool(named))


def resolve_repo_url(url: str, folder: Path) -> str:
    """A repository's address as it stands, or its path made absolute."""
    return str(_resolved(url, folder)) if is_local(url) else url


def _with_paths(repo: RepoSettings, folder: Path) -> RepoSettings:
    push_url = resolve_repo_url(repo.push_url, folder) if repo.push_url else None
    submodules = tuple(map(os.path.expanduser, repo.submodules))
    paths = {
        "url": resolve_repo_url(repo.url, folder),
        "push_url": push_url,
        "submodules": submodules,
    }
    return repo.model_copy(update=paths)


def _resolved(path: str, folder: Path) -> Path:
    return _placed(path, folder).resolve()


def _placed(path: str, folder: Path) -> Path:
    return folder / os.path.expanduser(path)


def _named(name: Path | str, *, may_be_new: bool) -> Path:
    file = _placed(str(name), Path()).absolute()
    if os.path.isdir(file):
        raise Problem(f"{file} is a folder. Name the file, such as {file / FILE_NAME}.")
    if not (may_be_new or os.path.exists(file)):
        raise Problem(misnamed(file) or f"There is no settings file at {file}{_closed(file)}.")
    return file


def _usual(folder: Path) -> Path:
    usual = (folder / FILE_NAME, platformdirs.user_config_path("forkbot") / FILE_NAME)
    for file in usual:
        if os.path.exists(file):
            return file
        if remedy := misnamed(file):
            raise Problem(remedy)
    return usual[0]


def _closed(file: Path) -> str:
    is_closed = os.access(file.parent, os.F_OK) and not os.access(file.parent, os.X_OK)
    return f", or forkbot's user (id {os.geteuid()}) may not open its folder" if is_closed else ""


def _foreign_paths(settings: Settings, folder: Path) -> Iterator[Mistake]:
    """Those that are written for Windows or for a shell, and would name something else here."""
    for keys, path in _paths(settings):
        if os.path.lexists(_placed(path, folder)):
            continue
        if re.match(r"[A-Z]:/|[A-Za-z]:[\\\0-\x1f]", path):
            yield Mistake(keys, "is a Windows path. In WSL, write C:\\code as /mnt/c/code")
        elif re.search(r"[\\\0-\x1f]", path):
            yield Mistake(keys, "has a backslash. Write / between folders")
        elif re.match(r"\$[{A-Z]|%\w+%", path):
            yield Mistake(keys, "starts with a variable, which is not expanded. Use ~ for home")
        elif os.path.expanduser(path).startswith("~"):
            yield Mistake(keys, "starts with no user's home folder. Write ~/ for forkbot's")


def _paths(settings: Settings) -> Iterator[tuple[Keys, str]]:
    paths: list[tuple[Keys, str | None]] = [
        (("data_dir",), settings.data_dir),
        (("knowledge", "instructions"), settings.knowledge.instructions),
        (("knowledge", "skills"), settings.knowledge.skills),
        *((("sandbox", "toolchains"), str(path)) for path in settings.sandbox.toolchains),
    ]
    for name, repo in settings.repos.items():
        for key, url in (("url", repo.url), ("push_url", repo.push_url)):
            if url and (is_local(url) or re.match("[A-Za-z]:", url)):
                paths.append((("repos", name, key), url))
    return ((keys, path) for keys, path in paths if path)
