"""`forkbot mcp`: searches and calls the tools of the operator's MCP servers, through the bot."""

import argparse
import binascii
import json
import os
import sys

from .host_calls import call_or_fail

_FILES = "/tmp/mcp"


def add_commands(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    search = commands.add_parser("search", help="print the matching tools as lines of JSON")
    search.add_argument("words", nargs="+", metavar="WORD")
    search.set_defaults(run=_search)
    call = commands.add_parser("call", help=f"call a tool; images are saved in {_FILES}")
    call.add_argument("server", metavar="SERVER")
    call.add_argument("tool", metavar="TOOL")
    call.add_argument(
        "json", nargs="?", default="{}", metavar="JSON", help="the arguments, or - for stdin"
    )
    call.set_defaults(run=_call)


def _search(arguments: argparse.Namespace) -> str:
    return _ask({"type": "mcp_search", "words": " ".join(arguments.words).split()})


def _call(arguments: argparse.Namespace) -> str:
    data = sys.stdin.buffer.read() if arguments.json == "-" else os.fsencode(arguments.json)
    request = {"type": "mcp_call", "server": arguments.server, "tool": arguments.tool}
    return _ask(request, data)


def _ask(request: dict[str, object], data: bytes = b"") -> str:
    """Return the reply's text. Its files are named on stderr, so that the text can be piped."""
    reply = json.loads(call_or_fail(request, data))
    for suffix, encoded in reply["files"]:
        content = binascii.a2b_base64(encoded)
        path = f"{_FILES}/{binascii.crc32(content):08x}{suffix}"
        os.makedirs(_FILES, exist_ok=True)
        with open(path, "wb") as file:
            file.write(content)
        print(f"Saved {path}", file=sys.stderr)
    if reply["failed"]:
        raise OSError(reply["text"])
    return str(reply["text"])
