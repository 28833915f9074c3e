"""The three renderers of `forkbot ask`, which write a run to a terminal or a pipe."""

from collections.abc import Callable
from typing import Protocol

from bot.agent import events
from bot.agent.events import Event
from bot.agent.messages import AssistantMessage
from bot.render.phrases import clip, count, describe_retry, strip_controls, subject
from bot.render.view import View

_RESULT_LINES = 6


TextWriter = Callable[[str], object]


class Renderer(Protocol):
    """Writes a run's events to a terminal or a pipe."""

    def render(self, event: Event) -> None: ...

    def finish(self) -> bool:
        """Write what remains after the last event, and return whether the run finished well."""


class TextRenderer:
    """Writes only the answer, once the run has ended."""

    def __init__(self, out: TextWriter, err: TextWriter) -> None:
        self._out, self._err = out, err
        self._view = View()

    def render(self, event: Event) -> None:
        self._view.fold(event, now=0)

    def finish(self) -> bool:
        if texts := self._view.texts:
            self._out(strip_controls("\n\n".join(text.strip("\n") for text in texts)) + "\n")
        if self._view.outcome != "finished":
            self._err(strip_controls(self._view.error or "Stopped.") + "\n")
        elif not texts:
            self._err("The model ended without a word.\n")
        return self._view.outcome == "finished"


class JsonRenderer:
    """Writes each event as one line of JSON."""

    def __init__(self, out: TextWriter) -> None:
        self._out = out
        self._finished = False

    def render(self, event: Event) -> None:
        self._out(event.model_dump_json(ensure_ascii=True) + "\n")
        self._finished = event == events.AgentEnd(outcome="finished")

    def finish(self) -> bool:
        return self._finished


class TranscriptRenderer:
    """Writes the text as it streams, and each tool call with the end of its result."""

    def __init__(self, out: TextWriter, err: TextWriter) -> None:
        self._out, self._err = out, err
        self._mid_line = False
        self._finished = False

    def render(self, event: Event) -> None:
        match event:
            case events.MessageDelta(delta=delta) if delta:
                self._out(strip_controls(delta))
                self._mid_line = not delta.endswith("\n")
            case events.MessageEnd(message=AssistantMessage()):
                self._end_line()
            case events.ToolExecutionStart(tool_call=call):
                self._line(self._out, f"→ {call.name} {subject(call)}")
            case events.ToolExecutionEnd(result=result):
                lines = result.content.splitlines()
                if (hidden := len(lines) - _RESULT_LINES) > 0:
                    lines = [f"… {count(hidden, 'line')} before", *lines[hidden:]]
                for line in lines:
                    self._line(self._out, f"  {'│' if result.ok else '✗'} {clip(line, 160)}")
            case events.Retry():
                self._line(self._err, describe_retry(event))
            case events.Error():
                self._line(self._err, event.message)
            case events.AgentEnd(outcome=outcome):
                self._finished = outcome == "finished"
                if outcome == "stopped":
                    self._line(self._err, "Stopped.")

    def finish(self) -> bool:
        self._end_line()
        return self._finished

    def _line(self, write: TextWriter, text: str) -> None:
        self._end_line()
        write(strip_controls(text) + "\n")

    def _end_line(self) -> None:
        if self._mid_line:
            self._out("\n")
            self._mid_line = False
