"""The related repositories of runs that no message has asked for."""

import pytest

from adapters.cli.settings import load
from adapters.cli.wiring import open_branches
from bot.branches.records import AcceptedMessage, SessionTarget
from bot.chat.job_records import OpenThread, RunPrompt
from bot.chat.jobs import unfinished_jobs
from bot.chat.unattended import UnattendedRun, start_unattended
from tests.bot.chat.conftest import SETTINGS
from tests.scenarios.installed import make_repo


@pytest.fixture
async def branches(tmp_path, slack):
    """`shop` and `web` are listed for the channel, `docs` for none, and `vault` for another."""
    for name in ("shop", "web", "docs", "vault"):
        make_repo(tmp_path / name)
    (tmp_path / "forkbot.toml").write_text(
        f'{SETTINGS}channels = ["{slack.channel}"]\nrelated = ["web", "docs", "vault"]\n'
        f'[repos.web]\nurl = "web"\nchannels = ["{slack.channel}"]\n'
        '[repos.docs]\nurl = "docs"\n'
        '[repos.vault]\nurl = "vault"\nchannels = ["CELSEWHERE"]\n'
    )
    async with open_branches(load(tmp_path / "forkbot.toml")) as branches:
        yield branches


@pytest.mark.parametrize(("shared", "names"), [(False, ["web", "docs"]), (True, ["web"])])
async def test_an_unattended_run_reads_what_its_channel_may(
    slack, server, branches, schedule, shared, names
):
    run = UnattendedRun(
        origin="nightly",
        channel=slack.channel,
        shared=shared,
        repo="shop",
        prompt="hello",
        payer=schedule.person,
        first="The nightly run",
    )
    branch = await start_unattended(branches, server.jobs, run)
    await slack.until(lambda: not unfinished_jobs(branch), timeout=120)
    assert [each.name for each in branch.other_repos] == names
    assert "vault" not in branch.log.path.read_text()


async def test_a_thread_whose_channel_was_not_recorded_reads_none(slack, server, branch, schedule):
    with branch.log.together():
        branch.record(SessionTarget(repo="shop"))
        prompt = branch.accept(AcceptedMessage(speaker="nightly", text="hello"))
        server.jobs.enqueue(branch, schedule, OpenThread(title="Nightly", first="The nightly run"))
        server.jobs.enqueue(branch, schedule, RunPrompt(prompt=prompt))
    await slack.until(lambda: not unfinished_jobs(branch), timeout=120)
    assert branch.base
    assert branch.other_repos == ()
