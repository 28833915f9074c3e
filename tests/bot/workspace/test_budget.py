import pytest

from bot.workspace.inside.worker.budget import choose
from bot.workspace.local import LocalWorkspaces
from tests.bot.workspace.fixtures import save, sh, stored

NOISE = 'noise() { mkdir -p "$(dirname "$2")"; head -c "$1"000 /dev/urandom > "$2"; }\n'


@pytest.fixture
def workspaces(data_dir):
    return LocalWorkspaces(data_dir, checkpoint_budget=500_000)


async def left_out_after(workspace, script):
    await sh(workspace, NOISE + script)
    return (await workspace.folders.save()).left_out


async def test_the_largest_ignored_paths_are_never_stored(workspace, open_branch, data_dir):
    script = "noise 700 ~/.cache/a; noise 400 build/a; noise 200 lib/build/a; noise 50 new"
    assert await left_out_after(workspace, script) == ("~/.cache", "build")
    assert stored(data_dir) < 300_000
    fork = await open_branch("fork", await save(workspace))
    assert await sh(fork, "ls -A ~; ls . lib/build") == ".:\napp.py\nlib\nnew\n\nlib/build:\na"


async def test_what_is_left_out_stays_out_until_it_shrinks(workspace, open_branch):
    assert await left_out_after(workspace, "noise 400 build/a; noise 300 ~/a") == ("build",)
    first = await workspace.folders.save()
    assert first.left_out == ("build",)
    assert await workspace.folders.save() == first

    assert await left_out_after(workspace, "truncate -s 1000 build/a") == ()
    assert await sh(await open_branch("fork", await save(workspace)), "wc -c < build/a") == "1000"


async def test_stored_content_costs_nothing(workspace, open_branch):
    assert await left_out_after(workspace, "noise 400 build/a") == ()
    assert await left_out_after(workspace, "noise 400 build/b; cp build/a ~/a; touch build/*") == ()
    fork = await open_branch("fork", await save(workspace))
    assert await left_out_after(fork, "cp -r build ~/copy") == ()


async def test_tracked_and_unignored_files_and_git_itself_are_always_kept(workspace, open_branch):
    script = """
        noise 600 build/forced; git add -f build/forced; noise 600 build/loose; noise 600 new
        echo .git >> .gitignore; noise 600 .git/big; echo small > ~/.profile
    """
    assert await left_out_after(workspace, script) == ("build/loose",)
    fork = await open_branch("fork", await save(workspace))
    assert await sh(fork, "cat build/* new .git/big | wc -c; cat ~/.profile") == "1800000\nsmall"


async def test_a_nested_repository_follows_its_own_rules(workspace):
    script = """
        git init -q inner; cd inner; touch kept; git add kept; echo out >> .git/info/exclude
        noise 600 out/a; noise 600 build/a
    """
    assert await left_out_after(workspace, script) == ("inner/out",)


@pytest.mark.parametrize("wreck", ["echo junk > .git/index", "rm -rf .git"])
async def test_the_budget_holds_with_a_wrecked_repository(workspace, wreck):
    assert await left_out_after(workspace, f"noise 600 build/a; {wreck}") == ("build",)


async def test_the_models_git_settings_are_not_used(workspace):
    script = """
        noise 600 build/a; noise 600 new; echo new > hide
        git config core.excludesFile /workspace/hide
        git config core.fsmonitor 'touch /store/hooked'
    """
    assert await left_out_after(workspace, script) == ("build",)
    assert not (workspace.folders.store / "hooked").exists()


async def test_an_odd_name_is_reported_as_text(workspace):
    assert await left_out_after(workspace, r"noise 600 ~/$'\xff'") == (r"~/\xff",)


def test_shared_content_is_paid_for_once():
    optional = {"a": {"x": 60}, "b": {"x": 60, "y": 10}, "c": {"z": 80}, "d": {"r": 90}}
    assert list(choose({"r": 90}, optional, 170, {})) == ["c"]


def test_a_larger_budget_lets_a_path_back_in():
    before = choose({}, {"a": {"x": 60}}, 50, {})
    assert (list(before), choose({}, {"a": {"x": 60}}, 100, before)) == (["a"], {})
