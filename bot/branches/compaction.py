"""What stands in for the turns that a compaction takes away, beside the model's summary.

Puts a summary in the place of a branch's older turns. The log keeps them all.

Keeps a run within its model's window. To the loop, this is just a provider.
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
from bot.branches import files
from bot.branches import instructions as knowledge
from bot.branches import sandbox_notes as machine
from bot.branches.branch import Branch
from bot.branches.model import model_name, model_of
from bot.branches.push import push_status
from bot.branches.quotas import RunBudget
from bot.branches.records import Answer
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


def recap(
    branch: Branch, summary: str, room: ContextBudget, kept: Collection[str], spare: int
) -> str:
    """`kept` are the entries that stay, and `spare` the tokens that they leave for this."""
    task = {key: prompt for key, prompt in _task(branch).items() if key not in kept}
    parts = [summary_with_facts(summary, _past(branch, {*kept, *task}), room)]
    if task:
        most = min(room.recent, max(room.prompts, spare - text_tokens(parts[0])))
        prompts = "\n\n".join(task.values())
        parts.append(f"# What you are working on\n{abridged(prompts, most)}")
    parts += [
        f"[forkbot: {fact}]"
        for fact in (machine.changed_description(branch), push_status(branch))
        if fact
    ]
    if standing := knowledge.context_updates(branch):
        fits = text_tokens("".join([*parts, standing])) <= spare
        then, now = knowledge.starting_context(branch), knowledge.current_context(branch)
        parts.append(standing if fits else short_context_update(then, now, room.prompts))
    return "\n\n".join(parts)


def _task(branch: Branch) -> dict[str, str]:
    """The prompts of the run in progress."""
    run = takewhile(lambda entry: not Answer.is_kind_of(entry), reversed(branch.path))
    prompts = [entry for entry in run if isinstance(entry, MessageEntry) and entry.sources]
    return {e.id: e.message.content for e in reversed(prompts) if e.message.role == "user"}


def _past(branch: Branch, elsewhere: set[str]) -> list[Message]:
    """Without forkbot's own notes, which no person asked."""
    told = [entry for entry in branch.path if type(entry) is MessageEntry]
    notes = {entry.id for entry in told if entry.message.role == "user" and not entry.sources}
    left_out = notes | elsewhere
    return [message for key, message in without_refused(told).items() if key not in left_out]


_PRESUMED_WINDOW = 128_000
_LONG_WAIT_SECONDS = 5
_TOO_BIG = "The last tool output was too big for your window. Ask for less at a time."


def fixed_tokens(branch: Branch) -> int:
    base = branch.base
    return text_tokens(base.model_dump_json(include={"system", "tools"})) if base else 0


def context_tokens(branch: Branch) -> int:
    return request_tokens(fixed_tokens(branch), replay(branch.path).messages)


async def compact_now(
    branch: Branch, signal: CancelSignal, focus: str = "", payer: str | None = None
) -> tuple[int, int]:
    """Between runs. Returns the tokens before and after."""
    async with AsyncExitStack() as turn:
        with signal.scope():  # the run before it may be long
            await turn.enter_async_context(branch.changing())
        if signal.cancelled:
            raise Problem("It was stopped.")
        with suppress(Problem):  # first, so that a fork of the last answer sees everything
            await files.save_answer(branch)
        model = model_of(branch, model_name(branch), RunBudget(branch.services.ledger, payer))
        before = context_tokens(branch)
        window = await find_window(model) or _PRESUMED_WINDOW
        if not await compact(branch, Summariser(model, signal, focus), window):
            raise Problem("There is nothing to summarise yet.")
        await branch.commit()
        return before, context_tokens(branch)


async def compact(branch: Branch, summariser: Summariser, window: int) -> bool:
    """False if that cannot help. Nothing is recorded unless there is a whole summary."""
    context = replay(branch.path)
    ids, turns = [*context.turns], [*context.turns.values()]
    room = ContextBudget(window, fixed_tokens(branch))
    provider = _TellingOfWaits(branch, summariser.model.provider)
    summariser = replace(summariser, model=replace(summariser.model, provider=provider))
    while (cut := first_kept_index(context.summary or "", turns, room)) is not None:
        try:
            if summariser.model.is_fake:
                raise Problem("The offline model cannot write one.")
            summary = await summariser.summarise(context.summary or "", turns[:cut], room)
        except RequestTooLong as refused:  # so the window is smaller than was thought
            room = ContextBudget(min(refused.tokens * 3 // 2, room.window * 3 // 4), room.fixed)
            continue
        except Problem as problem:
            raise Problem(f"There is no summary, and nothing was lost. {problem}") from None
        spare = room.free * 7 // 10 - sum(map(message_tokens, turns[cut:]))
        text = recap(branch, summary, room, {*ids[cut:]}, spare)
        if any(isinstance(turn, ToolResult) for turn in turns[first_unread_index(turns) : cut]):
            text += f"\n\n{_TOO_BIG}"
        masked, first = branch.secrets.mask(text), next(iter(ids[cut:]), None)
        branch.log.append(branch.name, Compaction(summary=masked, first_kept_id=first))
        return True
    return False


@dataclass
class _TellingOfWaits:
    """Tells the thread, once, why a summary is slow. Its `retry` events reach no frontend."""

    branch: Branch
    provider: Provider
    has_told: bool = False

    async def stream_response(self, **request: Any) -> ProviderStream:
        async with aclosing(self.provider.stream_response(**request)) as response:
            async for item in response:
                if isinstance(item, Retry):
                    self._tell(item)
                yield item

    def _tell(self, retry: Retry) -> None:
        if retry.delay_seconds >= _LONG_WAIT_SECONDS and not self.has_told:
            self.has_told = True
            notice = f"The summary has to wait for the model: {retry.message}."
            self.branch.notify(Note(notice))


def carry_over(parent: Branch, fork: Branch) -> None:
    """Give a fork of the latest answer any summary that its parent has had made since."""
    made = parent.path.last(Compaction)
    if made and made is not fork.path.last(Compaction):
        first = made.first_kept_id if made.first_kept_id in replay(fork.path).turns else None
        fork.log.append(fork.name, Compaction(summary=made.summary, first_kept_id=first))


_ATTEMPTS = 4
_LEAST_ROOM = 1000  # tokens; a refusal of less is not taken as the size of the window
_SMALL_REQUEST = 4000  # tokens; below this, a summary is cheap enough to try in any case
_STILL_TOO_LONG = "No summary makes it fit. Fork an earlier answer, or switch with `!model`."
_SUMMARISED = "Older turns were summarised to fit the model's window."
_CHEAPER = "Older turns were summarised, since this model costs much more above {:,} tokens."


class AutoCompactingProvider:
    """Compacts the branch when the window is nearly full, or when the vendor says that it is."""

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
        self._fixed = fixed_tokens(branch)
        self._window: int | None = None
        self._looked_up = False
        self._gave_up = False

    async def stream_response(
        self,
        *,
        model: str,
        system: str,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        signal: CancelSignal,
    ) -> ProviderStream:
        messages = await self._ahead_of_time(messages, signal) or messages
        for attempt in range(1, _ATTEMPTS + 1):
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

            if reason := self._beyond_help(messages):
                yield Error(message=f"{overflow.message} {reason}", recoverable=False)
                return
            size = request_tokens(self._fixed, messages)
            if isinstance(overflow, ServerLimit):
                size = min(size, overflow.window or size)
            refused = max(size, self._fixed + _LEAST_ROOM)
            window = self._window = min(self._window or refused, refused)
            shorter, reason = None, _STILL_TOO_LONG
            try:
                shorter = await self._compact(window, signal) if attempt < _ATTEMPTS else None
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
                max_attempts=_ATTEMPTS,
                delay_seconds=0,
                message="The conversation was too long.",
            )

    def _beyond_help(self, messages: Sequence[Message]) -> str | None:
        """Why no summary would make this request fit."""
        size = self._fixed + sum(map(message_tokens, messages))
        prompt = message_tokens(messages[-1]) if messages[-1].role == "user" else 0
        if size < _SMALL_REQUEST or self._fixed + prompt < size * 9 // 10:
            return None
        if prompt > self._fixed:
            return (
                f"That message alone takes about {prompt:,} tokens. "
                "Send a shorter one, or switch with `!model`."
            )
        return (
            f"The instructions and the list of skills alone take about {self._fixed:,} tokens. "
            "Switch with `!model`, or shorten `AGENTS.md` and start a new thread."
        )

    async def _ahead_of_time(
        self, messages: Sequence[Message], signal: CancelSignal
    ) -> list[Message] | None:
        if len(messages) < 2 or self._gave_up:  # a first request never waits for the look-up
            return None
        if not self._looked_up or self._model.fetch_window:  # Ollama lists only loaded models
            known = self._window, await find_window(self._model)
            self._window = min(filter(None, known), default=None)
            self._looked_up = True
        window, size = self._window, request_tokens(self._fixed, messages)
        if not window or size < ContextBudget(window, self._fixed).nearly_full:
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
        branch = self._branch
        branch.notify(Summarising(True))
        try:
            if not await compact(branch, Summariser(self._model, signal), window):
                return None
        finally:
            branch.notify(Summarising(False))
        is_for_price = window == await anyio.to_thread.run_sync(price_rise_of, self._model)
        branch.notify(Note(_CHEAPER.format(window) if is_for_price else _SUMMARISED))
        messages = replay(branch.path).messages
        self._on_compaction(messages)
        return messages
