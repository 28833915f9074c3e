"""What a new thread need not ask git again, and that the answers stay true."""

import os
import random
import re
from functools import partial

import anyio
import pytest

from bot.workspace.git.async_cache import AsyncCache
from bot.workspace.git.mirror import Mirror
from bot.workspace.manifests import fingerprint

VALUES = ["first-password", "second-password", "line-one-of-key\nline-two-of-key"]


@pytest.fixture
def mirror(workspaces, source):
    return workspaces.mirror(source.url)


@pytest.fixture
def commands(monkeypatch):
    """The git commands that the bot has started."""
    started, open_process = [], anyio.open_process

    async def record(command, **options):
        started.append(re.search(r"hooksPath=\S+ (.*)", " ".join(command), re.S)[1])
        return await open_process(command, **options)

    monkeypatch.setattr(anyio, "open_process", record)
    return started


async def start_thread(mirror):
    commit = (await mirror.fetch(None)).commit
    assert (await mirror.default()).commit == commit
    await mirror.held_in(commit, VALUES)
    await mirror.look(commit, ["AGENTS.md"])
    await mirror.extras(commit, ())
    await fingerprint(mirror, commit, "make")


async def test_a_thread_on_a_known_commit_only_asks_the_remote(mirror, commands):
    for _ in range(2):
        await start_thread(mirror)
    commands.clear()
    await start_thread(mirror)
    assert [command.split()[0] for command in commands] == ["ls-remote"]


async def test_threads_that_start_together_read_a_new_commit_once(mirror, source, commands):
    await start_thread(mirror)
    source.commit({"app.py": "two"})
    commands.clear()
    async with anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(start_thread, mirror)
    reads = [command for command in commands if command.startswith(("ls-tree", "grep", "cat-"))]
    [search] = [command for command in reads if command.startswith("grep")]
    assert len(reads) == 4 and search.endswith("-- :(literal)app.py")


async def test_a_branch_that_another_process_moved_is_read_again(mirror, source, data_dir):
    other, newer = Mirror(data_dir / "mirrors", source.url), source.commit({})
    for _ in range(2):
        await mirror.fetch(None)
    source.git("reset", "--hard", "HEAD~")  # which brings no new pack
    older = await other.fetch(None)
    assert await mirror.default() == older
    source.git("reset", "--hard", newer)
    assert (await mirror.fetch(None)).commit == newer


async def test_a_search_of_what_changed_finds_what_a_full_search_does(mirror, source):
    rng = random.Random(1)
    names = ["a", "*", ":(top)b", "d/new\nline", os.fsdecode(b"caf\xe9"), "d/second-password.txt"]
    texts = ["plain", "\0first-password", "x second-password x", *VALUES[2].split()]
    files, expected = {}, {}
    for _ in range(25):
        name = rng.choice(names)
        if name in files and rng.random() < 0.6:
            (source.path / name).unlink()
            del files[name]
        else:
            files[name] = rng.choice(texts)
        everything = " ".join([*files, *files.values()])
        held = {value for value in VALUES if all(line in everything for line in value.split())}
        expected[source.commit(files)] = held
    assert all(0 < sum(value in held for held in expected.values()) < 25 for value in VALUES)

    await mirror.fetch(None)
    for commit in [*expected, *rng.sample(list(expected), 10)]:
        assert await mirror.held_in(commit, VALUES) == expected[commit]


async def test_other_values_or_many_changes_get_a_full_search(mirror, source):
    first = source.commit({"settings": "first-password"})
    second = source.commit({f"many/{number}": "second-password" for number in range(201)})
    await mirror.fetch(None)
    assert await mirror.held_in(first, VALUES[1:]) == set()
    assert await mirror.held_in(first, VALUES) == {"first-password"}
    assert await mirror.held_in(second, VALUES) == {"first-password", "second-password"}


async def test_the_cache_keeps_neither_a_failure_nor_more_than_its_size():
    cache, computed = AsyncCache(2), []

    async def invert(number):
        computed.append(number)
        return 1 / number

    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            await cache.get(0, partial(invert, 0))
    for number in (1, 2, 1, 4, 1, 2):
        assert await cache.get(number, partial(invert, number)) == 1 / number
    assert computed == [0, 0, 1, 2, 4, 2]
