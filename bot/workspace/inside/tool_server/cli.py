"""The `forkbot` command, with which the model asks the bot for what only the bot can do.

Git calls it too, under subcommands that the help does not list: as the server of the clone's
`origin`, and from the LFS filter.
"""

import argparse
import os
import re
import stat
import subprocess
import sys
from contextlib import suppress

from ..fs import open_nonblocking, printable
from ..protocol import MIRROR, WORKSPACE
from . import forge, mcp
from .host_calls import FAILED, MAX_SENT_FILE, NOT_LISTENING, call_host, call_or_fail

_ABOUT = "Ask the bot, which is outside this sandbox, for what only it can do."
_EXAMPLES = """\
examples:
  forkbot send /tmp/screenshot.png
  forkbot propose-pr "Fix the expiry check" "It compared local time with UTC."
  forkbot propose-setup --setup "npm ci" --check "npm test" --host packages.example.com
  forkbot propose-comment --issue 7 "It is fixed on main."
  forkbot fetch 12 && git diff origin/main...origin/pr/12

Run it in the foreground: the bot stops listening when the tool call ends.
`git fetch` and `git pull` work in /workspace. `git push` does not."""
_SEND = "post a file or a picture in the thread (1 byte to 8 MB)"
_PROPOSE = "ask for a pull request with your work, committed or not; a person confirms it"
_REMEMBER = "propose one short fact for the later threads of this repository; a maintainer confirms"
_SUGGEST_SETUP = "print the commands that the manifests suggest, and those that are set now"
_PROPOSE_SETUP = "propose commands for later threads; the bot tries them, and a maintainer decides"
_SETUP_COMMANDS = {
    "setup": "installs the dependencies, once",
    "start": "brings up services in each sandbox",
    "check": "runs the tests",
}
_PROPOSE_THREAD = "propose a linked thread that changes a repository in /repos; a person opens it"
_FETCH = "update origin/* from the remote; with NUMBER, get that pull request as origin/pr/NUMBER"
_NO_PUSH = (
    "forkbot: You cannot push from here. Run `forkbot propose-pr TITLE DESCRIPTION`, "
    "and the bot pushes your work once a person confirms."
)


def main() -> None:
    try:
        match sys.argv[1:]:
            case ["git-upload-pack", repository]:
                _upload_pack(repository)
            case ["git-receive-pack", _]:
                sys.exit(_NO_PUSH)
            case ["git-lfs-fetch"]:
                print(call_host({"type": "fetch_lfs"}, sys.stdin.buffer.read())[1])
            case words:
                arguments = _parser().parse_args(words or ["--help"])
                print(arguments.run(arguments))
    except OSError as error:
        sys.exit(f"forkbot: {error}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "forkbot",
        description=_ABOUT,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    send = commands.add_parser("send", help=_SEND, description=_SEND)
    send.add_argument("file", metavar="FILE")
    send.set_defaults(run=_send)

    propose = commands.add_parser("propose-pr", help=_PROPOSE, description=_PROPOSE)
    propose.add_argument("words", nargs="*", metavar="TITLE [DESCRIPTION]")
    propose.add_argument("--title", help="one line")
    propose.add_argument("--body", metavar="DESCRIPTION", help="what changed and why, in Markdown")
    propose.set_defaults(run=_propose)

    remember = commands.add_parser("remember", help=_REMEMBER, description=_REMEMBER)
    remember.add_argument("words", nargs="+", metavar="TEXT")
    remember.set_defaults(run=_remember)

    suggest = commands.add_parser("suggest-setup", help=_SUGGEST_SETUP, description=_SUGGEST_SETUP)
    suggest.set_defaults(run=lambda _: call_or_fail({"type": "suggest_setup"}))

    setup = commands.add_parser("propose-setup", help=_PROPOSE_SETUP, description=_PROPOSE_SETUP)
    for key, purpose in _SETUP_COMMANDS.items():
        setup.add_argument(f"--{key}", default="", metavar="COMMAND", help=purpose)
    setup.add_argument(
        "--host", action="extend", nargs="+", default=[], help="a public host that they reach"
    )
    setup.set_defaults(run=_propose_setup)

    thread = commands.add_parser(
        "propose-thread", help=_PROPOSE_THREAD, description=_PROPOSE_THREAD
    )
    thread.add_argument("repo", metavar="NAME", help="the name of its folder in /repos")
    thread.add_argument("prompt", metavar="PROMPT", help="the whole task, in quotes")
    thread.set_defaults(run=_propose_thread)

    fetch = commands.add_parser("fetch", help=_FETCH, description=_FETCH)
    fetch.add_argument("pull", nargs="?", type=int, metavar="NUMBER")
    fetch.set_defaults(run=_fetch)
    forge.add_commands(commands.add_parser)
    mcp.add_commands(commands.add_parser("mcp", help="search and call the team's MCP tools"))
    return parser


def _send(arguments: argparse.Namespace) -> str:
    path = arguments.file
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise OSError(0, "It is not a regular file. Write or pack it into one")
        with open_nonblocking(path) as file:
            data = file.read(MAX_SENT_FILE + 1)
    except OSError as error:
        raise OSError(f"Cannot send {path}: {error.strerror}.") from None
    if not data:
        raise OSError(f"Cannot send {path}: It is empty.")
    if len(data) > MAX_SENT_FILE:
        raise OSError(f"Cannot send {path}: It is over 8 MB. Compress it, or send a part.")
    return call_or_fail({"type": "send", "name": _text(os.path.basename(path))}, data)


def _propose(arguments: argparse.Namespace) -> str:
    words = list(arguments.words)
    title = arguments.title or (words.pop(0) if words else "")
    description = arguments.body or (words.pop(0) if words else "")
    if words:
        raise OSError("Give one title and one description, each in quotes.")
    return call_or_fail(
        {"type": "propose", "title": _text(title), "description": _text(description)}
    )


def _remember(arguments: argparse.Namespace) -> str:
    return call_or_fail({"type": "remember", "text": _text(" ".join(arguments.words))})


def _propose_setup(arguments: argparse.Namespace) -> str:
    commands = {key: _text(getattr(arguments, key)) for key in _SETUP_COMMANDS}
    hosts = [_text(host) for host in arguments.host]
    return call_or_fail({"type": "propose_setup", **commands, "hosts": hosts})


def _propose_thread(arguments: argparse.Namespace) -> str:
    repo, prompt = _text(arguments.repo), _text(arguments.prompt)
    return call_or_fail({"type": "propose_thread", "repo": repo, "prompt": prompt})


def _fetch(arguments: argparse.Namespace) -> str:
    pull = arguments.pull
    answer = call_or_fail({"type": "fetch", "pull": pull})
    refspecs = ["+refs/heads/*:refs/remotes/origin/*"]
    refspecs += [f"+refs/pull/{pull}/head:refs/remotes/origin/pr/{pull}"] if pull else []
    command = ["git", "-C", WORKSPACE, "fetch", "--no-recurse-submodules", MIRROR]
    if subprocess.run([*command, *refspecs]).returncode:
        raise OSError("The mirror is up to date, but git could not fetch from it.")
    return f"{answer}\nPull request {pull} is origin/pr/{pull}.".lstrip() if pull else answer


def _text(argument: str) -> str:
    return printable(argument, "replace")


def _upload_pack(repository: str) -> None:
    """Serve a `git fetch` from `origin`, after the bot has refreshed the mirror."""
    command = ["git", "upload-pack", repository]
    if repository != MIRROR:
        os.execvp("git", command)
    if "version=2" not in os.environ.get("GIT_PROTOCOL", ""):  # the refs are then listed at once
        _refresh_mirror([])
        os.execvp("git", command)
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as server:
        assert server.stdin
        request = _read_git_request()
        pulls = re.findall(rb"ref-prefix refs/pull/([0-9]+)/head\n", request)
        _refresh_mirror(sorted({*map(int, pulls)}))
        with suppress(BrokenPipeError):
            while request:
                server.stdin.write(request)
                request = os.read(0, 1 << 16)
    sys.exit(server.returncode)


def _read_git_request() -> bytes:
    """Read git's first request, which names the refs that it wants.

    Each packet begins with its length in four hex digits, and a length of 0 ends the request.
    """
    request = b""
    while length := _read_stdin(4):
        request += length + _read_stdin(int(length, 16) - 4)
        if length == b"0000":
            break
    return request


def _read_stdin(size: int) -> bytes:
    data = b""
    while len(data) < size and (piece := os.read(0, size - len(data))):
        data += piece
    return data


def _refresh_mirror(pulls: list[int]) -> None:
    wanted: list[int | None] = [*pulls] or [None]
    for pull in wanted:
        outcome, answer = call_host({"type": "fetch", "pull": pull})
        if outcome == FAILED:
            raise OSError(f"Nothing was fetched, as the mirror could not be refreshed. {answer}")
        if outcome == NOT_LISTENING:  # a `setup` that fetches must go on working
            print(f"forkbot: Fetching from the mirror as it is. {answer}", file=sys.stderr)
