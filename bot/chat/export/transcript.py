"""From a log's entries to what people read of them."""

from dataclasses import replace

from bot.agent.messages import AssistantMessage, Thinking, ToolResult, UserMessage
from bot.branches.records import Accepted, ShellEnded
from bot.render.export.account import Aside, Item, Mark, Reply, Said, Step
from bot.render.export.rewriting import Rewrite, rewritten
from bot.render.export.steps import step_of, with_result
from bot.sessions.entries import BranchSummary, Compaction, Custom, Entry, MessageEntry
from bot.sessions.trail import Trail
from bot.sessions.tree import Tree

_NOTE = "forkbot's note to the model"
_CUT_SHORT = {
    "length": "The reply was cut off at the model's output limit.",
    "refusal": "The model refused to answer.",
}


class Transcript:
    """Collects the items that lead to the next answer."""

    def __init__(self, tree: Tree, clean: Rewrite) -> None:
        self._tree = tree
        self._clean = clean
        self._items: list[Item] = []
        self._open: list[tuple[str, int]] = []  # the calls that lack a result, and their places
        self._under_way = False

    def read(self, entry: Entry) -> None:
        match entry:
            case MessageEntry():
                self._read_message(entry)
            case Compaction(summary=summary):
                self._items.append(Aside("Older turns were summarised", self._clean(summary)))
            case BranchSummary(summary=summary):
                self.mark("A fork's changes were adopted")
                self._items.append(Aside("What the fork had done", self._clean(summary)))
            case Custom(kind=ShellEnded.kind):
                if self._items and isinstance(command := self._items[-1], Said):
                    self._items[-1] = replace(command, manner=None, background=False)
                self._items.append(Reply(self._clean(ShellEnded.model_validate(entry.data).text)))

    def mark(self, text: str) -> None:
        self._items.append(Mark(self._clean(text)))

    def hear(self, said: Accepted, manner: str | None = None) -> None:
        clean = self._clean
        if said.speaker is None:
            self._items.append(Aside(_NOTE, clean(said.text)))
            return
        if said.background:
            manner = clean(f"background from {said.about}") if said.about else "background"
        if said.corrects is not None:
            manner = "edited their message" if said.text or said.files else "withdrew their message"
        files = tuple(clean(file.name) for file in said.files)
        speaker = clean(said.speaker).strip() or "someone"
        self._items.append(
            Said(speaker, said.time, clean(said.text), manner, said.background, files)
        )

    def take(self) -> tuple[Item, ...]:
        items, self._items, self._open, self._under_way = tuple(self._items), [], [], False
        return items

    def _read_message(self, entry: MessageEntry) -> None:
        match message := rewritten(entry.message, self._clean):
            case UserMessage() if entry.sources:
                self._read_prompt(entry.sources, message)
            case UserMessage():
                note = message.content.removeprefix("[forkbot: ").removesuffix("]")
                self._items.append(Aside(_NOTE, note))
            case AssistantMessage():
                self._open, self._under_way = [], True
                self._read_reply(message)
            case ToolResult():
                self._read_result(message)

    def _read_prompt(self, sources: tuple[str, ...], message: UserMessage) -> None:
        """Only a message says which of the things that were said belong to this path."""
        first = len(self._items)
        for said in Trail(self._tree.entries[key] for key in sources).records(Accepted).values():
            self.hear(said, "during the run" if self._under_way else None)
        for at in reversed(range(first, len(self._items))):
            if isinstance(item := self._items[at], Said) and item.files:
                self._items[at] = replace(item, images=message.images)
                break

    def _read_reply(self, reply: AssistantMessage) -> None:
        thoughts = (part.text.strip() for part in reply.content if isinstance(part, Thinking))
        if thinking := "\n\n".join(filter(None, thoughts)):  # some are only a signature
            self._items.append(Aside("Thinking", thinking))
        if reply.text.strip():
            self._items.append(Reply(reply.text))
        for call in reply.tool_calls:
            self._open.append((call.id, len(self._items)))
            self._items.append(step_of(call))
        if remark := _CUT_SHORT.get(reply.stop_reason):
            self.mark(remark)

    def _read_result(self, result: ToolResult) -> None:
        """Two calls may share an id, and then their results come in order."""
        for call, at in self._open:
            if call == result.tool_call_id and isinstance(step := self._items[at], Step):
                self._items[at] = with_result(step, result)
                self._open.remove((call, at))
                break
