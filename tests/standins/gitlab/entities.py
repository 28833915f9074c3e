"""The JSON of each record: a part of what GitLab's lib/api/entities exposes."""

from .world import DRAFT, MergeRequest, user_id


def time(moment):
    return moment and moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def user(login):
    return login and {"id": user_id(login), "username": login, "name": login, "state": "active"}


def member(login, level, is_blocked):
    state = {"state": "blocked" if is_blocked else "active", "membership_state": "active"}
    return user(login) | state | {"access_level": level, "expires_at": None}


def project(it):
    basic = {"id": it.id, "path_with_namespace": it.path, "web_url": it.url}
    forked = {"forked_from_project": {"id": it.parent.id}} if it.parent else {}
    return (
        basic
        | forked
        | {
            "default_branch": it.repo.default_branch,
            "visibility": "public" if it.is_public else "private",
            "archived": it.is_archived,
            "issues_enabled": it.has_issues,
            "merge_requests_enabled": True,
        }
    )


def _issuable(it):
    is_closed = it.state == "closed"
    return {
        "id": it.id,
        "iid": it.iid,
        "project_id": it.project.id,
        "title": it.title,
        "description": it.description,
        "state": it.state,
        "author": user(it.author),
        "labels": sorted({event.name for event in it.label_events}),
        "user_notes_count": sum(not note.system for note in it.notes),
        "created_at": time(it.created_at),
        "updated_at": time(it.updated_at),
        "closed_at": time(it.ended_at) if is_closed else None,
        "closed_by": user(it.ended_by) if is_closed else None,
        "web_url": it.url,
    }


def issue(it):
    return _issuable(it) | {"confidential": it.confidential, "moved_to_id": None}


def merge_request_basic(it):
    repo, is_merged, is_draft = it.project.repo, it.state == "merged", bool(DRAFT.match(it.title))
    is_clean = bool(it.diffs) and repo.merges_cleanly(repo.tip(it.target_branch), it.sha)
    obstacles = {
        "not_open": it.state != "opened",
        "commits_status": not it.diffs,
        "draft_status": is_draft,
        "conflict": not is_clean,
    }
    return _issuable(it) | {
        "source_branch": it.source_branch,
        "target_branch": it.target_branch,
        "source_project_id": it.source.id,
        "target_project_id": it.project.id,
        "sha": it.sha if it.is_prepared else None,
        "draft": is_draft,
        "merge_status": "can_be_merged" if is_clean else "cannot_be_merged",
        "detailed_merge_status": next((k for k, is_so in obstacles.items() if is_so), "mergeable"),
        "has_conflicts": not is_clean,
        "merged_at": time(it.ended_at) if is_merged else None,
        "merge_user": user(it.ended_by) if is_merged else None,
    }


def merge_request(it):
    return merge_request_basic(it) | {
        "changes_count": str(len(it.diffs)) if it.diffs and it.is_prepared else None,
        "diff_refs": it.diff_refs if it.is_prepared else None,
        "head_pipeline": it.head_pipeline and pipeline(it.head_pipeline),
    }


def diff(it):
    return {
        "old_path": it.old_path,
        "new_path": it.new_path,
        "diff": it.text,
        "new_file": it.status == "new file",
        "renamed_file": it.status == "rename",
        "deleted_file": it.status == "deleted file",
    }


def _position(at):
    return {"old_line": None, "new_line": None, "line_range": None} | at


def note(it, topic):
    return {
        "id": it.id,
        "type": "DiffNote" if it.position else None,
        "body": it.body,
        "author": user(it.author),
        "created_at": time(it.created_at),
        "updated_at": time(it.updated_at or it.created_at),
        "system": it.system,
        "internal": it.internal,
        "confidential": it.internal,
        "noteable_iid": topic.iid,
        "noteable_type": "MergeRequest" if isinstance(topic, MergeRequest) else "Issue",
    } | ({"position": _position(it.position)} if it.position else {})


def discussion(notes, topic):
    is_alone = len(notes) == 1 and not notes[0].position
    shown = [note(each, topic) for each in notes]
    return {"id": notes[0].discussion, "individual_note": is_alone, "notes": shown}


def draft_note(it, topic):
    return {
        "id": it.id,
        "author_id": user_id(it.author),
        "note": it.body,
        "line_code": it.position and topic.line_code(it.position),
        "position": _position(it.position or {}),
    }


def label_event(it):
    details = {"user": user(it.user), "label": {"name": it.name}, "action": "add"}
    return {"id": it.id, "created_at": time(it.created_at), **details}


def pipeline_basic(it):
    return {
        "id": it.id,
        "project_id": it.project.id,
        "sha": it.sha,
        "ref": it.ref,
        "status": it.status,
        "created_at": time(it.created_at),
        "web_url": it.url,
    }


def pipeline(it):
    return pipeline_basic(it) | {"yaml_errors": it.yaml_errors, "user": user("carol")}


def _run(it):
    details = {"status": it.status, "ref": it.pipeline.ref, "allow_failure": it.allow_failure}
    return {"id": it.id, "name": it.name, "created_at": time(it.created_at), **details}


def commit_status(it):
    return _run(it) | {"sha": it.pipeline.sha, "description": it.description, "target_url": None}


def job(it):
    url = f"{it.pipeline.project.url}/-/jobs/{it.id}"
    shown = _run(it) | {"web_url": url, "pipeline": pipeline_basic(it.pipeline)}
    if it.status == "failed":
        shown["failure_reason"] = it.failure_reason or "script_failure"
    if it.kind == "bridge":
        shown["downstream_pipeline"] = it.downstream and pipeline_basic(it.downstream)
    return shown
