import anyio
import httpx2
import pytest

from bot.logins import LoginFile
from bot.mcp.oauth import McpLogin, OwnClient
from bot.problem import Problem
from bot.secrets import IssuedTokens
from tests.standins.oauth import ProtectedMcpServer, sign_in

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
    return lambda client=None: McpLogin(file, IssuedTokens()).log_in(sign_in, PORT, (), client)


@pytest.fixture
def call(file, issued):
    """Send a request with a login that shares only the file with others, as a process does."""

    async def call():
        async with httpx2.AsyncClient(auth=McpLogin(file, issued)) as client:
            response = await client.post(file.url, json={"id": 1, "method": "tools/list"})
        assert response.status_code == 200

    return call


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


async def test_a_revoked_login_names_the_command(server, file, log_in, call, issued):
    await log_in()
    server.access_token = server.refresh_token = None
    with pytest.raises(Problem, match=r"has expired.*`forkbot login tracker`"):
        await call()
    assert await McpLogin(file, issued).has_expired()
    await log_in()
    await call()


async def test_the_next_login_asks_for_the_scope_that_a_call_lacked(server, log_in, call):
    await log_in()
    server.needed_scope = "write"
    with pytest.raises(Problem, match=r"lacks a permission.*`forkbot login tracker`"):
        await call()
    await log_in()
    assert server.asked["scope"] == "read write"
    await call()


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
    with pytest.raises(Problem, match=r"failed.*access_denied"):
        await log_in()
    await call()


async def test_a_new_login_replaces_a_damaged_file(file, log_in, call):
    await log_in()
    file.path.write_text("{")
    await log_in()
    await call()
