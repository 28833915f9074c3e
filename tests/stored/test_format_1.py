"""A data folder that an early version wrote. See README.md beside this file."""

import json
import subprocess
from pathlib import Path
from typing import get_args

import pytest

import bot.chat.records  # noqa: F401 - declares the chat's kinds of record
from adapters.cli.settings import load
from adapters.cli.wiring import open_branches
from bot.branches import files
from bot.branches.history import fork, source_tree
from bot.branches.records import HostGrant
from bot.chat.records import ThreadBound, address
from bot.sessions.entries import Custom, Entry, Record
from bot.sessions.replay import replay
from tests.bot.branches.project import work

SAMPLE = Path(__file__).with_name("format-1")
SESSION = "13edac48c08d"
MESSAGES = json.loads((SAMPLE / "messages.json").read_text("utf-8"))
FIRST, FORK, *RACERS = MESSAGES


@pytest.fixture
async def branches(tmp_path):
    """The repository is not in the settings, so nothing tries to reach it."""
    (tmp_path / "data").mkdir(mode=0o700)
    subprocess.run(["tar", "-xzf", SAMPLE / "data.tar.gz", "-C", tmp_path / "data"], check=True)
    (tmp_path / "forkbot.toml").write_text('data_dir = "data"\nmodel = "fake/offline"\n')
    async with open_branches(load(tmp_path / "forkbot.toml")) as branches:
        yield branches


@pytest.fixture
async def log(branches):
    return await branches.services.store.open(SESSION)


async def test_every_entry_and_every_record_is_read(log):
    entries = list(log.tree.entries.values())
    assert len(entries) == 172
    assert {type(entry) for entry in entries} == set(get_args(get_args(Entry)[0]))
    kinds = {kind.kind: kind for kind in Record.__subclasses__()}
    stored = [entry for entry in entries if isinstance(entry, Custom)]
    assert len({kinds[entry.kind].model_validate(entry.data).kind for entry in stored}) == 22


async def test_each_branch_replays_as_it_did(log):
    def replayed(branch):
        messages = replay(log.tree.path(branch)).messages
        return [message.model_dump(mode="json", exclude_unset=True) for message in messages]

    assert {branch: replayed(branch) for branch in log.tree.heads} == MESSAGES


async def test_each_thread_stands_where_it_was_left(branches, log):
    first, forked = (branches.of(log, name) for name in (FIRST, FORK))
    assert [answer.number for answer in first.answers.values()] == [1, 2, 4, 5, 6, 7]
    assert [said.text for said in first.pending.values()] == ["and order more cups"]
    assert (forked.model, forked.thinking) == ("other/test-model", "high")
    assert (forked.forked.parent, forked.forked.number) == (FIRST, 1)


async def test_the_index_is_rebuilt(branches, caplog):
    index = branches.index
    assert await index.rebuild() == 1
    [summary] = await index.summaries("slice")
    assert (summary.id, summary.title, summary.branches) == (SESSION, "write a menu", 4)
    thread = address("slack", "C0000000001", "1798716638.000071")
    assert await index.locate(ThreadBound, thread) == (SESSION, FORK)
    assert [(g.host, g.verdict) for g in await index.records(HostGrant, "")] == [
        ("a.invalid", "always")
    ]
    assert caplog.messages == []


async def test_a_fork_of_an_old_answer_has_its_files_and_old_answers_their_diff(branches, log):
    first = branches.of(log, FIRST)
    child = await fork(first, 1)
    child.use_model("fake/offline")
    look = "cat link draft build/out ~/note; ./open; git log --format=%s; git status --short"
    assert (await work(child, look)).splitlines() == [
        *("tea", "café", "built", "noted", "open"),
        *("Add a menu", "Add the till", "Start"),
        *("?? draft", "?? link", "?? open"),
    ]
    trees = await source_tree(first, 1), await source_tree(first, 5)
    diff = await files.workspace_of(first).diff(*trees)
    assert [file.path for file in diff.files] == [
        "AGENTS.md",
        "draft",
        "hours",
        "menu",
        "prices.py",
    ]
    assert b" tea\n+cake\n" in diff.patch
