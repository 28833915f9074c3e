"""`!export`: this thread as a file."""

from contextlib import suppress

from bot.branches.sandbox import files
from bot.chat.desk import Desk
from bot.chat.export.exporting import export_branch
from bot.chat.intake.request import Request
from bot.chat.jobs.duties import Duty
from bot.chat.jobs.jobs import Exporting
from bot.chat.threads.thread import Thread
from bot.problem import Problem
from bot.render.export.formats import Format
from bot.render.phrases import naming

_LARGEST_UPLOAD = 8 << 20


async def export(request: Request) -> None:
    branch = request.thread.branch
    try:
        form = Format(request.text.lower() or Format.HTML)
    except ValueError:
        raise Problem(f"`!export` takes one of these formats: {naming([*Format])}.") from None
    request.owe(Exporting(format=form), branch)


async def post_export(desk: Desk, thread: Thread, duty: Duty[Exporting]) -> None:
    with suppress(Problem):  # the export then says that the latest answer has no diff
        await files.save_answer(thread.branch)
    made = await export_branch(thread.branch, duty.job.format, _LARGEST_UPLOAD)
    if made.notes:
        pages = desk.outbox.pages("\n".join(made.notes))
        await desk.outbox.post_all(thread.place, pages, duty.id, duty.tried)
    await desk.outbox.upload(thread.place, made.name, made.data, duty.id, duty.tried)
