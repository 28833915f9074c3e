"""Where a tool call works, as far as its arguments show."""

import posixpath
import re
import shlex
from collections.abc import Iterator

from bot.agent.messages import JsonObject
from bot.coding.calls import patched_files

_MOST = 200
_LONGEST_PATH = 1024
_LONGEST_COMMAND = 20_000
_HERE_DOCUMENT = re.compile(
    r"""(?<!<)<<-? *["'\\]?(\w+)["']?(.*)(?s:.*?)(?:^\t*\1$|\Z)""", re.MULTILINE
)
_TOKEN = re.compile(r"""#.*|[;&|()`\n]|(?:"[^"]*"|'[^']*'|\\.|[^\s;&|()`<>"'\\])+""")
_QUOTING = re.compile(r""""([^"]*)"|'([^']*)'|\\(.)""")
_LEAD_IN = re.compile(r"\w+=.*|if|then|elif|else|do|while|until|time|[{!]")


def places(arguments: JsonObject) -> list[str]:
    """Paths that need not exist: a word of a command that is no path leads to no folder."""
    match arguments:
        case {"command": str(command)}:
            paths = [*dict.fromkeys(_in_command(command[:_LONGEST_COMMAND]))]
        case {"path": str(path)}:
            paths = [path]
        case _:
            paths = []
    return [path for path in paths if len(path) <= _LONGEST_PATH and "\0" not in path][:_MOST]


def _in_command(command: str) -> Iterator[str]:
    folders, program = [""], None  # the working folder of each open subshell
    for token in _TOKEN.findall(_HERE_DOCUMENT.sub(_as_words, command)):
        if token in ";&|()`\n":
            program = None
            if token == "(":
                folders.append(folders[-1])
            elif token == ")" and len(folders) > 1:
                folders.pop()
            continue
        word = _QUOTING.sub(lambda quoted: quoted[quoted.lastindex or 0], token)
        if token.startswith("#") or (program is None and _LEAD_IN.fullmatch(word)):
            continue
        if program is None:
            program = word
            if "/" not in word:
                continue
        if word.startswith("-"):
            word = word.partition("=")[2]
        for name in filter(None, patched_files(word) or [word]):
            path = name if name.startswith("~") else posixpath.join(folders[-1], name)
            if program in ("cd", "pushd"):
                folders[-1] = path
            yield path


def _as_words(here_document: re.Match[str]) -> str:
    """Return the files of a here-document that is a patch, and the rest of the command's line."""
    return f" {shlex.join(patched_files(here_document[0]))} {here_document[2]}"
