"""Ways in which the same bytes may arrive."""

from random import Random


def cut_up(data: bytes) -> list[bytes]:
    """Cut bytes into pieces, the same way each time, so that a failure can be run again."""
    dice, pieces, start = Random(data), [], 0
    while start < len(data):
        end = start + dice.choice((1, 1, 2, 7, 40, 200))
        pieces.append(data[start:end])
        start = end
    return pieces
