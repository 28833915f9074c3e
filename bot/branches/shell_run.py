"""The run of a person's own command, `!sh`. It makes an answer, and no model is asked."""

from contextlib import aclosing

from bot.agent import events
from bot.agent.messages import ToolCall, ToolResult, UserMessage
from bot.agent.tools import Progress, fenced
from bot.branches import attachments, files
from bot.branches.branch import Branch
from bot.branches.records import AcceptedMessage, ShellBegun, ShellEnded
from bot.branches.run import Resumption, Run, StopSignal
from bot.branches.run_log import shell_output_event, shell_runs
from bot.branches.user_message import as_message, quoted
from bot.coding.tools import bash_tool
from bot.coding.usage import abridged
from bot.sessions.entries import MessageEntry

_SECONDS = 600  # that a command may take
_SHOWN_TOKENS = 800  # two posts on Discord; the model gets all that the tool would give it
_STOPPED = "Stopped before it finished. It may have run in part."
_INTERRUPTED = "forkbot went down before this finished. It may have run in part, or in full."


class ShellRun(Run):
    """Runs the text of an accepted message. The model learns of it only once it has run.

    A command is never run a second time, even if a restart has cut it off.
    """

    def __init__(
        self,
        branch: Branch,
        said: AcceptedMessage,
        stop: StopSignal | None = None,
        *,
        payer: str | None,
        resumes: Resumption | None = None,
    ) -> None:
        super().__init__(branch, stop, payer, resumes)
        self._said = said
        self._has_begun = ShellBegun(run=self.id) in branch.own(ShellBegun).values()

    @property
    def was_cut_off(self) -> bool:
        return self._resumes is not None and self._has_begun

    @property
    def is_paused(self) -> bool:
        """Whether a shutdown came before the command began. One that has begun is stopped."""
        return super().is_paused and not self._has_begun

    async def _reach_answer(self) -> None:
        if self.was_cut_off:
            with self._failing_on_error():
                self._recover_result()
            await self._record_answer()
            return
        with self._signal.scope(), self._failing_on_error():
            await self._wait_for_slot()
            await self._ensure_base()
            await self._prepare_workspace()
            await self._branch.services.edits.wait_for({self._said.origin})
        if not self._signal.cancelled:
            with self._failing_on_error():
                await self._run_command()
            await self._record_answer()

    def _recover_result(self) -> None:
        """Take the outcome of a command that a restart cut off from the log, if it is there."""
        if ended := shell_runs(self._branch).get(self.id):
            self._outcome = "finished" if ended.finished else "stopped"
        else:
            self._report(_INTERRUPTED)

    async def _run_command(self) -> None:
        branch, mask = self._branch, self._branch.secrets.mask
        attachments.queue_for_sandbox(branch, self._said.files)
        call = ToolCall(id=self.id, name="bash", arguments={"command": self._said.text})
        self._emit(events.ToolExecutionStart(tool_call=call))
        branch.record(ShellBegun(run=self.id))
        self._has_begun = True

        bash = bash_tool(files.workspace_of(branch), mask)
        tool = attachments.with_attachments_copied(bash, branch)
        running = tool.execute({"command": self._said.text, "timeout": _SECONDS})
        result = ToolResult.failed(call, _STOPPED)
        async with aclosing(self._signal.guard(running)) as reports:
            async for report in reports:
                if isinstance(report, Progress):
                    update = events.ToolExecutionUpdate(tool_call_id=call.id, output=report.output)
                    self._emit(update)
                else:
                    result = result.model_copy(update={"ok": report.ok, "content": report.content})
                    self._outcome = "finished"
        self._emit(events.ToolExecutionEnd(result=result))
        self._report(result.content)

    def _report(self, output: str) -> None:
        """Log the command and its output for the model, and show the output to the thread."""
        branch, finished = self._branch, self._outcome == "finished"
        said = self._said.model_copy(update={"text": f"!sh {self._said.text}", "background": True})
        told = f"{as_message([said]).content}\n[It ran in your sandbox]\n{quoted(output)}"
        ended = ShellEnded(
            run=self.id, text=fenced(abridged(output, _SHOWN_TOKENS)), finished=finished
        )
        with branch.log.together():
            entry = MessageEntry(message=UserMessage(content=told), sources=(branch.accept(said),))
            branch.log.append(branch.name, entry)
            branch.record(ended)
        self._emit(shell_output_event(ended))
