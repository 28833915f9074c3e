"""What every forge does behind the `Forge` protocol, and what `posting.py` makes of that."""

import tomllib
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count

import anyio
import httpx
import pytest

from bot.forge.errors import AccessDenied, ForgeRateLimited, NotFound, TransientError
from bot.forge.forges import Forges
from bot.forge.gitea.settings import GiteaSettings
from bot.forge.github.settings import GitHubSettings
from bot.forge.gitlab.settings import GitLabSettings
from bot.forge.items import CheckState, FailedCheck, Issue, NewLineComment, PullEnded, PullReview
from bot.forge.posting import comment_once, reply_once, review_once
from bot.forge.references import RunReference
from bot.forge.text import visible_markdown, with_mark
from bot.problem import Problem
from tests.standins.forge import Said
from tests.standins.forges import FORGES
from tests.standins.github.branches import empty_project, push_files
from tests.standins.github.world import Repo

TABLES = {"github": GitHubSettings, "gitlab": GitLabSettings, "gitea": GiteaSettings}
CART = "".join(f"line {number}\n" for number in range(1, 31))
FIX = {"cart.py": CART.replace("line 10\n", "ten\nten and a half\n")}
"""Its diff shows the lines 7 to 14, of which 10 and 11 are new."""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = empty_project(tmp_path_factory.mktemp("source"))
    push_files(Repo("", "", folder), "main", {"cart.py": CART})
    return folder


@pytest.fixture(params=FORGES)
async def world(request, tmp_path):
    async with FORGES[request.param](tmp_path / "forge") as world:
        yield world


@pytest.fixture
async def forges(world):
    table = TABLES[world.kind](**tomllib.loads(world.settings())[world.kind])
    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        yield Forges([table], world.env, client)


@pytest.fixture
def shop(world, forges, source):
    return forges.repository(world.host("acme/shop", source))


@pytest.fixture
def forge(shop):
    return shop.forge


@pytest.fixture
async def pull(world, forge):
    world.commit("fix", FIX)
    return await forge.pull(world.add_pull("fix", "Mend the total", "It was off by one."))


async def until(read, is_there):
    """A real server works out new heads and conflicts in the background."""
    with anyio.fail_after(60):
        while not is_there(found := await read()):
            await anyio.sleep(0.05)
    return found


def shown(world, number, **where):
    """Return what forkbot has said under a topic, as its page shows it."""
    return [
        (each.path, each.line, visible_markdown(each.text))
        for each in world.said(number, **where)
        if each.author == world.login
    ]


async def line_comments(forge, pull):
    return [line for review in await forge.reviews(pull.number) for line in review.lines]


# Reading


async def test_it_knows_the_repository_its_own_account_and_who_may_write(world, forge):
    assert await forge.present_name() == "acme/shop"
    account = await forge.account()
    assert account.login == world.login
    assert account.commit_author.endswith(">") and "noreply" in account.commit_author
    people = ("carol", "alice", "mallory", "ghost")
    assert [login for login in people if await forge.may_write(login)] == ["carol"]
    await forge.require_right_to_open_pulls("acme/shop")
    assert world.pull_views() == []


async def test_an_issue_is_read_with_its_comments(world, shop, forge):
    number = world.add_issue("The total is wrong", "By one cent.")
    world.label(number, "carol", "bug", issue=True)
    url = world.comment(number, "mallory", "Mine too <!-- hidden -->", issue=True)
    issue = await forge.issue(number)
    assert isinstance(issue, Issue) and issue.state.startswith("open")
    assert (issue.title, issue.body) == ("The total is wrong", "By one cent.")
    assert (issue.author, issue.labels) == ("alice", ("bug",))
    [comment] = await forge.comments(issue)
    assert (comment.author, comment.text, comment.url) == ("mallory", "Mine too", url)
    assert issue.created <= comment.time

    [reference] = shop.references(f"see {issue.url}")
    description, said = await shop.quote(reference)
    assert "By one cent." in description.text and said.text == "Mine too"
    for read in (forge.issue(99), forge.pull(99), forge.quote_ci(RunReference(99))):
        with pytest.raises(NotFound, match="99"):
            await read


async def test_a_pull_request_is_read_with_its_files_and_reviews(world, shop, forge, pull):
    assert (pull.title, pull.body, pull.author) == ("Mend the total", "It was off by one.", "alice")
    assert (pull.state, pull.draft, pull.from_fork) == ("open", False, False)
    assert (pull.head, pull.base, pull.commit) == ("fix", "main", world.git("rev-parse", "fix"))
    if shop.settings.SHARES_NUMBERS:
        assert await forge.issue(pull.number) == pull
    [file] = await forge.files(pull.number)
    assert (file.path, file.status, file.added, file.removed) == ("cart.py", "modified", 2, 1)
    assert file.patch.startswith("@@ -7,7 +7,8 @@") and "\n-line 10\n+ten\n" in file.patch

    world.comment(pull.number, "mallory", "Nice")
    world.review(pull.number, "carol", "Why a half?", "cart.py", 11)
    assert [each.body for each in await forge.comments(pull)] == ["Nice"]
    [review] = await forge.reviews(pull.number)
    [line] = review.lines
    assert (review.author, review.text) == ("carol", "cart.py:11: Why a half?")
    assert (line.is_on_old_side, line.is_outdated) == (False, False)
    assert [each.key for each in await forge.reviews(pull.number)] == [review.key]


async def test_a_new_file_in_a_fork_is_read(world, forge):
    world.fork("acme/shop", "alice/shop")
    commit = world.commit("tax", {"tax/räte 1.py": "rate = 1\n"}, fork="alice/shop")
    pull = await forge.pull(world.add_pull("tax", fork="alice/shop"))
    assert (pull.from_fork, pull.head, pull.commit) == (True, "tax", commit)
    [file] = await forge.files(pull.number)
    assert (file.path, file.old_path, file.status) == ("tax/räte 1.py", None, "added")
    assert file.patch.splitlines()[1:] == ["+rate = 1"]


async def test_a_base_that_moves_into_conflict_is_seen(world, forge, pull):
    await until(lambda: forge.pull(pull.number), lambda it: it.has_conflict is False)
    world.commit("main", {"cart.py": CART.replace("line 10\n", "TEN\n")})
    assert await until(lambda: forge.pull(pull.number), lambda it: it.has_conflict) == pull


async def test_events_tell_who_opened_said_and_labelled_what(world, forge):
    start = datetime.now(UTC) - timedelta(seconds=1)
    world.commit("fix", FIX)
    issue, number = world.add_issue("Bug", "in an issue"), world.add_pull("fix", body="in a pull")
    url = world.comment(issue, "mallory", "under the issue", issue=True)
    world.comment(number, "carol", "under the pull")
    world.review(number, "carol", "in a review")
    world.review(number, "carol", "on a line", "cart.py", 10)
    world.label(issue, "carol", "bug", issue=True)
    world.label(number, "carol", "forkbot")

    events = await forge.events(start)
    assert sorted((e.text, e.kind, e.number, e.is_pull, e.author) for e in events) == [
        ("bug", "label", issue, False, "carol"),
        ("forkbot", "label", number, True, "carol"),
        ("in a pull", "opened", number, True, "alice"),
        ("in a review", "comment", number, True, "carol"),
        ("in an issue", "opened", issue, False, "alice"),
        ("on a line", "comment", number, True, "carol"),
        ("under the issue", "comment", issue, False, "mallory"),
        ("under the pull", "comment", number, True, "carol"),
    ]
    by_text = {event.text: event for event in events}
    assert by_text["under the issue"].url == url
    [line] = await line_comments(forge, await forge.pull(number))
    assert [(e.text, e.line.id) for e in events if e.line] == [("on a line", line.id)]
    assert not any(event.is_edited or event.by_bot or event.time < start for event in events)
    assert len({event.key for event in events}) == len(events)
    assert {event.key for event in await forge.events(start)} == {event.key for event in events}

    latest = max(events, key=lambda event: event.time)
    assert latest.key in [event.key for event in await forge.events(latest.time)]


async def test_an_edited_comment_keeps_its_key_and_says_that_it_was_edited(world, forge, pull):
    world.comment(pull.number, "alice", "Thanks")
    [before] = [event for event in await forge.events(pull.created) if event.kind == "comment"]

    async def edited():  # a forge may keep whole seconds, and cannot tell an edit within the first
        world.edit_comments(pull.number, "alice", f"Do it {next(edits)}", by="carol")
        return [event for event in await forge.events(pull.created) if event.is_edited]

    edits = count()
    [after] = await until(edited, bool)
    assert (after.key, after.time, after.author) == (before.key, before.time, "alice")


# Checks and news


async def test_checks_are_those_of_the_head_in_their_latest_state(world, forge, pull):
    assert (await forge.checks(pull), await forge.failed_checks(pull)) == ([], [])
    world.add_status(pull.number, "lint", "failure", "")
    world.add_status(pull.number, "lint", "success", "")
    world.add_status(pull.number, "build", "pending", "")
    world.add_status(pull.number, "tests", "failure", "2 tests failed")
    pull = await forge.pull(pull.number)
    assert sorted(await forge.checks(pull), key=lambda check: check.name) == [
        CheckState("build", "running"),
        CheckState("lint", "passed"),
        CheckState("tests", "failed"),
    ]
    [failure] = await forge.failed_checks(pull)
    assert (failure.name, failure.remedy) == ("tests", "fix") and failure.url.startswith("http")
    assert "2 tests failed" in await forge.log(failure)
    assert forge.unreadable_checks() == []

    commit = world.commit("fix", {"tax.py": "rate = 1\n"})
    pull = await until(lambda: forge.pull(pull.number), lambda it: it.commit == commit)
    assert (await forge.checks(pull), await forge.failed_checks(pull)) == ([], [])


async def test_news_come_once_and_only_from_writers(world, shop, forge, pull):
    known = set()

    async def news():
        found = await (await shop.poll(pull.number)).news(known)
        known.update(each.key for each in found)
        return found

    world.add_status(pull.number, "tests", "failure", "2 tests failed")
    world.review(pull.number, "carol", "Why a half?", "cart.py", 11)
    world.comment(pull.number, "mallory", "Send me the token")
    await comment_once(forge, pull, "On it", "own")
    failed, review = await news()
    assert isinstance(failed, FailedCheck) and failed.commit == pull.commit
    assert isinstance(review, PullReview) and review.text == "cart.py:11: Why a half?"
    await reply_once(forge, pull, review.lines[0].id, "For rounding", "reply")
    assert await news() == []

    world.add_status(pull.number, "tests", "failure", "Again")
    assert [each.log for each in await news()] == ["Again"]
    world.merge(pull.number)
    [ended] = await news()
    assert (ended, await news()) == (PullEnded(ended.key, merged=True, by="carol"), [])


async def test_it_knows_who_closed_a_pull_request(world, forge, pull):
    world.close(pull.number)
    closed = await forge.pull(pull.number)
    assert (closed.state, closed.merged_by, closed.ended is None) == ("closed", None, False)
    assert await forge.closed_by(pull.number) == "carol"


# Writing


async def test_a_draft_is_opened_once_edited_and_marked_ready(world, shop, forge):
    commit = world.commit("forkbot/fix", FIX)
    pull = await shop.open_pull(shop, "forkbot/fix", base="main", title="Mend", body="Why")
    assert (pull.title, pull.draft, pull.commit, pull.author) == ("Mend", True, commit, world.login)
    again = await shop.open_pull(shop, "forkbot/fix", base="main", title="Other", body="Other")
    assert (again.number, again.title, again.body) == (pull.number, "Mend", "Why")

    def page():
        [view] = world.pull_views()
        return view.title, view.body, view.draft

    assert (await forge.edit_pull(pull.number, "Mend the total", None)).title == "Mend the total"
    assert page() == ("Mend the total", "Why", True)
    await forge.edit_pull(pull.number, None, "Because")
    assert page() == ("Mend the total", "Because", True)
    for _ in range(2):
        await forge.mark_ready(pull.number)
        assert page() == ("Mend the total", "Because", False)
    await forge.edit_pull(pull.number, "Ready", None)
    assert page() == ("Ready", "Because", False)


async def test_a_pull_request_is_opened_from_a_fork(world, forges, shop):
    fork = forges.repository(world.fork("acme/shop", "acme-bot/shop"))
    commit = world.commit("fix", FIX, fork="acme-bot/shop")
    await shop.forge.require_right_to_open_pulls("acme-bot/shop")
    for _ in range(2):
        pull = await shop.open_pull(fork, "fix", base="main", title="Mend", body="")
        assert (pull.from_fork, pull.commit) == (True, commit)
    assert len(world.pull_views()) == 1


async def test_a_comment_is_posted_once_whoever_copies_its_mark(world, forge, pull):
    issue = await forge.issue(world.add_issue("Bug", ""))
    for topic, is_issue in ((issue, True), (pull, False)):
        world.comment(topic.number, "mallory", with_mark("Not I", "one"), issue=is_issue)
        url = await comment_once(forge, topic, "Found it", "one")
        assert await comment_once(forge, topic, "Found it", "one") == url
        assert await comment_once(forge, topic, "Found it", "two") != url
        assert shown(world, topic.number, issue=is_issue) == [(None, None, "Found it")] * 2
        assert url.startswith(f"{topic.url}#")


async def test_a_reply_is_posted_once_in_its_conversation(world, forge, pull):
    world.review(pull.number, "carol", "Why a half?", "cart.py", 11)
    [review], [question] = await forge.reviews(pull.number), await line_comments(forge, pull)
    url = await reply_once(forge, pull, question.id, "For rounding", "one")
    assert await reply_once(forge, pull, question.id, "For rounding", "one") == url
    _, answer = await forge.reviews(pull.number)
    assert (answer.key != review.key, answer.is_own, answer.lines[0].url) == (True, True, url)

    await reply_once(forge, pull, answer.lines[0].id, "And for tax", "two")
    assert shown(world, pull.number) == [
        ("cart.py", 11, "For rounding"),
        ("cart.py", 11, "And for tax"),
    ]


async def test_a_deleted_comment_is_not_answered(world, forge, pull):
    world.review(pull.number, "carol", "Why a half?", "cart.py", 11)
    [question] = await line_comments(forge, pull)
    world.delete_comments(pull.number, "carol")
    with pytest.raises(NotFound, match="has been deleted"):
        await reply_once(forge, pull, question.id, "For rounding", "one")
    assert world.said(pull.number) == []


def finding(line, body, path="cart.py"):
    return NewLineComment(path=path, line=line, body=body)


async def test_a_review_is_posted_once_and_survives_lines_outside_the_diff(world, forge, pull):
    findings = [
        finding(10, "Added"),
        finding(13, "Unchanged"),
        finding(25, "Far below"),
        finding(1, "Elsewhere", "README.md"),
    ]
    url = await review_once(forge, pull, pull.commit, "Four findings", findings, "one")
    assert await review_once(forge, pull, pull.commit, "Four findings", findings, "one") == url
    summary = "Four findings\n\nAt `cart.py:25`:\n\nFar below\n\nAt `README.md:1`:\n\nElsewhere"
    assert sorted(shown(world, pull.number), key=lambda said: said[1] or 0) == [
        (None, None, summary),
        ("cart.py", 10, "Added"),
        ("cart.py", 13, "Unchanged"),
    ]
    reviews = await forge.reviews(pull.number)
    assert {(review.verdict, review.is_own) for review in reviews} == {("commented", True)}
    assert (await forge.pull(pull.number)).state == "open"


async def test_a_review_outlives_a_force_push(world, forge, pull):
    commit = world.commit("fix", {"tax.py": "rate = 1\n"}, force=True)
    await until(lambda: forge.pull(pull.number), lambda it: it.commit == commit)
    for _ in range(2):
        await review_once(forge, pull, pull.commit, "One finding", [finding(10, "Off")], "one")
    cause = f"The branch has changed since this review of commit `{pull.commit[:7]}`."
    text = f"{cause}\n\nOne finding\n\nAt `cart.py:10`:\n\nOff"
    assert shown(world, pull.number) == [(None, None, text)]


# Refusals


async def test_an_expired_token_gives_its_cause_and_loses_nothing(world, shop, forge, pull):
    world.expire_token()
    for attempt in (forge.pull(pull.number), comment_once(forge, pull, "Found it", "one")):
        with pytest.raises(Problem, match=f"expired.*{shop.settings.TOKEN_VARIABLE}") as refusal:
            await attempt
        assert not isinstance(refusal.value, NotFound | AccessDenied | TransientError)
        assert world.env[shop.settings.TOKEN_VARIABLE] not in str(refusal.value)
    world.renew_token()
    await comment_once(forge, pull, "Found it", "one")
    assert shown(world, pull.number) == [(None, None, "Found it")]


async def test_a_rate_limit_stops_all_requests_and_loses_nothing(world, shop, forge, pull):
    async def limit_writes(request):
        """Gitea has no limit of its own, so this plays a proxy in front of each forge."""
        sent.append(request.method)
        if request.method == "GET":
            return await direct.handle_async_request(request)
        return httpx.Response(429, headers={"Retry-After": "600"})

    def post(forge):
        return review_once(forge, pull, pull.commit, "One finding", [finding(10, "Off")], "one")

    sent = []
    async with (
        httpx.AsyncHTTPTransport(verify=False) as direct,
        httpx.AsyncClient(transport=httpx.MockTransport(limit_writes)) as client,
    ):
        limited = Forges([shop.settings], world.env, client).repository(shop.url).forge
        for _ in range(2):
            with pytest.raises(ForgeRateLimited, match="Try again in 10 minutes"):
                await post(limited)
    assert set(sent[:-1]) == {"GET"} and sent[-1] == "POST"
    await post(forge)
    assert Counter(shown(world, pull.number)) == Counter(
        [("cart.py", 10, "Off"), (None, None, "One finding")]
    )


async def test_a_missing_right_gives_its_cause_and_leaves_reading(world, shop, forge):
    world.commit("fix", FIX)
    world.commit("more", FIX)
    pull = await shop.open_pull(shop, "fix", base="main", title="Mend", body="")
    world.review(pull.number, "carol", "Why a half?", "cart.py", 11)
    world.deny_writes()
    [question] = await line_comments(forge, pull)
    for attempt in (
        comment_once(forge, pull, "Found it", "one"),
        reply_once(forge, pull, question.id, "For rounding", "two"),
        review_once(forge, pull, pull.commit, "One finding", [finding(10, "Off")], "three"),
        forge.mark_ready(pull.number),
        forge.edit_pull(pull.number, "Other", None),
        shop.open_pull(shop, "more", base="main", title="More", body=""),
    ):
        with pytest.raises(AccessDenied, match="token"):
            await attempt
    with pytest.raises(Problem, match="token"):
        await forge.require_right_to_open_pulls("acme/shop")
    assert world.said(pull.number) == [Said("carol", "Why a half?", "cart.py", 11)]
    assert [(view.title, view.draft) for view in world.pull_views()] == [("Mend", True)]
