"""Translates the tool calls that models learnt from other agents into calls of the four tools.

The conversation keeps each call as the model wrote it. The translation is only used to run the call
and to show it.
"""

import json
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress

from pydantic import JsonValue

from bot.agent.messages import JsonObject, ToolCall
from bot.problem import Problem
from bot.providers.wire import is_storable

MAX_TIMEOUT = 3600
"""The longest time-out of a command, in seconds."""


def _spellings(**others: str) -> dict[str, str]:
    """Map each keyword, and the space-separated synonyms in its value, to that keyword."""
    return {
        _normalised(word): name for name, words in others.items() for word in (name, *words.split())
    }


def _normalised(word: str) -> str:
    return re.sub(r"[\s_-]", "", word).lower()


_TOOL_NAMES = _spellings(
    read="read_file read_files read_text_file view view_file view_image open_file",
    write="write_file write_to_file create create_file",
    edit="""edit_file multi_edit replace replace_in_file search_replace str_replace editor
        str_replace_editor str_replace_based_edit_tool text_editor file_editor str_replace_file
        replace_string_in_file multi_replace_string_in_file apply_patch patch""",
    bash="""sh shell shell_command local_shell exec exec_command execute_bash execute_command
        run_command run_commands run_shell_command run_terminal_cmd run_in_terminal terminal""",
)
_PATH_SPELLINGS = "file_path file file_name absolute_path target_file"
_READ_KEYS = _spellings(
    path=f"{_PATH_SPELLINGS} paths files file_paths",
    offset="start start_line line_start from_line line_offset",
    limit="max_lines num_lines n_lines line_count head",
    end_line="end line_end to_line",
    view_range="line_range",
)
_WRITE_KEYS = _spellings(
    path=_PATH_SPELLINGS, content="contents file_text file_content new_content text"
)
_REPLACEMENT_KEYS = _spellings(
    path=f"{_PATH_SPELLINGS} in_file",
    oldText="old_string old_str old_content old search find",
    newText="new_string new_str new_content new replace replacement",
    replace_all="allow_multiple all global",
    expected_replacements="",
    after_line="",
)
_EDIT_KEYS = _REPLACEMENT_KEYS | _spellings(edits="edit replacements changes", diff="")
_BASH_KEYS = _spellings(
    command="cmd script",
    commands="",
    args="",
    timeout="",
    timeout_seconds="timeout_s timeout_sec timeout_secs",
    timeout_ms="timeout_millis",
    workdir="cwd dir dir_path directory working_dir working_directory",
    env="environment",
    background="run_in_background is_background async",
)
_PATCH_KEYS = _spellings(patch="input patch_text diff content", workdir="cwd")
_WRAPPER_KEYS = ("arguments", "parameters", "input", "args", "action")
_IGNORED_KEYS = _spellings(
    description="""explanation goal instruction justification reason task_progress
        requires_approval security_risk sandbox_permissions prefix_rule login yield_time_ms
        max_output_tokens max_output_length"""
)
"""Keys that hold remarks for people, requests for approval, or hints that change nothing here."""
_SEARCH_AND_REPLACE = re.compile(
    r"^[-<]{3,} SEARCH>?\n(.*?)^={3,}\n(.*?)^[+>]{3,} REPLACE>?$", re.MULTILINE | re.DOTALL
)
_PATCHED_FILE = re.compile(r"^\*\*\* (?:\w+ File|Move to): (.+)", re.MULTILINE)
_DURATION = re.compile(r"\s*(-?\d+(?:\.\d+)?)\s*(?:(ms|milli|s|m|h)[a-z]*)?\s*", re.IGNORECASE)
_SECONDS_PER_UNIT = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}


def translate_call(call: ToolCall) -> ToolCall:
    """Return the call as it runs. What cannot be translated is left for the tool to refuse."""
    # Some models add a namespace, as in `functions.bash`, or a token of their chat template.
    name = re.split("[.:]", call.name.partition("<|")[0])[-1]
    tool, arguments = _TOOL_NAMES.get(_normalised(name)), call.arguments
    if tool is None:
        return call
    if arguments is not None:
        with suppress(Problem):
            tool, arguments = _translate_by_tool_name(name, _unwrap(arguments))
            arguments = translate_arguments(tool, arguments)
    return call.model_copy(update={"name": tool, "arguments": arguments})


def translate_arguments(tool: str, arguments: JsonObject) -> JsonObject:
    """Return the arguments under the tool's own names, or raise a `Problem` if they are ambiguous.

    Unknown keys are kept. Translating twice gives the same result as translating once.
    """
    translators: dict[str, Callable[[JsonObject], JsonObject]] = {
        "read": _translate_read,
        "write": lambda given: _rename_keys(given, _WRITE_KEYS),
        "edit": _translate_edit,
        "bash": _translate_bash,
    }
    return translators[tool](arguments)


def patched_files(text: str) -> list[str]:
    """Return the files named by any `apply_patch` patch in the text."""
    return _PATCHED_FILE.findall(text)


def _unwrap(arguments: JsonObject) -> JsonObject:
    """Return the inner object of arguments such as `{"input": {...}}`, or else the arguments."""
    if len(arguments) == 1:
        [(key, value)] = arguments.items()
        if key in _WRAPPER_KEYS and isinstance(inner := _decode_json(value), dict):
            return inner
    return arguments


def _translate_by_tool_name(written: str, given: JsonObject) -> tuple[str, JsonObject]:
    """Return the tool to run and its arguments, where those depend on the name that was called."""
    name = _normalised(written)
    tool = _TOOL_NAMES[name]
    if tool == "bash" and written != "bash" and name != "executecommand":
        # Other agents' shell tools take milliseconds, except for Cline's `execute_command`.
        with suppress(Problem):
            given = given | {"timeout": _seconds(given.get("timeout"), milliseconds_from=1000)}
    rest = {key: value for key, value in given.items() if key != "command"}
    if (tool, given.get("command")) in (("read", "view"), ("write", "create")):
        return tool, rest
    if tool != "edit":
        return tool, given
    if "patch" in name or any(_is_patch(given.get(key)) for key in ("input", "patch", "diff")):
        return "bash", _patch_command(given)
    if name == "multiedit":
        return tool, given | {"in_order": True}
    if name == "editor" and "command" not in given:  # Cline's, which inserts above the line
        if given.get("insert_line") is None:
            return tool, {"oldText": ""} | _rename_keys(given, _EDIT_KEYS)
        return tool, _insertion(given, shift=-1)
    match given.get("command"):  # Anthropic's text editor
        case "view":
            return "read", rest
        case "create":
            return "write", rest
        case "str_replace":
            return tool, rest | {"new_str": ""} if _is_deletion(rest) else rest
        case "insert":
            return tool, _insertion(rest)
    return tool, given


def _is_deletion(given: JsonObject) -> bool:
    """Return whether a `str_replace` gives only the old text, which that tool then deletes."""
    return {key for key, value in given.items() if value is not None} == {"path", "old_str"}


def _insertion(given: JsonObject, shift: int = 0) -> JsonObject:
    """Translate a call that inserts text. `shift` is added to its line number."""
    given = _rename_keys(given, _EDIT_KEYS | _spellings(newText="insert_text"))
    line = _integer("insert_line", given.pop("insert_line", None))
    return {"oldText": "", **given, "after_line": line + shift}


def _is_patch(value: JsonValue) -> bool:
    return isinstance(value, str) and value.lstrip().startswith("*** Begin Patch")


def _patch_command(given: JsonObject) -> JsonObject:
    """Translate a patch into the arguments of a `bash` call that runs `apply_patch`."""
    rest = _rename_keys(given, _PATCH_KEYS)
    patch = rest.pop("patch", None)
    if patch is None and _is_patch(rest.get("command")):
        patch = rest.pop("command")
    if patch is None:  # the given command runs as it is, or `apply_patch` explains its format
        return {"command": "apply_patch", **rest}
    delimiter = "PATCH"
    while delimiter in str(patch):
        delimiter += "_"
    return rest | {"command": f"apply_patch <<'{delimiter}'\n{str(patch).rstrip()}\n{delimiter}"}


def _translate_read(given: JsonObject) -> JsonObject:
    call = _rename_keys(given, _READ_KEYS)
    if isinstance(paths := call.get("path"), list):
        if len(paths) != 1:
            raise Problem("read takes one file. Make a call for each.")
        file = paths[0] if isinstance(paths[0], dict) else {"path": paths[0]}
        del call["path"]
        call = _rename_keys(call | file, _READ_KEYS)
    match _decode_json(call.pop("view_range", None)):
        case [first, last]:
            call = _rename_keys(call | {"start_line": first, "line_end": last}, _READ_KEYS)
        case None | [] | "":
            pass
        case _:
            raise Problem("view_range must be a first and a last line.")
    numbers = {
        name: _integer(name, value)
        for name in ("offset", "limit", "end_line")
        if (value := call.pop(name, "")) != ""
    }
    if numbers.get("offset") == 0:
        numbers["offset"] = 1
    if numbers.get("limit") in (0, -1):  # no limit
        del numbers["limit"]
    if (end := numbers.pop("end_line", -1)) not in (0, -1):
        limit = end - numbers.get("offset", 1) + 1
        if limit < 1 or numbers.setdefault("limit", limit) != limit:
            raise Problem("The last line does not fit the first line or the limit.")
    return {**call, **numbers}


def _translate_edit(given: JsonObject) -> JsonObject:
    call = _rename_keys(given, _EDIT_KEYS)
    listed = _decode_json(call.pop("edits", []))
    if isinstance(listed, str) and listed.strip():
        raise Problem("edits is a string that is not valid JSON. Send a list of objects.")
    edits = [*map(_decode_json, listed)] if isinstance(listed, list) else [listed] if listed else []
    if diff := call.pop("diff", None):
        edits += _search_and_replace_edits(str(diff))
    top_level_edit = _pop_keys(call, "oldText", "newText", "after_line")
    shared_options = _pop_keys(call, "replace_all", "expected_replacements")

    replacements: list[JsonValue] = []
    for edit in edits:
        if not isinstance(edit, dict):
            raise Problem("Each of edits must be an object with oldText and newText.")
        edit = _rename_keys(edit, _REPLACEMENT_KEYS)
        if isinstance(path := edit.pop("path", None), str) and _is_other_file(path, call):
            raise Problem("The edits name more than one file. Make a call for each.")
        replacements.append(shared_options | edit)
    if any(top_level_edit.values()) and shared_options | top_level_edit not in replacements:
        replacements.append(shared_options | top_level_edit)
    if not replacements and "command" in call:
        raise Problem(f"This tool has no command {call['command']}.")
    return call | {"edits": replacements}


def _is_other_file(path: str, call: JsonObject) -> bool:
    """Return whether an edit's path differs from the call's. A call with no path gets this one."""
    return bool(path) and call.setdefault("path", path) != path


def _search_and_replace_edits(diff: str) -> list[JsonValue]:
    """Return the edits in Cline's SEARCH and REPLACE blocks."""
    if _SEARCH_AND_REPLACE.sub("", diff).strip("`\n "):
        raise Problem("diff is not made of whole SEARCH and REPLACE blocks.")
    return [{"oldText": old, "newText": new} for old, new in _SEARCH_AND_REPLACE.findall(diff)]


def _translate_bash(given: JsonObject) -> JsonObject:
    call = _rename_keys(given, _BASH_KEYS)
    timeouts = {
        _seconds(call.pop("timeout", None), milliseconds_from=MAX_TIMEOUT + 1),
        _seconds(call.pop("timeout_seconds", None)),
        _seconds(call.pop("timeout_ms", None), unit="ms"),
    } - {None}
    if len(timeouts) > 1:
        raise Problem("The call has two different time-outs. Give one, in seconds.")
    if not (script := _pop_script(call)):
        raise Problem("command is missing.")
    call["command"] = _apply_shell_options(script, call)
    if timeouts:
        call["timeout"] = timeouts.pop()
    return call


def _seconds(value: JsonValue, unit: str = "s", milliseconds_from: int = 0) -> float | None:
    """Return a time-out within the allowed range, or None for the default.

    With `milliseconds_from`, a round number of at least that size is read as milliseconds.
    """
    if value in (None, ""):
        return None
    if not (duration := _DURATION.fullmatch(str(value))):
        raise Problem("timeout must be a number of seconds.")
    number = float(duration[1])
    if 0 < milliseconds_from <= number and number % 500 == 0:
        unit = "ms"
    seconds = min(max(number * _SECONDS_PER_UNIT[(duration[2] or unit).lower()], 0.1), MAX_TIMEOUT)
    return None if number <= 0 else int(seconds) if seconds % 1 == 0 else round(seconds, 3)


def _pop_script(call: JsonObject) -> str:
    """Remove `command`, `args` and `commands` from a call, and return them as one script."""
    command, commands = call.pop("command", None), _decode_json(call.pop("commands", None))
    if args := _decode_json(call.pop("args", None)):
        if not isinstance(args, list):
            raise Problem("args must be a list. Or put the whole line in command.")
        command = [command, *args] if command else args
    if not commands:
        return _command_line(command)
    if command:
        raise Problem("Give command or commands, not both.")
    scripts = []
    for each in commands if isinstance(commands, list) else [commands]:
        inner = _translate_bash(each if isinstance(each, dict) else {"command": each})
        if len(inner) > 1:
            raise Problem("Each of commands must be a string.")
        scripts.append(str(inner["command"]))
    if len(scripts) == 1:
        return scripts[0]
    return "".join(f"({script}\n) || failed=$?; " for script in scripts) + "exit ${failed:-0}"


def _command_line(command: JsonValue) -> str:
    """Return a command, or a program with its arguments, as a line for bash."""
    words = _decode_json(command)
    if not isinstance(words, list) or not all(isinstance(word, str | int) for word in words):
        if not isinstance(command, str | None):
            raise Problem("command must be a string.")
        return command or ""
    match argv := [str(word) for word in words]:
        case [script] | ["bash" | "/bin/bash" | "/usr/bin/bash", "-c" | "-lc", script]:
            return script
        case [program, *_] if " " in program or {"|", "&&", "||", ">"}.intersection(argv):
            raise Problem("That list is not one program with its arguments. Send one string.")
    return shlex.join(argv)


def _apply_shell_options(script: str, call: JsonObject) -> str:
    """Remove `background`, `env` and `workdir` from a call, and build them into its script."""
    if str(call.pop("background", "")).lower() in ("true", "1"):
        script = (
            "log=$(mktemp /tmp/background-XXXX.log); "
            f'{{ {script}\n}} > "$log" 2>&1 & echo "It runs as process $!. Its output goes to $log"'
        )
    if isinstance(variables := _decode_json(call.get("env")), dict):
        del call["env"]
        settings = [f"{name}={value}" for name, value in variables.items() if value is not None]
        script = f"export {shlex.join(settings)} || exit; {script}" if settings else script
    folder = str(call.pop("workdir", ""))
    if folder.rstrip("/") in (".", "/workspace") or not folder:
        return script
    home = "~/" if f"{folder}/".startswith("~/") else ""
    return f"cd {home}{shlex.quote(folder[len(home) :] or '.')} || exit; {script}"


def _rename_keys(given: JsonObject, names: Mapping[str, str]) -> JsonObject:
    """Rename the known keys, and drop those that are null or that never have an effect."""
    result: JsonObject = {}
    sources: dict[str, str] = {}
    for key, value in given.items():
        if value is None or _normalised(key) in _IGNORED_KEYS:
            continue
        name = names.get(_normalised(key), key)
        if result.get(name, "") == "":
            result[name], sources[name] = value, key
        elif value not in ("", result[name]):
            raise Problem(f"{sources[name]} and {key} mean the same, but differ. Give one of them.")
    return result


def _pop_keys(call: JsonObject, *keys: str) -> JsonObject:
    return {key: call.pop(key) for key in keys if key in call}


def _decode_json(value: JsonValue) -> JsonValue:
    """Return the list or the object that a string holds as JSON, or else the value itself."""
    decoded = value
    with suppress(ValueError, RecursionError):
        while isinstance(decoded, str):
            decoded = json.loads(decoded, strict=False)  # which allows raw line ends in strings
        if isinstance(decoded, list | dict) and is_storable(decoded):
            json.dumps(decoded, ensure_ascii=False).encode()  # refuses half a surrogate pair
            return decoded
    return value


def _integer(name: str, value: JsonValue) -> int:
    if not re.fullmatch(r"\s*-?\d{1,18}(\.0*)?\s*", str(value)):
        raise Problem(f"{name} must be a whole number.")
    return int(str(value).partition(".")[0])
