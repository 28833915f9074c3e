"""Each target takes any bytes, and raises only if a property of its parser does not hold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bot.providers.settings import WIRES
from tests.fuzz import commands, log, proxy, streams


@dataclass(frozen=True)
class Target:
    check: Callable[[bytes], None]
    seeds: Sequence[bytes]
    """Valid inputs, for a fuzzer to change."""
    words: Sequence[bytes]
    """What it may put into them."""


TARGETS = {
    "sse": Target(streams.check_events, streams.EVENT_SEEDS, streams.EVENT_WORDS),
    **{
        api: Target(streams.reply_check(api), streams.REPLY_SEEDS[api], streams.REPLY_WORDS)
        for api in WIRES
    },
    "log": Target(log.check, log.SEEDS, log.WORDS),
    "proxy": Target(proxy.check, proxy.SEEDS, proxy.WORDS),
    "commands": Target(commands.check, commands.SEEDS, commands.WORDS),
}
