"""Workspaces in pods, with the real program of a pod. One pod serves several checks."""

import hashlib
import shutil
from dataclasses import replace

import anyio
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

from bot.problem import Problem
from bot.workspace.api import (
    Authorship,
    Destination,
    Fetch,
    FetchLfs,
    Listing,
    MayReach,
    PushRequest,
    RelatedRepo,
    Send,
    SetupCommand,
    SetupProgress,
)
from bot.workspace.inside.lfs import LfsPointer
from bot.workspace.local import LocalWorkspaces
from bot.workspace.pods import pool
from bot.workspace.pods.placement import PodLost
from tests.bot.workspace.fixtures import DESCRIBE, Repository, refreshing, save, sh, until
from tests.bot.workspace.prepared import RUN_ID
from tests.bot.workspace.published import BRANCH, SECRET, files
from tests.bot.workspace.shared_store import blob_of, shared, write
from tests.bot.workspace.upstream import head, library, link
from tests.standins.git import TOKEN

POST = """python3 -c 'import sys, urllib.request as u
sys.stdout.buffer.write(u.urlopen(sys.argv[1], sys.stdin.buffer.read()).read())'"""
MESS = r"""
echo two >> app.py; git commit -qam Two; echo staged > staged; git add staged
mkdir -p build/empty read-only ~/.cache; echo x > read-only/file; chmod 555 read-only
echo ignored > build/out; echo cached > ~/.cache/file; touch -d '2001-02-03 04:05:06.789' build/out
echo odd > $'caf\xe9'; ln -s /no/where dangling; ln app.py build/hard-link; mkfifo -m 640 build/pipe
truncate -s 20M build/sparse; head -c 1500000 /dev/urandom > build/big
"""


async def test_a_session_works_in_its_pod(in_processes, source, data_dir, serve):
    site, questions = serve(), []

    async def attend(question):
        questions.append(question)
        return "pending" if isinstance(question, MayReach) else "Sent."

    async with in_processes() as bot:
        bot.attend = attend
        trunk = await bot.open(source.url, runs_programs=True, allow_hosts=[site.host])
        assert not (await trunk.exists() or await trunk.checkpoint() or bot.cluster.pods)
        await trunk.prepare()
        assert trunk.running and not await trunk.has_background_processes()
        assert not [*data_dir.glob("workspaces/*/*/workspace")]

        await trunk.write("/workspace/sub/data", data := bytes(range(256)) * 12_000)
        assert await sh(trunk, "sha1sum < sub/data") == f"{hashlib.sha1(data).hexdigest()}  -"
        assert (await trunk.read("/workspace/app.py", max_bytes=5)).more
        with pytest.raises(Problem, match="No such file"):
            await trunk.read("/workspace/none", max_bytes=5)
        found = await trunk.look([f"/workspace/{name}" for name in ("app.py", "sub", "none")])
        assert found == [b"print('one')\n", Listing(["data"]), None]

        assert await sh(trunk, f"{POST} {site.url} < sub/data | cmp - sub/data; echo ok") == "ok"
        assert "403" in await sh(trunk, f"{POST} http://new.example.com < app.py 2>&1 || true")
        assert "new.example.com is pending" in "".join(trunk.take_notes())
        assert await sh(trunk, "forkbot send sub/data") == "Sent."
        assert questions == [MayReach("new.example.com"), Send("data", data)]

        async with trunk.open_program(["sh", "-c", "head -n1; echo Bye >&2; exit 3"]) as program:
            await program.stream.send(b"hello\n")
            said = b"".join([piece async for piece in program.stream])
            assert said.split() == b"hello Bye Exit code 3.".split()
        async with trunk.open_program(["cat"]) as program:
            await program.stream.send(b"again\n")
            assert await BufferedByteReceiveStream(program.stream).receive_exactly(6) == b"again\n"

        with anyio.CancelScope() as scope:
            async for printed in trunk.run("echo begun; sleep 600", 600):
                if printed.body:
                    scope.cancel()
        assert not trunk.running
        assert await sh(trunk, "grep -lx sleep /proc/*/comm || echo gone") == "gone"


async def test_forks_and_temporary_workspaces_share_the_pod(in_processes, source):
    async with in_processes() as bot:
        trunk = await bot.open(source.url)
        await sh(trunk, r"echo kept > $'caf\xe9'")
        base, checkpoint = await trunk.snapshot(None), await save(trunk)
        fork = await bot.open(source.url, "fork", checkpoint)
        await sh(fork, "echo fork > app.py")
        theirs = await fork.snapshot(base.tree)
        async with trunk.in_flux():
            merged = await trunk.merge(base.tree, theirs.tree, label="fork")
        assert (merged.size.files, await sh(trunk, "cat app.py caf*")) == (1, "fork\nkept")
        assert b"+fork" in (await trunk.diff(base.tree, theirs.tree)).patch

        await fork.close()
        await save(fork)
        undone = await bot.open(source.url, "undone", checkpoint)
        await undone.take_over("fork")
        assert await sh(undone, "cat app.py") == "print('one')"

        workspaces = bot.workspaces
        async with workspaces.open_temporary(fork.spec) as temporary:
            await temporary.fill()
            await temporary.overlay(theirs.tree, base.tree, ["app.py"])
            assert await sh(temporary, "cat app.py caf*") == "fork\nkept"
        for open_kind in workspaces.open_trial, workspaces.open_fresh:
            async with open_kind(trunk.spec) as other:
                assert await sh(other, "ls; echo new > new") == "app.py"
                diff = await other.diff(None, (await other.snapshot(None)).tree)
                assert [file.path for file in diff.files] == ["new"]
        await until(lambda: not [*(bot.pod_of().disk / "temporary").iterdir()])

        [pod] = bot.cluster.pods.values()
        for workspace in trunk, fork, undone:
            assert not pod.is_deleted
            await workspace.close()
            await workspace.remove()
        await until(lambda: pod.is_deleted)


async def test_a_killed_pod_costs_only_what_was_unsaved(in_processes, source):
    async with in_processes() as bot:
        trunk = await bot.open(source.url)
        await sh(trunk, MESS)
        before = await sh(trunk, DESCRIBE)
        snapshot, checkpoint = await trunk.snapshot(None), await save(trunk)
        await bot.kill_pod()
        assert await trunk.recover() is None and not trunk.running
        assert (await trunk.diff(None, snapshot.tree)).size.files == 5
        assert len(bot.cluster.pods) == 1

        assert await sh(trunk, DESCRIBE) == before
        assert await save(trunk) == checkpoint

        with pytest.raises(PodLost, match="ended with exit code 137"):
            async for printed in trunk.run("echo lost | tee app.py; sleep 600", 600):
                if printed.body:
                    bot.pod_of().kill()
        assert "ended with exit code 137" in (await trunk.recover()).cause
        for refused in trunk.prepare, trunk.checkpoint:
            with pytest.raises(PodLost):
                await refused()
        await trunk.forget_recovery()
        assert await sh(trunk, DESCRIBE) == before

        await sh(trunk, "sleep 600 &")
        await save(trunk)
        await bot.kill_pod()
        assert (await trunk.recover()).had_processes


async def test_a_handle_outlasts_the_removal_of_its_folder_by_another(in_processes, source):
    async with in_processes() as bot:
        one, other = await bot.open(source.url), await bot.open(source.url)
        for workspace in one, other, await bot.open(source.url, "fork"):
            await workspace.fill()
        await other.remove()
        await sh(one, "echo new > new")
        assert await one.checkpoint()


async def test_a_folder_moves_to_a_pod_and_back_without_other_sessions_files(
    in_processes, source, data_dir, open_workspace
):
    async def open_locally(session, origin=None):
        local = LocalWorkspaces(data_dir)
        start = await local.fetch(source.url, None)
        return await open_workspace(local, session, "trunk", source.url, start, origin)

    other, trunk = await open_locally("other"), await open_locally("session")
    for workspace, name in (other, "private"), (trunk, "own"):
        await sh(workspace, write(name))
        logged = await save(workspace)
    assert shared(data_dir, "private", "own") == ["private", "own"]
    await sh(trunk, "echo unsaved > ~/late")
    before = await sh(trunk, DESCRIBE)
    await trunk.close()

    async with in_processes() as bot:
        trunk = await bot.open(source.url, origin=logged)
        assert await sh(trunk, DESCRIBE) == before
        indexes = b"".join(path.read_bytes() for path in bot.pod_of().disk.rglob("*.idx"))
        assert bytes.fromhex(blob_of("own")) in indexes
        assert bytes.fromhex(blob_of("private")) not in indexes
        await sh(trunk, "echo pod > app.py; mv own moved")
        before, logged = await sh(trunk, DESCRIBE), await save(trunk)

    trunk = await open_locally("session", logged)
    assert await trunk.recover() is None
    assert await sh(trunk, DESCRIBE) == before


async def test_git_works_through_a_pod_that_never_gets_a_credential(
    in_processes, source, git_server, tmp_path
):
    def with_password(url):
        return url.replace("://", f"://ada:{TOKEN}@")

    vendored, docs = library(tmp_path / "vendored"), library(tmp_path / "docs")
    docs_url = with_password(git_server.host("acme/docs", docs.path))
    link(source, "vendor", vendored.url, head(vendored))
    source.git("push", (remote := Repository(git_server.folder("acme/shop"))).url, "main", "main:a")
    url, listed = with_password(git_server.shop), [vendored.url, docs_url]

    async with in_processes() as bot:
        bot.attend = refreshing(bot.workspaces, url)
        related = RelatedRepo("docs", docs_url, (await bot.workspaces.fetch(docs_url, None)).commit)
        trunk = await bot.open(url, related=(related,), submodules=listed)
        assert await sh(trunk, "cat vendor/name /repos/docs/name") == "vendoreddocs"
        assert await trunk.clone_warnings() == []

        source.git("commit", "--amend", "--message=Reviewed")
        source.git("push", "--force", remote.url, "main")
        fetched = await bot.workspaces.fetch(url, None, trunk.spec.owner)
        assert await sh(trunk, f"git log -1 --format=%s {fetched.commit}") == "Reviewed"

        source.git("commit", "--amend", "--message=Rewritten")
        source.git("push", "--force", remote.url, "main", ":a")
        source.git("push", remote.url, "main:a/b")
        fetch = "git fetch -qp; git log -1 --format=%s origin/main; git branch -r --list '*/a*'"
        assert (await sh(trunk, fetch)).split() == ["Rewritten", "origin/a/b"]

        await sh(trunk, "git reset -q --hard origin/main; echo fix > fix")
        diff = await trunk.diff(None, (await trunk.snapshot(None)).tree, [SECRET])
        assert (diff.size.files, diff.has_secret) == (1, False)
        request = PushRequest(Destination(url, None, BRANCH, None), frozenset(), (SECRET,))
        assert "+fix" in (await trunk.preview_push(request)).summary
        prepared = await trunk.prepare_push(request, "Fix it", Authorship("Bot <bot@example.com>"))
        await trunk.push(request, prepared.commit)
        assert "fix" in files(remote) and await trunk.differences(request, prepared.commit) == []
        await save(trunk)

        pod = bot.pod_of()
        assert pod.knows("Fix it") and not pod.knows(TOKEN) and not pod.knows(SECRET)

        await sh(trunk, f"echo {SECRET} > leak")
        with pytest.raises(Problem, match="leak"):
            await trunk.prepare_push(replace(request, ours={*prepared.new}), "Leak", Authorship())


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
async def test_lfs_content_reaches_a_pod_at_the_start_and_at_a_checkout(
    in_processes, source, git_server
):
    url = git_server.shop.replace("://", f"://ada:{TOKEN}@")
    for branch in "main", "other":
        pointer = LfsPointer(hashlib.sha256(branch.encode()).hexdigest(), len(branch))
        git_server.lfs[pointer.oid] = branch.encode()
        source.commit({"a.bin": pointer.blob, ".gitattributes": "*.bin filter=lfs -text\n"})
        source.git("push", git_server.folder("acme/shop"), f"HEAD:refs/heads/{branch}")

    async def attend(call):
        assert isinstance(call, Fetch | FetchLfs)
        return (isinstance(call, FetchLfs) and await fetch_lfs(url, call.pointers)) or ""

    async with in_processes() as bot:
        bot.attend, fetch_lfs = attend, bot.workspaces.fetch_lfs
        trunk = await bot.open(url)
        script = "cat a.bin; git fetch -q; git checkout -q other; cat a.bin; echo -n new > b.bin"
        assert await sh(trunk, script) == "mainother"
        request = PushRequest(Destination(url, None, BRANCH, None), frozenset(), ())
        await trunk.push(request, (await trunk.prepare_push(request, "Add", Authorship())).commit)
        assert b"new" in git_server.lfs.values() and not bot.pod_of().knows(TOKEN)


async def test_an_environment_is_built_once_in_a_pod_that_no_session_gets(
    in_processes, source, monkeypatch
):
    setup = SetupCommand(f'test -n "$KEY" && echo Installing && {RUN_ID}', {"KEY": SECRET})
    marks = {}

    async def read_mark(session):
        workspace = await bot.open(source.url, session=session, setup=setup)
        marks[session] = await sh(workspace, "cat ~/run")
        await save(workspace)

    async with in_processes() as bot:
        async with anyio.create_task_group() as tasks:
            for session in "one", "two":
                tasks.start_soon(read_mark, session)
        pods = [bot.pod_of(session) for session in marks]
        [builder] = (pod for pod in bot.cluster.pods.values() if pod not in pods)
        await until(lambda: builder.is_deleted)
        assert builder.knows(SECRET) and not any(pod.knows(SECRET) for pod in pods)
        assert SetupProgress(None) in bot.notices

    monkeypatch.setattr(pool, "_QUIET_SECONDS", 0)
    async with in_processes(warm_pods=1) as bot:
        await read_mark("after-a-restart")
        *_, warm = bot.cluster.pods.values()
        assert len(bot.cluster.pods) == 5 and warm is not bot.pod_of("after-a-restart")
        await until(lambda: [*warm.disk.glob("environments/*/result.json")])
        monkeypatch.setattr(pool, "_QUIET_SECONDS", 3600)
        await read_mark("next")
        assert warm is bot.pod_of("next") and not warm.knows(SECRET)
    assert len(marks) == 4 and len(set(marks.values())) == 1


async def test_a_changed_skill_reaches_the_pod(in_processes, source, tmp_path):
    (skill := tmp_path / "skill").mkdir()
    (skill / "run").write_text("#!/bin/sh\necho one\n")
    (skill / "run").chmod(0o755)
    skills = {"/skills/first": skill}

    async def find_skills():
        return skills

    async with in_processes(find_skills=find_skills) as bot:
        trunk = await bot.open(source.url)
        assert await sh(trunk, "/skills/first/run") == "one"
        (skill / "run").write_text("#!/bin/sh\necho other\n")
        skills = {"/skills/second": skill}
        await trunk.close_if_skills_changed()
        assert await sh(trunk, "ls /skills; /skills/second/run") == "second\nother"
