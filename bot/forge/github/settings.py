"""The `[github]` table, and which addresses are on that server and which repository they name.

This module loads without any HTTP library.
"""

import re
from collections.abc import Mapping
from typing import Annotated
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator, Field, field_validator

from bot.settings import Table

_SCP = re.compile(r"(?:[^/@]+@)?(?P<host>[^/:@]+):(?!//)(?P<path>.*)")
_NAME = re.compile(r"/*([\w-][\w.-]*/(?!\.{1,2}(?:\.git)?/*$)[\w.-]+?)(?:\.git)?/*", re.A | re.I)
_WEB_PORTS = (None, 80, 443)


def _checked_identity(text: str) -> str:
    if not (text.isprintable() and re.fullmatch(r"[^<>\s][^<>]* <[^<>\s@]+@[^<>\s@]+>", text)):
        raise ValueError('must be a name and an address, such as "Ada Park <ada@example.com>"')
    return text


_Identity = Annotated[str, AfterValidator(_checked_identity)]


class GitHubSettings(Table):
    url: str = "https://github.com"
    """The server. Only repositories there count as being on GitHub."""
    api_url: str | None = None
    """Needed only if the API is not where such a server usually has it."""
    poll_seconds: float = Field(default=60, gt=0, allow_inf_nan=False)
    """How often an open pull request is asked for news."""
    commit_author: _Identity | None = None
    """The author and committer of what is pushed to any remote, in place of the token's account."""
    co_authors: Mapping[str, _Identity] = {}
    """The people whose addresses may be published in commits, by their ids in chat."""

    @field_validator("url", "api_url")
    @classmethod
    def _is_web_address(cls, url: str | None) -> str | None:
        if url is None:
            return None
        try:
            parts = urlsplit(url)
            is_usable = parts.scheme in ("https", "http") and parts.hostname and parts.port != 0
        except ValueError:  # its text may quote a password
            is_usable = False
        if not is_usable:
            raise ValueError("must be a web address, such as https://github.example.com")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("must hold no login and no query; the token goes in GITHUB_TOKEN")
        return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"

    @field_validator("url")
    @classmethod
    def _is_a_server(cls, url: str) -> str:
        if urlsplit(url).path:
            raise ValueError("must name the server alone, such as https://github.example.com")
        return url

    @property
    def api(self) -> str:
        """The base URL of the server's API."""
        host = self.host
        if self.api_url:
            return self.api_url
        if host == "github.com" or host.endswith(".ghe.com"):
            return f"https://api.{host}"
        return f"{self.url}/api/v3"

    @property
    def host(self) -> str:
        """The server's host name, without `www.`."""
        return (urlsplit(self.url).hostname or "").removeprefix("www.")


def repository_name(git_url: str, settings: GitHubSettings) -> str | None:
    """Return OWNER/NAME if a git address is a repository on the configured server."""
    parts = on_server(_with_scheme(git_url), settings)
    found = _NAME.fullmatch(parts.path) if parts else None
    return found[1] if found else None


def on_server(url: str, settings: GitHubSettings) -> SplitResult | None:
    """Return a URL's parts if it is on the configured server, over the web or SSH."""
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
    """Rewrite an address such as `git@host:path` as an `ssh://` URL."""
    scp = _SCP.fullmatch(git_url)
    return f"ssh://{scp['host']}/{scp['path']}" if scp else git_url
