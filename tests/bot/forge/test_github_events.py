"""What polling GitHub for events costs, and what it must not miss."""

from datetime import datetime, timedelta

import pytest

from bot.forge.errors import AccessDenied, ForgeRateLimited
from tests.standins.github.replies import Reply
from tests.standins.github.world import let_pass, now


def later():
    """Let an hour pass on GitHub, and return its time."""
    let_pass(minutes=60)
    return datetime.fromisoformat(now())


async def test_a_quiet_repository_costs_no_rate_limit(github, shop, number):
    github.comment(number, "carol", "Long ago")
    since = later()
    assert await shop.forge.events(since) == []
    github.requests.clear()
    assert await shop.forge.events(since + timedelta(minutes=1)) == []
    assert [request.status for request in github.requests] == [304] * 5


async def test_a_burst_is_read_to_its_start_and_no_further(github, shop):
    number = github.add_issue("Bug", "Long ago", comments=[("bob", "old")] * 60)
    since = later()
    for each in range(110):
        github.comment(number, "carol", str(each))
    github.close(number)
    assert [event.text for event in await shop.forge.events(since)] == [*map(str, range(110))]
    assert sum(request.path.endswith("issues/comments") for request in github.requests) == 5


async def test_a_line_comment_is_news_when_its_review_is_submitted(github, shop, number):
    review = github.review(number, "carol", "Drafted long ago", "cart.py", 1, state="PENDING")
    opened = datetime.fromisoformat(github.topics[number].time)
    assert [event.kind for event in await shop.forge.events(opened)] == ["opened"]
    github.edit(number, review.lines[0], "Still a draft")
    since = later()
    review.state, review.time, github.topics[number].reviewed_at = "COMMENTED", now(), now()
    [event] = await shop.forge.events(since)
    assert (event.text, event.is_edited, event.line.location) == (
        "Still a draft",
        False,
        "cart.py:1",
    )
    assert event.line.hunk == "@@ -0,0 +1 @@\n+total = 1"


async def test_a_reply_is_found_though_its_pull_request_seems_unchanged(github, shop, number):
    [first] = github.review(number, "alice", "Why?", "cart.py", 1).lines
    since = later()
    github.topics[number].add_reply(first, "carol", "Ask the bot")
    [event] = await shop.forge.events(since)
    assert (event.author, event.line.conversation) == ("carol", str(first.id))


async def test_an_edit_of_any_kind_of_text_is_told(github, shop, number):
    pull = github.topics[number]
    review = github.review(number, "carol", "Summary", lines=[("cart.py", 1, "Line")])
    github.comment(number, "carol", "Comment")
    since, edited = datetime.fromisoformat(pull.time), []
    for at, thing in enumerate([pull, review, *review.lines, *pull.comments]):
        github.edit(number, thing, f"Edit {at}")
        edited.append(f"Edit {at}")
        assert [event.text for event in await shop.forge.events(since) if event.is_edited] == edited


async def test_bots_are_told_apart_and_hidden_or_deleted_texts_are_dropped(github, shop, number):
    since = later()
    github.comment(number, github.bot_login, "Beep")
    github.label(number, github.bot_login, "forkbot")
    github.comment(number, "mallory", "Spam", hidden=True)
    github.comment(number, "carol", "Never mind")
    github.before["/graphql"] = lambda: github.delete_comments(number, "carol")
    events = await shop.forge.events(since)
    assert [(event.text, event.by_bot) for event in events] == [("Beep", True), ("forkbot", True)]


async def test_a_poll_that_cannot_see_everything_fails_with_the_cause(github, shop, number):
    since = datetime.fromisoformat(github.topics[number].time)
    limited = {"errors": [{"type": "RATE_LIMITED", "message": "API rate limit exceeded"}]}
    spent = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "4102444800"}
    github.mishaps.append(("/graphql", Reply(200, limited, spent)))
    with pytest.raises(ForgeRateLimited, match="GitHub's rate limit is reached") as limit:
        await shop.forge.events(since)
    assert limit.value.until == 4102444800
    github.deny("issues")
    with pytest.raises(AccessDenied, match='"Issues: read"'):
        await shop.forge.events(since)
