"""Finds the secrets in the operator's settings, and masks them in histories, posts and logs."""

import json
import math
import re
import time
from base64 import b64encode
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus, unquote

PLACEHOLDER = "[secret]"
MIN_SECRET_LENGTH = 8  # a local server's key may be "none", and that word is no secret

_MIN_TOKEN_LENGTH = 20
_MAX_ISSUED = 1000  # weeks of renewals, so that a token has expired long before it is forgotten
_MASKED_SECONDS_AFTER_EXPIRY = 3600  # the issuer's clock may differ
_MAX_NAME_LENGTH = 15  # a longer name of a user or a setting may be a token or a passphrase
_WORDS = re.compile(r"[a-z_-]+")
# What follows the colon is a port if it is a number, and so not a password.
_LOGIN = r"(?P<user>[^/:?]*)(?:@|:(?!\d+[/?,])(?=(?P<rest>.*@)))"
_SECRET_FIELD = re.compile(
    r"""(?P<before>[?&]?)(?<![\w.-])(?!sslkey)
    (?P<name>[\w.-]*(?:pass|password|passwd|pwd|secret|token|key|sig|signature|auth))
    (?P<equals>"\s*:\s*|\s*=\s*)""",
    re.IGNORECASE | re.VERBOSE,
)
_QUOTED = re.compile(r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|\{[^}"]*\}""")
_AUTHORIZATION = re.compile(r"\b(?:Bearer|Basic|Token) +([\w.~+/=-]+)", re.IGNORECASE)
_LINE_OF_A_KEY = re.compile(r"^\s*([A-Za-z0-9+/=]{32,})\s*$", re.MULTILINE)


class IssuedTokens:
    """The credentials that forkbot obtains while it runs, such as an `api_key_command`'s tokens."""

    def __init__(self) -> None:
        self.values: tuple[str, ...] = ()
        """The tokens, latest last. Worker threads read the tuple, so it is replaced whole."""
        self._expiries: dict[str, float] = {}

    def add(self, token: str, expires: float = math.inf) -> None:
        """Remember a token in each spelling that a program may print.

        Expired tokens are dropped, so that those which are renewed often crowd no other out.
        """
        if len(token) >= MIN_SECRET_LENGTH:
            new = dict.fromkeys(_spellings(token), expires)
            cutoff = time.time() - _MASKED_SECONDS_AFTER_EXPIRY
            kept = [
                (old, at) for old, at in self._expiries.items() if at > cutoff and old not in new
            ]
            self._expiries = dict([*kept, *new.items()][-_MAX_ISSUED:])
            self.values = tuple(self._expiries)


class Secrets:
    """A set of values to mask. Those shorter than `MIN_SECRET_LENGTH` are left out.

    A token that is added to `issued` later is masked from then on.
    """

    def __init__(
        self,
        values: Iterable[str] = (),
        credentials: Iterable[str] = (),
        issued: IssuedTokens | None = None,
    ) -> None:
        self.issued = issued or IssuedTokens()
        self._credentials = frozenset(credentials)
        self._values = {
            value for value in (*values, *self._credentials) if len(value) >= MIN_SECRET_LENGTH
        }

    @property
    def credentials(self) -> frozenset[str]:
        """The bot's own tokens, which stay secret even if someone has committed them."""
        return self._credentials.union(self.issued.values)

    @property
    def values(self) -> list[str]:
        """Every secret, the longest first."""
        return sorted(self._values.union(self.issued.values), key=len, reverse=True)

    def mask(self, text: str, placeholder: str = PLACEHOLDER) -> str:
        """Return the text with every secret replaced by `placeholder`."""
        for value in self.values:
            text = text.replace(value, placeholder)
        return text


def secrets_of_values(values: Iterable[str]) -> list[str]:
    """Return all that must be masked for variables whose whole values are secret."""
    return [each for value in values for each in (*_spellings(value), *secrets_in(value))]


def secrets_in(value: str) -> list[str]:
    """Return the passwords, tokens and keys inside an address, a connection string or the like.

    Each comes as it is written, and in the other spellings that a program may print.
    """
    # A whole value is no part of itself, or a long path would be taken for a line of a key.
    key_lines = [line for line in _LINE_OF_A_KEY.findall(value) if line != value]
    parts = [*_AUTHORIZATION.findall(value), *key_lines]
    parts += [*_login_secrets(value), *_field_secrets(value)]
    return [*dict.fromkeys(each for part in parts if part for each in _spellings(part))]


def _login_secrets(address: str) -> Iterator[str]:
    """Yield the secrets of each `user:password@`. A proxy's address may lack a scheme."""
    for login in re.finditer(("://" if "://" in address else "^") + _LOGIN, address):
        user, rest = login["user"], login["rest"] or ""
        # A password may hold an @ that should have been escaped, so it can end at any of them.
        passwords = [rest[: at.start()] for at in re.finditer("@", rest)]
        scheme = re.split(r"[^\w+]", address[: login.start()])[-1]
        is_web, is_alone = scheme.endswith(("http", "https")), not any(passwords[:1])
        if is_web and (is_alone or len(user) >= _MIN_TOKEN_LENGTH):
            yield user  # a token often stands in place of the user's name
        elif is_alone and len(user) > _MAX_NAME_LENGTH and not _WORDS.fullmatch(user):
            yield user
        for password in filter(None, passwords):
            # Such a password would match ordinary words, as `postgres` does.
            if len(unquote(password)) < MIN_SECRET_LENGTH or password == user or password in scheme:
                yield from (f":{password}@", f"{user}:{password}@")
            else:
                yield password
            if is_web:  # as in an Authorization header
                yield b64encode(unquote(f"{user}:{password}").encode(errors="replace")).decode()


def _field_secrets(text: str) -> Iterator[str]:
    """Yield the value of each field such as `password=`, in a query, a key=value list or JSON."""
    separator = r"[;\n]" if re.search(r";\s*(\w[\w ]*=|$)", text) else r"\s"
    for field in _SECRET_FIELD.finditer(text):
        rest = text[field.end() :]
        if quoted := _QUOTED.match(rest):
            value = quoted[0][1:-1]
            unescaped = re.sub(r"\\(.)", r"\1", value.replace(r"\n", "\n"))
            yield from (value, unescaped, *_LINE_OF_A_KEY.findall(unescaped))
        elif "=" in field["equals"]:
            value = re.split(r"[&#\s]" if field["before"] else separator, rest, maxsplit=1)[0]
            is_word = len(value) <= _MAX_NAME_LENGTH and _WORDS.fullmatch(value)
            is_setting = is_word and field["name"].lower().endswith(("key", "auth"))
            if value and (
                is_setting or len(value) < MIN_SECRET_LENGTH
            ):  # such as `sort_key=created_at`
                yield field["name"] + field["equals"] + value
            else:
                yield value


def _spellings(secret: str) -> list[str]:
    """Return a secret as it is written, percent-decoded, percent-encoded and escaped for JSON."""
    spellings = [secret]
    for plain in (secret.strip(), unquote(secret)):
        if len(plain) >= MIN_SECRET_LENGTH:
            data = plain.encode(errors="replace")
            spellings += [plain, quote(data), quote(data, safe=""), quote_plus(data)]
            spellings.append(json.dumps(plain)[1:-1])
            spellings.append(plain.replace("\r\n", "\n"))  # as a command's output is shown
    return spellings
