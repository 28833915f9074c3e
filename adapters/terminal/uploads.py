"""What stands in a thread for a file that the bot has sent."""

import re
from pathlib import Path

from bot.render.text.blocks import Block, Code, Paragraph, Span

_PREVIEW = 8000  # characters
_BINARY_DATA = re.compile(r"(?<=^GIT binary patch\n).*?(?=^diff --git |\Z)", re.M | re.S)


def about_file(path: Path, data: bytes) -> list[Block]:
    """The path is code, which is copied in one piece however it wraps."""
    saved: list[Block] = [Paragraph((Span("Saved as"),)), Code(str(path))]
    if path.suffix != ".patch":
        return saved
    patch = _BINARY_DATA.sub("", data.decode(errors="replace")).rstrip("\n")
    if len(patch) > _PREVIEW:
        patch = patch[:_PREVIEW].rpartition("\n")[0] + "\n… The file has the rest."
    return [Code(patch, "diff"), *saved]
