"""`forkbot init`. The settings that it starts from point every service at a stand-in."""

import json
import re
import socket
import tomllib
from pathlib import Path
from subprocess import DEVNULL
from urllib.parse import parse_qs, urlsplit

import pytest
from dotenv import dotenv_values

from tests.scenarios.installed import git, make_repo
from tests.scenarios.keyboard import at_a_terminal
from tests.standins.discord import DiscordStandin
from tests.standins.discord.records import APP, OWNER, PERMISSIONS
from tests.standins.model import ModelStandin
from tests.standins.slack import SlackStandin
from tests.standins.slack.api import APP_TOKEN, BOT_TOKEN, OTHER_APP_TOKEN

MANIFEST = json.loads((Path(__file__).parents[2] / "deploy/slack-manifest.json").read_text())
OFFLINE = ("--platform", "none", "--repo", "shop", "--model", "fake")


@pytest.fixture(autouse=True)
def shop(bot):
    bot.env["PATH"] = "/usr/bin:/bin"  # without this machine's toolchains
    return make_repo(bot.folder / "shop")


async def init(bot, *flags, before=()):
    return await bot.run(*before, "init", *flags, stdin=DEVNULL)


def settings(bot):
    return tomllib.loads((bot.folder / "forkbot.toml").read_text())


def files(bot):
    return {path.name: path.read_bytes() for path in bot.folder.iterdir() if path.is_file()}


def link_in(text, start):
    return parse_qs(urlsplit(re.search(rf"{re.escape(start)}\S+", text)[0]).query)


def program(path, says):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho {says}\n")
    path.chmod(0o755)


async def test_a_person_mends_each_wrong_answer_and_the_bot_then_serves(bot, model):
    key = model.env["TEST_MODEL_KEY"]
    git(bot.folder, "init", "-q")
    async with SlackStandin() as slack:
        start = f'# Ours.\ndata_dir = "data"\n{slack.settings()}{model.settings("anthropic")}'
        (bot.folder / "forkbot.toml").write_text(start)
        async with at_a_terminal(bot, "init") as person:
            await person.answers("Platform", "slack")
            await person.answers("SLACK_BOT_TOKEN (hidden)", APP_TOKEN)
            await person.sees("That is the app-level token")
            await person.answers("SLACK_BOT_TOKEN (hidden)", f' "{BOT_TOKEN}" ')
            await person.answers("SLACK_APP_TOKEN (hidden)", OTHER_APP_TOKEN)
            await person.sees("A0OTHER")
            await person.answers("SLACK_APP_TOKEN (hidden)", f"SLACK_APP_TOKEN='{APP_TOKEN}'")
            await person.answers("Address or path", "shpo")
            await person.answers("Use it anyway?", "")
            await person.answers("Address or path", "shop")
            await person.answers("installs its dependencies", "")
            await person.answers("runs its tests", 'echo "ok" # \\')
            await person.answers("PROVIDER/MODEL", "test/test-model")
            await person.answers("TEST_MODEL_KEY (hidden", "sk-mistyped-key")
            await person.answers("Change something", "")
            await person.answers("TEST_MODEL_KEY (hidden", key)
            await person.sees("Next:")
            assert await person.status() == 0
        assert not slack.is_connected
        await bot.serve()
        try:
            await slack.connected()
        finally:
            await bot.shut_down()

    link = link_in(person.screen, "https://api.slack.com/apps?")
    assert json.loads(link["manifest_json"][0]) == MANIFEST
    assert not any(secret in person.screen for secret in (BOT_TOKEN, APP_TOKEN, key, "mistyped"))
    assert dotenv_values(bot.folder / ".env") == slack.env | model.env
    assert (bot.folder / ".env").stat().st_mode & 0o777 == 0o600
    assert ".env" not in git(bot.folder, "status", "--short")
    assert (bot.folder / "forkbot.toml").read_text().startswith("# Ours.\n")
    repo = {"url": str(bot.folder / "shop"), "check": 'echo "ok" # \\'}
    assert (settings(bot)["model"], settings(bot)["repos"]) == ("test/test-model", {"shop": repo})


async def test_flags_and_the_environment_take_the_place_of_every_question(bot, model):
    async with DiscordStandin(content_intent=False) as discord:
        bot.configure(f'[discord]\napi_url = "{discord.api_url}"\n')
        (bot.folder / ".env").write_text("# Mine.\nOTHER=1")
        bot.env |= discord.env | {"LOCAL_API_KEY": model.env["TEST_MODEL_KEY"]}
        flags = f"--platform discord --repo shop --name store --base-url {model.url}".split()
        flags += ["--model", "local/test-model", "--allow-user", "owner", "--allow-role", "42"]
        result = await init(bot, *flags)

    assert (result.status, len(model.requests)) == (0, 1)
    assert "! Message Content Intent is off" in result.out
    assert link_in(result.out, "https://discord.com/oauth2/authorize?") == {
        "client_id": [APP],
        "scope": ["bot applications.commands"],
        "permissions": [str(sum(PERMISSIONS.values()))],
    }
    written = settings(bot)
    assert (written["discord"]["allow_users"], written["discord"]["allow_roles"]) == (
        [OWNER],
        ["42"],
    )
    assert written["providers"] == {
        "local": {"base_url": model.url, "api_key_env": "LOCAL_API_KEY"}
    }
    assert list(written["repos"]) == ["store"]
    added = "".join(f"{name}={bot.env[name]}\n" for name in ("DISCORD_TOKEN", "LOCAL_API_KEY"))
    assert (bot.folder / ".env").read_text() == f"# Mine.\nOTHER=1\n{added}"
    assert (bot.folder / ".env").stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ((), "--platform"),
        (("--platform", "teams"), "There is no platform `teams`"),
        (("--platform", "slack"), "Set SLACK_BOT_TOKEN in the environment"),
        (OFFLINE[:2], "--repo"),
        (OFFLINE[:4], "--model"),
        ((*OFFLINE[:4], "--model", "ollama"), "--model ollama/MODEL"),
        ((*OFFLINE[:4], "--model", "mine/m"), "--base-url"),
        ((*OFFLINE[:4], "--model", "openai"), "Set OPENAI_API_KEY in the environment"),
        ((*OFFLINE, "--repo", "shpo"), "--no-verify"),
        ((*OFFLINE, "--name", "two words"), "must be one word"),
        ((*OFFLINE, "--toolchain", "nvm"), "Found no toolchain `nvm`"),
    ],
)
async def test_with_no_terminal_a_missing_or_wrong_answer_names_its_remedy(bot, flags, told):
    result = await init(bot, *flags)
    assert (result.status, files(bot)) == (1, {})
    assert told in result.err


async def test_a_value_is_replaced_only_when_asked(bot):
    bot.configure('model = "fake/mine"  # for now\n')
    before = files(bot)
    refused = await init(bot, *OFFLINE, "--no-verify")
    assert (refused.status, files(bot)) == (1, before)
    assert "--overwrite" in refused.err
    await init(bot, *OFFLINE, "--no-verify", "--overwrite")
    assert 'model = "fake/offline"  # for now\n' in (bot.folder / "forkbot.toml").read_text()


@pytest.mark.slow
async def test_a_person_may_keep_the_saved_secret_and_the_saved_model(bot, model):
    bot.configure(f'model = "test/old"\n{model.settings("anthropic")}', TEST_MODEL_KEY="sk-saved-1")
    bot.env |= model.env
    async with at_a_terminal(bot, "init", *OFFLINE[:4], "--setup=", "--check=", "--no-verify") as p:
        await p.answers("PROVIDER/MODEL [test/old]", "test/new")
        await p.answers("Replace `model`", "")
        await p.answers("Replace TEST_MODEL_KEY", "n")
        assert await p.status() == 0
    assert settings(bot)["model"] == "test/old"
    assert files(bot)[".env"] == b"TEST_MODEL_KEY=sk-saved-1\n"


@pytest.mark.parametrize("key", ["\x03", "\x04"], ids=["Ctrl-C", "Ctrl-D"])
async def test_leaving_half_way_writes_nothing(bot, key):
    async with at_a_terminal(bot, "init", *OFFLINE[:4], "--setup=", "--check=") as person:
        await person.answers("PROVIDER/MODEL", "mistral")
        await person.answers("MISTRAL_API_KEY (hidden; Enter for another model): ", key, end="")
        await person.sees("Nothing was written")
        assert (await person.status(), files(bot)) == (1, {})


@pytest.mark.slow
async def test_a_service_that_is_down_lets_one_go_on_but_swapped_tokens_do_not(bot):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        bot.configure("".join(f'[{name}]\napi_url = "{url}"\n' for name in ("slack", "discord")))
        flags = ("--platform", "both", "--allow-user", "7", "--repo", "shop")
        flags += ("--model", "mine/m", "--base-url", url)
        bot.env |= {"SLACK_BOT_TOKEN": APP_TOKEN, "SLACK_APP_TOKEN": BOT_TOKEN}
        swapped = await init(bot, *flags)
        bot.env |= {"SLACK_BOT_TOKEN": BOT_TOKEN, "SLACK_APP_TOKEN": APP_TOKEN}
        bot.env["DISCORD_TOKEN"] = "some.discord.token"
        result = await init(bot, *flags)
    assert swapped.status == 1 and "That is the app-level token" in swapped.err
    assert (result.status, result.out.count("untried")) == (0, 4)
    assert len(dotenv_values(bot.folder / ".env")) == 3


@pytest.mark.slow
async def test_an_address_given_for_one_provider_gets_no_key_of_the_next(bot, model):
    bot.configure(model.settings("anthropic"), **model.env)
    async with ModelStandin() as other:
        flags = (*OFFLINE[:4], "--model", "local/typo", "--base-url", other.url)
        async with at_a_terminal(bot, "init", *flags) as person:
            await person.answers("installs its dependencies", "")
            await person.answers("runs its tests", "")
            await person.answers("LOCAL_API_KEY (hidden", "")
            await person.answers("Change something", "model")
            await person.answers("PROVIDER/MODEL", "anthropic")
            await person.answers("ANTHROPIC_API_KEY (hidden; Enter for another model)", "")
            await person.answers("PROVIDER/MODEL", "test/test-model")
            await person.sees("Next:")
        assert len(other.refused) == 1 and other.requests == []
    assert settings(bot)["providers"] == tomllib.loads(model.settings("anthropic"))["providers"]


async def test_enter_replaces_a_saved_key_that_was_just_refused(bot, model):
    bot.configure(model.settings("anthropic"), TEST_MODEL_KEY="sk-revoked-long-ago")
    async with at_a_terminal(bot, "init", *OFFLINE[:4], "--model", "test/test-model") as person:
        await person.answers("installs its dependencies", "")
        await person.answers("runs its tests", "")
        await person.answers("Change something", "key")
        await person.answers("TEST_MODEL_KEY (hidden", model.env["TEST_MODEL_KEY"])
        await person.answers("Replace TEST_MODEL_KEY", "")
        await person.sees("Next:")
    assert dotenv_values(bot.folder / ".env") == model.env


@pytest.mark.parametrize("command", [("init", *OFFLINE[:4]), ("doctor",), ("ask", "hi")], ids=str)
async def test_a_repositorys_own_settings_get_no_key(bot, model, command):
    bot.configure(f'model = "test/test-model"\n{model.settings("anthropic")}')
    bot.env |= model.env
    git(bot.folder, "init", "-q")
    git(bot.folder, "add", "forkbot.toml")
    result = await bot.run(*command, stdin=DEVNULL)
    assert result.status == 1 and "--config forkbot.toml" in result.out + result.err
    assert model.requests == []


async def test_a_password_in_a_providers_address_is_not_shown(bot):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://user:hunter2hunter2@127.0.0.1:{deaf.getsockname()[1]}/v1"
        flags = (*OFFLINE[:4], "--model", "local/test-model", "--base-url", url)
        for result in (await init(bot, *flags), await bot.run("doctor")):
            assert "@127.0.0.1" in result.out and "hunter2" not in result.out + result.err


async def test_no_secret_goes_into_a_file_that_git_tracks(bot):
    bot.configure("", DEBUG="1")
    git(bot.folder, "init", "-q")
    git(bot.folder, "add", ".env")
    bot.env["OPENAI_API_KEY"], before = "sk-not-to-be-committed", files(bot)
    result = await init(bot, *OFFLINE[:4], "--model", "openai", "--no-verify")
    assert (result.status, files(bot)) == (1, before)
    assert "git rm --cached" in result.err


@pytest.mark.slow
async def test_a_virtual_environment_named_env_stops_only_a_secret(bot):
    (bot.folder / ".env").mkdir()
    bot.env["OPENAI_API_KEY"] = "sk-with-no-place-to-go"
    result = await init(bot, *OFFLINE[:4], "--model", "openai", "--no-verify")
    assert result.status == 1 and "is no plain file" in result.err
    assert (await init(bot, *OFFLINE, "--no-verify")).status == 0


@pytest.mark.slow
async def test_a_password_in_the_address_makes_the_settings_private(bot, github, shop):
    token = github.env["GITHUB_TOKEN"]
    url = github.host("acme/shop", shop).replace("://", f"://x-access-token:{token}@")
    result = await init(bot, *OFFLINE, "--repo", url)
    assert result.status == 0 and token not in result.out
    assert (bot.folder / "forkbot.toml").stat().st_mode & 0o777 == 0o600
    assert files(bot)[".gitignore"] == b"/forkbot.toml\n"


@pytest.mark.slow
async def test_toolchains_run_by_name_in_the_sandbox_of_settings_in_a_new_folder(bot):
    home = bot.folder / "home"
    for version in "3.9.2", "3.12.1", "3.13.0":
        program(home / f".pyenv/versions/{version}/bin/python3", f"python-{version}")
    (home / ".pyenv/version").write_text("3.12\n")
    for version in "v9.1.0", "v22.3.0":
        program(home / f".nvm/versions/node/{version}/bin/node", f"node-{version}")
    for name in "stable", "nightly":
        program(home / f".rustup/toolchains/{name}-x86_64/bin/cargo", f"cargo-{name}")
    (home / ".rustup/settings.toml").write_text('default_toolchain = "nightly-x86_64"\n')
    program(home / ".local/bin/uv", "uv-1")
    bot.env |= {"PATH": f"{home}/.local/bin:/usr/bin:/bin", "FORKBOT_CONFIG": "new/bot.toml"}
    says = "python-3.12.1 node-v22.3.0 cargo-nightly uv-1"
    check = f'test "$(python3) $(node) $(cargo) $(uv)" = "{says}"'

    result = await init(bot, *OFFLINE, "--toolchain", "all", "--check", check)
    assert re.findall(r"runs in the sandbox: (.*)", result.out) == says.split()
    trial = await bot.run("doctor", "--repo", "shop")
    assert trial.status == 0 and "✓ `check` took" in trial.out


async def test_a_key_in_place_of_its_variables_name_is_not_shown(bot, model):
    key = "hf_Abcdef1234567890abcdef1234567890ab"
    bot.configure(model.settings("anthropic").replace("TEST_MODEL_KEY", key))
    result = await init(bot, *OFFLINE[:4], "--model", "test/test-model")
    assert "37 characters, not shown" in result.err and key not in result.out + result.err


async def test_a_provider_with_a_key_but_no_usual_model_is_not_proposed(bot):
    bot.configure('[providers.ollama]\napi_key_env = "OLLAMA_KEY"\n', OLLAMA_KEY="sk-ollama-1")
    flags = (*OFFLINE[:4], "--setup=", "--check=", "--no-verify")
    result = await bot.run("init", *flags, stdin=DEVNULL)
    assert result.status == 1 and "Give --model" in result.err and "model" not in settings(bot)
