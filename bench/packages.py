"""Installs generated packages into `node_modules`, with the same content in every run.

The generated project tracks a copy of this script, which runs in sandboxes as
`python3 install.py FILES BYTES`. It therefore uses only the standard library.
"""

import random
import sys
from pathlib import Path
from string import ascii_lowercase

_FOLDERS_IN_A_PACKAGE = 8
_FILES_IN_A_PACKAGE = 60
_TEXT_BYTES = 4_000_000
_SMALLEST_BYTES = 100


def path_of(number: int) -> str:
    """Return the path of an installed file. Its first line holds this path too."""
    package, place = divmod(number, _FILES_IN_A_PACKAGE)
    folder = place % _FOLDERS_IN_A_PACKAGE
    inner = ("", "lib/", f"lib/part{folder}/")[min(folder, 2)]
    return f"node_modules/package{package}/{inner}file{number}.js"


def install(files: int, total_bytes: int) -> None:
    """Write so many files, which hold exactly so many bytes together."""
    chance = random.Random(0)
    text, letters = _text(chance), ascii_lowercase.encode()
    for number, size in enumerate(_sizes(chance, files, total_bytes)):
        path = Path(path_of(number))
        if number % _FILES_IN_A_PACKAGE < _FOLDERS_IN_A_PACKAGE:
            path.parent.mkdir(parents=True, exist_ok=True)
        heading = f"// {path}\n".encode()
        length = size - len(heading)
        start = chance.randrange(len(text) - length)
        # With an alphabet of its own, no file repeats a passage of another.
        alphabet = bytes.maketrans(letters, bytes(chance.sample(letters, len(letters))))
        path.write_bytes(heading + text[start : start + length].translate(alphabet))


def _text(chance: random.Random) -> bytes:
    """Return lines that compress about as well as code, because a few words are very common."""
    words = ["".join(chance.choices(ascii_lowercase, k=chance.randint(2, 10))) for _ in range(500)]
    common = chance.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=10_000)
    lines = ["    {} = {}.{}({}, {});\n".format(*chance.choices(common, k=5)) for _ in range(9999)]
    return "".join(chance.choices(lines, k=_TEXT_BYTES // 20)).encode()[:_TEXT_BYTES]


def _sizes(chance: random.Random, files: int, total_bytes: int) -> list[int]:
    """Return sizes as in real packages: most are under 2 KB, and a few are over 1 MB."""
    weights = [min(chance.lognormvariate(0, 1.8), 1500) for _ in range(files)]
    bytes_a_weight = (total_bytes - files * _SMALLEST_BYTES) / sum(weights)
    sizes = [_SMALLEST_BYTES + int(weight * bytes_a_weight) for weight in weights[1:]]
    return [total_bytes - sum(sizes), *sizes]


if __name__ == "__main__":
    install(*map(int, sys.argv[1:]))
