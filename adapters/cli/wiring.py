"""Puts the bot's parts together from the settings."""

import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from itertools import chain

import anyio
import httpx
from anyio.abc import TaskStatus

from adapters.cli.privacy import keep_private
from adapters.cli.settings.loading import Setup
from bot.branches.models.choices import Choices
from bot.branches.models.ledger import Ledger
from bot.branches.sandbox.idle import close_all
from bot.branches.services import Services
from bot.providers.access import Shell, header_secrets
from bot.providers.built_in import BUILT_IN
from bot.providers.catalog import Catalog, with_built_in
from bot.providers.codex import CodexLogin
from bot.secrets import Secrets, secrets_in, secrets_of_values
from bot.sessions.store import open_store
from bot.workspace.workspaces import Workspaces

CHAT_TOKENS = {"slack": ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"), "discord": ("DISCORD_TOKEN",)}
_BOTS_TOKENS = (*chain(*CHAT_TOKENS.values()), "GITHUB_TOKEN")
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")


def in_use(setup: Setup) -> list[str]:
    """The platforms that have a token set."""
    return [name for name, tokens in CHAT_TOKENS.items() if setup.variables.keys() & tokens]


def secrets_of(setup: Setup) -> Secrets:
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


def catalog_of(setup: Setup, client: httpx.AsyncClient, *, personal: bool) -> Catalog:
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
async def open_services(setup: Setup, *, personal: bool = False) -> AsyncIterator[Services]:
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
            choices=Choices(() if personal else settings.allow_models, settings.thinking),
            repos=setup.repos,
            secrets=secrets_of(setup),
            variables=setup.variables,
            limits=settings.limits,
            ledger=await Ledger.of_today(settings.limits, store.index),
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
