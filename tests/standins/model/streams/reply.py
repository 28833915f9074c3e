"""One reply on its way out, before it takes a vendor's shape."""

from dataclasses import dataclass
from itertools import groupby

from ..replies import Call, Say, Think
from ..request import Request
from ..signatures import Signatures


@dataclass
class Reply:
    request: Request
    say: Say
    number: int
    tokens_in: int
    signatures: Signatures
    tokens_out: int = 20
    fingerprint: str | None = None

    @property
    def cached(self):
        return self.tokens_in * 2 // 5

    def blocks(self):
        """Each Call and Think, and between them lists: text goes on in one block across a wait."""
        for alone, group in groupby(self.say.pieces, lambda piece: isinstance(piece, Call | Think)):
            run = list(group)
            yield from run if alone else [run]


def deltas(text, size=8):
    return [text[start : start + size] for start in range(0, len(text), size)]


def text_of(run):
    return "".join(piece for piece in run if isinstance(piece, str))


def spoken(run, event):
    """An `event` for each delta of the run's text, with the other pieces in their places."""
    for piece in run:
        yield from map(event, deltas(piece)) if isinstance(piece, str) else [piece]
