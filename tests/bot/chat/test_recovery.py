"""After a restart, nothing is written to the forge for someone who has lost access."""

import tomllib

import anyio
import httpx
import pytest

from adapters.cli.settings import load
from adapters.cli.wiring import open_branches
from adapters.slack.platform import SlackPlatform
from adapters.slack.settings import SlackSettings
from bot.branches.records import AcceptedMessage, SessionTarget
from bot.chat.access import Access
from bot.chat.events import Person, Place
from bot.chat.job_records import (
    AnswerOnForge,
    JobDone,
    JobQueued,
    JobRunStarted,
    MarkReady,
    OpenThread,
    PostComments,
    Requester,
    RunPrompt,
)
from bot.chat.jobs import unfinished_jobs
from bot.chat.records import NewComment, RunEnded
from bot.chat.server import ChatServer
from bot.forge.forges import Forges
from bot.forge.github.settings import GitHubSettings
from tests.scenarios.installed import make_repo
from tests.standins.forges import FORGES

ALICE, BOB = Person("U1", "Alice", member=True), Person("U2", "Bob", member=True)
ON_THE_FORGE = Person("forge:example.com/carol", "carol", bot=True)
SETTINGS = """data_dir = "data"
model = "fake/offline"
[repos.shop]
url = "{url}"
[repos.moved]
url = "{url}"
channels = ["C0ELSEWHERE"]
"""


@pytest.fixture
async def forge(tmp_path):
    """A forge on which pull request 1 is a draft."""
    async with FORGES["github"](tmp_path / "forge") as forge:
        forge.host("acme/shop", make_repo(tmp_path / "shop"))
        forge.commit("feature", {"one": "1\n"})
        forge.add_pull("feature")
        forge.pulls[0].draft = True
        yield forge


@pytest.fixture
async def branches(tmp_path, forge):
    (tmp_path / "forkbot.toml").write_text(SETTINGS.format(url=forge.repo.url))
    async with open_branches(load(tmp_path / "forkbot.toml")) as branches:
        yield branches


@pytest.fixture
async def restart(slack, forge, branches, branch):
    """Log a job as an earlier process would have, and serve until all is done. Alice maintains."""
    tokens = slack.env["SLACK_BOT_TOKEN"], slack.env["SLACK_APP_TOKEN"]
    platform = SlackPlatform(SlackSettings(api_url=slack.api_url), *tokens)
    table = GitHubSettings(**tomllib.loads(forge.settings())["github"])
    access = Access(maintainers=frozenset({ALICE.id}))

    async def restart(person, repo, spec):
        asker = Requester(place=Place(slack.channel), person=person)
        branch.record(SessionTarget(repo=repo))
        for job in (OpenThread(title="Work", first="Work"), spec):
            branch.record(JobQueued(name=f"slack:{job.type}", asker=asker, job=job))
        await branch.commit()
        async with (
            httpx.AsyncClient(trust_env=False, verify=False) as client,
            anyio.create_task_group() as tasks,
        ):
            forges = Forges([table], forge.env, client)
            server = ChatServer(platform, access, branches, forges, tasks)
            tasks.start_soon(server.sender.scheduler.run)
            tasks.start_soon(server.listen)
            await slack.until(lambda: not unfinished_jobs(branch), timeout=120)
            tasks.cancel_scope.cancel()
        return slack.all_posts[-1]

    return restart


@pytest.mark.parametrize(
    ("person", "repo", "is_allowed"),
    [
        (ALICE, "shop", True),
        (BOB, "shop", False),
        (ON_THE_FORGE, "shop", True),
        (ON_THE_FORGE, "moved", False),
    ],
)
async def test_a_queued_comment_is_checked_again(forge, restart, person, repo, is_allowed):
    spec = PostComments(key="key", number=1, comments=(NewComment(body="Hello."),))
    post = await restart(person, repo, spec)
    assert any("Hello." in each.text for each in forge.said(1)) == is_allowed
    if not is_allowed:
        assert f"{person.name} may no longer" in post.text and "Try again" in post.buttons


@pytest.mark.parametrize(("person", "is_allowed"), [(ALICE, True), (BOB, False)])
async def test_a_queued_ready_is_checked_again(forge, restart, person, is_allowed):
    post = await restart(person, "shop", MarkReady(number=1))
    assert [pull.draft for pull in forge.pull_views()] == [not is_allowed]
    assert ("Alice marked" if is_allowed else "Bob may no longer") in post.text


@pytest.mark.parametrize(("repo", "words"), [("shop", "I have finished"), ("moved", "was stopped")])
async def test_an_answer_for_the_forge_is_checked_again(slack, forge, branch, restart, repo, words):
    prompt = branch.accept(AcceptedMessage(speaker="carol", text="Why?"))
    asker = Requester(place=Place(slack.channel), person=ON_THE_FORGE)
    branch.record(JobQueued(name="slack:run", asker=asker, job=RunPrompt(prompt=prompt)))
    branch.record(JobRunStarted(name="slack:run", run="run"))
    branch.record(RunEnded(run="run", outcome="finished"))
    branch.record(JobDone(name="slack:run"))
    await restart(ON_THE_FORGE, repo, AnswerOnForge(prompt=prompt, number=1))
    assert [words in each.text for each in forge.said(1)] == [True]
