import subprocess
import sys

LATER = (
    "bot.branches.memory_",
    "bot.branches.related",
    "bot.chat.forge_triggers",
    "bot.chat.memory_",
    "bot.chat.schedules",
    "bot.coding.memory",
    "bot.render.memory",
    "bot.workspace.related",
    "cronsim",
)


def test_memory_schedules_and_other_repositories_are_imported_at_first_use():
    code = "import sys, adapters.cli.wiring, bot.chat.server; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if name.startswith(LATER)] == []
