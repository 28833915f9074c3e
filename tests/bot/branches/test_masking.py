"""Each boundary that masks secrets on their way to the log, to a post or to the model."""

from types import SimpleNamespace

import pytest

from adapters.slack.outgoing import SlackDialect
from bot.agent import events
from bot.branches import files
from bot.branches.agent_run import AgentRun
from bot.branches.observer import NullObserver
from bot.branches.records import AcceptedMessage, Checkpoint, SessionTarget
from bot.branches.session_start import session_tools, start_session
from bot.chat.sender import Sender
from bot.notices import Announcement, Cloning, HostRefused, Note, SettingUp
from bot.problem import Problem
from bot.render.text.blocks import Link
from bot.secrets import Secrets
from bot.telemetry import Meter
from tests.bot.branches.vendors import ask, first_branch
from tests.standins.model import ModelStandin, Say

SECRET = "tr0ub4dor-three"


class RecordingObserver(NullObserver):
    def __init__(self):
        self.notices = []

    def notify(self, notice):
        self.notices.append(notice)


@pytest.fixture
def branch(branches):
    branches.services.secrets.issued.add(SECRET)
    branch = branches.create()
    branch.observer = RecordingObserver()
    branch.record(SessionTarget(repo="shop"))
    return branch


async def test_a_records_free_text_is_masked_and_its_other_fields_are_not(branch):
    branch.record(Checkpoint(answer=None, files=None, left_out=("build", f"cache/{SECRET}")))
    branch.record(SessionTarget(repo="shop", ref=SECRET))
    assert branch.path.latest(Checkpoint).left_out == ("build", "cache/[secret]")
    assert branch.target.ref == SECRET


async def test_a_prompt_is_masked_before_it_is_cut_to_a_title(branch):
    branch.accept(AcceptedMessage(speaker="alice", lead=f"ref:{SECRET}", text="x" * 50 + SECRET))
    [prompt] = branch.pending.values()
    assert (prompt.lead, prompt.text) == ("ref:[secret]", "x" * 50 + "[secret]")
    assert branch.title == prompt.text


@pytest.mark.parametrize("kind", [Note, Announcement, HostRefused, Cloning, SettingUp])
async def test_a_notice_is_masked_and_keeps_its_kind(branch, kind):
    branch.notify(kind(f"It said {SECRET}."))
    assert branch.observer.notices == [kind("It said [secret].")]


async def test_the_reason_why_a_run_failed_is_masked(branch):
    branch.accept(AcceptedMessage(speaker="alice", text="hello"))
    emitted = []
    assert await AgentRun(branch, model=f"{SECRET}/large").execute(emitted.append) == "failed"
    [reason] = (event.message for event in emitted if isinstance(event, events.Error))
    assert "[secret]" in reason and SECRET not in reason


async def test_the_reason_why_a_tool_call_could_not_start_is_masked(branch, monkeypatch):
    async def fail():
        raise Problem(f"The clone failed: {SECRET}")

    bash = session_tools(branch, await start_session(branch))[-1]
    monkeypatch.setattr(files.workspace_of(branch), "prepare", fail)
    with pytest.raises(Problem, match=r"^The clone failed: \[secret\]$"):
        await anext(bash.execute({"command": "true"}))


async def test_the_system_prompt_is_masked_from_the_first_request_on(tmp_path):
    table = f'[repos.checked]\nurl = "shop"\ncheck = "KEY={SECRET} make test"\n'
    async with (
        ModelStandin() as server,
        first_branch(tmp_path, server, "anthropic", table) as branch,
    ):
        branch.services.secrets.issued.add(SECRET)
        branch.record(SessionTarget(repo="checked"))
        server.script(Say("One."), Say("Two."))
        await ask(branch, "first")
        await ask(branch, "second")
    first, second = (request.system for request in server.requests)
    assert "KEY=[secret] make test" in first and first == second


async def test_a_message_of_forkbot_is_masked_but_for_the_addresses_of_its_links():
    sender = Sender(SimpleNamespace(limits=(), dialect=SlackDialect()), Meter())
    link = Link(f"about {SECRET}", f"https://{SECRET}.example.com/")
    [page] = sender.pages(Secrets([SECRET]), (f"It said {SECRET}. ", link))
    assert page.text.count("[secret]") == 2
    assert page.text.count(SECRET) == 1 and link.address in page.text
