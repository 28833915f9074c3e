import shutil

import pytest

from bot.workspace.api import Merged, Size
from bot.workspace.diffs import Changes
from tests.bot.workspace.fixtures import sh

DESCRIBE = "find {} -type f -printf '%p %i %m %T@ ' -exec cksum {{}} ';' | sort"


async def copy_of(parent, open_branch):
    fork = await open_branch("fork")
    shutil.copytree(parent.folders.root, fork.folders.root, symlinks=True)
    return fork


@pytest.fixture
def adopt(workspace, open_branch):
    """Fork after `before`, let each side run its script, and merge the fork into the parent."""

    async def adopt(*, before="", ours="", theirs=""):
        await sh(workspace, before)
        base = await workspace.snapshot(None)
        fork = await copy_of(workspace, open_branch)
        await sh(workspace, ours)
        await sh(fork, theirs)
        result = await fork.snapshot(base.tree)
        return await workspace.merge(base.tree, result.tree, label="fork 2")

    return adopt


async def test_both_sides_changes_are_kept(workspace, adopt):
    merged = await adopt(
        before="seq 20 > list; chmod 600 list; mkdir old; echo gone > old/file",
        ours="sed -i 1s/.*/first/ list; mkdir -p link/empty/folders",
        theirs=r"""
            mv list moved; echo last >> moved; rm -r old; chmod +x app.py
            mkdir -p a/b; printf '\0' > $'a/b/\xff'; ln -s app.py link
        """,
    )
    assert merged == Merged(size=Size(files=5, added=2, removed=1), conflicts=())
    assert await sh(workspace, "sed -n '1p;$p' moved; readlink link") == "first\nlast\napp.py"
    await sh(workspace, r"test -x app.py -a ! -e old -a ! -e list -a -s $'a/b/\xff'")


async def test_only_the_merged_files_are_touched(workspace, adopt):
    describe = DESCRIBE.format(".git build staged .gitignore")
    ours = f"""
        mkdir build; ln app.py build/app.py; chmod 600 app.py; touch staged; git add staged
        {describe} > ~/before
    """
    await adopt(ours=ours, theirs="echo two > app.py; git commit -qam Two")
    await sh(workspace, f"{describe} | diff - ~/before")
    assert await sh(workspace, "cat app.py; stat -c %a app.py") == "two\n600"


async def test_a_text_conflict_has_labelled_markers_and_its_own_line_ends(workspace, adopt):
    merged = await adopt(
        before="echo '*.py eol=crlf' > .gitattributes",
        ours="echo ours > app.py",
        theirs="echo theirs > app.py",
    )
    assert (merged.conflicts, merged.copies) == (("app.py",), ())
    lines = ["<<<<<<< this thread", "ours", "=======", "theirs", ">>>>>>> fork 2"]
    written = (workspace.folders.root / "workspace/app.py").read_bytes().decode()
    assert written == "".join(f"{line}\r\n" for line in lines)


async def test_conflicts_without_markers_lose_neither_side(workspace, adopt):
    merged = await adopt(
        before=r"printf '\0' > logo; echo a > kept; echo b > revived; ln -s base link",
        ours=r"""
            printf '\0ours' > logo; echo taken > logo~fork-2; echo ours > kept; rm revived
            ln -sf ours link; echo ours > file; mkdir folder; echo ours too > folder/in
        """,
        theirs=r"""
            printf '\0theirs' > logo; rm kept; echo theirs > revived
            ln -sf theirs link; mkdir file; echo theirs too > file/in; echo theirs 3 > folder
        """,
    )
    assert merged.conflicts == ("file", "folder", "kept", "link", "logo", "revived")
    assert merged.copies == ("file~this-thread", "folder~fork-2", "link~fork-2", "logo~fork-2-2")
    assert await sh(workspace, "cat logo~fork-2") == "taken"
    for side, files in {
        "ours": ["logo", "kept", "file~this-thread", "folder/in"],
        "theirs": ["logo~fork-2-2", "revived", "file/in", "folder~fork-2"],
    }.items():
        assert (await sh(workspace, f"grep -l {side} {' '.join(files)}")).split() == files
    assert await sh(workspace, "readlink link link~fork-2") == "ours\ntheirs"


async def test_ignored_files_are_neither_overwritten_nor_written_through(workspace, adopt):
    merged = await adopt(
        ours=r"""
            printf 'local\nsame\nout\ncache\n' >> .gitignore; mkdir build cache
            echo ours | tee local cache/in; echo same > same; ln -s build out
        """,
        theirs="mkdir out; echo theirs | tee local out/a out/b cache; echo same > same",
    )
    assert merged.conflicts == ("cache", "local", "out/a", "out/b")
    assert merged.copies == ("cache~fork-2", "local~fork-2", "out~fork-2/a", "out~fork-2/b")
    assert await sh(workspace, "ls build; cat local cache/in out~fork-2/b") == "ours\nours\ntheirs"


async def test_a_file_that_the_fork_only_began_to_ignore_stays(workspace, adopt):
    merged = await adopt(before="echo key > .env", theirs="echo .env >> .gitignore")
    assert merged.conflicts == ()
    assert await sh(workspace, "cat .env") == "key"


async def test_huge_files_are_named_and_left_alone(workspace, adopt):
    merged = await adopt(
        before="echo small > grown; truncate -s 40M unchanged",
        ours="truncate -s 40M app.py",
        theirs="truncate -s 40M grown dump; echo two > app.py",
    )
    assert merged.conflicts == ("app.py", "dump", "grown")
    script = "stat -c %s app.py; cat grown app.py~fork-2"
    assert await sh(workspace, script) == f"{40 << 20}\nsmall\ntwo"


async def test_a_replacement_names_the_huge_files_that_it_cannot_drop(workspace, open_branch):
    await workspace.fill()
    fork = await copy_of(workspace, open_branch)
    await sh(workspace, "truncate -s 40M dump; echo ours > app.py; touch extra")
    await sh(fork, "echo theirs > app.py")
    theirs = await fork.snapshot(None)
    merged = await workspace.replace(theirs.tree, label="fork")
    assert merged.conflicts == ("dump",)
    assert await sh(workspace, "test ! -e extra; ls dump; cat app.py") == "dump\ntheirs"


SUBMODULE = """
    mkdir -p .git/modules; git init -q --separate-git-dir .git/modules/lib lib
    echo one > lib/code; git -C lib add code; git -C lib commit -qm One
"""


@pytest.mark.parametrize(
    ("theirs", "conflicts"),
    [
        ("echo two > app.py", ()),
        ("echo two > lib/code", ("lib",)),
        ("touch lib/new", ("lib",)),
        ("echo two > lib/code; git -C lib commit -qam Two", ("lib",)),
    ],
)
async def test_changes_in_a_submodule_are_named(source, open_branch, theirs, conflicts):
    source.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    source.git("commit", "--message=Add a submodule")
    parent = await open_branch("trunk")
    await sh(parent, SUBMODULE)
    await Changes(parent.folders).mark_start()
    fork = await copy_of(parent, open_branch)
    await sh(fork, theirs)
    result = await fork.snapshot(None)
    merged = await parent.merge(None, result.tree, label="fork")
    assert merged.conflicts == conflicts
    assert await sh(parent, "cat lib/code") == "one"
