"""Searches MCP tools, checks their arguments, and turns their results into text and files."""

import json
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass
from mimetypes import guess_extension

from mcp_types import CallToolResult, Tool

from bot.problem import Problem
from bot.secrets import Secrets


@dataclass(frozen=True)
class ToolOutput:
    """What a call has brought, with no secret in it."""

    text: str
    files: tuple[tuple[str, bytes], ...] = ()
    """The suffix and the content of each image or other file."""
    is_error: bool = False


def relevance(server: str, tool: Tool, words: Sequence[str]) -> int:
    """Score a tool for a search. A word in its name counts more than one in its description."""
    name, about = f"{server} {tool.name}".lower(), (tool.description or "").lower()
    return sum(3 * (word in name) + (word in about) for word in map(str.lower, words))


def checked_arguments(tool: Tool, text: str) -> str:
    """Return the arguments as indented JSON, or raise a `Problem` with the whole schema.

    The server checks all else.
    """
    try:
        arguments = json.loads(text)
        shown = json.dumps(arguments, indent=2, allow_nan=False, ensure_ascii=False)
        shown.encode()  # a lone surrogate could not be sent
    except (ValueError, RecursionError) as invalid:
        raise Problem(f"The arguments are not JSON ({invalid}). {schema_of(tool)}") from None
    if not isinstance(arguments, dict):
        raise Problem(f"The arguments must be a JSON object. {schema_of(tool)}")
    if missing := [key for key in _required(tool) if key not in arguments]:
        raise Problem(f"The arguments lack {', '.join(missing)}. {schema_of(tool)}")
    return shown


def _required(tool: Tool) -> list[str]:
    """Return the arguments that must be given. Some servers also list those with a default."""
    properties = tool.input_schema.get("properties") or {}
    with_default = [k for k, v in properties.items() if isinstance(v, dict) and "default" in v]
    return [key for key in tool.input_schema.get("required") or () if key not in with_default]


def schema_of(tool: Tool) -> str:
    return f"The schema: {json.dumps(tool.input_schema)}"


def output_of(result: CallToolResult, secrets: Secrets) -> ToolOutput:
    """Return a result's text and files. Structured content counts only if there is no text."""
    texts, files, left_out = [], [], []
    for block in result.content:
        part = (block.resource if block.type == "resource" else block).model_dump()
        if (encoded := part.get("data") or part.get("blob")) is None:
            texts.append(str(part.get("text", part.get("uri", ""))))
        elif (content := _decoded(encoded)) is None:
            left_out.append("[A damaged file is left out.]")
        elif any(value.encode() in content for value in secrets.values):
            left_out.append("[A file that holds one of the operator's secrets is left out.]")
        else:
            files.append((guess_extension(part["mime_type"] or "") or ".bin", content))
    if not texts and result.structured_content is not None:
        texts.append(json.dumps(result.structured_content))
    return ToolOutput(secrets.mask("\n".join(texts + left_out)), tuple(files), result.is_error)


def _decoded(encoded: str) -> bytes | None:
    try:
        return b64decode(encoded)
    except ValueError:
        return None
