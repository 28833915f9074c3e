"""Calls in the forms that models learnt elsewhere."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bot.agent.messages import AssistantMessage, ToolCall, ToolResult
from bot.coding.arguments import Bash, Edit, Read, Write
from bot.coding.calls import translate_call
from bot.coding.compaction import ContextBudget, summary_with_facts
from bot.problem import Problem
from bot.render.export.document import tool_call_item

BEFORE = "one\ntwo\ntwo\nend\n"
EDIT = {"oldText": "one\n", "newText": "1\n"}
EDITED = "1\ntwo\ntwo\nend\n"
PATCH = "*** Begin Patch\n*** Update File: f\n@@\n-one\n+1\n*** End Patch\n"
BLOCK = "------- SEARCH\none\n=======\n1\n+++++++ REPLACE"


def translate(name, arguments):
    call = translate_call(ToolCall(id="a", name=name, arguments=arguments))
    assert translate_call(call) == call
    return call.name, call.arguments


@pytest.fixture
def run(call, folder):
    async def run(name, arguments):
        (folder / "f").write_text(BEFORE)
        tool, arguments = translate(name, arguments)
        return await call(tool, **arguments)

    return run


async def test_every_plain_way_to_change_a_file_runs(run, folder):
    flat = {"old_string": "one", "new_string": "1"}
    all_twos = {"path": "f", "old_string": "two", "new_string": "2"}
    chained = [{"old_string": "one", "new_string": "uno"}, {"old_string": "uno", "new_string": "1"}]
    editor = "str_replace_based_edit_tool"
    calls_by_result = {
        EDITED: [
            ("edit", {"path": "f", "edits": json.dumps([EDIT])}),
            ("edit", {"path": "f", "edits": json.dumps([EDIT]).replace("\\n", "\n")}),
            ("edit", {"path": "f", "edits": json.dumps(json.dumps(EDIT))}),
            ("edit", {"path": "f", "edits": EDIT}),
            ("edit", {"path": "f", "edits": [json.dumps(EDIT)]}),
            ("edit", {"path": "f", "edits": [EDIT | {"requireUnique": True, "newText2": ""}]}),
            ("edit", {"path": "f", "edits": [EDIT | {"line": 1, "matchCase": False}]}),
            ("edit", {"path": "f", "edits": [EDIT | {"newText_x": "x", "mode": "exact"}]}),
            ("edit", {"path": "f", "edits": [EDIT | {"oldText_unique": True}]}),
            ("edit", {"edits": [EDIT | {"path": "f"}]}),
            ("replace_string_in_file", {"filePath": "f", "oldString": "one", "newString": "1"}),
            ("multi_replace_string_in_file", {"replacements": [{"filePath": "f", **flat}]}),
            ("StrReplaceFile", {"path": "f", "edit": {"old": "one", "new": "1"}}),
            ("edit", {"path": "f", "edits": None, "oldText": "one", "newText": 1}),
            ("edit", {"path": "f", "edits": [EDIT], **EDIT}),
            ("edit", {"path": "f", "edits": [EDIT], "oldText": "", "newText": ""}),
            ("edit", {"filePath": "f", "oldString": "one", "newString": "1", "replaceAll": False}),
            ("Edit", {"file_path": "/workspace/f", **flat}),
            ("MultiEdit", {"file_path": "f", "edits": chained}),
            ("replace", {"file_path": "f", "instruction": "Use a digit.", **flat}),
            ("replace_in_file", {"path": "f", "diff": BLOCK}),
            ("editor", {"path": "f", "old_text": "one", "new_text": "1", "insert_line": None}),
            ("str_replace", {"path": "f", "old_str": "one", "new_str": "1"}),
            (editor, {"command": "str_replace", "path": "f", "old_str": "one", "new_str": "1"}),
            (editor, {"command": "create", "path": "f", "file_text": EDITED}),
            ("Write", {"file_path": "f", "content": EDITED}),
            ("write", {"path": "f", "contents": EDITED, "append": False, "encoding": "UTF-8"}),
            ("functions.write_file", {"arguments": json.dumps({"path": "f", "content": EDITED})}),
            ("apply_patch", {"input": PATCH}),
            ("apply_patch", {"patchText": PATCH}),
            ("edit", {"patch": PATCH}),
            ("shell", {"command": ["apply_patch", PATCH]}),
        ],
        "one\n2\n2\nend\n": [
            ("Edit", all_twos | {"replace_all": "true"}),
            ("replace", all_twos | {"allow_multiple": True}),
            ("replace", all_twos | {"expected_replacements": 2}),
        ],
        "one\nnew\ntwo\ntwo\nend\n": [
            (editor, {"command": "insert", "path": "f", "insert_line": 1, "insert_text": "new\n"}),
            (editor, {"command": "insert", "path": "f", "insert_line": "1", "new_str": "new"}),
            ("editor", {"path": "f", "insert_line": 2, "new_text": "new"}),
        ],
        "two\ntwo\nend\n": [(editor, {"command": "str_replace", "path": "f", "old_str": "one\n"})],
    }
    for after, calls in calls_by_result.items():
        for name, arguments in calls:
            result = await run(name, arguments)
            assert result.ok, (name, arguments, result)
            assert (folder / "f").read_text() == after, (name, arguments)


async def test_an_empty_old_text_creates_a_file_and_replaces_none(run, folder):
    assert (await run("Edit", {"file_path": "new", "old_string": "", "new_string": "a\n"})).ok
    assert not (await run("editor", {"path": "new", "new_text": "b\n"})).ok
    assert (folder / "new").read_text() == "a\n"


async def test_a_call_that_is_unclear_or_asks_for_more_does_not_run(run, folder):
    for name, arguments, reason in [
        ("write", {"path": "f", "content": "x", "append": True}, "no append"),
        ("write", {"path": "f", "content": "x", "mode": "a"}, "no mode"),
        ("write", {"path": "f", "content": "eA==", "encoding": "base64"}, "no encoding"),
        ("write", {"path": "f", "content": "x", "overwrite": False}, "no overwrite"),
        ("write", {"path": "f", "file_path": "g", "content": "x"}, "path and file_path"),
        ("write", {"path": "f", "content": "x", "edits": [None]}, "no edits"),
        ("write", {"path": "f", "content": "x", "start_line": 2}, "no start_line"),
        ("edit", {"path": "f", **EDIT, "replace_all": True, "end_line": 2}, "no end_line"),
        ("edit", {"path": "f", **EDIT, "dryRun": True}, "no dryRun"),
        ("edit", {"path": "f", "edits": [EDIT | {"use_regex": True}]}, "no use_regex"),
        ("edit", {"path": "f", "edits": [EDIT | {"oldText2": "end"}]}, "no oldText2"),
        ("edit", {"path": "f", "edits": [EDIT | {"path": "g"}]}, "more than one file"),
        ("edit", {"path": "f", "edits": '[{"oldText": "one", "newT'}, "not valid JSON"),
        ("edit", {"path": "f", "oldText": "one", "newText": None}, "newText: Field required"),
        ("edit", {"path": "f", "oldText": "two", "newText": "2"}, "more than once"),
        ("replace", {"path": "f", **EDIT, "expected_replacements": 2}, "and it has 1"),
        ("replace_in_file", {"path": "f", "diff": f"{BLOCK}\n------- SEARCH\nend"}, "whole"),
        ("str_replace_editor", {"command": "undo_edit", "path": "f"}, "no command"),
        ("editor", {"path": "f", "insert_line": 9, "new_text": "x"}, "ends at line 4"),
        ("read_files", {"files": ["f", "g"]}, "one file"),
        ("read", {"path": "f", "offset": 3, "end_line": 2}, "does not fit"),
        ("bash", {"command": "rm f", "cmd": "ls"}, "command and cmd"),
        ("bash", {"command": "rm f", "stdin": "y"}, "no stdin"),
        ("bash", {"command": "rm f", "timeout": 5, "timeout_ms": 9}, "two different"),
        ("bash", {"command": "true\nrm /workspace/f", "workdir": "absent"}, "No such file"),
        ("shell", {"command": ["rm", "f", "&&", "ls"]}, "Send one string"),
    ]:
        result = await run(name, arguments)
        assert not result.ok and reason in result.content, (name, arguments, result)
        assert (folder / "f").read_text() == BEFORE


async def test_a_command_gets_its_folder_its_variables_and_its_words(run, folder):
    (folder / "a b").mkdir()
    for name, arguments, printed in [
        ("shell", {"command": ["bash", "-lc", "pwd"], "workdir": "a b"}, "/workspace/a b\n"),
        ("shell", {"command": ["echo", "$HOME", "a;b"]}, "$HOME a;b\n"),
        ("bash", {"command": '["echo", "a"]'}, "a\n"),
        (
            "bash",
            {"command": "echo $A; pwd", "env": {"A": "$ b"}, "cwd": "~"},
            "$ b\n/home/sandbox\n",
        ),
        ("exec_command", {"cmd": "pwd", "yield_time_ms": 1000, "login": False}, "/workspace\n"),
        ("run_in_terminal", {"command": "echo a", "goal": "Greet", "mode": "sync"}, "a\n"),
        ("run_commands", {"commands": ["cd /; false", "pwd"]}, "/workspace\n\n[Exit code 1.]"),
        ("run_commands", {"commands": [{"command": "echo", "args": ["*"]}]}, "*\n"),
        (
            "bash",
            {"command": "echo a", "colour": "red"},
            "a\n\n[These arguments are unknown, and had no effect: colour.]",
        ),
    ]:
        assert (await run(name, arguments)).content == printed


async def test_a_read_with_an_unknown_way_to_name_lines_runs_and_says_so(run):
    result = await run("read", {"path": "f", "lines": "2-3"})
    assert result.ok and result.content.startswith(BEFORE) and "no effect: lines" in result.content


async def test_a_command_for_the_background_returns_at_once_and_names_its_log(run, call):
    started = await run("Bash", {"command": "echo up; sleep 600", "run_in_background": True})
    log = started.content.split()[-1]
    waiting = f"until test -s {log}; do sleep 0.01; done; cat {log}"
    assert (await call("bash", command=waiting)).content == "up\n"


@pytest.mark.parametrize(
    ("name", "arguments", "seconds"),
    [
        ("bash", {"timeout": 120_000}, 120),
        ("bash", {"timeout": "5000"}, 5),
        ("bash", {"timeout": 3000}, 3000),
        ("functions.bash", {"timeout": 3000}, 3000),
        ("bash", {"timeout": 7200}, 3600),
        ("bash", {"timeout": "2 minutes"}, 120),
        ("bash", {"timeout": "250ms"}, 0.25),
        ("bash", {"timeout": 0}, None),
        ("Bash", {"timeout": 3000}, 3),
        ("Bash", {"timeout": 30}, 30),
        ("shell_command", {"timeout_ms": 7_200_000}, 3600),
        ("execute_command", {"timeout": 1000, "requires_approval": False}, 1000),
    ],
)
def test_a_time_out_becomes_seconds(name, arguments, seconds):
    tool, arguments = translate(name, {"command": "ls", **arguments})
    assert (tool, arguments.get("timeout")) == ("bash", seconds)


@pytest.mark.parametrize(
    ("name", "arguments", "part"),
    [
        ("read", {"path": "f", "offset": 0, "limit": "2"}, {"offset": 1, "limit": 2}),
        ("read", {"filePath": "f", "offset": None, "limit": 0}, {}),
        ("Read", {"file_path": "f", "offset": 2.0}, {"offset": 2}),
        ("read_file", {"path": "f", "start_line": 2, "end_line": 3}, {"offset": 2, "limit": 2}),
        ("read", {"path": "f", "start": 2, "end": 3}, {"offset": 2, "limit": 2}),
        ("ReadFile", {"path": "f", "line_offset": 2, "n_lines": 3}, {"offset": 2, "limit": 3}),
        ("read_files", {"files": [{"path": "f", "end_line": 3}]}, {"limit": 3}),
        ("view", {"path": "f", "view_range": "[2, 2]"}, {"offset": 2, "limit": 1}),
        ("text_editor", {"command": "view", "path": "f", "view_range": [2, -1]}, {"offset": 2}),
        ("read<|channel|>commentary", {"path": "f"}, {}),
    ],
)
def test_a_range_of_lines_becomes_an_offset_and_a_limit(name, arguments, part):
    assert translate(name, arguments) == ("read", {"path": "f", **part})


def test_a_tool_that_is_none_of_the_four_stays_unknown():
    assert translate("Grep", {"pattern": "a"}) == ("Grep", {"pattern": "a"})


def test_compaction_and_exports_show_the_tool_that_ran():
    calls = [
        ToolCall(id="a", name="Read", arguments={"file_path": "seen"}),
        ToolCall(id="b", name="str_replace", arguments={"file": "g", **EDIT}),
        ToolCall(id="c", name="apply_patch", arguments={"input": PATCH}),
    ]
    results = [ToolResult(tool_call_id=c.id, name=c.name, ok=True, content="") for c in calls]
    past = [AssistantMessage(content=calls, stop_reason="tool_use"), *results]
    summary = summary_with_facts("", past, ContextBudget(window=10_000, fixed=0))
    assert summary.endswith("Written or edited: f, g\nOnly read: seen")
    [snippet] = tool_call_item(calls[1]).snippets
    assert snippet.text == "-one\n+1"


NAMES = ["read", "write", "edit", "bash", "Bash", "editor", "apply_patch", "MultiEdit"]
KEYS = st.sampled_from(
    """path files offset end_line view_range content edits oldText newText diff insert_line
    command commands args input timeout timeout_ms workdir env background other""".split()  # noqa: SIM905
)
WORDS = st.sampled_from(["", "a", "7", "view", "insert", "[1]", '{"a": "\\ud800"}', "[NaN]"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
@given(st.sampled_from(NAMES), st.dictionaries(KEYS, VALUES, max_size=4))
def test_any_call_can_be_shown_and_is_taken_or_refused_with_advice(name, arguments):
    sent = ToolCall(id="a", name=name, arguments=arguments)
    stored = sent.model_dump_json()
    call = translate_call(sent)
    assert ToolCall.model_validate_json(call.model_dump_json()) == call
    try:
        {"read": Read, "write": Write, "edit": Edit, "bash": Bash}[call.name].parse(call.arguments)
    except Problem as problem:
        assert str(problem).startswith("Nothing ran.")
    assert sent.model_dump_json() == stored
