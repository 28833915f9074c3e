import asyncio
from datetime import timedelta

import anyio
import pytest

from bot.agent.messages import Usage
from bot.branches.quotas import RunSlot, RunSlots, SpendingLedger, today
from bot.branches.records import Spent
from bot.branches.settings import Limits
from bot.problem import Problem


def spent(cost, payer="alice", days_ago=0):
    day = today() - timedelta(days=days_ago)
    return Spent(run=None, model="a/b", usage=Usage(), cost=cost, payer=payer, day=day)


def test_a_person_has_fifty_dollars_for_each_day():
    ledger = SpendingLedger(
        Limits(), [spent(99, days_ago=1), spent(99, "bob"), spent(49.5), spent(None)]
    )
    ledger.check("alice")
    ledger.add(spent(0.5))
    with pytest.raises(Problem, match=r"budget of \$50.00 for today"):
        ledger.check("alice")


async def test_one_persons_many_runs_do_not_keep_another_waiting():
    slots, places, began = RunSlots(2), {}, []

    async def run(name):
        slot = everyone[name] = RunSlot(name[0], lambda place: places.update({name: place}))
        await slots.acquire(slot)
        began.append(name)

    everyone = {}
    tasks = [asyncio.create_task(run(name)) for name in ("a1", "a2", "a3", "a4", "b1", "b2", "c1")]
    await anyio.wait_all_tasks_blocked()
    assert places == {"b1": 1, "c1": 2, "a3": 3, "b2": 4, "a4": 5}
    for at in range(5):
        slots.release(everyone[began[at]])
        await anyio.wait_all_tasks_blocked()
        assert len(slots.going) == 2
    await asyncio.gather(*tasks)
    assert began == ["a1", "a2", "b1", "c1", "a3", "b2", "a4"]
    assert set(places.values()) == {None}
