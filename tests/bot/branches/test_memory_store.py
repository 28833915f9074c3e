import asyncio
import sys

import pytest

from bot.branches.memory_store import MemoryStore
from bot.problem import Problem

URL = "https://git.example.com/shop.git"
ADD_TEN = f"""
import anyio, sys
from pathlib import Path
from bot.branches.memory_store import MemoryStore
async def main():
    for text in (sys.argv[2] + str(n) for n in range(10)):
        await MemoryStore(Path(sys.argv[1]), "shop", "{URL}").add(text, by="bob", origin=text)
anyio.run(main)
"""


@pytest.fixture
def store(tmp_path):
    return MemoryStore(tmp_path, "shop", URL)


async def add(store, text, origin=None):
    fact, is_new = await store.add(text, by="alice", origin=origin or text)
    return fact.number, is_new


async def test_a_number_is_never_used_again(store):
    await add(store, "one")
    await add(store, "two")
    assert (await store.remove(2)).text == "two"
    assert await add(store, "three") == (3, True)
    with pytest.raises(Problem, match="no fact 2"):
        await store.remove(2)
    assert [fact.number for fact in store.read().facts] == [1, 3]


async def test_the_same_text_or_message_adds_nothing(store):
    await add(store, "one", "first")
    assert await add(store, "one", "second") == await add(store, "edited", "first") == (1, False)


@pytest.mark.parametrize("count, length", [(50, 2), (20, 500)])
async def test_a_full_memory_refuses_and_drops_nothing(store, count, length):
    for number in range(count):
        await add(store, str(number).zfill(length))
    before = store.read()
    with pytest.raises(Problem, match="is full"):
        await add(store, "x")
    assert store.read() == before
    await store.remove(1)
    assert await add(store, "x") == (count + 1, True)


async def test_it_belongs_to_the_name_and_the_address_but_not_the_password(store, tmp_path):
    await add(store, "one")
    assert MemoryStore(tmp_path, "shop", URL.replace("//", "//me:password@")).read().facts
    assert not MemoryStore(tmp_path, "web", URL).read().facts
    assert not MemoryStore(tmp_path, "shop", URL.replace("shop", "web")).read().facts


@pytest.mark.parametrize("damage", [b"", b"{}", b'{"repo": "sh\xff'])
async def test_a_damaged_file_is_named_and_left_alone(store, tmp_path, damage):
    await add(store, "one")
    [file] = tmp_path.glob("memory/*.json")
    file.write_bytes(damage)
    for change in (add(store, "two"), store.remove(1)):
        with pytest.raises(Problem, match=file.name):
            await change
    assert file.read_bytes() == damage


async def test_two_processes_lose_no_fact(store, tmp_path):
    start = asyncio.create_subprocess_exec
    writers = [await start(sys.executable, "-c", ADD_TEN, tmp_path, name) for name in "ab"]
    assert [await writer.wait() for writer in writers] == [0, 0]
    assert [fact.number for fact in store.read().facts] == [*range(1, 21)]
