"""Commands that report on a thread, or name it."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from bot.branches.context.compact import context_tokens
from bot.branches.describing import retitle
from bot.branches.models.metered import model_name, thinking_level
from bot.branches.records import Spent
from bot.chat.intake.request import Request
from bot.coding.cost import find_window, total_usage
from bot.problem import Problem
from bot.render.replies.status import Spending, Status, status_text


async def status(request: Request) -> None:
    thread = request.thread
    branch, tree = thread.branch, thread.branch.log.tree
    base, model, window = branch.base, model_name(branch), None
    with suppress(Problem):  # its provider or its key may be gone
        window = await find_window(branch.services.models.find(model))
    report = Status(
        repo=branch.target.repo,
        start=(base.git_branch, base.commit) if base else None,
        answer=branch.latest_number,
        running=thread.in_mid_run,
        model=model,
        thinking=thinking_level(branch),
        context=context_tokens(branch),
        window=window,
        thread=_summed(branch.own(Spent).values()),
        session=_summed(tree.everything.records(Spent).values()),
        branches=len(tree.heads),
        asker=request.act.author.name,
        today=branch.services.ledger.spent_by(request.act.author.id),
        budget=branch.services.limits.person_daily_dollars,
    )
    request.reply(status_text(report))


async def name(request: Request) -> None:
    desk, thread = request.desk, request.thread
    if not request.text:
        raise Problem(f"This thread is “{thread.branch.title}”. Rename it with `!name TITLE`.")
    retitle(thread.branch, request.text)
    request.reply(f"{request.act.author.name} named this thread “{thread.branch.title}”.")
    desk.later(request.act, partial(desk.outbox.rename, thread.place, thread.branch.title))


def _summed(spent: Collection[Spent]) -> Spending:
    return Spending(total_usage(each.usage for each in spent), [each.amount for each in spent])
