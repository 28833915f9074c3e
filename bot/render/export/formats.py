"""Names the export formats. `forkbot --help` lists them, so this imports nothing slow."""

from enum import StrEnum


class ExportFormat(StrEnum):
    HTML = "html"
    MARKDOWN = "markdown"
    PATCH = "patch"
    TAU = "tau"
