"""`forkbot login` and `forkbot logout`, as an operator types them."""

import asyncio
import subprocess
import sys

import httpx
import pytest

from tests.scenarios.installed import COMMAND, PATIENCE
from tests.standins.oauth import OpenAiSignIn, ProtectedMcpServer, sign_in


@pytest.fixture
async def server(bot):
    async with ProtectedMcpServer() as server:
        bot.configure(f'[mcp.tracker]\nurl = "{server.url}/mcp"\n')
        yield server


@pytest.fixture
async def start_login(bot):
    """Start `forkbot login`, and return its process and the address that it says to open."""
    processes = []

    async def start_login(name, program=(COMMAND,)):
        processes.append(await bot.spawn("login", name, program=program, stdin=subprocess.PIPE))
        async with asyncio.timeout(PATIENCE):
            async for line in processes[-1].stdout:
                if line.startswith(b"http"):
                    return processes[-1], line.decode().strip()
        pytest.fail((await processes[-1].stderr.read()).decode())

    yield start_login
    for process in processes:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def output_of(process, typed=b""):
    process.stdin.write(typed)
    await asyncio.wait_for(process.wait(), PATIENCE)  # its input stays open, like a terminal
    assert (process.returncode, await process.stderr.read()) == (0, b"")
    return (await process.stdout.read()).decode()


async def test_a_browser_on_this_machine_ends_the_login(bot, server, start_login):
    process, url = await start_login("tracker")
    final_address = (await sign_in(url)).replace("localhost", "127.0.0.1")
    async with httpx.AsyncClient() as browser:
        assert (await browser.get(final_address.replace("state=", "state=x"))).status_code == 400
        assert (await browser.get(final_address)).status_code == 200
    assert "Signed in to `tracker`" in await output_of(process)
    assert server.access_token in (bot.data / "logins/mcp.tracker.json").read_text()

    assert "its server has revoked it" in (await bot.run("logout", "tracker")).out
    assert (server.refresh_token, list(bot.data.glob("logins/*.json"))) == (None, [])
    assert "There is no login `tracker`" in (await bot.run("logout", "tracker")).err


async def test_a_pasted_address_ends_the_login_of_codex(bot, start_login):
    bot.configure("")
    async with OpenAiSignIn() as openai:
        script = (
            "from bot.providers import codex_login\n"
            f"codex_login._OAUTH_URL = '{openai.url}/oauth'\n"
            "from adapters.cli.entry import main; main()"
        )
        process, url = await start_login("codex", program=(sys.executable, "-c", script))
        output = await output_of(process, f"{url}\n{await sign_in(url)}\n".encode())
    assert "That is not where this sign-in ends" in output
    assert "Signed in." in output
    assert openai.refresh_token in (bot.data / "logins/codex.json").read_text()


async def test_an_unknown_name_gets_the_known_ones(bot, server):
    finished = await bot.run("login", "trakcer")
    assert finished.status == 1
    assert "You can sign in to: codex, tracker." in finished.err
