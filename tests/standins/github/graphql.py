"""The little of GitHub's GraphQL API that forkbot uses. It reports most failures with 200."""

import re

from .replies import Reply

_MARK_READY = re.compile(
    r"mutation\((\$\w+): ID!\) \{ markPullRequestReadyForReview\(input: \{pullRequestId: \1\}\) "
    r"\{ pullRequest \{ isDraft \} \} \}"
)


def answer(github, body):
    if not (found := _MARK_READY.fullmatch(" ".join(body["query"].split()))):
        github.refused.append(f"POST /graphql: {body['query']}")
        return Reply(200, {"errors": [{"message": "The query is not valid."}]})
    node = body["variables"][found[1][1:]]
    if (pull := next((each for each in github.pulls if f"N_{each.id}" == node), None)) is None:
        return _failure("NOT_FOUND", f"Could not resolve to a node with the global id of '{node}'")
    if github.denies("pull_requests=write"):
        return _failure("FORBIDDEN", "Resource not accessible by personal access token")
    pull.draft = False
    return Reply(200, _data({"pullRequest": {"isDraft": False}}))


def _data(result):
    return {"data": {"markPullRequestReadyForReview": result}}


def _failure(kind, message):
    return Reply(200, _data(None) | {"errors": [{"type": kind, "message": message}]})
