"""From what a shelf holds to text that may enter a history."""

import codecs
import hashlib
import re

from bot.agent.messages import Frozen
from bot.coding.output import Mask
from bot.problem import Problem
from bot.workspace.small_files import Found, Listing, Unreadable
from bot.workspace.wording import plain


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
    if b"\0" in found:
        raise Problem("it is not UTF-8 text. Save it again as UTF-8")
    return mask(re.sub(r"\r\n?", "\n", found.decode("utf-8-sig", "replace")))


def garbled(path: str, found: Found) -> list[Fault]:
    """Names a file that `text_of` reads with some characters lost."""
    try:
        if isinstance(found, bytes):
            codecs.utf_8_decode(found)  # allows a last character that the shelf has cut
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        reason = f"only its characters that are not UTF-8, first in line {line}. Save it as UTF-8"
        return [Fault(path=path, reason=reason)]
    return []


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def one_line(text: str) -> str:
    return " ".join(text.split())
