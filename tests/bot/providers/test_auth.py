"""A provider's `headers` and `api_key_command`, and the routes through the clouds."""

import asyncio
import json
import logging
import os
import re
import select
import subprocess
import time
from base64 import urlsafe_b64encode

import anyio
import pytest
from pydantic import ValidationError

from adapters.cli.logs import TextLines
from bot.problem import Problem
from bot.providers import auth
from bot.providers.auth import (
    CodexLogin,
    KeyCommand,
    KeyCommandFailed,
    KeyCommandShell,
    header_secrets,
    key_header,
)
from bot.providers.catalog import Catalog
from bot.providers.settings import ProviderSettings
from bot.secrets import IssuedTokens, Secrets, secrets_of_values
from tests.bot.agent.scripted import user
from tests.bot.providers.support import run_to_failure
from tests.standins.model import Call, Fail, Say, Think
from tests.standins.model.logins import CODEX_TOKEN, codex_login

COUNTING = "echo >> runs; echo ya29.token-number-$(wc -l < runs)"


def token(number):
    return f"ya29.token-number-{number}"


@pytest.fixture
def counting(tmp_path):
    """The table of a provider whose command prints another token each time."""
    return {"api_key_env": None, "api_key_command": f"cd {tmp_path}; {COUNTING}"}


async def test_headers_go_with_each_request_and_replace_the_usual_ones(server, connect, api):
    headers = {"X-Team": "team ${TEAM}", "Anthropic-Version": "2099-01-01"}
    agent = connect(api, table={"headers": headers}, env=server.env | {"TEAM": "blue"})
    assert await agent.run(user("Go.")) == "finished"
    sent = server.requests[0].headers
    assert (sent["x-team"], sent.getall("anthropic-version")) == ("team blue", ["2099-01-01"])


async def test_a_header_that_the_server_quotes_is_hidden(server, connect):
    server.script(Fail(400, "Unknown tenant-0123456789"))
    agent = connect("anthropic", table={"headers": {"x-tenant": "tenant-0123456789"}})
    assert "Unknown [key]" in (await run_to_failure(agent)).message


@pytest.mark.parametrize(
    ("name", "value", "word", "is_masked"),
    [
        ("X-Title", "The shop's bot", "The shop's bot", False),
        ("x-environment", "production", "production", False),
        ("x-environment", "${STAGE}", "production", False),
        ("x-portkey-provider", "anthropic", "anthropic", False),
        ("x-team", "Data Platform", "Data Platform", False),
        ("x-region", "us-east-1", "us-east-1", False),
        ("api-version", "2026-10-21", "2026-10-21", False),
        ("x-api-key", "swordfish", "swordfish", True),
        ("Helicone-Auth", "Bearer ${STAGE}", "production", True),
        ("x-gateway", "${GATEWAY_TOKEN}", "swordfish", True),
        ("x-gateway", "a8Fk20xQ", "a8Fk20xQ", True),
        ("x-gateway", "correct-horse-battery", "correct-horse-battery", True),
        ("cookie", "stage=${STAGE}; token=a8Fk20xQ", "a8Fk20xQ", True),
        ("anthropic-workspace-id", "wrkspc_01AbCd", "wrkspc_01AbCd", True),
    ],
)
def test_only_headers_that_may_hold_a_secret_are_masked(name, value, word, is_masked):
    variables = {"STAGE": "production", "GATEWAY_TOKEN": "swordfish"}
    values = header_secrets(ProviderSettings(headers={name: value}), variables)
    assert (word not in Secrets(secrets_of_values(values)).mask(word)) == is_masked


@pytest.mark.parametrize(
    ("variables", "words"), [({}, "needs `MY_TEAM`"), ({"MY_TEAM": "ü"}, "Copy")]
)
def test_a_bad_variable_in_a_header_is_named(variables, words):
    tables = {"ollama": ProviderSettings(headers={"x-team": "${MY_TEAM}"})}
    with pytest.raises(Problem, match=words):
        Catalog(tables, variables, None).find("ollama/m")


@pytest.mark.parametrize(
    "table",
    [
        {"headers": {"x-key: hunter2-hunter2": ""}},
        {"headers": {"x-key": "hunter2\r\nx-other: 1"}},
        {"headers": {"x-key": "$MY_KEY"}},
        {"headers": {"x-key": "$(cat hunter2)"}},
        {"headers": {"Content-Length": "1"}},
        {"api_key_header": "x key"},
        {"api_key_command": " "},
        {"api_key_command": "echo hunter2", "api_key_env": "MY_KEY"},
        {"timeout_seconds": 0},
        {"cache_ttl": "2h"},
    ],
)
def test_a_mistake_in_the_table_is_refused_and_not_quoted(table):
    with pytest.raises(ValidationError) as caught:
        ProviderSettings(**table)
    assert "hunter2" not in str([(e["loc"], e["msg"]) for e in caught.value.errors()])


@pytest.mark.parametrize(
    ("table", "key", "expected"),
    [
        ({"api_key_command": "az"}, "eyJ.a.b", {"authorization": "Bearer eyJ.a.b"}),
        ({"api_key_command": "vault"}, "sk-ant-api03-a", None),
        ({"api_key_command": "vault"}, "AIzaSy", None),
        ({"api_key_command": "aws"}, "bedrock-api-key-a", None),
        ({"api_key_command": "vault", "api_key_header": "Api-Key"}, "0f", {"api-key": "0f"}),
        ({"api_key_header": "Authorization"}, "0f", {"authorization": "Bearer 0f"}),
        ({}, "ya29.a", {"authorization": "Bearer ya29.a"}),
        ({}, "0f", None),
    ],
)
def test_a_token_goes_as_bearer_and_a_key_in_the_formats_own_header(table, key, expected):
    assert key_header(ProviderSettings(**table), key) == expected


@pytest.mark.parametrize(
    ("api", "model"), [("anthropic", "claude-haiku-4-5@20251001"), ("google", "gemini-4-neon")]
)
async def test_a_project_on_vertex_takes_a_commands_token(server, connect, counting, api, model):
    server.keys = {token(1)}
    server.script(Say(Think("Hm."), Call("echo", n=1)))
    agent = connect(api, f"vertex/{model}", table=counting | {"base_url": server.vertex_url(api)})
    assert await agent.run(user("Go.")) == "finished"
    assert [request.model for request in server.requests] == [model] * 2 and server.refused == []
    assert not any(name in server.requests[0].headers for name in ("x-api-key", "x-goog-api-key"))


async def test_a_refused_token_is_renewed_once(server, connect, counting):
    server.keys, agent = {token(2)}, connect("openai-responses", table=counting)
    assert await agent.run(user("Go.")) == "finished"
    server.keys = set()
    error = await run_to_failure(agent)
    assert "`providers.test.api_key_command`" in error.message and len(server.refused) == 3
    assert "token-number" not in repr(agent.events)


async def test_threads_share_one_run_of_the_command_and_one_renewal(tmp_path):
    issued = IssuedTokens()
    mask, command = (
        Secrets(issued=issued).mask,
        KeyCommand("p", COUNTING, KeyCommandShell(tmp_path), issued),
    )
    for number in (1, 2):
        credentials = await asyncio.gather(command.read(), command.read())
        assert [each.secret for each in credentials] == [token(number)] * 2
        command.discard(credentials[0])
    await command.read()
    command.discard(credentials[1])  # a slow request is refused after the renewal
    assert (await command.read()).secret == token(3)
    assert mask(f"{token(1)} {token(3)}") == "[secret] [secret]"


@pytest.mark.parametrize(("lifetime", "runs"), [(30, 2), (3600, 1)])
async def test_a_jwt_is_renewed_before_it_expires(tmp_path, lifetime, runs):
    claims = urlsafe_b64encode(json.dumps({"exp": time.time() + lifetime}).encode()).decode()
    command = KeyCommand(
        "p", f"echo >> runs; echo a.{claims}.c", KeyCommandShell(tmp_path), IssuedTokens()
    )
    await command.read()
    await command.read()
    assert (tmp_path / "runs").read_text() == "\n" * runs


async def test_any_other_token_is_renewed_when_it_is_old(tmp_path, monkeypatch):
    monkeypatch.setattr(auth, "_TOKEN_SECONDS", -1000)
    command = KeyCommand("p", COUNTING, KeyCommandShell(tmp_path), IssuedTokens())
    assert [(await command.read()).secret for _ in range(2)] == [token(1), token(2)]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("no-such-program", "status 127. It said: .*not found"),
        ("echo hunter2-hunter2 | tee /dev/stderr; exit 3", r"status 3. It said: \[secret\]"),
        ("cat", "printed nothing"),
        ("""echo '{"accessToken":"hunter2"}'""", "the token alone"),
        ("echo Notice; echo hunter2", "the token alone"),
        ("printf %020000d 1", "more than a header"),
    ],
)
async def test_a_command_that_fails_tells_only_the_operator_what_it_said(tmp_path, command, words):
    with pytest.raises(KeyCommandFailed) as caught:
        await KeyCommand("p", command, KeyCommandShell(tmp_path), IssuedTokens()).read()
    assert (
        re.search(words, caught.value.for_operator) and "hunter2" not in caught.value.for_operator
    )
    assert "It said" not in str(caught.value)


async def test_a_command_that_hangs_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(auth, "_COMMAND_SECONDS", 0.05)
    with pytest.raises(Problem, match="did not end"):
        await KeyCommand("p", "sleep 600", KeyCommandShell(tmp_path), IssuedTokens()).read()


async def test_even_an_early_stop_ends_all_that_the_command_started(tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "pipe")
    command = KeyCommand("p", "sleep 90 > pipe & wait", KeyCommandShell(tmp_path), IssuedTokens())
    held_by_sleep, spawn = [], subprocess.Popen

    def spawn_and_stop(*arguments, **options):
        process = spawn(*arguments, **options)
        held_by_sleep.append(pipe.open())
        scope.cancel()
        return process

    monkeypatch.setattr(subprocess, "Popen", spawn_and_stop)
    with anyio.CancelScope() as scope:
        await command.read()
    with held_by_sleep[0]:
        assert select.select(held_by_sleep, [], [], 60)[0], "the pipe is still open"


def test_a_command_stands_for_a_built_in_providers_key():
    catalog = Catalog({"google": ProviderSettings(api_key_command="vault")}, {}, None)
    assert catalog.find(catalog.default).name == "google/gemini-4-neon"


async def test_a_codex_login_that_was_renewed_after_the_start_is_masked_in_the_log(tmp_path):
    issued = IssuedTokens()
    formatter = TextLines(Secrets(issued=issued))
    (tmp_path / "auth.json").write_text(codex_login())
    await CodexLogin(tmp_path / "auth.json", issued).read()
    line = formatter.format(logging.makeLogRecord({"msg": f"Sent {CODEX_TOKEN}"}))
    assert line.endswith("Sent [secret]")
