"""What a thread's log says about a push: whose work it is, and whether a button still means it."""

from itertools import takewhile

from bot.branches.branch import Branch
from bot.branches.history.points import changes_at
from bot.branches.pushing.records import Packed, Pushed
from bot.branches.records import Changed
from bot.chat.incoming import Person
from bot.chat.jobs.jobs import Asking, Owed, Shelling, Showing
from bot.chat.pulls.records import Following, Proposed
from bot.coding.describing import WriteUp
from bot.problem import Problem
from bot.sessions.trail import Trail


def is_as_at(branch: Branch, answer: str) -> bool:
    """Whether the source files are as they were at an answer."""
    then, now = changes_at(branch, answer), branch.path.latest(Changed)
    # The latest answer's own files may still be on their way to the disk.
    return branch.latest_answer == answer or bool(then and now and then.tree == now.tree)


def require_unpushed(branch: Branch, entry: str) -> None:
    if Pushed(packed=entry) in branch.own(Pushed).values():
        raise Problem("That is already pushed.")
    if next(reversed(branch.own(Packed)), None) != entry:
        raise Problem("A later `!pr` has taken the place of that one.")
    if entry not in branch.path.records(Packed):
        raise Problem("That work has been undone. `!pr` takes the files as they are now.")


def had_a_say(branch: Branch) -> list[Person]:
    """All whose prompts, commands and adoptions have gone into the work since the last push."""
    last = next(reversed(branch.own(Pushed)), None)
    since = Trail(takewhile(lambda entry: entry.id != last, reversed(branch.own_entries)))
    recent = since.records(Owed)
    return [
        owed.asker.person
        for key, owed in branch.own(Owed).items()
        if (isinstance(owed.job, Asking) and owed.job.prompt in since.sources)
        or (isinstance(owed.job, Shelling | Showing) and key in recent)
    ]


def earlier_words(branch: Branch) -> WriteUp | None:
    """Return the write-up of an earlier try, if the work has not gone on since."""
    packed = branch.own_entries.latest(Packed)
    return packed.words if packed and packed.answer == branch.latest_number else None


def proposal_to_open(branch: Branch, confirmed: str | None) -> Proposed | None:
    """Return the proposal whose words a new pull request gets.

    That is the confirmed one, or else the latest if the files have not changed since.
    """
    proposed = branch.own(Proposed)[confirmed] if confirmed else branch.path.latest(Proposed)
    # Words that may have been meant for an earlier pull request describe only an update of it.
    if proposed and proposed.run and (proposed.opens or not branch.own(Following)):
        answer = branch.answer_to(proposed.run)
        return proposed if answer and is_as_at(branch, answer) else None
    return None
