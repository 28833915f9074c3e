"""A real sandbox with settings and an outfit, whose gate never asks a real name server."""

from ipaddress import ip_address

import pytest

from bot.coding.tools import coding_tools
from bot.secrets import Secrets
from bot.workspace.config import SandboxConfig
from bot.workspace.settings import SandboxSettings
from bot.workspace.workspaces import Workspaces


@pytest.fixture
async def outfitted(data_dir, source):
    opened = []

    async def outfitted(*, variables=None, sandbox=None, names=None, **outfit):
        async def resolve(name):
            return [ip_address(names[name])] if name in (names or {}) else []

        workspaces = Workspaces(
            data_dir,
            sandbox=SandboxSettings(**sandbox or {}),
            variables=variables or {},
            resolve=resolve,
        )
        start = await workspaces.fetch(source.url, None)
        name = f"branch-{len(opened)}"
        opened.append(
            workspaces.open("session", name, source.url, start, None, SandboxConfig(**outfit))
        )
        return opened[-1]

    yield outfitted
    for workspace in opened:
        await workspace.close()


async def call(workspace, tool, *, secrets=(), **arguments):
    """The tool's result as the model gets it."""
    tools = {made.name: made for made in coding_tools(workspace, Secrets(secrets).mask)}
    return [item async for item in tools[tool].execute(arguments)][-1]
