"""Proofs of awkward changes, in real sandboxes."""

import anyio
import pytest

from bot.branches.checks import CheckRunner
from bot.branches.proof import Prover
from bot.branches.records import CheckRun
from bot.render.proof import remarks, verdict
from tests.bot.branches.project import SECRET, SETTINGS, project, put, work  # noqa: F401

FAIL_WITHOUT = "tests fail without the change · check passed"
PASS_WITHOUT = "tests also pass without the change · check passed"


async def proof_of(branch, check, since=0, **options):
    options = {"work": "job", "payer": None, "on_progress": lambda progress: None} | options
    prover = Prover(CheckRunner(branch, check, **options))
    return await prover.prove_answers(since, branch.latest_number)


@pytest.fixture
async def branch(project):  # noqa: F811
    files = {".gitignore": "build/\n", "src/old.txt": "old\n", "tests/old.sh": "true\n"}
    return await project.start(files)


async def test_without_the_change_only_tests_and_ignored_files_are_new(branch):
    await work(
        branch,
        "git mv src/old.txt src/moved.txt; mkdir -p src/old.txt build; echo > src/old.txt/inner; "
        "echo > $'src/caf\\xe9'; ln -s /etc src/link; chmod +x .gitignore; git commit -qam work; "
        "echo > build/package; echo > ~/tool; git mv tests/old.sh tests/new.sh",
    )
    listing = "find src tests build ~/tool ! -type d; ls -l .gitignore"
    proof = await proof_of(branch, f"test -e src/moved.txt || {{ {listing}; false; }}")
    assert verdict(proof) == FAIL_WITHOUT
    *found, mode = branch.own(CheckRun)[proof.failure].lines.splitlines()
    assert [path.rpartition("/")[2] for path in found] == ["old.txt", "new.sh", "package", "tool"]
    assert mode.startswith("-rw-r--r--")


async def test_what_a_rebase_brought_stays_when_the_change_is_taken_away(branch, project):  # noqa: F811
    project.repository.commit({"src/theirs.txt": "theirs\n"})
    await work(branch, "git pull -q --rebase; echo new > src/old.txt; echo > tests/new.sh")
    assert verdict(await proof_of(branch, "test -e src/theirs.txt")) == PASS_WITHOUT


async def test_a_check_that_fails_and_then_passes_is_called_flaky(branch, project):  # noqa: F811
    """The check reads a count that the test keeps in a folder which every sandbox sees."""
    await work(branch, "echo new > src/old.txt")
    count = project.house / "skills/count/runs"
    put(count.parent, {"SKILL.md": "---\nname: count\ndescription: Counts.\n---\n", "runs": "0"})

    def on_progress(progress):
        count.write_text(str(len(branch.own(CheckRun))))

    proof = await proof_of(branch, "! grep 0 /skills/count/runs", on_progress=on_progress)
    assert (verdict(proof), proof.is_regression) == ("check is flaky", False)
    assert [run.outcome for run in branch.own(CheckRun).values()] == ["failed", "passed", "passed"]


async def test_only_work_that_may_reuse_a_result_does_so(branch):
    await work(branch, "echo new > src/old.txt")
    for name, reuse, runs in [("a", False, 1), ("a", False, 1), ("b", True, 1), ("c", False, 2)]:
        assert verdict(await proof_of(branch, "true", work=name, reuse=reuse)) == "check passed"
        assert len(branch.own(CheckRun)) == runs


async def test_tests_inside_the_source_get_no_claim(branch):
    await work(branch, "echo '#[test]' > src/lib.rs; echo > tests/new.sh")
    proof = await proof_of(branch, "test -e src/lib.rs")
    assert verdict(proof) == "check passed" and "`src/lib.rs`" in proof.unproven


async def test_a_change_too_large_to_sort_is_checked_and_said_to_be_unread(branch):
    await work(branch, "touch src/{1..1001} tests/new.sh")
    proof = await proof_of(branch, "test -e src/1")
    assert verdict(proof) == "check passed" and "more than 1,000 files" in remarks(proof)[0]


async def test_files_that_a_checkpoint_lacks_are_not_checked(project):  # noqa: F811
    put(project.folder, {"forkbot.toml": f"{SETTINGS}[limits]\ncheckpoint_mb = 1\n"})
    branch = await project.start({".gitignore": "build/\n"})
    await work(branch, "mkdir build; head -c 3M /dev/urandom > build/big; echo > new")
    proof = await proof_of(branch, "test -e build/big")
    assert verdict(proof) == "not checked" and "too big to save" in remarks(proof)[0]


async def test_a_check_can_post_nothing_and_its_secrets_are_masked(branch):
    await work(branch, "echo new > src/old.txt")
    proof = await proof_of(branch, f"echo {SECRET}; forkbot send src/old.txt")
    assert "does not work in a check" in branch.own(CheckRun)[proof.failure].lines
    assert SECRET not in branch.log.path.read_text() + proof.model_dump_json()


async def test_a_temporary_fork_is_deleted_only_when_nobody_holds_it(branch):
    await work(branch, "echo new > src/old.txt")
    workspaces, parent = branch.services.workspaces, branch.services.data_dir / "temporary"
    put(parent, {"left-by-a-crash/files/workspace/file": ""})
    async with workspaces.open_temporary(branch.workspace.spec) as fork:
        await fork.fill()
        await workspaces.remove_abandoned()
        assert [folder.name for folder in parent.iterdir()] == [fork.spec.folder]
        assert await fork.look(["src/old.txt"]) == [b"old\n"]
    with anyio.fail_after(120):
        while any(parent.iterdir()):
            await anyio.sleep(0.05)
