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
from bot.workspace.workspaces import Workspaces

_ROUNDS = 301


async def bash() -> Report:
    ours, plain = [], []
    with TemporaryDirectory(prefix="forkbot-bench-") as folder:
        source, workspaces = Path(folder, "source.git"), Workspaces(Path(folder, "data"))
        generate(source, SMALL)
        start = await workspaces.fetch(str(source), None)
        workspace = workspaces.open("session", "trunk", str(source), start, None)
        tool = bash_tool(workspace, Secrets(["a-token-to-look-for"]).mask)
        try:
            await workspace.prepare()
            for _ in range(_ROUNDS):
                ours.append(await _through(tool) * 1000)
                plain.append(_plainly() * 1000)
        finally:
            await workspace.close()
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
