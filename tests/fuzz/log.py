"""The reader of a session's log."""

from pathlib import Path
from tempfile import TemporaryDirectory

from bot.agent.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from bot.problem import Problem
from bot.sessions import entries
from bot.sessions.log import SessionLog
from bot.sessions.replay import replay
from tests.fuzz.cutting import cut_up


def _lines(*chain: entries.BaseEntry) -> bytes:
    placed = (
        entry.model_copy(update={"id": str(n), "parent_id": str(n - 1) if n else None})
        for n, entry in enumerate((entries.SessionInfo(), *chain))
    )
    return b"".join(entry.model_dump_json(exclude={"time"}).encode() + b"\n" for entry in placed)


_CALL = ToolCall(id="a", name="bash", arguments={"n": 1})
_PROMPT = entries.MessageEntry(message=UserMessage(content="a\u2028b"))
_REPLY = AssistantMessage(content=(Text(text="Hi"), _CALL), stop_reason="tool_use")
SEEDS = [
    _lines(_PROMPT, entries.Compaction(summary="So", first_kept_id="1"), entries.Leaf(branch="b")),
    _lines(*(entries.MessageEntry(message=m) for m in (_REPLY, ToolResult.failed(_CALL, "No")))),
    _lines(entries.Custom(kind="k", data={"n": 1}), entries.Label(label="A")),
    _lines(entries.ModelChange(model="m"), entries.BranchSummary(summary="So", from_id="1")),
]
WORDS = [*b'null "0" "1" "2" "9" 2 1e999 NaN [] {} "\\ud800" "format" "id"'.split(), b"\n", b"\0"]


def check(data: bytes) -> None:
    """Only a `Problem` is raised, however the file grew, and a repair loses no whole line."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "session.jsonl")
        path.write_bytes(data)
        whole = SessionLog(path)
        problem = _refresh(whole)

        path.write_bytes(b"")
        growing, last_problem = SessionLog(path), None
        with path.open("ab", buffering=0) as file:
            for piece in cut_up(data):
                file.write(piece)
                last_problem = _refresh(growing)
        assert (last_problem, _shape(growing)) == (problem, _shape(whole))

        if problem is None:
            assert len(whole.tree.entries) == data.count(b"\n")
            for branch in whole.tree.heads:
                replay(whole.tree.path(branch))
        if whole.tree.entries:
            _check_writing(path, data, is_damaged=problem is not None)


def _check_writing(path: Path, data: bytes, *, is_damaged: bool) -> None:
    writer = SessionLog(path)
    try:
        writer.append("new", entries.Label(label="More"))
    except Problem:
        assert is_damaged or not data.endswith(b"\n")
        assert path.read_bytes() in (data, data + b"\n")
    else:
        assert not is_damaged
        assert path.read_bytes().startswith(data[: data.rindex(b"\n")])
        reader = SessionLog(path)
        assert (_refresh(reader), _shape(reader)) == (None, _shape(writer))


def _refresh(log: SessionLog) -> str | None:
    try:
        log.refresh()
    except Problem as problem:
        return str(problem)
    return None


def _shape(log: SessionLog) -> list[str]:
    """Return what was read without the ids and times, which a line may leave to chance."""
    return [entry.model_dump_json(exclude={"id", "time"}) for entry in log.tree.everything]
