"""A GitHub App's private key: the forms in which it is written, and the JWTs that it signs.

PyJWT and cryptography are imported only to sign, since every start reads the key to mask it.
"""

import re
import textwrap
from base64 import b64decode
from contextlib import suppress

from bot.problem import Problem

KEY_VARIABLE = "GITHUB_APP_KEY"
JWT_SECONDS = 540  # GitHub refuses a JWT that lasts for over ten minutes

_NOT_THE_BODY = re.compile(r"-----[A-Z ]+-----|\\[rn]|\s")
_PEM_LINE = 64
_SHORTEST_MASKED_LINE = 16
_BACKDATING_SECONDS = 60  # GitHub refuses a JWT from its own future


def key_body(text: str) -> str:
    """Return a key as one word of base64, which any `.env` and any secret store can hold.

    It may be given as that, as a PEM file with real or escaped line breaks, or as a file in base64.
    """
    body = _NOT_THE_BODY.sub("", text)
    with suppress(ValueError):
        if (file := b64decode(body, validate=True).decode()).startswith("-----BEGIN"):
            return _NOT_THE_BODY.sub("", file)
    return body


def key_secrets(text: str) -> list[str]:
    """Return what must be masked of a key: its body, and each line of its PEM file."""
    body = key_body(text)
    parts = [body, *textwrap.wrap(body, _PEM_LINE)]
    return [part for part in parts if len(part) >= _SHORTEST_MASKED_LINE]


def signed_jwt(app_id: int, key: str, now: float) -> str:
    """Return the token with which an App proves who it is, or raise a `Problem` for a bad key."""
    import jwt
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
    from cryptography.hazmat.primitives.serialization import load_der_private_key

    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        private_key = load_der_private_key(b64decode(key_body(key), validate=True), password=None)
        if isinstance(private_key, RSAPrivateKey):
            times = {"iat": int(now) - _BACKDATING_SECONDS, "exp": int(now) + JWT_SECONDS}
            return jwt.encode({"iss": str(app_id), **times}, private_key, algorithm="RS256")
    raise Problem(
        f"{KEY_VARIABLE} is no private key of a GitHub App. It must hold the whole text of the "
        "App's .pem file, and not its path. `forkbot init --github-app-key FILE` stores one."
    )
