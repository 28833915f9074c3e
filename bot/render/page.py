"""Defines the page: one post, ready to send. Pages and their buttons are stored as JSON."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Button:
    label: str
    action: str
    """The text that comes back with a click, even after a restart. At most 80 characters."""


@dataclass(frozen=True)
class Page:
    """The content of one post."""

    text: str
    """The body, in the platform's dialect and within its size limit."""
    footer: str = ""
    """Plain text, shown as small print."""
    buttons: tuple[Button, ...] = ()
    mention: str | None = None
    """The one user whom this post notifies. Nothing else in a page ever does."""
