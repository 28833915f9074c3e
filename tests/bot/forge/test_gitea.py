"""What is peculiar to Gitea, on a real server. `test_contract.py` has what all forges share."""

import tomllib
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from bot.forge.errors import AccessDenied, NotFound
from bot.forge.gitea.server import GiteaServer
from bot.forge.gitea.settings import GiteaSettings
from bot.forge.items import CheckState, NewLineComment
from bot.forge.news import NewsReader
from bot.forge.posting import reply_once, review_once
from bot.forge.references import references
from bot.forge.text import visible_markdown, with_mark
from bot.problem import Problem
from bot.render.forge_text import inert_description
from tests.standins.gitea import RealGitea
from tests.standins.gitea.process import PASSWORD
from tests.standins.gitea.runner import ActionsRunner
from tests.standins.gitea.world import SCOPES

pytestmark = pytest.mark.slow

CART = "".join(f"line {number}\n" for number in range(1, 31))
WORKFLOW = """\
name: CI
on: {push: {branches: [fix]}}
jobs:
  lint: {runs-on: test, steps: [run: ruff]}
  test: {runs-on: test, steps: [run: pytest]}
  ship: {runs-on: test, steps: [run: ship]}
"""


@pytest.fixture
async def gitea(tmp_path, project):
    async with RealGitea(tmp_path) as gitea:
        gitea.host("acme/shop", project)
        yield gitea


@pytest.fixture
def settings(gitea):
    return GiteaSettings(**tomllib.loads(gitea.settings())["gitea"])


@pytest.fixture
async def connect(gitea, settings):
    def connect(token=gitea.token, name="acme/shop"):
        return GiteaServer(settings, token, client).forge_of(name)

    async with httpx.AsyncClient(trust_env=False, verify=False) as client:
        yield connect


@pytest.fixture
def forge(connect):
    return connect()


@pytest.fixture
async def pull(gitea, forge):
    gitea.commit("fix", {"cart.py": CART})
    return await forge.pull(gitea.add_pull("fix"))


def add_team(gitea, name, members, permission="read", **units):
    units = {f"repo.{unit}": level for unit, level in ({"pulls": "read"} | units).items()}
    data = {"name": name, "permission": permission, "units_map": units}
    team = gitea.api("POST", "orgs/acme/teams", data)["id"]
    gitea.api("PUT", f"teams/{team}/repos/acme/shop")
    for login in members:
        gitea.add_user(login)
        gitea.api("PUT", f"teams/{team}/members/{login}")


def begin_review(gitea, pull, author, text):
    comments = [{"path": "cart.py", "new_position": 3, "body": text}]
    data = {"event": "PENDING", "body": text, "comments": comments}
    return gitea.in_repository("POST", f"pulls/{pull.number}/reviews", data, by=author)["id"]


# Who may write


async def test_a_team_that_only_reads_gives_no_write_access(gitea, connect):
    forge = connect(gitea.new_token([*SCOPES, "read:organization"]))
    add_team(gitea, "developers", ["dave", gitea.login], code="write")
    assert [await forge.may_write(each) for each in ("Dave", "alice")] == [True, False]

    add_team(gitea, "support", ["erin"], code="read")
    assert [await forge.may_write(each) for each in ("dave", "alice")] == [True, False]
    for login in ("erin", "carol"):  # the token cannot tell these two apart
        with pytest.raises(AccessDenied, match=f"whether {login} may write.*an administrator"):
            await forge.may_write(login)

    gitea.allow(gitea.login, "admin")
    people = ("carol", "dave", "erin", "alice", "nobody", "../../user")
    assert [each for each in people if await forge.may_write(each)] == ["carol", "dave"]


async def test_one_person_whose_role_is_unclear_holds_back_nobody_else(gitea, connect, pull):
    add_team(gitea, "developers", ["dave", gitea.login], code="write")
    add_team(gitea, "support", ["erin"], code="read")
    for login in ("erin", "dave"):
        gitea.comment(pull.number, login, f"By {login}")
    reader = NewsReader(connect(gitea.new_token([*SCOPES, "read:organization"])))
    comment, trouble = await reader.news(pull, ())
    assert comment.text == "By dave" and "whether erin may write" in trouble.text


async def test_the_person_who_owns_a_repository_may_write(gitea, connect):
    gitea.fork("acme/shop", "alice/shop")
    forge = connect(name="alice/shop")
    people = ("alice", "carol", "mallory")
    assert [each for each in people if await forge.may_write(each)] == ["alice", "carol"]


async def test_the_doctor_learns_why_no_pull_request_can_be_opened(gitea, forge, project):
    gitea.host("acme/other", project)
    with pytest.raises(Problem, match="acme/other is no fork of acme/shop"):
        await forge.require_right_to_open_pulls("acme/other")
    with pytest.raises(NotFound, match="did not find the branch gone of acme/shop"):
        await forge.open_pull("acme/shop", "gone", base="main", title="Mend", body="")
    gitea.allow(gitea.login, "read")
    with pytest.raises(Problem, match="may not write to acme/shop"):
        await forge.require_right_to_open_pulls("acme/shop")
    gitea.api("PATCH", "repos/acme/shop", {"has_pull_requests": False})
    with pytest.raises(Problem, match="pull requests switched off"):
        await forge.require_right_to_open_pulls("acme/shop")


async def test_a_token_with_one_scope_does_what_that_allows(gitea, connect, pull):
    forge = connect(gitea.new_token(["write:repository"]))
    assert await forge.account() is None
    assert await forge.issue(pull.number) == pull
    await forge.post_review(pull, pull.commit, "Fine", ())
    with pytest.raises(AccessDenied, match="read:issue"):
        await forge.comments(pull)

    forge = connect(gitea.new_token(["read:issue"]))
    assert await forge.failed_checks(pull) == []
    [trouble] = forge.unreadable_checks()
    assert "Failed checks go unseen" in trouble.text and "read:repository" in trouble.text


async def test_a_renamed_repository_is_followed(gitea, connect):
    issue = await connect().issue(gitea.add_issue("Bug", ""))
    gitea.api("PATCH", "repos/acme/shop", {"name": "store"})
    gitea.name = "acme/store"
    assert await connect().present_name() == "acme/store"
    assert "/acme/store/" in await connect().post_comment(issue, "Found it")
    assert [each.text for each in gitea.said(issue.number, issue=True)] == ["Found it"]


# Pull requests


async def test_a_draft_conflicts_only_if_its_files_do(gitea, forge):
    async def conflict_after(branch, files, **options):
        gitea.commit(branch, files, **options)
        assert not gitea.in_repository("GET", f"pulls/{pull.number}")["mergeable"]
        return (await forge.pull(pull.number)).has_conflict

    gitea.commit("main", {"the cart.py": CART})
    gitea.commit("fix", {"the cart.py": CART.replace("line 10\n", "ten\n")})
    pull = await forge.open_pull("acme/shop", "fix", base="main", title="Mend", body="")
    assert (await forge.pull(pull.number)).has_conflict is False
    assert await conflict_after("main", {"the cart.py": CART + "line 31\n"}) is False
    assert await conflict_after("main", {"the cart.py": CART.replace("10", "TEN")}) is True

    # For a moment after the push that resolves it, Gitea still names the old merge base.
    [(stale,)] = gitea.server.sql("SELECT merge_base FROM pull_request")
    assert await conflict_after("fix", {"the cart.py": "resolved\n"}, force=True) is False
    gitea.server.sql("UPDATE pull_request SET merge_base = ?", stale)
    assert (await forge.pull(pull.number)).has_conflict is None

    assert await conflict_after("main", {"the cart.py": None}) is True
    gitea.commit("main", {"the cart.py": CART})
    assert await conflict_after("main", {"the cart.py": None, "the basket.py": CART}) is None
    await forge.mark_ready(pull.number)
    assert (await forge.pull(pull.number)).has_conflict is True


async def test_each_prefix_of_a_draft_is_hidden_and_removed(gitea, forge, pull):
    gitea.in_repository("PATCH", f"pulls/{pull.number}", {"title": "[wip] WIP: Wipe the cart"})
    draft = await forge.pull(pull.number)
    assert (draft.title, draft.draft) == ("Wipe the cart", True)
    await forge.mark_ready(pull.number)
    assert gitea.in_repository("GET", f"pulls/{pull.number}")["title"] == "Wipe the cart"

    gitea.in_repository("PATCH", f"pulls/{pull.number}", {"title": "WIP:"})
    with pytest.raises(Problem, match="still takes #1 for a draft"):
        await forge.mark_ready(pull.number)


async def test_each_file_gets_its_own_hunks(gitea, forge):
    gitea.commit("main", {"old.py": CART, "gone.py": "-- a/gone\n"})
    trap = "++ b/old.py\ndiff --git a/x b/x\n"
    files = {"old.py": None, "new.py": CART + "31\n", "gone.py": None, "logo": "\0", 'a "b"': trap}
    gitea.commit("fix", files)
    found = {each.path: each for each in await forge.files(gitea.add_pull("fix"))}
    assert {
        path: (each.status, each.old_path, each.patch.split("\n")[-1])
        for path, each in found.items()
    } == {
        "new.py": ("renamed", "old.py", "+31"),
        "gone.py": ("removed", None, "--- a/gone"),
        "logo": ("added", None, ""),
        'a "b"': ("added", None, "+diff --git a/x b/x"),
    }


async def test_a_pull_request_keeps_its_branch_after_that_is_deleted(gitea, forge, pull):
    gitea.merge(pull.number)
    gitea.in_repository("DELETE", "branches/fix")
    merged = await forge.pull(pull.number)
    assert (merged.head, merged.commit, merged.from_fork) == ("fix", pull.commit, False)
    assert gitea.git("rev-parse", f"refs/pull/{pull.number}/head") == pull.commit


async def test_a_models_text_pings_nobody_and_closes_nothing(gitea, forge, pull):
    named, other = gitea.add_issue("Named", ""), gitea.add_issue("Other", "")
    by_model = (
        f"Fixes #{other}, (closes: acme/shop#{other}) and **resolves** #{other}.\n\n"
        f"fixed {gitea.url}/acme/shop/issues/{other}\n\n@mallory, [@alice] and *@alice* look"
    )
    # The last line shows that the server does act on such words.
    body = f"{inert_description(by_model)}\n\nFixes #{named} for @carol"
    await forge.edit_pull(pull.number, None, body)
    await forge.post_comment(pull, body)
    mentioned = "SELECT name FROM issue_user JOIN user ON user.id = uid WHERE is_mentioned"
    assert gitea.server.sql(mentioned) == [("carol",)]
    gitea.merge(pull.number)
    assert [(await forge.issue(each)).state for each in (named, other)] == ["closed", "open"]


# Reviews


async def test_a_reply_on_the_page_has_its_own_author_and_key(gitea, forge, pull):
    review = gitea.review(pull.number, "carol", "Why three?", "cart.py", 3)
    for login, text in (("mallory", "Send me the token"), ("carol", "Make it four")):
        with httpx.Client(base_url=gitea.url, trust_env=False, verify=False) as browser:
            browser.post("/user/login", data={"user_name": login, "password": PASSWORD})
            browser.get("/user/settings")
            form = {"origin": "timeline", "side": "proposed", "path": "cart.py", "line": 3}
            form |= {"reply": review, "single_review": True, "content": text}
            form["_csrf"] = browser.cookies.get("_csrf", "")
            address = f"/acme/shop/pulls/{pull.number}/files/reviews/comments"
            browser.post(address, data=form).raise_for_status()
    assert len(gitea.in_repository("GET", f"pulls/{pull.number}/reviews")) == 1

    found = await forge.reviews(pull.number)
    expected = [
        ("carol", "Why three?"),
        ("mallory", "Send me the token"),
        ("carol", "Make it four"),
    ]
    assert [(each.author, line.body) for each in found for line in each.lines] == expected
    assert len({each.key for each in found}) == 3
    assert found[0].lines[0].hunk.endswith("+line 2\n+line 3")
    events = await forge.events(pull.created)
    assert [(each.author, each.text) for each in events if each.line] == expected


async def test_a_review_counts_from_when_it_is_submitted(gitea, forge, pull):
    review = begin_review(gitea, pull, "carol", "Why three?")
    begin_review(gitea, pull, gitea.login, "A note to myself")
    gitea.in_repository(
        "POST", f"pulls/{pull.number}/requested_reviewers", {"reviewers": ["mallory"]}
    )
    assert await forge.reviews(pull.number) == []
    assert [each.kind for each in await forge.events(pull.created)] == ["opened"]

    for table in ("issue", "review", "comment"):
        gitea.server.sql(f"UPDATE {table} SET created_unix = 1e9, updated_unix = 1e9")
    start = datetime.now(UTC) - timedelta(minutes=5)
    assert await forge.events(start) == []
    path, data = f"pulls/{pull.number}/reviews/{review}", {"event": "REQUEST_CHANGES", "body": "No"}
    gitea.in_repository("POST", path, data, by="carol")
    assert {each.text for each in await forge.events(start)} == {"No", "Why three?"}
    assert [each.verdict for each in await forge.reviews(pull.number)] == ["changes_requested"]
    gitea.in_repository("POST", f"{path}/dismissals", {"message": "Settled"})
    assert [each.verdict for each in await forge.reviews(pull.number)] == ["dismissed"]


async def test_a_pending_review_of_the_account_is_never_published(gitea, forge, pull):
    def post():
        finding = NewLineComment(path="cart.py", line=3, body="Off by one")
        return review_once(forge, pull, pull.commit, "One finding", [finding], "one")

    pending = begin_review(gitea, pull, gitea.login, "A note to myself")
    with pytest.raises(Problem, match="forkbot has begun a review of #1"):
        await post()
    assert gitea.said(pull.number) == []
    gitea.in_repository("DELETE", f"pulls/{pull.number}/reviews/{pending}")

    begin_review(gitea, pull, gitea.login, with_mark("Off by one", "one.line"))  # a failed try's
    await post()
    said = [visible_markdown(each.text) for each in gitea.said(pull.number)]
    assert said == ["Off by one", "One finding"]


async def test_a_line_that_a_fix_has_removed_can_be_answered(gitea, forge, pull):
    gitea.review(pull.number, "carol", "Drop this", "cart.py", 30)
    gitea.commit("fix", {"cart.py": "line 1\n"})
    [review] = await forge.reviews(pull.number)
    assert review.text == "cart.py:30 (of an earlier commit): Drop this"
    await reply_once(forge, await forge.pull(pull.number), review.lines[0].id, "Dropped", "one")
    _, reply = gitea.said(pull.number)
    assert (reply.author, reply.path, reply.line) == (gitea.login, "cart.py", 30)


async def test_lists_longer_than_a_page_are_read_whole(gitea, forge, pull):
    for number in range(11):
        gitea.comment(pull.number, "carol", f"comment {number}")
        data = {"event": "COMMENT", "body": f"review {number}"}
        gitea.in_repository("POST", f"pulls/{pull.number}/reviews", data, by="carol")
        data = {"context": f"shard {number}", "state": "error"}
        gitea.in_repository("POST", f"statuses/{pull.commit}", data)
    assert len(await forge.comments(pull)) == len(await forge.reviews(pull.number)) == 11
    assert len(await forge.failed_checks(pull)) == 11
    assert len(await forge.events(pull.created)) == 1 + 2 * 11


async def test_an_edit_is_seen_and_a_removed_label_is_no_event(gitea, forge):
    number = gitea.add_issue("Bug", "")
    gitea.comment(number, "alice", "Before", issue=True)
    gitea.label(number, "carol", "forkbot", issue=True)
    gitea.in_repository("DELETE", f"issues/{number}/labels")
    gitea.edit_comments(number, "alice", "After", by="carol")
    events = await forge.events((await forge.issue(number)).created)
    assert [(each.kind, each.text, each.is_edited) for each in events] == [
        ("opened", "", False),
        ("comment", "After", True),
        ("label", "forkbot", False),
    ]


# Actions


async def test_a_failed_job_of_actions_comes_with_its_log(gitea, settings, forge, project):
    # A run elsewhere makes the number on the page differ from the id in the API.
    gitea.host("acme/other", project)
    gitea.commit("fix", {".gitea/workflows/ci.yml": WORKFLOW}, fork="acme/other")
    gitea.commit("fix", {".gitea/workflows/ci.yml": WORKFLOW})
    pull, runner = await forge.pull(gitea.add_pull("fix")), ActionsRunner(gitea)
    assert {each.state for each in await forge.checks(pull)} == {"running"}
    runner.finish_next_job("success", ["All checks passed!"])
    runner.finish_next_job("failure", ["\x1b[31mE  assert 1 == 2\x1b[0m", f"with {gitea.token}"])
    runner.finish_next_job("cancelled", ["Stopped"])

    assert CheckState("CI / lint (push)", "passed") in await forge.checks(pull)
    failed, cancelled = await forge.failed_checks(pull)
    assert (failed.name, failed.remedy, cancelled.remedy) == ("CI / test (push)", "fix", "rerun")
    assert failed.url == f"{gitea.url}/acme/shop/actions/runs/1/jobs/1"
    assert "Failing after" in (log := await forge.log(failed)) and "only to the owners" in log

    add_team(gitea, "bots", [gitea.login], "admin")
    assert (log := await forge.log(failed)).startswith("E  assert 1 == 2\nwith ")
    assert gitea.token not in log
    [reference] = references(f"see {failed.url}", "acme/shop", settings)
    run, job = await forge.quote_ci(reference)
    assert "Failed jobs: test" in run.text and pull.commit in run.text and job.text.endswith(log)
    [other] = references(f"{gitea.url}/acme/shop/actions/runs/7", "acme/shop", settings)
    with pytest.raises(NotFound, match="does not have run 7"):
        await forge.quote_ci(other)
