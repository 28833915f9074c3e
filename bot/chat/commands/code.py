"""Commands about the changes themselves."""

from bot.branches.history.points import number_before, source_tree
from bot.branches.sandbox import files
from bot.chat.commands.numbers import only_number
from bot.chat.desk import Desk
from bot.chat.intake.request import Request
from bot.chat.jobs.duties import Duty
from bot.chat.jobs.jobs import Diffing
from bot.chat.threads.thread import Thread
from bot.render.replies.diff import diff_blocks
from bot.render.text.markdown import parse_plain
from bot.workspace.checkpoints.changes import Changes


async def diff(request: Request) -> None:
    await show_diff(request, only_number(request, "!diff"))


async def show_diff(request: Request, number: int | None) -> None:
    """What one answer changed or, without a number, all since the start."""
    branch = request.thread.branch
    old, new = (
        (0, branch.latest_number) if number is None else (number_before(branch, number), number)
    )
    trees = await source_tree(branch, old), await source_tree(branch, new)
    request.owe(Diffing(numbers=(old, new), trees=trees))


async def post_diff(desk: Desk, thread: Thread, duty: Duty[Diffing]) -> None:
    secrets, (old, new) = thread.branch.secrets, duty.job.numbers
    changes = Changes(files.workspace_of(thread.branch).folders)
    found = await changes.diff(*duty.job.trees, secrets.values)
    blocks = diff_blocks(found, old, new, secrets.mask)
    if found.has_secret:
        blocks += parse_plain("A changed file holds a secret, so there is no patch.")
    await desk.outbox.post_all(thread.place, desk.outbox.pages_of(blocks), duty.id, duty.tried)
    if found.patch and not found.has_secret:
        await desk.outbox.upload(
            thread.place, f"answers-{old}-to-{new}.patch", found.patch, duty.id, duty.tried
        )
