from tests.bot.workspace.pods.processes import in_processes
from tests.bot.workspace.proxy.conftest import serve

__all__ = ["in_processes", "serve"]
