"""Translates the tool calls that models learnt from other agents into calls of the four tools.

The conversation keeps each call as the model wrote it. A translation is used to run and to show it.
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


def _spellings(**others: str) -> dict[str, str]:
    """Map each name, and the other words for it, to that name."""
    return {_key(word): name for name, words in others.items() for word in (name, *words.split())}


def _key(word: str) -> str:
    return re.sub(r"[\s_-]", "", word).lower()


_TOOLS = _spellings(
    read="read_file read_files read_text_file view view_file view_image open_file",
    write="write_file write_to_file create create_file",
    edit="""edit_file multi_edit replace replace_in_file search_replace str_replace editor
        str_replace_editor str_replace_based_edit_tool text_editor file_editor str_replace_file
        replace_string_in_file multi_replace_string_in_file apply_patch patch""",
    bash="""sh shell shell_command local_shell exec exec_command execute_bash execute_command
        run_command run_commands run_shell_command run_terminal_cmd run_in_terminal terminal""",
)
_PATH = "file_path file file_name absolute_path target_file"
_READ = _spellings(
    path=f"{_PATH} paths files file_paths",
    offset="start start_line line_start from_line line_offset",
    limit="max_lines num_lines n_lines line_count head",
    end_line="end line_end to_line",
    view_range="line_range",
)
_WRITE = _spellings(path=_PATH, content="contents file_text file_content new_content text")
_REPLACEMENT = _spellings(
    path=f"{_PATH} in_file",
    oldText="old_string old_str old_content old search find",
    newText="new_string new_str new_content new replace replacement",
    replace_all="allow_multiple all global",
    expected_replacements="",
    after_line="",
)
_EDIT = _REPLACEMENT | _spellings(edits="edit replacements changes", diff="")
_BASH = _spellings(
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
_PATCH = _spellings(patch="input patch_text diff content", workdir="cwd")
_WRAPPERS = ("arguments", "parameters", "input", "args", "action")
_WITHOUT_EFFECT = _spellings(
    description="""explanation goal instruction justification reason task_progress
        requires_approval security_risk sandbox_permissions prefix_rule login yield_time_ms
        max_output_tokens max_output_length"""
)
"""Remarks for people, requests for approval, and hints that change nothing here."""
_SEARCH_AND_REPLACE = re.compile(
    r"^[-<]{3,} SEARCH>?\n(.*?)^={3,}\n(.*?)^[+>]{3,} REPLACE>?$", re.MULTILINE | re.DOTALL
)
_PATCHED_FILE = re.compile(r"^\*\*\* (?:\w+ File|Move to): (.+)", re.MULTILINE)
_DURATION = re.compile(r"\s*(-?\d+(?:\.\d+)?)\s*(?:(ms|milli|s|m|h)[a-z]*)?\s*", re.IGNORECASE)
_UNITS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}


def translated(call: ToolCall) -> ToolCall:
    """Return a call as it runs. What cannot be translated is left for the tool to refuse."""
    # Some models add a namespace, as in `functions.bash`, or a token of their chat template.
    name = re.split("[.:]", call.name.partition("<|")[0])[-1]
    tool, arguments = _TOOLS.get(_key(name)), call.arguments
    if tool is None:
        return call
    if arguments is not None:
        with suppress(Problem):
            tool, arguments = _by_name(name, _unwrapped(arguments))
            arguments = translated_arguments(tool, arguments)
    return call.model_copy(update={"name": tool, "arguments": arguments})


def translated_arguments(tool: str, arguments: JsonObject) -> JsonObject:
    """Return the arguments under the tool's own names, or raise a `Problem` if they are ambiguous.

    Unknown keys stay. Translating twice is the same as translating once.
    """
    translators: dict[str, Callable[[JsonObject], JsonObject]] = {
        "read": _read,
        "write": lambda given: _renamed(given, _WRITE),
        "edit": _edit,
        "bash": _bash,
    }
    return translators[tool](arguments)


def patched_files(text: str) -> list[str]:
    """Return the files that a patch for `apply_patch` in the text names."""
    return _PATCHED_FILE.findall(text)


def _unwrapped(arguments: JsonObject) -> JsonObject:
    if len(arguments) == 1:
        [(key, value)] = arguments.items()
        if key in _WRAPPERS and isinstance(inner := _decoded(value), dict):
            return inner
    return arguments


def _by_name(written: str, given: JsonObject) -> tuple[str, JsonObject]:
    """Translate what depends on the name by which a tool was called."""
    name = _key(written)
    tool = _TOOLS[name]
    if tool == "bash" and written != "bash" and name != "executecommand":  # Cline's takes seconds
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
    if name == "editor" and "command" not in given:  # Cline's, which counts from the line below
        if given.get("insert_line") is None:
            return tool, {"oldText": ""} | _renamed(given, _EDIT)
        return tool, _insertion(given, shift=-1)
    match given.get("command"):  # Anthropic's text editor
        case "view":
            return "read", rest
        case "create":
            return "write", rest
        case "str_replace":
            return tool, rest | {"new_str": ""} if _deletes(rest) else rest
        case "insert":
            return tool, _insertion(rest)
    return tool, given


def _deletes(given: JsonObject) -> bool:
    """Whether a `str_replace` has nothing but the old text, which that tool then deletes."""
    return {key for key, value in given.items() if value is not None} == {"path", "old_str"}


def _insertion(given: JsonObject, shift: int = 0) -> JsonObject:
    given = _renamed(given, _EDIT | _spellings(newText="insert_text"))
    line = _integer("insert_line", given.pop("insert_line", None))
    return {"oldText": "", **given, "after_line": line + shift}


def _is_patch(value: JsonValue) -> bool:
    return isinstance(value, str) and value.lstrip().startswith("*** Begin Patch")


def _patch_command(given: JsonObject) -> JsonObject:
    rest = _renamed(given, _PATCH)
    patch = rest.pop("patch", None)
    if patch is None and _is_patch(rest.get("command")):
        patch = rest.pop("command")
    if patch is None:  # the command then runs as it is, or explains the format
        return {"command": "apply_patch", **rest}
    end = "PATCH"
    while end in str(patch):
        end += "_"
    return rest | {"command": f"apply_patch <<'{end}'\n{str(patch).rstrip()}\n{end}"}


def _renamed(given: JsonObject, names: Mapping[str, str]) -> JsonObject:
    """Rename the known keys, and drop those that are null or that never have an effect."""
    result: JsonObject = {}
    sources: dict[str, str] = {}
    for key, value in given.items():
        if value is None or _key(key) in _WITHOUT_EFFECT:
            continue
        name = names.get(_key(key), key)
        if result.get(name, "") == "":
            result[name], sources[name] = value, key
        elif value not in ("", result[name]):
            raise Problem(f"{sources[name]} and {key} mean the same, but differ. Give one of them.")
    return result


def _decoded(value: JsonValue) -> JsonValue:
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


def _read(given: JsonObject) -> JsonObject:
    call = _renamed(given, _READ)
    if isinstance(paths := call.get("path"), list):
        if len(paths) != 1:
            raise Problem("read takes one file. Make a call for each.")
        file = paths[0] if isinstance(paths[0], dict) else {"path": paths[0]}
        del call["path"]
        call = _renamed(call | file, _READ)
    match _decoded(call.pop("view_range", None)):
        case [first, last]:
            call = _renamed(call | {"start_line": first, "line_end": last}, _READ)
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


def _edit(given: JsonObject) -> JsonObject:
    call = _renamed(given, _EDIT)
    listed = _decoded(call.pop("edits", []))
    if isinstance(listed, str) and listed.strip():
        raise Problem("edits is a string that is not valid JSON. Send a list of objects.")
    edits = [*map(_decoded, listed)] if isinstance(listed, list) else [listed] if listed else []
    if diff := call.pop("diff", None):
        edits += _blocks(str(diff))
    at_top = _taken(call, "oldText", "newText", "after_line")
    for_all = _taken(call, "replace_all", "expected_replacements")

    replacements: list[JsonValue] = []
    for edit in edits:
        if not isinstance(edit, dict):
            raise Problem("Each of edits must be an object with oldText and newText.")
        edit = _renamed(edit, _REPLACEMENT)
        if isinstance(path := edit.pop("path", None), str) and _is_other_file(path, call):
            raise Problem("The edits name more than one file. Make a call for each.")
        replacements.append(for_all | edit)
    if any(at_top.values()) and for_all | at_top not in replacements:
        replacements.append(for_all | at_top)
    if not replacements and "command" in call:
        raise Problem(f"This tool has no command {call['command']}.")
    return call | {"edits": replacements}


def _taken(call: JsonObject, *keys: str) -> JsonObject:
    return {key: call.pop(key) for key in keys if key in call}


def _is_other_file(path: str, call: JsonObject) -> bool:
    """Whether an edit names a file that is not the call's. A call with none takes the edit's."""
    return bool(path) and call.setdefault("path", path) != path


def _blocks(diff: str) -> list[JsonValue]:
    """Return the edits in Cline's SEARCH and REPLACE blocks."""
    if _SEARCH_AND_REPLACE.sub("", diff).strip("`\n "):
        raise Problem("diff is not made of whole SEARCH and REPLACE blocks.")
    return [{"oldText": old, "newText": new} for old, new in _SEARCH_AND_REPLACE.findall(diff)]


def _bash(given: JsonObject) -> JsonObject:
    call = _renamed(given, _BASH)
    timeouts = {
        _seconds(call.pop("timeout", None), milliseconds_from=MAX_TIMEOUT + 1),
        _seconds(call.pop("timeout_seconds", None)),
        _seconds(call.pop("timeout_ms", None), unit="ms"),
    } - {None}
    if len(timeouts) > 1:
        raise Problem("The call has two different time-outs. Give one, in seconds.")
    if not (script := _script(call)):
        raise Problem("command is missing.")
    call["command"] = _in_context(script, call)
    if timeouts:
        call["timeout"] = timeouts.pop()
    return call


def _seconds(value: JsonValue, unit: str = "s", milliseconds_from: int = 0) -> float | None:
    """Return a time-out within the allowed range, or None for the default.

    With `milliseconds_from`, a round number of at least that size is taken for milliseconds.
    """
    if value in (None, ""):
        return None
    if not (duration := _DURATION.fullmatch(str(value))):
        raise Problem("timeout must be a number of seconds.")
    number = float(duration[1])
    if 0 < milliseconds_from <= number and number % 500 == 0:
        unit = "ms"
    seconds = min(max(number * _UNITS[(duration[2] or unit).lower()], 0.1), MAX_TIMEOUT)
    return None if number <= 0 else int(seconds) if seconds % 1 == 0 else round(seconds, 3)


def _script(call: JsonObject) -> str:
    """Take a command, with any `args`, or a list of `commands` out of a call."""
    command, commands = call.pop("command", None), _decoded(call.pop("commands", None))
    if args := _decoded(call.pop("args", None)):
        if not isinstance(args, list):
            raise Problem("args must be a list. Or put the whole line in command.")
        command = [command, *args] if command else args
    if not commands:
        return _command_line(command)
    if command:
        raise Problem("Give command or commands, not both.")
    scripts = []
    for each in commands if isinstance(commands, list) else [commands]:
        inner = _bash(each if isinstance(each, dict) else {"command": each})
        if len(inner) > 1:
            raise Problem("Each of commands must be a string.")
        scripts.append(str(inner["command"]))
    if len(scripts) == 1:
        return scripts[0]
    return "".join(f"({script}\n) || failed=$?; " for script in scripts) + "exit ${failed:-0}"


def _command_line(command: JsonValue) -> str:
    """Return a command, or a program with its arguments, as a line for bash."""
    words = _decoded(command)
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


def _in_context(script: str, call: JsonObject) -> str:
    """Take the folder, the variables and `background` out of a call, and put them in its script."""
    if str(call.pop("background", "")).lower() in ("true", "1"):
        script = (
            "log=$(mktemp /tmp/background-XXXX.log); "
            f'{{ {script}\n}} > "$log" 2>&1 & echo "It runs as process $!. Its output goes to $log"'
        )
    if isinstance(variables := _decoded(call.get("env")), dict):
        del call["env"]
        settings = [f"{name}={value}" for name, value in variables.items() if value is not None]
        script = f"export {shlex.join(settings)} || exit; {script}" if settings else script
    folder = str(call.pop("workdir", ""))
    if folder.rstrip("/") in (".", "/workspace") or not folder:
        return script
    home = "~/" if f"{folder}/".startswith("~/") else ""
    return f"cd {home}{shlex.quote(folder[len(home) :] or '.')} || exit; {script}"
