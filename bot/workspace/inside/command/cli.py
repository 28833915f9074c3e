"""Its arguments and its help."""

import argparse
import os
import stat
import subprocess
import sys

from ..descriptors import open_without_waiting
from ..frames import Header
from ..helper.desk import MAX_FILE
from ..places import MIRROR, WORKSPACE
from . import origin
from .asking import ask

_ABOUT = "Ask the bot, which is outside this sandbox, for what only it can do."
_EXAMPLES = """\
examples:
  forkbot send /tmp/screenshot.png
  forkbot propose-pr "Fix the expiry check" "It compared local time with UTC."
  forkbot fetch 12 && git diff origin/main...origin/pr/12

Run it in the foreground: the bot stops listening when the tool call ends.
`git fetch` and `git pull` work in /workspace. `git push` does not."""
_SEND = "post a file or a picture in the thread (1 byte to 8 MB)"
_PROPOSE = "ask for a pull request with your work, committed or not; a person confirms it"
_FETCH = "update origin/* from the remote; with NUMBER, get that pull request as origin/pr/NUMBER"


def main() -> None:
    try:
        match sys.argv[1:]:
            case ["git-upload-pack", repository]:
                origin.upload_pack(repository)
            case ["git-receive-pack", _]:
                sys.exit(origin.NO_PUSH)
            case ["git-lfs-fetch"]:
                print(ask({"type": "fetch_lfs"}, sys.stdin.buffer.read())[1])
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

    fetch = commands.add_parser("fetch", help=_FETCH, description=_FETCH)
    fetch.add_argument("pull", nargs="?", type=int, metavar="NUMBER")
    fetch.set_defaults(run=_fetch)
    return parser


def _send(arguments: argparse.Namespace) -> str:
    path = arguments.file
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise OSError(0, "It is not a regular file. Write or pack it into one")
        with open_without_waiting(path) as file:
            data = file.read(MAX_FILE + 1)
    except OSError as error:
        raise OSError(f"Cannot send {path}: {error.strerror}.") from None
    if not data:
        raise OSError(f"Cannot send {path}: It is empty.")
    if len(data) > MAX_FILE:
        raise OSError(f"Cannot send {path}: It is over 8 MB. Compress it, or send a part.")
    return _have_done({"type": "send", "name": _text(os.path.basename(path))}, data)


def _propose(arguments: argparse.Namespace) -> str:
    words = list(arguments.words)
    title = arguments.title or (words.pop(0) if words else "")
    description = arguments.body or (words.pop(0) if words else "")
    if words:
        raise OSError("Give one title and one description, each in quotes.")
    return _have_done({"type": "propose", "title": _text(title), "description": _text(description)})


def _fetch(arguments: argparse.Namespace) -> str:
    pull = arguments.pull
    answer = _have_done({"type": "fetch", "pull": pull})
    refspecs = ["+refs/heads/*:refs/remotes/origin/*"]
    refspecs += [f"+refs/pull/{pull}/head:refs/remotes/origin/pr/{pull}"] if pull else []
    command = ["git", "-C", WORKSPACE, "fetch", "--no-recurse-submodules", MIRROR]
    if subprocess.run([*command, *refspecs]).returncode:
        raise OSError("The mirror is up to date, but git could not fetch from it.")
    return f"{answer}\nPull request {pull} is origin/pr/{pull}.".lstrip() if pull else answer


def _have_done(errand: Header, data: bytes = b"") -> str:
    code, answer = ask(errand, data)
    if code:
        raise OSError(answer)
    return answer


def _text(argument: str) -> str:
    return os.fsencode(argument).decode(errors="replace")
