"""Commands about threads: `!status`, `!name`, muting, `!aside`, `!search` and `!export`."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from bot.branches import files
from bot.branches.compaction import context_tokens
from bot.branches.model import model_name, thinking_level
from bot.branches.records import RequestCost
from bot.branches.titles import retitle
from bot.chat.job_records import PostExport
from bot.chat.jobs import Done, Job
from bot.chat.prompt_context import store_background
from bot.chat.records import Muted, ThreadBound, address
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

_MOST_RESULTS = 8
_MOST_CANDIDATES = 40  # each may cost a call to learn that it is private
_LONGEST_QUERY = 200  # characters
_LARGEST_UPLOAD = 8 << 20  # bytes


async def status(request: Request) -> None:
    """Show the thread's repository, model and context, and what has been spent."""
    thread = request.require_thread()
    branch, tree = thread.branch, thread.branch.log.tree
    base, model, window = branch.base, model_name(branch), None
    with suppress(Problem):  # the model's provider or its key may be gone from the settings
        window = await find_window(request.models.catalog.find(model))
    report = ThreadStatus(
        repo=branch.target.repo,
        start=(base.git_branch, base.commit) if base else None,
        others=[(each.name, each.commit) for each in branch.other_repos],
        answer=branch.latest_number,
        running=thread.in_mid_run,
        model=model,
        thinking=thinking_level(branch),
        context=context_tokens(branch),
        window=window,
        thread=_total(branch.own(RequestCost).values()),
        session=_total(tree.everything.records(RequestCost).values()),
        branches=len(tree.heads),
        asker=request.event.author.name,
        today=branch.services.ledger.spent_by(request.event.author.id),
        budget=request.limits.person_daily_dollars,
    )
    request.reply(status_text(report))


def _total(spent: Collection[RequestCost]) -> Spending:
    return Spending(total_usage(each.usage for each in spent), [each.amount for each in spent])


async def rename(request: Request) -> None:
    """Give the thread a title, in the log and on the platform."""
    thread, event = request.require_thread(), request.event
    branch = thread.branch
    if not request.text:
        raise Problem(f"This thread is “{branch.title}”. Rename it with `!name TITLE`.")
    retitle(branch, request.text)
    request.reply(f"{event.author.name} named this thread “{branch.title}”.")
    request.tasks.spawn(event, partial(request.sender.rename, thread.place, branch.title))


async def mute(request: Request) -> None:
    request.require_thread().branch.record(Muted(on=True))
    request.reply("In this thread I now answer only mentions. `!unmute` changes that.")


async def unmute(request: Request) -> None:
    thread = request.require_thread()
    thread.branch.record(Muted(on=False))
    thread.add_participant(request.event.author, addressed=True)
    request.reply("Whoever has addressed me in this thread needs no mention now.")


async def aside(request: Request) -> None:
    """Keep a message as background for the next prompt, without starting a run."""
    await store_background(request, request.require_thread().branch, request.text)


async def search(request: Request) -> None:
    """List this channel's threads that match. A private thread is listed only from inside it."""
    if not request.text or len(request.text) > _LONGEST_QUERY:
        raise Problem("Write it as `!search WORDS`, with a few words that one message has.")
    here, platform, sender = request.event.place, request.platform, request.sender
    channel = address(platform.name, here.channel, "")
    index = request.branches.index
    hits = await index.search(request.text, ThreadBound, channel, _MOST_CANDIDATES)
    results: list[SearchResult] = []
    for hit in hits:
        place = hit.record.place
        if place == here or not await sender.read(partial(platform.is_private, place)):
            results.append(SearchResult(hit.title, hit.updated, hit.excerpt, platform.link(place)))
        if len(results) > _MOST_RESULTS:
            break
    shown, more = results[:_MOST_RESULTS], len(results) > _MOST_RESULTS
    blocks = search_result_blocks(shown, request.operator_secrets.mask, more=more)
    request.reply_with_pages(sender.pages_of(blocks))


async def export(request: Request) -> None:
    """Check the format, and queue the export."""
    thread = request.require_thread()
    try:
        form = ExportFormat(request.text.lower() or ExportFormat.HTML)
    except ValueError:
        formats = list_names([*ExportFormat])
        raise Problem(f"`!export` takes one of these formats: {formats}.") from None
    request.enqueue(PostExport(format=form), thread.branch)


async def post_export(thread: Thread, job: Job[PostExport]) -> Done:
    """Run the job of `!export`: post any notes, and upload the file."""
    from bot.chat.export import export_branch  # an idle bot does without it

    with suppress(Problem):  # the export then says that the latest answer has no diff
        await files.save_answer(thread.branch)
    file = await export_branch(thread.branch, job.spec.format, _LARGEST_UPLOAD)
    if file.notes:
        pages = thread.pages("\n".join(file.notes))
        await thread.sender.post_all(thread.place, pages, job.id, job.tried)
    await thread.sender.upload(thread.place, file.name, file.data, job.id, job.tried)
    return Done()
