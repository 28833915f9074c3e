"""The end of a command's output, fit for a post. Secrets are masked before any cut."""

import re
from collections.abc import Iterable

from bot.secrets import Secrets
from bot.workspace.sandbox.channel import Printed

_SHORTEST_PIECE = 3
_LINE_CHARACTERS = 80  # on average
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x00")


def last_lines(printed: Printed, values: Iterable[str], count: int) -> str:
    secrets = Secrets(values)
    text = secrets.mask(_COLOURS.sub("", printed.tail.decode(errors="replace")))
    if printed.skipped and secrets.values:  # the sandbox's cut may have split one
        text = text[len(secrets.values[0]) :]
    if printed.code is None:  # and the command may have got only half way through one
        text = text[: len(text) - max((_begun(s, text) for s in secrets.values), default=0)]
    lines = text.replace("```", "'''").strip().splitlines()
    return "\n".join(lines[-count:])[-count * _LINE_CHARACTERS :]


def _begun(secret: str, text: str) -> int:
    """How much of the secret's start the text ends with."""
    lengths = range(len(secret), _SHORTEST_PIECE - 1, -1)
    return next((length for length in lengths if text.endswith(secret[:length])), 0)
