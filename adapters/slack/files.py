"""Slack's file objects, parsed once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

DELETED = "it has been deleted."
WITHHELD = "Slack does not let me see it."

_UNREADABLE = {
    "tombstone": DELETED,
    "hidden_by_limit": "Slack hides files this old on the workspace's plan.",
    "access_denied": WITHHELD,
    "file_not_found": WITHHELD,
    "not_visible": WITHHELD,
}
_SERVED_AS_HTML = ("canvas", "email", "html", "quip")


@dataclass(frozen=True, kw_only=True)
class File:
    id: str
    name: str
    size: int | None
    url: str | None
    external: bool
    """It is kept by another service, such as Google Drive, and `url` leads there."""
    html: bool
    unreadable: str | None
    """Why Slack will not give its bytes."""

    @property
    def thin(self) -> bool:
        """Only files.info has the rest, as for `file_access: check_file_info`."""
        return not (self.url or self.unreadable)


def read_file(file: Mapping[str, Any]) -> File:
    external = bool(file.get("is_external")) or file.get("mode") == "external"
    url = file.get("external_url" if external else "url_private_download")
    return File(
        id=file.get("id") or "",
        name=file.get("name") or file.get("title") or file.get("id") or "file",
        size=file.get("size"),
        url=url or file.get("url_private"),
        external=external,
        html=file.get("mimetype") == "text/html" or file.get("filetype") in _SERVED_AS_HTML,
        unreadable=_UNREADABLE.get(file.get("mode", ""))
        or _UNREADABLE.get(file.get("file_access", "")),
    )


def read_files(message: Mapping[str, Any]) -> tuple[File, ...]:
    return tuple(map(read_file, message.get("files") or ()))
