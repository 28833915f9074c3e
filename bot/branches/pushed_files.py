"""Finds saved files that are those of a pushed commit, so that a proof can name that commit.

A commit is made at the time of the push, and may differ from every answer: by a merge, a replay or
a background process. So each candidate is restored in a temporary fork and compared with it.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import dropwhile

from bot.branches import files, push
from bot.branches.branch import Branch
from bot.branches.checks import SavedFiles, files_at
from bot.branches.records import Checkpoint, CommitPacked
from bot.phrases import paths_named
from bot.problem import Problem
from bot.sessions.tree import EntryList


async def save_packed_files(branch: Branch) -> None:
    """Save the files that a commit has just been made of. The caller holds `branch.busy`."""
    with suppress(Problem):  # that may cost the push its proof, but nothing more
        async with branch.saving:
            await files.save_present_locked(branch, thorough=False)


async def files_of_commit(
    branch: Branch, commit: str, payer: str | None, on_wait: Callable[[], None]
) -> SavedFiles:
    """Return saved files that equal a packed commit, or raise a `Problem` if there are none.

    They may also hold ignored files, and what `setup` left.
    """
    entry = {each.commit: key for key, each in branch.own(CommitPacked).items()}[commit]
    packed = branch.own(CommitPacked)[entry]

    async def search() -> SavedFiles:
        differing: list[str] = []
        for saved in await _candidates(branch, entry):
            async with files.temporary_fork(branch, saved.checkpoint) as fork:
                if differing := await fork.differences(push.request_of(branch, packed), commit):
                    continue
                # An answer's own snapshot was taken a moment after its checkpoint, and may differ.
                snapshot = await fork.snapshot(saved.tree, files.pushes_of(branch))
                return SavedFiles(saved.checkpoint, snapshot.tree, saved.left_out)
        names = paths_named([*map(branch.secrets.mask, differing)])
        raise Problem(f"The saved files differ from that commit in {names}, so I claim nothing.")

    return await branch.services.slots.in_background(payer, search, on_wait)


async def _candidates(branch: Branch, entry: str) -> list[SavedFiles]:
    """Return the files of the commit's answer, whose checks may be logged, and the next saved."""
    answered = await files_at(branch, branch.own(CommitPacked)[entry].answer)
    later = EntryList(dropwhile(lambda each: each.id != entry, branch.own_entries))
    if packed := next(iter(later.records(Checkpoint).values()), None):
        return [answered, SavedFiles(packed.files, answered.tree, packed.left_out)]
    return [answered]
