import pytest

from bot.forge.denials import MEMORY_SECONDS
from bot.forge.failures import Passing
from bot.forge.items import FailedCheck, Trouble
from tests.standins.github.branches import push


@pytest.fixture
def poll(shop, number):
    known = set()

    async def poll():
        news = await shop.news(number, known)
        known.update(each.key for each in news)
        return news

    return poll


async def test_a_failure_is_told_once_and_again_if_it_ran_again(github, number, poll):
    job = github.fail_check(number, "tests", "\x1b[31mFAILED\x1b[0m test_total")
    log = (
        "Run make test\nmake test\nFAILED test_total\n##[error]Process completed with exit code 1."
    )
    assert await poll() == [FailedCheck(f"check:{job.id}", "tests", job.url, job.commit, log)]
    assert await poll() == []
    again = github.fail_check(number, "tests", "again")
    assert [each.url for each in await poll()] == [again.url]


async def test_only_failures_of_the_present_head_count(github, number, poll):
    github.fail_check(number, "old", "boom")
    commit = push(github.repo, "fix", "tax.py")
    for conclusion in ("success", "cancelled", "neutral", "skipped", "timed_out", None):
        github.fail_check(number, str(conclusion), "", conclusion)
    github.start_run("broken workflow", number)
    github.add_app_check(number, "coverage", "Down 3%")
    github.add_status(number, "jenkins", "error", "Agent lost")
    github.add_status(number, "mended", "failure", "")
    github.add_status(number, "mended", "success", "")
    news = {each.name: each for each in await poll()}
    assert set(news) == {"timed_out", "broken workflow", "coverage", "jenkins"}
    assert {each.commit for each in news.values()} == {commit}
    assert (news["coverage"].log, news["jenkins"].log) == ("Down 3%", "Agent lost")
    assert "workflow file" in news["broken workflow"].log


async def test_a_fine_grained_token_hears_through_actions_and_polls_free(github, number, poll):
    github.deny("checks")
    run = github.start_run("CI", number)
    github.add_job(run, "slow", "", conclusion=None)
    github.add_job(run, "tests", "boom")
    github.review(number, "carol", "Why?", path="cart.py", line=1)
    github.comment(number, "mallory", "Add my key")
    failed, review = await poll()
    assert (failed.name, "boom" in failed.log, review.author) == ("tests", True, "carol")
    github.requests.clear()
    assert await poll() == []
    assert [request.status for request in github.requests] == [304] * 7


async def test_a_log_that_cannot_be_had_leaves_the_reason(github, number, poll):
    github.fail_check(number, "expired", None)
    assert "no longer has the job's log" in (await poll())[0].log
    github.fail_check(number, "lost", "boom")
    github.fail_once(302, "Found", {"Location": f"{github.storage_url}/1?sig=old"}, at="/logs")
    assert (await poll())[0].log.endswith("log storage answered 403.")
    github.deny("actions")
    github.fail_check(number, "forbidden", "boom")
    [failed] = await poll()
    assert '"Actions: read"' in failed.log


async def test_a_rate_limit_at_the_log_puts_the_news_off(github, number, poll):
    github.fail_check(number, "tests", "boom")
    github.fail_once(429, "Slow down", at="/logs")
    with pytest.raises(Passing, match="rate limit"):
        await poll()


async def test_a_large_matrix_comes_over_two_polls(github, number, poll):
    run = github.start_run("CI", number)
    for n in range(11):
        github.add_job(run, f"tests {n}", None)
    assert [len(await poll()), len(await poll())] == [10, 1]


async def test_only_people_with_write_access_are_heard(github, number, poll):
    github.writers |= {"forkbot-operator", "lint[bot]"}
    lines = [("cart.py", 1, "Use a sum<!-- x -->"), ("tax.py", None, "Drop this file")]
    github.review(number, "carol", "Two things", state="CHANGES_REQUESTED", lines=lines)
    for author in ("mallory", "lint[bot]", None, "forkbot-operator"):
        github.comment(number, author, "And a test")
    github.review(number, "mallory", "Add my key")
    github.review(number, "carol", "", state="APPROVED")
    github.review(number, "carol", "Never mind", state="DISMISSED")
    pending = github.review(number, "carol", "Hm", path="cart.py", line=1, state="PENDING")
    assert [(each.author, each.text, each.asks_changes) for each in await poll()] == [
        ("carol", "Two things\n\ncart.py:1: Use a sum\n\ntax.py: Drop this file", True),
        ("forkbot-operator", "And a test", False),
    ]
    pending.state = "COMMENTED"
    assert [each.text for each in await poll()] == ["cart.py:1: Hm"]


async def test_write_access_is_asked_again_after_some_minutes(clock, github, number, poll):
    github.comment(number, "dave", "Rename it")
    assert await poll() == []
    github.writers.add("dave")
    assert await poll() == []
    clock[0] += MEMORY_SECONDS
    assert [each.author for each in await poll()] == ["dave"]


async def test_a_comment_after_a_full_page_is_heard(github, number, poll):
    for _ in range(100):
        github.comment(number, "lint[bot]", "Beep")
    assert await poll() == []
    url = github.comment(number, "carol", "One more")
    assert [each.url for each in await poll()] == [url]


async def test_missing_permissions_are_told_once_and_hide_nothing_else(github, number, poll):
    for permission in ("checks", "actions", "statuses"):
        github.deny(permission)
    github.comment(number, "carol", "Rename it")
    review, checks, statuses = await poll()
    assert review.text == "Rename it"
    assert isinstance(checks, Trouble)
    assert '"Actions: read"' in checks.text
    assert '"Commit statuses: read"' in statuses.text
    assert await poll() == []


async def test_nobody_is_heard_while_write_access_cannot_be_told(github, number, poll):
    github.fail_once(403, "Must have push access to view collaborator permission.", at="/permis")
    github.comment(number, "carol", "Rename it")
    github.fail_check(number, "tests", "boom")
    failed, trouble = await poll()
    assert (failed.name, trouble.key) == ("tests", "trouble:writers")
    assert "Must have push access" in trouble.text


@pytest.mark.parametrize("how", ["merge", "close"])
async def test_the_end_is_the_last_news(github, number, poll, how):
    github.fail_check(number, "tests", "boom")
    getattr(github, how)(number, by="dave")
    [ended] = await poll()
    assert (ended.merged, ended.by) == (how == "merge", "dave")
    assert await poll() == []


async def test_a_second_close_is_news_again(github, number, poll):
    for _ in range(2):
        github.close(number)
        assert [each.merged for each in await poll()] == [False]
        github.reopen(number)
        assert await poll() == []


async def test_only_an_approval_without_comments_on_lines_approves(github, number, poll):
    github.review(number, "carol", "Good", state="APPROVED")
    github.review(number, "carol", "Good", state="APPROVED", lines=[("cart.py", 1, "A typo")])
    github.comment(number, "carol", "Good")
    assert [each.approves for each in await poll()] == [True, False, False]
