"""The stand-in's things as JSON, with every field that GitHub's description requires."""

from zlib import crc32

from .world import Pull

_USER_LINKS = "avatar followers following gists starred subscriptions organizations repos events"
_REPO_LINKS = """archive assignees blobs branches collaborators comments commits compare contents
    contributors deployments downloads events forks git_commits git_refs git_tags hooks
    issue_comment issue_events issues keys labels languages merges milestones notifications pulls
    releases stargazers statuses subscribers subscription tags teams trees"""
_REPO_COUNTS = "forks forks_count stargazers_count watchers watchers_count size open_issues"
_REPO_FLAGS = "has_issues has_projects has_wiki has_pages has_downloads archived disabled"
_PULL_LINKS = "comments commits statuses html issue review_comments review_comment self"


def links(url, names):
    return {f"{name}_url": f"{url}/{name}" for name in names.split()}


def hrefs(url, names):
    return {"_links": {name: {"href": url} for name in names.split()}}


def each(names, value):
    return dict.fromkeys(names.split(), value)


def node(number, url):
    return {"id": number, "node_id": f"N_{number}", "html_url": url}


def times(thing):
    return each("created_at updated_at", thing.time)


def user(login):
    if login is None:
        return None
    url = f"https://github.invalid/{login}"
    return {
        **node(crc32(login.encode()), url),
        **links(url, f"{_USER_LINKS} received_events"),
        "url": url,
        "login": login,
        "gravatar_id": "",
        "type": "Bot" if login.endswith("[bot]") else "User",
        "site_admin": False,
    }


def account(login):
    return {
        **user(login),
        **each("bio blog company hireable location", None),
        **each("followers following public_gists public_repos", 0),
        **each("created_at updated_at", "2020-01-01T00:00:00Z"),
        "user_view_type": "public",
        "name": "Olive Operator",
        "email": "olive@example.com",
    }


def minimal_repository(repo):
    return {
        **node(repo.id, repo.url),
        **links(repo.url, _REPO_LINKS),
        "url": repo.url,
        "name": repo.name.partition("/")[2],
        "full_name": repo.name,
        "owner": user(repo.owner),
        "private": not repo.public,
        "description": None,
        "fork": repo.parent is not None,
    }


def repository(repo):
    return {
        **minimal_repository(repo),
        **times(repo),
        **each("git_url ssh_url clone_url svn_url", repo.url),
        **each("license mirror_url homepage language", None),
        **each(f"{_REPO_COUNTS} open_issues_count", 0),
        **each(_REPO_FLAGS, False),
        "default_branch": repo.default_branch,
        "pushed_at": repo.time,
    }


def full_repository(repo):
    return {
        **repository(repo),
        **each("network_count subscribers_count", 0),
        **(each("parent source", repository(repo.parent)) if repo.parent else {}),
        "has_discussions": False,
        # They are the account's, whatever a fine-grained token may do.
        "permissions": each("admin push", repo.writable) | {"pull": True},
    }


def _topic(topic, **more_of_label):
    label = {"id": 1, "node_id": "L_1", "url": topic.url, "color": "d73a4a", "default": False}
    label |= {"description": "", "archived_by": None} | more_of_label
    return {
        **node(topic.id, topic.url),
        "created_at": topic.time,
        "updated_at": topic.updated_at,
        **each("assignee milestone", None),
        **links(topic.url, "comments"),
        "url": topic.url,
        "number": topic.number,
        "state": "open" if topic.state == "open" else "closed",
        "title": topic.title,
        "body": topic.body or None,
        "user": user(topic.author),
        "labels": [label | {"name": name} for name in topic.labels],
        "locked": False,
        "closed_at": topic.ended_at,
        "author_association": "MEMBER",
    }


def issue(topic):
    shape = _topic(topic) | links(topic.url, "repository labels events")
    if isinstance(topic, Pull):
        shape["pull_request"] = each("url html_url diff_url patch_url", topic.url)
    return shape | {"comments": len(topic.comments), "closed_by": user(topic.ended_by)}


def issue_event(topic, event):
    return {
        **each("commit_id commit_url", None),
        **({"label": {"name": event.label, "color": "d73a4a"}} if event.label else {}),
        "id": event.id,
        "node_id": f"N_{event.id}",
        "url": topic.url,
        "actor": user(event.actor),
        "event": event.kind,
        "created_at": event.time,
        "issue": issue(topic),
    }


def _tip(repo, ref, sha):
    names = {"label": f"{repo.owner}:{ref}", "ref": ref, "sha": sha}
    return names | {"repo": repository(repo), "user": user(repo.owner)}


def simple_pull(pull):
    return {
        **_topic(pull, archived_at=None),
        **links(pull.url, "diff patch issue commits review_comments review_comment statuses"),
        **hrefs(pull.url, _PULL_LINKS),
        **each("merge_commit_sha auto_merge", None),
        "updated_at": max(pull.updated_at, pull.reviewed_at),
        "merged_at": pull.ended_at if pull.state == "merged" else None,
        "head": _tip(pull.head_repo, pull.head, pull.commit),
        "base": _tip(pull.repo, pull.base, pull.base_commit),
        "draft": pull.draft,
    }


def pull(pull):
    return simple_pull(pull) | {
        "merged": pull.state == "merged",
        "merged_by": user(pull.ended_by) if pull.state == "merged" else None,
        "mergeable": (is_mergeable := pull.is_mergeable),
        "mergeable_state": {True: "clean", False: "dirty", None: "unknown"}[is_mergeable],
        "maintainer_can_modify": False,
        "comments": len(pull.comments),
        "review_comments": sum(len(review.lines) for review in pull.reviews),
        "commits": 1,
        "additions": sum(file.count("+") for file in pull.files),
        "deletions": sum(file.count("-") for file in pull.files),
        "changed_files": len(pull.files),
    }


def file(pull, changed):
    added, gone = changed.count("+"), changed.count("-")
    counts = {"additions": added, "deletions": gone, "changes": added + gone}
    named = {"sha": pull.commit, "filename": changed.path, "status": changed.status}
    optional = {"patch": changed.patch, "previous_filename": changed.old_path}
    named |= {name: text for name, text in optional.items() if text}
    return named | counts | links(pull.url, "blob raw contents")


def _said(topic, said, anchor):
    # Everyone is a member, so that a client that trusts this field fails its tests.
    return {
        **node(said.id, f"{topic.url}#{anchor}{said.id}"),
        "user": user(said.author),
        "body": said.text,
        "author_association": "MEMBER",
    }


def comment(topic, said):
    return {
        **_said(topic, said, "issuecomment-"),
        "created_at": said.time,
        "updated_at": said.edited_at or said.time,
        **each("url issue_url", topic.url),
        "minimized": {"reason": "spam"} if said.hidden else None,
    }


def review(pull, said):
    return {
        **_said(pull, said, "pullrequestreview-"),
        **hrefs(pull.url, "html pull_request"),
        **({} if said.state == "PENDING" else {"submitted_at": said.time}),
        "pull_request_url": pull.url,
        "state": said.state,
        "commit_id": said.commit,
    }


def line_comment(pull, review, said):
    lines = "original_line" if said.is_outdated else "line original_line"
    return {
        **_said(pull, said, "discussion_r"),
        "created_at": said.time,
        "updated_at": said.edited_at or said.time,
        **hrefs(pull.url, "self html pull_request"),
        **each("url pull_request_url", pull.url),
        **each("commit_id original_commit_id", review.commit),
        **(each(lines, said.line) if said.line else {"subject_type": "file"}),
        **({"in_reply_to_id": said.answers.id} if said.answers else {}),
        "pull_request_review_id": review.id,
        "diff_hunk": said.hunk,
        "path": said.path,
        "side": "RIGHT",
    }
