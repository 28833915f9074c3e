import pytest

from bot.coding.tools import coding_tools
from tests.bot.workspace.fixtures import (
    data_dir,
    open_branch,
    open_workspace,
    source,
    workspace,
    workspaces,
)

__all__ = ["data_dir", "open_branch", "open_workspace", "source", "workspace", "workspaces"]


@pytest.fixture
def secret():
    return "hunter2-" + "z" * 40


@pytest.fixture
def tools(workspace, secret):
    made = coding_tools(workspace, lambda text: text.replace(secret, "[secret]"))
    return {tool.name: tool for tool in made}


@pytest.fixture
def call(tools):
    async def call(name, **arguments):
        return [item async for item in tools[name].execute(arguments)][-1]

    return call


@pytest.fixture
async def folder(workspace, data_dir):
    """The workspace as the host sees it."""
    await workspace.prepare()
    return data_dir / "workspaces/session/trunk/workspace"
