"""Checks the package mirrors: that the settings have the host's, and that each one answers."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urljoin

import anyio.to_thread
import httpx

from adapters.cli.doctor.checks import RunCommand
from adapters.cli.host_mirrors import find_mirrors
from adapters.cli.settings import Config, SettingKey, SettingValue
from adapters.findings import Finding, Findings
from bot.workspace.diagnostics import (
    HostPattern,
    MirrorSettings,
    is_loopback,
    last_lines,
    sandbox_tls_context,
    target_of,
)

_TIMEOUT_SECONDS = 10
_MAX_READ_BYTES = 64 << 10
_MAX_HOPS = 4
_LOWEST_FORWARDED_PORT = 1024
_ADD_AUTHORITY = "Put its authority's PEM file in `sandbox.ca_files`."
_DOWNLOAD_LINK = re.compile(r'href="([^"#]+\.(?:whl|tar\.gz))|"(?:tarball|dl)"\s*:\s*"([^"{]+)')
# Any answer will do, but for the proxy's own report of a failure. `try_mirrors` judges the rest.
_REQUEST = """
import ssl, sys, urllib.request as r
context = ssl._create_unverified_context() if sys.argv[2:] else None
try:
    r.urlopen(r.Request(sys.argv[1], method="HEAD"), context=context)
except Exception as error:
    sys.exit(0 if getattr(error, "code", 500) not in (500, 502, 503, 504) else str(error))
"""


@dataclass
class MirrorReport:
    """The result of trying each mirror in the settings."""

    findings: list[Finding] = field(default_factory=list)
    download_hosts: list[str] = field(default_factory=list)
    """The hosts to which the mirrors send their clients, and that the settings do not list."""


async def check_mirrors(config: Config) -> Findings:
    """Report this machine's mirrors that the settings lack, and try those that they have."""
    found = await anyio.to_thread.run_sync(find_mirrors)
    if missing := found.missing_from(config.settings.sandbox):
        yield missing_settings_warning(missing)
    for warning in found.warnings if missing or not found.settings else ():
        yield Finding("warning", warning)
    report = await try_mirrors(config)
    if not (report.findings or missing or found.warnings):
        yield Finding("ok", "This machine uses none.")
    for finding in report.findings:
        yield finding
    if report.download_hosts:
        line = json.dumps([*config.settings.sandbox.allow_hosts, *report.download_hosts])
        text = "The mirrors keep their files on other hosts. Put this under [sandbox]:"
        yield Finding("warning", f"{text}\nallow_hosts = {line}")


def missing_settings_warning(missing: Mapping[SettingKey, SettingValue]) -> Finding:
    """Return the warning that lists mirror settings which `init --mirrors` would add."""
    text = "This machine has mirror settings that the sandbox lacks."
    remedy = f"`forkbot init --mirrors` adds them:\n{format_settings(missing)}"
    return Finding("warning", f"{text} {remedy}")


def format_settings(settings: Mapping[SettingKey, SettingValue]) -> str:
    """Return settings as lines of TOML with dotted keys."""
    return "\n".join(f"{'.'.join(key)} = {json.dumps(value)}" for key, value in settings.items())


async def try_mirrors(config: Config) -> MirrorReport:
    """Ask each mirror for a well-known package, with no login, as a sandbox would."""
    sandbox, report = config.settings.sandbox, MirrorReport()
    listed = [HostPattern.parse(entry) for entry in sandbox.listed_hosts]
    for name, base, path in _test_requests(sandbox.mirrors):
        if is_loopback((target := target_of(base)).host) and target.port < _LOWEST_FORWARDED_PORT:
            text = f"No sandbox can reach the {name} mirror on {target}."
            remedy = (
                f"Serve it on port {_LOWEST_FORWARDED_PORT} or above, or under this machine's name."
            )
            report.findings.append(Finding("warning", f"{text} {remedy}"))
            continue
        context = sandbox_tls_context(sandbox, config.variables)
        verify = not sandbox.mirrors.is_unverified(base) and context
        async with httpx.AsyncClient(verify=verify, timeout=_TIMEOUT_SECONDS) as client:
            url = _url_of(base, path)
            finding, unlisted = await _follow_links(client, f"The {name} mirror", url, listed)
        report.findings.append(finding)
        if unlisted and unlisted not in report.download_hosts:
            report.download_hosts.append(unlisted)
    return report


async def try_mirrors_through(run: RunCommand, mirrors: MirrorSettings) -> Findings:
    """Ask each mirror from a pod's sandbox, which trusts the authorities of its own image."""
    for name, base, path in _test_requests(mirrors):
        mirror = f"The {name} mirror on {target_of(base).entry}"
        options = ["unverified"] if mirrors.is_unverified(base) else []
        command = shlex.join(["python3", "-c", _REQUEST, _url_of(base, path), *options])
        if (printed := await run(command, _TIMEOUT_SECONDS)).code == 0:
            yield Finding("ok", f"{mirror} answers in the pod.")
            continue
        cause = last_lines(printed, (), 1) or "no answer"
        remedy = "Check its address, and that the bot can reach it."
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            remedy = _ADD_AUTHORITY
        yield Finding("warning", f"{mirror} fails in the pod ({cause}). {remedy}")


def _url_of(base: str, path: str) -> str:
    return f"{base.removeprefix('sparse+').rstrip('/')}/{path}"


def _test_requests(mirrors: MirrorSettings) -> Iterator[tuple[str, str, str]]:
    """Yield each mirror's name and address, and a path to ask it for."""
    for name, urls, path in (
        ("pip", [mirrors.pip, *mirrors.pip_extra], "six/"),
        ("npm", [mirrors.npm, *mirrors.npm_scopes.values()], "is-number"),
        ("Go", mirrors.go, "golang.org/x/text/@v/list"),
        ("cargo", [mirrors.cargo], "config.json"),
        ("Maven", [mirrors.maven], "junit/junit/maven-metadata.xml"),
        ("gem", [mirrors.gem], "info/rake"),
        ("conda", [mirrors.conda], ""),
    ):
        yield from ((name, url, path) for url in dict.fromkeys(urls) if url)


async def _follow_links(
    client: httpx.AsyncClient, mirror: str, url: str, listed: list[HostPattern]
) -> tuple[Finding, str | None]:
    """Follow redirects and a download link, and return a finding and the first unlisted host."""
    mirror, unlisted = f"{mirror} on {target_of(url).entry}", None
    for _ in range(_MAX_HOPS):
        try:
            status, next_url = await _fetch(client, url)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            text = f"{mirror} cannot be reached ({str(error) or type(error).__name__})."
            if "CERTIFICATE_VERIFY_FAILED" in text:
                text += f" {_ADD_AUTHORITY}"
            return Finding("warning", text), None
        if status in (401, 403):
            remedy = "Give the repository's `setup` a token through `setup_env`."
            return Finding("warning", f"{mirror} wants a login ({status}). {remedy}"), None
        if status >= 500:
            return Finding("warning", f"{mirror} fails ({status}). Check its address."), None
        if next_url is None:
            break
        if not any(pattern.matches(target_of(url := next_url)) for pattern in listed):
            unlisted = target_of(url).entry
            break
    return Finding("ok", f"{mirror} answers."), unlisted


async def _fetch(client: httpx.AsyncClient, url: str) -> tuple[int, str | None]:
    """Return the status, and the web address to which the answer leads."""
    async with client.stream("GET", url) as response:
        start = await anext(response.aiter_bytes(_MAX_READ_BYTES), b"")
    link = _DOWNLOAD_LINK.search(start.decode(errors="replace")) if response.is_success else None
    next_url = response.headers["location"] if response.has_redirect_location else None
    with suppress(ValueError):
        if next_url := next_url or (link and (link[1] or link[2])):
            target_of(next_url := urljoin(url, next_url))  # This raises for any other kind of link.
            return response.status_code, next_url
    return response.status_code, None
