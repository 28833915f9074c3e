"""Reduces an alert's text to what its repeats share, by masking times, counts and ids.

A needless run costs money, but a wrong merge hides a bug. So a number that may name something,
such as a status, a line or a host, is kept.
"""

import re

_MASK = "#"
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_TIME_UNIT = "(?:[nµum]?s|[mhdw]|(?:sec|second|min|minute|hr|hour|day|week|month|year)s?)"
_OCCURRENCE = (
    "event|request|trace|span|correlation|session|transaction|user|order|job|run|incident|build"
    "|pipeline|commit"
)
_NO_MAIL_DOMAIN = "(?:service|timer|socket|internal|local|lan)"  # of a systemd unit, or of a host
_VARYING = re.compile(
    rf"""\b(?:
        \d{{4}}-\d\d-\d\d(?:t[\d:.]+z?)? | \d{{1,4}}/\d\d?/\d{{2,4}}
      | (?<!\w:)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\ ?[ap]m|z)?
      | {_MONTH}\.?\ {_DAY}(?!:) | {_DAY}\ {_MONTH}
      | (?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?(?=,?\ (?:\d|{_MONTH}\b))
      | (?<![\w.-])(?:\d+(?:\.\d+)?\ ?{_TIME_UNIT})+(?:\ ago)? | an?\ {_TIME_UNIT}\ ago
      | just\ now | today | yesterday
      | [0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}
      | 0x[0-9a-f]{{9,}}  # An address in memory. A shorter one may be an error's code.
      | (?:client|visitor)(?:[\ _]ip)?[:=\ ]{{1,2}}\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?::\d+)?
      | (?<![\w.+-])[\w.+-]{{1,64}}@[\w-]{{1,64}}(?:\.(?!{_NO_MAIL_DOMAIN}\b)[a-z]{{2,24}})+
        (?![.\w]*\w)
      | (?<=-)[bcdfghj-np-tv-xz2-9]{{8,10}}-[bcdfghj-np-tv-xz2-9]{{5}}  # The end of a pod's name.
      | (?:event|request|trace|span|correlation)[ _-]?id\ ?[:=]\ ?[\w-]+
      | (?:{_OCCURRENCE})[ _-]?id[:=\s]{{1,3}}(?=[a-z_-]*\d)[\w-]+
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_LINK = re.compile(r"(https?://[^\s?#)]*)(?:[?#][^\s)]*)?")
_OCCURRENCE_IN_PATH = re.compile(rf"(/(?:{_OCCURRENCE})s?/)(?=[a-z_-]*\d)[^/]+", re.IGNORECASE)
_EMPHASIS = re.compile("[*`]")
# Sentry leaves the counts out of an issue's first alert.
_STATISTICS = re.compile(r"\b(?:Events|Users Affected): \d\S*|\bState: (?:New|Ongoing|Escalating)")

_WORD = re.compile(r"\d+(?:[.,]\d+)+[^\W_]*|[^\W_]+")
_QUANTITY = re.compile(r"\d[\d.,]*(?:[kmgt]i?b?|b|x|st|nd|rd|th)?", re.IGNORECASE)
_NAMING_LABEL = re.compile(
    r"(?:\b|_)(?:status|code|errno|error|http|sqlstate|exit|signal|line|port|version|shard"
    r"|partition|worker|node|host|server|replica|instance|exited(?: with)?"
    r"|pr|mr|(?:pull|merge) request"
    r"|(?:error|issue|rule|monitor|check)(?:[ _]id)?|i(?=-))[\s:=#!/(\"'-]{1,4}\Z",
    re.IGNORECASE,
)
_COUNTING_LABEL = re.compile(
    r"(?:[a-z]s(?:: |=)|(?:count|total|value|seen|firing)[:=] ?)\Z", re.IGNORECASE
)
_HOST_ADDRESS = re.compile(r"\d{1,3}(?:\.\d{1,3}){3}")
_JOINED_TO_A_NAME = re.compile(r"[^\W_][-_:.]\Z")
_JOINED_TO_A_CODE = re.compile(r"[A-Z]{2}-(?:\d+-)?\Z")
_COUNTED_THING = re.compile(r"%| (?!errors|status|responses)[a-z]+s\b")
_HTTP_ERROR = re.compile("40[0-9]|41[035]|42[29]|50[0-8]|52[0-7]")
_PLURAL = re.compile(rf"({_MASK} \w{{2,}}?)s\b")
_MASKS = re.compile(rf"{_MASK}(?:[\s,:+-]*(?:at )?{_MASK})+")
_CONTEXT = 24  # characters on either side of a word
_SHORTEST_SERIAL = 5  # digits
_SHORTEST_RANDOM_ID = 7  # characters


def fingerprint(text: str) -> str:
    """Return a text that is the same for the repeats of one alert."""
    # A link usually leads to the problem's own page, so the ids in its path are kept.
    links = (_OCCURRENCE_IN_PATH.sub(rf"\1{_MASK}", link) for link in _LINK.findall(text))
    return " ".join([_masked(_LINK.sub("", " ".join(text.split()))), *links])


def _masked(text: str) -> str:
    text = _STATISTICS.sub("", _EMPHASIS.sub("", text))
    text = _WORD.sub(lambda word: _MASK if _varies(word) else word[0], _VARYING.sub(_MASK, text))
    return _MASKS.sub(_MASK, _PLURAL.sub(r"\1", " ".join(text.split())))


def _varies(found: re.Match[str]) -> bool:
    """Return whether a word is a count, a measurement or the id of one occurrence."""
    word, text = found[0], found.string
    if not any(map(str.isdigit, word)):
        return False
    before = text[max(found.start() - _CONTEXT, 0) : found.start()]
    if _NAMING_LABEL.search(before) or _JOINED_TO_A_CODE.search(before):
        return False
    if _HOST_ADDRESS.fullmatch(word):
        return False
    if not _QUANTITY.fullmatch(word):
        return _is_random_id(word)
    if _COUNTING_LABEL.search(before):
        return True
    if _JOINED_TO_A_NAME.search(before):
        return len(word) >= _SHORTEST_SERIAL and word.isdigit()
    after = text[found.end() : found.end() + _CONTEXT]
    return not _HTTP_ERROR.fullmatch(word) or _COUNTED_THING.match(after) is not None


def _is_random_id(word: str) -> bool:
    """Tell `3f9a1c2` and `Q2K8ZP41XW` from `utf8`, `TS2345` and `Base64Error`."""
    is_hex = re.fullmatch("[0-9a-f]+", word) is not None
    return len(word) >= _SHORTEST_RANDOM_ID and (is_hex or len(re.findall(r"\d+", word)) > 2)
