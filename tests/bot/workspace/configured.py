"""A real sandbox with the settings that a test gives it, which never asks a real name server."""

from ipaddress import ip_address
from itertools import count

import pytest

from bot.coding.tools import coding_tools
from bot.secrets import Secrets
from bot.workspace.local import LocalWorkspaces
from bot.workspace.settings import SandboxSettings


@pytest.fixture
def configured(data_dir, source, open_workspace):
    numbers = count()

    async def configured(*, variables=None, sandbox=None, names=None, **config):
        async def resolve(name):
            return [ip_address(names[name])] if name in (names or {}) else []

        workspaces = LocalWorkspaces(
            data_dir,
            sandbox=SandboxSettings(**sandbox or {}),
            variables=variables or {},
            resolve=resolve,
        )
        start = await workspaces.fetch(source.url, None)
        name = f"branch-{next(numbers)}"
        return await open_workspace(workspaces, "session", name, source.url, start, **config)

    return configured


async def call(workspace, tool, *, secrets=(), **arguments):
    """Return the tool's result as the model gets it."""
    tools = {made.name: made for made in coding_tools(workspace, Secrets(secrets).mask)}
    return [item async for item in tools[tool].execute(arguments)][-1]
