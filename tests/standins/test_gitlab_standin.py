"""The GitLab stand-in refuses and runs what GitLab does, and keeps to recordings of GitLab.com."""

import httpx
import pytest
from pydantic import TypeAdapter

from bot.forge.gitlab import payloads
from tests.standins.github.branches import empty_project
from tests.standins.gitlab import GitLabStandin, recordings
from tests.standins.gitlab.quick_actions import extract
from tests.standins.gitlab.routes import ROUTES

PROJECT = "/projects/{project}"
REQUEST = PROJECT + "/merge_requests/{iid}"
GOOD = {"title": "Mend", "source_branch": "fix", "target_branch": "main"}

STANDS_FOR = {
    PROJECT + "/members/all/{id}": PROJECT + "/members/all",
    REQUEST + "/discussions": PROJECT + "/repository/commits/{sha}/discussions",
}
"""Routes that were not recorded, each with one that was and that serves the same entity."""


@pytest.fixture
async def gitlab(tmp_path):
    async with GitLabStandin(tmp_path) as gitlab:
        gitlab.host("acme/shop", empty_project(tmp_path / "project"))
        gitlab.commit("fix", {"cart.py": "total = 1\n"})
        yield gitlab


@pytest.fixture
async def api(gitlab):
    options = {"headers": {"Private-Token": gitlab.token}, "trust_env": False, "verify": False}
    url = f"{gitlab.api_url}/projects/acme%2Fshop/"
    async with httpx.AsyncClient(base_url=url, **options) as client:
        yield client


async def test_it_refuses_the_merge_requests_that_gitlab_refuses(gitlab, api):
    gitlab.host("other/shop", gitlab.project.repo.folder)
    assert (await api.post("merge_requests", json=GOOD)).status_code == 201
    gitlab.commit("more", {"tax.py": ""})
    for change, status, words in [
        ({}, 409, "already exists for this source branch: !1"),
        ({"source_branch": "gone"}, 400, "does not exist"),
        ({"source_branch": "main"}, 422, "same project/branch"),
        ({"target_project_id": gitlab.projects[1].id}, 422, "not a fork"),
        ({"source_branch": "more", "title": "x" * 256}, 400, "too long"),
    ]:
        response = await api.post("merge_requests", json=GOOD | change)
        assert (response.status_code, words in response.text) == (status, True), response.text
    gitlab.move("acme/shop", "acme/store")
    assert (await api.get("merge_requests/1")).status_code == 301
    assert (await api.put("merge_requests/1", json={"title": "New"})).status_code == 405


async def test_it_runs_quick_actions_in_descriptions_notes_and_drafts(gitlab, api):
    await api.post("merge_requests", json=GOOD | {"description": "Why\n/label ~bug"})
    await api.post("merge_requests/1/draft_notes", json={"note": "/approve"})
    await api.post("merge_requests/1/draft_notes/bulk_publish")
    assert (await api.post("merge_requests/1/notes", json={"body": "/merge"})).status_code == 202
    assert [name for _, name in gitlab.quick_actions] == ["label", "approve", "merge"]
    assert [(view.body, view.state) for view in gitlab.pull_views()] == [("Why", "merged")]


@pytest.mark.parametrize(
    "text", ["```\n/merge\n```", "> a\n/merge", "`\n/merge\n`", " /merge", "/merged", "a /merge"]
)
def test_it_runs_no_command_where_gitlab_runs_none(text):
    assert extract(text) == (text, [])


needs_recordings = pytest.mark.skipif(
    not recordings.AT_HAND, reason="needs `make gitlab-recordings`"
)


@needs_recordings
async def test_its_answers_hold_only_what_gitlab_was_recorded_to_send(gitlab, api):
    gitlab.fork("acme/shop", "bot/shop")
    gitlab.add_issue("Bug", "It is wrong.")
    gitlab.label(1, "carol", "bug", issue=True)
    for _ in range(2):
        await api.post("merge_requests", json=GOOD | {"description": "Why"})
    gitlab.review(1, "carol", "Why?", "cart.py", old_line=1)  # as the one that was recorded
    gitlab.add_status(1, "tests", "failure", "2 failed")
    await api.put("merge_requests/1", json={"title": "Draft: Mend"})
    for kind in ("issues", "merge_requests"):
        await api.post(f"{kind}/1/notes", json={"body": "Seen"})
        for path in (kind, f"{kind}/1", f"{kind}/1/notes"):
            await api.get(path)
    commit, user = gitlab.topic(1).sha, (await api.get(f"{gitlab.api_url}/user")).json()["id"]
    for path in (
        *("merge_requests/9", "merge_requests/1/discussions", f"members/all/{user}"),
        *(f"repository/branches/{name}" for name in ("fix", "gone")),
        *(f"repository/commits/{commit}{below}" for below in ("", "/statuses")),
        *(f"{gitlab.api_url}/{path}" for path in ("users", "projects/bot%2Fshop", "projects/9")),
    ):
        await api.get(path)
    await api.get(f"{gitlab.api_url}/user", headers={"Private-Token": "wrong"})

    # A note is the same entity wherever it is, but only one on a commit was recorded with a line.
    on_line = recordings.bodies("GET", STANDS_FOR[REQUEST + "/discussions"], 200)
    notes = [note for page in on_line for discussion in page for note in discussion["notes"]]
    notes += [note for page in recordings.bodies("GET", f"{REQUEST}/notes", 200) for note in page]
    for method, route, status, body in gitlab.exchanges:
        real = recordings.bodies(method, STANDS_FOR.get(route, route), status)
        assert real, f"{method} {route} was never answered with {status}"
        if status >= 400:
            assert str(body).replace("!1", "!59") in map(str, real)
        if "members" in route:
            real = [member for page in real for member in page]
        if route.endswith(("merge_requests", "merge_requests/{iid}")):  # some recordings are old
            real += recordings.bodies("GET", REQUEST, 200)
        real += [notes, *notes, [{"notes": notes}]] * route.endswith(("notes", "discussions"))
        known = set().union(*map(recordings.fields, real))
        assert recordings.fields(body) - known == set(), f"{method} {route}"

    checked = {(each.method, each.route) for each in gitlab.exchanges}
    unrecorded = (
        "draft_notes",
        "diffs",
        "discussions",
        "resource_label_events",
        "jobs",
        "pipelines",
    )
    assert all(any(word in path for word in unrecorded) for _, path in ROUTES.keys() - checked)


@needs_recordings
@pytest.mark.parametrize(
    ("route", "model"),
    [
        ("/user", payloads.User),
        ("/users", list[payloads.User]),
        (PROJECT, payloads.Project),
        (PROJECT + "/members/all", list[payloads.Member]),
        (PROJECT + "/issues", list[payloads.Issue]),
        (PROJECT + "/issues/{iid}/notes", list[payloads.Note]),
        (PROJECT + "/merge_requests", list[payloads.MergeRequest]),
        (REQUEST, payloads.MergeRequest),
        (REQUEST + "/notes", list[payloads.Note]),
        (PROJECT + "/repository/branches/{name}", payloads.Branch),
        (PROJECT + "/repository/commits/{sha}", payloads.Commit),
        (PROJECT + "/repository/commits/{sha}/discussions", list[payloads.Discussion]),
        (PROJECT + "/repository/commits/{sha}/statuses", list[payloads.Status]),
    ],
)
def test_forkbot_reads_what_gitlab_was_recorded_to_send(route, model):
    real = recordings.bodies("GET", route, 200)
    assert real
    assert len(TypeAdapter(list[model]).validate_python(real)) == len(real)
