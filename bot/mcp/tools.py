"""Searches MCP tools, checks their arguments, and turns their results into text and files."""

import json
from collections.abc import Sequence
from mimetypes import guess_extension

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from mcp_types import CallToolResult, Tool
from referencing import Registry
from referencing.exceptions import Unresolvable

from bot.problem import Problem


def relevance(server: str, tool: Tool, words: Sequence[str]) -> int:
    """Score a tool for a search. A word in its name counts more than one in its description."""
    name, about = f"{server} {tool.name}".lower(), (tool.description or "").lower()
    return sum(3 * (word in name) + (word in about) for word in map(str.lower, words))


def checked_arguments(tool: Tool, text: str) -> str:
    """Return the arguments as indented ASCII JSON, or raise a `Problem` with the whole schema."""
    schema = tool.input_schema
    # With an empty registry, a reference in a server's schema is never fetched.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    try:
        arguments = json.loads(text)
        if (error := next(validator.iter_errors(arguments), None)) is None:
            return json.dumps(arguments, indent=2, allow_nan=False)
        mistake = f"{error.json_path}: {error.message}"
    except ValueError as invalid:
        mistake = f"they are not JSON ({invalid})"
    except (Unresolvable, RecursionError):
        mistake = "the tool's schema cannot be applied to them"
    raise Problem(f"The arguments are wrong: {mistake}. The schema: {json.dumps(schema)}")


def text_and_files(result: CallToolResult) -> tuple[str, list[tuple[str, str]]]:
    """Return a result's text, and the suffix and the base64 data of each of its files."""
    texts, files = [], []
    for block in result.content:
        part = (block.resource if block.type == "resource" else block).model_dump()
        if data := part.get("data") or part.get("blob"):
            files.append((guess_extension(part["mime_type"] or "") or ".bin", data))
        else:
            texts.append(str(part.get("text", part.get("uri", ""))))
    if not texts and result.structured_content is not None:
        texts.append(json.dumps(result.structured_content))
    return "\n".join(texts), files
