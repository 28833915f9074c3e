"""What people are told when a request has failed for good."""

from bot.agent.events import Error
from bot.agent.provider import Overflow
from bot.providers.access import Access
from bot.providers.failures import RequestFailed


def last_word(failure: RequestFailed, provider: str, model: str, access: Access) -> Error:
    remedy = _remedy(failure, provider, access)
    message = f"{provider}/{model} failed: {failure.describe()}. {remedy}"
    kind = Overflow if failure.cause == "overflow" else Error
    return kind(message=message.rstrip(), recoverable=failure.retryable)


def _remedy(failure: RequestFailed, provider: str, access: Access) -> str:
    base_url = f"`providers.{provider}.base_url`"
    match failure.cause:
        case "passing" if failure.retry_after and failure.retry_after >= 120:
            return f"Ask again in {failure.retry_after / 60:.0f} minutes."
        case "passing":
            return "Ask again in a moment."
        case "unreachable":
            return f"Ask again in a moment, or check the network and {base_url}."
        case "blocked":
            return f"Check {base_url}, and any proxy or firewall on the way."
        case "key":
            return access.remedy
        case "credit":
            return "Check the account's credit and spending limit, or switch with `!model`."
        case "model":
            return f"Check the model's name and {base_url}, or switch with `!model`."
        case "overflow":  # only the caller knows what could be shortened
            return ""
        case "request":
            return "If that goes on, fork an earlier answer, or switch with `!model`."
