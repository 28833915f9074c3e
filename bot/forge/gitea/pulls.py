"""Reads, opens and edits pull requests. On Gitea, a draft is a title with a prefix."""

import codecs
import re
from typing import Any

from bot.forge.errors import InvalidRequest, NotFound
from bot.forge.gitea import payloads
from bot.forge.gitea.client import GiteaClient
from bot.forge.items import ChangedFile, Issue, PullRequest
from bot.forge.proof_part import split_body
from bot.problem import Problem

_DRAFT = "WIP: "
_DRAFT_PREFIXES = re.compile(r"^(?:(?:WIP:|\[WIP\])\s*)+", re.I)
_STATUSES = {"changed": "modified", "deleted": "removed"}
_MAX_DIFF_BYTES = 8 << 20
_DIFF_PATH = re.compile(rb'^(?:---|\+\+\+) (?:"[ab]/(.*)"|[ab]/(.*?))\t?$', re.M)


def issue_from(issue: payloads.GiteaTopic) -> Issue:
    return Issue(title=issue.title, body=issue.body, state=issue.state, **_topic_fields(issue))


def pull_from(pull: payloads.GiteaPull, has_conflict: bool | None = None) -> PullRequest:
    body, proof = split_body(pull.body)
    return PullRequest(
        title=_plain_title(pull),
        body=body,
        state="merged" if pull.merged else "open" if pull.state == "open" else "closed",
        draft=pull.draft,
        base=pull.base.label,
        head=pull.head.label or pull.head.ref,
        # A request made by AGit has no branch here, so nothing can be pushed to it.
        from_fork=pull.head.repo != pull.base.repo or not pull.head.label,
        commit=pull.head.sha,
        proof=proof,
        has_conflict=has_conflict,
        file_count=pull.changed_files,
        ended=pull.merged_at or pull.closed_at,
        merged_by=pull.merged_by.login if pull.merged_by else None,
        **_topic_fields(pull),
    )


async def read(client: GiteaClient, number: int) -> payloads.GiteaPull:
    return await client.get(payloads.GiteaPull, f"pulls/{number}", f"pull request #{number}")


async def list_files(client: GiteaClient, number: int) -> list[payloads.GiteaFile]:
    path, what = f"pulls/{number}/files", f"the files of #{number}"
    return await client.get_all(payloads.GiteaFile, path, what)


async def changed_files(client: GiteaClient, number: int) -> list[ChangedFile]:
    """Return a pull request's files. Their list has no hunks, so those come from the diff."""
    files = await list_files(client, number)
    path, what = f"pulls/{number}.diff", f"the diff of #{number}"
    patches = _patches_by_path(await client.read_bytes(path, what, _MAX_DIFF_BYTES))
    return [
        ChangedFile(
            path=file.filename,
            old_path=file.previous_filename or None,
            status=_STATUSES.get(file.status, file.status),
            added=file.additions,
            removed=file.deletions,
            patch=client.api.secrets.mask(patches.get(file.filename, "")),
        )
        for file in files
    ]


async def create(
    client: GiteaClient, head: str, branch: str, base: str, title: str, body: str
) -> PullRequest:
    """Return the open pull request from a branch of `head`, opening a draft if there is none."""
    if found := await _find(client, head, branch):
        return found
    is_own = head.lower() == client.name.lower()
    source = branch if is_own else f"{head.partition('/')[0]}:{branch}"
    data = {"head": source, "base": base, "title": _DRAFT + title, "body": body}
    try:
        created = await client.send(payloads.GiteaPull, "POST", "pulls", "a new pull request", data)
    except NotFound:
        raise NotFound(
            f"Gitea did not find the branch {branch} of {head}, or {base} of {client.name}. Check "
            "that both are there, and that the repository takes pull requests from that one."
        ) from None
    except InvalidRequest:  # 409, if one was opened meanwhile
        if found := await _find(client, head, branch):
            return found
        raise
    if not created.draft:  # the server was given other prefixes for drafts
        created = await _patch(client, created.number, {"title": title})
    return pull_from(created)


async def update(
    client: GiteaClient, number: int, title: str | None, body: str | None
) -> PullRequest:
    """Change a title or a body. None leaves one as it is, and a draft stays a draft."""
    if title is not None and (await read(client, number)).draft:
        title = _DRAFT + title
    data = {key: text for key, text in (("title", title), ("body", body)) if text is not None}
    return pull_from(await _patch(client, number, data))


async def mark_ready(client: GiteaClient, number: int) -> None:
    pull = await read(client, number)
    if pull.draft and (await _patch(client, number, {"title": _plain_title(pull)})).draft:
        raise Problem(f"Gitea still takes #{number} for a draft. Change its title there.")


async def require_right_to_open(client: GiteaClient, head: GiteaClient) -> None:
    """Raise a `Problem` unless the token may open pull requests from `head`. None is opened.

    No read tells a token's scopes. So this asks for a pull request from a branch into itself,
    which Gitea refuses as invalid, but only once the token has passed.
    """
    base, fork = await client.details(), await head.details()
    if base.full_name not in (fork.full_name, fork.parent and fork.parent.full_name):
        raise Problem(f"{fork.full_name} is no fork of {base.full_name}. Check `push_url`.")
    if not base.has_pull_requests:
        raise Problem(f"{base.full_name} has pull requests switched off. Enable them there.")
    if not fork.permissions.push:
        raise Problem(
            f"The token's account may not write to {fork.full_name}. "
            "Give it write access, or set `push_url` to a fork that it may write to."
        )
    data = {"title": "forkbot doctor", "head": base.default_branch, "base": base.default_branch}
    try:
        created = await client.send(payloads.Posted, "POST", "pulls", "a new pull request", data)
    except InvalidRequest as refusal:
        if "no changes between" not in str(refusal):
            raise
    else:
        raise Problem(f"The server accepted an empty one, unlike Gitea. Close {created.html_url}.")


async def _find(client: GiteaClient, head: str, branch: str) -> PullRequest | None:
    # `pulls/BASE/HEAD` may answer with a closed one, and misses one whose base was changed.
    query = {"state": "open", "sort": "recentupdate"}
    for pull in await client.get_all(payloads.GiteaPull, "pulls", "the pull requests", query):
        source = pull.head.repo.full_name if pull.head.repo else ""
        if (source.lower(), pull.head.label) == (head.lower(), branch):
            return pull_from(await read(client, pull.number))
    return None


async def _patch(client: GiteaClient, number: int, data: dict[str, str]) -> payloads.GiteaPull:
    what = f"pull request #{number}"
    return await client.send(payloads.GiteaPull, "PATCH", f"pulls/{number}", what, data)


def _plain_title(pull: payloads.GiteaPull) -> str:
    return _DRAFT_PREFIXES.sub("", pull.title) if pull.draft else pull.title


def _topic_fields(topic: payloads.GiteaTopic) -> dict[str, Any]:
    return {
        "number": topic.number,
        "url": topic.html_url,
        "author": topic.user.login,
        "created": topic.created_at,
        "labels": tuple(label.name for label in topic.labels),
        "comment_count": topic.comments,
    }


def _patches_by_path(diff: bytes) -> dict[str, str]:
    """Split git's diff into each file's hunks. The last file of a diff that was cut has none."""
    sections = re.split(rb"(?m)^diff --git ", diff)
    patches = {}
    for section in sections[:-1] if len(diff) > _MAX_DIFF_BYTES else sections:
        header, found, hunks = section.partition(b"\n@@")
        if found and (paths := _DIFF_PATH.findall(header)):
            quoted, plain = paths[-1]  # the new path, or the old one of a file that was removed
            path = plain or codecs.decode(quoted, "unicode_escape").encode("latin-1")
            patch = b"@@" + hunks.removesuffix(b"\n")
            patches[path.decode(errors="replace")] = patch.decode(errors="replace")
    return patches
