"""From what a shelf holds to text that may enter a history."""

import hashlib
import re

from bot.agent.messages import Frozen
from bot.coding.output import Mask
from bot.coding.text_files import TextFile
from bot.problem import Problem
from bot.workspace.small_files import Found, Listing, Unreadable
from bot.workspace.wording import plain

_STRAY_BYTE = re.compile("[\udc80-\udcff]")


class Fault(Frozen):
    """A file or a folder that was skipped."""

    path: str
    reason: str

    def __str__(self) -> str:
        return f"Skipped `{plain(self.path)}`: {self.reason}."


def text_of(found: Found, mask: Mask) -> str:
    """Raises the reason why there is none."""
    match found:
        case None:
            raise Problem("it is not there")
        case Listing():
            raise Problem("it is a folder")
        case Unreadable(reason):
            raise Problem(mask(reason))
    file = TextFile.decode(found)
    if file is None:
        raise Problem("it is not text")
    return mask(re.sub(r"\r\n?", "\n", _STRAY_BYTE.sub("\ufffd", file.text)))


def garbled(path: str, found: Found) -> list[Fault]:
    """Return a fault for a file that `text_of` reads with some bytes lost."""
    file = TextFile.decode(found) if isinstance(found, bytes) else None
    # The shelf may have cut the file within its last character.
    if file and (stray := _STRAY_BYTE.search(file.text[:-3])):
        line = file.text.count("\n", 0, stray.start()) + 1
        reason = f"only its bytes that are not text, first in line {line}. Save it as UTF-8"
        return [Fault(path=path, reason=reason)]
    return []


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def one_line(text: str) -> str:
    return " ".join(text.split())
