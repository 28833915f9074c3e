"""The formats. `forkbot --help` lists them, so this imports nothing that is slow."""

from enum import StrEnum


class Format(StrEnum):
    PATCH = "patch"
