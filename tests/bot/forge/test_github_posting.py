"""Posting on GitHub while things go wrong there, and the states of its checks."""

from textwrap import indent

import pytest

from bot.forge.errors import AccessDenied, ForgeRateLimited
from bot.forge.items import NewLineComment
from bot.forge.posting import comment_once, reply_once, review_once
from bot.forge.text import mark_in

FINDING = NewLineComment(path="cart.py", line=1, body="Off by one")


@pytest.fixture
async def pull(shop, number):
    return await shop.pull(number)


async def test_a_force_push_just_before_a_review_lands_loses_nothing(github, shop, pull):
    def force_push():
        github.commit("fix", {"tax.py": "rate = 1\n"}, force=True)

    github.before["/files"] = lambda: github.before.update({"/reviews": force_push})
    await review_once(shop.forge, pull, pull.commit, "One finding", [FINDING], "one")
    assert "is not part of the pull request" in github.refused.pop()
    [said] = github.said(pull.number)
    assert said.text.startswith("The branch has changed") and "Off by one" in said.text


async def test_a_pending_review_of_the_tokens_owner_does_not_block_one(github, shop, pull):
    pending = github.review(pull.number, github.login, "", state="PENDING")
    url = await review_once(shop.forge, pull, pull.commit, "One finding", [FINDING], "one")
    assert "one pending review" in github.refused.pop()
    assert "#issuecomment-" in url and pending.state == "PENDING"
    assert github.said(pull.number)[0].text.startswith("One finding\n\nAt `cart.py:1`")


async def test_a_renamed_file_takes_a_comment_and_a_binary_one_does_not(github, shop):
    text = "".join(f"line {number}\n" for number in range(9))
    github.commit("main", {"old.py": text})
    github.commit("move", {"old.py": None, "new.py": f"{text}more\n", "logo.png": "\0"})
    pull = await shop.pull(github.add_pull("move"))
    files = await shop.forge.files(pull.number)
    assert [(each.path, each.old_path, each.status, bool(each.patch)) for each in files] == [
        ("logo.png", None, "added", False),
        ("new.py", "old.py", "renamed", True),
    ]
    findings = [NewLineComment(path=each.path, line=10, body="Why?") for each in files]
    await review_once(shop.forge, pull, pull.commit, "Two findings", findings, "one")
    assert [(each.path, each.line) for each in github.said(1)] == [("new.py", 10), (None, None)]


async def test_a_comment_on_a_line_that_has_changed_since_is_still_answered(github, shop, pull):
    [question] = github.review(pull.number, "carol", "Why?", "cart.py", 1).lines
    github.commit("fix", {"cart.py": "total = 2\n"})
    await reply_once(shop.forge, pull, str(question.id), "Mended", "one")
    _, answer = await shop.forge.reviews(pull.number)
    assert answer.text == "cart.py:1 (of an earlier commit): Mended"


async def test_a_text_that_is_too_long_is_cut_and_keeps_its_mark(github, shop, pull):
    await comment_once(shop.forge, pull, f"Start {'x' * 70_000} end", "one")
    [said] = github.said(pull.number)
    assert said.text.startswith("Start") and "x end" in said.text and mark_in(said.text) == "one"


async def test_a_limit_on_new_content_says_how_long_to_wait(github, shop, pull):
    def limit():
        github.fail_once(403, "You have exceeded a secondary rate limit.", {"Retry-After": "300"})

    github.before["/comments"] = lambda: github.before.update({"/comments": limit})
    with pytest.raises(ForgeRateLimited, match=r"rate limit is reached until .* in 5 minutes"):
        await comment_once(shop.forge, pull, "Found it", "one")
    assert github.requests[-1] == ("POST", "/repos/acme/shop/issues/1/comments", 403)


async def test_a_locked_conversation_is_not_blamed_on_the_token(github, shop, pull):
    accepted = {"X-Accepted-GitHub-Permissions": "issues=write; pull_requests=write"}
    github.fail_once(403, "Unable to create comment because issue is locked.", accepted)
    with pytest.raises(AccessDenied, match=r"is locked\). No permission helps"):
        await shop.forge.post_comment(pull, "Found it")


async def test_a_person_who_quotes_forkbot_with_its_mark_is_heard(github, shop, pull):
    await comment_once(shop.forge, pull, "Found it", "one")
    [said] = github.said(pull.number)
    github.comment(pull.number, "carol", f"Not so.\n\n{indent(said.text, '> ')}\n")
    [news] = await (await shop.poll(pull.number)).news(())
    assert news.text.startswith("Not so.")


async def states(shop, pull):
    return sorted((check.name, check.state) for check in await shop.forge.checks(pull))


@pytest.mark.parametrize("denied", ["issues", "checks", "actions"])
async def test_each_job_is_listed_once_whichever_source_may_be_read(github, shop, pull, denied):
    github.deny(denied)
    github.fail_check(pull.number, "again", "boom")
    for name, conclusion in [
        ("again", "success"),
        ("docs", "skipped"),
        ("lint", "cancelled"),
        ("tests", None),
    ]:
        github.fail_check(pull.number, name, "", conclusion)
    assert await states(shop, pull) == [
        ("again", "passed"),
        ("docs", "skipped"),
        ("lint", "failed"),
        ("tests", "running"),
    ]


async def test_runs_without_jobs_and_other_apps_count_but_a_replaced_run_not(github, shop, pull):
    github.start_run("broken", pull.number)
    github.start_run("held", pull.number, "action_required")
    github.add_app_check(pull.number, "coverage", "", "neutral")
    github.cancel_job(github.start_run("CI", pull.number), "tests")
    github.add_job(github.start_run("CI", pull.number), "tests", "ok", "success")
    assert await states(shop, pull) == [
        ("broken", "failed"),
        ("coverage", "skipped"),
        ("held", "running"),
        ("tests", "passed"),
    ]
