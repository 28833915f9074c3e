"""Fetches the issues, pull requests and CI runs that a prompt names, as quoted background."""

from collections.abc import Iterable, Iterator

import anyio

from bot.branches.branch import Branch
from bot.branches.pushing.status import starting_pull
from bot.branches.records import Accepted
from bot.chat.desk import Desk
from bot.chat.prompts.hearing import Heard
from bot.forge.items import Passage
from bot.forge.references import Reference, repositories_referred_to
from bot.problem import Problem
from bot.render.phrases import naming
from bot.render.text.dialect import ADDRESS

_MOST = 5
_PATIENCE = 30  # seconds for them all


async def look_up(desk: Desk, branch: Branch, heard: Heard, *, newly_aimed: bool) -> None:
    """Add what the prompt and its background name on GitHub to what was heard.

    What the discussion links to, and the pull request of `pr:`, join the discussion, so that they
    are given again with it. What waited for a repository to be picked is looked up once one is.
    """
    repo = branch.repo
    if not (repo and (repository := desk.github.repository(repo.url))):
        return

    def named_in(texts: Iterable[str]) -> list[Reference]:
        return [*dict.fromkeys(each for text in texts for each in repository.references(text))]

    said = [heard.said, *reversed([*heard.discussion, *heard.background])]
    discussed, origin = [*heard.discussion], []
    if newly_aimed:
        said += branch.pending.values()
        discussed += branch.discussion.values()
        origin = [f"#{number}"] if (number := starting_pull(branch)) else []
    references = named_in([*origin, *pointing_texts(said)])
    of_discussion = named_in([*origin, *pointing_texts(discussed)])
    prompts = [each.text for each in said if not each.background]
    requested = named_in([*origin, *prompts])
    _tell_of_other_repositories(desk, repository.name, prompts, heard)
    deadline = anyio.current_time() + _PATIENCE
    for reference in references[:_MOST]:
        background = heard.discussion if reference in of_discussion else heard.background
        try:
            with anyio.move_on_after(deadline - anyio.current_time()):
                for passage in await repository.quote(reference):
                    # Anyone can comment on a public issue, and nobody here asked for that.
                    is_task = reference in requested and (
                        not passage.by_bystander or await repository.is_known_writer(passage.author)
                    )
                    background.append(from_github(passage, requested=is_task))
                continue
            raise Problem("GitHub did not answer in time.")
        except Problem as problem:
            note = f"{reference} could not be read. {problem}"
            heard.notes.append(desk.services.secrets.mask(f"From GitHub, {note}"))
            background.append(Accepted(speaker=None, text=note, background=True))
    if more := references[_MOST:]:
        heard.notes.append(f"I read {_MOST} things on GitHub for one prompt, so not {more[0]}.")


def _tell_of_other_repositories(desk: Desk, own: str, prompts: list[str], heard: Heard) -> None:
    """Tell the thread and the model of linked issues and the like that are not read."""
    linked = repositories_referred_to("\n".join(prompts), desk.github.settings)
    if others := [name for name in linked if name.lower() != own.lower()]:
        note = f"This thread works on `{own}`, so links into {naming(others)} are not read."
        heard.notes.append(desk.services.secrets.mask(note))
        heard.background.append(Accepted(speaker=None, text=note, background=True))


def from_github(passage: Passage, *, requested: bool = False) -> Accepted:
    return Accepted(
        speaker=passage.author,
        text=passage.text,
        background=True,
        source="github",
        about=passage.about,
        requested=requested,
        time=passage.time,
    )


def pointing_texts(said: Iterable[Accepted]) -> Iterator[str]:
    """Yield the texts that may point forkbot to something on a forge.

    In talk, a number may be anything, so only links count. A stranger's do not.
    """
    for each in said:
        if not each.background:
            yield each.text
        elif each.speaker and each.source in ("user", "app"):
            yield " ".join(link[0] for link in ADDRESS.finditer(each.text))
