"""A person's own command in the sandbox. It makes an answer, and no model is asked."""

from contextlib import aclosing

from bot.agent import events
from bot.agent.events import Listener, Outcome
from bot.agent.messages import ToolCall, ToolResult, UserMessage
from bot.agent.tools import Progress, fenced
from bot.branches import attachments, files
from bot.branches.branch import Branch
from bot.branches.corrections import wait_for_edits
from bot.branches.records import Accepted, ShellBegun, ShellEnded
from bot.branches.run import Lifecycle, Resumption
from bot.branches.run_log import said_by_shell, shell_runs
from bot.branches.user_message import as_message, quoted
from bot.coding.tools import bash_tool
from bot.coding.usage import abridged
from bot.sessions.entries import MessageEntry

_SECONDS = 600
_SHOWN_TOKENS = 800  # two posts on Discord; the model gets all that the tool would give it
_STOPPED = "Stopped before it finished. It may have run in part."
_INTERRUPTED = "forkbot went down before this finished. It may have run in part, or in full."


class ShellRun:
    """The text of `said` is the command. Until it has run, the model hears nothing of it."""

    def __init__(
        self,
        branch: Branch,
        said: Accepted,
        *,
        payer: str | None,
        resumes: Resumption | None = None,
    ) -> None:
        self._lifecycle = Lifecycle(branch, self.stop, payer, resumes)
        self.id = self._lifecycle.id
        self._branch = branch
        self._said = said
        self.was_cut_off = self._has_begun()

    async def work(self, listener: Listener) -> Outcome:
        return await self._lifecycle.start_to_end(listener, self._reach_answer)

    def steer(self) -> None:
        """A prompt waits for the next run."""

    def stop(self) -> None:
        self._lifecycle.signal.cancel()

    def pause(self) -> None:
        """A command that has begun is stopped instead, since it is never run a second time."""
        if self._has_begun():
            self.stop()
        else:
            self._lifecycle.pause()

    @property
    def is_paused(self) -> bool:
        return self._lifecycle.is_paused

    def _has_begun(self) -> bool:
        return ShellBegun(run=self.id) in self._branch.own(ShellBegun).values()

    async def _reach_answer(self) -> None:
        lifecycle = self._lifecycle
        if self.was_cut_off:
            with lifecycle.catching():
                self._make_up()
            await lifecycle.conclude()
            return
        with lifecycle.signal.scope(), lifecycle.catching():
            await lifecycle.wait_for_turn()
            await lifecycle.base()
            await lifecycle.prepare_workspace()
            await wait_for_edits(self._branch.services, {self._said.origin})
        if not lifecycle.signal.cancelled:
            with lifecycle.catching():
                await self._execute()
            await lifecycle.conclude()

    def _make_up(self) -> None:
        """It is never run a second time."""
        if ended := shell_runs(self._branch).get(self.id):
            self._lifecycle.outcome = "finished" if ended.finished else "stopped"
        else:
            self._report(_INTERRUPTED)

    async def _execute(self) -> None:
        branch, lifecycle, mask = self._branch, self._lifecycle, self._branch.secrets.mask
        attachments.expect(branch, self._said.files)
        call = ToolCall(id=self.id, name="bash", arguments={"command": self._said.text})
        lifecycle.listener(events.ToolExecutionStart(tool_call=call))
        branch.record(ShellBegun(run=self.id))

        tool = attachments.after_landing(bash_tool(files.workspace_of(branch), mask), branch)
        running = tool.execute({"command": self._said.text, "timeout": _SECONDS})
        result = ToolResult.failed(call, _STOPPED)
        async with aclosing(lifecycle.signal.guard(running)) as reports:
            async for report in reports:
                if isinstance(report, Progress):
                    update = events.ToolExecutionUpdate(tool_call_id=call.id, output=report.output)
                    lifecycle.listener(update)
                else:
                    result = result.model_copy(update={"ok": report.ok, "content": report.content})
                    lifecycle.outcome = "finished"
        lifecycle.listener(events.ToolExecutionEnd(result=result))
        self._report(result.content)

    def _report(self, output: str) -> None:
        branch, finished = self._branch, self._lifecycle.outcome == "finished"
        said = self._said.model_copy(update={"text": f"!sh {self._said.text}", "background": True})
        told = f"{as_message([said]).content}\n[It ran in your sandbox]\n{quoted(output)}"
        ended = ShellEnded(
            run=self.id, text=fenced(abridged(output, _SHOWN_TOKENS)), finished=finished
        )
        with branch.log.together():
            entry = MessageEntry(message=UserMessage(content=told), sources=(branch.accept(said),))
            branch.log.append(branch.name, entry)
            branch.record(ended)
        self._lifecycle.listener(said_by_shell(ended))
