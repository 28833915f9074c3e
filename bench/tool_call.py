"""The `bash` tool in a running sandbox, against a plain subprocess."""

import subprocess
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from bench.bots import SMALL, Broken
from bench.figures import Compared, Report
from bench.repository import generate
from bot.agent.tools import Tool
from bot.coding.tools import bash_tool
from bot.secrets import Secrets
from bot.workspace.api import Owner, WorkspaceSpec
from bot.workspace.local import LocalWorkspaces

_ROUNDS = 301


async def bash() -> Report:
    ours, plain = [], []
    with TemporaryDirectory(prefix="forkbot-bench-") as folder:
        source = Path(folder, "source.git")
        generate(source, SMALL)
        async with LocalWorkspaces(Path(folder, "data")).running() as workspaces:
            start = await workspaces.fetch(str(source), None)
            spec = WorkspaceSpec(Owner("session", "trunk"), "trunk", str(source), start)
            workspace = workspaces.open(spec)
            tool = bash_tool(workspace, Secrets(["a-token-to-look-for"]).mask)
            await workspace.prepare()
            for _ in range(_ROUNDS):
                ours.append(await _through(tool) * 1000)
                plain.append(_plainly() * 1000)
    return [Compared("bash tool call", median(ours), median(plain), " ms", 3, 0, "subprocess")]


async def _through(tool: Tool) -> float:
    began = perf_counter()
    *_, result = [item async for item in tool.execute({"command": "true"})]
    if not result.ok:
        raise Broken(result.content)
    return perf_counter() - began


def _plainly() -> float:
    began = perf_counter()
    subprocess.run(
        ["bash", "-c", "true"], stdin=subprocess.DEVNULL, capture_output=True, check=True
    )
    return perf_counter() - began
