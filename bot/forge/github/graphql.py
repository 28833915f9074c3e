"""What only GitHub's GraphQL API can do or tell."""

import time
from collections.abc import Sequence
from datetime import datetime
from typing import TypeVar

from bot.forge.errors import AccessDenied, ForgeRateLimited, InvalidRequest
from bot.forge.github import payloads
from bot.forge.github.client import RepositoryClient, graphql_url

T = TypeVar("T", bound=payloads.GraphQlReply)

_MARK_READY = """mutation($id: ID!) {
  markPullRequestReadyForReview(input: {pullRequestId: $id}) { pullRequest { isDraft } }
}"""
_LAST_EDITS = "query($ids: [ID!]!) { nodes(ids: $ids) { id ... on Comment { lastEditedAt } } }"
_MAX_NODES = 100


async def mark_ready(client: RepositoryClient, pull: payloads.PullDetails) -> None:
    """Turn a draft into a pull request that is ready for review."""
    what = f"marking #{pull.number} as ready in {client.name}"
    try:
        reply = await _ask(client, payloads.GraphQlReply, _MARK_READY, what, id=pull.node_id)
    except AccessDenied as denial:
        needed = '"Pull requests: write" and "Contents: write"'
        raise AccessDenied(f"{denial} {client.api.permission_remedy(needed)}") from None
    if reply.errors:
        raise _refusal(reply.errors[0], what)


async def last_edits(client: RepositoryClient, nodes: Sequence[str]) -> dict[str, datetime | None]:
    """Return when each description, review or comment was last edited, unless it is gone."""
    found: dict[str, datetime | None] = {}
    what = f"the edits of recent texts in {client.name}"
    for start in range(0, len(nodes), _MAX_NODES):
        ids = nodes[start : start + _MAX_NODES]
        reply = await _ask(client, payloads.LastEdits, _LAST_EDITS, what, ids=ids)
        if errors := [error for error in reply.errors if error.type != "NOT_FOUND"]:
            raise _refusal(errors[0], what)
        found |= {text.id: text.last_edited_at for text in reply.texts if text}
    return found


async def _ask(
    client: RepositoryClient, model: type[T], query: str, what: str, **variables: object
) -> T:
    """Send a query. Raise for a rate limit or a denial, which come with the status 200."""
    data = {"query": query, "variables": variables}
    reply = await client.api.request(model, "POST", graphql_url(client.api.base_url), what, data)
    for error in reply.errors:
        if error.type.startswith("RATE_LIMIT"):
            limit, until = client.api.rate_limit, time.time() + 60
            if limit is not None and limit.remaining == 0:
                until = limit.reset_datetime.timestamp()
            raise ForgeRateLimited("GitHub", until)
        if error.type in ("FORBIDDEN", "INSUFFICIENT_SCOPES"):
            raise AccessDenied(f"GitHub denied access to {what} ({error}).")
    return reply


def _refusal(error: payloads.GraphQlError, what: str) -> InvalidRequest:
    return InvalidRequest(f"GitHub refused the request for {what}: {error}.")
