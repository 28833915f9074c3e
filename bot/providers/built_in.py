"""The providers that need no table in the settings."""

from dataclasses import dataclass

from pydantic import HttpUrl

from bot.providers.settings import ProviderSettings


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
