"""The endpoints that post comments and reviews, and those that list a repository's activity."""

from . import shapes
from .replies import Listing, Reply, denial, error, invalid, only
from .routes import route
from .world import Comment, Pull

_MAX_BODY = 65_536


@route("/issues/{issue_number}/comments", "issues=write", "pull_requests=write", method="POST")
def create_comment(call):
    topic = call.topic
    needed = "pull_requests=write" if isinstance(topic, Pull) else "issues=write"
    if call.github.denies(needed):
        raise denial(needed)
    comment = topic.add_comment(Comment(call.github.login, _checked(call.body["body"])))
    return Reply(201, shapes.comment(topic, comment))


@route("/pulls/{pull_number}/comments/{comment_id}/replies", "pull_requests=write", method="POST")
def create_reply(call):
    pull, author = call.pull, call.github.login
    first = only(line for line in pull.lines if str(line.id) == call.variables["comment_id"])
    if first.answers:
        raise invalid(code="custom", message="Replies to replies are not supported")
    review = pull.add_reply(first, author, _checked(call.body["body"]))
    return Reply(201, shapes.line_comment(pull, review, review.lines[0]))


@route("/pulls/{pull_number}/reviews", "pull_requests=write", method="POST")
def create_review(call):
    pull, body, author = call.pull, call.body, call.github.login
    states = {"APPROVE": "APPROVED", "REQUEST_CHANGES": "CHANGES_REQUESTED", "COMMENT": "COMMENTED"}
    state, commit = states.get(body.get("event"), "PENDING"), body.get("commit_id", pull.commit)
    if any((each.author, each.state) == (author, "PENDING") for each in pull.reviews):
        raise _unprocessable("User can only have one pending review per pull request")
    if author == pull.author and state in ("APPROVED", "CHANGES_REQUESTED"):
        raise _unprocessable("Can not approve or request changes on your own pull request")
    if commit not in pull.repo.git("rev-list", pull.commit, f"^{pull.base_commit}").split():
        raise _unprocessable("The commitOID is not part of the pull request")
    if state in ("COMMENTED", "CHANGES_REQUESTED"):
        _checked(body.get("body", ""), _unprocessable)
    lines = [_line_comment(pull, commit, author, each) for each in body.get("comments", ())]
    return shapes.review(pull, pull.add_review(author, body.get("body", ""), state, lines, commit))


def _line_comment(pull, commit, author, asked):
    file = next((each for each in pull.files_at(commit) if each.path == asked["path"]), None)
    if file is None:
        raise _unprocessable("Path could not be resolved")
    if asked.get("side", "RIGHT") != "RIGHT" or not file.hunk_to(asked.get("line")):
        raise _unprocessable("Line could not be resolved")
    text = _checked(asked["body"], _unprocessable)
    return Comment(author, text, path=file.path, line=asked["line"])


def _invalid_body(reason):
    return invalid(resource="IssueComment", code="custom", field="body", message=reason)


def _checked(text, refusal=_invalid_body):
    if not text.strip() or len(text) > _MAX_BODY:
        fault = f"is too long (maximum is {_MAX_BODY} characters)" if text else "cannot be blank"
        raise refusal(f"Body {fault}")
    return text


def _unprocessable(reason):
    return error(422, "Unprocessable Entity", errors=[reason])


@route("/issues", "issues=read")
def issues(call):
    found = [shapes.issue(topic) for topic in call.topics]
    wanted = [each for each in found if call.query.get("state", "open") in ("all", each["state"])]
    return call.in_order(wanted, "desc")


@route("/issues/comments", "issues=read", "pull_requests=read")
def all_comments(call):
    found = [shapes.comment(topic, each) for topic in call.topics for each in topic.comments]
    return call.in_order(found, "asc")


@route("/pulls/comments", "pull_requests=read")
def all_line_comments(call):
    found = [
        shapes.line_comment(pull, review, line)
        for pull in call.topics
        if isinstance(pull, Pull)
        for review in pull.reviews
        for line in review.lines
    ]
    return call.in_order(found, "asc")


@route("/issues/events", "issues=read", "pull_requests=read")
def events(call):
    found = [shapes.issue_event(topic, each) for topic in call.topics for each in topic.events]
    return Listing(sorted(found, key=lambda event: event["id"], reverse=True))
