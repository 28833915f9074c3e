"""Bringing others' commits into the clone, and being stopped on the way."""

import anyio
import pytest

from bot.workspace.api import Diverged
from bot.workspace.sandbox.channel import SandboxChannel
from tests.bot.workspace.fixtures import DESCRIBE
from tests.bot.workspace.published import BRANCH, files, push_as_ada


async def test_catching_up_commits_and_merges_only_if_something_is_lacking(author, source):
    assert await author.publisher.merge_pushed("So far") == 0
    await author.publish("touch a")
    theirs = push_as_ada(source, {"ada": "ada"})
    await author.sh("touch b")
    assert await author.publisher.merge_pushed("So far") == 1
    assert await author.sh("git status -s; git log -1 --format=%s HEAD^; cat ada") == "So far\nada"
    assert source.git("rev-parse", BRANCH) == theirs

    before = await author.sh(f"echo mine > a; {DESCRIBE}")
    assert await author.publisher.merge_pushed("So far") == 0
    assert await author.sh(DESCRIBE) == before
    push_as_ada(source, {"a": "ada"})
    with pytest.raises(Diverged, match="conflict in `a`"):
        await author.publisher.merge_pushed("So far")


async def test_undone_work_under_anothers_commit_is_told_of_once(author, source):
    await author.publish("touch a")
    undone = await author.publish("touch b")
    await author.sh("git reset -q --hard HEAD~")
    push_as_ada(source, {"ada": "ada"})
    [note] = (await author.publisher.preview()).notes
    assert f"(`{undone.commit[:12]}`) stays on `{BRANCH}`" in note
    await author.publisher.merge_pushed("So far")
    assert (await author.publisher.prepare("Fix it")).notes == (note,)
    assert (await author.publisher.preview()).notes == ()


async def test_a_cancelled_call_leaves_the_clone_and_the_outbox_sound(author, source, monkeypatch):
    send, spawn, stop = SandboxChannel.send, anyio.open_process, {}

    async def sending(channel, request, *body):
        await send(channel, request, *body)
        stop.get(request["type"], lambda: None)()

    async def spawning(arguments, **options):
        process = await spawn(arguments, **options)
        for word in stop.keys() & set(arguments):
            stop[word]()
        return process

    async def cancelled(step, call, *arguments):
        with anyio.CancelScope() as scope:
            stop[step] = scope.cancel
            await call(*arguments)
        stop.clear()
        assert scope.cancel_called
        return await author.sh("git fsck --no-dangling; find .git -name '*.lock'; git status -s")

    monkeypatch.setattr(SandboxChannel, "send", sending)
    monkeypatch.setattr(anyio, "open_process", spawning)
    await author.sh("touch a")
    assert await cancelled("diff-tree", author.publisher.preview) == "?? a"
    assert await cancelled("index-pack", author.publisher.prepare, "Fix it") == "?? a"
    assert await cancelled("commit", author.publisher.prepare, "Fix it") == ""
    prepared = await author.publisher.prepare("Fix it")
    assert await cancelled("push", author.publisher.push, prepared.commit) == ""
    await author.publish()

    push_as_ada(source, {"ada": "ada"})
    assert await cancelled("check_out", author.publisher.merge_pushed, "So far") == ""
    assert (await author.publish("touch b")).merged == 0
    assert files(source) == [".gitignore", "a", "ada", "app.py", "b"]
