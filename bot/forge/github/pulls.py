"""Reading, opening and editing pull requests.

What people wrote under an issue or a pull request, as far as its page shows it.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from bot.forge.github import payloads
from bot.forge.github.client import Endpoints, Forbidden, Invalid, Missing
from bot.forge.github.payloads import shortened, visible
from bot.forge.items import Pull
from bot.problem import Problem

MAX_TITLE = 256
MAX_BODY = 65_536
# The second is for a repository that has no branch yet.
_NOTHING_TO_PULL = re.compile(r"no (commits|changes) between|`(base|head)` is invalid", re.I)

_CONCESSIONS = {
    "draft pull requests are not supported": "draft",
    # Only a fork that a person owns can be opened to the maintainers.
    "fork_collab": "maintainer_can_modify",
}
"""What to switch off when GitHub complains of it."""


def plain(pull: payloads.Pull) -> Pull:
    return Pull(
        number=pull.number,
        url=pull.html_url,
        title=pull.title,
        body=pull.body,
        state="merged" if pull.merged_at else "open" if pull.state == "open" else "closed",
        draft=pull.draft,
        base=pull.base.ref,
        head=pull.head.ref,
        from_fork=pull.head.repo != pull.base.repo,
        commit=pull.head.sha,
    )


async def read(endpoints: Endpoints, number: int) -> payloads.Pull:
    return await endpoints.get(payloads.Pull, f"pulls/{number}", f"pull request #{number}")


async def find(endpoints: Endpoints, head: str, branch: str) -> Pull | None:
    label = _label(head, branch)
    for pull in await endpoints.pages(payloads.Pull, "pulls", "the pull requests", head=label):
        # The filter cannot tell two repositories of one owner apart.
        if pull.head.ref == branch and pull.head.repo and pull.head.repo.full_name == head:
            return plain(pull)
    return None


async def create(
    endpoints: Endpoints, head: str, branch: str, base: str, title: str, body: str
) -> Pull:
    data = {"head": _label(head, branch), "base": base, "draft": True} | _fitted(title, body)
    if head.lower() != endpoints.name.lower():
        data["head_repo"] = head
    while True:
        if pull := await find(endpoints, head, branch):
            return pull
        try:
            made = await endpoints.ask(payloads.Pull, "POST", "pulls", "a new pull request", data)
        except (Forbidden, Missing) as denial:
            raise _explained(denial, endpoints, head) from None
        except Invalid as refusal:
            words = str(refusal).lower()
            if "already exists" in words and (pull := await find(endpoints, head, branch)):
                return pull
            conceded = data | {key: False for cue, key in _CONCESSIONS.items() if cue in words}
            if conceded == data:
                raise
            data = conceded
        else:
            return plain(made)


async def require_right_to_open(endpoints: Endpoints, head: Endpoints) -> None:
    """Raise a `Problem` unless the token may open pull requests from `head`. None is opened.

    A repository's `permissions` describe the account, and no read tells what a fine-grained token
    may do. So this asks for a pull request from a branch into itself. GitHub refuses that as
    invalid, but only once the token has passed.
    """
    try:
        base, fork = await endpoints.details(), await head.details()
        if (base.source or base).full_name != (fork.source or fork).full_name:
            raise Problem(f"{fork.full_name} is no fork of {base.full_name}. Check `push_url`.")
        if fork.permissions.pull and not fork.permissions.push:
            raise Problem(
                f"The token's account may not write to {fork.full_name}. "
                "Give it write access, or set `push_url` to a fork that it may write to."
            )
        data = {"title": "forkbot doctor", "head": base.default_branch, "base": base.default_branch}
        made = await endpoints.ask(payloads.Pull, "POST", "pulls", "a new pull request", data)
    except (Forbidden, Missing) as denial:
        raise _explained(denial, endpoints, head.name) from None
    except Invalid as refusal:
        # The account may write to its fork alone, and the branch of this request is not there.
        needs_its_fork = fork != base and "must be a collaborator" in str(refusal)
        if not (needs_its_fork or _NOTHING_TO_PULL.search(str(refusal))):
            raise
    else:
        raise Problem(f"The server accepted an empty one, unlike GitHub. Close {made.html_url}.")


def _explained(denial: Problem, endpoints: Endpoints, head: str) -> Problem:
    """Return the denial, with another remedy if no permission could mend it."""
    owners = {name.partition("/")[0].lower() for name in (endpoints.name, head)}
    if len(owners) == 1 or not (endpoints.api().oauth_token or "").startswith("github_pat_"):
        return denial
    return Problem(
        f"A fine-grained token serves one owner only, so it cannot open a pull request from {head} "
        f"to {endpoints.name}. Use a classic token, or a fork that has the same owner."
    )


async def update(endpoints: Endpoints, number: int, title: str | None, body: str | None) -> Pull:
    if not (data := _fitted(title, body)):
        return plain(await read(endpoints, number))
    what = f"pull request #{number}"
    return plain(await endpoints.ask(payloads.Pull, "PATCH", f"pulls/{number}", what, data))


def _label(head: str, branch: str) -> str:
    return f"{head.partition('/')[0]}:{branch}"


def _fitted(title: str | None, body: str | None) -> dict[str, str]:
    fields = {}
    if title is not None:
        title = " ".join(title.split())
        fields["title"] = title if len(title) <= MAX_TITLE else f"{title[: MAX_TITLE - 1]}…"
    if body is not None:
        fields["body"] = shortened(body, MAX_BODY)
    return fields


@dataclass(frozen=True)
class Remark:
    key: str
    author: payloads.User
    time: datetime
    url: str
    text: str
    verdict: str | None = None
    """A review's state, in GitHub's spelling. None for a comment."""
    parts: tuple[str, ...] = ()
    """The addresses of a review's comments on lines."""


async def comments(endpoints: Endpoints, topic: payloads.Topic) -> list[Remark]:
    path, what = f"issues/{topic.number}/comments", f"the comments on #{topic.number}"
    return [
        Remark(f"comment:{comment.id}", comment.user, comment.created_at, comment.html_url, text)
        for comment in await endpoints.pages(payloads.Comment, path, what, total=topic.comments)
        if not comment.minimized and (text := visible(comment.body))
    ]


async def reviews(endpoints: Endpoints, number: int) -> list[Remark]:
    what = f"the reviews of #{number}"
    # Reviews come first: one that is submitted between the two reads must not lose its comments.
    submitted = await endpoints.pages(payloads.Review, f"pulls/{number}/reviews", what)
    if not submitted:
        return []
    newest_first = await endpoints.pages(
        payloads.LineComment, f"pulls/{number}/comments", what, sort="created", direction="desc"
    )
    by_review = defaultdict(list)
    for comment in reversed(newest_first):
        if not comment.minimized and visible(comment.body):
            by_review[comment.pull_request_review_id].append(comment)
    remarks = (_review(review, by_review[review.id]) for review in submitted)
    return [remark for remark in remarks if remark]


def _review(review: payloads.Review, lines: list[payloads.LineComment]) -> Remark | None:
    if review.state == "PENDING" or not review.submitted_at:  # the token's owner sees their own
        return None
    said = [visible(review.body), *(f"{_place(line)}: {visible(line.body)}" for line in lines)]
    text = "\n\n".join(filter(None, said))
    if not text and review.state != "CHANGES_REQUESTED":
        return None
    return Remark(
        key=f"review:{review.id}",
        author=review.user,
        time=review.submitted_at,
        url=review.html_url,
        text=text or "(Changes requested, without a comment.)",
        verdict=review.state,
        parts=tuple(line.html_url for line in lines),
    )


def _place(comment: payloads.LineComment) -> str:
    if comment.line:
        first = f"{comment.start_line}-" if comment.start_line else ""
        side = " (before the change)" if comment.side == "LEFT" else ""
        return f"{comment.path}:{first}{comment.line}{side}"
    if comment.original_line:
        return f"{comment.path}:{comment.original_line} (of an earlier commit)"
    return comment.path
