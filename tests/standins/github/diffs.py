"""A pull request's changed files, as git reports them."""

import re
from dataclasses import dataclass

_STATUSES = {"A": "added", "D": "removed", "R": "renamed"}


@dataclass(frozen=True)
class File:
    path: str
    old_path: str | None
    status: str
    patch: str

    def count(self, sign):
        return sum(line.startswith(sign) for line in self.patch.split("\n"))

    def hunk_to(self, wanted):
        """Return the hunk up to a line of the new file, or None if the diff lacks that line."""
        for hunk in filter(None, re.split(r"\n(?=@@ )", self.patch)):
            lines, first = hunk.split("\n"), int(re.search(r"\+(\d+)", hunk)[1])
            new = [at for at, line in enumerate(lines) if line.startswith((" ", "+"))]
            if wanted in range(first, first + len(new)):
                return "\n".join(lines[: new[wanted - first] + 1])
        return None


def changed_files(repo, commits):
    output = repo.git("diff", "--find-renames", "--raw", "-z", "--patch", commits)
    names, _, patches = output.partition("\0\0")
    fields, files = iter(names.split("\0")), []
    for patch in re.split(r"(?m)^diff --git ", patches)[1:]:
        letter = next(fields).split()[-1][0]
        old_path = next(fields) if letter == "R" else None
        _, start, hunks = patch.removesuffix("\n").partition("\n@@ ")
        status = _STATUSES.get(letter, "modified")
        files.append(File(next(fields), old_path, status, start[1:] + hunks))
    return files
