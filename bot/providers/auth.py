"""Authenticates requests with an API key, a command's token or the Codex CLI's login.

The operator's own `headers` are expanded here too, since they may also hold secrets.
"""

import asyncio
import logging
import os
import re
import signal
import time
from base64 import urlsafe_b64decode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Protocol

import anyio
from pydantic import BaseModel, Field
from pydantic_core import from_json

from bot.problem import Problem
from bot.providers.settings import VARIABLE_IN_A_HEADER, ProviderSettings, fits_a_header
from bot.secrets import IssuedTokens, Secrets
from bot.settings import quoted_variable

log = logging.getLogger(__name__)

_COMMAND_SECONDS = 60
_TOKEN_SECONDS = 1800  # the clouds' tokens last an hour or more, and a refusal renews one sooner
_EXPIRY_MARGIN_SECONDS = 60
_MAX_TOKEN_LENGTH = 16_384
_STDERR_CHARACTERS = 500
# Keys of Anthropic and of gateways, of Google, and of Bedrock. They are not OAuth tokens.
_KEY_PREFIXES = ("sk-", "AIza", "AQ.", "ABSK", "bedrock-api-key-")
_OAUTH_PREFIXES = ("ya29.", "sk-ant-oat")
# Masking the values of these would hide ordinary words.
_PUBLIC_HEADERS = (
    *("accept", "content-type", "user-agent", "http-referer", "x-title", "x-openrouter-title"),
    *("anthropic-version", "anthropic-beta", "openai-beta"),
)
_SECRET_NAME = re.compile(  # Portkey is a gateway, and all its headers carry its name
    r"auth|(?<!port)key|token|secret|pass|pwd|signature|cred|cookie|session", re.IGNORECASE
)
# A short word, name or date, such as `production`, `us-east-1` or `2026-10-21`.
_PLAIN_WORDS = re.compile(r"(?=.{,15}$)(([A-Z]?[a-z]+|\d{1,4})([ ._-]|$))+")


@dataclass(frozen=True)
class Credential:
    """A key or a token to send with a request."""

    secret: str = field(repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    """The headers that go with the secret, besides the one that carries it."""


class Auth(Protocol):
    """A source of credentials for one provider."""

    async def read(self) -> Credential:
        """Return the credential for the next request, or raise `Problem` if there is none."""

    def discard(self, refused: Credential) -> bool:
        """Forget a credential that the server refused, and return whether another may be had."""

    @property
    def remedy(self) -> str:
        """The advice for people when the server refuses the credential."""


@dataclass(frozen=True)
class ApiKey:
    """A fixed key from an environment variable. It is empty for a server that needs none."""

    provider: str
    variable: str | None
    value: str = field(repr=False)

    async def read(self) -> Credential:
        return Credential(self.value)

    def discard(self, refused: Credential) -> bool:
        return False

    @property
    def remedy(self) -> str:
        if self.variable:
            return f"Check `{self.variable}`, and start forkbot again."
        return f"Name the variable with its key in `providers.{self.provider}.api_key_env`."


class KeyCommandFailed(Problem):
    """An `api_key_command` gave no token.

    The message is safe to show in a thread. Only `for_operator` quotes the command's errors.
    """

    def __init__(self, setting: str, what: str, stderr: str = "") -> None:
        super().__init__(f"{setting} {what}. `forkbot doctor` tries it, and shows its errors.")
        self.for_operator = f"{setting} {what}." + (f" It said: {stderr}" if stderr else "")


@dataclass(frozen=True)
class KeyCommandShell:
    """Runs an `api_key_command` in a given folder, with given environment variables."""

    folder: Path = Path()
    variables: Mapping[str, str] | None = field(default=None, repr=False)

    async def run(self, command: str) -> tuple[int | None, str, str]:
        """Return a command's status, output and errors. Cancelling kills its process group."""
        with anyio.CancelScope(shield=True):  # on a cancellation here, asyncio kills only the shell
            process = await asyncio.create_subprocess_shell(
                command,
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=PIPE,
                cwd=self.folder,
                env=self.variables,
                start_new_session=True,
            )
        try:
            stdout, stderr = await process.communicate()
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with anyio.move_on_after(1, shield=True):
                await process.communicate()
            raise
        return process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace")


class KeyCommand:
    """Runs a provider's `api_key_command`, and keeps the token for all threads until it is old."""

    def __init__(
        self, provider: str, command: str, shell: KeyCommandShell, issued: IssuedTokens
    ) -> None:
        self._provider = provider
        self._setting = f"`providers.{provider}.api_key_command`"
        self._command = command
        self._shell = shell
        self._issued = issued
        self._lock = anyio.Lock()
        self._credential: Credential | None = None
        self._renew_at = 0.0

    async def read(self) -> Credential:
        async with self._lock:
            if self._credential is None or time.time() >= self._renew_at:
                try:
                    token = await self._fetch()
                except KeyCommandFailed as failure:
                    log.warning("%s", failure.for_operator)
                    raise
                self._issued.add(token)
                self._credential, self._renew_at = Credential(token), _renewal_time(token)
            return self._credential

    def discard(self, refused: Credential) -> bool:
        if refused is self._credential:  # otherwise another thread has renewed it already
            self._credential = None
        return True

    @property
    def remedy(self) -> str:
        return (
            f"Check that {self._setting} prints a token that may use this model, and that the "
            f"server takes it in this header (`providers.{self._provider}.api_key_header`)."
        )

    async def _fetch(self) -> str:
        try:
            with anyio.fail_after(_COMMAND_SECONDS):
                status, stdout, stderr = await self._shell.run(self._command)
        except TimeoutError:
            what = f"did not end in {_COMMAND_SECONDS} s. It cannot ask questions"
            raise KeyCommandFailed(self._setting, what) from None
        except (OSError, ValueError) as error:
            raise KeyCommandFailed(self._setting, "could not be started", str(error)) from None
        token = stdout.strip()
        if status:
            what = f"ended with status {status}"
        elif not token:
            what = "printed nothing"
        elif " " in token or '"' in token or not fits_a_header(token):
            what = "must print the token alone, with no other text, quotes or JSON"
        elif len(token) > _MAX_TOKEN_LENGTH:
            what = "printed more than a header can hold"
        else:
            return token
        masked = " ".join(Secrets(stdout.split(), issued=self._issued).mask(stderr).split())
        raise KeyCommandFailed(self._setting, what, masked[-_STDERR_CHARACTERS:])


def _renewal_time(token: str) -> float:
    """Return when to run the command again. Only a JWT says when it expires."""
    latest = time.time() + _TOKEN_SECONDS
    with suppress(LookupError, ValueError, TypeError):
        claims = from_json(urlsafe_b64decode(token.split(".")[1] + "=="))
        return min(latest, float(claims["exp"]) - _EXPIRY_MARGIN_SECONDS)
    return latest


class _CodexAccount(BaseModel):
    chatgpt_account_id: str | None = None


class CodexClaims(BaseModel):
    """What a ChatGPT token says of its expiry and its account."""

    exp: float | None = None
    account: _CodexAccount = Field(
        default_factory=_CodexAccount, alias="https://api.openai.com/auth"
    )


class _CodexTokens(BaseModel):
    access_token: str
    refresh_token: str | None = None
    id_token: str | None = None
    account_id: str | None = None


class _CodexAuthFile(BaseModel):
    tokens: _CodexTokens | None = None


@dataclass(frozen=True)
class CodexLogin:
    """The ChatGPT login that the Codex CLI has stored.

    forkbot only reads the file. A refresh token works once, so using it would sign the CLI out.
    """

    file: Path
    issued: IssuedTokens = field(default_factory=IssuedTokens)
    """Receives the tokens to mask at each request, since the CLI renews them while forkbot runs."""

    @classmethod
    def locate(cls, variables: Mapping[str, str]) -> "CodexLogin":
        """Return the login in `CODEX_HOME` or `~/.codex`, whether or not its file exists."""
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
        """Read the login's token, or raise `Problem` if it is missing, damaged or expired."""
        tokens = self._tokens()
        token = tokens.access_token.strip()
        claims = codex_claims(token)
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
        """Return the login's tokens, for masking. A login that cannot be read has none."""
        try:
            tokens = self._tokens()
        except Problem:
            return []
        held = tokens.access_token, tokens.refresh_token, tokens.id_token
        return [token.strip() for token in held if token]

    def _tokens(self) -> _CodexTokens:
        try:
            tokens = _CodexAuthFile.model_validate_json(self.file.read_bytes()).tokens
        except FileNotFoundError:
            raise Problem(
                "There is no Codex login. Run `forkbot login codex`. The Codex CLI's `codex login` "
                f"works too, if it writes {self.file} and not to a keyring."
            ) from None
        except OSError as error:
            raise Problem(f"{self.file} cannot be read: {error.strerror}.") from None
        except ValueError:  # the error's text would quote the file
            raise Problem(f"The Codex login in {self.file} is damaged. {self.remedy}") from None
        if tokens is None:
            raise Problem(
                "Codex is not signed in with ChatGPT. Run `codex login`, or use an `openai/` "
                "model with `OPENAI_API_KEY`."
            )
        return tokens


def codex_claims(token: str) -> CodexClaims:
    """Return a token's claims, or none if it cannot be decoded, which leaves it to the server."""
    try:
        return CodexClaims.model_validate_json(urlsafe_b64decode(token.split(".")[1] + "=="))
    except (IndexError, ValueError):
        return CodexClaims()


def key_header(table: ProviderSettings, key: str) -> dict[str, str] | None:
    """Return the header that carries a key, or None if it goes in the format's own."""
    is_token = key.startswith(_OAUTH_PREFIXES) or (
        table.api_key_command and not key.startswith(_KEY_PREFIXES)
    )
    name = table.api_key_header or ("authorization" if is_token else None)
    if not (name and key):
        return None
    return {name: f"Bearer {key}" if name == "authorization" else key}


def expand_headers(
    provider: str, table: ProviderSettings, variables: Mapping[str, str]
) -> dict[str, str]:
    """Return a provider's `headers`, with the variables' values filled in."""

    def value_of(name: str) -> str:
        if not (value := variables.get(name, "").strip()):
            raise Problem(
                f"`providers.{provider}.headers` needs {quoted_variable(name)}. Set it in the "
                "environment or in `.env`."
            )
        if not fits_a_header(value):
            raise Problem(f"`{name}` holds characters that no header can. Copy it again.")
        return value

    return {
        name: VARIABLE_IN_A_HEADER.sub(lambda found: value_of(found[1]), value)
        for name, value in table.headers.items()
    }


def header_secrets(table: ProviderSettings, variables: Mapping[str, str]) -> Iterator[str]:
    """Yield the values in a provider's `headers` that must be masked."""
    for header, template in table.headers.items():
        names = VARIABLE_IN_A_HEADER.findall(template)
        values = {f"{header} {name}": variables.get(name, "") for name in names}
        if header not in _PUBLIC_HEADERS:
            whole = VARIABLE_IN_A_HEADER.sub(lambda found: variables.get(found[1], ""), template)
            values[header] = whole
        for label, value in values.items():
            if _SECRET_NAME.search(label) or not _PLAIN_WORDS.fullmatch(value):
                yield value
