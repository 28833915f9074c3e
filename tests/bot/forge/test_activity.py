import pytest

from bot.forge.errors import ACCESS_CACHE_SECONDS, TransientError
from bot.forge.items import FailedCheck, UnreadableSource
from tests.standins.github.branches import push


@pytest.fixture
def poll(shop, number):
    known = set()

    async def poll():
        news = await (await shop.poll(number)).news(known)
        known.update(each.key for each in news)
        return news

    return poll


async def test_a_failure_is_reported_once_and_again_if_it_ran_again(github, number, poll):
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
    for conclusion in ("success", "neutral", "skipped", "timed_out", None):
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


def summary(news):
    return {(each.name, each.how, each.remedy) for each in news}


@pytest.mark.parametrize(
    ("denied", "how"),
    [("issues", "timed out"), ("actions", "timed out"), ("checks", "timed out or was cancelled")],
)
async def test_a_time_out_is_reported_though_other_jobs_failed(github, number, poll, denied, how):
    github.deny(denied)
    run = github.start_run("CI", number)
    github.add_job(run, "lint", "boom")
    assert summary(await poll()) == {("lint", "failed", "fix")}
    github.time_out_job(run, "tests", "test_hangs ...")
    github.add_job(run, "all green", "tests did not pass")
    news = await poll()
    assert summary(news) == {("tests", how, "fix"), ("all green", "failed", "fix")}
    [log] = [each.log for each in news if each.name == "tests"]
    assert ("test_hangs" in log, "30m0s" in log) == (denied != "actions", denied != "checks")
    assert await poll() == []


@pytest.mark.parametrize("denied", ["issues", "actions", "checks"])
async def test_the_jobs_that_a_failure_cancels_are_not_reported(github, number, poll, denied):
    github.deny(denied)
    run = github.start_run("CI", number)
    github.add_job(run, "3.11", "boom")
    cause = 'The strategy configuration was canceled because "test._3_11" failed'
    github.cancel_job(run, "3.12", cause=cause)
    github.cancel_job(run, "3.13", log=None)
    assert summary(await poll()) == {("3.11", "failed", "fix")}


async def test_a_job_that_is_cancelled_just_after_an_unrelated_failure_is_reported(
    github, number, poll
):
    github.deny("checks")
    run = github.start_run("CI", number)
    github.add_job(run, "lint", "boom")
    github.cancel_job(run, "tests", "test_hangs ...")
    assert ("tests", "timed out or was cancelled", "fix") in summary(await poll())


async def test_a_cancelled_check_is_reported_though_no_run_lists_it(github, number, poll):
    run = github.start_run("CI", number)
    github.cancel_job(run, "tests", "test_hangs ...")
    github.runs.remove(run)
    assert summary(await poll()) == {("tests", "timed out or was cancelled", "fix")}


@pytest.mark.parametrize(
    "cause",
    [
        "The run was canceled by @carol.",
        "Canceling since a higher priority waiting request for pages exists",
    ],
)
async def test_a_cancelled_run_is_reported_at_once_with_its_cause(github, number, poll, cause):
    run = github.start_run("CI", number)
    github.cancel_job(run, "started", cause=cause)
    for n in range(11):
        github.cancel_job(run, f"queued {n}", log=None)
    news = [(each.how, each.remedy, each.log) for each in await poll()]
    assert news == [("was cancelled", "rerun", cause)] * 12
    assert await poll() == []


@pytest.mark.parametrize("denied", ["issues", "checks"])
async def test_a_run_that_another_of_its_workflow_replaced_is_silent(github, number, poll, denied):
    github.deny(denied)
    cause = "Canceling since a higher priority waiting request for ci-fix exists"
    github.start_run("CI", number, ending="cancelled")
    older, newer = github.start_run("CI", number), github.start_run("CI", number)
    github.cancel_job(older, "build", cause=cause)
    github.add_job(newer, "tests", "", "success")
    winding_down = github.add_job(older, "tests", "", conclusion=None)
    assert await poll() == []
    winding_down.conclusion = "cancelled"
    assert await poll() == []
    github.time_out_job(github.start_run("CI", number), "slow", "")
    assert [each.name for each in await poll()] == ["slow"]


async def test_a_run_that_a_push_cancels_during_the_poll_is_silent(github, number, poll):
    def cancel_by_pushing():
        github.cancel_job(run, "tests")
        push(github.repo, "fix", "tax.py")

    run = github.start_run("CI", number)
    github.before["/actions/runs"] = cancel_by_pushing
    assert (await poll(), await poll(), github.before) == ([], [], {})


@pytest.mark.parametrize(
    ("ending", "how", "remedy"),
    [
        ("action_required", "waits for a maintainer's approval to run", "approve"),
        ("startup_failure", "could not start", "fix"),
        ("timed_out", "timed out", "fix"),
        ("cancelled", "was cancelled", "rerun"),
        ("stale", "went stale without a result", "rerun"),
    ],
)
async def test_a_run_that_ends_without_jobs_is_reported_once(
    github, number, poll, ending, how, remedy
):
    github.start_run("CI", number, ending)
    assert summary(await poll()) == {("CI", how, remedy)}
    assert await poll() == []


async def test_a_run_that_was_approved_may_still_fail_to_start(github, number, poll):
    run = github.start_run("CI", number, "action_required")
    await poll()
    run.ending = "startup_failure"
    assert summary(await poll()) == {("CI", "could not start", "fix")}


async def test_each_environment_that_holds_a_run_up_is_reported_once(github, number, poll):
    run, reported = github.start_run("Deploy", number), []
    for name, rules in {"qa": {"wait_timer": 15}, "eu": {"reviewers": ["carol"]}, "us": {}}.items():
        github.hold_job(run, name, name, **rules)
        reported += [(each.how, each.remedy, each.log) for each in await poll()]
    assert reported == [
        ("waits for a timer of 15 min to deploy", "wait", "Environment: qa"),
        ("waits for approval to deploy", "approve", "Environment: eu"),
        ("waits for an environment's protection rules", "wait", "Environment: us"),
    ]
    rejected = run.jobs[1]
    rejected.conclusion, rejected.errors = "failure", ("The deployment was rejected.",)
    assert [(each.name, each.log) for each in await poll()] == [("eu", rejected.errors[0])]


async def test_a_wait_is_reported_though_its_environment_cannot_be_read(github, number, poll):
    github.hold_job(github.start_run("Deploy", number), "preview", "qa")
    github.fail_once(404, "Not Found", at="/pending_deployments")
    assert summary(await poll()) == {
        ("Deploy", "waits for an environment's protection rules", "wait")
    }


async def test_another_apps_check_may_end_without_failing(github, number, poll):
    for conclusion in ("action_required", "cancelled", "neutral", "skipped", None):
        github.add_app_check(number, str(conclusion), "Sign the CLA", conclusion)
    assert [(each.how, each.log) for each in await poll()] == [
        ("needs someone to act", "Sign the CLA"),
        ("was cancelled", "Sign the CLA"),
    ]


async def test_a_fine_grained_token_reads_through_actions_and_polls_free(github, number, poll):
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


async def test_a_rate_limit_at_the_log_defers_the_news(github, number, poll):
    github.fail_check(number, "tests", "boom")
    github.fail_once(429, "Slow down", at="/logs")
    with pytest.raises(TransientError, match="rate limit"):
        await poll()


async def test_a_large_matrix_comes_over_two_polls(github, number, poll):
    run = github.start_run("CI", number)
    for n in range(11):
        github.add_job(run, f"tests {n}", None)
    assert [len(await poll()), len(await poll())] == [10, 1]


async def test_only_people_with_write_access_are_reported(github, number, poll):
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
    clock[0] += ACCESS_CACHE_SECONDS
    assert [each.author for each in await poll()] == ["dave"]


async def test_a_comment_after_a_full_page_is_reported(github, number, poll):
    for _ in range(100):
        github.comment(number, "lint[bot]", "Beep")
    assert await poll() == []
    url = github.comment(number, "carol", "One more")
    assert [each.url for each in await poll()] == [url]


async def test_missing_permissions_are_reported_once_and_hide_nothing_else(github, number, poll):
    for permission in ("checks", "actions", "statuses"):
        github.deny(permission)
    github.comment(number, "carol", "Rename it")
    review, checks, statuses = await poll()
    assert review.text == "Rename it"
    assert isinstance(checks, UnreadableSource)
    assert '"Actions: read"' in checks.text
    assert '"Commit statuses: read"' in statuses.text
    assert await poll() == []


async def test_nobody_is_reported_while_write_access_cannot_be_reported(github, number, poll):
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
