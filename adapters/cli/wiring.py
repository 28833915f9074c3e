"""Keeps the machine's other users out of the data folder.

Puts the bot's parts together from the settings.

Keeps a second process from doing what only one may.
"""

import errno
import fcntl
import logging
import os
import signal
import stat
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import chain
from pathlib import Path

import anyio
import httpx
from anyio.abc import TaskStatus

from adapters.cli.settings import Config
from bot.branches.cleanup import close_all
from bot.branches.quotas import SpendingLedger
from bot.branches.services import Services
from bot.branches.settings import ModelChoices
from bot.problem import Problem
from bot.providers.auth import CodexLogin, Shell, header_secrets
from bot.providers.catalog import BUILT_IN, Catalog, with_built_in
from bot.secrets import Secrets, secrets_in, secrets_of_values
from bot.sessions.store import open_store
from bot.workspace.workspaces import Workspaces

log = logging.getLogger(__name__)

_FOLDERS = (
    "attachments",
    "changes",
    "checkpoints",
    "environments",
    "inbox",
    "mirrors",
    "outboxes",
    "sessions",
    "terminal",
    "workspaces",
)
_FILES = ("index.db", "index.db-shm", "index.db-wal", "serve.lock")
CONTENTS = frozenset({*_FOLDERS, *_FILES})
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def keep_private(data_dir: Path, settings_file: Path) -> None:
    """A folder that is missing or out of reach is left to the store, which makes or reports it."""
    if not os.path.isdir(data_dir) or not _is_open(data_dir):  # noqa: PTH112 - Path's may raise
        return
    try:
        if not (obstacle := _other_use(data_dir, settings_file)):
            _close(data_dir)
            log.warning("Other users had access to %s. Now only its owner has.", data_dir)
            return
    except OSError as error:
        obstacle = f"its mode cannot be changed ({error.strerror})"
    try:
        if _close_contents(data_dir):
            log.warning(
                "%s stays open to other users, because %s. What forkbot keeps in it is now closed "
                "to them. Better, set `data_dir` to a folder of its own.",
                data_dir,
                obstacle,
            )
    except OSError as error:
        log.warning(
            "Other users may be able to read the conversations and code in %s (%s). "
            "Set `data_dir` to a folder that forkbot's user owns.",
            data_dir,
            error,
        )


def _other_use(folder: Path, settings_file: Path) -> str | None:
    """Why closing the folder could lock someone out of what is not forkbot's."""
    folder = folder.resolve()
    if folder == Path(os.path.expanduser("~")).resolve():  # noqa: PTH111 - Path's raises for none
        return "it is the home folder"
    if folder == settings_file.parent.resolve():
        return "it is the folder of the settings"
    status = folder.stat()
    if status.st_uid != os.geteuid() or status.st_mode & stat.S_ISVTX:
        return "it is another user's, or everyone's"
    if foreign := {path.name for path in folder.iterdir()} - CONTENTS - {"lost+found"}:
        return f"it also holds `{min(foreign)}`"
    return None


def _close_contents(folder: Path) -> bool:
    """Returns whether anything had to change. What is missing is made now, before its first use."""
    before = {name for name in CONTENTS if (folder / name).exists()}
    for name in _FOLDERS:
        (folder / name).mkdir(mode=0o700, exist_ok=True)
    with suppress(FileExistsError):  # SQLite gives its other two files the mode of this one
        (folder / "index.db").touch(mode=0o600, exist_ok=False)
    (folder / "serve.lock").touch(mode=0o600)
    loose = [folder / name for name in before if _is_open(folder / name)]
    for path in loose:
        _close(path)
    return bool(loose) or "sessions" not in before


def _is_open(path: Path) -> bool:
    return bool(path.stat().st_mode & _OTHERS)


def _close(path: Path) -> None:
    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~_OTHERS)
    if _is_open(path):
        raise OSError(errno.ENOTSUP, "the file system ignores modes")


CHAT_TOKENS = {"slack": ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"), "discord": ("DISCORD_TOKEN",)}
_BOTS_TOKENS = (*chain(*CHAT_TOKENS.values()), "GITHUB_TOKEN")
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")


def in_use(setup: Config) -> list[str]:
    """The platforms that have a token set."""
    return [name for name, tokens in CHAT_TOKENS.items() if setup.variables.keys() & tokens]


def secrets_of(setup: Config) -> Secrets:
    """Return every secret that the settings and the variables hold."""
    variables, repos, tables = setup.variables, setup.repos.values(), setup.settings.providers

    def values_of(names: Iterable[str | None]) -> list[str]:
        return secrets_of_values(variables[name] for name in names if name and name in variables)

    # The key of an operator's own server may be an ordinary word, such as `lm-studio`.
    own_servers = {name: table for name, table in tables.items() if table.base_url}
    keys = {name: table.api_key_env for name, table in with_built_in(tables).items()}
    vendor_keys = [key for name, key in keys.items() if name not in own_servers]
    # A vendor's usual variable may be set although the provider takes its key from elsewhere.
    vendor_keys += [each.api_key_env for name, each in BUILT_IN.items() if not keys[name]]
    credentials = values_of([*_BOTS_TOKENS, *vendor_keys])
    credentials += CodexLogin.locate(variables).secrets()

    lent = [name for repo in repos for name in (*repo.env, *repo.setup_env)]
    addresses = [url for repo in repos for url in (repo.url, repo.push_url, *repo.submodules)]
    addresses += [str(table.base_url) for table in own_servers.values()]
    addresses += [value for name, value in variables.items() if name.upper() in _PROXY_VARIABLES]
    passwords = [secret for address in addresses if address for secret in secrets_in(address)]
    headers = (value for table in tables.values() for value in header_secrets(table, variables))
    values = [*values_of([*keys.values(), *lent]), *passwords, *secrets_of_values(headers)]
    return Secrets(values, credentials, setup.issued)


def catalog_of(setup: Config, client: httpx.AsyncClient, *, personal: bool) -> Catalog:
    settings = setup.settings
    variables = {name: value for name, value in setup.variables.items() if name not in _BOTS_TOKENS}
    return Catalog(
        settings.providers,
        setup.variables,
        client,
        settings.model,
        models=settings.models,
        personal=personal,
        shell=Shell(setup.file.parent, variables),
        issued=setup.issued,
    )


@asynccontextmanager
async def open_services(setup: Config, *, personal: bool = False) -> AsyncIterator[Services]:
    """`personal` is for the operator's own terminal: any model, a subscription's too."""
    setup.operator.check()
    keep_private(setup.data_dir, setup.file)
    # Each run holds a connection for as long as it streams, so a cap would queue threads unseen.
    client = httpx.AsyncClient(limits=httpx.Limits(max_connections=None))
    settings = setup.settings
    workspaces = Workspaces(
        setup.data_dir,
        hidden=setup.secret_files,
        checkpoint_budget=int(settings.limits.checkpoint_mb * 2**20),
        sandbox=settings.sandbox,
        variables=setup.variables,
        logins=setup.logins,
    )
    async with client, open_store(setup.data_dir) as store:
        services = Services(
            store=store,
            workspaces=workspaces,
            models=catalog_of(setup, client, personal=personal),
            http=client,
            choices=ModelChoices(() if personal else settings.allow_models, settings.thinking),
            repos=setup.repos,
            secrets=secrets_of(setup),
            variables=setup.variables,
            limits=settings.limits,
            ledger=await SpendingLedger.of_today(settings.limits, store.index),
            data_dir=setup.data_dir,
            operator=setup.operator,
        )
        try:
            yield services
        finally:
            await close_all(services)


def has_terminal() -> bool:
    return all(stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))


def user_name() -> str:
    return os.environ.get("USER") or "user"


async def on_interrupt(
    react: Callable[[], object], *further: signal.Signals, task_status: TaskStatus[None]
) -> None:
    """React to the first Ctrl-C or SIGTERM. A second one ends the process at once."""
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *further) as signals:
        task_status.started()
        await anext(signals)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    react()


@contextmanager
def alone(lock: Path, otherwise: str) -> Iterator[None]:
    with lock.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Problem(otherwise) from None
        yield
