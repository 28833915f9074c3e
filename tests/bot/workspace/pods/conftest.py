from tests.bot.workspace.pods.processes import in_processes

__all__ = ["in_processes"]
