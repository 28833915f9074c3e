"""Whether an address is on the GitHub server, and which repository it names or leads into."""

import re
from urllib.parse import SplitResult, urlsplit

from bot.forge.settings import GitHubSettings

_SCP = re.compile(r"(?:[^/@]+@)?(?P<host>[^/:@]+):(?!//)(?P<path>.*)")
_NAME = re.compile(r"/*([\w-][\w.-]*/(?!\.{1,2}(?:\.git)?/*$)[\w.-]+?)(?:\.git)?/*", re.A | re.I)
_WEB_PORTS = (None, 80, 443)


def repository_name(git_url: str, settings: GitHubSettings) -> str | None:
    parts = on_server(_with_scheme(git_url), settings)
    found = _NAME.fullmatch(parts.path) if parts else None
    return found[1] if found else None


def on_server(url: str, settings: GitHubSettings) -> SplitResult | None:
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    host, web_port = (parts.hostname or "").removeprefix("www."), urlsplit(settings.url).port
    match parts.scheme:
        case "https" | "http":
            same_port = port == web_port or (port in _WEB_PORTS and web_port in _WEB_PORTS)
            return parts if host == settings.host and same_port else None
        case "ssh" | "git+ssh" | "ssh+git" | "git":
            return parts if host in (settings.host, f"ssh.{settings.host}") else None
    return None


def leads_into(link: str, git_url: str) -> bool:
    """Return whether a web link is to a repository or to any page of it, on whichever forge."""
    try:
        page, remote = urlsplit(link.lower()), urlsplit(_with_scheme(git_url).lower())
        ports = {None if each.port in _WEB_PORTS else each.port for each in (page, remote)}
    except ValueError:
        return False
    hosts = {re.sub(r"^(www|ssh)\.", "", each.hostname or "") for each in (page, remote)}
    # The port of an SSH address says nothing about that of the web pages.
    if len(hosts) > 1 or (remote.scheme.startswith("http") and len(ports) > 1):
        return False
    root = remote.path.strip("/").removesuffix(".git")
    return bool(re.match(rf"/{re.escape(root)}(\.git)?(/|$)", page.path))


def _with_scheme(git_url: str) -> str:
    scp = _SCP.fullmatch(git_url)
    return f"ssh://{scp['host']}/{scp['path']}" if scp else git_url
