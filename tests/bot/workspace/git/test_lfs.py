"""Git LFS files, with the real git-lfs on the host and a server that wants a token."""

import hashlib
import shutil

import anyio
import pytest

from bot.git_urls import Login
from bot.problem import Problem
from bot.workspace.api import FetchLfs
from bot.workspace.diffs import Changes
from bot.workspace.git import lfs
from bot.workspace.inside.lfs import LfsPointer
from bot.workspace.local import LocalWorkspaces
from tests.bot.workspace.fixtures import Repository, save, sh, until
from tests.bot.workspace.published import BRANCH, SECRET, Author
from tests.standins.git import TOKEN, GitServer

pytestmark = pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")

RULES = {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}
IS_CLEAN = 'test -z "$(git status --porcelain)"'


def pointer(content):
    return LfsPointer(hashlib.sha256(content).hexdigest(), len(content))


class Shop:
    """A repository on the server, and the threads on it."""

    def __init__(self, source, server, workspaces, open_branch):
        self.source, self.server, self.workspaces = source, server, workspaces
        self.remote = Repository(server.folder("acme/shop"))
        self._open_branch = open_branch

    def push(self, contents, branch="main", plain=RULES):
        self.server.lfs |= {pointer(content).oid: content for content in contents.values()}
        self.source.commit({name: pointer(each).blob for name, each in contents.items()} | plain)
        self.source.git("push", self.remote.url, f"HEAD:refs/heads/{branch}")

    async def thread(self, name="trunk", origin=None):
        async def attend(call):
            if isinstance(call, FetchLfs):
                return await self.workspaces.fetch_lfs(self.server.shop, call.pointers) or ""
            await self.workspaces.refresh(self.server.shop)
            return ""

        where = {"url": self.server.shop, "within": self.workspaces}
        workspace = await self._open_branch(name, origin, attend=attend, **where)
        await workspace.fill()
        return workspace

    async def author(self):
        return Author(self.workspaces, await self.thread(), self.server.shop)

    def pushed(self, path):
        blob = self.remote.git("show", f"{BRANCH}:{path}")
        return self.server.lfs[LfsPointer.parse(f"{blob}\n".encode()).oid]


@pytest.fixture
def shop(source, git_server, data_dir, open_branch):
    workspaces = LocalWorkspaces(data_dir, logins=[Login(git_server.url, "x-access-token", TOKEN)])
    return Shop(source, git_server, workspaces, open_branch)


async def test_a_thread_and_its_fork_have_the_content_and_no_change(shop):
    big = bytes(range(256)) * (33 << 12)  # more than a snapshot takes of a changed file
    older = {"older.bin": "committed before its attribute", "empty.bin": ""}
    shop.push({"a.bin": b"one", "sub folder/big.bin": big}, plain=RULES | older)
    trunk = await shop.thread()
    fork = await shop.thread("fork", await save(trunk))
    for workspace in trunk, fork:
        script = f"touch *.bin; {IS_CLEAN}; cat a.bin; echo; sha256sum <sub*/big.bin"
        assert (await sh(workspace, script)).split() == ["one", pointer(big).oid, "-"]
        snapshot = await workspace.snapshot(None)
        assert (snapshot.total.files, snapshot.left_out) == (0, ())
        assert workspace.folders.clone_warnings() == []
    assert await sh(fork, "find .git -size +1M") == ""
    assert TOKEN not in await sh(fork, "env; git config --list")


async def test_git_commits_a_pointer_and_gets_either_content_back(shop):
    shop.push({"a.bin": b"one"})
    trunk = await shop.thread()
    script = "printf two >a.bin; git commit -qam Two; git show HEAD:a.bin"
    assert await sh(trunk, script) == pointer(b"two").blob.decode().strip()
    fork = await shop.thread("fork", await save(trunk))
    script = f"git checkout -q HEAD~; cat a.bin; git checkout -q -; cat a.bin; {IS_CLEAN}"
    assert await sh(fork, script) == "onetwo"


async def test_a_checkout_of_another_commit_fetches_its_content_in_one_go(shop):
    shop.push({"a.bin": b"one"})
    trunk = await shop.thread()
    shop.push({"a.bin": b"two", "b.bin": b"three", "lost.bin": b"lost"}, "other")
    del shop.server.lfs[pointer(b"lost").oid]
    shop.server.requests.clear()
    said = await sh(trunk, f"git fetch -q; git checkout -q other; cat a.bin b.bin; {IS_CLEAN}")
    assert "lost.bin is only a Git LFS pointer" in said and said.endswith("twothree")
    assert (
        sum(path.endswith("/batch") for _, path, code in shop.server.requests if code == 200) == 1
    )


async def test_content_that_cannot_be_had_is_named_with_the_reason(shop, monkeypatch):
    monkeypatch.setattr(lfs, "MOST_BYTES", 1 << 20)
    shop.push({"a.bin": b"one", "big.bin": bytes(1 << 20)})
    trunk = await shop.thread()
    assert trunk.folders.clone_warnings() == [
        "Git LFS content is missing, because forkbot fetches at most 1 MB at a time. "
        "This file is a pointer: `big.bin`."
    ]
    assert await sh(trunk, f"{IS_CLEAN}; cat a.bin; head -c 7 big.bin") == "oneversion"
    assert await sh(trunk, "rm big.bin; git checkout -q big.bin; wc -c <big.bin") == str(1 << 20)


@pytest.mark.parametrize("fault", ["lost", "garbled", "token", "uninstalled"])
async def test_a_fault_leaves_pointers_and_a_note(open_workspace, shop, fault, monkeypatch):
    shop.push({"a.bin": b"one"})
    start = await shop.workspaces.fetch(shop.server.shop, None)
    match fault:
        case "lost":
            shop.server.lfs.clear()
        case "garbled":
            shop.server.lfs[pointer(b"one").oid] = b"two"
        case "token":
            shop.server.token = "another"
        case "uninstalled":
            monkeypatch.setattr(lfs, "is_installed", lambda: False)
    workspace = await open_workspace(shop.workspaces, "session", "trunk", shop.server.shop, start)
    await workspace.fill()
    [note] = workspace.folders.clone_warnings()
    assert ("not installed" if fault == "uninstalled" else "cannot be fetched") in note
    assert "`a.bin`" in note and TOKEN not in note
    assert (workspace.folders.root / "workspace/a.bin").read_bytes() == pointer(b"one").blob


async def test_a_repository_cannot_send_the_host_to_another_server(shop, tmp_path, monkeypatch):
    with GitServer(tmp_path / "other") as other:
        config = {".lfsconfig": f"[lfs]\nurl = {other.url}/acme/shop.git/info/lfs\n"}
        shop.push({"a.bin": b"one"}, plain=RULES | config)
        monkeypatch.chdir(shop.source.path)
        author = await shop.author()
        assert await author.sh("cat a.bin") == "one"
        with pytest.raises(Problem, match=r"`\.lfsconfig` names another server"):
            await author.publish("printf two >a.bin")
    assert other.requests == []


@pytest.mark.parametrize(
    ("config", "elsewhere"),
    [
        ("[lfs]\nfetchexclude = docs\nlocksverify = false", False),
        ("[lfs]\nurl = https://git.example.com/acme/shop.git/info/lfs/", False),
        ("[lfs]\nurl = ssh://git@git.example.com/Acme/shop", False),
        ("[lfs]\nurl = https://git.example.com/acme/art.git/info/lfs", True),
        ("[LFS]\npushURL = https://lfs.example.com", True),
        ('[remote "origin"]\nlfsurl = https://lfs.example.com', True),
        ("[lfs", False),
    ],
)
async def test_only_an_lfsconfig_that_names_another_server_counts(source, config, elsewhere):
    commit = source.commit({".lfsconfig": config})
    for url in "https://git.example.com/acme/shop", "git@git.example.com:acme/shop.git":
        assert await lfs.names_another_server(source.path / ".git", commit, url) == elsewhere
    assert not await lfs.names_another_server(source.path / ".git", commit, source.url)


async def test_a_hanging_server_is_given_up_once_and_holds_up_no_other_commit(shop, monkeypatch):
    shop.push({"a.bin": b"one"})
    mirror = (await shop.thread()).folders.mirror
    whole = await mirror.default()
    shop.push({"b.bin": b"two"})
    shop.server.lfs_hanging = {pointer(b"two").oid}
    start = await shop.workspaces.fetch(shop.server.shop, None)

    async def wait_in_vain():
        await mirror.extras(start.commit, ())
        pytest.fail("the other commit had to wait for this")

    monkeypatch.setattr(lfs, "SILENCE_SECONDS", 600)
    async with anyio.create_task_group() as group:
        group.start_soon(wait_in_vain)
        await until(shop.server.hung.is_set)
        assert (await mirror.extras(whole.commit, ())).notes == []
        group.cancel_scope.cancel()

    monkeypatch.setattr(lfs, "SILENCE_SECONDS", 0.1)
    [note] = (await mirror.extras(start.commit, ())).notes
    assert "sent nothing" in note and "`b.bin`" in note
    monkeypatch.setattr(lfs, "SILENCE_SECONDS", 600)
    shop.server.lfs_hanging = set()
    assert (await mirror.extras(start.commit, ())).notes == [note]


async def test_a_pointer_in_an_unusual_form_is_named(shop):
    shop.push({}, plain=RULES | {"a.bin": pointer(b"one").blob.replace(b"\n", b"\r\n")})
    assert "`a.bin`" in (await shop.thread()).folders.clone_warnings()[0]


async def test_a_patch_carries_the_content_to_a_checkout_with_git_lfs(tmp_path, open_branch):
    source = Repository.create(tmp_path / "my shop #1 100%41 é?")  # no plain part of an address
    source.git("lfs", "install", "--local")
    source.commit(RULES | {"a.bin": "one", "moved.bin": "same"})
    trunk = await open_branch("trunk", url=source.url)
    assert await sh(trunk, "cat a.bin") == "one"
    await sh(trunk, r"printf two >a.bin; printf 'new\0' >b.bin; mv moved.bin c.bin")
    changes = Changes(trunk.folders)
    diff = await changes.diff(None, (await changes.snapshot(None)).tree)
    (patch := source.path.with_name("patch")).write_bytes(diff.patch)
    source.git("apply", patch)
    assert [(source.path / f"{n}.bin").read_text() for n in "abc"] == ["two", "new\0", "same"]


async def test_a_local_repository_gets_the_content_of_new_and_converted_files(author, source):
    convert = "git lfs track '*.py'; git add --renormalize .; git commit -qm Convert"
    await author.publish(f"{convert}; printf new >new.py")
    for name, content in ("app.py", b"print('one')\n"), ("new.py", b"new"):
        assert source.git("show", f"{BRANCH}:{name}") == pointer(content).blob.decode().strip()
        assert (source.path / ".git" / pointer(content).path).read_bytes() == content


async def test_a_pointer_is_never_pushed_without_the_content_that_the_clone_has(shop):
    author = await shop.author()
    await author.publish(f"""
        git lfs track '*.bin'; printf early >a.bin; git add a.bin; git commit -qm 'Without its rule'
        echo '*.dat filter=lfs' >.git/info/attributes; printf private >b.dat; git add b.dat
        git commit -qm 'With a rule that stays here'; printf '{pointer(b"x").blob.decode()}' >sample
        printf '[lfs]\\nlocksverify = false' >.lfsconfig
    """)
    assert shop.pushed("a.bin") == b"early" and b"private" in shop.server.lfs.values()


async def test_git_lfs_itself_fetches_what_is_missing(shop):
    shop.push({"a.bin": b"one", "lost.bin": b"lost"})
    late, shop.server.lfs = shop.server.lfs, {}
    trunk = await shop.thread()
    shop.server.lfs[pointer(b"one").oid] = late[pointer(b"one").oid]
    said = await sh(trunk, f"git lfs pull || echo failed; {IS_CLEAN}; cat a.bin")
    assert "content is missing" in said and said.endswith("failed\none")
    shop.push({"b.bin": b"two"})
    assert (await sh(trunk, "git lfs install; git pull -q; cat b.bin")).endswith("two")


async def test_a_local_checkout_gives_its_content_and_a_prepared_copy_catches_up(source, thread):
    source.git("lfs", "install", "--local")
    source.commit(RULES | {"a.bin": "one", "b.bin": "late"})
    late = source.path / ".git" / pointer(b"late").path
    late.rename(late.with_name("away"))
    first = await thread("name=a; cp $name.bin ~/seen")
    assert await sh(first, "cat ~/seen; head -c 7 b.bin") == "oneversion"
    late.with_name("away").rename(late)
    source.commit({"a.bin": "two"})
    second = await thread("name=a; cp $name.bin ~/seen")
    assert await sh(second, f"cat ~/seen a.bin b.bin; {IS_CLEAN}") == "onetwolate"


async def test_a_pull_request_and_a_setup_that_calls_git_lfs_get_their_content(source, thread):
    source.git("lfs", "install", "--local")
    source.commit(RULES | {"a.bin": "one"})
    source.git("switch", "--detach")
    source.git("update-ref", "refs/pull/7/head", source.commit({"a.bin": "two", "b.bin": "new"}))
    source.git("switch", "main")
    workspace = await thread("git lfs install && git lfs pull", "refs/pull/7/head")
    script = f"cat a.bin b.bin; {IS_CLEAN}; git switch -q --detach origin/main; cat a.bin"
    assert (await sh(workspace, script), workspace.told) == ("twonewone", [])


async def test_a_submodule_gets_its_content_only_if_it_is_listed(source, open_branch, tmp_path):
    art = Repository.create(tmp_path / "art")
    art.git("lfs", "install", "--local")
    art.commit(RULES | {"a.bin": "one"})
    source.git("-c", "protocol.file.allow=always", "submodule", "add", art.url, "art")
    source.commit({})
    unlisted = await open_branch("unlisted")
    assert await sh(unlisted, "head -c 7 art/a.bin") == "version"
    assert (
        "in `submodules`. This file is a pointer: `art/a.bin`"
        in unlisted.folders.clone_warnings()[0]
    )
    listed = await open_branch("listed", submodules=[art.url])
    assert await sh(listed, f"{IS_CLEAN}; cat art/a.bin") == "one"
    assert (await listed.snapshot(None)).left_out == ()


async def test_adopting_brings_content_and_keeps_both_sides_of_a_conflict_whole(shop):
    shop.push({"a.bin": b"one", "b.bin": b"one"})
    trunk, fork = await shop.thread(), await shop.thread("fork")
    await sh(trunk, "printf ours >b.bin")
    await sh(fork, "printf two >a.bin; printf theirs >b.bin; printf new >c.bin")
    theirs = await fork.snapshot(None)
    assert theirs.total.files == 3
    merged = await trunk.merge(None, theirs.tree, label="fork")
    assert (merged.conflicts, merged.copies) == (("b.bin",), ("b.bin~fork",))
    assert await sh(trunk, "cat a.bin b.bin b.bin~fork c.bin") == "twoourstheirsnew"


async def test_a_push_uploads_the_content_before_its_pointer(shop):
    shop.push({"a.bin": b"one", "moved.bin": b"same"})
    author = await shop.author()
    shop.server.lfs_is_full = True
    script = "git lfs install --local --force; printf two >a.bin; git commit -qam Two"
    with pytest.raises(Problem, match="Cannot push"):
        await author.publish(f"{script}; printf new >b.bin; mv moved.bin c.bin")
    assert shop.remote.git("branch", "--list", BRANCH) == ""

    shop.server.lfs_is_full = False
    await author.publish()
    assert [shop.pushed(f"{name}.bin") for name in "abc"] == [b"two", b"new", b"same"]
    assert await author.sh(f"{IS_CLEAN}; cat b.bin") == "new"


async def test_what_others_pushed_comes_with_its_content(shop):
    shop.push({"a.bin": b"one"})
    author = await shop.author()
    await author.publish("printf two >a.bin")
    shop.source.git("pull", "--ff-only", shop.remote.url, BRANCH)
    shop.push({"theirs.bin": b"theirs"}, BRANCH)
    await author.publish("printf new >b.bin")
    assert await author.sh(f"{IS_CLEAN}; cat theirs.bin") == "theirs"


async def test_a_push_that_would_break_the_repository_or_leak_is_refused(shop):
    shop.push({"a.bin": b"one"})
    author = await shop.author()
    for script, reason in (
        (f"printf '{pointer(b'nowhere').blob.decode()}' >b.bin", "content is missing"),
        (f"echo {SECRET} >b.bin", "holds a secret value"),
        ("rm b.bin; echo raw >b; git add b; git mv b b.bin; git commit -qm Raw", "is no pointer"),
    ):
        with pytest.raises(Problem, match=f"`b.bin` .*{reason}"):
            await author.publish(script)
    assert list(shop.server.lfs.values()) == [b"one"]
