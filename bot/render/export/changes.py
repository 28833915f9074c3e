"""A diff, file by file."""

import ast
import re
from dataclasses import replace

from bot.render.export.account import Change, FileDiff
from bot.render.export.rewriting import Rewrite
from bot.render.export.shortening import cut_hunks
from bot.render.phrases import count, dotted
from bot.workspace.checkpoints.changes import Diff

_MOST_FILES = 300
_FILE_ROOM, _ANSWER_ROOM = 100_000, 500_000  # characters; nobody reads more, and `patch` has all
_MODES = {"100644": "not executable", "100755": "executable", "120000": "link"}


def change_of(diff: Diff, clean: Rewrite) -> Change:
    notes = []
    if diff.has_secret:
        notes.append("A changed file holds a secret, so the lines are left out.")
    elif diff.patch is None:
        notes.append("The diff is over 8 MB, so the lines are left out.")
    if diff.patch is None or diff.has_secret:
        files = [FileDiff(f.path, f.added, f.removed, "binary" * f.binary) for f in diff.files]
    else:
        sections = re.split(r"(?m)^diff --git ", diff.patch.decode(errors="replace"))
        files = [*map(_file, sections[1 : _MOST_FILES + 1])]
    if (more := diff.size.files - _MOST_FILES) > 0:
        notes.append(f"And {count(more, 'more file')}.")
    if diff.left_out:
        notes.append(clean(f"Changed, but not fit for a diff: {', '.join(diff.left_out)}."))

    room, shown = _ANSWER_ROOM, []
    for file in files[:_MOST_FILES]:
        # A change of line endings alone would otherwise look like no change.
        hunks = cut_hunks(clean(file.hunks.replace("\r", "␍")), min(room, _FILE_ROOM))
        shown.append(replace(file, path=clean(file.path), remark=clean(file.remark), hunks=hunks))
        room = max(room - len(hunks), 0)
    return Change(diff.size, tuple(shown), tuple(notes))


def _file(section: str) -> FileDiff:
    head, start, rest = section.partition("\n@@")
    names = head.partition("\n")[0]  # "a/PATH b/PATH", unless the file was renamed
    facts = dict(re.findall(r"(?m)^(rename \w+|\w+ file mode|new mode|GIT binary) (.*)", head))
    moved_to, moved_from = facts.get("rename to"), facts.get("rename from")
    mode = facts.get("new mode") or facts.get("new file mode", "").replace("100644", "")
    return FileDiff(
        path=_unquoted(moved_to) if moved_to else _unquoted(names[len(names) // 2 + 1 :])[2:],
        added=rest.count("\n+"),
        removed=rest.count("\n-"),
        remark=dotted(
            "new" * ("new file mode" in facts),
            "deleted" * ("deleted file mode" in facts),
            moved_from and f"was {_unquoted(moved_from)}",
            "binary" * ("GIT binary" in facts),
            _MODES.get(mode),
        ),
        hunks=(start + rest).strip("\n"),
    )


def _unquoted(name: str) -> str:
    """Git writes an unusual name as a C string, which is also a Python one."""
    if not name.startswith('"'):
        return name
    return bytes(ast.literal_eval(f"b{name}")).decode(errors="backslashreplace")
