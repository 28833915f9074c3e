"""What the tables of all forges share, and which addresses are on a forge's server.

This module, like each forge's own `settings.py`, loads without any HTTP library.
"""

import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, ClassVar
from urllib.parse import SplitResult, urlsplit

from pydantic import AfterValidator, Field, field_validator

from bot.settings import Table

_SCP = re.compile(r"(?:[^/@]+@)?(?P<host>[^/:@]+):(?!//)(?P<path>.*)")
_PATH_PART = re.compile(r"(?!\.{1,2}$|-$)[\w.-]+", re.ASCII)
_WEB_PORTS = (None, 80, 443)


def _checked_identity(text: str) -> str:
    if not (text.isprintable() and re.fullmatch(r"[^<>\s][^<>]* <[^<>\s@]+@[^<>\s@]+>", text)):
        raise ValueError('must be a name and an address, such as "Ada Park <ada@example.com>"')
    return text


_Identity = Annotated[str, AfterValidator(_checked_identity)]


class ForgeSettings(Table):
    """A forge's table. Its subclass also says how that forge's addresses look."""

    TITLE: ClassVar[str]
    TOKEN_VARIABLE: ClassVar[str]
    API_PATH: ClassVar[str]
    NESTS_GROUPS: ClassVar[bool] = False
    """Whether a repository's path may have more than two parts."""
    SHARES_NUMBERS: ClassVar[bool] = True
    """Whether issues and pull requests are numbered together. If not, `!12` is a pull request."""
    PULL_REFS: ClassVar[str] = "refs/pull"
    """Where git serves the heads of pull requests, each as `NUMBER/head`."""
    PAGES: ClassVar[Mapping[str, str]]
    """For `issue`, `pull`, `run` and `job`, a pattern for what follows the repository's path.

    `ID` stands for a number. The first that matches counts.
    """

    url: str
    """The server. Only repositories there count as being on this forge."""
    api_url: str | None = None
    """Needed only if the API is not where such a server usually has it."""
    poll_seconds: float = Field(default=60, gt=0, allow_inf_nan=False)
    """How often an open pull request is asked for news."""
    commit_author: _Identity | None = None
    """The author and committer of what is pushed, in place of forkbot's account."""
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
            raise ValueError("must be a web address, such as https://git.example.com")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError(
                f"must hold no login and no query; the token goes in {cls.TOKEN_VARIABLE}"
            )
        return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"

    @property
    def host(self) -> str:
        """The server's host name, without `www.`."""
        return (urlsplit(self.url).hostname or "").removeprefix("www.")

    @property
    def api(self) -> str:
        """The base URL of the server's API."""
        return self.api_url or f"{self.url}{self.API_PATH}"

    @abstractmethod
    def new_pull_url(self, name: str, branch: str) -> str:
        """Return the page where a person can open a pull request from a repository's branch."""

    def repository_name(self, git_url: str) -> str | None:
        """Return the repository's path, such as OWNER/NAME, if a git address is on this server."""
        parts = self.on_server(_with_scheme(git_url))
        names = re.sub(r"(?i)\.git$", "", parts.path.strip("/")).split("/") if parts else []
        is_deep_enough = len(names) == 2 or (len(names) > 2 and self.NESTS_GROUPS)
        is_plain = all(_PATH_PART.fullmatch(name) for name in names)
        return "/".join(names) if is_deep_enough and is_plain else None

    def on_server(self, url: str) -> SplitResult | None:
        """Return the parts of a web or SSH address on this server, with the path below `url`."""
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            return None
        host, own = (parts.hostname or "").removeprefix("www."), urlsplit(self.url)
        match parts.scheme:
            case "https" | "http" if host == self.host and parts.path.startswith(f"{own.path}/"):
                is_same_port = port == own.port or (port in _WEB_PORTS and own.port in _WEB_PORTS)
                return parts._replace(path=parts.path[len(own.path) :]) if is_same_port else None
            case "ssh" | "git+ssh" | "ssh+git" | "git":
                return parts if host in (self.host, f"ssh.{self.host}") else None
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
