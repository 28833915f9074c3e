"""The git repository that a command was started in."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from bot.workspace.remedies import locate


@dataclass(frozen=True)
class Checkout:
    folder: Path

    @staticmethod
    def around(folder: Path) -> "Checkout | None":
        tops = (each for each in (folder, *folder.parents) if (each / ".git").exists())
        return next(map(Checkout, tops), None)

    def is_changed(self) -> bool:
        return bool(self._git("status", "--porcelain"))

    def git_branch(self) -> str:
        """Empty on a detached HEAD."""
        return self._git("branch", "--show-current")

    def origin(self) -> str:
        return self._git("config", "remote.origin.url")

    def tracks(self, file: Path) -> bool:
        return bool(self._git("ls-files", "--", str(file)))

    def _git(self, *arguments: str) -> str:
        """Empty if git fails. The fetch then fails too, and says why."""
        command = [locate("git"), "--no-optional-locks", "--literal-pathspecs", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, check=False)
        return done.stdout.decode(errors="replace").strip()
