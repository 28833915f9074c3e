"""The app's manifest. deploy/slack-manifest.json is a copy, for pasting."""

import json
from importlib import resources
from urllib.parse import quote

MANIFEST = json.loads(resources.files("adapters.slack").joinpath("manifest.json").read_bytes())
SCOPES: frozenset[str] = frozenset(MANIFEST["oauth_config"]["scopes"]["bot"])


def creation_link() -> str:
    """Opens Slack's dialog for a new app, with the manifest filled in."""
    compact = json.dumps(MANIFEST, separators=(",", ":"))
    return f"https://api.slack.com/apps?new_app=1&manifest_json={quote(compact, safe=':,')}"
