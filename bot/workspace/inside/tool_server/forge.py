"""The subcommands of `forkbot` that read the repository's forge, or propose words for it."""

import argparse
import re
import sys
from collections.abc import Callable

from ..fs import printable
from .host_calls import call_or_fail

_READ = {
    "pr": "print a pull request with its reviews and comments; by default this thread's",
    "issue": "print an issue with its comments",
    "checks": "print a pull request's checks, with the logs of failed ones",
}
_COMMENT = "propose a comment for the forge, by default on this thread's pull request"
_FINDING = "in a review: report one defect, on a line of the pull request's new files"
_TEXT = "Markdown, in quotes, or - for stdin"


def add_commands(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    for name, purpose in _READ.items():
        read = add_parser(name, help=purpose, description=purpose)
        read.add_argument(
            "number", nargs=None if name == "issue" else "?", type=_number, metavar="NUMBER"
        )
        read.set_defaults(run=_read, what=name)

    comment = add_parser("propose-comment", help=_COMMENT, description=_COMMENT)
    topic = comment.add_mutually_exclusive_group()
    topic.add_argument("--pr", type=_number, metavar="NUMBER")
    topic.add_argument("--issue", type=_number, metavar="NUMBER")
    comment.add_argument("--reply-to", metavar="ID", help="a comment's id, from `forkbot pr`")
    comment.add_argument("text", metavar="TEXT", help=_TEXT)
    comment.set_defaults(run=_propose_comment)

    finding = add_parser("finding", help=_FINDING, description=_FINDING)
    finding.add_argument("place", type=_place, metavar="PATH:LINE")
    finding.add_argument("text", metavar="TEXT", help=_TEXT)
    finding.add_argument(
        "--reproduce",
        default="",
        metavar="COMMAND",
        help="a command that fails because of this defect; the bot runs it too",
    )
    finding.set_defaults(run=_report_finding)


def _read(arguments: argparse.Namespace) -> str:
    return call_or_fail({"type": "read_forge", "what": arguments.what, "number": arguments.number})


def _propose_comment(arguments: argparse.Namespace) -> str:
    return call_or_fail(
        {
            "type": "propose_comment",
            "number": arguments.pr or arguments.issue,
            "is_issue": bool(arguments.issue),
            "reply_to": arguments.reply_to and printable(arguments.reply_to, "replace"),
            "text": _text(arguments.text),
        }
    )


def _report_finding(arguments: argparse.Namespace) -> str:
    path, line = arguments.place
    return call_or_fail(
        {
            "type": "report_finding",
            "path": printable(path, "replace"),
            "line": line,
            "text": _text(arguments.text),
            "command": printable(arguments.reproduce, "replace"),
        }
    )


def _text(argument: str) -> str:
    if argument == "-":
        return sys.stdin.buffer.read().decode(errors="replace")
    return printable(argument, "replace")


def _number(argument: str) -> int:
    if not (found := re.fullmatch(r"[#!]?([1-9][0-9]{0,8})", argument)):
        raise argparse.ArgumentTypeError("give a number in this repository, such as 12")
    return int(found[1])


def _place(argument: str) -> tuple[str, int]:
    """Return the path and the line. A range counts as its last line."""
    found = re.fullmatch(r"(.+):(?:[0-9]+-)?([1-9][0-9]{0,8})", argument)
    if not found:
        raise argparse.ArgumentTypeError("give a path and a line, such as src/cart.py:42")
    return found[1], int(found[2])
