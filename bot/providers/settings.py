"""The `[providers.NAME]` and `[models."PROVIDER/MODEL"]` tables."""

from typing import Literal

from pydantic import Field, HttpUrl

from bot.settings import Table, VariableName


class ProviderSettings(Table):
    """For a built-in name, a table changes only the keys that it gives."""

    api: Literal["anthropic", "openai-chat", "openai-responses", "google", "mistral"] = (
        "openai-chat"
    )
    base_url: HttpUrl | None = None
    """Up to and including the version segment."""
    api_key_env: VariableName | None = None
    """The variable that holds the key. A local server may need none."""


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
