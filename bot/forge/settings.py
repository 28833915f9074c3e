"""The `[github]` table. It loads without the client library."""

import re
from collections.abc import Mapping
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator

from bot.settings import Table


def _is_identity(text: str) -> str:
    if not (text.isprintable() and re.fullmatch(r"[^<>\s][^<>]* <[^<>\s@]+@[^<>\s@]+>", text)):
        raise ValueError('must be a name and an address, such as "Ada Park <ada@example.com>"')
    return text


Identity = Annotated[str, AfterValidator(_is_identity)]


class GitHubSettings(Table):
    url: str = "https://github.com"
    """The server. Only repositories there count as being on GitHub."""
    api_url: str | None = None
    """Needed only if the API is not where such a server usually has it."""
    poll_seconds: float = Field(default=60, gt=0, allow_inf_nan=False)
    """How often an open pull request is asked for news."""
    commit_author: Identity | None = None
    """The author and committer of what is pushed to any remote, in place of the token's account."""
    co_authors: Mapping[str, Identity] = {}
    """By their ids in chat, the people whose addresses may be published in commits."""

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
        host = self.host
        if self.api_url:
            return self.api_url
        if host == "github.com" or host.endswith(".ghe.com"):
            return f"https://api.{host}"
        return f"{self.url}/api/v3"

    @property
    def host(self) -> str:
        return (urlsplit(self.url).hostname or "").removeprefix("www.")
