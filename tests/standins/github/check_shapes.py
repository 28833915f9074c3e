"""Runs, jobs, checks and commit statuses as JSON."""

from zlib import crc32

from .shapes import each, links, minimal_repository, node, times, user


def _outcome(thing, status, conclusion):
    return {
        **node(thing.id, thing.url),
        "url": thing.url,
        "name": thing.name,
        "head_sha": thing.commit,
        "status": status,
        "conclusion": conclusion,
    }


def _timed(check):
    ended = check.time if check.conclusion else None
    timing = {"started_at": check.time, "completed_at": ended}
    return _outcome(check, check.status, check.conclusion) | timing


def run(run, attempt):
    return {
        **_outcome(run, run.status(attempt), run.conclusion(attempt)),
        **times(run),
        **links(run.url, "jobs logs check_suite artifacts cancel rerun workflow"),
        **each("repository head_repository", minimal_repository(run.repo)),
        "updated_at": max(thing.time for thing in (run, *run.jobs)),
        "run_number": 1,
        "workflow_id": crc32(run.name.encode()),
        "run_attempt": attempt,
        "head_branch": run.branch,
        "head_commit": None,
        "path": ".github/workflows/ci.yml",
        "event": "pull_request",
        "display_title": run.name,
        "pull_requests": [],
        "actor": user("carol"),
    }


def job(job):
    return {
        **_timed(job),
        **links(job.url, "run check_run"),
        **each("runner_id runner_name runner_group_id runner_group_name", None),
        "created_at": job.time,
        "run_id": job.run.id,
        "run_attempt": job.attempt,
        "workflow_name": job.run.name,
        "head_branch": job.run.branch,
        "labels": ["ubuntu-latest"],
    }


def check_run(check):
    slug = "github-actions" if check.run else "other-ci"
    app = node(1, check.url) | times(check) | each("slug name description", slug)
    app |= {"owner": user("github"), "external_url": check.url, "permissions": {}, "events": []}
    output = each("title text", None) | {"summary": None if check.run else check.log}
    return {
        **_timed(check),
        "external_id": None,
        "details_url": check.url,
        "output": output | {"annotations_count": len(check.errors), "annotations_url": check.url},
        "check_suite": {"id": 1},
        "app": app,
        "pull_requests": [],
    }


def annotation(check, level, message):
    return {
        **each("start_line end_line", 1),
        **each("start_column end_column", None),
        **each("title raw_details", ""),
        "path": ".github",
        "blob_href": f"{check.repo.url}/blob/{check.commit}/.github",
        "annotation_level": level,
        "message": message,
    }


def pending_deployment(job):
    rules = job.environment
    return {
        "environment": node(rules.id, job.repo.url) | {"name": rules.name},
        "wait_timer": rules.wait_timer,
        "wait_timer_started_at": job.time if rules.wait_timer else None,
        "current_user_can_approve": False,
        "reviewers": [{"type": "User", "reviewer": user(login)} for login in rules.reviewers],
    }


def status(status):
    return {
        **times(status),
        **each("url target_url", f"https://ci.invalid/{status.id}"),
        "id": status.id,
        "node_id": f"N_{status.id}",
        "state": status.state,
        "context": status.context,
        "description": status.description,
        "avatar_url": None,
    }


def combined_status(repo, commit, statuses):
    states = {status.state for status in statuses}
    good = "success" if states == {"success"} else "pending"
    return {
        **each("url commit_url", repo.url),
        "state": "failure" if states & {"failure", "error"} else good,
        "sha": commit,
        "repository": minimal_repository(repo),
    }
