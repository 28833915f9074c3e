"""Who a thread's commits are by, and who is credited in them and in the pull request."""

import re
import string

from bot.branches.branch import Branch
from bot.branches.history.adopt import since_replacement
from bot.branches.pushing.destination import addresses
from bot.branches.pushing.records import Packed
from bot.branches.records import Accepted
from bot.forge.github import GitHub
from bot.sessions.entries import BranchSummary
from bot.sessions.trail import Trail
from bot.workspace.publishing.packer import Authorship

_LONGEST_NAME = 80
_PUNCTUATION = set(string.punctuation) - set(".,'-_()")


async def authorship(github: GitHub, branch: Branch) -> Authorship:
    """Return the author and the trailers for the branch's new commits.

    CLA checks fail on a co-author whose address belongs to no account. So only the people whose
    address the operator has given are co-authors.
    """
    url, _ = addresses(branch)
    known = github.settings.co_authors
    trailers = (
        f"Co-authored-by: {known[person]}" if person in known else f"Requested-by: {name}"
        for person, name in contributors(branch).items()
    )
    author = await github.commit_author(url)
    former = {packed.author for packed in branch.own(Packed).values()} - {author}
    return Authorship(author, (*dict.fromkeys(trailers),), (*filter(None, former),))


def contributors(branch: Branch) -> dict[str, str]:
    """Return the names of all whose prompts and `!sh` commands led to the files, by their ids."""
    sources = _sources(branch)
    return {
        said.speaker_id or said.speaker: plain_name(branch.secrets.mask(said.speaker))
        for entry, said in branch.log.tree.everything.records(Accepted).items()
        if entry in sources and said.speaker and (not said.background or _is_command(said))
    }


def plain_name(name: str) -> str:
    """Return a name that git and GitHub read nothing into.

    People choose their names, and one could be `[skip ci]`, `fixes #1` or `@everyone`.
    """
    name = re.sub(r"(?<=\S)@\S+\.\S+", "", name)  # some give their email address as their name
    kept = "".join(c if c.isprintable() and c not in _PUNCTUATION else " " for c in name)
    words = re.sub(r"(?i)\b(GH)-(?=\d)", r"\1 ", kept).split()
    return " ".join(words)[:_LONGEST_NAME].strip() or "someone"


def _sources(branch: Branch) -> set[str]:
    """Return the entries that the model was given on the branch, or in a fork that it adopted."""
    tree, sources, visited = branch.log.tree, set[str](), set[str]()
    paths = [[*branch.path]]
    while paths:
        lasting = since_replacement(paths.pop())
        sources |= Trail(lasting).sources
        # Adopting a fork again takes back what it has undone since, so only the last time counts.
        for answer in (entry.from_id for entry in lasting if isinstance(entry, BranchSummary)):
            if (fork := tree.entries[answer].branch) not in visited:
                visited.add(fork)
                paths.append(tree.path_to(answer))
    return sources


def _is_command(said: Accepted) -> bool:
    return said.origin is not None and said.text.startswith("!sh ")
