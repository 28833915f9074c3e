"""What people are told when a request has failed for good."""

from bot.agent.events import Error
from bot.agent.provider import Overflow, ServerLimit
from bot.providers.access import Access
from bot.providers.failures import OLLAMA_DROPPED_THE_PROMPT, RequestFailed
from bot.providers.truncation import OLLAMA_REMEDY


def last_word(failure: RequestFailed, provider: str, model: str, access: Access) -> Error:
    remedy = _remedy(failure, provider, access)
    message = f"{provider}/{model} failed: {failure.describe()}. {remedy}"
    if failure.cause == "overflow" and remedy:
        window = failure.budget.limit if failure.budget else None
        return ServerLimit(message=message, recoverable=False, window=window)
    kind = Overflow if failure.cause == "overflow" else Error
    return kind(message=message.rstrip(), recoverable=failure.retryable)


def _remedy(failure: RequestFailed, provider: str, access: Access) -> str:
    base_url = f"`providers.{provider}.base_url`"
    if "anthropic-workspace-id" in failure.detail:
        header = 'headers = { anthropic-workspace-id = "wrkspc_…" }'
        return f"Name the key's workspace in `[providers.{provider}]`: `{header}`."
    match failure.cause:
        case "passing" if failure.retry_after and failure.retry_after >= 120:
            return f"Ask again in {failure.retry_after / 60:.0f} minutes."
        case "passing" if failure.status == 402:
            return "Ask again when the other runs have ended, or add credit to the account."
        case "passing" if failure.status == 429:
            return "Ask again in a moment. If only a long thread gets this, try `!compact`."
        case "passing" if failure.status:
            return "Ask again in a moment."
        case "stalled":
            setting = f"`providers.{provider}.timeout_seconds`"
            return f"Ask again. If the model needs longer to think, raise {setting}."
        case "passing" | "unreachable" | "broken":
            return f"Ask again in a moment, or check the network and {base_url}."
        case "blocked":
            return f"Check {base_url}, and any proxy or firewall on the way."
        case "key":
            return access.remedy
        case "credit":
            return "Check the account's credit and spending limit, or switch with `!model`."
        case "model":
            return f"Check the model's name and {base_url}, or switch with `!model`."
        case "overflow" if failure.budget and not failure.budget.limit:
            return "The request seems larger than the account's limit of tokens a minute."
        case "overflow" if failure.budget:
            limit = f"{failure.budget.limit:,} tokens a minute"
            return f"The request is larger than the account's limit of {limit}."
        case "overflow" if OLLAMA_DROPPED_THE_PROMPT in failure.detail.lower():
            return f"The model's window is too small for the conversation. {OLLAMA_REMEDY}"
        case "overflow":  # only the caller knows what could be shortened
            return ""
        case "request":
            return "If that goes on, fork an earlier answer, or switch with `!model`."
