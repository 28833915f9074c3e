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
_CLIPS = ("slack_audio", "slack_video")
_SUFFIXES = {"canvas": ".html", "quip": ".html", "email": ".html", "list": ".csv"}


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """What Slack has made out of an audio or video clip."""

    pending: bool
    start: str
    is_whole: bool
    """Whether `start` is all of it."""
    url: str | None
    """Of the whole, as WebVTT."""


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
    transcript: Transcript | None = None
    """Only a clip has one."""

    @property
    def thin(self) -> bool:
        """Only files.info has the rest, as for `file_access: check_file_info`."""
        return not (self.url or self.unreadable)


def read_file(file: Mapping[str, Any]) -> File:
    external = bool(file.get("is_external")) or file.get("mode") == "external"
    url = file.get("external_url" if external else "url_private_download")
    return File(
        id=file.get("id") or "",
        name=_name(file),
        size=file.get("size"),
        url=file.get("list_csv_download_url") or url or file.get("url_private"),
        external=external,
        html=file.get("mimetype") == "text/html" or file.get("filetype") in _SERVED_AS_HTML,
        unreadable=_UNREADABLE.get(file.get("mode", ""))
        or _UNREADABLE.get(file.get("file_access", "")),
        transcript=_transcript(file) if file.get("subtype") in _CLIPS else None,
    )


def read_files(message: Mapping[str, Any]) -> tuple[File, ...]:
    files = message.get("files") or ()
    return tuple(read_file(file) for file in files if not is_anothers_clip(file, message))


def is_anothers_clip(file: Mapping[str, Any], message: Mapping[str, Any]) -> bool:
    """Return whether a person shares a clip in which someone else speaks."""
    sharer = None if message.get("bot_id") else message.get("user")
    return bool(sharer) and file.get("subtype") in _CLIPS and file.get("user") not in (None, sharer)


def _name(file: Mapping[str, Any]) -> str:
    """Slack's own documents go by their titles, and get the suffix of what is downloaded."""
    if suffix := _SUFFIXES.get(file.get("filetype", "")):
        return f"{file.get('title') or file.get('name') or file.get('id')}{suffix}"
    return str(file.get("name") or file.get("title") or file.get("id") or "file")


def _transcript(clip: Mapping[str, Any]) -> Transcript:
    transcription = clip.get("transcription") or {}
    preview = transcription.get("preview") or {}
    return Transcript(
        pending=transcription.get("status") == "processing",
        start=preview.get("content") or "",
        is_whole=bool(preview.get("content")) and not preview.get("has_more"),
        url=clip.get("vtt"),
    )
