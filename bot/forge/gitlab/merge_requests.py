"""Reads, opens and edits merge requests."""

import re
from contextlib import suppress
from urllib.parse import quote

from bot.forge.errors import AccessDenied, InvalidRequest, NotFound
from bot.forge.gitlab import payloads
from bot.forge.gitlab.project import ProjectClient
from bot.forge.gitlab.quick_actions import defuse
from bot.forge.items import ChangedFile, PullRequest
from bot.forge.proof_part import split_body
from bot.problem import Problem

_DRAFT_PREFIX = re.compile(r"\A(?:(?:\[draft\]|\(draft\)|draft:)\s*)+", re.I)


async def read(project: ProjectClient, number: int) -> payloads.MergeRequest:
    path, what = f"merge_requests/{number}", f"merge request !{number}"
    return await project.get(payloads.MergeRequest, path, what)


async def as_pull(project: ProjectClient, request: payloads.MergeRequest) -> PullRequest:
    """Translate a merge request. One that GitLab has not yet prepared names no commit."""
    body, proof = split_body(request.description)
    ended = {"merged": request.merged_at, "closed": request.closed_at}
    is_merged = request.state == "merged"
    return PullRequest(
        number=request.iid,
        url=request.web_url,
        title=_plain(request.title),
        body=body,
        proof=proof,
        author=request.author.username,
        created=request.created_at,
        labels=request.labels,
        comment_count=request.user_notes_count,
        # A merge request is `locked` while it is being merged.
        state="merged" if is_merged else "closed" if request.state == "closed" else "open",
        draft=request.draft,
        base=request.target_branch,
        head=request.source_branch,
        from_fork=request.source_project_id != request.target_project_id,
        commit=request.sha or await _branch_tip(project, request),
        has_conflict=_has_conflict(request),
        file_count=int(request.changes_count) if request.changes_count.isdecimal() else None,
        ended=ended.get(request.state),
        merged_by=request.merge_user.username if is_merged and request.merge_user else None,
    )


async def files(project: ProjectClient, number: int) -> list[ChangedFile]:
    path, what = f"merge_requests/{number}/diffs", f"the files of !{number}"
    return [_changed_file(diff) for diff in await project.get_all(payloads.Diff, path, what)]


async def create(
    project: ProjectClient, head: ProjectClient, branch: str, base: str, title: str, body: str
) -> payloads.MergeRequest:
    """Return the open merge request from a branch of `head`, opening a draft if there is none."""
    if found := await _find(project, head, branch):
        return found
    data = {
        "source_branch": branch,
        "target_branch": base,
        "target_project_id": await project.id(),
        "title": f"Draft: {_plain(title)}",
        "description": body,
        "allow_collaboration": await head.id() != await project.id(),
    }
    try:
        return await _post(head, data)
    except InvalidRequest:
        if found := await _find(project, head, branch):  # someone was faster
            return found
        raise


async def update(
    project: ProjectClient, number: int, title: str | None, body: str | None
) -> payloads.MergeRequest:
    """Change a title or a description. None leaves one as it is, and a draft stays a draft."""
    if title is None and body is not None:
        return await _put(project, number, {"description": body})
    request = await read(project, number)
    title = request.title if title is None else f"{'Draft: ' * request.draft}{_plain(title)}"
    return await _retitle(project, request, title, body)


async def mark_ready(project: ProjectClient, number: int) -> None:
    request = await read(project, number)
    if request.draft and (await _retitle(project, request, _plain(request.title), None)).draft:
        raise Problem(f"GitLab still takes !{number} for a draft. Give it another title.")


async def require_right_to_open(project: ProjectClient, head: ProjectClient) -> None:
    """Raise a `Problem` unless the token may open merge requests from `head`. None is opened.

    A role may come from a group, and a scope may withhold it. So this asks for a merge request from
    a branch into itself. GitLab refuses that as invalid, but only once the token has passed.
    """
    base, fork = await project.details(), await head.details()
    names = base.path_with_namespace, fork.path_with_namespace
    if base.archived or not base.merge_requests_enabled:
        raise Problem(f"{names[0]} is archived, or has merge requests turned off for this account.")
    if base.id != fork.id and await _origin(project, base) != await _origin(project, fork):
        raise Problem(f"{names[1]} is no fork of {names[0]}. Check `push_url`.")
    branch = fork.default_branch or "main"
    data = {"title": "forkbot doctor", "source_branch": branch, "target_branch": branch}
    try:
        created = await _post(head, {**data, "target_project_id": fork.id})
    except InvalidRequest:
        return
    except AccessDenied as denial:
        needs = f"It needs the scope `api`, and the role Developer in {names[1]}."
        raise AccessDenied(f"{denial} {needs}") from None
    raise Problem(f"The server accepted an empty one, unlike GitLab. Close {created.web_url}.")


async def _origin(project: ProjectClient, details: payloads.Project) -> int:
    """Return the project that a chain of forks began with, as far as the token can see."""
    while details.forked_from_project:
        details = await project.with_id(details.forked_from_project.id).details()
    return details.id


async def _find(
    project: ProjectClient, head: ProjectClient, branch: str
) -> payloads.MergeRequest | None:
    model, query = payloads.MergeRequest, {"state": "opened", "source_branch": branch}
    for request in await project.get_all(model, "merge_requests", "the merge requests", query):
        if request.source_project_id == await head.id():
            return request
    return None


async def _post(head: ProjectClient, data: dict[str, object]) -> payloads.MergeRequest:
    model, what = payloads.MergeRequest, "a new merge request"
    return await head.write(model, "POST", "merge_requests", what, data)


async def _put(project: ProjectClient, number: int, data: dict[str, str]) -> payloads.MergeRequest:
    path, what = f"merge_requests/{number}", f"merge request !{number}"
    return await project.write(payloads.MergeRequest, "PUT", path, what, data)


async def _retitle(
    project: ProjectClient, request: payloads.MergeRequest, title: str, body: str | None
) -> payloads.MergeRequest:
    # At any edit, some versions of GitLab run what the stored description holds, as the editor.
    stored = request.description
    if body is None and defuse(stored).splitlines() != stored.splitlines():
        body = stored
    data = {"title": title} if body is None else {"title": title, "description": body}
    return await _put(project, request.iid, data)


async def _branch_tip(project: ProjectClient, request: payloads.MergeRequest) -> str:
    """Return the commit of the source branch, or nothing if that is gone."""
    if request.source_project_id:
        with suppress(NotFound):
            source = project.with_id(request.source_project_id)
            path = f"repository/branches/{quote(request.source_branch, safe='')}"
            return (await source.get(payloads.Branch, path, "the source branch")).commit.id
    return ""


def _plain(title: str) -> str:
    """Return a title without the prefixes that make it a draft."""
    return _DRAFT_PREFIX.sub("", title) or title


def _has_conflict(request: payloads.MergeRequest) -> bool | None:
    # GitLab's own `has_conflicts` also holds for a branch that is missing or has no commits.
    is_empty = request.changes_count in ("", "0")
    if is_empty or request.detailed_merge_status == "commits_status":
        return None
    return {"can_be_merged": False, "cannot_be_merged": True}.get(request.merge_status)


def _changed_file(diff: payloads.Diff) -> ChangedFile:
    patch = diff.diff.removesuffix("\n") if diff.diff.startswith("@@") else ""
    kinds = {"added": diff.new_file, "removed": diff.deleted_file, "renamed": diff.renamed_file}
    return ChangedFile(
        path=diff.new_path,
        old_path=diff.old_path if diff.renamed_file else None,
        status=next((kind for kind, is_so in kinds.items() if is_so), "modified"),
        added=patch.count("\n+"),
        removed=patch.count("\n-"),
        patch=patch,
    )
