"""Finds replies that are neither an answer nor a tool call, although they ended normally.

Such a reply is empty, or holds a call that the server did not parse and passed on as text.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bot.agent.messages import AssistantMessage
from bot.agent.tools import Tool


@dataclass(frozen=True)
class Defect:
    """What is wrong with a reply, in words for people and for the model."""

    cause: str
    """What people are told."""
    remedy: str
    """What people can do if the second try fails too."""
    reminder: str
    """What the model is told before its second try."""


_EMPTY = Defect(
    cause="The model's reply was empty.",
    remedy="Ask again, or switch with `!model`.",
    reminder="[forkbot: Your last reply was empty. Go on with the task, or give your answer.]",
)
_CALL_AS_TEXT = Defect(
    cause="The model wrote a tool call as text, so nothing ran.",
    remedy="Check that the server parses this model's tool calls, or switch with `!model`.",
    reminder=(
        "[forkbot: Your last reply had a tool call written as text, so nothing ran and nobody saw "
        "the reply. Make a real tool call. If you meant to show an example, answer again with the "
        "example in a code block, and a sentence after it.]"
    ),
)

# Some servers leave the reasoning in the text.
_INLINE_THINKING = re.compile(r"\A\s*<(think|thinking)>(.*?</\1>|(?! ).*)", re.DOTALL)
_VISIBLE = re.compile(r"[^\s\u200b-\u200d\u2060\ufeff]")

# A marker counts only with the start of a call after it. The lines are for Hermes, Qwen, GLM and
# MiniMax; Llama and Qwen Coder; Mistral and LM Studio; special tokens such as DeepSeek's and
# Kimi's; and gpt-oss.
_MARKED_CALL = r"""
    <(\w+:)?(tool_?calls?|tool_use|tools|function_?calls?)>\s*
        ([\[\s]*\{\s*["']|<(function|invoke|name|tool_name)\b|\w+\s*(<arg_key>|[({]))
  | <function=\w+>\s*[{<]
  | \[TOOL_(CALLS|REQUEST)\]\s*([\[\s]*\{\s*["']|\w+(\[ARGS\]|\{))
  | <[|\uff5c](python_tag|start_action|tool.call|dsml)[^<>\s]{0,30}>\s*([<\[{]|[\w.]+[:(])
  | (<\|start\|>assistant)?(<\|channel\|>\w+\s)?to=functions\.\w+[^{\n]{0,60}\{
"""
# JSON and Python have no marker, so they count only at the start of a line, with a tool's name.
_UNMARKED_CALL = r"""
    ^(functools)?(\[\s*)?(?=\{)
        (?=.{0,300}?"(name|tool)"\s*:\s*"(TOOLS)")
        (?=.{0,300}?"(arguments|parameters|args|input)"\s*:)
  | ^(\[|print\(default_api\.)(TOOLS)\(\w+=
"""
_CODE_BLOCK = re.compile(
    r"^[ \t]*(?P<fence>```+|~~~+)[^`\n]*\n(?P<code>.*?)(^[ \t]*(?P=fence)[ \t]*$|\Z)",
    re.DOTALL | re.MULTILINE,
)
_QUOTED_IN_A_LINE = re.compile(r"``[^\n]+?``|`[^`\n]+`|^(>| {4}|\t)[^\n]*", re.MULTILINE)
_END_OF_CALL = re.compile(r"""(</[^<>]+>|[|\uff5c]>|\}[\s\]]*|["']\)[\])]|_REQUEST\])\Z""")
_SENTENCE_GOES_ON = re.compile(r'(</\w+>|\}),? +[a-z][^{}<>"]*\Z')
_ANNOUNCES_WORK = re.compile(
    r"\b(let me|let's|I'll|I will|I need to|I'm going to) (\w+ ){0,2}"
    r"(run|read|check|look|list|search|start|open|edit|write|create|fix|use|call)\b",
    re.IGNORECASE,
)
_ANNOUNCES_EXAMPLE = re.compile(
    r"\b(example|sample|like this|looks? like|such as|syntax|form|format|formats)\b", re.IGNORECASE
)


def find_defect(reply: AssistantMessage, tools: Sequence[Tool]) -> Defect | None:
    """Return what keeps a reply that ended normally from being an answer, if anything does."""
    if reply.tool_calls or reply.stop_reason not in ("stop", "tool_use"):
        return None
    text = _INLINE_THINKING.sub("", reply.text).strip()
    if not _VISIBLE.search(text):
        return _EMPTY
    return _CALL_AS_TEXT if tools and _attempts_call(text, tools) else None


def _attempts_call(text: str, tools: Sequence[Tool]) -> bool:
    """Tell an attempt to call a tool from an answer that quotes one, by where the call stands."""
    names = "|".join(re.escape(tool.name) for tool in tools)
    call = re.compile(
        f"{_MARKED_CALL}|{_UNMARKED_CALL.replace('TOOLS', names)}",
        re.VERBOSE | re.IGNORECASE | re.DOTALL | re.MULTILINE,
    )
    prose = _QUOTED_IN_A_LINE.sub(_blank, _CODE_BLOCK.sub(_blank, text))
    if found := call.search(prose):
        before, rest = text[: found.start()], text[found.start() :]
        if _SENTENCE_GOES_ON.search(rest.partition("\n")[0]):
            return False
        if not before or _announces_work(before):
            return True
        if before.endswith("\n") and before.rstrip().endswith((".", "!")):  # no sentence quotes it
            return True
        return bool(_END_OF_CALL.search(rest)) and not _ANNOUNCES_EXAMPLE.search(_last_line(before))
    for block in _CODE_BLOCK.finditer(text):
        if block.end() == len(text) and call.match(block["code"].strip()):
            return block.start() == 0 or _announces_work(text[: block.start()])
    return False


def _announces_work(text: str) -> bool:
    line = _last_line(text)
    return bool(_ANNOUNCES_WORK.search(line)) and "example" not in line.lower()


def _last_line(text: str) -> str:
    return text.rstrip().rpartition("\n")[2]


def _blank(quoted: re.Match[str]) -> str:
    """Return filler of the same length, so that positions still hold in the original text."""
    return "." * len(quoted[0])
