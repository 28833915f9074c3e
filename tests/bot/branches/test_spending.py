"""What each request is counted as, so that the caps hold for every model."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta

import anyio
import pytest

from bot.agent.messages import Usage
from bot.agent.signal import CancelSignal
from bot.branches.compaction import compact_between_runs
from bot.branches.model import costs
from bot.branches.records import RequestCost
from bot.branches.settings import Limits
from bot.branches.spending import SpendingLedger, today
from bot.branches.titles import generate_title
from bot.coding.usage import EstimatedCost
from bot.problem import Problem
from tests.bot.branches.vendors import ask, first_branch, name_of
from tests.bot.providers.support import SkippingClock
from tests.standins.model import Break, Call, Cut, Fail, ModelStandin, Say

REMOTE = '[providers.remote]\nbase_url = "http://models.example.com/v1"\n'
REMOTE += 'api_key_env = "TEST_MODEL_KEY"\n'
PRICED = '[models."remote/test-model"]\ninput_price = 1\noutput_price = 1\n'
ASSUMED = (100 * 5 + 20 * 25) / 1e6  # the stand-in's usual reply, at the assumed prices


@pytest.fixture
async def server():
    async with ModelStandin() as server:
        yield server


@pytest.fixture
def remote(tmp_path, server, monkeypatch):
    """Open a branch whose model is not on loopback. The stand-in gets its requests as the proxy."""
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    @asynccontextmanager
    async def remote(tables=""):
        async with first_branch(tmp_path, server, "openai-chat", REMOTE + tables) as branch:
            branch.use_model("remote/test-model")
            yield branch

    return remote


def charges(branch):
    return [spent.charge for spent in branch.own(RequestCost).values()]


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 1_000_000},
        None,
        {"prompt_tokens": 0, "completion_tokens": 0, "prompt_tokens_details": None},
        {"prompt_tokens": 1, "prompt_tokens_details": {"cached_tokens": 1_000_000}},
    ],
    ids=["counted", "no usage", "zeros", "more cached than read"],
)
async def test_a_cap_holds_for_a_model_with_no_known_price(server, remote, usage):
    server.respond = lambda request: Say(Call("bash", command="true"), usage=usage)
    async with remote("[limits]\nrun_dollars = 0.01\nrun_turns = 6\n") as branch:
        [error] = (event for event in await ask(branch, "go") if event.type == "error")
        assert "limit of $0.01" in error.message and "estimate" in error.message
        assert all(isinstance(cost, EstimatedCost) for cost in costs(branch))
    assert len(server.requests) <= 3


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"cost": 0.25, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost": 0}, 0),
        ({"cost": 0, "is_byok": True}, EstimatedCost(ASSUMED)),
        ({"cost": -1}, EstimatedCost(ASSUMED)),
        ({"cost": "much"}, EstimatedCost(ASSUMED)),
        ({"cost": float("nan")}, EstimatedCost(ASSUMED)),
    ],
)
async def test_the_cost_that_the_server_reports_counts(server, remote, usage, expected):
    server.script(Say("Done.", usage=usage))
    async with remote() as branch:
        assert (await ask(branch, "go"))[-1].outcome == "finished"
        assert costs(branch) == (expected,)


async def test_a_model_on_loopback_is_free(tmp_path, server):
    async with first_branch(tmp_path, server, "openai-chat") as branch:
        await ask(branch, "go")
        assert costs(branch) == (0,)


async def test_titles_and_summaries_are_estimated_too(server, remote):
    server.script(Say("A long answer. " * 300))
    async with remote() as branch:
        await ask(branch, "go")
        await generate_title(branch, "alice")
        await compact_between_runs(branch, CancelSignal(), payer="alice")
        assert costs(branch) == (EstimatedCost(ASSUMED),) * 3
        assert branch.services.ledger.spent_by("alice") == EstimatedCost(2 * ASSUMED)


@pytest.mark.parametrize("price", [1, 0])
async def test_a_stopped_reply_is_free_only_if_the_model_is(tmp_path, server, price):
    table = f'[models."{name_of("google")}"]\ninput_price = {price}\noutput_price = {price}\n'
    async with first_branch(tmp_path, server, "google", table) as branch:
        server.script(Say("Half an ans", asyncio.Event()))
        await ask(branch, "go", react=lambda run, e: e.type == "message_delta" and run.stop())
        [cost] = costs(branch)
        assert cost.dollars > 0 if price else cost == 0


@pytest.mark.parametrize("piece", ["Half an ans", Call("bash", command="true")])
async def test_an_attempt_that_broke_off_counts_but_a_refused_one_does_not(server, remote, piece):
    server.script(Fail(429, retry_after=0), Say(piece, Cut()), Say("Done."))
    async with remote(PRICED) as branch:
        await ask(branch, "go")
        broken, whole = costs(branch)
        assert broken.dollars > 0.0005 and whole == pytest.approx(0.00012)


async def test_a_request_that_is_cancelled_before_its_first_word_counts(server, remote):
    async with remote(PRICED) as branch:
        server.script(Say("A long answer. " * 300))
        await ask(branch, "go")
        with anyio.CancelScope() as scope:
            server.respond = lambda request: scope.cancel() or Say(asyncio.Event())
            await compact_between_runs(branch, CancelSignal())
        assert len(charges(branch)) == 2 and charges(branch)[1] > 0


CLAUDE = f'[models."{name_of("anthropic")}"]\ninput_price = 1000\noutput_price = 1000\n'


async def test_a_failed_attempt_counts_as_the_vendor_had_counted_it(tmp_path, server):
    server.script(Say(Break()), Say("word" * 50, Cut()), Say("Done."))
    async with first_branch(tmp_path, server, "anthropic", CLAUDE) as branch:
        await ask(branch, "go")
        estimates = EstimatedCost(pytest.approx(0.101)), EstimatedCost(pytest.approx(0.15))
        assert costs(branch) == (*estimates, pytest.approx(0.12))


async def test_a_stall_counts_before_its_first_word(server, remote):
    server.respond = lambda request: Say(asyncio.Event())
    async with remote(f"timeout_seconds = 0.05\n{PRICED}") as branch:
        assert (await ask(branch, "go"))[-1].outcome == "failed"
        assert [cost.dollars > 0.0005 for cost in costs(branch)] == [True, True]


@pytest.mark.parametrize(("minutes", "tokens"), [(10, 30_000), (100, 128_000)])
async def test_silent_thinking_counts_by_its_time(tmp_path, server, monkeypatch, minutes, tokens):
    clock, gate = SkippingClock(monkeypatch), asyncio.Event()

    def think(run, event):
        if event.type == "message_delta" and not gate.is_set():
            clock.skip(minutes * 60)
            gate.set()

    async with first_branch(tmp_path, server, "anthropic", CLAUDE) as branch:
        await ask(branch, "clone first, so that no time-out is running")
        server.script(Say("Hm", gate, Cut()))
        await ask(branch, "think", react=think)
        assert costs(branch)[1].dollars == pytest.approx(tokens / 1000, abs=3.2)


async def test_retries_end_at_the_budget(tmp_path, server):
    server.respond = lambda request: Say(Break())
    tables = f"{CLAUDE}[limits]\nrun_dollars = 0.1\n"
    async with first_branch(tmp_path, server, "anthropic", tables) as branch:
        [error] = (event for event in await ask(branch, "go") if event.type == "error")
        assert "limit of $0.10" in error.message and len(server.requests) == 1


async def test_a_stop_is_free_during_a_wait_but_not_during_the_next_attempt(server, remote):
    async with remote(PRICED) as branch:
        server.script(Fail(429, retry_after=200))
        await ask(branch, "go", react=lambda run, event: event.type == "retry" and run.stop())
        assert charges(branch) == []

        runs = []
        server.script(Fail(429, retry_after=0))
        server.respond = lambda request: runs[0].stop() or Say(asyncio.Event())
        await ask(branch, "again", react=lambda run, event: runs.append(run))
        assert len(charges(branch)) == 1


async def test_a_summary_that_has_to_wait_says_why(tmp_path, server):
    async with first_branch(tmp_path, server, "anthropic") as branch:
        server.script(Say("A long answer. " * 300), Fail(529, retry_after=200))
        await ask(branch, "go")
        signal, told = CancelSignal(), []
        branch.observer.notify = lambda note: (told.append(note.text), signal.cancel())
        with pytest.raises(Problem, match="nothing was lost"):
            await compact_between_runs(branch, signal)
        assert told == ["The summary has to wait for the model: Overloaded (HTTP 529)."]


def spent(cost, payer="alice", days_ago=0):
    day = today() - timedelta(days=days_ago)
    return RequestCost(run=None, model="a/b", usage=Usage(), cost=cost, payer=payer, day=day)


def test_a_person_has_fifty_dollars_for_each_day():
    ledger = SpendingLedger(
        Limits(), [spent(99, days_ago=1), spent(99, "bob"), spent(49.5), spent(None)]
    )
    ledger.check("alice")
    ledger.add(spent(0.5))
    with pytest.raises(Problem, match=r"budget of \$50.00 for today"):
        ledger.check("alice")
