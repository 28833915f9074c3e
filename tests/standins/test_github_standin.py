"""The GitHub stand-in refuses what GitHub refuses, and keeps to GitHub's description."""

import httpx
import pytest

from tests.standins.github import GitHubStandin, shapes
from tests.standins.github.branches import empty_project, push
from tests.standins.github.description import AT_HAND

described = pytest.mark.skipif(not AT_HAND, reason="needs `make github-description`")


@pytest.fixture
async def github(tmp_path):
    async with GitHubStandin(tmp_path) as github:
        github.host("acme/shop", empty_project(tmp_path / "project"))
        push(github.repo, "fix")
        yield github


@pytest.fixture
async def api(github):
    url, login = f"{github.api_url}/repos/acme/shop/", f"Bearer {github.env['GITHUB_TOKEN']}"
    options = {"headers": {"Authorization": login}, "trust_env": False, "verify": False}
    async with httpx.AsyncClient(base_url=url, **options) as client:
        yield client


async def test_it_refuses_the_pull_requests_that_github_refuses(github, api):
    good = {"title": "Mend", "head": "fix", "base": "main"}
    assert (await api.post("pulls", json=good)).status_code == 201
    for change, words in [
        ({}, "A pull request already exists for acme:fix"),
        ({"head": "gone"}, '"field": "head"'),
        ({"head": "stranger:fix"}, '"field": "head"'),
        ({"base": "gone"}, '"field": "base"'),
        ({"head": "main", "base": "fix"}, "No commits between fix and main"),
        ({"title": ""}, "missing_field"),
        ({"title": "x" * 257}, "title is too long"),
        ({"body": "x" * 65_537}, "body is too long"),
    ]:
        response = await api.post("pulls", json=good | change)
        assert (response.status_code, words in response.text) == (422, True), change
    assert (len(github.refused), len(github.pulls)) == (8, 1)


async def test_it_refuses_the_reviews_and_replies_that_github_refuses(github, api):
    number = github.add_pull("fix", author=github.login)
    line = {"path": "cart.py", "line": 1, "body": "Off by one"}
    good = {"event": "COMMENT", "body": "One finding", "comments": [line]}
    for change, words in [
        ({"comments": [line, line | {"line": 2}]}, "Line could not be resolved"),
        ({"comments": [line | {"path": "README.md"}]}, "Path could not be resolved"),
        ({"commit_id": github.repo.tip("main")}, "is not part of the pull request"),
        ({"event": "APPROVE"}, "your own pull request"),
        ({"body": ""}, "cannot be blank"),
        ({"body": "x" * 65_537}, "is too long"),
    ]:
        response = await api.post("pulls/1/reviews", json=good | change)
        assert (response.status_code, words in response.text) == (422, True), change
    assert github.said(number) == []

    await api.post("pulls/1/reviews", json=good)
    [first] = (await api.get("pulls/1/comments")).json()
    reply = await api.post(f"pulls/1/comments/{first['id']}/replies", json={"body": "Yes"})
    for to, status in [(reply.json()["id"], 422), (1, 404)]:
        response = await api.post(f"pulls/1/comments/{to}/replies", json={"body": "No"})
        assert response.status_code == status


async def test_it_wants_a_user_agent_and_no_token_at_the_storage(github, api):
    job = github.fail_check(github.add_pull("fix"), "tests", "boom")
    location = (await api.get(f"actions/jobs/{job.id}/logs")).headers["Location"]
    assert (await api.get(location)).status_code == 401
    del api.headers["User-Agent"]
    assert (await api.get("pulls/1")).status_code == 403
    assert len(github.refused) == 2


async def test_a_pull_request_follows_its_fork_and_is_really_merged(github, api):
    github.fork("acme/shop", "bob/shop")
    number = github.add_pull("fix", fork="bob/shop")
    commit = push(github.repos["bob/shop"], "fix", "tax.py")
    assert (await api.get("pulls/1")).json()["head"]["sha"] == commit
    assert github.repo.git("rev-parse", "refs/pull/1/head") == commit
    github.merge(number)
    assert github.repo.git("ls-tree", "--name-only", "main") == "README.md\ncart.py\ntax.py"


async def test_lists_come_in_pages_with_etags(github, api):
    github.add_issue("Bug", "", comments=[("bob", str(n)) for n in range(31)])
    first = await api.get("issues/1/comments")
    assert [each["body"] for each in (await api.get(first.links["next"]["url"])).json()] == ["30"]
    again = await api.get("issues/1/comments", headers={"If-None-Match": first.headers["ETag"]})
    assert again.status_code == 304
    assert int(again.headers["X-RateLimit-Remaining"]) == 4998


@described
async def test_requests_are_held_to_the_description(github, api):
    for response, words in [
        (await api.get("pulls?colour=red"), "unknown query parameter colour"),
        (await api.get("pulls?state=merged"), "'merged' is not one of"),
        (await api.get("pulls/one"), "is not of type 'integer'"),
        (await api.post("pulls", json={"head": "fix"}), "'base' is a required property"),
        (await api.patch("pulls/1", json={"draft": False}), "'draft' was unexpected"),
    ]:
        assert (response.status_code, words in response.text) == (400, True), words


@described
async def test_its_own_answers_are_held_to_the_description(github, api, monkeypatch):
    real = shapes.issue
    monkeypatch.setattr(shapes, "issue", lambda it: real(it) | {"mood": 1, "created_at": "today"})
    await api.get(f"issues/{github.add_issue('Bug', '')}")
    invented, malformed = sorted(github.faults)
    assert "'mood' was unexpected" in invented + malformed
    assert "'today' is not a 'date-time'" in invented + malformed
    github.faults.clear()
