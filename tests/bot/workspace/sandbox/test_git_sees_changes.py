"""Git in a sandbox notices what it would notice in a plain clone, however the files got there."""

import pytest

from tests.bot.workspace.fixtures import DESCRIBE, save, sh
from tests.bot.workspace.upstream import head, library, link

TWINS = {"live.ini": "port=1\n", "next.ini": "port=2\n"}
REPLACEMENTS = [
    "mv next.ini live.ini",
    "cp -p next.ini live.ini",
    "touch -r live.ini /tmp/time; echo port=2 > live.ini; touch -r /tmp/time live.ini",
]

# `git clone --config` wrote the clone's key in lower case.
AS_VERSION_0_3 = """
/usr/bin/git config core.checkstat minimal; /usr/bin/git -C lib config core.checkStat minimal
for folder in . lib; do (
    cd $folder
    /usr/bin/git config core.trustctime false
    touch -d '1 minute ago' *; /usr/bin/git update-index --refresh
) done
"""


@pytest.fixture(autouse=True)
def twins(source, tmp_path):
    lib = library(tmp_path / "lib")
    lib.commit(TWINS)
    source.commit(TWINS)
    link(source, "lib", "../lib", head(lib))


@pytest.fixture(params=["clone", "fork", "copy", "old clone", "old fork", "old copy"])
async def arrived(request, open_branch, thread):
    """A workspace in which nothing has run since its sandbox started."""
    age, _, way = request.param.rpartition(" ")
    earlier = AS_VERSION_0_3 if age else "touch -d '1 minute ago' *.ini lib/*.ini"
    if way == "copy":
        return await thread(earlier)
    workspace = await open_branch("trunk")
    if request.param != "clone":
        await sh(workspace, earlier)
        await workspace.close()
    return await open_branch("fork", await save(workspace)) if way == "fork" else workspace


async def test_a_file_moved_over_one_of_the_same_size_is_committed(arrived):
    script = "mv next.ini live.ini; git commit -qam Replace; git show HEAD:live.ini"
    assert await sh(arrived, f"{script}; cd lib; {script}") == "port=2\nport=2"


async def test_a_hard_reset_takes_back_a_copy_made_right_after_git_looked(arrived):
    script = "git status -s; cp -p next.ini live.ini; git reset -q --hard; cat live.ini"
    assert await sh(arrived, f"{script}; cd lib; {script}") == "port=1\nport=1"


async def test_a_status_that_comes_first_is_right_and_hides_no_later_change(arrived):
    script = "git status -s; git log -1 > /dev/null; cp -p next.ini live.ini; git status -s"
    assert await sh(arrived, f"cd lib; {script}; git diff --name-only") == "M live.ini\nlive.ini"


async def test_untouched_files_are_neither_reported_nor_stored_again(arrived):
    script = "git diff-files --name-only; git add --all; git count-objects | cut -d, -f1"
    assert await sh(arrived, f"{script}; cd lib; {script}") == "0 objects\n0 objects"


@pytest.mark.parametrize("replace", REPLACEMENTS)
async def test_a_change_that_old_settings_hid_shows_in_a_fork(workspace, open_branch, replace):
    await sh(workspace, f"{AS_VERSION_0_3}{replace}")
    fork = await open_branch("fork", await save(workspace))
    assert await sh(fork, "env -i /usr/bin/git diff --name-only -- live.ini") == "live.ini"


async def test_a_fork_is_exact_until_git_runs_and_then_keeps_its_files(workspace, open_branch):
    await sh(workspace, "echo staged > new; git add new; echo edited > app.py")
    before = await sh(workspace, DESCRIBE)
    fork = await open_branch("fork", await save(workspace))
    assert await sh(fork, DESCRIBE) == before
    script = "git reset -q --hard; stat -c %y *.ini"
    assert await sh(fork, "git status -s") == "M app.py\nA  new"
    assert await sh(fork, script) == await sh(workspace, script)


async def test_worktrees_and_nested_repositories_are_clean_in_a_fork(workspace, open_branch):
    nest = "git init -q inner; cp app.py inner; cd inner; git add .; git commit -qm Inner"
    await sh(workspace, f"git worktree add -q ~/side; git worktree add -q within; {nest}")
    fork = await open_branch("fork", await save(workspace))
    assert await sh(fork, "for f in ~/side within inner; do git -C $f diff-files; done") == ""


async def test_the_first_git_keeps_its_input_and_its_variables_to_itself(workspace, open_branch):
    fork = await open_branch("fork", await save(workspace))
    script = "echo hi | GIT_INDEX_FILE=/tmp/index git stripspace; test ! -e /tmp/index"
    assert await sh(fork, f"{script}; git diff-files") == "hi"


async def test_a_git_in_the_home_folder_comes_first(workspace):
    script = "mkdir -p ~/.local/bin; ln -s /bin/echo ~/.local/bin/git; git mine"
    assert await sh(workspace, script) == "mine"


async def test_files_are_no_older_than_the_clone(workspace):
    assert await sh(workspace, "find .git/description -newer live.ini") == ""


async def test_a_submodule_has_the_folders_and_the_remote_of_a_clone(workspace):
    script = "cd lib; ls $(git rev-parse --git-dir)/info; git config remote.origin.fetch"
    assert await sh(workspace, script) == "exclude\n+refs/heads/*:refs/remotes/origin/*"
