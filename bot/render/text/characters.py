"""Characters that a post cannot carry, and those that no cut may part."""

import re
from unicodedata import category

_UNFIT = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")
_CONTROL_PICTURES = 0x2400
_JOINER = "\u200d"
# Joiners, the vowels and endings of Hangul, skin tones, and the tags of regional flags.
_TRAILING = re.compile("[\u200c\u200d\u1160-\u11ff\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]")
_FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))
_LONGEST_CLUSTER = 32


def presentable(text: str) -> str:
    """A control character takes six in JSON, which Slack counts, and a surrogate cannot be sent."""
    return _UNFIT.sub(
        lambda unfit: chr(_CONTROL_PICTURES + ord(unfit[0])) if unfit[0] < " " else "\ufffd", text
    )


def cluster_start(text: str, start: int, end: int) -> int:
    """The last place up to `end`, and after `start`, that is not within an emoji or a syllable."""
    places = range(min(end, len(text) - 1), max(start, end - _LONGEST_CLUSTER), -1)
    return next((place for place in places if not _is_joined(text, start, place)), end)


def _is_joined(text: str, start: int, place: int) -> bool:
    before, after = text[start:place], text[place]
    if after in _FLAG_LETTERS:
        return (len(before) - len(before.rstrip(_FLAG_LETTERS))) % 2 == 1
    return before[-1] == _JOINER or category(after)[0] == "M" or bool(_TRAILING.match(after))
