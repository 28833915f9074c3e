"""What the names of refs stand for."""

import re

DETACHED = "refs/upstream/HEAD"
"""Where a mirror keeps the HEAD of a source that is on no branch."""


def is_plain(name: str) -> bool:
    """Whether git reads it as a name, and not as an expression or an option."""
    return not re.search(r"[\0- ~^:?*\[\\]|\.\.|@\{|^-", name)


def is_branch_name(name: str) -> bool:
    return is_plain(name) and not re.search(r"(^|/)([./]|$)|\.lock(/|$)|\.$|\x7f", name)


def meanings(ref: str) -> list[str]:
    """What a person may mean by it, the likeliest first."""
    if not is_plain(ref):
        return []
    literal = [ref] if re.fullmatch(r"refs/.+|[0-9a-fA-F]{4,40}", ref) else []
    return [f"refs/heads/{ref}", f"refs/tags/{ref}", *literal]


def pull_ref(number: int) -> str:
    return f"refs/pull/{number}/head"


def pull_number(ref: str) -> int | None:
    found = re.fullmatch(r"refs/pull/([1-9][0-9]{0,9})/head", ref)
    return int(found[1]) if found else None


def listed(listing: str) -> dict[str, str]:
    """Return the id of each ref, from the output of `ls-remote` or `show-ref`."""
    rows = re.findall(r"^([0-9a-f]{40})[\t ](refs/[^^\n]+)$", listing, re.MULTILINE)
    return {name: target for target, name in rows}


def default_ref(listing: str) -> str | None:
    """What a clone should start on, by the output of `ls-remote --symref`."""
    rows = [line.partition("\t") for line in listing.split("\n")]
    targets = {name: value for value, _, name in reversed(rows)}  # a symref's line comes first
    branches = sorted(name for name in targets if name.startswith("refs/heads/"))
    branches.sort(key=lambda name: name not in ("refs/heads/main", "refs/heads/master"))
    head = targets.get("HEAD")
    if head and not head.startswith("ref: "):
        return next((name for name in branches if targets[name] == head), DETACHED)
    if head and head.removeprefix("ref: ") in branches:
        return head.removeprefix("ref: ")
    return branches[0] if branches else None


def branch_for(name: str, commit: str) -> str:
    """The local branch of a clone that starts on this ref."""
    if name.startswith("refs/heads/"):
        return name.removeprefix("refs/heads/")
    if name.startswith("refs/tags/"):
        return f"from-{name.removeprefix('refs/tags/')}"
    if number := pull_number(name):
        return f"pr-{number}"
    return f"from-{commit[:7]}"
