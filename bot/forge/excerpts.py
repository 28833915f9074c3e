"""Long text, cut to a number of characters."""

_GAP = "\n[…]\n"


def shortened(text: str, limit: int) -> str:
    """The middle goes, since a trace ends in its error and a description in its credits."""
    if len(text) <= limit:
        return text
    end = limit // 4
    return text[: limit - end - len(_GAP)] + _GAP + text[-end:]


def last_lines(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return text[-limit - 1 :].partition("\n")[2] or text[-limit:]
