"""The logins that `forkbot login` has stored must keep working."""

import shutil
from pathlib import Path

import httpx
import httpx2
import pytest

from bot.logins import LoginFile
from bot.mcp.oauth import McpLogin
from bot.providers.catalog import Catalog
from bot.secrets import IssuedTokens


@pytest.fixture
def data_dir(tmp_path):
    shutil.copytree(Path(__file__).with_name("logins"), tmp_path / "logins")
    return tmp_path


async def test_the_login_of_codex_opens(data_dir):
    async with httpx.AsyncClient(transport=httpx.MockTransport(pytest.fail)) as client:
        variables = {"CODEX_HOME": str(data_dir)}
        catalog = Catalog({}, variables, client, personal=True, data_dir=data_dir)
        credential = await catalog.find("codex/gpt-6.2-sol").provider.auth.read()
    assert credential.secret.endswith(".9f42f4b164358b39")
    assert credential.headers == {"chatgpt-account-id": "account-test-51c8"}


async def test_the_login_of_an_mcp_server_opens(data_dir):
    file = LoginFile(data_dir, "mcp.tracker", "http://127.0.0.1:44997/mcp")
    echo = httpx2.MockTransport(
        lambda sent: httpx2.Response(200, text=sent.headers["authorization"])
    )
    async with httpx2.AsyncClient(auth=McpLogin(file, IssuedTokens()), transport=echo) as client:
        assert (await client.post(file.url)).text == "Bearer 3e7d740d9d095001497e23bef9d8f433"
