"""Puts a summary in the place of a branch's older turns. The log keeps them all."""

from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass, replace
from typing import Any

from bot.agent.events import Retry
from bot.agent.messages import ToolResult
from bot.agent.provider import Provider, ProviderStream
from bot.agent.signal import CancelSignal
from bot.branches.branch import Branch
from bot.branches.context.recap import recap
from bot.branches.models.ledger import Tab
from bot.branches.models.metered import model_name, model_of
from bot.branches.sandbox import files
from bot.coding.asking import TooLong
from bot.coding.compaction import Room, first_kept, unread_from
from bot.coding.cost import find_window
from bot.coding.summary import Summariser
from bot.coding.tokens import message_tokens, request_tokens, text_tokens
from bot.problem import Problem
from bot.sessions.entries import Compaction
from bot.sessions.replay import replay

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
        model = model_of(branch, model_name(branch), Tab(branch.services.ledger, payer))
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
    room = Room(window, fixed_tokens(branch))
    provider = _TellingOfWaits(branch, summariser.model.provider)
    summariser = replace(summariser, model=replace(summariser.model, provider=provider))
    while (cut := first_kept(context.summary or "", turns, room)) is not None:
        try:
            if summariser.model.is_fake:
                raise Problem("The offline model cannot write one.")
            summary = await summariser.summarise(context.summary or "", turns[:cut], room)
        except TooLong as refused:  # so the window is smaller than was thought
            room = Room(min(refused.tokens * 3 // 2, room.window * 3 // 4), room.fixed)
            continue
        except Problem as problem:
            raise Problem(f"There is no summary, and nothing was lost. {problem}") from None
        spare = room.free * 7 // 10 - sum(map(message_tokens, turns[cut:]))
        text = recap(branch, summary, room, {*ids[cut:]}, spare)
        if any(isinstance(turn, ToolResult) for turn in turns[unread_from(turns) : cut]):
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
            self.branch.audience.tell(self.branch.secrets.mask(notice))


def carry_over(parent: Branch, fork: Branch) -> None:
    """Give a fork of the latest answer any summary that its parent has had made since."""
    made = parent.path.last(Compaction)
    if made and made is not fork.path.last(Compaction):
        first = made.first_kept_id if made.first_kept_id in replay(fork.path).turns else None
        fork.log.append(fork.name, Compaction(summary=made.summary, first_kept_id=first))
