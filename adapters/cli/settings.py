"""Finds and reads forkbot.toml, the `.env` beside it and the environment.

No message here quotes a line or a value of `.env`, since any of them may be a secret.
"""

import io
import logging
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Self

import platformdirs
from dotenv.parser import Binding, parse_stream
from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails

from adapters.cli.logs import LogSettings
from adapters.discord.settings import DiscordSettings
from adapters.slack.settings import SlackSettings
from bot.branches.settings import Limits, RepoSettings, require_valid_related
from bot.chat.watch_settings import WatchSettings, require_valid_watches
from bot.coding.project_context import KnowledgeSettings, OperatorFiles
from bot.forge.gitea.settings import GiteaSettings
from bot.forge.github.app_key import KEY_VARIABLE
from bot.forge.github.settings import GitHubSettings
from bot.forge.gitlab.settings import GitLabSettings
from bot.forge.settings import ForgeSettings
from bot.git_urls import Login, TokenIssuer, is_local
from bot.mcp.settings import McpServerSettings
from bot.problem import Problem
from bot.providers.auth import CodexLogin
from bot.providers.settings import ModelSettings, ProviderSettings
from bot.providers.thinking import ThinkingLevel
from bot.secrets import IssuedTokens
from bot.settings import Table, quoted, quoted_variable
from bot.workspace.settings import CA_VARIABLES, KubernetesSettings, SandboxSettings

# This module uses os.path, because pathlib raises for `~typo`, and in a folder that is closed to
# this user, as after `sudo -u`.
# ruff: noqa: PTH110, PTH111, PTH112, PTH113

log = logging.getLogger(__name__)

FILE_NAME = "forkbot.toml"
_VARIABLE_NAME = re.compile(r"[A-Za-z_][\w.-]*")
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060]")
_IN_CURLY_QUOTES = re.compile("[“”„‘’«»](.*)[“”‘’«»]")
_WRAPPED_TOKEN = re.compile(r"""["'`<“”„‘’«»]+\s*([\w.:/+=~-]*)\s*["'`>“”‘’«»]+""")
_NOT_IN_A_TOKEN = re.compile(r"""[^!-~]|^["'`<$]|["',;]$""")
_UNREADABLE_LINE = (
    "it is not NAME=value, or not UTF-8, or its quote is not closed, "
    "which also hides the lines up to the next quote."
)
_STRAY_CHARACTER = "has a space or a stray character. Paste the token alone. `$` is not expanded."
# Where pydantic's message names a Python type, these name TOML's.
_TYPE_ERRORS = {
    "tuple_type": 'must be a [list], such as ["one", "two"]',
    "model_type": "must be a table",
    "dict_type": "must be a table",
}

SettingKey = tuple[str, ...]
"""The path to a setting, such as `("repos", "shop", "url")`."""
SettingValue = str | list[str]


class MonitorSettings(Table):
    """The `[monitor]` table: where `/healthz` and `/metrics` are served."""

    port: int | None = Field(default=None, ge=1, le=65535, strict=True)
    host: str = Field(default="127.0.0.1", min_length=1)  # An empty host means every address.


class Settings(Table):
    """The whole of forkbot.toml, as it is written."""

    data_dir: str | None = None
    model: str | None = None
    thinking: ThinkingLevel = "default"
    allow_models: tuple[str, ...] = ()
    providers: Mapping[str, ProviderSettings] = {}
    models: Mapping[str, ModelSettings] = {}
    repos: Annotated[Mapping[str, RepoSettings], AfterValidator(require_valid_related)] = {}
    mcp: Mapping[str, McpServerSettings] = {}
    watch: tuple[WatchSettings, ...] = ()
    limits: Limits = Limits()
    sandbox: SandboxSettings = SandboxSettings()
    kubernetes: KubernetesSettings | None = None
    knowledge: KnowledgeSettings = KnowledgeSettings()
    github: GitHubSettings = GitHubSettings()
    gitlab: GitLabSettings = GitLabSettings()
    gitea: GiteaSettings | None = None
    slack: SlackSettings = SlackSettings()
    discord: DiscordSettings = DiscordSettings()
    log: LogSettings = LogSettings()
    monitor: MonitorSettings = MonitorSettings()

    @property
    def forges(self) -> list[ForgeSettings]:
        """The forges' tables. Of two with the same `url`, only the first counts."""
        by_url: dict[str, ForgeSettings] = {}
        for table in filter(None, (self.github, self.gitlab, self.gitea)):
            by_url.setdefault(table.url, table)
        return list(by_url.values())

    def watches_on(self, platform: str) -> list[WatchSettings]:
        """Return a platform's watches. Only Discord's ids are numbers."""
        return [each for each in self.watch if each.channel.isdecimal() == (platform == "discord")]

    @field_validator("watch", mode="before")
    @classmethod
    def _require_list_of_tables(cls, watches: object) -> object:
        if not isinstance(watches, list | tuple):
            raise ValueError("each watch must start with the line [[watch]], in double brackets")
        return watches

    @field_validator("watch")
    @classmethod
    def _require_valid_watches(
        cls, watches: tuple[WatchSettings, ...], info: ValidationInfo
    ) -> tuple[WatchSettings, ...]:
        if "repos" in info.data:  # a mistake in `repos` is reported by itself
            require_valid_watches(watches, info.data["repos"])
        return watches


@dataclass(frozen=True)
class Config:
    """The settings, with their paths resolved, and the variables that hold the secrets."""

    settings: Settings
    file: Path
    """Where forkbot.toml is, or would be."""
    data_dir: Path
    repos: Mapping[str, RepoSettings]
    variables: Mapping[str, str]
    """The variables of `.env` and of the environment."""
    is_explicit: bool
    """Whether the operator named the file, rather than forkbot finding it."""
    ignored_env_notice: str | None = None
    """The explanation for the operator, if a `.env` was found but is not trusted."""
    no_pods_notice: str | None = None
    """The explanation for the operator, if `[kubernetes]` is set but this command ignores it."""
    issued_tokens: IssuedTokens = field(default_factory=IssuedTokens, compare=False)
    """The tokens that are obtained later. Every mask made from this config shares them."""

    @property
    def env_file(self) -> Path:
        return self.file.with_name(".env")

    @property
    def secret_files(self) -> tuple[Path, ...]:
        """The files that no sandbox may see."""
        return self.file, self.env_file, CodexLogin.locate(self.variables).file

    @property
    def logins(self) -> list[Login]:
        """The credentials with which git fetches and pushes."""
        passwords: dict[str, str | TokenIssuer] = {
            each.url: self.variables.get(each.TOKEN_VARIABLE, "") for each in self.settings.forges
        }
        if (github := self.settings.github).app_id:
            from bot.forge.github.app_git import AppGitTokens

            key = self.variables.get(KEY_VARIABLE, "")
            passwords[github.url] = AppGitTokens(github, key, self.issued_tokens)
        # Only GitHub minds the user's name.
        return [Login(url, "x-access-token", each) for url, each in passwords.items() if each]

    @property
    def operator_files(self) -> OperatorFiles:
        """The operator's instructions and skills.

        Links are not resolved, because the operator may point them elsewhere before a `!reload`.
        """
        table, folder = self.settings.knowledge, self.file.parent
        return OperatorFiles(
            instructions_file=_expand(table.instructions, folder) if table.instructions else None,
            skills_folder=_expand(table.skills, folder) if table.skills else None,
            hidden=(*self.secret_files, self.data_dir),
        )

    def with_toolchains(self, folders: Iterable[Path]) -> Self:
        """Return these settings with other `sandbox.toolchains`."""
        sandbox = self.settings.sandbox.model_copy(update={"toolchains": tuple(folders)})
        return replace(self, settings=self.settings.model_copy(update={"sandbox": sandbox}))


def for_this_machine(config: Config) -> Config:
    """Return the settings for a command that starts no pod, without what only the image has.

    With `[kubernetes]`, a note then tells the operator how its sandboxes differ from a thread's.
    """
    if not config.settings.kubernetes:
        return config
    listed = config.settings.sandbox.toolchains
    present = [folder for folder in listed if os.path.isdir(os.path.expanduser(folder))]
    note = "Only `serve` uses pods. This runs on this machine, without the programs of their image."
    if missing := [f"`{folder}`" for folder in listed if folder not in present]:
        note += f" These toolchains are not here, and are left out: {', '.join(missing)}."
    return replace(config.with_toolchains(present), no_pods_notice=note)


def load(
    config_file: Path | None = None, *, may_be_new: bool = False, search_from: Path | None = None
) -> Config:
    """Read the settings and the variables, or raise a `Problem` that names each mistake.

    The file is `config_file` or `$FORKBOT_CONFIG`, which must exist unless `may_be_new` is set.
    Without either, it is looked for in `search_from` (by default the current folder), and then in
    the user's config folder. If there is none, every setting has its default.
    """
    named = config_file or os.environ.get("FORKBOT_CONFIG")
    file = _named_file(named, may_be_new) if named else _find_file(search_from or Path.cwd())
    settings = _read_settings(file) if os.path.exists(file) else Settings()
    folder = file.parent
    data_dir = _data_dir(settings.data_dir, folder)
    repos = {name: _with_resolved_paths(repo, folder) for name, repo in settings.repos.items()}
    # `.env` never enters the environment, so no program that the bot starts inherits its secrets.
    variables = read_env_file(folder / ".env") | environment_variables()
    for name, repo in repos.items():
        if KEY_VARIABLE in (*repo.env, *repo.setup_env):
            raise Problem(
                f"`repos.{name}` asks for {KEY_VARIABLE}, which opens every repository of the "
                "GitHub App and so goes into no sandbox. Take it off the list."
            )
        if unset := [each for each in (*repo.env, *repo.setup_env) if each not in variables]:
            raise Problem(
                f"`repos.{name}` asks for {', '.join(map(quoted_variable, unset))}. Set that in "
                f"the environment or in {folder / '.env'}, or take it off the list."
            )
    for name, server in settings.mcp.items():
        _check_against_repos(name, server, repos)
    _check_forge_channels(repos, settings.forges)
    return Config(settings, file, data_dir, repos, variables, is_explicit=bool(named))


def _check_against_repos(
    name: str, server: McpServerSettings, repos: Mapping[str, RepoSettings]
) -> None:
    if unknown := [each for each in server.repos if each not in repos]:
        raise Problem(f"`mcp.{name}.repos` lists {quoted(unknown[0])}, which is no repository.")
    if (token := server.token_env) and any(token in repo.env for repo in repos.values()):
        raise Problem(
            f"{quoted_variable(token)} is the token of `mcp.{name}`, and also in a repository's "
            "`env`, where the agent could use it with no approval. Take it off that list."
        )


def _check_forge_channels(repos: Mapping[str, RepoSettings], forges: list[ForgeSettings]) -> None:
    """Require that each repository with a `forge_channel` is on a forge, and has only one."""
    names: dict[str, str] = {}
    for name, repo in repos.items():
        if repo.forge_channel is None:
            continue
        if (forge := next((f for f in forges if f.repository_name(repo.url)), None)) is None:
            raise Problem(
                f"`repos.{name}` has a `forge_channel`, but its `url` is on no forge that forkbot "
                "knows. Name the server as `url` in `[github]`, `[gitlab]` or `[gitea]`."
            )
        address = f"{forge.url}/{forge.repository_name(repo.url)}".lower()
        if (first := names.setdefault(address, name)) != name:
            raise Problem(
                f"`repos.{first}` and `repos.{name}` are the same repository, so only one of them "
                "can have a `forge_channel`."
            )


def _named_file(name: Path | str, may_be_new: bool) -> Path:
    file = _expand(str(name), Path()).absolute()
    if os.path.isdir(file):
        raise Problem(f"{file} is a folder. Name the file, such as {file / FILE_NAME}.")
    if may_be_new or os.path.exists(file):
        return file
    is_closed = os.access(file.parent, os.F_OK) and not os.access(file.parent, os.X_OK)
    hint = f", or forkbot's user (id {os.geteuid()}) may not open its folder" if is_closed else ""
    raise Problem(f"There is no settings file at {file}{hint}.")


def _find_file(folder: Path) -> Path:
    candidates = (folder / FILE_NAME, platformdirs.user_config_path("forkbot") / FILE_NAME)
    return next(filter(os.path.exists, candidates), candidates[0])


def read_text(file: Path, errors: str = "strict") -> str:
    """Return a UTF-8 file's text, without a BOM and with plain line ends."""
    try:
        return file.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError as error:
        raise _not_utf8(file, error.object[: error.start].count(b"\n") + 1) from None
    except PermissionError:
        raise Problem(
            f"{file} cannot be read by forkbot's user, whose id is {os.geteuid()}. "
            f"Make that user its owner: sudo chown {os.geteuid()} {file}"
        ) from None
    except OSError as error:
        raise Problem(f"{file} cannot be read: {error.strerror}.") from None


def _not_utf8(file: Path, line: int) -> Problem:
    return Problem(f"{file} is not UTF-8 text at line {line}. Save it again as UTF-8.")


def parse_settings(text: str) -> Settings:
    """Parse the text of forkbot.toml. The errors of tomllib and pydantic are left to the caller."""
    # A float would turn the version 3.10 into "3.1", and drop the last digits of an id.
    return Settings.model_validate(tomllib.loads(text, parse_float=Decimal))


def _read_settings(file: Path) -> Settings:
    try:
        return parse_settings(read_text(file))
    except tomllib.TOMLDecodeError as error:
        raise Problem(f"{file} is not valid TOML: {error}.") from None
    except ValidationError as error:
        mistakes = map(_describe_mistake, error.errors())
        raise Problem("\n  ".join([f"{file} needs mending:", *mistakes])) from None


def _describe_mistake(error: ErrorDetails) -> str:
    """Return the key and what is wrong with it, without the value, which pydantic would quote."""
    key = ".".join(part for part in error["loc"] if isinstance(part, str)) or "top level"
    if error["loc"][:1] == ("watch",) and error["loc"][1:]:
        key += f" (number {int(error['loc'][1]) + 1})"
    message = _TYPE_ERRORS.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    return f"{key}: {message}"


def _data_dir(setting: str | None, folder: Path) -> Path:
    """Return the data folder.

    Any other path in the settings is refused where it is used, if it does not exist. This one is
    created, so a `$HOME` in it would quietly become a new folder of that name.
    """
    if not setting:
        return platformdirs.user_data_path("forkbot")
    path = _expand(setting, folder)
    first_name = os.path.expanduser(setting).partition("/")[0]
    if not (re.fullmatch(r"[\w .-]*", first_name) or os.path.exists(path)):
        raise Problem(
            f"`data_dir` would be the new folder {str(path)!r}. If you mean that, create it first. "
            "Otherwise write a Linux path with no variable in it, and ~/ for the home folder."
        )
    return path.resolve()


def resolve_repo_url(url: str, folder: Path) -> str:
    """Return a repository's address as it is, or its path made absolute against `folder`."""
    return str(_expand(url, folder).resolve()) if is_local(url) else url


def _with_resolved_paths(repo: RepoSettings, folder: Path) -> RepoSettings:
    paths = {
        "url": resolve_repo_url(repo.url, folder),
        "push_url": resolve_repo_url(repo.push_url, folder) if repo.push_url else None,
        "submodules": tuple(map(os.path.expanduser, repo.submodules)),
    }
    return repo.model_copy(update=paths)


def _expand(path: str, folder: Path) -> Path:
    """Expand `~`, and take a relative path as relative to `folder`."""
    return folder / os.path.expanduser(path)


def read_env_file(file: Path) -> dict[str, str]:
    """Return the variables that a `.env` file sets to a value, or none if there is no such file.

    A bad line gets a warning and stops nothing, since the file may be another program's too.
    """
    if not os.path.isfile(file):
        return {}
    text = _INVISIBLE.sub("", read_text(file, errors="replace"))  # a comment may hold anything
    if "\0" in text:  # PowerShell's `>` and `>>` write UTF-16, whose lines cannot be told apart
        raise _not_utf8(file, text[: text.index("\0")].count("\n") + 1)
    values: dict[str, str] = {}
    for entry in parse_stream(io.StringIO(text)):
        name, where = entry.key or "", f"Line {_line_number(entry)} of {file}"
        if entry.value is None or "\ufffd" in entry.value or not _VARIABLE_NAME.fullmatch(name):
            if name or entry.error:
                log.warning("%s is skipped: %s", where, _UNREADABLE_LINE)
            continue
        in_quotes = _IN_CURLY_QUOTES.fullmatch(entry.value)
        value = _clean_value(name, in_quotes[1] if in_quotes else entry.value)
        is_pem = "\n" in value or value.startswith("-----BEGIN")
        if is_token_name(name) and not is_pem and _NOT_IN_A_TOKEN.search(value):
            log.warning("%s: %s %s", where, name, _STRAY_CHARACTER)
        if values.get(name) not in (None, "", value):
            log.warning("%s: %s is set a second time. The later line counts.", where, name)
        values[name] = value
    return {name: value for name, value in values.items() if value}


def environment_variables() -> dict[str, str]:
    """Return the process's variables that are not empty."""
    values = {name: _clean_value(name, value) for name, value in os.environ.items()}
    return {name: value for name, value in values.items() if value}


def is_token_name(name: str) -> bool:
    """Return whether a variable's name suggests that it holds a token or a key."""
    return name.endswith(("_TOKEN", "_KEY"))


def _clean_value(name: str, value: str) -> str:
    """Strip spaces, expand `~` in the path of a CA bundle, and drop the quotes round a token."""
    value = value.strip()
    if name in CA_VARIABLES:
        return os.path.expanduser(value)
    # `docker run --env-file` passes on the quotes of a `.env` as part of the value.
    if is_token_name(name) and (wrapped := _WRAPPED_TOKEN.fullmatch(value)):
        return wrapped[1]
    return value


def _line_number(entry: Binding) -> int:
    """Return the line on which an entry starts. dotenv counts from the blank lines before it."""
    text = entry.original.string
    return entry.original.line + text.removesuffix(text.lstrip()).count("\n")
