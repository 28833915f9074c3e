"""Which repository and ref a first prompt is to run on, and the question if that is unclear."""

from bot.branches.branch import Branch
from bot.branches.records import Target
from bot.chat.access import pick_repo, usable_repos
from bot.chat.desk import Desk
from bot.chat.incoming import Incoming
from bot.chat.prompts.options import Options
from bot.problem import Problem
from bot.render.page import Button

_MOST_BUTTONS = 5
_LONGEST_LABEL = 70  # characters


def aim(desk: Desk, branch: Branch, act: Incoming, options: Options) -> None:
    """Record the repository and the ref, or raise what stands in the way."""
    repos, target = desk.services.repos, branch.target
    if branch.base:
        if options.repo not in (None, target.repo) or options.branch not in (None, target.ref):
            raise Problem(
                f"This thread already has its clone of `{target.repo}`. "
                "Start a new thread for another repository or branch, or reply to go on here."
            )
        return
    named = _repo_at(desk, act, options.pull_of) if options.pull_of else options.repo
    wanted, repo = pick_repo(repos, act, target, named)
    aimed = Target(repo=repo, ref=options.branch or target.ref, unsure=repo is None)
    if aimed != target:
        branch.record(aimed)
    if repo is None:
        raise Problem(which_repo(wanted))


def which_repo(unknown: str | None) -> str:
    return f"There is no repository `{unknown}` here." if unknown else "Which repository?"


def with_choices(
    desk: Desk, branch: Branch, act: Incoming, question: str
) -> tuple[str, list[Button]]:
    """A question with the ways to answer it, unless the thread already has its clone."""
    if branch.base:
        return question, []
    names = usable_repos(desk.services.repos, act)
    replies = ", ".join(f"`repo:{name}`" for name in names)
    buttons = [Button(name, f"repo:{name}") for name in names if len(name) <= _LONGEST_LABEL]
    return f"{question} Reply with one of {replies}.", buttons[:_MOST_BUTTONS]


def _repo_at(desk: Desk, act: Incoming, address: str) -> str:
    """A link names its own repository, whatever the channel's is."""
    repos, linked = desk.services.repos, desk.github.repository(address)
    for name in usable_repos(repos, act):
        known = desk.github.repository(repos[name].url)
        if known and linked and known.name.lower() == linked.name.lower():
            return name
    raise Problem(f"That pull request is in {address}, which is not set up here.")
