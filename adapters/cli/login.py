"""`forkbot login` and `forkbot logout`, and what `doctor` says of the stored logins."""

from dataclasses import replace

from adapters.cli.console import Console
from adapters.cli.data_dir import make_private
from adapters.cli.login_redirect import receiving_redirect
from adapters.cli.logs import LogSettings, start_logging
from adapters.cli.settings import Config
from adapters.cli.wiring import http_client, secrets_of
from adapters.findings import Finding, Findings
from bot.logins import DamagedLogin, LoginFile, stored_logins
from bot.mcp.login import can_log_in, login_file
from bot.mcp.oauth import McpLogin, OwnClient
from bot.mcp.settings import McpServerSettings
from bot.problem import Problem
from bot.providers.catalog import with_built_in
from bot.providers.codex_login import REDIRECT_PORT, OwnCodexLogin
from bot.settings import quoted_variable

_CODEX = "codex"


async def log_in(config: Config, name: str) -> bool:
    """Sign in to `codex` or to an MCP server, and store the login."""
    console = _console(config)
    make_private(config.data_dir, config.file)
    try:
        if name == _CODEX:
            await _log_in_to_codex(config, console)
        else:
            await _log_in_to_server(config, name.removeprefix("mcp."), console)
    except Problem as problem:  # it may quote the server
        raise Problem(console.sanitize(str(problem))) from None
    return True


async def log_out(config: Config, name: str) -> bool:
    """Delete a login, even one whose server has left the settings."""
    console = _console(config)
    file = _file(config, name if name == _CODEX else f"mcp.{name.removeprefix('mcp.')}")
    if file.name not in (stored := stored_logins(config.data_dir)):
        known = ", ".join(stored) or "none"
        raise Problem(f"There is no login `{name}`. The stored logins are: {known}.")
    try:
        # The tokens are revoked where they were issued, whatever the settings say now.
        is_revoked = await _revoke(config, replace(file, url=file.stored_url() or file.url))
    except DamagedLogin:
        await file.delete()
        is_revoked = False
    if is_revoked:
        console.print("The login is deleted, and its server has revoked it.")
    else:
        console.print("The login is deleted, but not revoked. Revoke it in your account there.")
    return True


async def check_logins(config: Config) -> Findings:
    """Report on each stored login, without asking a server."""
    for name in stored_logins(config.data_dir):
        try:
            yield await _check_login(config, _file(config, name))
        except Problem as problem:
            yield Finding("failure", str(problem))


async def _revoke(config: Config, file: LoginFile) -> bool:
    """Delete a login, and return whether its server has also revoked it."""
    if file.name != _CODEX:
        return await McpLogin(file, config.issued_tokens).log_out()
    async with http_client() as client:
        return await OwnCodexLogin(file, client, config.issued_tokens).log_out()


async def _check_login(config: Config, file: LoginFile) -> Finding:
    if not file.url:
        remedy = f"`forkbot logout {file.name}` deletes it"
        return Finding("warning", f"No server uses the login of `{file.name}`. {remedy}.")
    if not file.read():
        text = f"The login of `{file.name}` is for another address, and is not used."
        return Finding("warning", f"{text} Run {file.command}.")
    if file.name != _CODEX and await McpLogin(file, config.issued_tokens).has_expired():
        return Finding("failure", f"The login of `{file.name}` has expired. Run {file.command}.")
    return Finding("ok", f"`{file.name}` has a login.")


async def _log_in_to_codex(config: Config, console: Console) -> None:
    file = _file(config, _CODEX)
    async with http_client() as client, receiving_redirect(REDIRECT_PORT, console) as redirect:
        await OwnCodexLogin(file, client, config.issued_tokens).log_in(redirect.authorize)
    console.print("Signed in. `forkbot chat` and `forkbot ask` can now use `codex/` models.")


async def _log_in_to_server(config: Config, name: str, console: Console) -> None:
    server = config.settings.mcp.get(name)
    if server is None:
        known = ", ".join([_CODEX, *config.settings.mcp])
        raise Problem(f"{config.file} has no [mcp.{name}]. You can sign in to: {known}.")
    if not server.url:
        raise Problem(f"`{name}` is a command, and only a server with a `url` has a login.")
    if not can_log_in(server):
        other = "its `token_env`" if server.token_env else "the user from its `url`"
        raise Problem(f"`{name}` has fixed credentials. To sign in instead, remove {other}.")
    client = _own_client(config, server)
    login = McpLogin(login_file(name, server, config.data_dir), config.issued_tokens)
    async with receiving_redirect(server.redirect_port or 0, console) as redirect:
        await login.log_in(redirect.authorize, redirect.port, server.scopes, client)
    console.print(f"Signed in to `{name}`. A running bot uses the login from its next call.")


def _own_client(config: Config, server: McpServerSettings) -> OwnClient | None:
    if not server.client_id:
        if server.client_secret_env:
            raise Problem("`client_secret_env` needs the `client_id` that the secret belongs to.")
        return None
    if not (variable := server.client_secret_env):
        return OwnClient(server.client_id)
    if not (secret := config.variables.get(variable, "").strip()):
        raise Problem(f"Set {quoted_variable(variable)} in the environment or in `.env`.")
    return OwnClient(server.client_id, secret)


def _file(config: Config, name: str) -> LoginFile:
    """Return the file of `codex` or of `mcp.NAME`. Its `url` is empty if no server uses it."""
    if name == _CODEX:
        url = with_built_in(config.settings.providers)[_CODEX].base_url
        return LoginFile(config.data_dir, name, str(url))
    server = config.settings.mcp.get(name.removeprefix("mcp."))
    return LoginFile(
        config.data_dir, name, str(server.url) if server and can_log_in(server) else ""
    )


def _console(config: Config) -> Console:
    console = Console()
    console.secrets = secrets_of(config)
    start_logging(LogSettings(level="error"), console.secrets)
    return console
