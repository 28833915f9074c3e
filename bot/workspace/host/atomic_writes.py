"""Small files that nobody ever sees half written."""

from pathlib import Path


def replace_text(path: Path, text: str) -> None:
    """The caller holds a lock, since every writer drafts under the same name."""
    draft = path.with_suffix(".draft")
    draft.write_text(text, "utf-8")
    draft.replace(path)
