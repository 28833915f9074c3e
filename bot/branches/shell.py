"""A person's own command in the sandbox. It makes an answer, and no model is asked."""

from contextlib import aclosing

from bot.agent import events
from bot.agent.events import Listener, Outcome
from bot.agent.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from bot.agent.tools import Progress, fenced
from bot.branches import attachments, files
from bot.branches.branch import Branch
from bot.branches.course import Course
from bot.branches.records import Accepted
from bot.branches.speech import as_message, quoted
from bot.coding.tokens import abridged
from bot.coding.tools import bash_tool
from bot.sessions.entries import MessageEntry

_SECONDS = 600
_SHOWN_TOKENS = 800  # two posts on Discord; the model gets all that the tool would give it
_STOPPED = "Stopped before it finished. It may have run in part."


class ShellRun:
    """`said` is the accepted entry that asks for it."""

    def __init__(self, branch: Branch, said: str, command: str) -> None:
        self._course = Course(branch, self.stop)
        self.id = self._course.id
        self._branch = branch
        self._said = said
        self._command = command

    async def work(self, listener: Listener) -> Outcome:
        course = self._course
        course.begin(listener)
        with course.signal.scope(), course.failing():
            await course.base()
            await course.prepare()
        if not course.signal.cancelled:
            with course.failing():
                await self._execute()
            await course.conclude()
        return course.end()

    def steer(self) -> None:
        """A prompt waits for the next run."""

    def stop(self) -> None:
        self._course.signal.cancel()

    async def _execute(self) -> None:
        branch, course, mask = self._branch, self._course, self._branch.services.secrets.mask
        said = branch.own(Accepted)[self._said]
        attachments.expect(branch, said.files)
        call = ToolCall(id=self.id, name="bash", arguments={"command": mask(self._command)})
        course.listener(events.ToolExecutionStart(tool_call=call))

        tool = attachments.after_landing(bash_tool(files.workspace_of(branch), mask), branch)
        running = tool.execute({"command": self._command, "timeout": _SECONDS})
        result = ToolResult.failed(call, _STOPPED)
        async with aclosing(course.signal.guard(running)) as reports:
            async for report in reports:
                if isinstance(report, Progress):
                    update = events.ToolExecutionUpdate(tool_call_id=call.id, output=report.output)
                    course.listener(update)
                else:
                    result = result.model_copy(update={"ok": report.ok, "content": report.content})
                    course.outcome = "finished"

        told = f"{as_message([said]).content}\n[It ran in your sandbox]\n{quoted(result.content)}"
        entry = MessageEntry(message=UserMessage(content=told), sources=(self._said,))
        branch.log.append(branch.name, entry)
        course.listener(events.ToolExecutionEnd(result=result))
        shown = Text(text=fenced(abridged(result.content, _SHOWN_TOKENS)))
        course.listener(
            events.MessageEnd(message=AssistantMessage(content=(shown,), stop_reason="stop"))
        )
