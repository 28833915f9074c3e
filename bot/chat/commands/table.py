"""The table of `!` commands, which every platform and `!help` read, and the parser for them."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from bot.chat.commands import (
    bisect,
    branching,
    changes,
    memory,
    model,
    proof,
    races,
    reviews,
    runs,
    setup,
    threads,
)
from bot.chat.commands.schedules import schedule, schedules
from bot.chat.request import Request

_ESSENTIAL = 5  # `!help` shows this many rows, and `!help all` shows every row
_FIRST_WORD = re.compile(r"\s*!([a-z]+)[.!,:]?(?:\s+|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Command:
    """A row of the table. `!help` shows its `arguments` and `summary`."""

    name: str
    arguments: str
    summary: str
    handle: Callable[[Request], Awaitable[None]]

    @property
    def usage(self) -> str:
        return f"!{self.name} {self.arguments}".strip()


async def _help(request: Request) -> None:
    everything = request.text.lower() == "all"
    shown = COMMANDS if everything else COMMANDS[:_ESSENTIAL]
    lines = [
        f"{request.platform.start_hint} Each thread gets its own clone. "
        "Write in the thread to go on, or to steer me while I work.",
        request.platform.fork_hint,
        "A first prompt may begin with `repo:NAME`, `branch:REF`, `pr:NUMBER` and `model:NAME`.",
        "",
        *(f"`{row.usage}` {row.summary}" for row in shown),
        "" if everything else "`!help all` shows the rest.",
    ]
    request.reply("\n".join(lines))


COMMANDS = (
    Command("stop", "", "Stop the run. Waiting messages go with the next prompt.", runs.stop),
    Command("fork", "[N] [PROMPT]", "Open a thread from answer N, files included.", branching.fork),
    Command("undo", "[N]", "Go back one answer, or to answer N, files included.", branching.undo),
    Command("diff", "[N]", "Show all changes so far, or those of answer N.", changes.diff),
    Command("pr", "[TITLE]", "Push, and open or update a pull request.", changes.pull_request),
    Command("push", "", "In a pr: thread, push to that pull request.", changes.push_to_pull),
    Command("ready", "", "Mark the draft pull request as ready.", changes.ready),
    Command("race", "N or MODELS -- PROMPT", "Try one task several times, and rank.", races.race),
    Command("compare", "", "Rank this thread and its forks by their tests.", races.compare),
    Command("review", "[N]", "Review a pull request, and reproduce its defects.", reviews.review),
    Command("prove", "", "Run the check with and without the thread's changes.", proof.prove),
    Command("bisect", "[COMMAND]", "Find the answer that broke a command.", bisect.bisect),
    Command("setup", "[TEXT]", "Have the agent propose a setup and a check.", setup.setup),
    Command("redo", "", "Take back an undo, until the next run.", branching.redo),
    Command("adopt", "", "In a fork: merge its changes into its parent.", branching.adopt_fork),
    Command("tree", "", "Show this session's threads and racers.", branching.tree),
    Command("model", "[NAME]", "Show the model, or switch to another.", model.model),
    Command("thinking", "[LEVEL]", "Show or set how hard the model thinks.", model.thinking),
    Command("compact", "[TEXT]", "Summarise older turns, minding what TEXT says.", model.compact),
    Command("status", "", "Show the model, the context, tokens and cost.", threads.status),
    Command("skill", "[NAME] [TEXT]", "List the skills, or run one.", model.skill),
    Command("reload", "", "Tell the model how instructions and skills changed.", model.reload),
    Command("remember", "TEXT", "Keep a fact for this repository's threads.", memory.remember),
    Command("memory", "", "List this repository's facts.", memory.show),
    Command("forget", "N", "Remove fact N.", memory.forget),
    Command("queue", "TEXT", "Run this after the present run, not within it.", runs.queue),
    Command("sh", "COMMAND", "Run a command in the sandbox, with no model.", runs.shell),
    Command("schedule", "WHEN -- PROMPT", "Run a prompt later, or regularly.", schedule),
    Command("schedules", "", "List this channel's schedules, to remove or resume one.", schedules),
    Command("mute", "", "Answer only mentions in this thread.", threads.mute),
    Command("unmute", "", "Need no mention from those who have addressed me.", threads.unmute),
    Command("name", "TITLE", "Give this thread a title.", threads.rename),
    Command("search", "WORDS", "Find my threads in this channel.", threads.search),
    Command("export", "[FORMAT]", "Get this thread: html, markdown, patch or tau.", threads.export),
    Command("aside", "TEXT", "Say something here without starting a run.", threads.aside),
    Command("help", "[all]", "Show the commands.", _help),
)


@dataclass(frozen=True)
class Invoked:
    """A message that starts with a command."""

    command: Command
    text: str
    """What follows the command's name."""


@dataclass(frozen=True)
class Mistyped:
    """A message whose first word is one typo away from a command."""

    command: Command


def parse_command(text: str) -> Invoked | Mistyped | None:
    """Return the command that a text starts with, or None for a prompt such as `!important`."""
    match = _FIRST_WORD.match(text)
    if not match:
        return None
    word = match[1].lower()
    for command in COMMANDS:
        if word == command.name:
            return Invoked(command, text[match.end() :].strip())
    return next((Mistyped(row) for row in COMMANDS if _one_typo_apart(word, row.name)), None)


def _one_typo_apart(word: str, name: str) -> bool:
    """Return whether one letter was added, dropped or replaced, or two neighbours swapped."""
    while word and name and word[0] == name[0]:
        word, name = word[1:], name[1:]
    swapped = word[1:2] + word[:1] + word[2:]
    return name in (word[1:], swapped) or name[1:] in (word, word[1:])
