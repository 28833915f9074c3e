"""Runs the search of `!bisect` on a branch's checkpoints, and reads what an answer came from."""

from contextlib import suppress
from itertools import groupby, takewhile

from bot.branches.branch import Branch
from bot.branches.checks import CheckRunner, SavedFiles
from bot.branches.history import answer_entry, saved_point
from bot.branches.records import AcceptedMessage, Answer, Checkpoint, ShellBegun
from bot.coding.bisect import Attempt, Candidate, Cause, next_to_run
from bot.problem import Problem
from bot.sessions.entries import BranchSummary, MessageEntry
from bot.sessions.tree import EntryList


async def search_answers(runner: CheckRunner, number: int) -> list[Candidate]:
    """Search the path from the start to an answer. Return its candidates with their attempts."""
    saved = await _files_by_answer(runner.branch, number)
    candidates = [_candidate(tuple(same), files) for files, same in groupby(saved, key=saved.get)]
    while (at := next_to_run(candidates)) is not None:
        candidate = candidates[at]
        first = candidate.answers[0]
        files = saved[first]
        assert files, "the search skips what was not saved"
        candidate.attempts.append(await _attempt(runner, first, files, len(candidate.attempts) + 1))
    return candidates


async def _files_by_answer(branch: Branch, number: int) -> dict[int, SavedFiles | None]:
    """Return the files at the start and at each answer up to this one. None means not saved."""
    with suppress(Problem):  # the earlier answers can be searched without this one
        await saved_point(branch, number)
    tree = branch.log.tree
    checkpoints = {
        each.answer: SavedFiles(each.files, left_out=each.left_out)
        for each in tree.everything.records(Checkpoint).values()
    }
    answers = EntryList(tree.path_to(answer_entry(branch, number))).records(Answer)
    return {0: SavedFiles()} | {each.number: checkpoints.get(key) for key, each in answers.items()}


def _candidate(answers: tuple[int, ...], files: SavedFiles | None) -> Candidate:
    if files is None:
        return Candidate(answers, [Attempt("not_saved")])
    return Candidate(answers, [Attempt("too_big")] if files.left_out else [])


async def _attempt(runner: CheckRunner, number: int, files: SavedFiles, attempt: int) -> Attempt:
    label = f"Testing {f'answer {number}' if number else 'the start'}"
    try:
        entry, run = await runner.run(
            label if attempt == 1 else f"{label} again", files, attempt=attempt
        )
    except Problem as problem:
        return Attempt("not_run", trouble=str(problem))
    return Attempt(run.outcome, entry, run.hosts)


def causes_of(branch: Branch, number: int) -> list[Cause]:
    """Return what an answer came from: an adoption, a `!sh` command, or its run's prompts."""
    tree = branch.log.tree
    *earlier, _ = tree.path_to(answer_entry(branch, number))
    run = [*takewhile(lambda entry: not Answer.is_kind_of(entry), reversed(earlier))][::-1]
    for entry in run:
        if isinstance(entry, BranchSummary):
            fork = branch.in_same_session(tree.entries[entry.from_id].branch)
            return [Cause("adoption", fork.title)]
    accepted = tree.everything.records(AcceptedMessage)
    sources = [key for entry in run if isinstance(entry, MessageEntry) for key in entry.sources]
    said = {key: accepted[key] for key in sources if key in accepted}
    if any(map(ShellBegun.is_kind_of, run)):
        command = said[sources[-1]]
        return [Cause("shell", command.text.removeprefix("!sh "), command.speaker)]
    edited_or_deleted = {each.original for each in said.values()}
    return [
        Cause("prompt", each.text or " ".join(file.name for file in each.files), each.speaker)
        for key, each in said.items()
        if not each.background and key not in edited_or_deleted
    ]
