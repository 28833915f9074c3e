"""An MCP server on stdio that misbehaves on request. It runs in sandboxes, so it needs no SDK."""

import itertools
import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

calls = itertools.count(1)


def fetch():
    try:
        return urllib.request.urlopen("http://unlisted.invalid/").read().decode()
    except OSError as error:
        return str(error)


TOOLS = {
    "count": lambda: f"count {next(calls)}",
    "look": lambda: json.dumps([sorted(each.name for each in Path().iterdir()), dict(os.environ)]),
    "fetch": fetch,
    "hang": lambda: time.sleep(3600),
    "flood": lambda: "x" * 100_000_000,
    "crash": lambda: sys.exit(f"Lost the database, with {os.environ.get('SERVER_KEY')}"),
    "orphan": lambda: (subprocess.Popen(["sleep", "600"]), sys.exit("Left a child behind")),
    "emoji": lambda: "cut \ud83d",
    "garble": lambda: print('{"jsonrpc": "2.0", "result": '),
    "write": lambda text: f"wrote {Path('written').write_text(text)}",
}


def definition(name):
    read_only = {"readOnlyHint": name != "write"}
    return {"name": name, "inputSchema": {"type": "object"}, "annotations": read_only}


def result_of(method, parameters):
    if method == "initialize":
        about = {"name": "odd", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [*map(definition, TOOLS), {"name": "broken", "inputSchema": 7}]}
    if method == "tools/call":
        text = TOOLS[parameters["name"]](**parameters.get("arguments", {}))
        return {"content": [{"type": "text", "text": text}]}
    raise LookupError(method)


if __name__ == "__main__":
    print("A greeting that does not belong on stdout")
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            try:
                reply = {"result": result_of(request["method"], request.get("params"))}
            except (LookupError, TypeError) as error:
                reply = {"error": {"code": -32601, "message": str(error)}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}))
