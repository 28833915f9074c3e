"""Fetches the issues, pull requests and CI runs that a prompt names, as quoted background."""

from collections.abc import Iterable, Iterator

import anyio

from bot.branches.branch import Branch
from bot.branches.records import Accepted
from bot.chat.desk import Desk
from bot.chat.prompts.hearing import Heard
from bot.forge.items import Passage
from bot.problem import Problem
from bot.render.text.dialect import ADDRESS
from bot.workspace.git.refs import pull_number

_MOST = 5
_PATIENCE = 30  # seconds for them all


async def look_up(desk: Desk, branch: Branch, heard: Heard, *, newly_aimed: bool) -> None:
    """Adds to what was heard. What waited for a repository to be picked has its turn then."""
    repo = branch.repo
    if not (repo and (repository := desk.github.repository(repo.url))):
        return
    said = [heard.said, *reversed([*heard.discussion, *heard.background])]
    texts = [*_naming([*said, *branch.pending.values()] if newly_aimed else said)]
    if newly_aimed and (number := pull_number(branch.target.ref or "")):
        texts.insert(0, f"#{number}")
    references = [*dict.fromkeys(each for text in texts for each in repository.references(text))]
    deadline = anyio.current_time() + _PATIENCE
    for reference in references[:_MOST]:
        try:
            with anyio.move_on_after(deadline - anyio.current_time()):
                heard.background += map(from_github, await repository.quote(reference))
                continue
            raise Problem("GitHub did not answer in time.")
        except Problem as problem:
            note = f"{reference} could not be read. {problem}"
            heard.notes.append(desk.services.secrets.mask(f"From GitHub, {note}"))
            heard.background.append(Accepted(speaker=None, text=note, background=True))
    if more := references[_MOST:]:
        heard.notes.append(f"I read {_MOST} things on GitHub for one prompt, so not {more[0]}.")


def from_github(passage: Passage) -> Accepted:
    return Accepted(
        speaker=passage.author,
        text=passage.text,
        background=True,
        source="github",
        about=passage.about,
        time=passage.time,
    )


def _naming(said: Iterable[Accepted]) -> Iterator[str]:
    """In talk, a number may be anything, so only links count. A stranger's do not."""
    for each in said:
        if not each.background:
            yield each.text
        elif each.speaker and each.source in ("user", "app"):
            yield " ".join(link[0] for link in ADDRESS.finditer(each.text))
