"""The endpoints, with the refusals of their counterparts in GitLab's lib/api."""

from dataclasses import dataclass
from datetime import datetime

from . import entities, quick_actions
from .world import DEVELOPER, REPORTER, Note, Project, now, user_id

ROUTES = {}
_PROJECT = "/projects/{project}"
_REQUEST = "/merge_requests/{iid}"
_POSITION = {"base_sha", "start_sha", "head_sha", "position_type"}


class Refusal(Exception):
    def __init__(self, status, message, headers=None, key="message"):
        self.status, self.body, self.headers = status, {key: message}, headers or {}


class Page(list):
    """A list that is served in pages."""


@dataclass
class Call:
    gitlab: object
    user: str | None
    project: Project | None
    variables: dict
    params: dict

    @property
    def level(self):
        return self.project.members.get(self.user, 0)

    def topics(self, kind):
        if kind == "issues" and not self.project.has_issues:
            raise Refusal(403, "403 Forbidden")
        topics = self.gitlab.issues if kind == "issues" else self.gitlab.refreshed()
        is_trusted = self.level >= REPORTER
        return [
            t for t in topics if t.project is self.project and (is_trusted or not t.confidential)
        ]

    @property
    def topic(self):
        topics = self.topics(self.variables.get("kind", "merge_requests"))
        return only(each for each in topics if str(each.iid) == self.variables["iid"])

    def notes(self, topic):
        return [note for note in topic.notes if self.level >= REPORTER or not note.internal]

    def of_ci(self, records, project_of):
        if not self.project.shows_jobs:
            raise Refusal(403, "403 Forbidden")
        mine = (each for each in records if project_of(each) is self.project)
        return only(each for each in mine if str(each.id) == self.variables["id"])

    @property
    def pipeline(self):
        return self.of_ci(self.gitlab.pipelines, lambda pipeline: pipeline.project)

    @property
    def job(self):
        jobs = (job for each in self.gitlab.pipelines for job in each.jobs if job.kind == "build")
        return self.of_ci(jobs, lambda job: job.pipeline.project)


def only(found, what="Not found"):
    if (first := next(iter(found), None)) is None:
        raise Refusal(404, f"404 {what}")
    return first


def route(method, path, requires="", optional="", *, is_open=False, under=_PROJECT):
    """Only an endpoint that `is_open` answers without a token."""

    def add(handler):
        for kind in ("issues", "merge_requests") if "{kind}" in path else (None,):
            address = under + (path.replace("{kind}", kind) if kind else path)
            ROUTES[method, address] = Route(
                handler, {*requires.split()}, {*optional.split()}, is_open, kind
            )
        return handler

    return add


@dataclass
class Route:
    handler: object
    requires: set
    optional: set
    is_open: bool
    kind: str | None


# People and projects


@route("GET", "/user", under="")
def current_user(call):
    return entities.user(call.user) | {"email": "private@example.com"}


@route("GET", "/users", optional="username", under="")
def users(call):
    wanted = call.params.get("username", "").lower()
    return Page(entities.user(login) for login in call.gitlab.users if wanted in ("", login))


@route("GET", "", is_open=True)
def project(call):
    return entities.project(call.project)


@route("GET", "/members/all/{id}")
def member(call):
    members = call.project.members
    login = only(login for login in members if str(user_id(login)) == call.variables["id"])
    return entities.member(login, members[login], login in call.gitlab.blocked)


@route("GET", "/repository/branches/{name}", is_open=True)
def branch(call):
    tip = only(filter(None, [call.project.repo.tip(call.variables["name"])]), "Branch Not Found")
    return {"name": call.variables["name"], "commit": {"id": tip}}


@route("GET", "/repository/commits/{sha}", is_open=True)
def commit(call):
    line = call.project.repo.git("rev-list", "-1", "--parents", call.variables["sha"], check=False)
    sha, *parents = only(filter(None, [line]), "Commit Not Found").split()
    return {"id": sha, "parent_ids": parents}


# Issues and merge requests


@route("GET", "/{kind}", optional="state source_branch updated_after order_by", is_open=True)
def topics(call):
    kind, params = call.variables["kind"], call.params
    found = sorted(
        call.topics(kind), key=lambda t: getattr(t, params.get("order_by", "created_at"))
    )
    for key in {"state", "source_branch"} & params.keys():
        found = [each for each in found if getattr(each, key) == params[key]]
    if after := params.get("updated_after"):
        found = [each for each in found if each.updated_at >= datetime.fromisoformat(after)]
    return Page(
        map(entities.issue if kind == "issues" else entities.merge_request_basic, found[::-1])
    )


@route("GET", "/{kind}/{iid}", is_open=True)
def topic(call):
    show = entities.issue if call.variables["kind"] == "issues" else entities.merge_request
    return show(call.topic)


@route(
    "POST",
    "/merge_requests",
    "title source_branch target_branch",
    "description target_project_id allow_collaboration",
)
def create_merge_request(call):
    gitlab, source, params = call.gitlab, call.project, call.params
    if call.level < DEVELOPER:
        raise Refusal(403, "403 Forbidden")
    target = only(p for p in gitlab.projects if p.id == params.get("target_project_id", source.id))
    head, base = params["source_branch"], params["target_branch"]
    if (source, head) == (target, base):
        raise Refusal(422, ["You can't use same project/branch for source and target"])
    if source.origin is not target.origin:
        raise Refusal(422, ["Source project is not a fork of the target project"])
    for other in gitlab.merge_requests:
        ends = other.source, other.source_branch, other.project, other.target_branch
        if other.state == "opened" and ends == (source, head, target, base):
            said = f"Another open merge request already exists for this source branch: !{other.iid}"
            raise Refusal(409, [said])
    for key, owner in (("source_branch", source), ("target_branch", target)):
        if not owner.repo.tip(params[key]):
            raise Refusal(400, {key: ["does not exist"]})
    _check_title(params["title"])
    text = params.get("description")
    made = gitlab.open_merge_request(call.user, source, head, target, base, params["title"], text)
    return entities.merge_request(made)


@route("PUT", _REQUEST, optional="title description")
def update_merge_request(call):
    request, params = call.topic, call.params
    if call.level < DEVELOPER and request.author != call.user:
        raise Refusal(403, "403 Forbidden")
    if not params:
        raise Refusal(400, "at least one parameter must be provided", key="error")
    request.title = _check_title(params.get("title", request.title))
    # As IssuableBaseService has long done, this runs a stored description that was not sent.
    if (text := params.get("description", request.description)) is not None:
        call.gitlab.describe(request, call.user, text)
    request.updated_at = now()
    return entities.merge_request(request)


def _check_title(title):
    if not 0 < len(title.strip()) <= 255:
        fault = "is too long (maximum is 255 characters)" if title.strip() else "can't be blank"
        raise Refusal(400, {"title": [fault]})
    return title.strip()


@route("GET", f"{_REQUEST}/diffs", is_open=True)
def diffs(call):
    return Page(map(entities.diff, call.topic.diffs))


@route("GET", "/{kind}/{iid}/resource_label_events")
def label_events(call):
    return Page(map(entities.label_event, call.topic.label_events))


# Notes


@route("GET", "/{kind}/{iid}/notes", optional="order_by sort")
def notes(call):
    topic, step = call.topic, 1 if call.params.get("sort") == "asc" else -1
    return Page(entities.note(note, topic) for note in call.notes(topic)[::step])


@route("GET", "/{kind}/{iid}/discussions")
def discussions(call):
    topic, grouped = call.topic, {}
    for note in call.notes(topic):
        grouped.setdefault(note.discussion, []).append(note)
    return Page(entities.discussion(notes, topic) for notes in grouped.values())


@route("POST", "/{kind}/{iid}/notes", "body")
def create_note(call):
    topic = call.topic
    return _created(call, topic, Note(call.user, call.params["body"]))


@route("POST", _REQUEST + "/discussions/{discussion}/notes", "body")
def reply(call):
    topic, wanted = call.topic, call.variables["discussion"]
    first = only((n for n in call.notes(topic) if n.discussion == wanted), "Discussion Not Found")
    return _created(call, topic, call.gitlab.answer(first, call.user, call.params["body"]))


def _created(call, topic, note):
    if not note.body.strip():
        raise Refusal(400, '400 Bad request - Note {:note=>["can\'t be blank"]}')
    if not _publish(call, topic, note):
        return 202, {"commands_changes": {}, "summary": []}
    return entities.note(note, topic)


def _publish(call, topic, note):
    """Return None for a note that held nothing but commands."""
    note.body = quick_actions.run(call.gitlab, topic, note.author, note.body)
    return topic.add_note(note) if note.body else None


def _drafts(call, request):
    wanted = call.variables.get("id")
    mine = [draft for draft in request.drafts if draft.author == call.user]
    return [only(draft for draft in mine if str(draft.id) == wanted)] if wanted else mine


@route("GET", f"{_REQUEST}/draft_notes")
def draft_notes(call):
    request = call.topic
    return [entities.draft_note(draft, request) for draft in _drafts(call, request)]


@route("POST", f"{_REQUEST}/draft_notes", "note", "position")
def create_draft_note(call):
    """A position that is not in the diff is accepted. It only lacks a `line_code`."""
    request, position = call.topic, call.params.get("position")
    if position and (missing := sorted(_POSITION - position.keys())):
        raise Refusal(400, f"position[{missing[0]}] is missing", key="error")
    request.drafts.append(draft := Note(call.user, call.params["note"], position=position))
    return entities.draft_note(draft, request)


@route("DELETE", _REQUEST + "/draft_notes/{id}")
def delete_draft_note(call):
    request = call.topic
    request.drafts.remove(*_drafts(call, request))
    return 204, None


@route("PUT", _REQUEST + "/draft_notes/{id}/publish")
@route("POST", f"{_REQUEST}/draft_notes/bulk_publish")
def publish_draft_notes(call):
    """As in DraftNotes::PublishService, a failure leaves the earlier notes and all the drafts."""
    request = call.topic
    drafts = _drafts(call, request)
    for draft in drafts:
        if draft.position and not request.line_code(draft.position):
            raise Refusal(500, "500 Internal Server Error")
        _publish(call, request, Note(draft.author, draft.body, position=draft.position))
    request.drafts = [draft for draft in request.drafts if draft not in drafts]
    return 204, None


# Pipelines


@route("GET", "/pipelines/{id}", is_open=True)
def pipeline(call):
    return entities.pipeline(call.pipeline)


@route("GET", "/pipelines/{id}/jobs", is_open=True)
def jobs(call):
    return Page(entities.job(job) for job in call.pipeline.latest[::-1] if job.kind == "build")


@route("GET", "/pipelines/{id}/bridges", is_open=True)
def bridges(call):
    return Page(entities.job(job) for job in call.pipeline.latest[::-1] if job.kind == "bridge")


@route("GET", "/jobs/{id}")
def job(call):
    return entities.job(call.job)


@route("GET", "/jobs/{id}/trace")
def trace(call):
    return call.job.log.encode()


@route("GET", "/repository/commits/{sha}/statuses", optional="ref pipeline_id")
def statuses(call):
    params, place = call.params, (call.project, call.variables["sha"])
    return Page(
        entities.commit_status(job)
        for each in call.gitlab.pipelines
        if (each.project, each.sha) == place
        and params.get("ref", each.ref) == each.ref
        and int(params.get("pipeline_id", each.id)) == each.id
        for job in each.latest
    )
