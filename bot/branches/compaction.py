"""Compaction: replaces a branch's older turns with a summary, so that requests fit the window.

A run compacts when it must, and a person can ask with `!compact`. The log keeps every turn.
`bot.coding.compaction` chooses where to cut, and has the summary written.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import anyio.to_thread

from bot.agent.events import Error, Retry
from bot.agent.messages import Message, ToolResult
from bot.agent.provider import Overflow, Provider, ProviderStream, ServerLimit
from bot.agent.signal import CancelSignal
from bot.agent.tools import Tool
from bot.branches import files, instructions, sandbox_notes
from bot.branches.branch import Branch
from bot.branches.model import metered_model, model_name
from bot.branches.push import push_status
from bot.branches.records import Answer
from bot.branches.spending import RunBudget
from bot.coding.compaction import (
    ContextBudget,
    Summariser,
    first_kept_index,
    first_unread_index,
    summary_with_facts,
)
from bot.coding.one_shot import RequestTooLong
from bot.coding.prompt import short_context_update
from bot.coding.usage import (
    abridged,
    find_window,
    message_tokens,
    price_rise_of,
    request_tokens,
    text_tokens,
)
from bot.notices import Note, Summarising
from bot.problem import Problem
from bot.providers.catalog import Model
from bot.sessions.entries import Compaction, MessageEntry
from bot.sessions.replay import replay, without_refused

_PRESUMED_WINDOW = 128_000
_MAX_ATTEMPTS = 4
_MIN_FREE_TOKENS = 1000  # a refusal of less than this is not taken as the size of the window
_SMALL_REQUEST_TOKENS = 4000  # below this, a summary is cheap enough to try in any case
_LONG_WAIT_SECONDS = 5

_TOO_BIG = "The last tool output was too big for your window. Ask for less at a time."
_STILL_TOO_LONG = "No summary makes it fit. Fork an earlier answer, or switch with `!model`."
_SUMMARISED = "Older turns were summarised to fit the model's window."
_CHEAPER = "Older turns were summarised, since this model costs much more above {:,} tokens."


class AutoCompactingProvider:
    """A provider that compacts the branch when the window is nearly full, or has overflowed.

    `on_compaction` is given the shorter conversation, which the harness must use from then on.
    """

    def __init__(
        self,
        branch: Branch,
        model: Model,
        *,
        on_compaction: Callable[[list[Message]], None],
    ) -> None:
        self._branch = branch
        self._model = model
        self._on_compaction = on_compaction
        self._fixed_tokens = _fixed_tokens(branch)
        self._window: int | None = None
        """The smallest size of the window that a look-up or a refusal has shown."""
        self._has_looked_up_window = False
        self._gave_up = False
        """A compaction ahead of need has failed, so this run tries only after a refusal."""

    async def stream_response(
        self,
        *,
        model: str,
        system: str,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        signal: CancelSignal,
    ) -> ProviderStream:
        messages = await self._compact_if_nearly_full(messages, signal) or messages
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            overflow = None
            response = self._model.provider.stream_response(
                model=model, system=system, messages=messages, tools=tools, signal=signal
            )
            async with aclosing(response):
                async for item in response:
                    if isinstance(item, Overflow):
                        overflow = item
                    else:
                        yield item
            if overflow is None:
                return

            if reason := self._why_no_summary_helps(messages):
                yield Error(message=f"{overflow.message} {reason}", recoverable=False)
                return
            size = request_tokens(self._fixed_tokens, messages)
            if isinstance(overflow, ServerLimit):
                size = min(size, overflow.window or size)
            refused = max(size, self._fixed_tokens + _MIN_FREE_TOKENS)
            window = self._window = min(self._window or refused, refused)
            shorter, reason = None, _STILL_TOO_LONG
            try:
                shorter = await self._compact(window, signal) if attempt < _MAX_ATTEMPTS else None
            except Problem as problem:
                reason = str(problem)
            if not shorter:
                if not signal.cancelled:
                    yield Error(message=f"{overflow.message} {reason}", recoverable=True)
                return
            messages = shorter
            if isinstance(overflow, ServerLimit):
                self._branch.notify(Note(overflow.message))
            yield Retry(
                attempt=attempt + 1,
                max_attempts=_MAX_ATTEMPTS,
                delay_seconds=0,
                message="The conversation was too long.",
            )

    def _why_no_summary_helps(self, messages: Sequence[Message]) -> str | None:
        """Return the reason if the last prompt and the fixed part are nearly all of the request."""
        size = self._fixed_tokens + sum(map(message_tokens, messages))
        prompt = message_tokens(messages[-1]) if messages[-1].role == "user" else 0
        if size < _SMALL_REQUEST_TOKENS or self._fixed_tokens + prompt < size * 9 // 10:
            return None
        if prompt > self._fixed_tokens:
            return (
                f"That message alone takes about {prompt:,} tokens. "
                "Send a shorter one, or switch with `!model`."
            )
        return (
            f"The instructions and the list of skills alone take about {self._fixed_tokens:,} "
            "tokens. Switch with `!model`, or shorten `AGENTS.md` and start a new thread."
        )

    async def _compact_if_nearly_full(
        self, messages: Sequence[Message], signal: CancelSignal
    ) -> list[Message] | None:
        """Return the shorter conversation, or None if there was no compaction."""
        if len(messages) < 2 or self._gave_up:  # a first request never waits for the look-up
            return None
        # A server that can be asked is asked each time, since Ollama lists only loaded models.
        if not self._has_looked_up_window or self._model.fetch_window:
            known = self._window, await find_window(self._model)
            self._window = min(filter(None, known), default=None)
            self._has_looked_up_window = True
        window, size = self._window, request_tokens(self._fixed_tokens, messages)
        if not window or size < ContextBudget(window, self._fixed_tokens).nearly_full:
            return None
        try:
            return await self._compact(window, signal)
        except Problem as problem:  # there may still be room, so the run goes on
            self._gave_up = True
            if not signal.cancelled:
                notice = f"The model's window is nearly full. {problem}"
                self._branch.notify(Note(notice))
            return None

    async def _compact(self, window: int, signal: CancelSignal) -> list[Message] | None:
        """Compact, tell the thread, and return the shorter conversation, or None if none helps."""
        branch = self._branch
        branch.notify(Summarising(True))
        try:
            if not await _compact_branch(branch, Summariser(self._model, signal), window):
                return None
        finally:
            branch.notify(Summarising(False))
        is_for_price = window == await anyio.to_thread.run_sync(price_rise_of, self._model)
        branch.notify(Note(_CHEAPER.format(window) if is_for_price else _SUMMARISED))
        messages = replay(branch.path).messages
        self._on_compaction(messages)
        return messages


async def compact_between_runs(
    branch: Branch, signal: CancelSignal, focus: str = "", payer: str | None = None
) -> tuple[int, int]:
    """Compact once any run in progress has ended. Return the tokens before and after."""
    async with AsyncExitStack() as stack:
        with signal.scope():  # a stop must end the wait for a run in progress
            await stack.enter_async_context(branch.locked_for_change())
        if signal.cancelled:
            raise Problem("It was stopped.")
        with suppress(Problem):  # first, so that a fork of the last answer sees everything
            await files.save_answer(branch)
        model = metered_model(branch, model_name(branch), RunBudget(branch.services.ledger, payer))
        before = context_tokens(branch)
        window = await find_window(model) or _PRESUMED_WINDOW
        if not await _compact_branch(branch, Summariser(model, signal, focus), window):
            raise Problem("There is nothing to summarise yet.")
        await branch.commit()
        return before, context_tokens(branch)


def copy_summary_to_fork(parent: Branch, fork: Branch) -> None:
    """Give a fork of the latest answer any summary that its parent has gained since that answer."""
    latest = parent.path.last(Compaction)
    if latest and latest is not fork.path.last(Compaction):
        first = latest.first_kept_id if latest.first_kept_id in replay(fork.path).turns else None
        fork.log.append(fork.name, Compaction(summary=latest.summary, first_kept_id=first))


def context_tokens(branch: Branch) -> int:
    """Estimate the size of the branch's next request."""
    return request_tokens(_fixed_tokens(branch), replay(branch.path).messages)


def _fixed_tokens(branch: Branch) -> int:
    """Estimate the size of the system prompt and the tools."""
    base = branch.base
    return text_tokens(base.model_dump_json(include={"system", "tools"})) if base else 0


async def _compact_branch(branch: Branch, summariser: Summariser, window: int) -> bool:
    """Record a summary of the older turns. Return False if no summary could make enough room.

    Nothing is recorded unless the summary is complete.
    """
    context = replay(branch.path)
    ids, turns = [*context.turns], [*context.turns.values()]
    budget = ContextBudget(window, _fixed_tokens(branch))
    provider = _WaitReportingProvider(branch, summariser.model.provider)
    summariser = replace(summariser, model=replace(summariser.model, provider=provider))
    while (cut := first_kept_index(context.summary or "", turns, budget)) is not None:
        try:
            if summariser.model.is_fake:
                raise Problem("The offline model cannot write one.")
            summary = await summariser.summarise(context.summary or "", turns[:cut], budget)
        except RequestTooLong as refused:  # the window is smaller than was thought
            smaller = min(refused.tokens * 3 // 2, budget.window * 3 // 4)
            budget = ContextBudget(smaller, budget.fixed)
            continue
        except Problem as problem:
            raise Problem(f"There is no summary, and nothing was lost. {problem}") from None
        spare = budget.free * 7 // 10 - sum(map(message_tokens, turns[cut:]))
        text = recap(branch, summary, budget, {*ids[cut:]}, spare)
        if any(isinstance(turn, ToolResult) for turn in turns[first_unread_index(turns) : cut]):
            text += f"\n\n{_TOO_BIG}"
        masked, first = branch.secrets.mask(text), next(iter(ids[cut:]), None)
        branch.log.append(branch.name, Compaction(summary=masked, first_kept_id=first))
        return True
    return False


def recap(
    branch: Branch, summary: str, budget: ContextBudget, kept: Collection[str], spare: int
) -> str:
    """Return the text that replaces the older turns: the summary, and facts from the log.

    `kept` are the entries that stay as they are, and `spare` the tokens that they leave for this.
    """
    from bot.branches.memory_notes import changed_notes  # an idle bot does without it

    task = {key: text for key, text in _prompts_of_current_run(branch).items() if key not in kept}
    parts = [summary_with_facts(summary, _earlier_messages(branch, {*kept, *task}), budget)]
    if task:
        max_tokens = min(budget.recent, max(budget.prompts, spare - text_tokens(parts[0])))
        prompts = "\n\n".join(task.values())
        parts.append(f"# What you are working on\n{abridged(prompts, max_tokens)}")
    parts += [
        f"[forkbot: {fact}]"
        for fact in (sandbox_notes.changed_description(branch), push_status(branch))
        if fact
    ]
    if updates := instructions.context_updates(branch):
        fits = text_tokens("".join([*parts, updates])) <= spare
        then, now = instructions.starting_context(branch), instructions.current_context(branch)
        parts.append(updates if fits else short_context_update(then, now, budget.prompts))
    # Without room, the model gets the team's notes with the next message.
    if (notes := changed_notes(branch)) and text_tokens("".join([*parts, notes])) <= spare:
        parts.append(f"[forkbot: {notes}]")
    return "\n\n".join(parts)


def _prompts_of_current_run(branch: Branch) -> dict[str, str]:
    """Return the text of each prompt since the last answer, by entry id."""
    run = takewhile(lambda entry: not Answer.is_kind_of(entry), reversed(branch.path))
    prompts = [entry for entry in run if isinstance(entry, MessageEntry) and entry.sources]
    return {e.id: e.message.content for e in reversed(prompts) if e.message.role == "user"}


def _earlier_messages(branch: Branch, without: set[str]) -> list[Message]:
    """Return the path's messages, but for some entries and for forkbot's own notes."""
    entries = [entry for entry in branch.path if type(entry) is MessageEntry]
    notes = {entry.id for entry in entries if entry.message.role == "user" and not entry.sources}
    left_out = notes | without
    return [message for key, message in without_refused(entries).items() if key not in left_out]


@dataclass
class _WaitReportingProvider:
    """Tells the thread, once, why a summary is slow. A summary's retries reach no frontend."""

    branch: Branch
    provider: Provider
    has_reported: bool = False

    async def stream_response(self, **request: Any) -> ProviderStream:
        async with aclosing(self.provider.stream_response(**request)) as response:
            async for item in response:
                if isinstance(item, Retry):
                    self._report(item)
                yield item

    def _report(self, retry: Retry) -> None:
        if retry.delay_seconds >= _LONG_WAIT_SECONDS and not self.has_reported:
            self.has_reported = True
            notice = f"The summary has to wait for the model: {retry.message}."
            self.branch.notify(Note(notice))
