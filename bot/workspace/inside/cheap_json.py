"""Reads and writes JSON with the C code of `json` alone, since `json` itself imports `re`."""

import _json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _DecoderSettings:
    """The settings of a plain `json.JSONDecoder`."""

    strict = True
    object_hook = object_pairs_hook = None
    parse_int = int
    parse_float = parse_constant = float


_scan = _json.make_scanner(_DecoderSettings)  # type: ignore[arg-type]


def loads(data: str | bytes) -> "Any":
    """Return what `json.loads` does."""
    try:
        text = (data if isinstance(data, str) else data.decode()).rstrip("\n")
        value, end = _scan(text, 0)
        if end == len(text):
            return value
    except (StopIteration, ValueError, SystemError):  # the last if `JSONDecodeError` is not loaded
        pass
    import json  # it skips white space, or says what is wrong

    return json.loads(data)


def dumps(
    value: object, *, sort_keys: bool = False, separators: tuple[str, str] = (", ", ": ")
) -> str:
    """Return what `json.dumps` does."""
    comma, colon = separators
    quote = _json.encode_basestring_ascii
    encode = _json.make_encoder({}, _refuse, quote, None, colon, comma, sort_keys, False, True)
    return "".join(encode(value, 0))


def _refuse(value: object) -> None:
    raise TypeError(f"JSON has no form for a {type(value).__name__}")
