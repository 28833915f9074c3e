"""Whether an address is on the GitHub server, and what it names there."""

import re
from urllib.parse import SplitResult, urlsplit

from bot.forge.settings import GitHubSettings

_SCP = re.compile(r"(?:[^/@]+@)?(?P<host>[^/:@]+):(?!//)(?P<path>.*)")
_NAME = re.compile(r"/*([\w-][\w.-]*/(?!\.{1,2}(?:\.git)?/*$)[\w.-]+?)(?:\.git)?/*", re.A | re.I)
_WEB_PORTS = (None, 80, 443)


def repository_name(git_url: str, settings: GitHubSettings) -> str | None:
    if scp := _SCP.fullmatch(git_url):
        git_url = f"ssh://{scp['host']}/{scp['path']}"
    parts = on_server(git_url, settings)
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
