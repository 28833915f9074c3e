"""Reads, opens and edits pull requests, and reads the comments and reviews on them."""

import re
from collections import defaultdict
from datetime import datetime

from bot.forge.errors import AccessDenied, InvalidRequest, NotFound
from bot.forge.github import payloads
from bot.forge.github.client import RepositoryClient
from bot.forge.items import Comment, Issue, LineComment, PullRequest, Verdict
from bot.forge.proof_part import split_body
from bot.problem import Problem

_VERDICTS: dict[str, Verdict] = {
    "APPROVED": "approved",
    "CHANGES_REQUESTED": "changes_requested",
    "DISMISSED": "dismissed",
}
# GitHub says `is invalid` for a repository that has no branch yet.
_NOTHING_TO_PULL = re.compile(r"no (commits|changes) between|`(base|head)` is invalid", re.I)

_FALLBACKS = {
    "draft pull requests are not supported": "draft",
    # Only a fork that a person owns can be opened to the maintainers.
    "fork_collab": "maintainer_can_modify",
}
"""The option to switch off when GitHub's refusal has one of these phrases."""


def issue_from(issue: payloads.Issue) -> Issue:
    return Issue(
        number=issue.number,
        url=issue.html_url,
        title=issue.title,
        body=issue.body,
        author=issue.user.login,
        created=issue.created_at,
        labels=issue.label_names,
        comment_count=issue.comments,
        state=f"{issue.state} ({issue.state_reason})" if issue.state_reason else issue.state,
    )


def from_payload(pull: payloads.PullDetails) -> PullRequest:
    body, proof = split_body(pull.body)
    return PullRequest(
        number=pull.number,
        url=pull.html_url,
        title=pull.title,
        body=body,
        state="merged" if pull.merged_at else "open" if pull.state == "open" else "closed",
        draft=pull.draft,
        base=pull.base.ref,
        head=pull.head.ref,
        from_fork=pull.head.repo != pull.base.repo,
        commit=pull.head.sha,
        proof=proof,
        author=pull.user.login,
        created=pull.created_at,
        labels=pull.label_names,
        comment_count=pull.comments,
        has_conflict=None if pull.mergeable is None else not pull.mergeable,
        file_count=pull.changed_files,
        ended=pull.merged_at or pull.closed_at,
        merged_by=pull.merged_by.login if pull.merged_by else None,
    )


async def read(client: RepositoryClient, number: int) -> payloads.PullDetails:
    return await client.get(payloads.PullDetails, f"pulls/{number}", f"pull request #{number}")


async def find(client: RepositoryClient, head: str, branch: str) -> PullRequest | None:
    """Return the open pull request from a branch of the repository `head`, if there is one."""
    label = _head_label(head, branch)
    for pull in await client.get_all(
        payloads.PullDetails, "pulls", "the pull requests", head=label
    ):
        # The filter cannot tell two repositories of one owner apart.
        if pull.head.ref == branch and pull.head.repo and pull.head.repo.full_name == head:
            return from_payload(pull)
    return None


async def create(
    client: RepositoryClient, head: str, branch: str, base: str, title: str, body: str
) -> PullRequest:
    """Return the open pull request from a branch of `head`, opening one if there is none."""
    data = {"head": _head_label(head, branch), "base": base, "draft": True}
    data |= {"title": title, "body": body}
    if head.lower() != client.name.lower():
        data["head_repo"] = head
    while True:
        if pull := await find(client, head, branch):
            return pull
        try:
            created = await client.request(
                payloads.PullDetails, "POST", "pulls", "a new pull request", data
            )
        except (AccessDenied, NotFound) as denial:
            raise _with_token_remedy(denial, client, head) from None
        except InvalidRequest as refusal:
            message = str(refusal).lower()
            if "already exists" in message and (pull := await find(client, head, branch)):
                return pull
            reduced = data | {key: False for phrase, key in _FALLBACKS.items() if phrase in message}
            if reduced == data:
                raise
            data = reduced
        else:
            return from_payload(created)


async def update(
    client: RepositoryClient, number: int, title: str | None, body: str | None
) -> PullRequest:
    """Change a pull request's title or body. None leaves one as it is."""
    data = {key: text for key, text in (("title", title), ("body", body)) if text is not None}
    what = f"pull request #{number}"
    return from_payload(
        await client.request(payloads.PullDetails, "PATCH", f"pulls/{number}", what, data)
    )


async def require_right_to_open(client: RepositoryClient, head: RepositoryClient) -> None:
    """Raise a `Problem` unless the token may open pull requests from `head`. None is opened.

    A repository's `permissions` describe the account, and no read tells what a fine-grained token
    may do. So this asks for a pull request from a branch into itself. GitHub refuses that as
    invalid, but only once the token has passed.
    """
    try:
        base, fork = await client.details(), await head.details()
        if (base.source or base).full_name != (fork.source or fork).full_name:
            raise Problem(f"{fork.full_name} is no fork of {base.full_name}. Check `push_url`.")
        if fork.permissions.pull and not fork.permissions.push:
            raise Problem(
                f"The token's account may not write to {fork.full_name}. "
                "Give it write access, or set `push_url` to a fork that it may write to."
            )
        data = {"title": "forkbot doctor", "head": base.default_branch, "base": base.default_branch}
        created = await client.request(
            payloads.PullDetails, "POST", "pulls", "a new pull request", data
        )
    except (AccessDenied, NotFound) as denial:
        raise _with_token_remedy(denial, client, head.name) from None
    except InvalidRequest as refusal:
        # The account may write to its fork alone, and the branch of this request is not there.
        needs_its_fork = fork != base and "must be a collaborator" in str(refusal)
        if not (needs_its_fork or _NOTHING_TO_PULL.search(str(refusal))):
            raise
    else:
        raise Problem(f"The server accepted an empty one, unlike GitHub. Close {created.html_url}.")


async def comments(client: RepositoryClient, number: int, total: int) -> list[Comment]:
    """Return the comments under an issue or a pull request, without hidden ones."""
    path, what = f"issues/{number}/comments", f"the comments on #{number}"
    return [
        Comment(
            key=f"comment:{comment.id}",
            url=comment.html_url,
            author=comment.user.login,
            by_bot=comment.user.is_bot,
            time=comment.created_at,
            body=comment.body,
        )
        for comment in await client.get_all(payloads.IssueComment, path, what, total=total)
        if not comment.minimized
    ]


async def reviews(client: RepositoryClient, number: int) -> list[Comment]:
    """Return the submitted reviews of a pull request, each with its comments on lines."""
    return [
        Comment(
            key=f"review:{review.id}",
            url=review.html_url,
            author=review.user.login,
            by_bot=review.user.is_bot,
            time=time,
            body=review.body,
            verdict=_VERDICTS.get(review.state, "commented"),
            lines=tuple(map(line_comment_from, lines)),
        )
        for review, time, lines in await read_reviews(client, number)
    ]


async def read_reviews(
    client: RepositoryClient, number: int
) -> list[tuple[payloads.ReviewDetails, datetime, list[payloads.LineComment]]]:
    """Return each submitted review with its time and its comments on lines, without hidden ones."""
    what = f"the reviews of #{number}"
    # Reviews come first: one that is submitted between the two reads must not lose its comments.
    submitted = await client.get_all(payloads.ReviewDetails, f"pulls/{number}/reviews", what)
    if not submitted:
        return []
    newest_first = await client.get_all(
        payloads.LineComment, f"pulls/{number}/comments", what, sort="created", direction="desc"
    )
    by_review = defaultdict(list)
    for comment in reversed(newest_first):
        if not comment.minimized:
            by_review[comment.pull_request_review_id].append(comment)
    return [
        (review, review.submitted_at, by_review[review.id])
        for review in submitted
        if review.state != "PENDING" and review.submitted_at  # the token's owner sees their own
    ]


def line_comment_from(comment: payloads.LineComment) -> LineComment:
    return LineComment(
        id=str(comment.id),
        url=comment.html_url,
        body=comment.body,
        path=comment.path,
        line=comment.line or comment.original_line,
        start_line=comment.start_line,
        is_on_old_side=comment.side == "LEFT",
        is_outdated=comment.line is None,
        hunk=comment.diff_hunk,
        conversation=str(comment.in_reply_to_id or comment.id),
    )


def _with_token_remedy(denial: Problem, client: RepositoryClient, head: str) -> Problem:
    """Return the denial, with another remedy if no permission could help."""
    owners = {name.partition("/")[0].lower() for name in (client.name, head)}
    if len(owners) == 1 or not (client.api.oauth_token or "").startswith("github_pat_"):
        return denial
    return Problem(
        f"A fine-grained token serves one owner only, so it cannot open a pull request from {head} "
        f"to {client.name}. Use a classic token, or a fork that has the same owner."
    )


def _head_label(head: str, branch: str) -> str:
    return f"{head.partition('/')[0]}:{branch}"
