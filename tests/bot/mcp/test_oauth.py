import json
import sys
from dataclasses import replace

import anyio
import pytest

from bot.logins import LoginFile
from bot.mcp.client import connect
from bot.mcp.login import auth_for
from bot.mcp.oauth import McpLogin, OwnClient
from bot.mcp.settings import McpServerSettings
from bot.problem import Problem
from bot.secrets import IssuedTokens
from tests.standins.oauth import ProtectedMcpServer, sign_in

CALL_IN_A_PROCESS = """
import anyio, httpx2, pathlib, sys
from bot.logins import LoginFile
from bot.mcp.oauth import McpLogin
from bot.secrets import IssuedTokens

async def call(data_dir, url):
    login = McpLogin(LoginFile(pathlib.Path(data_dir), "mcp.tracker", url), IssuedTokens())
    async with httpx2.AsyncClient(auth=login) as client:
        (await client.post(url, json={"id": 1, "method": "tools/list"})).raise_for_status()

anyio.run(call, *sys.argv[1:])
"""
PORT = 8976  # only named in the redirect, which `sign_in` does not follow


@pytest.fixture
async def server():
    async with ProtectedMcpServer() as server:
        yield server


@pytest.fixture
def file(server, tmp_path):
    return LoginFile(tmp_path, "mcp.tracker", f"{server.url}/mcp")


@pytest.fixture
def issued():
    return IssuedTokens()


@pytest.fixture
def log_in(file):
    def log_in(client=None, scopes=()):
        return McpLogin(file, IssuedTokens()).log_in(sign_in, PORT, scopes, client)

    return log_in


@pytest.fixture
def call(file, issued):
    """Call a tool over a connection of its own, as the bot does."""

    async def call(url=file.url):
        settings = McpServerSettings(url=url)
        auth = auth_for("tracker", settings, file.data_dir, issued)
        async with connect(settings, auth) as connection:
            assert not (await connection.call_tool("whoami", {})).is_error

    return call


async def test_a_call_without_a_login_names_the_command(call):
    with pytest.raises(Problem, match=r"`tracker` needs a login.*`forkbot login tracker`"):
        await call()


@pytest.mark.parametrize(
    "table",
    [
        {"url": "http://127.0.0.1/mcp", "token_env": "TOKEN"},
        {"url": "http://bot:password@127.0.0.1/mcp"},
        {"command": ["tracker"]},
    ],
)
def test_a_login_does_not_replace_other_credentials(table, tmp_path, issued):
    assert auth_for("tracker", McpServerSettings(**table), tmp_path, issued) is None


async def test_another_address_does_not_get_the_token(server, log_in, call):
    await log_in()
    assert server.refused.get_nowait() is None  # the sign-in's own question
    with pytest.raises(Problem, match=r"made for another address.*`forkbot login tracker`"):
        await call(f"{server.url}/moved")
    assert server.refused.get_nowait() is None
    await call()


async def test_a_token_past_its_lifetime_is_renewed_before_it_is_sent(server, file, log_in, call):
    await log_in()
    server.refused.get_nowait()
    values = file.read()
    stored = json.loads(values["tokens"])
    stored["tokens"] |= {"issued_at": 0, "expires_at": 3600}
    await file.write({"tokens": json.dumps(stored)})
    await call()
    assert server.renewals == 1 and server.refused.empty()


async def test_two_processes_cause_one_renewal(server, file, log_in):
    await log_in()
    server.refused.get_nowait()
    server.access_token = None
    server.may_answer.clear()
    command = [sys.executable, "-c", CALL_IN_A_PROCESS, str(file.data_dir), file.url]
    async with anyio.create_task_group() as processes:
        for _ in range(2):
            processes.start_soon(anyio.run_process, command)
        for _ in range(2):  # both hold the old token before either gets a new one
            await server.refused.get()
        server.may_answer.set()
    assert server.renewals == 1
    assert server.refresh_token in file.path.read_text()


async def test_a_renewal_under_way_does_not_undo_a_new_login(server, file, log_in, call):
    await log_in()
    server.access_token = None
    server.may_answer.clear()
    async with anyio.create_task_group() as calls:
        calls.start_soon(call)
        await server.renewing.wait()
        await log_in()
        server.may_answer.set()
    assert server.refresh_token in file.path.read_text()


async def test_many_refused_calls_cause_one_renewal(server, log_in, call, issued):
    await log_in()
    server.access_token = None
    async with anyio.create_task_group() as calls:
        for _ in range(4):
            calls.start_soon(call)
    assert server.renewals == 1
    assert set(server.issued) <= set(issued.values)


async def test_a_cancellation_loses_no_refresh_token(server, file, log_in, call):
    await log_in()
    server.access_token = None
    server.may_answer.clear()
    async with anyio.create_task_group() as calls:
        calls.start_soon(call)
        await server.renewing.wait()
        calls.cancel_scope.cancel()
        server.may_answer.set()
    assert server.refresh_token in file.path.read_text()


async def test_an_outage_keeps_the_login(server, file, log_in, call, issued):
    await log_in()
    server.access_token, server.is_down = None, True
    with pytest.raises(Problem, match=r"could not be renewed.*503.*It is kept"):
        await call()
    assert server.refresh_token in file.path.read_text()
    assert not await McpLogin(file, issued).has_expired()

    stored = json.loads(file.read()["tokens"])
    stored["failure"]["retry_at"] = 0  # the pause before the next attempt is over
    await file.write({"tokens": json.dumps(stored)})
    server.is_down = False
    await call()


async def test_a_revoked_login_names_the_command(server, file, log_in, call, issued):
    await log_in()
    server.access_token = server.refresh_token = None
    with pytest.raises(Problem, match=r"has expired.*invalid_grant.*`forkbot login tracker`"):
        await call()
    assert await McpLogin(file, issued).has_expired()
    await log_in()
    await call()


async def test_the_next_login_asks_for_the_scope_that_a_call_lacked(server, log_in, call):
    await log_in()
    server.needed_scope = "write"
    with pytest.raises(Problem, match=r"lacks a permission.*\(write\).*`forkbot login tracker`"):
        await call()
    await log_in()
    assert server.asked["scope"] == "read write"
    await call()


async def test_a_call_cannot_widen_the_scopes_that_the_operator_has_set(server, log_in, call):
    await log_in(scopes=["read"])
    server.needed_scope = "admin"
    with pytest.raises(Problem, match="lacks a permission"):
        await call()
    await log_in(scopes=["read"])
    assert server.asked["scope"] == "read"


async def test_a_scope_that_is_declined_is_not_asked_for_again(server, log_in, call):
    await log_in()
    server.needed_scope = "admin"
    with pytest.raises(Problem, match="lacks a permission"):
        await call()
    server.needed_scope, server.declines = "read", True
    with pytest.raises(Problem, match="access_denied"):
        await log_in()
    server.declines = False
    await log_in()
    assert server.asked["scope"] == "read"


async def test_a_refusal_gives_no_advice_that_only_a_programmer_could_follow(server, log_in):
    server.pkce_methods = []
    with pytest.raises(Problem, match=r"does not advertise PKCE with S256\.$"):
        await log_in()


async def test_a_server_that_is_down_fails_the_sign_in_with_the_cause(server, log_in):
    await server.stop_listening()
    with pytest.raises(Problem, match=r"request to http://127.0.0.1:\d+ failed \(.*connect"):
        await log_in()


async def test_an_address_that_cannot_be_parsed_is_a_problem(file, issued):
    with pytest.raises(Problem, match=r"`mcp.tracker.url` is not a valid address"):
        McpLogin(replace(file, url="http://127.0.0.1:port/mcp"), issued)


async def test_a_server_without_registration_takes_the_operators_client(server, log_in, call):
    server.registers_clients, server.clients = False, {"ours": "our-own-secret"}
    redirect = f"http://localhost:{PORT}/callback/tracker"
    with pytest.raises(Problem, match=f"{redirect}.*`client_id`"):
        await log_in()
    await log_in(OwnClient("ours", "our-own-secret"))
    assert server.asked["redirect_uri"] == redirect
    server.access_token = None
    await call()
    assert server.renewals == 1


async def test_the_operators_client_does_not_follow_a_change_of_issuer(server, file, log_in):
    server.clients = {"ours": "our-own-secret"}
    await log_in(OwnClient("ours", "our-own-secret"))
    values = file.read()
    values["tokens"] = values["tokens"].replace(f'"issuer":"{server.url}"', '"issuer":"earlier"')
    await file.write(values)
    with pytest.raises(Problem, match=r"belongs to earlier.*log out first"):
        await log_in(OwnClient("ours", "our-own-secret"))


async def test_a_declined_sign_in_leaves_the_older_login(server, log_in, call):
    await log_in()
    server.declines = True
    with pytest.raises(Problem, match=r"failed.*access_denied.*Ask your administrator"):
        await log_in()
    await call()


async def test_a_new_login_replaces_a_damaged_file(file, log_in, call):
    await log_in()
    file.path.write_text("{")
    with pytest.raises(Problem, match=r"is damaged\. Run `forkbot login tracker`"):
        await call()
    await log_in()
    await call()
