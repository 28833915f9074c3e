"""Slack's rate limits."""

import math
from collections import defaultdict

BURST = 5
PER_MINUTE = {
    "bots.info": 50,
    "chat.delete": 50,
    "chat.postEphemeral": 100,
    "chat.update": 50,
    "conversations.history": 50,
    "conversations.info": 50,
    "conversations.members": 100,
    "conversations.replies": 50,
    "files.completeUploadExternal": 100,
    "files.getUploadURLExternal": 100,
    "files.info": 100,
    "reactions.add": 50,
    "users.conversations": 20,
    "users.info": 100,
}


class Rates:
    def __init__(self):
        self._calls = defaultdict(list)  # method: when it was called in the last minute
        self._paid_until = defaultdict(float)  # channel: each post there costs a second

    def admit(self, method, channel, now):
        """Count a call and return 0, or return how many seconds too early it is."""
        if method == "chat.postMessage":
            debt = max(self._paid_until[channel] - now, 0)
            if debt > BURST - 1:
                return math.ceil(debt - (BURST - 1))
            self._paid_until[channel] = now + debt + 1
        elif method in PER_MINUTE:
            calls = self._calls[method] = [at for at in self._calls[method] if at > now - 60]
            if len(calls) >= PER_MINUTE[method]:
                return math.ceil(calls[0] + 60 - now)
            calls.append(now)
        return 0
