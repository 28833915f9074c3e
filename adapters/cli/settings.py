"""Finds and reads forkbot.toml, and the `.env` beside it."""

import io
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from dotenv import dotenv_values
from pydantic import Field, ValidationError

from adapters.cli.logs import LogSettings
from adapters.discord.settings import DiscordSettings
from adapters.slack.settings import SlackSettings
from bot.branches.limits import Limits
from bot.branches.repos import RepoSettings
from bot.coding.knowledge.operator import KnowledgeSettings, Operator
from bot.forge.settings import GitHubSettings
from bot.problem import Problem
from bot.providers.settings import ModelSettings, ProviderSettings
from bot.providers.thinking import ThinkingLevel
from bot.settings import Table
from bot.workspace.settings import SandboxSettings
from bot.workspace.urls import is_local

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
class Setup:
    """The settings, with their paths resolved, and the variables that hold the secrets."""

    settings: Settings
    file: Path
    """Where the settings are, or would be."""
    data_dir: Path
    repos: Mapping[str, RepoSettings]
    variables: Mapping[str, str]

    @property
    def env_file(self) -> Path:
        return self.file.with_name(".env")

    @property
    def operator(self) -> Operator:
        """Links stay as they are, since the operator may point them elsewhere before a reload."""
        table, folder = self.settings.knowledge, self.file.parent
        return Operator(
            instructions_file=_placed(table.instructions, folder) if table.instructions else None,
            skills_folder=_placed(table.skills, folder) if table.skills else None,
            hidden=(self.file, self.env_file, self.data_dir),
        )


def load(given: Path | None = None) -> Setup:
    file = _find(given)
    settings = _parse(file) if file.exists() else Settings()
    folder = file.parent
    data_dir = platformdirs.user_data_path("forkbot")
    if settings.data_dir:
        data_dir = _resolved(settings.data_dir, folder)
    repos = {name: _with_paths(repo, folder) for name, repo in settings.repos.items()}
    variables = _variables(folder / ".env")
    for name, repo in repos.items():
        if unset := [each for each in (*repo.env, *repo.setup_env) if each not in variables]:
            raise Problem(
                f"`repos.{name}` asks for {', '.join(unset)}. Set that in the environment or in "
                f"{folder / '.env'}, or take it off the list."
            )
    return Setup(settings, file, data_dir, repos, variables)


def located(url: str, folder: Path) -> str:
    """A repository's address as it stands, or its path made absolute."""
    return str(_resolved(url, folder)) if is_local(url) else url


def _with_paths(repo: RepoSettings, folder: Path) -> RepoSettings:
    push_url = located(repo.push_url, folder) if repo.push_url else None
    return repo.model_copy(update={"url": located(repo.url, folder), "push_url": push_url})


def _resolved(path: str, folder: Path) -> Path:
    return _placed(path, folder).resolve()


def _placed(path: str, folder: Path) -> Path:
    return folder / os.path.expanduser(path)  # noqa: PTH111 - Path's raises for ~typo


def _find(given: Path | None) -> Path:
    if named := given or os.environ.get("FORKBOT_CONFIG"):
        file = Path(named).expanduser().absolute()
        if not file.is_file():
            raise Problem(f"There is no settings file at {file}.")
        return file
    usual = (Path.cwd() / FILE_NAME, platformdirs.user_config_path("forkbot") / FILE_NAME)
    return next((file for file in usual if file.exists()), usual[0])


def _parse(file: Path) -> Settings:
    try:
        return Settings.model_validate(tomllib.loads(_text(file)))
    except tomllib.TOMLDecodeError as error:
        raise Problem(f"{file} is not valid TOML: {error}.") from None
    except ValidationError as error:
        faults = (
            f"\n  {'.'.join(map(str, fault['loc'])) or 'top level'}: "
            + fault["msg"].removeprefix("Value error, ").replace("a valid tuple", "a [list]")
            for fault in error.errors()
        )
        raise Problem(f"{file} needs mending:{''.join(faults)}") from None


def _variables(env_file: Path) -> dict[str, str]:
    """`.env` never enters the process's environment, so no program that it starts inherits it."""
    text = _text(env_file) if env_file.is_file() else ""
    saved = dotenv_values(stream=io.StringIO(text), interpolate=False)
    both = (*saved.items(), *os.environ.items())
    return {name: value.strip() for name, value in both if value and value.strip()}


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Problem(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise Problem(f"{file} cannot be read: {error.strerror}.") from None
