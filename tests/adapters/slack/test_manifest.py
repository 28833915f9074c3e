"""The app's manifest and its settings fit the code and the docs."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from adapters.slack.payloads import FORK_SHORTCUT
from adapters.slack.settings import SlackSettings
from bot.chat.incoming import Person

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


def test_the_scopes_are_exactly_those_that_calls_and_events_need():
    source = "".join(path.read_text() for path in (ROOT / "adapters/slack").glob("*.py"))
    families = "apps|auth|bots|chat|conversations|files|reactions|users"
    methods = re.findall(rf'"((?:{families})\.(?!slack)[\w.]+)"', source)
    assert {"commands", *(scope for use in methods + EVENTS for scope in NEEDS[use])} == SCOPES


def test_it_hears_mentions_and_every_kind_of_conversation_over_a_socket():
    assert ["app_mention", *(f"message.{kind}" for kind in KINDS)] == EVENTS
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
    assert (listed.trusts(member), listed.trusts(guest)) == (True, False)


def test_an_api_url_needs_its_scheme():
    with pytest.raises(ValidationError, match="web address"):
        SlackSettings(api_url="slack.com/api")


def test_the_settings_load_without_the_sdk():
    code = "import sys, adapters.slack.settings; sys.exit('slack_sdk' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
