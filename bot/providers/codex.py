"""The login that the Codex CLI has stored.

It is only ever read. A refresh token works once, so using it would sign the CLI out.
"""

import os
import time
from base64 import urlsafe_b64decode
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, Field

from bot.problem import Problem
from bot.providers.access import Credential
from bot.providers.settings import fits_a_header
from bot.secrets import IssuedTokens


class _Account(BaseModel):
    chatgpt_account_id: str | None = None


class _Claims(BaseModel):
    exp: float | None = None
    account: _Account = Field(default_factory=_Account, alias="https://api.openai.com/auth")


class _Tokens(BaseModel):
    access_token: str
    refresh_token: str | None = None
    id_token: str | None = None
    account_id: str | None = None


class _File(BaseModel):
    tokens: _Tokens | None = None


@dataclass(frozen=True)
class CodexLogin:
    file: Path
    issued: IssuedTokens = field(default_factory=IssuedTokens)
    """Gets the tokens at each request, since the Codex CLI renews them while forkbot runs."""

    @classmethod
    def locate(cls, variables: Mapping[str, str]) -> "CodexLogin":
        folder = variables.get("CODEX_HOME") or "~/.codex"
        return cls(Path(os.path.expanduser(folder), "auth.json"))  # noqa: PTH111 - Path's may raise

    @property
    def remedy(self) -> str:
        return "Run `codex login`, and ask again."

    async def read(self) -> Credential:
        for token in self.secrets():
            self.issued.add(token)
        return self.credential()

    def discard(self, refused: Credential) -> bool:
        return False

    def credential(self) -> Credential:
        tokens = self._tokens()
        token = tokens.access_token.strip()
        claims = _claims(token)
        if claims.exp is not None and claims.exp <= time.time():
            raise Problem(
                "The Codex login has expired. Use `codex` once, which renews it, or run "
                "`codex login`. Then ask again."
            )
        account = tokens.account_id or claims.account.chatgpt_account_id
        if not token or not fits_a_header(f"{token}{account}"):
            raise Problem(f"The Codex login in {self.file} is damaged. {self.remedy}")
        return Credential(token, {"chatgpt-account-id": account} if account else {})

    def secrets(self) -> list[str]:
        """To mask. Without a login that can be read, there are none."""
        try:
            tokens = self._tokens()
        except Problem:
            return []
        held = tokens.access_token, tokens.refresh_token, tokens.id_token
        return [token.strip() for token in held if token]

    def _tokens(self) -> _Tokens:
        try:
            tokens = _File.model_validate_json(self.file.read_bytes()).tokens
        except FileNotFoundError:
            raise Problem(
                f"There is no Codex login in {self.file}. Run `codex login`, with "
                '`cli_auth_credentials_store = "file"` in its settings if it uses a keyring.'
            ) from None
        except OSError as error:
            raise Problem(f"{self.file} cannot be read: {error.strerror}.") from None
        except ValueError:  # its text would quote the file
            raise Problem(f"The Codex login in {self.file} is damaged. {self.remedy}") from None
        if tokens is None:
            raise Problem(
                "Codex is not signed in with ChatGPT. Run `codex login`, or use an `openai/` "
                "model with `OPENAI_API_KEY`."
            )
        return tokens


def _claims(token: str) -> _Claims:
    """The server judges a token that cannot be read here."""
    try:
        return _Claims.model_validate_json(urlsafe_b64decode(token.split(".")[1] + "=="))
    except (IndexError, ValueError):
        return _Claims()
