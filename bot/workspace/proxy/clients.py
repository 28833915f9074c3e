"""Configures the programs in a sandbox to use the egress proxy, and diagnoses one that does not.

Nothing is written to the home folder, so the settings hold for a workspace from any checkpoint.

Telemetry, update checks and a browser's own calls would each become a question in the thread. So
programs are told not to make them, and the proxy refuses the hosts that serve nothing else.

The JVM ignores the usual variables. JAVA_TOOL_OPTIONS would make every JVM print a line, and a
project that sets it would lose the proxy. So a sandbox sees changed copies of each JDK's own
`net.properties` and `cacerts`.
"""

import hashlib
import json
import re
import shutil
import struct
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from importlib import resources
from os.path import exists, isdir, realpath
from pathlib import Path

from bot.workspace.inside.tool_server import relay
from bot.workspace.proxy.hosts import HostPattern, ProxyTarget
from bot.workspace.proxy.upstream import certificates
from bot.workspace.sandbox.backend import SandboxSpec
from bot.workspace.sandbox.rootfs import HOSTNAME, PROGRAMS, search_path

_OPT_OUTS = {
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

_BACKGROUND_HOSTS = [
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

_JVM_PROPERTIES = [
    f"{scheme}.{setting}"
    for scheme in ("http", "https")
    for setting in ("proxyHost=127.0.0.1", f"proxyPort={relay.PORT}")
]
_JVM_OPTIONS = " ".join(f"-D{line}" for line in _JVM_PROPERTIES)
"""For Maven and Gradle, which may run on a JDK that was downloaded inside the sandbox."""

# Maven 3.9 asks the JVM for a proxy only if it is told to. `mvn` and `mvnw` read this file.
_MAVEN_OPTIONS = f"{_JVM_OPTIONS} -Daether.connector.http.useSystemProperties=true"
_MAVEN_FILES = {"/etc/mavenrc": f'export MAVEN_OPTS="{_MAVEN_OPTIONS} $MAVEN_OPTS"\n'.encode()}

# The JVM adds localhost and the loopback addresses to the exceptions.
_NET_PROPERTIES = "\n".join(["", *_JVM_PROPERTIES, f"http.nonProxyHosts={HOSTNAME}", ""]).encode()
_SYSTEM_JDKS = ("lib/jvm/*", "lib64/jvm/*", "java/*")
_CERTIFICATE_START = re.compile(rb"\x30\x82(..)\x30\x82..\xa0\x03\x02\x01\x02", re.DOTALL)

_NODE_SCRIPT = f"{PROGRAMS}/node_proxy.cjs"
_PROXY = {
    "HTTP_PROXY": f"http://127.0.0.1:{relay.PORT}",
    "HTTPS_PROXY": f"http://127.0.0.1:{relay.PORT}",
    "NO_PROXY": f"localhost,127.0.0.1,::1,0.0.0.0,{HOSTNAME}",
}
_PROXY_VARIABLES = _PROXY | {name.lower(): value for name, value in _PROXY.items()}
_LEADING_OPTIONS = {"NODE_OPTIONS": f"--require={_NODE_SCRIPT}", "GRADLE_OPTS": _JVM_OPTIONS}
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
    "java": f"Give this JVM `{_JVM_OPTIONS}`, and have its HTTP client use system properties.",
    "node": f"Keep `--require={_NODE_SCRIPT}` in NODE_OPTIONS.",
    "aiohttp": "Give aiohttp's ClientSession `trust_env=True`.",
}
_NODE_SCRIPT_DENIED = re.compile(rb"resource: '%b'" % _NODE_SCRIPT.encode())


def configured(
    spec: SandboxSpec, allowed: Sequence[HostPattern], authorities: bytes | None
) -> SandboxSpec:
    """Return the spec with the variables and files that send its programs through the proxy."""
    env = _OPT_OUTS | dict(spec.env) | _PROXY_VARIABLES
    for name, options in _LEADING_OPTIONS.items():
        env[name] = f"{options} {env.get(name, '')}".strip()
    files = {
        _NODE_SCRIPT: _node_script(),
        relay.FORWARDED: "\n".join(
            str(each.forwarded) for each in allowed if each.forwarded
        ).encode(),
        **_MAVEN_FILES,
        **_browser_files(authorities),
    }
    replaced = _jdk_files(spec.toolchains, authorities)
    return replace(spec, env=env, files={**spec.files, **files}, replaced=replaced)


def is_background(target: ProxyTarget) -> bool:
    """Return whether a host serves only telemetry, update checks or a browser's own calls."""
    return any(pattern.matches(target) for pattern in _BACKGROUND_HOSTS)


def explain_direct_connection(output: bytes) -> str | None:
    """Return a note for the model if a command's output shows a program that bypassed the proxy."""
    if _NODE_SCRIPT_DENIED.search(output):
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


@lru_cache(maxsize=1)
def _browser_files(authorities: bytes | None) -> dict[str, bytes]:
    """Return the policy files for Chromium and Chrome, which do not read the system's trust."""
    trusted = [b64encode(each).decode() for each in certificates(authorities or b"")]
    policies = json.dumps({**_BROWSER_POLICIES, "CACertificates": trusted}).encode()
    return {f"/etc/{folder}/policies/managed/forkbot.json": policies for folder in _POLICY_FOLDERS}


def _jdk_files(toolchains: Sequence[Path], authorities: bytes | None) -> dict[Path, bytes]:
    """Return new contents for the files of each JDK that a sandbox sees, by their real paths."""
    homes = _jdk_homes(toolchains)
    files = {
        path: content + _NET_PROPERTIES
        for path, content in _read_jdk_files(homes, "conf/net.properties", "lib/net.properties")
    }
    if authorities:
        for path, store in _read_jdk_files(
            homes, "lib/security/cacerts", "lib/security/jssecacerts"
        ):
            files[path] = _with_authorities(store, authorities)
    return files


def _jdk_homes(toolchains: Sequence[Path]) -> list[Path]:
    """Return the folders that may be a JDK. Java 8 keeps its files under `jre`."""
    homes = [home for pattern in _SYSTEM_JDKS for home in Path("/usr").glob(pattern)]
    for folder in toolchains:
        homes += [folder, folder / "lib/jvm"]
    if java := shutil.which("java", path=search_path(toolchains)):
        homes.append(Path(java).resolve().parent.parent)
    homes = [*dict.fromkeys(homes)]
    return [home for home in (*homes, *(home / "jre" for home in homes)) if isdir(home)]  # noqa: PTH112


def _read_jdk_files(homes: Sequence[Path], *names: str) -> Iterator[tuple[Path, bytes]]:
    paths = (f"{home}/{name}" for home in homes for name in names)
    for path in {Path(realpath(path)) for path in paths if exists(path)}:  # noqa: PTH110
        with suppress(OSError):
            yield path, path.read_bytes()


@lru_cache(maxsize=4)
def _with_authorities(store: bytes, authorities: bytes) -> bytes:
    """Return a JDK's store of trusted certificates with the operator's added."""
    return _keystore(dict.fromkeys([*_certificates_in(store), *certificates(authorities)]))


def _certificates_in(store: bytes) -> Iterator[bytes]:
    """Yield a JDK's own authorities. Its store, JKS or PKCS #12, holds them as plain DER."""
    for start in _CERTIFICATE_START.finditer(store):
        yield store[start.start() : start.end(1) + int.from_bytes(start[1])]


def _keystore(authorities: Iterable[bytes]) -> bytes:
    """Return a JKS file of trusted certificates, with the JDK's usual password."""

    def text(value: str) -> bytes:
        return struct.pack(">H", len(value)) + value.encode()

    entries = [
        struct.pack(">I", 2)  # a trusted certificate
        + text(f"authority-{number}")
        + bytes(8)  # its date
        + text("X.509")
        + struct.pack(">I", len(certificate))
        + certificate
        for number, certificate in enumerate(authorities)
    ]
    body = struct.pack(">III", 0xFEEDFEED, 2, len(entries)) + b"".join(entries)
    salt = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"  # the format fixes these words
    return body + hashlib.sha1(salt + body, usedforsecurity=False).digest()
