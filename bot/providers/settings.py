"""The built-in providers, and the `[providers.NAME]` and `[models."PROVIDER/MODEL"]` tables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, Field, HttpUrl, model_validator

from bot.providers import anthropic, google, mistral, openai_chat, openai_responses
from bot.providers.wire import CacheTtl, Wire
from bot.settings import Table, VariableName

VARIABLE_IN_A_HEADER = re.compile(r"\$\{([\w.]+)\}")


@dataclass(frozen=True)
class BuiltIn:
    """A provider that works without a table in the settings."""

    wire: Wire
    base_url: str
    api_key_env: str | None
    default_model: str | None
    """The model to use if the settings name none and this provider's key is set."""

    def settings(self) -> "ProviderSettings":
        """Return the table that an operator would otherwise write for this provider."""
        given = {"api": self.wire.API, "base_url": self.base_url, "api_key_env": self.api_key_env}
        return ProviderSettings.model_validate(given)


# To add a provider, add a row. The first row whose key is set gives the default model.
BUILT_IN = {
    "anthropic": BuiltIn(
        anthropic, "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "claude-sonnet-5-6"
    ),
    "openai": BuiltIn(
        openai_responses, "https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-6.2-sol"
    ),
    "codex": BuiltIn(
        openai_responses, "https://chatgpt.com/backend-api/codex", None, "gpt-6.2-sol"
    ),
    "google": BuiltIn(
        google,
        "https://generativelanguage.googleapis.com/v1beta",
        "GEMINI_API_KEY",
        "gemini-4-neon",
    ),
    "mistral": BuiltIn(mistral, "https://api.mistral.ai/v1", "MISTRAL_API_KEY", "mistral-large-4"),
    "openrouter": BuiltIn(
        openai_chat,
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        "anthropic/claude-sonnet-5.6",
    ),
    "huggingface": BuiltIn(
        openai_chat, "https://router.huggingface.co/v1", "HF_TOKEN", "moonshotai/Kimi-K3"
    ),
    "ollama": BuiltIn(openai_chat, "http://127.0.0.1:11434/v1", None, None),
}

# The values of `api`: every format that a row above uses. An error message lists them in this
# order, so the two that other servers most often speak come first.
WIRES: dict[str, Wire] = {
    wire.API: wire for wire in (anthropic, openai_chat, *(row.wire for row in BUILT_IN.values()))
}

if TYPE_CHECKING:  # a type checker cannot compute a Literal
    ApiName = str
else:
    ApiName = Literal[*WIRES]


def fits_a_header(value: str) -> bool:
    """Return whether a value is one line of printable ASCII, as an HTTP header must be."""
    return value.isascii() and value.isprintable()


def _check_header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
        raise ValueError("must be a header's name, such as x-api-key, with no colon and no value")
    if name.lower() in ("content-length", "transfer-encoding"):
        raise ValueError("cannot be a header that depends on the request's body")
    return name.lower()


def _check_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Validate the `headers` table, and return it with its names in lower case.

    The names are checked here, and not by a type for the keys, because pydantic's error would quote
    the key, which may be a secret.
    """
    for value in headers.values():
        if not fits_a_header(value):
            raise ValueError("each value must be one line of ASCII")
        if re.search(r"\$[A-Z{(]", VARIABLE_IN_A_HEADER.sub("", value)):
            raise ValueError("write a variable as ${NAME}. To run a command, use `api_key_command`")
    try:
        return {_check_header_name(name): value.strip() for name, value in headers.items()}
    except ValueError as error:
        raise ValueError(f"each key {error}") from None


class ProviderSettings(Table):
    """How to reach one provider. For a built-in name, a table changes only the keys it gives."""

    api: ApiName = openai_chat.API
    """The wire format that the server speaks."""
    base_url: HttpUrl | None = None
    """The server's address, up to and including the version segment."""
    api_key_env: VariableName | None = None
    """The variable that holds the key. A local server may need none."""
    api_key_command: str | None = Field(None, pattern=r"\S", repr=False)
    """A shell command that prints the key or a token. It takes the place of `api_key_env`."""
    api_key_header: Annotated[str, AfterValidator(_check_header_name)] | None = None
    """The header that carries the key, where it is not the usual one."""
    headers: Annotated[Mapping[str, str], AfterValidator(_check_headers)] = Field({}, repr=False)
    """Sent with every request. `${NAME}` in a value stands for that variable."""
    timeout_seconds: float = Field(1200, gt=0, allow_inf_nan=False)
    """How long the server may send nothing at all. A model may think in silence for that long."""
    cache_ttl: CacheTtl = "1h"
    """How long Claude caches a conversation."""

    @model_validator(mode="after")
    def _has_one_source_of_keys(self) -> Self:
        if self.api_key_env and self.api_key_command:
            raise ValueError("give `api_key_env` or `api_key_command`, not both")
        return self


class ModelSettings(Table):
    """The operator's facts about one model, where forkbot lacks them or has them wrong."""

    window: int | None = Field(None, ge=2048)
    """The context window in tokens. The conversation is summarised before it fills this."""
    max_output_tokens: int | None = Field(None, ge=16)
    images: bool | None = None
    """Whether the model accepts images."""
    input_price: float | None = Field(None, ge=0)
    """In dollars for a million tokens, like the three below."""
    output_price: float | None = Field(None, ge=0)
    cache_read_price: float | None = Field(None, ge=0)
    cache_write_price: float | None = Field(None, ge=0)
