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


async def test_background_work_takes_a_slot_but_gives_it_up_to_a_run_and_begins_again():
    slots, steps, may_end = RunSlots(1), [], anyio.Event()

    def in_background(name):
        async def work():
            steps.append(f"{name} began")
            await may_end.wait()
            return name

        waits = lambda: steps.append(f"{name} waits")  # noqa: E731
        return asyncio.create_task(slots.in_background("ada", work, waits))

    tasks = [in_background("first"), in_background("second")]
    await anyio.wait_all_tasks_blocked()
    assert sorted(steps) == ["first began", "second waits"]

    places = []
    run, later_run = RunSlot("ada", places.append), RunSlot("ada", lambda place: None)
    await slots.acquire(run)
    later = asyncio.create_task(slots.acquire(later_run))
    await anyio.wait_all_tasks_blocked()
    slots.release(run)
    await later
    assert places == [] and slots.running == [later_run]

    may_end.set()
    slots.release(later_run)
    assert await asyncio.gather(*tasks) == ["first", "second"]
    assert steps.count("first began") == 2 and slots.running == slots.waiting == []
