"""Reads, opens and edits pull requests, and reads the comments and reviews on them."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from bot.forge.errors import AccessDenied, InvalidRequest, NotFound
from bot.forge.github import payloads
from bot.forge.github.client import RepositoryClient
from bot.forge.items import ProofPart, PullRequest
from bot.forge.proof_part import join_body, split_body
from bot.forge.text import shortened, visible_markdown
from bot.problem import Problem

_MAX_TITLE = 256
_MAX_BODY = 65_536
# GitHub says `is invalid` for a repository that has no branch yet.
_NOTHING_TO_PULL = re.compile(r"no (commits|changes) between|`(base|head)` is invalid", re.I)

_FALLBACKS = {
    "draft pull requests are not supported": "draft",
    # Only a fork that a person owns can be opened to the maintainers.
    "fork_collab": "maintainer_can_modify",
}
"""The option to switch off when GitHub's refusal has one of these phrases."""


@dataclass(frozen=True)
class DiscussionEntry:
    """A comment or a review, with the text that its page on GitHub shows."""

    key: str
    author: payloads.GitHubUser
    time: datetime
    url: str
    text: str
    verdict: str | None = None
    """A review's state, in GitHub's spelling. None for a comment."""
    line_urls: tuple[str, ...] = ()
    """The addresses of a review's comments on lines."""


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
    data = {"head": _head_label(head, branch), "base": base, "draft": True} | _text_fields(
        title, body
    )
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
    if not (data := _text_fields(title, body)):
        return from_payload(await read(client, number))
    what = f"pull request #{number}"
    return from_payload(
        await client.request(payloads.PullDetails, "PATCH", f"pulls/{number}", what, data)
    )


async def set_proof(client: RepositoryClient, pull: PullRequest, proof: ProofPart | None) -> None:
    """Replace or remove the proof of a pull request that has just been read, and keep the rest."""
    body = join_body(pull.body, proof)
    if len(body) > _MAX_BODY:  # `update` would cut it, and a person may have written it
        raise Problem("Its description leaves no room within GitHub's limit.")
    await update(client, pull.number, None, body)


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


async def comments(client: RepositoryClient, topic: payloads.IssueOrPull) -> list[DiscussionEntry]:
    """Return the comments under an issue or a pull request, without hidden or empty ones."""
    path, what = f"issues/{topic.number}/comments", f"the comments on #{topic.number}"
    return [
        DiscussionEntry(
            f"comment:{comment.id}", comment.user, comment.created_at, comment.html_url, text
        )
        for comment in await client.get_all(payloads.IssueComment, path, what, total=topic.comments)
        if not comment.minimized and (text := visible_markdown(comment.body))
    ]


async def reviews(client: RepositoryClient, number: int) -> list[DiscussionEntry]:
    """Return the submitted reviews of a pull request, each with its comments on lines."""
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
        if not comment.minimized and visible_markdown(comment.body):
            by_review[comment.pull_request_review_id].append(comment)
    entries = (_review_entry(review, by_review[review.id]) for review in submitted)
    return [entry for entry in entries if entry]


def _with_token_remedy(denial: Problem, client: RepositoryClient, head: str) -> Problem:
    """Return the denial, with another remedy if no permission could help."""
    owners = {name.partition("/")[0].lower() for name in (client.name, head)}
    if len(owners) == 1 or not (client.api().oauth_token or "").startswith("github_pat_"):
        return denial
    return Problem(
        f"A fine-grained token serves one owner only, so it cannot open a pull request from {head} "
        f"to {client.name}. Use a classic token, or a fork that has the same owner."
    )


def _head_label(head: str, branch: str) -> str:
    return f"{head.partition('/')[0]}:{branch}"


def _text_fields(title: str | None, body: str | None) -> dict[str, str]:
    """Return the title and the body that were given, cut to GitHub's limits."""
    fields = {}
    if title is not None:
        title = " ".join(title.split())
        fields["title"] = title if len(title) <= _MAX_TITLE else f"{title[: _MAX_TITLE - 1]}…"
    if body is not None:
        fields["body"] = shortened(body, _MAX_BODY)
    return fields


def _review_entry(
    review: payloads.ReviewDetails, lines: list[payloads.LineComment]
) -> DiscussionEntry | None:
    if review.state == "PENDING" or not review.submitted_at:  # the token's owner sees their own
        return None
    texts = [
        visible_markdown(review.body),
        *(f"{_location(line)}: {visible_markdown(line.body)}" for line in lines),
    ]
    text = "\n\n".join(filter(None, texts))
    if not text and review.state != "CHANGES_REQUESTED":
        return None
    return DiscussionEntry(
        key=f"review:{review.id}",
        author=review.user,
        time=review.submitted_at,
        url=review.html_url,
        text=text or "(Changes requested, without a comment.)",
        verdict=review.state,
        line_urls=tuple(line.html_url for line in lines),
    )


def _location(comment: payloads.LineComment) -> str:
    """Return the file and the lines that a comment is about."""
    if comment.line:
        first = f"{comment.start_line}-" if comment.start_line else ""
        side = " (before the change)" if comment.side == "LEFT" else ""
        return f"{comment.path}:{first}{comment.line}{side}"
    if comment.original_line:
        return f"{comment.path}:{comment.original_line} (of an earlier commit)"
    return comment.path
