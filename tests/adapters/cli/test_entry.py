import subprocess
import sys

SCRIPT = """
import contextlib, sys
from adapters.cli.entry import main

sys.argv = ["forkbot", "--version"]
with contextlib.suppress(SystemExit):
    main()
import httpx

print(httpx.AsyncClient.__name__, sorted({"pygments", "rich"} & sys.modules.keys()))
"""


def test_httpx_does_not_bring_its_command_lines_libraries_along():
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True)
    assert printed.splitlines()[-1] == "AsyncClient []"
