"""The formats. `forkbot --help` lists them, so this imports nothing that is slow."""

from enum import StrEnum


class Format(StrEnum):
    HTML = "html"
    MARKDOWN = "markdown"
    PATCH = "patch"
    TAU = "tau"
