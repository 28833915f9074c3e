"""The app's manifest and its settings fit the code and the docs."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError
from slack_sdk.web.async_client import AsyncWebClient

from adapters.slack import settings
from adapters.slack.payloads import FORK_SHORTCUT
from adapters.slack.settings import SlackSettings
from bot.chat.events import Person

ROOT = Path(__file__).parents[3]
MANIFEST = json.loads((ROOT / "deploy/slack-manifest.json").read_text())
SCOPES = set(MANIFEST["oauth_config"]["scopes"]["bot"])
EVENTS = MANIFEST["settings"]["event_subscriptions"]["bot_events"]
KINDS = ["channels", "groups", "im", "mpim"]
NEEDS = {
    "apps.connections.open": [],
    "auth.test": [],
    "bots.info": ["users:read"],
    "chat.delete": ["chat:write"],
    "chat.postEphemeral": ["chat:write"],
    "chat.postMessage": ["chat:write"],
    "chat.update": ["chat:write"],
    "conversations.history": [f"{kind}:history" for kind in KINDS],
    "conversations.info": [f"{kind}:read" for kind in KINDS],
    "conversations.members": [f"{kind}:read" for kind in KINDS],
    "conversations.replies": [f"{kind}:history" for kind in KINDS],
    "files.info": ["files:read"],
    "files.completeUploadExternal": ["files:write"],
    "files.getUploadURLExternal": ["files:write"],
    "reactions.add": ["reactions:write"],
    "users.conversations": [f"{kind}:read" for kind in KINDS],
    "users.info": ["users:read"],
    "app_mention": ["app_mentions:read"],
    **{f"message.{kind}": [f"{kind}:history"] for kind in KINDS},
}


def nodes():
    for path in (ROOT / "adapters/slack").rglob("*.py"):
        yield from ast.walk(ast.parse(path.read_text()))


def methods_used():
    """Each Web API method that the SDK knows, whether named in a string or called on a client."""
    known = {name for name in vars(AsyncWebClient) if re.fullmatch(r"[a-z]+_\w+", name)}
    for node in nodes():
        match node:
            case ast.Constant(str(name)) if "." in name and name.replace(".", "_") in known:
                yield name
            case ast.Attribute(attr=name) if name in known:
                yield name.replace("_", ".")


def events_read():
    """The types in patterns such as `{"event": {"type": "message"}}`."""
    for node in nodes():
        if isinstance(node, ast.MatchMapping):
            for types in re.findall(r"'event': \{[^{}]*'type': ([^,}]+)", ast.unparse(node)):
                yield from re.findall(r"\w+", types)


def test_the_copy_for_pasting_is_the_one_that_init_links_to():
    assert MANIFEST == settings.MANIFEST


def test_the_scopes_are_exactly_those_that_calls_and_events_need():
    uses = [*methods_used(), *EVENTS]
    assert {"commands", *(scope for use in uses for scope in NEEDS[use])} == SCOPES


def test_it_subscribes_to_exactly_the_events_that_the_code_reads():
    assert {event.partition(".")[0] for event in EVENTS} == set(events_read())


def test_it_subscribes_to_every_kind_of_conversation_over_a_socket():
    assert {f"message.{kind}" for kind in KINDS} <= set(EVENTS)
    assert MANIFEST["settings"]["socket_mode_enabled"]
    assert MANIFEST["settings"]["interactivity"]["is_enabled"]


def test_the_command_and_the_shortcut_are_those_that_the_code_reads():
    [command], [shortcut] = (MANIFEST["features"][key] for key in ("slash_commands", "shortcuts"))
    assert (command["command"], command["should_escape"]) == ("/forkbot", True)
    assert (shortcut["callback_id"], shortcut["type"]) == (FORK_SHORTCUT, "message")


def test_the_docs_explain_each_scope_and_no_other():
    table = (ROOT / "docs/slack.md").read_text().partition("## Scopes")[2]
    cells = "".join(re.findall(r"^\| (`.*?) \|", table, flags=re.MULTILINE))
    assert set(re.findall(r"`(.*?)`", cells)) == SCOPES


def test_a_list_of_users_replaces_membership():
    member, guest = Person("U1", "Ann", member=True), Person("U2", "Gus")
    default = SlackSettings().access()
    listed = SlackSettings(allow_users=["U2"], maintainers=["U1"]).access()
    assert (default.admits(member), default.admits(guest)) == (True, False)
    assert (listed.admits(member), listed.admits(guest)) == (False, True)
    assert (listed.is_maintainer(member), listed.is_maintainer(guest)) == (True, False)


def test_an_api_url_needs_its_scheme():
    with pytest.raises(ValidationError, match="web address"):
        SlackSettings(api_url="slack.com/api")


def test_the_settings_load_without_the_sdk():
    code = "import sys, adapters.slack.settings; sys.exit('slack_sdk' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
