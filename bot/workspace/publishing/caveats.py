"""What people would not expect of a push, in sentences for the thread and the model."""

from bot.workspace.publishing.preparation import Preparation, Work
from bot.workspace.wording import commits_named, paths_named


async def caveats(
    clone: Preparation, work: Work, wanted_base: str | None, foreign: list[str]
) -> tuple[str, ...]:
    standing, said = clone.standing, []
    # A thread that starts on a tag or a commit is on a `from-…` branch that upstream never had.
    if wanted_base and wanted_base != standing.base and not wanted_base.startswith("from-"):
        said.append(f"The branch `{wanted_base}` is gone, so this work is for `{standing.base}`.")
    if work.commit != work.draft.commit:
        said.append(
            "The earlier pull request was merged, so only the later work is pushed, "
            f"on top of the present `{standing.base}`."
        )
    if work.draft.left_out:
        names = paths_named([clone.secrets.mask(path) for path in work.draft.left_out])
        said.append(f"What `setup` did to {names} is left out, as it is not this thread's work.")
    undone = await standing.undone(work.commit, foreign) + await standing.outbox.pinned("revived")
    if undone:
        names = commits_named([*dict.fromkeys(undone)])
        said.append(
            f"Work that was undone or rewritten here ({names}) stays on "
            f"`{clone.branch}`, because someone committed on top of it. "
            "Ask the agent to revert it if it should go."
        )
    return tuple(said)
