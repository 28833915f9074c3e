"""The checks of `forkbot doctor`: settings, sandbox, disk, repositories, MCP, model and platforms.

They change nothing. A check returns or yields findings, and raises a `Problem` if it cannot go on.
"""

import logging
import os
import stat
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import aclosing, asynccontextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeGuard

import anyio
import httpx

from adapters.cli.checkout import tracking_state
from adapters.cli.settings import Config, load
from adapters.cli.wiring import (
    CHAT_TOKENS,
    FORGE_TOKENS,
    build_catalog,
    configured_platforms,
    forges_of,
    open_mcp_servers,
)
from adapters.findings import Finding, Findings
from bot.agent.events import Error, Retry
from bot.agent.messages import AssistantMessage, UserMessage
from bot.agent.signal import CancelSignal
from bot.branches.adopted_setups import AdoptedSetup, AdoptedSetups
from bot.branches.settings import RepoSettings
from bot.chat.platform import PlatformUnreachable
from bot.disk import nearest_existing
from bot.forge.errors import TransientError
from bot.forge.forges import Forges
from bot.forge.gitea.settings import GiteaSettings
from bot.forge.github.app_key import KEY_VARIABLE
from bot.forge.github.settings import GitHubSettings
from bot.forge.settings import ForgeSettings
from bot.git_urls import is_local
from bot.mcp.settings import McpServerSettings
from bot.problem import Problem
from bot.providers.auth import KeyCommandFailed
from bot.providers.catalog import Catalog, Model
from bot.render.phrases import count
from bot.secrets import IssuedTokens
from bot.workspace.api import Printed
from bot.workspace.diagnostics import (
    DiskSpace,
    HostPattern,
    SandboxTrial,
    check_default_sandbox,
    last_lines,
    require_fetchable,
    require_pushable,
)

if TYPE_CHECKING:
    from bot.mcp.servers import Listing

RunCommand = Callable[[str, float], Awaitable[Printed]]
"""Runs a command in a sandbox, for at most that many seconds."""

_VERSION_COMMANDS = {
    "cargo": "cargo --version",
    "node": "node --version",
    "python3": "python3 --version",
    "uv": "uv --version",
    "go": "go version",
    "java": "java -version",
    "ruby": "ruby --version",
}
_VERSION_TIMEOUT_SECONDS = 30
_MODEL_TIMEOUT_SECONDS = 90  # A local server may have to load the model first.


def load_with_warnings(config_file: Path | None) -> tuple[Config, list[Finding]]:
    """Load the settings, and return the warnings that this would log as findings."""
    logged, root = BufferingHandler(capacity=sys.maxsize), logging.getLogger()
    root.addHandler(logged)
    try:
        return load(config_file), [
            Finding("warning", record.getMessage()) for record in logged.buffer
        ]
    finally:
        root.removeHandler(logged)


async def check_settings(config: Config, warnings: list[Finding]) -> Findings:
    """Report what loading the settings does not catch, such as a `.env` that others can read."""
    if config.file.exists():
        yield Finding("ok", f"{config.file} is valid.")
    else:
        yield Finding("warning", f"There is no {config.file}. `forkbot init` writes one.")
    if config.ignored_env_notice:
        yield Finding("warning", config.ignored_env_notice)
    for warning in warnings:
        yield warning
    for entry in _useless_loopback_entries(config):
        text = (
            f"`{entry}` in allow_hosts does not lead to this machine, since programs skip the "
            "proxy for loopback. Give it a port of 1024 or above, as in `localhost:3141`."
        )
        yield Finding("warning", text)
    for text in _forge_credential_warnings(config):
        yield Finding("warning", text)
    for name, repo in config.repos.items():
        keys = [f"`{key}`" for key in ("image", "resources") if getattr(repo, key) is not None]
        if keys and not config.settings.kubernetes:
            text = (
                f"{' and '.join(keys)} of `repos.{name}` {'have' if keys[1:] else 'has'} no effect "
                "without [kubernetes]. On one machine, [sandbox] sets the toolchains and limits."
            )
            yield Finding("warning", text)
    if (file := config.env_file).is_file():
        if file.stat().st_mode & stat.S_IROTH:
            yield Finding("warning", f"Every user can read the secrets. Run `chmod 600 {file}`.")
        match tracking_state(file.resolve()):
            case "tracked":
                remedy = "Run `git rm --cached` on it, and replace the secrets that were pushed."
                yield Finding("warning", f"git tracks {file}. {remedy}")
            case "exposed":
                yield Finding("warning", f"{file} could be committed. Add it to .gitignore.")
    if not configured_platforms(config):
        text = "No chat platform is set up, so `serve` cannot start. `forkbot init` adds one."
        yield Finding("warning", text)
    elif not config.repos:
        text = "No repository is set up, so `serve` cannot start. `forkbot init` adds one."
        yield Finding("failure", text)
    config.operator_files.check()


def _forge_credential_warnings(config: Config) -> Iterator[str]:
    """Yield a sentence for each unused table or credential, and each that a sandbox is given."""
    used = {table.url: table for table in config.settings.forges}
    for table in filter(None, (config.settings.gitlab, config.settings.gitea)):
        if (first := used[table.url]) is not table:
            name, other = table.TITLE.lower(), first.TITLE.lower()
            yield f"[{name}] is not used, because [{other}] has the same `url`."
    if KEY_VARIABLE in config.variables and not config.settings.github.app_id:
        yield f"{KEY_VARIABLE} is not used, because [github] has no `app_id`."
    if GiteaSettings.TOKEN_VARIABLE in config.variables and not config.settings.gitea:
        yield f"{GiteaSettings.TOKEN_VARIABLE} is not used, because there is no [gitea] `url`."
    for name, repo in config.repos.items():
        for variable in (each for each in FORGE_TOKENS if each in (*repo.env, *repo.setup_env)):
            yield (
                f"`repos.{name}` gives its sandbox {variable}, which is forkbot's own login to the "
                "forge. Give it a token that can only read, under another name."
            )


def _useless_loopback_entries(config: Config) -> list[str]:
    """Return the allowed hosts that name this machine, but no port that can be forwarded."""
    entries = [entry for repo in config.repos.values() for entry in repo.allow_hosts]
    entries += config.settings.sandbox.listed_hosts
    patterns = {entry: HostPattern.parse(entry) for entry in entries}
    return [entry for entry, each in patterns.items() if each.is_loopback and not each.forwarded]


async def check_bare_sandbox() -> Findings:
    """Check that a sandbox starts with the default settings."""
    await check_default_sandbox()
    yield Finding("ok", "It starts, and runs bash and git.")


async def check_sandbox(config: Config) -> Findings:
    """Check that a sandbox starts, and that each toolchain works in it, unless pods have them."""
    async for finding in check_bare_sandbox():
        yield finding
    trial = trial_workspace(config)
    for folder in () if config.settings.kubernetes else config.settings.sandbox.toolchains:
        yield await check_toolchain(trial, folder.expanduser())


def trial_workspace(config: Config, *, allow_unlisted: bool = False) -> SandboxTrial:
    """Return a launcher of throw-away sandboxes that are set up like a thread's.

    A toolchain, a proxy or a CA bundle that `serve` would refuse raises a `Problem`.
    """
    sandbox, hidden = config.settings.sandbox, config.secret_files
    if config.settings.kubernetes:
        sandbox = sandbox.with_local_toolchains
    return SandboxTrial(
        sandbox, config.data_dir, config.variables, hidden, allow_unlisted=allow_unlisted
    )


async def check_toolchain(trial: SandboxTrial, folder: Path) -> Finding:
    """Check a toolchain of this machine."""
    programs = None
    if (folder / "bin").is_dir():
        programs = [name for name in _VERSION_COMMANDS if os.path.lexists(folder / "bin" / name)]
    return await run_toolchain(trial.run, folder, programs)


async def run_toolchain(run: RunCommand, folder: Path, programs: Collection[str] | None) -> Finding:
    """Run a well-known program of the toolchain by its bare name, as the model would.

    `programs` are the names in its `bin`, or None if it has no such folder.
    """
    if programs is None:
        return Finding("warning", f"{folder} has no `bin`, so it adds nothing to PATH.")
    program = next((name for name in _VERSION_COMMANDS if name in programs), None)
    if program is None:
        return Finding("ok", f"{folder} is mounted.")
    printed = await run(
        f"command -v {program} && {_VERSION_COMMANDS[program]}", _VERSION_TIMEOUT_SECONDS
    )
    found, _, version = printed.body.decode(errors="replace").strip().partition("\n")
    if printed.code != 0:
        return Finding(
            "failure",
            f"`{program}` of {folder} does not run in the sandbox. If it is a shim, or needs "
            f"another folder, put that one in `toolchains`.\n{last_lines(printed, (), 5)}",
        )
    if Path(found).parent != folder / "bin":
        text = f"`{program}` is {found}, not that of {folder}. The first in `toolchains` wins."
        return Finding("warning", text)
    return Finding("ok", f"`{program}` runs in the sandbox: {' '.join(version.splitlines()[:1])}")


async def check_disk(config: Config) -> Findings:
    """Check that the data folder is writable, has room, and lets programs run."""
    data_dir = config.data_dir
    try:
        folder = nearest_existing(data_dir)
        with TemporaryDirectory(dir=folder):
            space = DiskSpace.at(folder, config.settings.sandbox.limits(data_dir).keep_free)
    except OSError as error:
        raise Problem(
            f"Cannot write to {data_dir} ({error.strerror}). "
            "Give it to the user that forkbot runs as, or set another `data_dir`."
        ) from None
    free = f"{data_dir} has {space.free / 2**30:,.1f} GB free"
    if space.is_low:
        raise Problem(
            f"{free} and {space.inodes:,} inodes, too little for a new workspace. "
            "Make room, set another `data_dir`, or lower `sandbox.keep_free_mb`."
        )
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        raise Problem(f"{data_dir} is mounted noexec, so no build can run. Set another `data_dir`.")
    yield Finding("ok", f"{free}.")


async def check_repository(config: Config, name: str) -> Findings:
    """Check that a repository can be fetched and pushed to, and that `!pr` will work."""
    repo = config.repos[name]
    yield await check_fetch(config, repo.url)
    if adopted := AdoptedSetups(config.data_dir).find(name, repo.url):
        yield describe_adopted(adopted, repo)
    yield await _check_push(config, repo.push_url or repo.url)
    if table := next((it for it in config.settings.forges if it.repository_name(repo.url)), None):
        yield (credentials := await check_forge(config, repo.url))
        if credentials.level == "ok":
            yield await _check_pull_requests(config, repo)
        elif _is_app(table):  # it can look up its own account only where it is installed
            return
    if not is_local(repo.url):
        yield await _check_author(config, repo.url)


def describe_adopted(adopted: AdoptedSetup, repo: RepoSettings) -> Finding:
    """Report the setup that was adopted in chat, and the keys in which the settings override it."""
    lines = [f"{adopted.by} adopted a setup on {adopted.time:%Y-%m-%d}."]
    for key, command in adopted.proposal.commands.items():
        lines.append(f"{key}: {'forkbot.toml overrides it' if key in repo.commands else command}")
    lines += [f"host: {host}" for host in adopted.proposal.hosts]
    return Finding("ok", "\n".join(lines))


async def check_fetch(config: Config, url: str) -> Finding:
    """Check that git can list a repository's refs, and that it has a default branch."""
    return Finding("ok", f"git can fetch {await require_fetchable(url, config.logins)}")


async def _check_push(config: Config, url: str) -> Finding:
    """Check the right to push with a dry run, which asks the server and then sends nothing."""
    try:
        return Finding("ok", f"git may push to {await require_pushable(url, config.logins)}")
    except Problem as problem:
        return Finding("warning", str(problem))


async def check_forge(config: Config, url: str) -> Finding:
    """Check that the API of a repository's forge accepts the token, or the GitHub App."""
    async with _open_forges(config) as forges:
        repository = forges.repository(url)
        assert repository
        if _is_app(table := repository.settings):
            return await _check_installation(config, table, repository.name)
        title, variable = repository.settings.TITLE, repository.settings.TOKEN_VARIABLE
        if not repository.has_credentials:
            text = f"`!pr` cannot open a pull request. Set {variable} in {config.env_file}."
            return Finding("warning", text)
        name = await repository.forge.present_name()
        return Finding("ok", f"{title} accepts {variable} for {name}.")


def _is_app(table: ForgeSettings) -> TypeGuard[GitHubSettings]:
    return isinstance(table, GitHubSettings) and table.app_id is not None


async def check_app_key(table: GitHubSettings, key: str, issued: IssuedTokens) -> list[Finding]:
    """Check that GitHub accepts a key as the key of the App in the settings."""
    from bot.forge.github.app import GitHubApp

    async with _forge_client() as client:
        app = await GitHubApp(table, key, issued).details(client)
    return [Finding("ok", f"GitHub accepts the key of the App `{app.slug}`.")]


async def _check_installation(config: Config, table: GitHubSettings, name: str) -> Finding:
    """Check that the GitHub App is installed on a repository, with every permission."""
    from bot.forge.github.app import APP_PERMISSIONS, GitHubApp, NotInstalled

    app = GitHubApp(table, config.variables.get(KEY_VARIABLE, ""), config.issued_tokens)
    async with _forge_client() as client:
        try:
            installation = (await app.new_token(client, "api", name)).installation
        except NotInstalled as problem:  # a public repository may be there only to be read
            return Finding("warning", str(problem))
    if lacking := installation.lacks(APP_PERMISSIONS):
        return Finding("warning", installation.remedy(" and ".join(lacking)))
    return Finding("ok", f"The GitHub App `{installation.app_slug}` is installed on {name}.")


async def _check_pull_requests(config: Config, repo: RepoSettings) -> Finding:
    """Check that the token may open pull requests from the repository that is pushed to."""
    async with _open_forges(config) as forges:
        base, head = forges.repository(repo.url), forges.repository(repo.push_url or repo.url)
        assert base
        try:
            if not (head and head.settings is base.settings):
                raise Problem(f"`push_url` is not on {base.settings.url}.")
            await base.forge.require_right_to_open_pulls(head.name)
        except TransientError:
            raise
        except Problem as problem:
            return Finding("warning", f"`!pr` cannot open a pull request. {problem}")
        who = "The App" if _is_app(base.settings) else base.settings.TOKEN_VARIABLE
        return Finding("ok", f"{who} may open pull requests in {base.name}.")


async def _check_author(config: Config, url: str) -> Finding:
    """Report who will be the author of the bot's commits."""
    async with _open_forges(config) as forges:
        if author := await forges.commit_author(url):
            return Finding("ok", f"Commits are by {author}.")
        table = found.TITLE.lower() if (found := forges.table_of(url)) else "github"
    remedy = f"If the remote has rules for authors, set `commit_author` in [{table}]."
    return Finding("ok", f"Commits are by forkbot, with no account. {remedy}")


@asynccontextmanager
async def _open_forges(config: Config) -> AsyncIterator[Forges]:
    async with _forge_client() as client:
        yield forges_of(config, client)


@asynccontextmanager
async def _forge_client() -> AsyncIterator[httpx.AsyncClient]:
    """Yield an HTTP client, and turn a forge's temporary errors into `PlatformUnreachable`."""
    async with httpx.AsyncClient() as client:
        try:
            yield client
        except TransientError as problem:
            raise PlatformUnreachable(str(problem)) from None


async def check_mcp_server(config: Config, name: str) -> Findings:
    """List a server's tools, and say which of them need no approval."""
    table = config.settings.mcp[name]
    async with (
        trial_workspace(config).service() as workspaces,
        open_mcp_servers(config, workspaces) as servers,
    ):
        assert servers
        try:
            listing = await servers.probe(name)
        except Problem as problem:
            if table.command and config.settings.kubernetes:
                raise Problem(
                    f"{problem}\nIt holds a secret, so it runs beside the bot and not in a pod. "
                    "Install it under /usr in the bot's own image."
                ) from None
            if not table.runs_in_workspace:
                raise
            raise Problem(
                f"{problem}\nIt was tried with no repository's files or `allow_hosts`. To be "
                "sure of it in every thread, install it in a folder of `sandbox.toolchains`."
            ) from None
    for finding in describe_mcp_tools(table, listing):
        yield finding


def describe_mcp_tools(table: McpServerSettings, listing: "Listing") -> Iterator[Finding]:
    unasked = [tool.name for tool in listing.tools.values() if table.allows(tool)]
    tools = count(len(listing.tools), "tool")
    yield Finding("ok", f"It has {tools}. These run unasked: {', '.join(unasked) or 'none'}.")
    if table.command:
        where = "each thread's sandbox" if table.runs_in_workspace else "a sandbox of its own"
        yield Finding("ok", f"It runs in {where}.")
    if listing.broken:
        names = ", ".join(sorted(listing.broken))
        yield Finding("warning", f"These have broken schemas, and are left out: {names}.")


async def check_model(config: Config) -> Findings:
    """Check each provider's key command and headers, and send the default model one request."""
    async with httpx.AsyncClient() as client:
        # With no chat platform, only the operator uses the bot, and a subscription is allowed.
        catalog = build_catalog(config, client, personal=not configured_platforms(config))
        for name, table in config.settings.providers.items():
            is_default = name == catalog.default.partition("/")[0]
            if error := await _access_error(catalog, name):
                if is_default:
                    raise Problem(error)
                yield Finding("warning", error)
            elif table.api_key_command:
                yield Finding("ok", f"`providers.{name}.api_key_command` prints a token.")
        model = catalog.find(catalog.default, thinking=config.settings.thinking)
        await _send_test_request(model)
    if model.is_fake:
        text = f"{model.name} is no real model. Set a vendor's key, or run `forkbot init`."
        yield Finding("warning", text)
    else:
        yield Finding("ok", f"{model.name} answers.")


async def _access_error(catalog: Catalog, provider: str) -> str | None:
    """Return why a provider's credentials cannot be had, or None if they can."""
    try:
        await catalog.check_access(provider)
    except KeyCommandFailed as failure:
        return failure.for_operator
    except Problem as problem:
        return str(problem)
    return None


async def _send_test_request(model: Model) -> None:
    """Ask the model for one word, without waiting for any retries.

    A failure that may be temporary raises `PlatformUnreachable`, and any other a plain `Problem`.
    """
    response = model.provider.stream_response(
        model=model.vendor_name,
        system="This is a test of the connection.",
        messages=[UserMessage(content="Answer with the word OK.")],
        tools=(),
        signal=CancelSignal(),
    )
    reason = "it gave no answer"
    with anyio.move_on_after(_MODEL_TIMEOUT_SECONDS):
        async with aclosing(response):
            async for event in response:
                match event:
                    case AssistantMessage() if event.stop_reason != "error":
                        return
                    case Error():
                        raise (PlatformUnreachable if event.recoverable else Problem)(event.message)
                    case Retry() if event.delay_seconds:  # No delay means a fallback, not a fault.
                        reason = event.message
                        break
    raise PlatformUnreachable(
        f"{model.name} failed: {reason}. Try again, or check that {model.base_url} can be reached."
    )


async def check_slack(config: Config) -> Findings:
    """Check both of Slack's tokens. The SDK is imported only now."""
    from adapters.slack.doctor import check_app_token, check_bot_token

    if unset := [name for name in CHAT_TOKENS["slack"] if name not in config.variables]:
        raise Problem(f"{unset[0]} is not set. Put it in {config.env_file}, or run `forkbot init`.")
    settings = config.settings.slack
    bot_token, app_token = (config.variables[name] for name in CHAT_TOKENS["slack"])
    for finding in await _findings_or_failure(check_bot_token(settings, bot_token)):
        yield finding
    for finding in await _findings_or_failure(check_app_token(settings, app_token, bot_token)):
        yield finding


async def check_discord(config: Config) -> Findings:
    """Check who may use the bot, its application and its servers. The SDK is imported only now."""
    from adapters.discord.doctor import check_application, check_servers

    settings, token = config.settings.discord, config.variables["DISCORD_TOKEN"]
    try:
        settings.access()
    except Problem as problem:
        yield Finding("failure", str(problem))
    for finding in (await check_application(settings, token)).findings:
        yield finding
    for finding in await check_servers(settings, token):
        yield finding


async def _findings_or_failure(check: Awaitable[list[Finding]]) -> list[Finding]:
    try:
        return await check
    except Problem as problem:
        return [Finding("failure", str(problem))]
