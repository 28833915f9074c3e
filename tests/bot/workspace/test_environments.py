"""The shared run of `setup`, and the copies that threads get of its result."""

import anyio

from bot.disk import erase
from bot.workspace.api import SetupCommand
from bot.workspace.diffs import Changes
from bot.workspace.settings import SandboxSettings
from tests.bot.workspace.fixtures import DESCRIBE, save, sh, stored, until
from tests.bot.workspace.prepared import RUN_ID
from tests.bot.workspace.upstream import head, library, link

INSTALL = f"""{RUN_ID}
mkdir -p build/empty; head -c 2000000 /dev/urandom > build/big; ln build/big build/twin
ln -s /workspace/build/big ~/link; mkfifo ~/pipe; echo x > ~/locked; chmod 000 ~/locked
"""
GIT_STATE = """
git status --porcelain=2 --branch; git for-each-ref --format='%(refname) %(objectname) %(symref)'
git submodule status --recursive; git ls-files --stage
"""


async def test_threads_get_separate_copies_of_one_run(thread):
    first, second = await thread(INSTALL), await thread(INSTALL)
    look = "cat ~/run; cksum ~/link; stat -c '%n %F %a %h %y' build/* ~/*"
    assert await sh(first, look) == await sh(second, look)
    assert await sh(second, "stat -c %h build/big") == "2"
    assert first.shown[-1] is None and second.shown == []

    before = await sh(second, look)
    await sh(first, "echo spoilt >> build/big; echo spoilt > ~/run")
    assert await sh(second, look) == await sh(await thread(INSTALL), look) == before


async def test_threads_that_arrive_together_share_a_run_and_see_its_progress(thread, barrier):
    setup = f"{RUN_ID}; echo downloading; {barrier.command}"
    first = await thread(setup, allow_hosts=[barrier.host])
    second = await thread(setup, allow_hosts=[barrier.host])
    racer = await thread(setup, of=second, allow_hosts=[barrier.host])
    threads = [first, second, racer]
    async with anyio.create_task_group() as tasks:
        for each in threads:
            tasks.start_soon(each.prepare)
        await until(lambda: all("downloading" in each.shown for each in threads))
        barrier.lifted.set()
    assert len(barrier.arrivals) == 1
    assert len({await sh(each, "cat ~/run") for each in threads}) == 1
    assert [each.shown[-1] for each in threads] == [None] * 3


async def test_stopping_the_thread_that_runs_it_spares_the_others(thread, barrier):
    setup = f"echo begun >> ~/steps; echo waiting; {barrier.command}; echo done >> ~/steps"
    stopped = await thread(setup, allow_hosts=[barrier.host])
    other = await thread(setup, allow_hosts=[barrier.host])
    async with anyio.create_task_group() as lasting:
        async with anyio.create_task_group() as stopping:
            stopping.start_soon(stopped.prepare)
            await until(lambda: barrier.arrivals)
            lasting.start_soon(other.prepare)
            await until(lambda: "waiting" in other.shown)
            stopping.cancel_scope.cancel()
        assert stopped.shown[-1] is None and await stopped.folders.save() is None
        barrier.lifted.set()
    assert await sh(other, "cat ~/steps") == await sh(stopped, "cat ~/steps") == "begun\ndone"
    assert len(barrier.arrivals) == 2 and stopped.told == []


async def test_it_is_renewed_by_a_manifest_the_command_or_a_toolchain(
    thread, push, data_dir, tmp_path
):
    async def run_id(setup=RUN_ID, **how):
        return await sh(await thread(setup, **how), "cat ~/run")

    first = await run_id()
    push({"app.py": "print('two')\n"})
    assert await run_id() == first
    push({"web/ui/package-lock.json": "{}"})
    (tmp_path / "tool").mkdir()
    options = {"sandbox": SandboxSettings(toolchains=[tmp_path / "tool"])}
    later = [
        await run_id(),
        await run_id(f"{RUN_ID};"),
        await run_id(f"{RUN_ID};", options=options),
    ]
    assert len({first, *later}) == 4
    assert len(list(data_dir.glob("environments/*/home"))) == 1


async def test_two_tables_on_one_address_keep_their_own(thread):
    ours, theirs = SetupCommand(RUN_ID, name="shop"), SetupCommand(f"{RUN_ID};", name="shop-docs")
    first, other, again = [await sh(await thread(s), "cat ~/run") for s in (ours, theirs, ours)]
    assert first == again != other


async def test_a_copy_is_moved_to_its_branch_over_whatever_setup_put_in_the_way(
    thread, push, source
):
    setup = "bash setup.sh"
    script = """
    echo setup | tee -a app.py kept.txt gone.txt > new.txt; mkdir folder; touch folder/inner
    ln -s ~ linked; echo 'touch /workspace/hooked' > .git/hooks/reference-transaction
    chmod +x .git/hooks/*; git config filter.odd.smudge false; git config filter.odd.required true
    """
    push({"kept.txt": "", "gone.txt": "", ".gitattributes": "new.txt filter=odd\n"})
    push({"setup.sh": script})
    push({}, "old")
    await (await thread(setup)).prepare()

    source.git("branch", "--delete", "--force", "old")
    source.git("tag", "v1")
    source.git("switch", "--create", "old/feature")
    source.git("rm", "gone.txt")
    push(dict.fromkeys(["app.py", "new.txt", "folder", "linked/file"], "ours\n"), "old/feature")
    moved, plain = await thread(setup, "old/feature"), await thread(None, "old/feature")
    assert await sh(moved, "cat app.py new.txt folder linked/file") == "\n".join(["ours"] * 4)
    assert await sh(moved, "cat kept.txt; ls ~; test ! -e gone.txt -a ! -e hooked") == "setup"
    assert moved.shown == moved.told == []
    await sh(moved, "git config --remove-section filter.odd; rm .git/hooks/*; : > kept.txt")
    assert await sh(moved, GIT_STATE) == await sh(plain, GIT_STATE)

    tagged, plain = await thread(setup, "v1"), await thread(None, "v1")
    refs = "git status -sb | head -1; git for-each-ref"
    assert await sh(tagged, refs) == await sh(plain, refs)


async def test_submodules_move_with_the_copy(thread, source, tmp_path):
    kept, dropped, added = (library(tmp_path / name) for name in ("kept", "dropped", "added"))
    link(source, "kept", "../kept", head(kept))
    link(source, "dropped", "../dropped", head(dropped))
    source.git("switch", "--create", "feature")
    source.git("update-index", "--force-remove", "dropped")
    for path in ("kept", "dropped"):
        (source.path / path).rmdir()
    link(source, "kept", "../kept", kept.commit({"name": "newer"}))
    link(source, "added", "../added", head(added))
    source.git("symbolic-ref", "HEAD", "refs/heads/main")

    setup = "test -e ~/built || { echo once > ~/built; mkdir added; echo setup > added/name; }"
    moved, plain = await thread(setup, "feature"), await thread(None, "feature")
    assert await sh(moved, "cat kept/name added/name; test ! -e dropped") == "neweradded"
    assert await sh(moved, GIT_STATE) == await sh(plain, GIT_STATE)
    assert moved.told == []


async def test_checkpoints_borrow_it_free_of_the_budget_and_outlive_it(thread, push, data_dir):
    tight = {"checkpoint_budget": 100_000}
    trunk = await thread(INSTALL, options=tight)
    await sh(trunk, "rm ~/locked; touch build/big; echo edit >> app.py")
    before = stored(data_dir)
    kept, described = await trunk.folders.save(), await sh(trunk, DESCRIBE)
    assert kept.left_out == () and stored(data_dir) - before < 50_000

    push({"requirements.txt": "newer\n"})
    assert await sh(await thread(INSTALL), "cat ~/run") != await sh(trunk, "cat ~/run")
    fork = await thread(INSTALL, of=trunk, origin=kept.files)
    assert await sh(fork, DESCRIBE) == described and fork.shown == []


async def test_the_start_stays_the_sessions_own_after_a_renewal(thread, push):
    trunk = await thread(RUN_ID)
    at_the_start = await sh(trunk, DESCRIBE)
    await sh(trunk, "echo later > ~/run")
    await save(trunk)
    push({"go.mod": "module shop\n"})
    await (await thread(RUN_ID)).prepare()

    again = await thread(RUN_ID, of=trunk)
    assert await sh(again, DESCRIBE) == at_the_start and again.shown == []


async def test_a_session_that_began_without_a_setup_goes_back_to_a_plain_clone(thread):
    trunk = await thread(None)
    await trunk.prepare()
    assert await sh(await thread(RUN_ID, of=trunk), "ls ~") == ""


async def test_what_setup_wrote_is_in_no_diff(thread):
    workspace = await thread("echo made > generated.txt; echo '# stamp' >> app.py")
    await sh(workspace, "echo mine > mine.txt")
    changes = Changes(workspace.folders)
    diff = await changes.diff(None, (await changes.snapshot(None)).tree)
    assert [file.path for file in diff.files] == ["mine.txt"]


async def test_a_deleted_environment_is_made_again(thread, data_dir):
    first = await sh(await thread(RUN_ID), "cat ~/run")
    [home] = data_dir.glob("environments/*/home")
    await erase(home)
    assert await sh(await thread(RUN_ID), "cat ~/run") != first
