"""The `[providers.NAME]` and `[models."PROVIDER/MODEL"]` tables."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, HttpUrl, model_validator

from bot.providers.wire import CacheTtl
from bot.settings import Table, VariableName

VARIABLE_IN_A_HEADER = re.compile(r"\$\{([\w.]+)\}")


def fits_a_header(value: str) -> bool:
    return value.isascii() and value.isprintable()


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
        raise ValueError("must be a header's name, such as x-api-key, with no colon and no value")
    if name.lower() in ("content-length", "transfer-encoding"):
        raise ValueError("cannot be a header that depends on the request's body")
    return name.lower()


def _headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Check the names here, since an error about one key would quote it, and it may be a secret."""
    for value in headers.values():
        if not fits_a_header(value):
            raise ValueError("each value must be one line of ASCII")
        if re.search(r"\$[A-Z{(]", VARIABLE_IN_A_HEADER.sub("", value)):
            raise ValueError("write a variable as ${NAME}. To run a command, use `api_key_command`")
    try:
        return {_header_name(name): value.strip() for name, value in headers.items()}
    except ValueError as error:
        raise ValueError(f"each key {error}") from None


class ProviderSettings(Table):
    """For a built-in name, a table changes only the keys that it gives."""

    api: Literal["anthropic", "openai-chat", "openai-responses", "google", "mistral"] = (
        "openai-chat"
    )
    base_url: HttpUrl | None = None
    """Up to and including the version segment."""
    api_key_env: VariableName | None = None
    """The variable that holds the key. A local server may need none."""
    api_key_command: str | None = Field(None, pattern=r"\S", repr=False)
    """A shell command that prints the key or a token. It takes the place of `api_key_env`."""
    api_key_header: Annotated[str, AfterValidator(_header_name)] | None = None
    """The header that carries the key, where it is not the usual one."""
    headers: Annotated[Mapping[str, str], AfterValidator(_headers)] = Field({}, repr=False)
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
    """What forkbot does not know of a model, or has wrong."""

    window: int | None = Field(None, ge=2048)
    """In tokens. The conversation is summarised before it fills this."""
    max_output_tokens: int | None = Field(None, ge=16)
    images: bool | None = None
    """Whether it takes them."""
    input_price: float | None = Field(None, ge=0)
    """In dollars for a million tokens, like the three below."""
    output_price: float | None = Field(None, ge=0)
    cache_read_price: float | None = Field(None, ge=0)
    cache_write_price: float | None = Field(None, ge=0)
