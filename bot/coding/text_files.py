"""Decodes text files, and encodes changed text with the file's own encoding and line ends."""

import codecs
import re
from collections import Counter, defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass

from bot.problem import Problem

_BOM = "\ufeff"
_BIG_ENDIAN_BOMS = (codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# Python, Ruby, Emacs and XML declare a file's encoding in its first two lines.
_ENCODING_DECLARATION = re.compile(r"""(?:.*\n)?[ \t]*(?:#|<\?xml).*?coding[:=][ \t"']*([\w.-]+)""")
_LINE = re.compile(r"(.*?)(\r?\n)")


@dataclass(frozen=True)
class TextFile:
    """A file's bytes, with their encoding and text. An invalid byte is kept as a surrogate."""

    data: bytes
    encoding: str
    bom: str
    text: str

    @classmethod
    def decode(cls, data: bytes) -> "TextFile | None":
        """Return the text that the bytes hold, or None if they are binary."""
        encoding = _detect_encoding(data)
        try:
            text = data.decode(encoding, "surrogateescape")
        except UnicodeDecodeError:
            return None
        bom = _BOM if text.startswith(_BOM) else ""
        return None if "\0" in text else cls(data, encoding, bom, text.removeprefix(bom))

    @property
    def is_guess(self) -> bool:
        """Whether the encoding is a legacy one, which can only be guessed from the bytes."""
        return not self.encoding.startswith("utf")

    def encode(self, text: str) -> bytes:
        """Return new text as bytes in this file's encoding, with its BOM.

        Raises a `Problem` if the result could mix two encodings.
        """
        is_first_beyond_ascii = not self.is_guess and self.data.isascii() and not text.isascii()
        if is_first_beyond_ascii and (declared := _declared_legacy_encoding(text)):
            raise Problem(
                f"It declares the encoding {declared}, so UTF-8 cannot be added. Write an "
                "escape for each character beyond ASCII, or use bash with iconv."
            )
        if not self.is_guess:
            text = self.bom + text.removeprefix(self.bom)
            return text.encode(self.encoding, "surrogateescape")
        # Under a wrong guess, a character that the file lacks would get another encoding's bytes.
        known = set(self.text)
        if new := next((each for each in text if not each.isascii() and each not in known), None):
            raise Problem(
                f"It is not UTF-8, and looks like {self.encoding}. That is a guess, so a character "
                f"that it does not hold yet, such as {new!r}, cannot be added safely. Check the "
                "encoding, convert the file to UTF-8 with iconv, change it, and convert it back."
            )
        # Some characters have two codes, so a line that is unchanged keeps its bytes.
        stored = dict(zip(self.text.split("\n"), self.data.split(b"\n"), strict=True))
        return b"\n".join(
            stored.get(line) or line.encode(self.encoding, "surrogateescape")
            for line in text.split("\n")
        )

    def with_same_line_ends(self, text: str) -> str:
        """Give each line of new text the end that it has in this file, or else the usual one."""
        if "\n" not in self.text:
            return re.sub(r"\r?\n", "\r", text) if "\r" in self.text else text
        ends: defaultdict[str, deque[str]] = defaultdict(deque)
        for line, end in _LINE.findall(self.text[: self.text.rfind("\n") + 1]):
            ends[line].append(end)
        [(usual, _)] = Counter(end for each in ends.values() for end in each).most_common(1)
        whole, newline, last = text.rpartition("\n")
        lines = (line for line, _ in _LINE.findall(whole + newline))
        return (
            "".join(line + (ends[line].popleft() if ends[line] else usual) for line in lines) + last
        )


def is_utf_8(data: bytes) -> bool:
    """Return whether the bytes are UTF-8 text. A few stray bytes, as in a log, do not count."""
    if b"\x1b$B" in data:  # ISO-2022-JP uses only ASCII bytes, and this escape
        return False
    valid = data.decode(errors="ignore")
    stray = len(data) - len(valid.encode())
    return b"\0" not in data and 2 * stray <= len(valid) - len(valid.encode("ascii", "ignore"))


def _declared_legacy_encoding(text: str) -> str | None:
    """Return the encoding that a text declares for itself, unless that is UTF-8."""
    if declaration := _ENCODING_DECLARATION.match(text):
        with suppress(LookupError):  # a heading such as "# Vibe coding: a guide"
            name = codecs.lookup(declaration[1]).name
            return None if name.startswith("utf-8") else name
    return None


def _detect_encoding(data: bytes) -> str:
    if is_utf_8(data):
        return "utf-8"
    import chardet  # imported late, because most sessions never need it

    # In source code, the many ASCII lines would outweigh the few that show the encoding.
    evidence = (line for line in data.split(b"\n") if not line.isascii() or b"\x1b" in line)
    encoding = chardet.detect(
        data if b"\0" in data else b"\n".join(evidence),
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        prefer_superset=True,
        compat_names=False,
    )["encoding"]
    if encoding in ("utf-16", "utf-32"):  # these codecs would write the host's byte order
        return f"{encoding}-be" if data.startswith(_BIG_ENDIAN_BOMS) else f"{encoding}-le"
    return (encoding or "ascii").removesuffix("-sig")
