"""Checks the package mirrors: that the settings have the host's, and that each one answers."""

import json
import re
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urljoin

import anyio.to_thread
import httpx

from adapters.cli.host_mirrors import find_mirrors
from adapters.cli.init.writing import Key, Value
from adapters.cli.settings import Config
from adapters.findings import Finding
from bot.workspace.package_mirrors import MirrorSettings, target_of
from bot.workspace.proxy import upstream as trust
from bot.workspace.proxy.hosts import HostPattern, is_loopback

_SECONDS = 10
_MOST_READ = 64 << 10
_MOST_HOPS = 4
_LOWEST_FORWARDED = 1024
_DOWNLOAD = re.compile(r'href="([^"#]+\.(?:whl|tar\.gz))|"(?:tarball|dl)"\s*:\s*"([^"{]+)')


@dataclass
class MirrorReport:
    findings: list[Finding] = field(default_factory=list)
    further_hosts: list[str] = field(default_factory=list)
    """Those to which the mirrors send their clients, and that the settings do not list."""


async def check_mirrors(setup: Config) -> AsyncGenerator[Finding, None]:
    found = await anyio.to_thread.run_sync(find_mirrors)
    if lacking := found.missing_from(setup.settings.sandbox):
        yield missing_settings_warning(lacking)
    for remark in found.remarks if lacking or not found.settings else ():
        yield Finding("warning", remark)
    survey = await try_mirrors(setup)
    if not (survey.findings or lacking or found.remarks):
        yield Finding("ok", "This machine uses none.")
    for finding in survey.findings:
        yield finding
    if survey.further_hosts:
        line = json.dumps([*setup.settings.sandbox.allow_hosts, *survey.further_hosts])
        text = "The mirrors keep their files on other hosts. Put this under [sandbox]:"
        yield Finding("warning", f"{text}\nallow_hosts = {line}")


def missing_settings_warning(lacking: Mapping[Key, Value]) -> Finding:
    text = "This machine has mirror settings that the sandbox lacks."
    return Finding(
        "warning", f"{text} `forkbot init --mirrors` adds them:\n{format_settings(lacking)}"
    )


def format_settings(settings: Mapping[Key, Value]) -> str:
    return "\n".join(f"{'.'.join(key)} = {json.dumps(value)}" for key, value in settings.items())


async def try_mirrors(setup: Config) -> MirrorReport:
    """Ask each mirror for a well-known package, with no login, as a sandbox would."""
    sandbox, survey = setup.settings.sandbox, MirrorReport()
    listed = [HostPattern.parse(entry) for entry in sandbox.listed_hosts]
    for name, base, path in _samples(sandbox.mirrors):
        if is_loopback((target := target_of(base)).host) and target.port < _LOWEST_FORWARDED:
            text = f"No sandbox can reach the {name} mirror on {target}."
            remedy = f"Serve it on port {_LOWEST_FORWARDED} or above, or under this machine's name."
            survey.findings.append(Finding("warning", f"{text} {remedy}"))
            continue
        verify = trust.context(trust.bundle(setup.variables, sandbox.ca_files))
        is_lax = sandbox.mirrors.is_unverified(base)
        async with httpx.AsyncClient(verify=not is_lax and verify, timeout=_SECONDS) as client:
            url = f"{base.removeprefix('sparse+').rstrip('/')}/{path}"
            finding, further = await _follow(client, f"The {name} mirror", url, listed)
        survey.findings.append(finding)
        if further and further not in survey.further_hosts:
            survey.further_hosts.append(further)
    return survey


def _samples(mirrors: MirrorSettings) -> Iterator[tuple[str, str, str]]:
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


async def _follow(
    client: httpx.AsyncClient, mirror: str, url: str, listed: list[HostPattern]
) -> tuple[Finding, str | None]:
    """Follow redirects and a download link, as far as the first host that is not listed."""
    mirror, further = f"{mirror} on {target_of(url).entry}", None
    for _ in range(_MOST_HOPS):
        try:
            status, onward = await _visit(client, url)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            text = f"{mirror} cannot be reached ({str(error) or type(error).__name__})."
            if "CERTIFICATE_VERIFY_FAILED" in text:
                text += " Put its authority's PEM file in `sandbox.ca_files`."
            return Finding("warning", text), None
        if status in (401, 403):
            remedy = "Give the repository's `setup` a token through `setup_env`."
            return Finding("warning", f"{mirror} wants a login ({status}). {remedy}"), None
        if status >= 500:
            return Finding("warning", f"{mirror} fails ({status}). Check its address."), None
        if onward is None:
            break
        if not any(pattern.matches(target_of(url := onward)) for pattern in listed):
            further = target_of(url).entry
            break
    return Finding("ok", f"{mirror} answers."), further


async def _visit(client: httpx.AsyncClient, url: str) -> tuple[int, str | None]:
    """Return the status, and the web address to which the answer leads."""
    async with client.stream("GET", url) as response:
        start = await anext(response.aiter_bytes(_MOST_READ), b"")
    link = _DOWNLOAD.search(start.decode(errors="replace")) if response.is_success else None
    onward = response.headers["location"] if response.has_redirect_location else None
    with suppress(ValueError):
        if onward := onward or (link and (link[1] or link[2])):
            target_of(onward := urljoin(url, onward))
            return response.status_code, onward
    return response.status_code, None
