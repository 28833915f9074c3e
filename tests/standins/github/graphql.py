"""The little of GitHub's GraphQL API that forkbot uses. It reports most failures with 200."""

from .replies import Reply
from .world import Pull


def answer(github, body):
    if not (resolve := _OPERATIONS.get(" ".join(body["query"].split()))):
        github.refused.append(f"POST /graphql: {body['query']}")
        return Reply(200, {"errors": [{"message": "The query is not valid."}]})
    return Reply(200, resolve(github, body["variables"]))


def _mark_ready(github, variables):
    failed = {"data": {"markPullRequestReadyForReview": None}}
    if not isinstance(pull := _nodes(github).get(variables["id"]), Pull):
        return failed | {"errors": [_not_found(variables["id"])]}
    if github.denies("pull_requests=write") or github.denies("contents=write"):
        message = "Resource not accessible by personal access token"
        return failed | {"errors": [{"type": "FORBIDDEN", "message": message}]}
    pull.draft = False
    return {"data": {"markPullRequestReadyForReview": {"pullRequest": {"isDraft": False}}}}


def _last_edits(github, variables):
    if len(ids := variables["ids"]) > 100:
        message = "You may not provide more than 100 node ids"
        return {"data": None, "errors": [{"type": "ARGUMENT_LIMIT", "message": message}]}
    nodes = _nodes(github)
    found = [{"id": it, "lastEditedAt": nodes[it].edited_at} if it in nodes else None for it in ids]
    errors = [_not_found(it) for it in ids if it not in nodes]
    return {"data": {"nodes": found}} | ({"errors": errors} if errors else {})


def _nodes(github):
    things = []
    for topic in github.topics.values():
        reviewed = [*topic.reviews, *topic.lines] if isinstance(topic, Pull) else []
        things += [topic, *topic.comments, *reviewed]
    return {f"N_{thing.id}": thing for thing in things}


def _not_found(node):
    message = f"Could not resolve to a node with the global id of '{node}'"
    return {"type": "NOT_FOUND", "message": message}


_OPERATIONS = {
    "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) "
    "{ pullRequest { isDraft } } }": _mark_ready,
    "query($ids: [ID!]!) { nodes(ids: $ids) { id ... on Comment { lastEditedAt } } }": _last_edits,
}
