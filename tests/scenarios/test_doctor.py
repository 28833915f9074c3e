"""`forkbot doctor`, `--version` and `--help`."""

import asyncio
import json
import re
import shlex
import signal
import sys
from contextlib import asynccontextmanager
from importlib.metadata import version

import pytest
from aiohttp import web

from tests.scenarios.installed import git, make_repo
from tests.scenarios.team import SHOP_TABLE, one_platform
from tests.standins.discord import DiscordStandin
from tests.standins.slack import SlackStandin

_GET = (
    "import sys, os, urllib.request as r; "
    "del os.environ['no_proxy'], os.environ['NO_PROXY']; r.urlopen('http://' + sys.argv[1])"
)


def get(host):
    return shlex.join(["python3", "-c", _GET, host]) + " 2>/dev/null"


@asynccontextmanager
async def a_site():
    async def hello(request):
        return web.Response()

    runner = web.ServerRunner(web.Server(hello, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def marked(result, mark):
    return re.findall(rf"^  {mark} (.*(?:\n    .*)*)", result.out, flags=re.MULTILINE)


def assert_each_holds(texts, parts):
    assert len(texts) == len(parts), texts
    for text, part in zip(texts, parts, strict=True):
        assert part in text


@pytest.mark.slow
@one_platform
async def test_all_is_well_beside_a_running_bot_which_misses_nothing(github, team):
    await team.start_on(github, repo=f'forge_channel = "{team.chat.channel}"')
    (team.bot.folder / ".env").chmod(0o600)
    socket, refs = team.chat.sockets.newest(), git(github.repo.folder, "show-ref")
    result = await team.bot.run("doctor")
    assert (result.status, result.out.splitlines()[-1]) == (0, "All is well."), result.out
    assert team.chat.sockets.newest() is socket
    assert (len(team.model.requests), git(github.repo.folder, "show-ref")) == (1, refs)
    assert "GitHub accepts GITHUB_TOKEN for acme/shop." in marked(result, "✓")
    assert "Forge channel of shop\n  ✓" in result.out


async def test_each_fault_is_found_with_its_remedy_and_no_secret_is_shown(bot, model, github):
    url = github.host("acme/shop", make_repo(bot.folder / "shop"))
    github.git.read_only = True
    async with SlackStandin() as slack, DiscordStandin(content_intent=False) as discord:
        slack.scopes -= {"files:write", "im:read"}
        discord.add_channel(deny=["attach_files"])
        discord.add_channel(deny=["view_channel"])
        discord.add_forum()
        secrets = slack.env | discord.env | github.env
        secrets |= {"SLACK_APP_TOKEN": "xapp-revoked", "TEST_MODEL_KEY": "sk-a-wrong-key"}
        tables = [slack.settings(), discord.settings(), github.settings()]
        tables += [model.settings("anthropic"), f'[repos.shop]\nurl = "{url}"']
        tables += ['[repos.gone]\nurl = "gone"\n[sandbox]\ntoolchains = ["/no/such/go"]']
        bot.configure("\n".join(['model = "test/test-model"', *tables]), **secrets)
        with (bot.folder / ".env").open("a") as env_file:
            env_file.write("a stray line\n")
        (bot.folder / ".env").chmod(0o644)
        git(bot.folder, "init", "-q")
        result = await bot.run("doctor")
        assert slack.sockets.newest() is None and "sync" not in discord.calls

    assert (result.status, result.err) == (1, "")
    failures = [
        "/no/such/go",
        "Cannot fetch",
        "Check `TEST_MODEL_KEY`",
        "files:write, im:read. Add",
    ]
    assert_each_holds(marked(result, "✗"), [*failures, "Set SLACK_APP_TOKEN", "Intent is off"])
    warnings = ["is skipped", "chmod 600", ".gitignore", "`!pr` cannot push", "2 of the 3 channels"]
    assert_each_holds(marked(result, "!"), warnings)
    assert "#channel-2 lacks Attach Files\n" in result.out
    assert not any(secret in result.out for secret in secrets.values())
    assert not bot.data.exists()


@pytest.mark.slow
async def test_settings_that_cannot_be_read_are_a_finding(bot):
    bot.configure("modle = 1")
    result = await bot.run("doctor")
    assert_each_holds(marked(result, "✗"), ["the nearest valid one is `model`"])
    assert (result.status, marked(result, "✓")) == (1, ["It starts, and runs bash and git."])


@pytest.mark.slow
async def test_a_host_with_no_bubblewrap_and_no_place_for_data(bot):
    bot.configure("")
    bot.data.write_text("")
    bot.env["PATH"] = "/nonexistent"
    result = await bot.run("doctor")
    assert_each_holds(marked(result, "✗"), ["apt install bubblewrap", "another `data_dir`"])


async def test_a_loopback_entry_that_leads_nowhere_draws_a_warning(bot):
    bot.configure('[sandbox]\nallow_hosts = ["localhost", "127.0.0.2:80", "localhost:3141"]')
    result = await bot.run("doctor")
    warnings = [text for text in marked(result, "!") if "in allow_hosts" in text]
    assert_each_holds(warnings, ["`localhost` in", "`127.0.0.2:80` in"])


async def test_an_image_without_kubernetes_draws_a_warning(bot):
    make_repo(bot.folder / "shop")
    bot.cluster = None
    bot.configure(f'{SHOP_TABLE}image = "example.com/shop"\nresources.limits.cpu = "1"')
    result = await bot.run("doctor")
    assert "! `image` and `resources` of `repos.shop` have no effect without" in result.out


@pytest.mark.slow
async def test_what_keeps_forkbot_from_a_cluster_is_named(bot):
    async def failure(table, **options):
        bot.configure(f'[kubernetes]\nimage = "example.com/forkbot"\nport = 0\n{table}')
        result = await bot.run("doctor", **options)
        assert "It starts, and runs bash and git." in marked(result, "✓")
        [text] = marked(result, "✗")
        return text

    bot.cluster, bot.env["KUBECONFIG"] = None, str(bot.folder / "no-kubeconfig")
    script = "import sys; sys.modules['lightkube'] = None; import adapters.cli.entry as e; e.main()"
    assert "pip install '.[kubernetes]'" in await failure(
        "", program=(sys.executable, "-c", script)
    )
    assert "Set `address` in [kubernetes]" in await failure("")
    assert "no access to a cluster" in await failure('address = "127.0.0.1"')


async def test_a_trial_lists_the_hosts_of_each_command_and_leaves_nothing(bot):
    make_repo(bot.folder / "shop")
    async with a_site() as index, a_site() as service, a_site() as unlisted:
        commands = {
            "setup": f"{get(index)} && touch installed",
            "start": f"{get(service)} && touch /tmp/started",
            "check": f"{get(unlisted)}; {get('cdn.invalid')}; ls installed /tmp/started",
        }
        table = "".join(f"{key} = '''{command} '''\n" for key, command in commands.items())
        bot.configure(f'{SHOP_TABLE}{table}allow_hosts = ["{index}", "{service}"]')
        before = set(bot.folder.iterdir())
        result = await bot.run("doctor", "--repo", "shop")

    assert result.status == 0, result.out
    reached = [text for text in marked(result, "✓") if "reached" in text]
    assert reached == [f"`setup` reached {index}", f"`start` reached {service}"]
    line = f'allow_hosts = ["{index}", "{service}", "{unlisted}", "cdn.invalid"]'
    warnings = [f"was refused {unlisted}, cdn.invalid", line, "--allow-unlisted"]
    assert_each_holds(marked(result, "!"), warnings)
    assert set(bot.folder.iterdir()) == before


async def test_a_trial_names_the_hosts_that_come_after_a_refused_one(bot):
    make_repo(bot.folder / "shop")
    async with a_site() as index, a_site() as files, a_site() as service:
        commands = f"setup = '''{get(index)} && {get(files)}'''\ncheck = '''{get(service)}'''"
        bot.configure(SHOP_TABLE + commands)
        bot.env["PIP_INDEX_URL"] = f"http://{index}"
        wary = await bot.run("doctor", "--repo", "shop")
        whole = await bot.run("doctor", "--repo", "shop", "--allow-unlisted")

    assert f"allow_hosts = {json.dumps(sorted([index, service]))}" in wary.out
    assert f"allow_hosts = {json.dumps(sorted([index, files, service]))}" in whole.out
    assert "`forkbot init --mirrors` adds them" in wary.out
    assert f"In a thread, `check` would be refused {service}" in whole.out
    assert "--allow-unlisted" not in whole.out
    assert (wary.status, whole.status) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["setup", "start", "check"])
async def test_a_command_that_fails_shows_the_end_of_its_log(bot, key):
    make_repo(bot.folder / "shop")
    table = f'{key} = "echo no luck with $KEY; exit 3"\nenv = ["KEY"]'
    bot.configure(SHOP_TABLE + table, KEY="a-secret-value")
    result = await bot.run("doctor", "--repo", "shop")
    [failure] = marked(result, "✗")
    assert result.status == 1
    assert f"`{key}`" in failure and failure.endswith("no luck with [secret]")


@pytest.mark.slow
async def test_a_trial_that_is_stopped_leaves_nothing(bot):
    make_repo(bot.folder / "shop")
    bot.configure(f'{SHOP_TABLE}check = "touch begun; sleep 600"')
    bot.data.mkdir()
    process = await bot.spawn("doctor", "--repo", "shop")
    async with asyncio.timeout(60):
        while not any(bot.data.glob(".*/workspaces/*/*/workspace/begun")):
            await asyncio.sleep(0.1)
        process.send_signal(signal.SIGINT)
        out, err = await process.communicate()
    assert (process.returncode, out.splitlines()[-1], err) == (1, b"Stopped.", b"")
    assert (list(bot.data.iterdir()), bot.strays()) == ([], [])


async def test_help_is_whole_and_loads_nothing_heavy(bot):
    timed = (
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "from adapters.cli.entry import main; main()",
    )
    result = await bot.run("--help", program=timed)
    assert "First steps" in result.out and "..." not in result.out.partition("Commands:")[2]
    loaded = set(re.findall(r"\| +(\w+)$", result.err, flags=re.MULTILINE))
    assert "typer" in loaded and loaded.isdisjoint({"anyio", "httpx", "pydantic", "rich"})
    assert (await bot.run("--version")).out == f"forkbot {version('forkbot')}\n"
