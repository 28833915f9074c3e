"""Fetches people's files from the platform, and keeps them beside the log."""

from collections.abc import Sequence

import anyio

from bot.branches.branch import Branch
from bot.branches.records import Attached
from bot.branches.sandbox import attachments
from bot.chat.incoming import Attachment
from bot.problem import Problem


async def download_all(branch: Branch, wanted: Sequence[Attachment]) -> dict[int, Attached]:
    """By the identity of each, since two may have one name and one size."""
    kept: dict[int, Attached] = {}
    limit, at_once = branch.services.limits.attachment_mb, anyio.CapacityLimiter(4)
    most = int(limit * 2**20)

    async def download(file: Attachment) -> None:
        name = attachments.plain_name(branch, file.name)
        try:
            async with at_once:
                if (file.size or 0) > most or len(data := await file.fetch(most)) > most:
                    raise Problem(f"it is over the limit of {limit:g} MB")
                kept[id(file)] = await attachments.keep(branch, name, data)
        except Problem as problem:
            cause = branch.secrets.mask(str(problem)).removesuffix(".")
            kept[id(file)] = Attached(name=name, trouble=f"could not be read: {cause}")

    async with anyio.create_task_group() as downloads:
        for file in wanted:
            downloads.start_soon(download, file)
    return {id(file): kept[id(file)] for file in wanted}


def left_out(branch: Branch, file: Attachment) -> Attached:
    name = attachments.plain_name(branch, file.name)
    return Attached(name=name, trouble="was left out, as there are too many files")
