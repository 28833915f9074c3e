"""Keeps telemetry, update checks and a browser's own calls from becoming questions in the thread.

Programs are told not to make such calls. The gate also refuses the hosts that serve nothing else.
"""

import json
from base64 import b64encode

from bot.workspace.gate import trust
from bot.workspace.gate.hosts import HostPattern, Target

OPT_OUTS = {
    "DO_NOT_TRACK": "1",
    "NO_UPDATE_NOTIFIER": "1",
    "npm_config_update_notifier": "false",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "CHECKPOINT_DISABLE": "1",  # Prisma and Terraform
    "DENO_NO_UPDATE_CHECK": "1",
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "ASTRO_TELEMETRY_DISABLED": "1",
    "GATSBY_TELEMETRY_DISABLED": "1",
    "NEXT_TELEMETRY_DISABLED": "1",
    "NG_CLI_ANALYTICS": "false",
    "NUXT_TELEMETRY_DISABLED": "1",
    "STORYBOOK_DISABLE_TELEMETRY": "1",
    "YARN_ENABLE_TELEMETRY": "0",
}
"""The operator's `env` overrides these."""

_HOSTS = [
    HostPattern.parse(entry)
    for entry in """
        clients2.google.com android.clients.google.com mtalk.google.com update.googleapis.com
        clientservices.googleapis.com content-autofill.googleapis.com
        optimizationguide-pa.googleapis.com passwordsleakcheck-pa.googleapis.com
        incoming.telemetry.mozilla.org firefox.settings.services.mozilla.com aus5.mozilla.org
        detectportal.firefox.com
        telemetry.nextjs.org telemetry.nuxt.com telemetry.astro.build telemetry.vercel.com
        checkpoint.prisma.io checkpoint-api.hashicorp.com sparrow.cloudflare.com
    """.split()  # noqa: SIM905
]

_BROWSER_POLICIES = {
    "BrowserNetworkTimeQueriesEnabled": False,
    "BrowserSignin": 0,
    "ComponentUpdatesEnabled": False,
    "DefaultSearchProviderEnabled": False,
    "DnsOverHttpsMode": "off",
    "MetricsReportingEnabled": False,
    "NetworkPredictionOptions": 2,  # never
    "PasswordManagerEnabled": False,
    "SafeBrowsingProtectionLevel": 0,
    "SpellcheckEnabled": False,
    "TranslateEnabled": False,
}
_POLICY_FOLDERS = ("chromium", "opt/chrome", "opt/chrome_for_testing")


def is_background(target: Target) -> bool:
    return any(pattern.matches(target) for pattern in _HOSTS)


def browser_files(authorities: bytes | None) -> dict[str, bytes]:
    """Return the policy files for Chromium and Chrome, which do not read the system's trust."""
    trusted = [b64encode(each).decode() for each in trust.certificates(authorities or b"")]
    policies = json.dumps({**_BROWSER_POLICIES, "CACertificates": trusted}).encode()
    return {f"/etc/{folder}/policies/managed/forkbot.json": policies for folder in _POLICY_FOLDERS}
