"""Builds the bot's services, model catalog and secret mask from the settings."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import httpx

from adapters.cli.data_dir import exclusive_lock, make_private
from adapters.cli.settings import Config
from bot.branches.branch import Branches
from bot.branches.cleanup import close_all
from bot.branches.scheduling import RunSlots
from bot.branches.services import Services
from bot.branches.settings import AllowedModels
from bot.branches.spending import SpendingLedger
from bot.branches.workspace_events import handling_workspace_events
from bot.chat.forge_reading import read_forge
from bot.forge.forges import Forges
from bot.forge.github.app_key import KEY_VARIABLE, key_secrets
from bot.problem import Problem
from bot.providers.auth import CodexLogin, KeyCommandShell, header_secrets
from bot.providers.catalog import Catalog, with_built_in
from bot.providers.settings import BUILT_IN
from bot.secrets import Secrets, secrets_in, secrets_of_values
from bot.sessions.store import open_store
from bot.telemetry import Meter
from bot.workspace.api import Workspaces
from bot.workspace.local import LocalWorkspaces
from bot.workspace.settings import KubernetesSettings

if TYPE_CHECKING:
    from bot.mcp.servers import McpServers
    from bot.workspace.pods.workspaces import PodWorkspaces

CHAT_TOKENS = {"slack": ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"), "discord": ("DISCORD_TOKEN",)}
"""The variables that hold each platform's tokens."""
FORGE_TOKENS = ("GITHUB_TOKEN", "GITLAB_TOKEN", "GITEA_TOKEN")
_BOT_TOKENS = (*chain(*CHAT_TOKENS.values()), *FORGE_TOKENS, KEY_VARIABLE)
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY")


@asynccontextmanager
async def open_branches(
    config: Config,
    client: httpx.AsyncClient | None = None,
    *,
    forges: Forges | None = None,
    personal: bool = False,
    meter: Meter | None = None,
    serving: bool = False,
) -> AsyncIterator[Branches]:
    """Open everything that branches need, and close it all on leaving, `client` included.

    `personal` is for the operator's own terminal, where any model may be used, even one that is
    paid for by a subscription. `serving` is for the data folder's one `forkbot serve`, to which
    alone `[kubernetes]` applies.
    """
    config.operator_files.check()
    make_private(config.data_dir, config.file)
    client, meter = client or http_client(), meter or Meter()
    settings, forges = config.settings, forges or forges_of(config, client)
    pods = settings.kubernetes if serving else None
    local = LocalWorkspaces(
        config.data_dir,
        hidden=config.secret_files,
        checkpoint_budget=int(settings.limits.checkpoint_mb * 2**20),
        sandbox=settings.sandbox.with_local_toolchains if pods else settings.sandbox,
        variables=config.variables,
        logins=config.logins,
        pull_refs_of=lambda url: table.PULL_REFS if (table := forges.table_of(url)) else None,
        find_skills=config.operator_files.skill_folders,
    )
    async with (
        client,
        open_store(config.data_dir) as store,
        _only_server(config.data_dir) if serving else nullcontext(),
        local.running(),
        open_pods(config, pods, local) if pods else nullcontext(local) as workspaces,
        open_mcp_servers(config, workspaces, personal=personal) as mcp_servers,
    ):
        catalog = build_catalog(config, client, personal=personal)
        slots = RunSlots(settings.limits.runs_at_once)
        if not isinstance(workspaces, LocalWorkspaces):
            meter.watch("pods", workspaces.pool.count)
        meter.watch("runs_going", lambda: len(slots.running))
        meter.watch("runs_waiting", lambda: len(slots.waiting))
        services = Services(
            store=store,
            workspaces=workspaces,
            models=AllowedModels(
                catalog, () if personal else settings.allow_models, settings.thinking
            ),
            ledger=await SpendingLedger.of_today(settings.limits, store.index),
            slots=slots,
            meter=meter,
            data_dir=config.data_dir,
            repos=config.repos,
            limits=settings.limits,
            secrets=secrets_of(config),
            variables=config.variables,
            operator=config.operator_files,
            mcp=mcp_servers,
        )
        branches = Branches(services)
        reader = partial(read_forge, forges)
        async with handling_workspace_events(branches, reader):
            try:
                yield branches
            finally:
                await close_all(branches)


@asynccontextmanager
async def _only_server(data_dir: Path) -> AsyncIterator[None]:
    in_use = f"Another `forkbot serve` is using {data_dir}. Stop it, or change `data_dir`."
    with exclusive_lock(data_dir / "serve.lock", in_use):
        yield


def open_pods(
    config: Config, table: KubernetesSettings, local: LocalWorkspaces
) -> AbstractAsyncContextManager["PodWorkspaces"]:
    """Return a context manager that serves workspaces from pods, on the data folder of `local`."""
    try:
        from bot.workspace.pods.workspaces import IdleTimes, in_pods
    except ModuleNotFoundError as error:
        raise Problem(
            f"[kubernetes] needs the package `{error.name}`. "
            "In forkbot's folder, run: pip install '.[kubernetes]'"
        ) from None

    table = table.model_copy(update={"address": table.address or config.variables.get("POD_IP")})
    repos = {
        name: table.for_repo(repo.image, repo.resources) for name, repo in config.repos.items()
    }
    limits = config.settings.limits
    idle = IdleTimes(limits.idle_sandbox_minutes * 60, limits.idle_workspace_hours * 3600)
    return in_pods(local, config.settings.sandbox, table, repos, idle)


@asynccontextmanager
async def open_mcp_servers(
    config: Config, workspaces: Workspaces, *, personal: bool = False
) -> AsyncIterator["McpServers | None"]:
    """Yield the operator's MCP servers, if there are any. With `personal`, no channel is barred."""
    if not (tables := config.settings.mcp):
        yield None
        return
    from bot.mcp.servers import McpServers

    if personal:
        tables = {name: each.model_copy(update={"channels": ()}) for name, each in tables.items()}
    servers = McpServers(
        tables, config.variables, config.data_dir, config.issued_tokens, workspaces
    )
    async with servers.running():
        yield servers


def http_client() -> httpx.AsyncClient:
    """Return the client for the models and the forge."""
    # Each run holds a connection for as long as it streams, so a cap would queue threads unseen.
    return httpx.AsyncClient(limits=httpx.Limits(max_connections=None))


def forges_of(config: Config, client: httpx.AsyncClient) -> Forges:
    return Forges(config.settings.forges, config.variables, client, config.issued_tokens)


def build_catalog(config: Config, client: httpx.AsyncClient, *, personal: bool) -> Catalog:
    """Return the catalog of models. An `api_key_command` gets no chat or forge token."""
    settings = config.settings
    variables = {name: value for name, value in config.variables.items() if name not in _BOT_TOKENS}
    return Catalog(
        settings.providers,
        config.variables,
        client,
        settings.model,
        models=settings.models,
        personal=personal,
        shell=KeyCommandShell(config.file.parent, variables),
        issued=config.issued_tokens,
        data_dir=config.data_dir,
    )


def configured_platforms(config: Config) -> list[str]:
    """Return the names of the chat platforms that have a token set."""
    return [name for name, tokens in CHAT_TOKENS.items() if config.variables.keys() & tokens]


def secrets_of(config: Config) -> Secrets:
    """Return every secret that the settings and the variables hold."""
    variables, repos, tables = config.variables, config.repos.values(), config.settings.providers

    def values_of(names: Iterable[str | None]) -> list[str]:
        return secrets_of_values(variables[name] for name in names if name and name in variables)

    # The key of an operator's own server may be an ordinary word, such as `lm-studio`.
    own_servers = {name: table for name, table in tables.items() if table.base_url}
    keys = {name: table.api_key_env for name, table in with_built_in(tables).items()}
    vendor_keys = [key for name, key in keys.items() if name not in own_servers]
    # A vendor's usual variable may be set although the provider takes its key from elsewhere.
    vendor_keys += [each.api_key_env for name, each in BUILT_IN.items() if not keys[name]]
    mcp_servers = config.settings.mcp.values()
    mcp_variables = [name for server in mcp_servers for name in server.variables]
    credentials = values_of([*_BOT_TOKENS, *vendor_keys, *mcp_variables])
    credentials += [secret for server in mcp_servers for secret in server.secrets]
    credentials += key_secrets(variables.get(KEY_VARIABLE, ""))
    credentials += CodexLogin.locate(variables).secrets()

    repo_variables = [name for repo in repos for name in (*repo.env, *repo.setup_env)]
    urls = [url for repo in repos for url in (repo.url, repo.push_url, *repo.submodules)]
    urls += [str(table.base_url) for table in own_servers.values()]
    urls += [value for name, value in variables.items() if name.upper() in _PROXY_VARIABLES]
    passwords = [secret for url in urls if url for secret in secrets_in(url)]
    headers = (value for table in tables.values() for value in header_secrets(table, variables))
    values = values_of([*keys.values(), *repo_variables])
    values += [*passwords, *secrets_of_values(headers)]
    return Secrets(values, credentials, config.issued_tokens)
