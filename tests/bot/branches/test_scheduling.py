import asyncio

import anyio

from bot.branches.scheduling import RunSlot, RunSlots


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
        assert len(slots.running) == 2
    await asyncio.gather(*tasks)
    assert began == ["a1", "a2", "b1", "c1", "a3", "b2", "a4"]
    assert set(places.values()) == {None}
