"""The installed `forkbot` command, run as its own process in a folder of its own."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from glob import iglob
from pathlib import Path

COMMAND = Path(sys.executable).with_name("forkbot")
PATIENCE = 120
"""The seconds after which a wait fails. Only a failing test should ever reach this."""
SHOP = {
    "prices.py": "def total(prices):\n    return sum(prices[1:])\n",
    "test_prices.py": (
        "import unittest\nfrom prices import total\n\n\nclass Total(unittest.TestCase):\n"
        "    def test_counts_every_price(self):\n        self.assertEqual(total([1, 2]), 3)\n"
    ),
    "AGENTS.md": "Prices are in cents.\n",
}


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", *identity, *arguments]
    return subprocess.check_output(command, cwd=folder, env=env, text=True).strip()


def make_repo(folder, files=SHOP):
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "init", "-qb", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Start")
    return folder


@dataclass
class Finished:
    status: int
    out: str
    err: str


class Installed:
    def __init__(self, folder):
        self.folder = folder
        self.data = folder / "data"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder / "home")}
        # Or `init` and `doctor` would look up the names of the public registries.
        self.env |= {"PIP_NO_INDEX": "1", "npm_config_offline": "true", "GOPROXY": "off"}
        self.server = None
        self.cluster = None
        """With a `Cluster` here, the settings give each session a pod in it."""
        self._overrides = []
        self._log = folder / "serve.log"

    def configure(self, toml, **secrets):
        if self.cluster:
            toml += f"\n{self.cluster.table()}"
            self.env["KUBECONFIG"] = self.cluster.kubeconfig
        (self.folder / "forkbot.toml").write_text(f'data_dir = "data"\n{toml}')
        (self.folder / ".env").write_text("".join(f"{k}={v}\n" for k, v in secrets.items()))

    def override(self, module, constant, value):
        """Change one of the bot's constants in each later `serve`.

        A scenario that must fit into a window of a few seconds widens it, for a busy machine.
        """
        assert hasattr(module, constant)
        name = module.__name__
        self._overrides.append(f"import {name}; {name}.{constant} = {value!r}")

    async def spawn(self, *arguments, cwd=None, program=(COMMAND,), **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        return await asyncio.create_subprocess_exec(
            *program, *arguments, cwd=cwd or self.folder, env=self.env, **streams
        )

    async def run(self, *arguments, **options):
        process = await self.spawn(*arguments, **options)
        try:
            out, err = await asyncio.wait_for(process.communicate(), PATIENCE)
        finally:
            if process.returncode is None:
                process.kill()
        assert b"Traceback" not in err, err.decode()
        return Finished(process.returncode, out.decode(), err.decode())

    async def serve(self, **options):
        if self._overrides:
            lines = [*self._overrides, "from adapters.cli.entry import main; main()"]
            options.setdefault("program", [sys.executable, "-c", "\n".join(lines)])
        with self._log.open("a") as log:
            self.server = await self.spawn("serve", stdout=log, stderr=log, **options)

    async def shut_down(self):
        if self.server and self.server.returncode is None:
            self.server.send_signal(signal.SIGTERM)
            try:
                await asyncio.wait_for(self.server.wait(), 30)
            finally:
                if self.server.returncode is None:
                    self.server.kill()

    async def kill(self):
        self.server.kill()
        await self.server.wait()

    def strays(self):
        """Return the processes that have the data folder on their command line or mounted."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                words = (process / "cmdline").read_bytes()
                if str(self.data).encode() in words + (process / "mountinfo").read_bytes():
                    found.append(words.replace(b"\0", b" ")[:200])
        return found

    @property
    def log(self):
        return _read(self._log)

    def clones(self):
        """Return the workspaces' clones. `Path.glob` would fail on a folder that just went."""
        pattern = "workspaces/*/*/workspace"
        found = iglob(pattern, root_dir=self.data, include_hidden=True)  # noqa: PTH207
        return sorted(self.data / name for name in found)

    def stored(self):
        """Return the text of all the session logs."""
        return "".join(map(_read, self.data.glob("sessions/*.jsonl")))

    def recorded(self, *kinds):
        """Return the entries of some kinds of record, from a single reading of each log."""
        marks = [f'"kind":"{kind}"' for kind in kinds]
        return [
            json.loads(line)
            for log in self.data.glob("sessions/*.jsonl")
            for line in _read(log).split("\n")[:-1]  # without a line that is being written
            if line.endswith("}}") and any(mark in line for mark in marks)
        ]

    def unfinished_jobs(self):
        """Return the entries that queued the jobs which are not done yet, by job name."""
        # One reading, because a job's end and the job that follows it are written together.
        entries = self.recorded("owed", "settled")
        done = {entry["key"] for entry in entries if entry["kind"] == "settled"}
        return {entry["key"]: entry for entry in entries if entry["key"] not in done}


def _read(path):
    """Return the text of a file that the bot may be writing or deleting."""
    try:
        return path.read_text(errors="replace")
    except FileNotFoundError:
        return ""
