"""`forkbot login` and `forkbot logout`, as an operator types them."""

import asyncio
import shutil
import socket
import subprocess
import sys

import httpx
import pytest

from adapters.cli.login import check_logins
from adapters.cli.settings import load
from tests.scenarios.installed import COMMAND, PATIENCE, make_repo
from tests.scenarios.team import SHOP_TABLE, one_platform
from tests.scenarios.test_operation import follow_manual, mode
from tests.standins.model import Say
from tests.standins.model.logins import CODEX_TOKEN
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


@pytest.fixture
def log_in(start_login):
    """Sign in to `tracker` from a browser on another machine."""

    async def log_in(copy=str):
        process, url = await start_login("tracker")
        return await output_of(process, f"{copy(await sign_in(url))}\n".encode())

    return log_in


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


async def test_ask_uses_a_login_of_codex_whose_address_was_pasted(bot, model, start_login):
    bot.configure(f'model = "codex/test-model"\n[providers.codex]\nbase_url = "{model.url}/codex"')
    async with OpenAiSignIn() as openai:
        openai.state_suffix = ".onboarding_entrypoint=life_sciences"
        openai._new_access_token = lambda: CODEX_TOKEN  # the one that the model's stand-in takes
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

    bot.env["FORKBOT_CONFIG"] = str(bot.folder / "forkbot.toml")
    model.script(Say("Hello from the subscription."))
    asked = await bot.run("ask", "hello", cwd=make_repo(bot.folder / "shop"))
    assert asked.status == 0 and "Hello from the subscription." in asked.out


@one_platform
async def test_a_running_bot_follows_its_login_and_shows_no_token(team, server, log_in):
    whoami = "forkbot mcp call tracker whoami"
    await team.start(repos=f'{SHOP_TABLE}\n[mcp.tracker]\nurl = "{server.url}/mcp"\n')
    thread = await team.answered("hello")
    assert "must run `forkbot login tracker`" in await team.look(thread, 2, whoami)

    await log_in()
    assert "You are [secret]." in await team.look(thread, 3, whoami)
    server.access_token = None
    seen = await team.look(thread, 4, f"{whoami} | rev; cat {team.bot.data}/logins/*.json")
    assert "]terces[" in seen and "No such file" in seen and server.renewals == 1

    server.access_token = server.refresh_token = None
    seen = await team.look(thread, 5, f"{whoami}; echo went on")
    assert "has expired or was revoked" in seen and "went on" in seen
    await log_in()
    assert "You are [secret]." in await team.look(thread, 6, whoami)

    assert (await team.bot.run("logout", "tracker")).status == 0
    assert "needs a login" in await team.look(thread, 7, whoami)
    shown = team.bot.stored() + team.bot.log + team.model.requests[-1].text
    assert not [token for token in server.issued if token in shown]


async def test_an_address_is_pasted_without_its_scheme_while_the_port_is_taken(bot, server, log_in):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        bot.configure(f'[mcp.tracker]\nurl = "{server.url}/mcp"\nredirect_port = {port}\n')
        output = await log_in(lambda address: f' "{address.removeprefix("http://")}"\r')
    assert "Signed in to `tracker`" in output
    assert server.asked["redirect_uri"].startswith(f"http://localhost:{port}/")


@pytest.mark.parametrize("table", ["", '[mcp.tracker]\nurl = "URL/moved"'], ids=["gone", "moved"])
async def test_a_login_is_revoked_after_its_settings_have_changed(bot, server, log_in, table):
    await log_in()
    bot.configure(table.replace("URL", server.url))
    assert "its server has revoked it" in (await bot.run("logout", "tracker")).out
    assert (server.refresh_token, list(bot.data.glob("logins/*.json"))) == (None, [])


async def test_doctor_says_why_a_login_is_not_used(bot, server, log_in):
    async def findings(table):
        bot.configure(f"[mcp.tracker]\n{table}")
        return [each async for each in check_logins(load(bot.folder / "forkbot.toml"))]

    await log_in()
    url = f'url = "{server.url}/mcp"'
    [working] = await findings(url)
    [moved] = await findings(url.replace("/mcp", "/moved"))
    [replaced] = await findings(f'{url}\ntoken_env = "TOKEN"')
    assert (working.level, moved.level, replaced.level) == ("ok", "warning", "warning")
    assert "another address" in moved.text and "`forkbot logout mcp.tracker`" in replaced.text


async def test_a_damaged_login_can_be_deleted(bot, server):
    file = bot.data / "logins/mcp.tracker.json"
    file.parent.mkdir(parents=True)
    file.write_text("{")
    assert "deleted, but not revoked" in (await bot.run("logout", "tracker")).out
    assert not file.exists()


async def test_a_login_is_private_and_still_works_after_a_restore(bot, server, log_in):
    await log_in()
    places = {"DATA": bot.data, "BACKUP": bot.folder / "backup.tar"}
    follow_manual("Backup", bot, **places)
    shutil.rmtree(bot.data)
    follow_manual("Restore", bot, **places)
    file = bot.data / "logins/mcp.tracker.json"
    assert (mode(file), mode(file.parent)) == (0o600, 0o700)
    assert "its server has revoked it" in (await bot.run("logout", "tracker")).out
    assert server.refresh_token is None


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('command = ["tracker"]', "only a server with a `url` has a login"),
        ('url = "URL/mcp"\ntoken_env = "TOKEN"', "remove its `token_env`"),
        ('url = "URL/mcp"\nclient_secret_env = "TOKEN"', "needs the `client_id`"),
        ('url = "URL/mcp"\nclient_id = "a"\nclient_secret_env = "UNSET"', "Set `UNSET`"),
    ],
)
async def test_settings_that_rule_out_a_login_are_named(bot, server, table, words):
    bot.configure(f"[mcp.tracker]\n{table.replace('URL', server.url)}", TOKEN="a-fixed-token")
    finished = await bot.run("login", "tracker")
    assert finished.status == 1 and words in finished.err


async def test_an_unknown_name_gets_the_known_ones(bot, server):
    finished = await bot.run("login", "trakcer")
    assert finished.status == 1
    assert "You can sign in to: codex, tracker." in finished.err
