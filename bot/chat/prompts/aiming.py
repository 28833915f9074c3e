"""Which repository and ref a first prompt is to run on, and the question if that is unclear."""

from collections.abc import Iterable

from bot.branches.branch import Branch
from bot.branches.records import Accepted, Target
from bot.chat.access import default_repo, pick_repo, usable_repos
from bot.chat.desk import Desk
from bot.chat.incoming import Incoming
from bot.chat.prompts.hearing import Heard
from bot.chat.prompts.options import Options
from bot.chat.prompts.references import pointing_texts
from bot.forge.addresses import leads_into
from bot.forge.references import links
from bot.problem import Problem
from bot.render.page import Button
from bot.render.phrases import naming

_MOST_BUTTONS = 5
_LONGEST_LABEL = 70  # characters


def aim(desk: Desk, branch: Branch, act: Incoming, options: Options, heard: Heard) -> None:
    """Record the repository and the ref, or raise what stands in the way."""
    repos, target = desk.services.repos, branch.target
    if branch.base:
        if options.repo not in (None, target.repo) or options.branch not in (None, target.ref):
            raise Problem(
                f"This thread already has its clone of `{target.repo}`. "
                "Start a new thread for another repository or branch, or reply to go on here."
            )
        return
    named = _repo_of_pull(desk, act, options) if options.pull_of else options.repo
    inferred = not named and (target.inferred or not target.repo)
    # A prompt that is under way keeps its repository, though the clone may not be there yet.
    is_open = inferred and not (target.repo and branch.prompted)
    linked = _linked_repos(desk, branch, act, heard) if is_open else []
    if len(linked) > 1:
        repo, question = None, f"The links lead to {naming(linked)}. {which_repo(None)}"
    else:
        wanted, repo = pick_repo(repos, act, target, named or next(iter(linked), None))
        question = which_repo(wanted)
    ref = options.branch or target.ref
    aimed = Target(repo=repo, ref=ref, unsure=repo is None, inferred=inferred)
    if aimed != target:
        branch.record(aimed)
    if repo is None:
        raise Problem(question)


def which_repo(unknown: str | None) -> str:
    return f"There is no repository `{unknown}` here." if unknown else "Which repository?"


def with_choices(
    desk: Desk, branch: Branch, act: Incoming, question: str
) -> tuple[str, list[Button]]:
    """A question with the ways to answer it, unless the thread already has its clone."""
    if branch.base:
        return question, []
    names = usable_repos(desk.services.repos, act)
    names.sort(key=lambda name: f"`{name}`" not in question)  # those that it names get a button
    replies = ", ".join(f"`repo:{name}`" for name in names)
    buttons = [Button(name, f"repo:{name}") for name in names if len(name) <= _LONGEST_LABEL]
    return f"{question} Reply with one of {replies}.", buttons[:_MOST_BUTTONS]


def _repo_of_pull(desk: Desk, act: Incoming, options: Options) -> str:
    """Return the repository of `pr:LINK`, whatever the channel's is."""
    if not (names := _repos_at(desk, act, [options.pull_of or ""])):
        raise Problem(f"That pull request is in {options.pull_of}, which is not set up here.")
    preferred = (options.repo, default_repo(desk.services.repos, act))
    return next((name for name in preferred if name and name in names), names[0])


def _linked_repos(desk: Desk, branch: Branch, act: Incoming, heard: Heard) -> list[str]:
    """Return the usable repositories that the prompt links into, or else its background does."""
    repos, settings = desk.services.repos, desk.github.settings
    default = None if branch.target.unsure else default_repo(repos, act)

    def linked_in(said: Iterable[Accepted]) -> list[str]:
        addresses = [link for text in pointing_texts(said) for link in links(text, settings)]
        return _repos_at(desk, act, addresses)

    if names := linked_in([heard.said]):
        # Several tables may have one address, as for the parts of a monorepo.
        are_rivals = len({desk.github.repository(repos[n].url) or repos[n].url for n in names}) > 1
    else:
        names = linked_in([*heard.discussion, *heard.background, *branch.pending.values()])
        are_rivals = False  # a discussion wanders, so the channel's own repository settles it
    return [default] if default and default in names and not are_rivals else names


def _repos_at(desk: Desk, act: Incoming, addresses: list[str]) -> list[str]:
    """Return the usable repositories that any of the web addresses leads into."""
    repos = desk.services.repos
    return [
        name
        for name in usable_repos(repos, act)
        if any(leads_into(address, repos[name].url) for address in addresses)
    ]
