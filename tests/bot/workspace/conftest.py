from tests.bot.workspace.fixtures import (
    data_dir,
    open_branch,
    open_workspace,
    source,
    workspace,
    workspaces,
)
from tests.bot.workspace.hosted import git_server, program, user_config
from tests.bot.workspace.prepared import barrier, push, thread
from tests.bot.workspace.published import author

__all__ = [
    "author",
    "barrier",
    "data_dir",
    "git_server",
    "open_branch",
    "open_workspace",
    "program",
    "push",
    "source",
    "thread",
    "user_config",
    "workspace",
    "workspaces",
]
