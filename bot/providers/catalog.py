"""Turns a model's name, such as `anthropic/claude-sonnet-5-6`, into a provider that is ready."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from ipaddress import ip_address
from pathlib import Path

import httpx
from pydantic import HttpUrl

from bot.agent.provider import Provider
from bot.problem import Problem
from bot.providers import anthropic
from bot.providers.auth import (
    ApiKey,
    Auth,
    CodexLogin,
    KeyCommand,
    KeyCommandShell,
    expand_headers,
    header_secrets,
)
from bot.providers.fake import FakeProvider
from bot.providers.http_provider import HttpProvider, RequestMemory
from bot.providers.settings import BUILT_IN, WIRES, ModelSettings, ProviderSettings, fits_a_header
from bot.providers.thinking import ThinkingLevel
from bot.providers.wire import Wire
from bot.secrets import IssuedTokens, secrets_of_values
from bot.settings import quoted_variable

OFFLINE_MODEL = "fake/offline"

_DEFAULT_MODELS = {
    name: f"{name}/{provider.default_model}"
    for name, provider in BUILT_IN.items()
    if provider.default_model
}
_MAX_CACHE_KEY_LENGTH = 64
_OLLAMA_PORT = 11434
_VENDOR_BY_HOST = {
    "api.openai.com": "openai",
    "api.deepseek.com": "deepseek",
    "openrouter.ai": "openrouter",
    "router.huggingface.co": "huggingface",
}


@dataclass(frozen=True)
class Model:
    """A model that can be asked: its provider, and what the settings say about it."""

    name: str
    """PROVIDER/MODEL, as people write it."""
    provider: Provider
    settings: ModelSettings
    base_url: str | None = None
    """The server's address, or None for the fake provider."""
    by_subscription: bool = False
    """Whether a subscription pays for the model, so that requests have no price."""
    fetch_window: Callable[[], Awaitable[int | None]] | None = None
    """Asks the server for the model's window, where the server's own settings decide it."""

    @property
    def is_fake(self) -> bool:
        return self.base_url is None

    @property
    def is_on_loopback(self) -> bool:
        """Whether the server runs on this machine."""
        host = httpx.URL(self.base_url or "").host
        try:
            address = ip_address(host)
        except ValueError:
            return host == "localhost" or host.endswith(".localhost")
        return address.is_loopback or address.is_unspecified

    @property
    def vendor_name(self) -> str:
        """The model's name at its vendor: `name` without the provider."""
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
        shell: KeyCommandShell | None = None,
        issued: IssuedTokens | None = None,
        data_dir: Path | None = None,
    ) -> None:
        """Without a `default`, the first built-in provider that has a key gives the default model.

        `personal` says that one person is asking, so a subscription's login may be used.
        Each `api_key_command` runs in `shell`, and the tokens that it prints go to `issued`.
        `data_dir` holds the login of `forkbot login codex`.
        """
        self._models = models
        self._personal = personal
        self._tables = with_built_in(tables)
        self._variables = variables
        self._client = client
        self._memory = RequestMemory()
        self._issued = issued or IssuedTokens()
        self._data_dir = data_dir
        self._commands = {
            name: KeyCommand(name, table.api_key_command, shell or KeyCommandShell(), self._issued)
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
        """Return the default model, each usable provider's default, and those in the settings."""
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
        """Return the model with this name, or raise a `Problem` that says why it is unusable.

        Requests with the same `cache_key` are sent to the same cache, where the vendor allows that.
        """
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
        if len(cache_key) > _MAX_CACHE_KEY_LENGTH or not fits_a_header(cache_key):
            cache_key = sha256(cache_key.encode()).hexdigest()
        http_provider = HttpProvider(
            name=provider,
            wire=_wire_for(table),
            table=table,
            headers=expand_headers(provider, table, self._variables),
            secrets=secrets_of_values(header_secrets(table, self._variables)),
            client=self._client,
            auth=self._auth(name, provider, table.api_key_env),
            vendor=_vendor_of(provider, table.base_url),
            settings=settings,
            thinking=thinking,
            cache_key=cache_key,
            memory=self._memory,
        )
        return Model(
            name,
            http_provider,
            settings,
            str(table.base_url),
            by_subscription=not isinstance(http_provider.auth, ApiKey | KeyCommand),
            fetch_window=partial(http_provider.fetch_window, model)
            if http_provider.vendor == "ollama"
            else None,
        )

    def _auth(self, name: str, provider: str, variable: str | None) -> Auth:
        """Return the source of credentials for the model `name`, or raise `Problem`."""
        if provider in self._commands:
            return self._commands[provider]
        if provider == "codex" and not variable:
            if not self._personal:
                raise Problem(
                    f"`{name}` runs on one person's ChatGPT subscription, which OpenAI does not "
                    "let a team share, so it works only in `forkbot ask` and `forkbot chat`. "
                    "Use an `openai/` model with `OPENAI_API_KEY`."
                )
            return self._codex_login()
        key = self._variables.get(variable or "", "").strip()
        if variable and not key:
            raise Problem(
                f"`{name}` needs a key. Set {quoted_variable(variable)} in the environment or in "
                "`.env`."
            )
        if not fits_a_header(key):
            raise Problem(f"`{variable}` holds characters that no key has. Copy it again.")
        return ApiKey(provider, variable, key)

    def _codex_login(self) -> Auth:
        """Return forkbot's own ChatGPT login if there is one, and otherwise the Codex CLI's."""
        from bot.logins import LoginFile
        from bot.providers.codex_login import OwnCodexLogin

        if self._data_dir:
            file = LoginFile(self._data_dir, "codex", str(self._tables["codex"].base_url))
            if file.read():
                return OwnCodexLogin(file, self._client, self._issued)
        login = replace(CodexLogin.locate(self._variables), issued=self._issued)
        login.credential()  # say what is missing before a run begins
        return login


def with_built_in(tables: Mapping[str, ProviderSettings]) -> dict[str, ProviderSettings]:
    """Return the built-in providers' tables, with the operator's `tables` merged over them."""
    merged = {name: provider.settings() for name, provider in BUILT_IN.items()}
    for name, table in tables.items():
        given = {key: getattr(table, key) for key in table.model_fields_set}
        if table.api_key_command:
            given["api_key_env"] = None
        merged[name] = merged.get(name, table).model_copy(update=given)
    return merged


def _wire_for(table: ProviderSettings) -> Wire:
    """Return a provider's wire format. Claude on Vertex AI is recognised by its address."""
    is_vertex = str(table.base_url).rstrip("/").endswith("/publishers/anthropic")
    return anthropic.OnVertex() if is_vertex and table.api == anthropic.API else WIRES[table.api]


def _vendor_of(name: str, url: HttpUrl) -> str:
    """Return whose dialect to speak: a known host's or port's, whatever its table is called."""
    return "ollama" if url.port == _OLLAMA_PORT else _VENDOR_BY_HOST.get(url.host or "", name)
