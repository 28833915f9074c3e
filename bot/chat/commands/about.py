"""Commands that report on a thread, or name it.

`!search`, within what the asker's channel may see.

`!export`: this thread as a file.
"""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from bot.branches import files
from bot.branches.compaction import context_tokens
from bot.branches.model import model_name, thinking_level
from bot.branches.records import Spent
from bot.branches.titles import retitle
from bot.chat.export import export_branch
from bot.chat.job_records import PostExport
from bot.chat.jobs import Done, Job
from bot.chat.records import ThreadBound, address
from bot.chat.request import Request
from bot.chat.thread import Thread
from bot.coding.usage import find_window, total_usage
from bot.problem import Problem
from bot.render.export.formats import ExportFormat
from bot.render.phrases import list_names
from bot.render.replies import (
    SearchResult,
    Spending,
    ThreadStatus,
    search_result_blocks,
    status_text,
)


async def status(request: Request) -> None:
    thread = request.require_thread()
    branch, tree = thread.branch, thread.branch.log.tree
    base, model, window = branch.base, model_name(branch), None
    with suppress(Problem):  # its provider or its key may be gone
        window = await find_window(branch.services.models.catalog.find(model))
    report = ThreadStatus(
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
        asker=request.event.author.name,
        today=branch.services.ledger.spent_by(request.event.author.id),
        budget=branch.services.limits.person_daily_dollars,
    )
    request.reply(status_text(report))


async def name(request: Request) -> None:
    thread = request.require_thread()
    if not request.text:
        raise Problem(f"This thread is “{thread.branch.title}”. Rename it with `!name TITLE`.")
    retitle(thread.branch, request.text)
    request.reply(f"{request.event.author.name} named this thread “{thread.branch.title}”.")
    request.tasks.spawn(
        request.event, partial(request.sender.rename, thread.place, thread.branch.title)
    )


def _summed(spent: Collection[Spent]) -> Spending:
    return Spending(total_usage(each.usage for each in spent), [each.amount for each in spent])


_SHOWN = 8
_CANDIDATES = 40  # each may cost a call to learn that it is private
_LONGEST = 200  # characters


async def search(request: Request) -> None:
    if not request.text or len(request.text) > _LONGEST:
        raise Problem("Write it as `!search WORDS`, with a few words that one message has.")
    here = request.event.place
    channel = address(request.platform.name, here.channel, "")
    hits = await request.branches.index.search(request.text, ThreadBound, channel, _CANDIDATES)
    finds: list[SearchResult] = []
    for hit in hits:
        place = hit.record.place
        if place == here or not await request.sender.read(
            partial(request.platform.is_private, place)
        ):
            finds.append(
                SearchResult(hit.title, hit.updated, hit.excerpt, request.platform.link(place))
            )
        if len(finds) > _SHOWN:
            break
    blocks = search_result_blocks(
        finds[:_SHOWN], request.operator_secrets.mask, more=len(finds) > _SHOWN
    )
    request.reply_with_pages(request.sender.pages_of(blocks))


_LARGEST_UPLOAD = 8 << 20


async def export(request: Request) -> None:
    branch = request.require_thread().branch
    try:
        form = ExportFormat(request.text.lower() or ExportFormat.HTML)
    except ValueError:
        raise Problem(
            f"`!export` takes one of these formats: {list_names([*ExportFormat])}."
        ) from None
    request.enqueue(PostExport(format=form), branch)


async def post_export(thread: Thread, job: Job[PostExport]) -> Done:
    with suppress(Problem):  # the export then says that the latest answer has no diff
        await files.save_answer(thread.branch)
    made = await export_branch(thread.branch, job.spec.format, _LARGEST_UPLOAD)
    if made.notes:
        pages = thread.pages("\n".join(made.notes))
        await thread.sender.post_all(thread.place, pages, job.id, job.tried)
    await thread.sender.upload(thread.place, made.name, made.data, job.id, job.tried)
    return Done()
