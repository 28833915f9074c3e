"""The account of one branch, or of a whole session. It writes nothing to the log."""

from collections.abc import AsyncIterator, Iterable
from dataclasses import replace
from itertools import takewhile

from bot.branches.branch import Branch
from bot.branches.history.points import last_number
from bot.branches.records import Answer, Changed, Checked, RunStarted, Spent
from bot.chat.export.diffs import diff_between
from bot.chat.export.transcript import Transcript
from bot.chat.records import Bound, RunEnded
from bot.coding.cost import total_usage
from bot.problem import Problem
from bot.render.export.account import Account, Change, Chapter, Ending, Origin, Pane, Passage, Step
from bot.render.export.changes import change_of
from bot.render.phrases import point, showable
from bot.sessions.entries import Custom, Entry, Leaf
from bot.sessions.trail import Trail


async def branch_account(branch: Branch) -> Account:
    """Its path from the root: nothing that was undone, and nothing of any other branch."""
    spent = branch.inheritance.records(Spent) | branch.own(Spent)
    chapter = await _Chronicler(branch).chapter([*branch.path], spent.values())
    return _account(branch, [chapter], spent.values())


async def session_account(root: Branch) -> Account:
    """What each branch did itself, in the order in which it happened."""
    tree, chapters = root.log.tree, []
    for branch in [*map(root.relative, tree.heads)]:
        chapter = await _Chronicler(branch).chapter(
            [*branch.own_entries], branch.own(Spent).values()
        )
        chapters.append(replace(chapter, origin=_origin(branch)))
    return _account(root, chapters, tree.everything.records(Spent).values())


def _account(branch: Branch, chapters: list[Chapter], spent: Iterable[Spent]) -> Account:
    base, repo = branch.base, branch.target.repo
    return Account(
        session=branch.log.id,
        repo=repo and _clean(branch, repo),
        start=_clean(branch, f"{base.git_branch} at {base.commit[:12]}") if base else None,
        began=next(iter(branch.path)).time,
        usage=total_usage(each.usage for each in spent),
        chapters=tuple(chapters),
    )


def _origin(branch: Branch) -> Origin | None:
    if not (forked := branch.forked):
        return None
    # A racer runs before it has a thread. A fork's runs wait for theirs.
    unhoused = takewhile(lambda entry: not Bound.is_kind_of(entry), branch.own_entries)
    answer = next(reversed(branch.inheritance.records(Answer)), None)
    return Origin(forked.parent, forked.number, answer, any(map(RunStarted.is_kind_of, unhoused)))


def _clean(branch: Branch, text: str) -> str:
    """Masked again: a model's own words never were, and a secret may be newer than the log."""
    return showable(text, branch.secrets.mask)


class _Chronicler:
    """Takes what it needs of the branch at once, since a run may go on while diffs are made."""

    def __init__(self, branch: Branch) -> None:
        everything = branch.log.tree.everything
        self._branch = branch
        self._standing = branch.answers
        self._pending = [*branch.pending.values()]
        self._sizes = {each.answer: each.change for each in everything.records(Changed).values()}
        self._errors = {each.run: each.error for each in everything.records(RunEnded).values()}
        self._answered = {each.run for each in everything.records(Answer).values()}
        self._spent: dict[str | None, list[Spent]] = {}
        for each in everything.records(Spent).values():
            self._spent.setdefault(each.run, []).append(each)

    async def chapter(self, entries: list[Entry], spent: Iterable[Spent]) -> Chapter:
        branch, check = self._branch, None
        changed = branch.path.latest(Changed)
        if checked := branch.own_entries.latest(Checked):
            verdict = "passed" if checked.passed else "failed"
            check = Step("check", verdict, checked.passed, (Pane(self._clean(checked.output)),))
        return Chapter(
            name=branch.name,
            title=self._clean(branch.title) or "Untitled",
            origin=None,
            model=branch.model and self._clean(branch.model),
            size=changed.total if changed else None,
            costs=tuple(each.amount for each in spent),
            check=check,
            passages=tuple([each async for each in self._passages(entries) if each != Passage(())]),
        )

    async def _passages(self, entries: list[Entry]) -> AsyncIterator[Passage]:
        tree = self._branch.log.tree
        transcript = Transcript(tree, self._clean)
        before: str | None = None
        for entry in entries:
            match entry:
                case Custom(kind=Answer.kind):
                    yield Passage(transcript.take(), await self._ending(entry, before))
                    before = entry.id
                case Leaf(parent_id=str(target)):
                    path = tree.path_to(target)
                    answer = next(reversed(Trail(path).records(Answer)), None)
                    if answer != before and entry is not entries[0]:
                        transcript.mark(f"Back to {point(last_number(path))}, with the files")
                        yield Passage(transcript.take())
                    before = answer
                case Custom(kind=RunEnded.kind):
                    ended = RunEnded.model_validate(entry.data)
                    if ended.error and ended.run not in self._answered:
                        transcript.mark(f"A run could not begin. {ended.error}")
                case _:
                    transcript.read(entry)
        for said in self._pending:
            transcript.hear(said, "not yet passed to the model")
        yield Passage(transcript.take())

    async def _ending(self, entry: Custom, before: str | None) -> Ending:
        answer = Answer.model_validate(entry.data)
        spent, error = self._spent.get(answer.run, []), self._errors.get(answer.run)
        return Ending(
            entry=entry.id,
            number=answer.number,
            outcome=answer.outcome,
            seconds=answer.seconds,
            costs=tuple(each.amount for each in spent),
            models=tuple(dict.fromkeys(self._clean(each.model) for each in spent)),
            error=error and self._clean(error),
            undone=entry.id not in self._standing,
            change=await self._change(before, entry.id),
        )

    async def _change(self, before: str | None, answer: str) -> Change:
        try:
            return change_of(await diff_between(self._branch, before, answer), self._clean)
        except Problem as problem:
            note = self._clean(f"There is no diff. {problem}")
            return Change(self._sizes.get(answer), notes=(note,))

    def _clean(self, text: str) -> str:
        return _clean(self._branch, text)
