"""Sets up the programs in a sandbox to use the gate, and explains the failure of one that does not.

Nothing is written to the home folder, so the settings hold for a workspace from any checkpoint.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import resources

from bot.workspace.gate import background, jvm
from bot.workspace.gate.hosts import HostPattern
from bot.workspace.inside.helper import relay
from bot.workspace.sandbox.protocol import Plan
from bot.workspace.sandbox.system import HOSTNAME, PROGRAMS

_NODE_SCRIPT = f"{PROGRAMS}/node_proxy.cjs"
_PROXY = {
    "HTTP_PROXY": f"http://127.0.0.1:{relay.PORT}",
    "HTTPS_PROXY": f"http://127.0.0.1:{relay.PORT}",
    "NO_PROXY": f"localhost,127.0.0.1,::1,0.0.0.0,{HOSTNAME}",
}
_PROXY_VARIABLES = _PROXY | {name.lower(): value for name, value in _PROXY.items()}
_LEADING_OPTIONS = {"NODE_OPTIONS": f"--require={_NODE_SCRIPT}", "GRADLE_OPTS": jvm.PROXY_OPTIONS}
"""The operator's own value follows each of these."""

# How runtimes word a failed look-up or a missing route. Neither happens through the proxy.
_DIRECT_FAILURE = re.compile(
    rb"(?P<java>UnknownHostException: \w|channels\.UnresolvedAddressException\s|[Uu]nknown host \w)"
    rb"|(?P<node>getaddrinfo (ENOTFOUND|EAI_AGAIN) \w|connect ENETUNREACH \d)"
    rb"|(?P<aiohttp>Cannot connect to host \S+ ssl:\S+ \[(Name|Temporary|Network|Could not))"
    rb"|Name or service not known|Temporary failure in name resolution|[Nn]etwork is unreachable"
    rb"|Could not resolve (host|proxy)|: lookup [\w.-]+( on \S+)?: "
)
_REMEDIES = {
    "java": f"Give this JVM `{jvm.PROXY_OPTIONS}`, and have its HTTP client use system properties.",
    "node": f"Keep `--require={_NODE_SCRIPT}` in NODE_OPTIONS.",
    "aiohttp": "Give aiohttp's ClientSession `trust_env=True`.",
}
_UNREAD_SCRIPT = re.compile(rb"resource: '%b'" % _NODE_SCRIPT.encode())


def configured(plan: Plan, allowed: Sequence[HostPattern], authorities: bytes | None) -> Plan:
    """Return the plan with the variables and files that lead its programs to the gate."""
    env = background.OPT_OUTS | dict(plan.env) | _PROXY_VARIABLES
    for name, options in _LEADING_OPTIONS.items():
        env[name] = f"{options} {env.get(name, '')}".strip()
    files = {
        _NODE_SCRIPT: _node_script(),
        relay.FORWARDED: "\n".join(
            str(each.forwarded) for each in allowed if each.forwarded
        ).encode(),
        **jvm.MAVEN_FILES,
        **background.browser_files(authorities),
    }
    replaced = jvm.replaced_files(plan.toolchains, authorities)
    return replace(plan, env=env, files={**plan.files, **files}, replaced=replaced)


def explain_direct_connection(output: bytes) -> str | None:
    """Return a note for the model if a command's output shows a program that missed the gate."""
    if _UNREAD_SCRIPT.search(output):
        return (
            f"[Network: with permissions on, this Node.js needs `--allow-fs-read={_NODE_SCRIPT}`, "
            "the script by which it uses the proxy. If it needs no network, empty NODE_OPTIONS.]"
        )
    failures = list(_DIRECT_FAILURE.finditer(output))
    if not failures:
        return None
    runtime = next((failure.lastgroup for failure in failures if failure.lastgroup), "")
    remedy = _REMEDIES.get(runtime, "Make the program use that proxy, if it can.")
    return (
        "[Network: it seems that a program tried to connect without the proxy. This sandbox has no "
        "DNS and no route out, even to allowed hosts: the only way is the HTTP proxy at "
        f"127.0.0.1:{relay.PORT}. {remedy}]"
    )


@cache
def _node_script() -> bytes:
    script = resources.files(__package__).joinpath("node_proxy.cjs").read_bytes()
    return script.replace(b"PROXY_PORT", b"%d" % relay.PORT)
