"""Checks the settings and `.env` for what reading them does not catch.

Checks this machine: the sandbox, its toolchains and the disk.

Checks each provider's command and headers, and the default model with one short request.

Checks Slack and Discord. Each SDK is loaded only if it is used.

Checks access to a repository, with git and through GitHub's API. It changes nothing there.
"""

import logging
import os
import stat
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import aclosing, asynccontextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import httpx

from adapters.cli.checkout import tracking_state
from adapters.cli.settings import Config, load
from adapters.cli.wiring import CHAT_TOKENS, build_catalog, configured_platforms
from adapters.findings import Finding
from bot.agent.events import Error, Retry
from bot.agent.messages import AssistantMessage, UserMessage
from bot.agent.signal import CancelSignal
from bot.branches.settings import RepoSettings
from bot.chat.platform import PlatformUnreachable
from bot.forge.github.client import TransientError
from bot.forge.github.repository import GitHub
from bot.forge.github.settings import repository_name
from bot.problem import Problem
from bot.providers.auth import KeyCommandFailed
from bot.providers.catalog import Catalog, Model
from bot.workspace.git import refs
from bot.workspace.git.command import GitFailed, create
from bot.workspace.git.fetching import CHECK_THE_ADDRESS
from bot.workspace.git.remote import LoginRefused, Remote, is_local
from bot.workspace.proxy.hosts import HostPattern
from bot.workspace.sandbox.channel import last_lines
from bot.workspace.sandbox.usage import DiskSpace
from bot.workspace.trial import TrialWorkspace, nearest_existing
from bot.workspace.workspaces import Workspaces


def load_with_warnings(config: Path | None) -> tuple[Config, list[Finding]]:
    """What reading the files would log becomes findings."""
    logged, root = BufferingHandler(capacity=sys.maxsize), logging.getLogger()
    root.addHandler(logged)
    try:
        return load(config), [Finding("warning", record.getMessage()) for record in logged.buffer]
    finally:
        root.removeHandler(logged)


async def unreadable(problem: Problem) -> AsyncGenerator[Finding, None]:
    yield Finding("failure", str(problem))
    yield Finding("warning", "Only the sandbox can be checked until that is mended.")


async def check_settings(setup: Config, doubts: list[Finding]) -> AsyncGenerator[Finding, None]:
    if setup.file.exists():
        yield Finding("ok", f"{setup.file} is valid.")
    else:
        yield Finding("warning", f"There is no {setup.file}. `forkbot init` writes one.")
    if setup.ignored_env_notice:
        yield Finding("warning", setup.ignored_env_notice)
    for doubt in doubts:
        yield doubt
    for entry in _useless_loopback_entries(setup):
        text = (
            f"`{entry}` in allow_hosts does not lead to this machine, since programs skip the "
            "proxy for loopback. Give it a port of 1024 or above, as in `localhost:3141`."
        )
        yield Finding("warning", text)
    if (file := setup.env_file).is_file():
        if file.stat().st_mode & stat.S_IROTH:
            yield Finding("warning", f"Every user can read the secrets. Run `chmod 600 {file}`.")
        match tracking_state(file.resolve()):
            case "tracked":
                remedy = "Run `git rm --cached` on it, and replace the secrets that were pushed."
                yield Finding("warning", f"git tracks {file}. {remedy}")
            case "exposed":
                yield Finding("warning", f"{file} could be committed. Add it to .gitignore.")
    if not configured_platforms(setup):
        text = "No chat platform is set up, so `serve` cannot start. `forkbot init` adds one."
        yield Finding("warning", text)
    elif not setup.repos:
        text = "No repository is set up, so `serve` cannot start. `forkbot init` adds one."
        yield Finding("failure", text)
    setup.operator_files.check()


def _useless_loopback_entries(setup: Config) -> list[str]:
    entries = [entry for repo in setup.repos.values() for entry in repo.allow_hosts]
    entries += setup.settings.sandbox.listed_hosts
    patterns = {entry: HostPattern.parse(entry) for entry in entries}
    return [entry for entry, each in patterns.items() if each.is_loopback and not each.forwarded]


_PROBES = {
    "cargo": "cargo --version",
    "node": "node --version",
    "python3": "python3 --version",
    "uv": "uv --version",
    "go": "go version",
    "java": "java -version",
    "ruby": "ruby --version",
}
_PROBE_SECONDS = 30


async def check_bare_sandbox() -> AsyncGenerator[Finding, None]:
    with TemporaryDirectory() as folder:
        await Workspaces(Path(folder)).check()
    yield Finding("ok", "It starts, and runs bash and git.")


async def check_sandbox(setup: Config) -> AsyncGenerator[Finding, None]:
    async for finding in check_bare_sandbox():
        yield finding
    rehearsal = trial_workspace(setup)
    for folder in setup.settings.sandbox.toolchains:
        yield await check_toolchain(rehearsal, folder.expanduser())


def trial_workspace(setup: Config, *, allow_unlisted: bool = False) -> TrialWorkspace:
    """Raises a `Problem` for a toolchain, a proxy or a CA bundle that `serve` would refuse."""
    sandbox, hidden = setup.settings.sandbox, setup.secret_files
    return TrialWorkspace(
        sandbox, setup.data_dir, setup.variables, hidden, allow_unlisted=allow_unlisted
    )


async def check_toolchain(rehearsal: TrialWorkspace, folder: Path) -> Finding:
    """Runs a well-known program of the toolchain by its bare name, as the model would."""
    if not (folder / "bin").is_dir():
        return Finding("warning", f"{folder} has no `bin`, so it adds nothing to PATH.")
    program = next((name for name in _PROBES if os.path.lexists(folder / "bin" / name)), None)
    if program is None:
        return Finding("ok", f"{folder} is mounted.")
    printed = await rehearsal.run(f"command -v {program} && {_PROBES[program]}", _PROBE_SECONDS)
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


async def check_disk(setup: Config) -> AsyncGenerator[Finding, None]:
    data_dir = setup.data_dir
    try:
        folder = nearest_existing(data_dir)
        with TemporaryDirectory(dir=folder):
            room = DiskSpace.at(folder, setup.settings.sandbox.limits(data_dir).keep_free)
    except OSError as error:
        raise Problem(
            f"Cannot write to {data_dir} ({error.strerror}). "
            "Give it to the user that forkbot runs as, or set another `data_dir`."
        ) from None
    free = f"{data_dir} has {room.free / 2**30:,.1f} GB free"
    if room.is_low:
        raise Problem(
            f"{free} and {room.inodes:,} inodes, too little for a new workspace. "
            "Make room, set another `data_dir`, or lower `sandbox.keep_free_mb`."
        )
    if os.statvfs(folder).f_flag & os.ST_NOEXEC:
        raise Problem(f"{data_dir} is mounted noexec, so no build can run. Set another `data_dir`.")
    yield Finding("ok", f"{free}.")


_SECONDS = 90  # a local server may have to load the model first


async def check_model(setup: Config) -> AsyncGenerator[Finding, None]:
    """`personal` is for a set-up with no chat platform, where a subscription may be used."""
    async with httpx.AsyncClient() as client:
        catalog = build_catalog(setup, client, personal=not configured_platforms(setup))
        for name, table in setup.settings.providers.items():
            is_default = name == catalog.default.partition("/")[0]
            if fault := await _access_fault(catalog, name):
                if is_default:
                    raise Problem(fault)
                yield Finding("warning", fault)
            elif table.api_key_command:
                yield Finding("ok", f"`providers.{name}.api_key_command` prints a token.")
        model = catalog.find(catalog.default, thinking=setup.settings.thinking)
        await _greet(model)
    if model.is_fake:
        text = f"{model.name} is no real model. Set a vendor's key, or run `forkbot init`."
        yield Finding("warning", text)
    else:
        yield Finding("ok", f"{model.name} answers.")


async def _access_fault(catalog: Catalog, provider: str) -> str | None:
    try:
        await catalog.check_access(provider)
    except KeyCommandFailed as failure:
        return failure.for_operator
    except Problem as problem:
        return str(problem)
    return None


async def _greet(model: Model) -> None:
    """Raises `PlatformUnreachable` for what may pass, without waiting for the retries."""
    response = model.provider.stream_response(
        model=model.vendor_name,
        system="This is a test of the connection.",
        messages=[UserMessage(content="Answer with the word OK.")],
        tools=(),
        signal=CancelSignal(),
    )
    reason = "it gave no answer"
    with anyio.move_on_after(_SECONDS):
        async with aclosing(response):
            async for event in response:
                match event:
                    case AssistantMessage() if event.stop_reason != "error":
                        return
                    case Error():
                        raise (PlatformUnreachable if event.recoverable else Problem)(event.message)
                    case Retry() if event.delay_seconds:  # with no delay, it is asked another way
                        reason = event.message
                        break
    raise PlatformUnreachable(
        f"{model.name} failed: {reason}. Try again, or check that {model.base_url} can be reached."
    )


async def check_slack(setup: Config) -> AsyncGenerator[Finding, None]:
    from adapters.slack.doctor import check_app_token, check_bot_token

    if unset := [name for name in CHAT_TOKENS["slack"] if name not in setup.variables]:
        raise Problem(f"{unset[0]} is not set. Put it in {setup.env_file}, or run `forkbot init`.")
    settings = setup.settings.slack
    bot_token, app_token = (setup.variables[name] for name in CHAT_TOKENS["slack"])
    for finding in await _found(check_bot_token(settings, bot_token)):
        yield finding
    for finding in await _found(check_app_token(settings, app_token, bot_token)):
        yield finding


async def check_discord(setup: Config) -> AsyncGenerator[Finding, None]:
    from adapters.discord.doctor import check_application, check_servers

    settings, token = setup.settings.discord, setup.variables["DISCORD_TOKEN"]
    try:
        settings.access()
    except Problem as problem:
        yield Finding("failure", str(problem))
    for finding in (await check_application(settings, token)).findings:
        yield finding
    for finding in await check_servers(settings, token):
        yield finding


async def _found(check: Awaitable[list[Finding]]) -> list[Finding]:
    try:
        return await check
    except Problem as problem:
        return [Finding("failure", str(problem))]


_SECONDS_REPOSITORIES = 30


async def check_repository(setup: Config, name: str) -> AsyncGenerator[Finding, None]:
    repo = setup.repos[name]
    yield await check_fetch(setup, repo.url)
    yield await check_push(setup, repo.push_url or repo.url)
    if repository_name(repo.url, setup.settings.github):
        yield await check_github(setup, repo.url)
        if setup.variables.get("GITHUB_TOKEN"):
            yield await check_pull_requests(setup, repo)
    if not is_local(repo.url):
        yield await check_author(setup, repo.url)


async def check_fetch(setup: Config, url: str) -> Finding:
    remote = Remote(url, setup.logins)
    try:
        with TemporaryDirectory() as folder:
            command = ("ls-remote", "--symref", "--", remote.url)
            listing = await remote.read(Path(folder), *command, timeout=_SECONDS_REPOSITORIES)
    except GitFailed as error:
        advice = CHECK_THE_ADDRESS
        if isinstance(error, LoginRefused):
            advice = error.advice
        raise Problem(f"Cannot fetch {remote.url} ({error}). {advice}") from None
    if refs.default_ref(listing.decode(errors="replace")) is None:
        raise Problem(f"{remote.url} has no branch yet. It needs a first commit.")
    return Finding("ok", f"git can fetch {remote.url}")


async def check_push(setup: Config, url: str) -> Finding:
    """A dry run asks the server for the right to push, and then sends nothing."""
    if is_local(url) and not os.access(_git_folder(Path(url)), os.W_OK):  # git would not notice
        remedy = "It must be a repository that forkbot's user may write to."
        return Finding("warning", f"`!pr` cannot push to {url}. {remedy}")
    remote = Remote(url, setup.logins)
    try:
        with TemporaryDirectory() as folder:
            await create(Path(folder))
            command = ("push", "--dry-run", "--", remote.url, ":refs/heads/forkbot/doctor")
            await remote.write(Path(folder), *command, timeout=_SECONDS_REPOSITORIES)
    except GitFailed as error:
        remedy = (
            'Give the token or key write access ("Contents: write" for a fine-grained token), '
            "or push to a fork, as docs/reference/pull-requests.md describes."
        )
        return Finding("warning", f"`!pr` cannot push to {remote.url} ({error}). {remedy}")
    return Finding("ok", f"git may push to {remote.url}")


def _git_folder(repository: Path) -> Path:
    return repository / ".git" if (repository / ".git").is_dir() else repository


async def check_github(setup: Config, url: str) -> Finding:
    async with _connected(setup) as github:
        if not (github.has_token and (repository := github.repository(url))):
            text = f"`!pr` cannot open a pull request. Set GITHUB_TOKEN in {setup.env_file}."
            return Finding("warning", text)
        return Finding("ok", f"GitHub accepts GITHUB_TOKEN for {await repository.present_name()}.")


async def check_pull_requests(setup: Config, repo: RepoSettings) -> Finding:
    async with _connected(setup) as github:
        base, head = github.repository(repo.url), github.repository(repo.push_url or repo.url)
        try:
            if not (base and head):
                raise Problem(f"`push_url` is not on {github.settings.url}.")
            await base.require_right_to_open_pulls(head)
        except TransientError:
            raise
        except Problem as problem:
            return Finding("warning", f"`!pr` cannot open a pull request. {problem}")
        return Finding("ok", f"GITHUB_TOKEN may open pull requests in {base.name}.")


async def check_author(setup: Config, url: str) -> Finding:
    async with _connected(setup) as github:
        if author := await github.commit_author(url):
            return Finding("ok", f"Commits are by {author}.")
    remedy = "If the remote has rules for authors, set `commit_author` in [github]."
    return Finding("ok", f"Commits are by forkbot, with no account. {remedy}")


@asynccontextmanager
async def _connected(setup: Config) -> AsyncIterator[GitHub]:
    async with httpx.AsyncClient() as client:
        try:
            yield GitHub(setup.settings.github, setup.variables.get("GITHUB_TOKEN"), client)
        except TransientError as problem:
            raise PlatformUnreachable(str(problem)) from None
