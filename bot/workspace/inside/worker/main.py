"""The worker's table of operations, and the loop that serves them.

A request's `type` names a function, and its other fields are the keyword arguments. A request's
body, if it has one, is passed as `body`. The reply is any number of `data` frames with raw bytes,
and then a `done` frame with the function's result as JSON.

The bot starts a new worker for each task, with only the mounts that the task needs. Those mounts
limit what a worker can do, and this table does not.
"""

import gc
import resource
import sys

from ..protocol import BotConnection, JsonDict, OperationRefused

OPERATIONS = {
    # For `Checkpointer`.
    "clone": "clone",
    "restore": "restore",
    "discard_saved": "salvage",
    "salvage": "salvage",
    "copy_template": "template",
    "move_checkout": "template",
    "has_leftovers": "template",
    "save": "checkpoint",
    "search": "checkpoint",
    "measure": "budget",
    # For `RelatedMounts`.
    "begin_related": "related",
    "finish_related": "related",
    # For `Storage`.
    "sweep": "garbage",
    # For `Changes`.
    "snapshot": "diff",
    "mark_start": "diff",
    "mark_rerun": "diff",
    "leftovers": "diff",
    "diff": "diff",
    "list_changes": "diff",
    "overlay": "diff",
    "merge_files": "diff",
    "replace_files": "diff",
    # For `Committer`.
    "begin_push": "commits",
    "finished_head": "commits",
    "draft": "commits",
    "differences": "commits",
    "merge_commits": "commits",
    "replay": "commits",
    "export_pack": "commits",
    "export_lfs": "commits",
    "commit": "commits",
    "check_out": "commits",
    "set_ref": "commits",
    # For `pods.transfer`.
    "list_blobs": "transfer",
    "missing_blobs": "transfer",
    "export_blobs": "transfer",
    "import_blobs": "transfer",
    "accept_checkpoint": "transfer",
}
"""The module of each operation. It is imported on request, as most of a task is start-up time."""

_NEED_CONNECTION = {"restore", "save", "diff", "export_pack", "export_lfs"}
_NEED_CONNECTION |= {"list_blobs", "missing_blobs", "export_blobs", "import_blobs"}
"""The operations that exchange frames before their result, and so get a `connection`."""

_MAX_REASON = 650  # it travels in a header, whose size is limited


def main() -> None:
    # A walk takes a descriptor and a few frames for each level of folders.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    sys.setrecursionlimit(50_000)
    gc.disable()  # it would go through the status of every file again and again, and free nothing
    connection = BotConnection()
    while True:
        request, body = connection.receive()
        try:
            connection.send_result(_run_operation(request, body, connection))
        except OperationRefused as reason:
            connection.send({"type": "refused", "reason": str(reason)[:_MAX_REASON]})
        except OSError as error:
            sys.exit(str(error))


def _run_operation(arguments: JsonDict, body: bytes, connection: BotConnection) -> object:
    name = arguments.pop("type")
    if body:
        arguments["body"] = body
    if name in _NEED_CONNECTION:
        arguments["connection"] = connection
    # `importlib.import_module` would do the same, but it has to be imported first.
    module = __import__(f"{__package__}.{OPERATIONS[name]}", fromlist=[name])
    return getattr(module, name)(**arguments)
