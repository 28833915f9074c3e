"""The faults that a test has asked for, each waiting for a request that it fits."""

from collections import defaultdict

# A name for several methods, or for one of a method's uses. Any other name is the method's own.
_FAILING = {
    "chat.postMessage": "post",
    "chat.update": "edit",
    "conversations.history": "history",
    "conversations.replies": "history",
    "files.getUploadURLExternal": "upload",
}
_LOSING = {
    "chat.postMessage": "post",
    "chat.update": "edit",
    "files.completeUploadExternal": "upload",
}


class Faults:
    def __init__(self):
        self.failures = defaultdict(list)  # call: (status, retry_after) for its next requests
        self.losses = defaultdict(list)  # call: True for each reply to lose

    def failure(self, method, args=()):
        return _take(self.failures, _FAILING, method, args)

    def loses_reply(self, method, args):
        return _take(self.losses, _LOSING, method, args)


def _take(waiting, names, method, args):
    opens_thread = method == "chat.postMessage" and "thread_ts" not in args
    for call in ("thread" if opens_thread else None), names.get(method), method:
        if waiting[call]:
            return waiting[call].pop(0)
    return None
