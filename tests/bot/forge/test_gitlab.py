"""What is peculiar to GitLab. What it shares with the other forges is in the contract suite."""

import tomllib
from collections import Counter
from datetime import timedelta
from itertools import product

import anyio
import httpx
import pytest

from bot.forge.errors import AccessDenied, TransientError
from bot.forge.forges import Forges
from bot.forge.gitlab.job_log import JobLog
from bot.forge.gitlab.settings import GitLabSettings
from bot.forge.items import NewLineComment, ProofPart
from bot.forge.posting import comment_once, reply_once, review_once
from bot.forge.text import visible_markdown, with_mark
from bot.problem import Problem
from bot.secrets import Secrets
from tests.standins.gitlab import GitLabStandin
from tests.standins.gitlab.world import REPORTER, Note, now

NAME = "acme/web/shop"
CART = "".join(f"line {number}\n" for number in range(1, 31))
FIXED = CART.replace("line 10\n", "ten\nten and a half\n")
FINDINGS = [NewLineComment(path="cart.py", line=line, body=f"On {line}") for line in (10, 13)]


@pytest.fixture
async def gitlab(tmp_path, project):
    async with GitLabStandin(tmp_path) as gitlab:
        gitlab.host(NAME, project)
        gitlab.commit("main", {"cart.py": CART})
        gitlab.commit("fix", {"cart.py": FIXED})
        yield gitlab


@pytest.fixture
async def connect(gitlab):
    def connect(url=gitlab.project.url, env=gitlab.env):
        table = GitLabSettings(**tomllib.loads(gitlab.settings())["gitlab"])
        return Forges([table], env, client).repository(url)

    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        yield connect


@pytest.fixture
def shop(connect):
    return connect()


@pytest.fixture
def forge(shop):
    return shop.forge


@pytest.fixture
async def pull(gitlab, forge):
    return await forge.pull(gitlab.add_pull("fix"))


def shown(gitlab):
    return [(each.line, visible_markdown(each.text)) for each in gitlab.said(1)]


async def lines_of(forge):
    return [line for review in await forge.reviews(1) for line in review.lines]


async def quoted(shop, text):
    [reference] = shop.references(text)
    return "\n".join(each.text for each in await shop.quote(reference))


# Projects and people


async def test_a_project_that_has_moved_is_still_read_and_written(gitlab, connect, shop, pull):
    gitlab.move(NAME, "acme/store")
    for number, each in enumerate([shop, connect()]):  # the second one starts after the move
        assert await each.forge.present_name() == "acme/store"
        await comment_once(each.forge, pull, "Still here", f"key{number}")
    assert shown(gitlab) == [(None, "Still here")] * 2


async def test_a_blocked_developer_and_an_empty_login_may_not_write(gitlab, forge):
    assert await forge.may_write("Carol")
    gitlab.blocked.add("carol")
    assert (await forge.may_write("carol"), await forge.may_write("")) == (False, False)


async def test_the_right_to_open_is_refused_with_its_cause(gitlab, forge, project):
    gitlab.host("other/shop", project)
    with pytest.raises(Problem, match=f"other/shop is no fork of {NAME}"):
        await forge.require_right_to_open_pulls("other/shop")
    gitlab.fork(NAME, "bot/shop")
    gitlab.project.members[gitlab.login] = REPORTER
    await forge.require_right_to_open_pulls("bot/shop")
    with pytest.raises(AccessDenied, match=f"role Developer in {NAME}"):
        await forge.require_right_to_open_pulls(NAME)
    gitlab.project.is_archived = True
    with pytest.raises(Problem, match="archived"):
        await forge.require_right_to_open_pulls("bot/shop")


async def test_a_public_project_is_quoted_without_a_token(gitlab, connect, pull):
    gitlab.project.is_public = True
    gitlab.comment(1, "carol", "Only for those who are signed in")
    gitlab.add_status(1, "tests", "failure", "")
    text = await quoted(connect(env={}), "!1")
    assert "cart.py (modified, +2 -1)" in text and "without a token" in text


# Merge requests


async def test_an_issue_and_a_merge_request_may_have_one_number(gitlab, shop, pull):
    gitlab.add_issue("The total is wrong", "")
    assert "The total is wrong" in await quoted(shop, "#1")
    assert "A change" in await quoted(shop, "!1")


async def test_a_title_alone_makes_no_draft_and_unmakes_none(gitlab, shop):
    pull = await shop.open_pull(shop, "fix", base="main", title="[Draft] draft: Mend", body="")
    assert (pull.title, gitlab.topic(1).title) == ("Mend", "Draft: Mend")
    await shop.forge.mark_ready(1)
    assert not (await shop.update_pull(1, title="Draft: the law")).draft


async def test_a_merge_request_of_a_fork_is_not_taken_for_ones_own(gitlab, shop):
    gitlab.fork(NAME, "mallory/shop")
    gitlab.add_pull("fix", author="mallory", fork="mallory/shop")
    gitlab.before("POST", "merge_requests", lambda: gitlab.add_pull("fix", "Faster"))
    pull = await shop.open_pull(shop, "fix", base="main", title="Mend", body="")
    assert (pull.number, pull.title, pull.from_fork) == (2, "Faster", False)


async def test_no_conflict_is_claimed_of_a_request_that_is_empty_or_unprepared(gitlab, forge, pull):
    gitlab.topic(1).is_prepared = False
    unprepared = await forge.pull(1)
    assert (unprepared.commit, unprepared.has_conflict) == (pull.commit, None)
    gitlab.commit("same", {"cart.py": CART})
    assert (await forge.pull(gitlab.add_pull("same"))).has_conflict is None


# Quick actions


async def test_nothing_that_forkbot_sends_runs_a_quick_action(gitlab, shop, forge):
    text = "Look:\n/merge\n\n```\n/close\n```"
    pull = await shop.open_pull(shop, "fix", base="main", title="Mend", body=text)
    gitlab.review(1, "carol", "Why?", "cart.py", 10)
    [question] = await lines_of(forge)
    await comment_once(forge, pull, text, "comment")
    await comment_once(forge, await forge.issue(gitlab.add_issue("Bug", "")), "/close", "issue")
    await reply_once(forge, pull, question.id, text, "reply")
    finding = NewLineComment(path="cart.py", line=11, body=text)
    await review_once(forge, pull, pull.commit, text, [finding], "review")
    await shop.show_proof(1, ProofPart(pull.commit, "<table></table>"))
    await shop.remove_proof(1)

    assert gitlab.quick_actions == []
    sent = text.replace("/merge", r"\/merge")
    assert shown(gitlab)[1:] == [(None, sent), (10, sent), (11, sent), (None, sent)]
    assert (gitlab.topic(1).description, pull.body, (await forge.pull(1)).body) == (
        sent,
        text,
        text,
    )


async def test_an_edit_runs_no_quick_action_that_a_description_came_with(gitlab, forge, pull):
    gitlab.topic(1).description = "Imported\n/merge"
    await forge.edit_pull(1, "Mend", None)
    assert (gitlab.quick_actions, (await forge.pull(1)).body) == ([], "Imported\n/merge")


# Notes


async def test_internal_notes_and_confidential_issues_are_never_read(gitlab, shop, forge, pull):
    start = now()
    gitlab.add_issue("Open", "")
    gitlab.add_issue("A secret", "A secret", confidential=True)
    gitlab.comment(2, "carol", "A secret", issue=True)
    for is_issue in (True, False):
        gitlab.comment(1, "carol", "A secret", issue=is_issue, internal=True)
        gitlab.comment(1, "carol", "For all", issue=is_issue)

    with pytest.raises(AccessDenied, match="#2 is confidential") as refusal:
        await quoted(shop, "#2")
    news = await (await shop.poll(1)).news(())
    for seen in (
        await quoted(shop, "#1"),
        await quoted(shop, "!1"),
        news,
        await forge.events(start),
    ):
        assert "For all" in str(seen) and "secret" not in f"{seen} {refusal.value}"


async def test_of_the_system_notes_only_verdicts_are_news(gitlab, shop, pull):
    async def news():
        found = await (await shop.poll(1)).news(())
        return [(each.text, each.asks_changes) for each in found]

    for text in ("assigned to @alice", "requested changes", "approved this merge request"):
        gitlab.comment(1, "carol", text, system=True)
    gitlab.comment(1, gitlab.bot_login, "Coverage fell")
    assert await news() == [("(Changes requested, without a comment.)", True)]
    assert [each.verdict for each in await shop.forge.reviews(1)][1] == "approved"
    gitlab.comment(1, "carol", "unapproved this merge request", system=True)
    assert [each.verdict for each in await shop.forge.reviews(1)][1] == "dismissed"


async def test_a_note_has_its_place_and_its_hunk_until_a_push_outdates_it(gitlab, forge, pull):
    gitlab.review(1, "carol", "Added", "cart.py", 11, line_range={"start": {"new_line": 9}})
    gitlab.review(1, "carol", "Removed", "cart.py", old_line=10)
    gitlab.review(1, "carol", "All of it", "cart.py", position_type="file")
    gitlab.commit("fix", {"tax.py": "rate = 1\n"})
    added, removed, whole = await lines_of(forge)
    assert (added.location, whole.location) == ("cart.py:9-11", "cart.py")
    assert removed.location == "cart.py:10 (before the change)"
    assert added.hunk.startswith("@@ -7,7 +7,8 @@") and added.hunk.endswith("+ten\n+ten and a half")
    assert (removed.hunk.endswith(" line 9\n-line 10"), whole.hunk) == (True, "")

    await lines_of(forge)
    assert sum(each.route.endswith("/diffs") for each in gitlab.exchanges) == 1
    gitlab.commit("fix", {"cart.py": FIXED.replace("half", "third")})
    outdated, *_ = await lines_of(forge)
    assert (outdated.location, outdated.hunk) == ("cart.py:11 (of an earlier commit)", "")


async def test_nothing_is_missed_behind_a_thousand_other_notes(gitlab, forge, pull):
    gitlab.topic(1).notes += [Note("mallory", "Me too") for _ in range(1000)]
    gitlab.review(1, "carol", "Why?", "cart.py", 10)
    question = (await forge.events(pull.created))[-1]
    assert (question.text, await lines_of(forge)) == ("Why?", [question.line])
    url = await comment_once(forge, pull, "Found it", "key")
    assert await comment_once(forge, pull, "Found it", "key") == url


async def test_events_are_found_though_gitlab_is_slow_to_mark_their_topic(gitlab, forge, pull):
    gitlab.project.has_issues = False
    gitlab.topic(1).updated_at = gitlab.topic(1).created_at = now() - timedelta(seconds=30)
    since = now()
    gitlab.comment(1, "alice", "Mine")
    gitlab.comment(1, gitlab.bot_login, "Coverage fell")
    gitlab.edit_comments(1, "alice", "Carol's", by="carol")
    gitlab.edit_description(1, "Carol's too")
    assert [(each.text, each.is_edited, each.by_bot) for each in await forge.events(since)] == [
        ("Carol's too", True, False),
        ("Carol's", True, False),
        ("Coverage fell", False, True),
    ]


# Reviews


@pytest.mark.parametrize("step", ["/bulk_publish", "/1/notes", "half of the publishing"])
async def test_a_review_that_failed_at_any_step_is_finished_once(gitlab, forge, pull, step):
    def spoil_the_second_draft():
        gitlab.topic(1).drafts[1].position["new_line"] = 99

    if step.startswith("/"):
        gitlab.fail_once(502, "Bad Gateway", at=step, method="POST")
    else:
        gitlab.before("POST", "/bulk_publish", spoil_the_second_draft)
    with pytest.raises(TransientError):
        await review_once(forge, pull, pull.commit, "Two findings", FINDINGS, "key")
    await review_once(forge, pull, pull.commit, "Two findings", FINDINGS, "key")
    assert shown(gitlab) == [(10, "On 10"), (13, "On 13"), (None, "Two findings")]
    assert gitlab.topic(1).drafts == []


async def test_two_reviews_at_once_keep_their_own_findings(gitlab, forge, pull):
    def post(text):
        findings = [NewLineComment(path="cart.py", line=n, body=with_mark(text, text)) for n in new]
        posts.start_soon(forge.post_review, pull, pull.commit, text, findings)

    new = (10, 11)
    async with anyio.create_task_group() as posts:
        gitlab.before("POST", "/draft_notes", lambda: post("second"))
        post("first")
    assert Counter(shown(gitlab)) == Counter(product((*new, None), ("first", "second")))


async def test_the_drafts_of_the_tokens_owner_are_neither_published_nor_lost(gitlab, forge, pull):
    gitlab.topic(1).drafts.append(own := Note(gitlab.login, "Half a thought"))
    await review_once(forge, pull, pull.commit, "Two findings", FINDINGS, "key")
    assert shown(gitlab) == [(10, "On 10"), (13, "On 13"), (None, "Two findings")]
    assert gitlab.topic(1).drafts == [own]


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_a_push_in_mid_review_moves_the_findings_to_the_summary(gitlab, forge, pull, method):
    gitlab.before(method, "/draft_notes", lambda: gitlab.commit("fix", {"a": "1\n"}, force=True))
    await review_once(forge, pull, pull.commit, "Two findings", FINDINGS, "key")
    [(line, text)] = shown(gitlab)
    assert (line, "On 10" in text, "On 13" in text, gitlab.topic(1).drafts) == (
        None,
        True,
        True,
        [],
    )


# Pipelines


async def failures_of(forge):
    found = await forge.failed_checks(await forge.pull(1))
    return {each.name: each for each in found}


async def test_each_job_counts_as_it_does_for_gitlab(gitlab, forge, pull):
    add = gitlab.pipeline(1).add
    add("retried", "failed")
    add("retried", "success")
    add("tests", "failed")
    add("slow", "failed", failure_reason="job_execution_timeout")
    add("lost", "failed", failure_reason="runner_system_failure")
    add("stopped", "canceled")
    add("gate", "manual")
    add("flaky", "failed", allow_failure=True)
    add("preview", "manual", allow_failure=True)
    add("deploy", "created")
    assert {name: each.remedy for name, each in (await failures_of(forge)).items()} == {
        "tests": "fix",
        "slow": "fix",
        "lost": "rerun",
        "stopped": "rerun",
        "gate": "approve",
    }
    assert [each.state for each in await forge.checks(pull)] == [
        *("passed", "failed", "failed", "failed", "failed"),
        *("running", "skipped", "skipped", "running"),
    ]


async def test_child_pipelines_are_read_and_other_projects_are_not(gitlab, shop, pull, project):
    gitlab.host("acme/vault", project)
    parent = gitlab.pipeline(1)
    for name, owner in (("web", 0), ("docs", 0), ("release", 1)):
        below = gitlab.add_pipeline(gitlab.projects[owner], pull.commit, "fix")
        below.add("tests", "failed", log=f"The log of {name}")
        parent.add(name, "failed", kind="bridge", downstream=below, allow_failure=name == "docs")
    failures = await failures_of(shop.forge)
    assert sorted(failures) == ["release", "web / tests"]
    assert await shop.forge.log(failures["web / tests"]) == "The log of web"
    assert "only triggers another pipeline" in await shop.forge.log(failures["release"])

    text = await quoted(shop, parent.url)
    assert "The log of web" in text and "The log of release" not in text
    assert "The log of web" in await quoted(shop, failures["web / tests"].url)


async def test_a_forks_pipeline_is_read_in_the_fork_or_said_to_be_unseen(gitlab, forge):
    gitlab.fork(NAME, "bot/shop")
    gitlab.pipeline(gitlab.add_pull("fix", fork="bot/shop")).add("tests", "failed", log="Boom")
    assert await forge.log((await failures_of(forge))["tests"]) == "Boom"
    gitlab.project_at("bot/shop").shows_jobs = False
    assert await failures_of(forge) == {}
    [trouble] = forge.unreadable_checks()
    assert "denied access to the jobs" in trouble.text


async def test_a_log_that_gitlab_fails_to_send_holds_back_no_news(gitlab, shop, pull):
    gitlab.pipeline(1).add("tests", "failed", log="Boom")
    gitlab.comment(1, "carol", "Why?")
    gitlab.fail_once(500, "Internal Server Error", at="/trace")
    failed, comment = await (await shop.poll(1)).news(())
    assert "The log could not be read. GitLab failed to answer (500" in failed.log
    assert comment.text == "Why?"


async def test_a_pipeline_of_the_merged_result_counts_until_the_next_push(gitlab, forge, pull):
    merged = gitlab.git("commit-tree", "fix^{tree}", "-p", "main", "-p", "fix", "-m", "Merge")
    pipeline = gitlab.add_pipeline(gitlab.project, merged, "refs/merge-requests/1/merge")
    pipeline.yaml_errors, gitlab.topic(1).head_pipeline = "jobs:tests has no script", pipeline
    failure = (await failures_of(forge))["pipeline"]
    assert (failure.how, await forge.log(failure)) == ("could not start", pipeline.yaml_errors)
    gitlab.commit("fix", {"tax.py": ""})
    assert await failures_of(forge) == {}


@pytest.mark.parametrize("header", ["", "2026-05-30T14:30:00.000000Z 01O "])
def test_a_log_ends_with_the_failure_and_has_no_marks(header):
    def mark(edge, name):
        return f"section_{edge}:1560896352:{name}\r\x1b[0K"

    lines = [
        f"{mark('start', 'step_script[collapsed=true]')}\x1b[36;1mExecuting\x1b[0;m",
        "10%\r100%\r",
        "\x1b[31mFAILED with the-token-1234\x1b[0m",
        f"{mark('end', 'step_script')}{mark('start', 'after_script')}Running after_script",
        *["noise"] * 100,
        f"{mark('end', 'after_script')}\x1b[31;1mERROR: Job failed: exit code 1",
    ]
    raw, log = "".join(f"{header}{line}\n" for line in lines), JobLog()
    if header:  # the runner may break a line anywhere
        raw = raw.replace("the-token", f"the-\n{header[:-1]}+token")
    for at in range(0, len(raw), 7):
        log.feed(raw[at : at + 7].encode())
    secrets = Secrets(["the-token-1234"])
    failed = secrets.mask("FAILED with the-token-1234")
    assert "token-1234" not in failed
    assert log.text(secrets) == f"Executing\n100%\n{failed}\nERROR: Job failed: exit code 1"
