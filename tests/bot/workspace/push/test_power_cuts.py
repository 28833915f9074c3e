"""A staging repository is on the disk before the log names it, and survives a power cut."""

import pytest

from bot.problem import Problem
from tests.bot.workspace.published import BRANCH, files, push_as_ada
from tests.fsyncs import fsyncs as fsyncs


def outboxes(author):
    return author.publisher._staging._path.parent


def cut(path, size):
    path.chmod(0o600)
    with path.open("r+b") as file:
        file.truncate(size)


DAMAGE = {
    "empty": lambda path: cut(path, 0),
    "half": lambda path: cut(path, path.stat().st_size // 2),
    "gone": lambda path: path.unlink(),
}


async def test_a_packed_commit_is_synced_before_it_is_returned(author, source, fsyncs):
    await author.publish("touch a")
    push_as_ada(source, {"ada": "ada"})
    await author.sh("touch b")
    fsyncs.clear()
    prepared = await author.publisher.prepare("Fix it")

    folder = outboxes(author)
    [pin], [guests] = folder.glob(f"*/refs/parcels/{prepared.commit}"), folder.glob("*.guests")
    pack = max(folder.glob("*/objects/pack/*.pack"), key=lambda path: path.stat().st_mtime_ns)
    for path in (pin, pack, guests):
        assert {path.stat().st_ino, path.parent.stat().st_ino} <= fsyncs


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("**/*", "empty"),
        ("**/*", "half"),
        ("*/refs/**/*", "empty"),
        ("*/objects/pack/*.pack", "half"),
        ("*/objects/pack/*", "gone"),
    ],
)
async def test_torn_files_break_no_later_push(author, source, pattern, damage):
    await author.publish("touch a")
    theirs = push_as_ada(source, {"ada": "ada"})
    await author.publish("touch b")
    for path in filter(lambda path: path.is_file(), [*outboxes(author).glob(pattern)]):
        DAMAGE[damage](path)

    await author.publish("touch c")
    assert files(source) == [".gitignore", "a", "ada", "app.py", "b", "c"]
    assert theirs in source.git("rev-list", BRANCH)


async def test_a_waiting_commit_outlasts_a_torn_ref_but_is_not_pushed_in_part(author, source):
    await author.sh("touch a")
    prepared = await author.publisher.prepare("Fix it")
    [pin] = outboxes(author).glob("*/refs/parcels/*")
    cut(pin, 0)
    loose = pin.parents[2] / "objects" / prepared.commit[:2] / prepared.commit[2:]
    loose.parent.mkdir(exist_ok=True)
    loose.touch()
    await author.publisher.push(prepared.commit)
    assert source.git("rev-parse", BRANCH) == prepared.commit

    author.ours.update(prepared.new)
    await author.sh("touch b")
    prepared = await author.publisher.prepare("Fix more")
    for pack in outboxes(author).glob("*/objects/pack/*.pack"):
        cut(pack, 0)
    with pytest.raises(Problem, match="Ask for the push again"):
        await author.publisher.push(prepared.commit)
    await author.publish()
    assert files(source) == [".gitignore", "a", "app.py", "b"]
