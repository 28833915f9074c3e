"""A repository with a `setup`, as the people in a thread meet it."""

import json
import zipfile

import pytest

from tests.bot.workspace.prepared import RUN_ID
from tests.scenarios.installed import git
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Say

PIP = ".venv/bin/pip install --quiet --no-index --disable-pip-version-check --find-links wheels"
VERSION = ".venv/bin/python -c 'import till; print(till.VERSION)'; cat ~/run"


def shop(**settings):
    return SHOP_TABLE + "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())


def build_wheel(folder, version):
    folder.mkdir(exist_ok=True)
    info = f"till-{version}.dist-info"
    files = {
        "till.py": f"VERSION = '{version}'\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: till\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(folder / f"till-{version}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)


async def test_two_threads_watch_one_setup_and_one_of_them_stops(team, barrier):
    setup = f"{RUN_ID}; echo fetching packages; {barrier.command}"
    await team.start(repos=shop(setup=setup, allow_hosts=[barrier.host]))
    team.model.script(bash("true"), bash("true"))
    first = await team.ask("one")
    assert "Setting up" in (await team.post(first, "fetching packages")).text
    second = await team.ask("two")
    await team.post(second, "fetching packages")
    await team.reply(second, "!stop")
    await team.answer(second, 1)

    barrier.lifted.set()
    assert "fetching packages" not in (await team.answer(first, 1)).text
    run = await team.look(first, 2, "cat ~/run")
    assert await team.look(second, 2, "cat ~/run") == run and len(run.strip()) == 36
    assert len(barrier.arrivals) == 1


@one_platform
async def test_a_failed_setups_log_reaches_the_thread_which_still_talks(team):
    setup = 'echo "the index refused $INDEX_TOKEN"; exit 7'
    repos = shop(setup=setup, setup_env=["INDEX_TOKEN"])
    await team.start(repos=repos, INDEX_TOKEN="token-of-the-index")
    thread = await team.answered("hello")
    seen = await team.look(thread, 2, "ls")
    assert "exit code 7" in (await team.post(thread, "the index refused")).text
    assert "prices.py" in seen and "the index refused [secret]" in seen
    posts = [post.text for post in team.chat.posts(thread)]
    assert sum("exit code 7" in text for text in posts) == 1
    assert "token-of-the-index" not in repr([posts, team.bot.log, team.bot.stored()])


@one_platform
async def test_allow_runs_a_branchs_setup_again_before_the_next_tool_call(team):
    """The second run asks for no host, so that no name is ever looked up."""
    git(team.repo, "switch", "--quiet", "--create", "feature")
    (team.repo / "requirements.txt").write_text("till\n")
    git(team.repo, "add", ".")
    git(team.repo, "commit", "-qm", "Need a till")
    git(team.repo, "switch", "--quiet", "main")
    fetch = "python3 -c \"import urllib.request as u; u.urlopen('http://index.invalid')\""
    setup = f"echo run >> ~/runs; if test $(wc -l < ~/runs) = 2; then {fetch}; fi"
    await team.start(repos=shop(setup=setup))
    team.model.script(bash("true"))
    thread = await team.answered("branch:feature hello")
    question = await team.post(thread, "May the sandbox reach")

    team.model.script(bash("wc -l < ~/runs"))
    await team.chat.click(team.chat.alice, question, "Allow for this session")
    await team.answer(thread, 2)
    seen = team.model.requests[-1].results[-1]
    assert seen.startswith("3") and "worked this time" in seen


@one_platform
@pytest.mark.slow
async def test_a_fork_has_the_virtual_environment_as_it_was_at_its_answer(team):
    for version in ("1.0", "2.0"):
        build_wheel(team.repo / "wheels", version)
    (team.repo / ".gitignore").write_text(".venv/\n")
    git(team.repo, "add", ".")
    git(team.repo, "commit", "-qm", "Add wheels")
    await team.start(repos=shop(setup=f"{RUN_ID}; python3 -m venv .venv && {PIP} till==1.0"))

    team.model.script(bash(VERSION), Say("That is the version."))
    thread = await team.answered("which version?")
    version, run = team.model.requests[-1].results[-1].split()
    assert version == "1.0"
    upgraded = await team.look(thread, 2, f"{PIP} till==2.0; {VERSION}")
    assert upgraded.split() == ["2.0", run]

    await team.reply(thread, "!fork 1")
    fork, _ = await team.fork_thread(thread)
    assert (await team.look(fork, 2, VERSION)).split() == ["1.0", run]


@one_platform
async def test_a_message_sent_while_the_workspace_is_set_up_reaches_the_model_once(team, barrier):
    setup = f"echo waiting; {barrier.command}"
    await team.start(repos=shop(setup=setup, allow_hosts=[barrier.host]))
    team.model.script(bash("true"))
    thread = await team.ask("begin")
    assert "Setting up" in (await team.post(thread, "waiting\n")).text
    await team.received(await team.reply(thread, "and the docs"))
    barrier.lifted.set()
    await team.answer(thread, 1)
    assert team.model.requests[-1].text.count("and the docs") == 1
