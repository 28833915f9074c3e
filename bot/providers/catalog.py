"""The providers that need no table in the settings.

From a name such as `anthropic/claude-sonnet-5-6` to a provider that is ready to ask.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from ipaddress import ip_address

import httpx
from pydantic import HttpUrl

from bot.agent.provider import Provider
from bot.problem import Problem
from bot.providers import anthropic, google, mistral, openai_chat, openai_responses
from bot.providers.auth import (
    ApiKey,
    Auth,
    CodexLogin,
    KeyCommand,
    Shell,
    expand_headers,
    header_secrets,
)
from bot.providers.fake import FakeProvider
from bot.providers.http import HttpProvider, Learned
from bot.providers.settings import ModelSettings, ProviderSettings, fits_a_header
from bot.providers.thinking import ThinkingLevel
from bot.providers.wire import Wire
from bot.secrets import IssuedTokens, secrets_of_values
from bot.settings import quoted_variable


@dataclass(frozen=True)
class BuiltIn:
    api: str
    base_url: str
    api_key_env: str | None
    default_model: str | None

    @property
    def table(self) -> ProviderSettings:
        given = {"api": self.api, "base_url": self.base_url, "api_key_env": self.api_key_env}
        return ProviderSettings.model_validate(given)


# In the order in which a key that is set decides the default model.
BUILT_IN = {
    "anthropic": BuiltIn(
        "anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "claude-sonnet-5-6"
    ),
    "openai": BuiltIn(
        "openai-responses", "https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-6.2-sol"
    ),
    "codex": BuiltIn(
        "openai-responses", "https://chatgpt.com/backend-api/codex", None, "gpt-6.2-sol"
    ),
    "google": BuiltIn(
        "google",
        "https://generativelanguage.googleapis.com/v1beta",
        "GEMINI_API_KEY",
        "gemini-4-neon",
    ),
    "mistral": BuiltIn(
        "mistral", "https://api.mistral.ai/v1", "MISTRAL_API_KEY", "mistral-large-4"
    ),
    "openrouter": BuiltIn(
        "openai-chat",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        "anthropic/claude-sonnet-5.6",
    ),
    "huggingface": BuiltIn(
        "openai-chat", "https://router.huggingface.co/v1", "HF_TOKEN", "moonshotai/Kimi-K3"
    ),
    "ollama": BuiltIn("openai-chat", "http://127.0.0.1:11434/v1", None, None),
}

_OLLAMA_PORT = 11434
_HOSTS = {
    "api.openai.com": "openai",
    "api.deepseek.com": "deepseek",
    "openrouter.ai": "openrouter",
    "router.huggingface.co": "huggingface",
}


def vendor_of(name: str, url: HttpUrl) -> str:
    """Return whose dialect to speak: a known host's or port's, whatever its table is called."""
    return "ollama" if url.port == _OLLAMA_PORT else _HOSTS.get(url.host or "", name)


OFFLINE_MODEL = "fake/offline"

_FORMATS: tuple[Wire, ...] = (anthropic, google, mistral, openai_chat, openai_responses)
_WIRES = {wire.API: wire for wire in _FORMATS}
_LONGEST_CACHE_KEY = 64
_DEFAULT_MODELS = {
    name: f"{name}/{provider.default_model}"
    for name, provider in BUILT_IN.items()
    if provider.default_model
}


def with_built_in(tables: Mapping[str, ProviderSettings]) -> dict[str, ProviderSettings]:
    merged = {name: provider.table for name, provider in BUILT_IN.items()}
    for name, table in tables.items():
        given = {key: getattr(table, key) for key in table.model_fields_set}
        if table.api_key_command:
            given["api_key_env"] = None
        merged[name] = merged.get(name, table).model_copy(update=given)
    return merged


def _wire_for(table: ProviderSettings) -> Wire:
    is_vertex = str(table.base_url).rstrip("/").endswith("/publishers/anthropic")
    return anthropic.OnVertex() if is_vertex and table.api == anthropic.API else _WIRES[table.api]


@dataclass(frozen=True)
class Model:
    name: str
    """PROVIDER/MODEL, as people write it."""
    provider: Provider
    settings: ModelSettings
    base_url: str | None = None
    by_subscription: bool = False
    ask_window: Callable[[], Awaitable[int | None]] | None = None
    """Asks the server for the model's window, where the server's own settings decide it."""

    @property
    def is_fake(self) -> bool:
        return self.base_url is None

    @property
    def is_on_loopback(self) -> bool:
        host = httpx.URL(self.base_url or "").host
        try:
            address = ip_address(host)
        except ValueError:
            return host == "localhost" or host.endswith(".localhost")
        return address.is_loopback or address.is_unspecified

    @property
    def vendor_name(self) -> str:
        return self.name.partition("/")[2]


class Catalog:
    """The models that the settings and the keys at hand make available."""

    def __init__(
        self,
        tables: Mapping[str, ProviderSettings],
        variables: Mapping[str, str],
        client: httpx.AsyncClient,
        default: str | None = None,
        *,
        models: Mapping[str, ModelSettings] = {},
        personal: bool = False,
        shell: Shell | None = None,
        issued: IssuedTokens | None = None,
    ) -> None:
        """`personal` says that one person is asking, so a subscription's login may be used.

        Each `api_key_command` runs in `shell`, and the tokens that it prints go to `issued`.
        """
        self._models = models
        self._personal = personal
        self._tables = with_built_in(tables)
        self._variables = variables
        self._client = client
        self._learned = Learned()
        self._issued = issued or IssuedTokens()
        self._commands = {
            name: KeyCommand(name, table.api_key_command, shell or Shell(), self._issued)
            for name, table in self._tables.items()
            if table.api_key_command
        }
        with_key = (
            model
            for name, model in _DEFAULT_MODELS.items()
            if name in self._commands or variables.get(self._tables[name].api_key_env or "")
        )
        self.default = default or next(with_key, OFFLINE_MODEL)

    def suggestions(self) -> list[str]:
        """The default, the default model of each usable provider, and those in the settings."""
        usable = []
        for name in _DEFAULT_MODELS.values():
            with suppress(Problem):
                usable.append(self.find(name).name)
        return list(dict.fromkeys([self.default, *usable, *self._models]))

    async def check_access(self, provider: str) -> None:
        """Raise a `Problem` if a provider's `headers` or its `api_key_command` do not work."""
        expand_headers(provider, self._tables[provider], self._variables)
        if provider in self._commands:
            await self._commands[provider].read()

    def find(self, name: str, *, thinking: ThinkingLevel = "default", cache_key: str = "") -> Model:
        settings = self._models.get(name, ModelSettings())
        provider, _, model = name.partition("/")
        if provider == "fake":
            return Model(name, FakeProvider(), settings)
        table = self._tables.get(provider)
        if table is None or not model:
            raise Problem(
                f"There is no model `{name}`. Write it as `PROVIDER/MODEL`, with one of these "
                f"providers: {', '.join([*self._tables, 'fake'])}."
            )
        if table.base_url is None:
            raise Problem(f"`{name}` has no address. Set `providers.{provider}.base_url`.")
        if len(cache_key) > _LONGEST_CACHE_KEY or not fits_a_header(cache_key):
            cache_key = sha256(cache_key.encode()).hexdigest()
        http = HttpProvider(
            name=provider,
            wire=_wire_for(table),
            table=table,
            headers=expand_headers(provider, table, self._variables),
            secrets=secrets_of_values(header_secrets(table, self._variables)),
            client=self._client,
            access=self._access(name, provider, table.api_key_env),
            vendor=vendor_of(provider, table.base_url),
            settings=settings,
            thinking=thinking,
            cache_key=cache_key,
            learned=self._learned,
        )
        return Model(
            name,
            http,
            settings,
            str(table.base_url),
            by_subscription=isinstance(http.access, CodexLogin),
            ask_window=partial(http.ask_window, model) if http.vendor == "ollama" else None,
        )

    def _access(self, name: str, provider: str, variable: str | None) -> Auth:
        if provider in self._commands:
            return self._commands[provider]
        if provider == "codex" and not variable:
            if not self._personal:
                raise Problem(
                    f"`{name}` runs on one person's ChatGPT subscription, which OpenAI does not "
                    "let a team share, so it works only in `forkbot ask` and `forkbot chat`. "
                    "Use an `openai/` model with `OPENAI_API_KEY`."
                )
            login = replace(CodexLogin.locate(self._variables), issued=self._issued)
            login.credential()  # say what is missing before a run begins
            return login
        key = self._variables.get(variable or "", "").strip()
        if variable and not key:
            raise Problem(
                f"`{name}` needs a key. Set {quoted_variable(variable)} in the environment or in "
                "`.env`."
            )
        if not fits_a_header(key):
            raise Problem(f"`{variable}` holds characters that no key has. Copy it again.")
        return ApiKey(provider, variable, key)
