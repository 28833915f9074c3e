"""The worker's table of operations, and how the bot reads its replies."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from bot.workspace import inside
from bot.workspace.api import Snapshot
from bot.workspace.inside.protocol import encode_frame
from bot.workspace.inside.worker.main import OPERATIONS
from bot.workspace.sandbox.backend import SandboxEnded
from bot.workspace.sandbox.channel import SandboxChannel
from bot.workspace.worker import TooMuchData, Worker
from tests.bot.workspace.sandbox.test_channel import ScriptedSandbox


def worker_that_sends(*frames):
    return Worker(SandboxChannel(ScriptedSandbox(b"".join(frames))), timeout=60)


def data(body):
    return encode_frame({"type": "data"}, body)


def result(value):
    return encode_frame({"type": "done"}, json.dumps(value).encode())


def test_every_operation_is_a_function_of_its_module():
    for name, module in OPERATIONS.items():
        assert callable(getattr(import_module(f"bot.workspace.inside.worker.{module}"), name))


@pytest.mark.parametrize("modules", ["worker.main, inside.worker.checkpoint", "tool_server.main"])
def test_the_code_that_runs_most_often_avoids_the_slow_imports(modules):
    code = f"import sys, inside.{modules}; print(*sys.modules)"
    folder = Path(inside.__file__).parents[1]
    loaded = subprocess.check_output([sys.executable, "-ESBc", code], cwd=folder, text=True)
    assert {"typing", "subprocess", "shutil", "pathlib"}.isdisjoint(loaded.split())


async def test_raw_bytes_come_with_the_result_and_a_path_need_not_be_utf8():
    worker = worker_that_sends(data(b"one"), data(b"\xff"), result(["caf\udce9"]))
    assert await worker.receive(list[str], max_bytes=4) == (["caf\udce9"], b"one\xff")


async def test_raw_bytes_past_the_limit_are_refused():
    with pytest.raises(TooMuchData):
        await worker_that_sends(data(b"one"), data(b"two"), result(1)).receive(int, max_bytes=5)


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (result({"tree": "../other", "change": {}, "total": {}}), "garbled"),
        (encode_frame({"type": "done"}, b"\xff not json"), "garbled"),
        (encode_frame({"type": "done"}, b"[" * 20_000), "garbled"),
        (encode_frame({"type": "host_call", "ticket": 1}), "wrong kind"),
    ],
    ids=["bad id", "not json", "too deep", "host call"],
)
async def test_a_bad_result_is_refused(frame, reason):
    with pytest.raises(SandboxEnded, match=reason):
        await worker_that_sends(frame).receive(Snapshot)
