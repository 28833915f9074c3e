"""What `setup` is trusted with, and what happens when it fails."""

import anyio
import pytest

from bot.workspace.api import Printed, SetupCommand
from bot.workspace.sandbox.channel import last_lines
from tests.bot.workspace.configured import call
from tests.bot.workspace.fixtures import sh, until
from tests.bot.workspace.prepared import RUN_ID

TOKEN = "s3cret/index-token"
FETCH = (
    "python3 -c \"import urllib.request as u; u.urlopen('http://index.invalid')\" 2>&1 | tail -1"
)
NEEDS_A_HOST = f"""
echo run >> ~/runs
if test -e requirements.txt; then {FETCH} | grep 502; fi
"""
"""The name never resolves, so the proxy answers 502 once it is allowed and 403 before."""


class Team:
    def __init__(self):
        self.asked, self.verdict = [], "pending"

    async def permit(self, host):
        self.asked.append(host)
        return self.verdict


async def test_only_the_default_branch_gets_setup_env_and_hosts_unasked(thread, push):
    report = f'echo "$(cat requirements.txt) $KEY ${{#TOKEN}} $({FETCH} | grep -o "[45]0.")"'
    setup, team = SetupCommand(f"{report} >> ~/runs", {"TOKEN": TOKEN}), Team()
    push({"requirements.txt": "main"})
    push({"requirements.txt": "pushed"}, "feature")
    pushed = await thread(setup, "feature", env={"KEY": "key"}, permit=team.permit)
    assert await sh(pushed, "cat ~/runs") == f"main key {len(TOKEN)} 502\npushed key 0 403"
    assert team.asked == ["index.invalid"]

    later = await thread(setup, env={"KEY": "key"}, permit=team.permit)
    assert await sh(later, 'cat ~/runs; echo "$TOKEN"') == f"main key {len(TOKEN)} 502"

    pushed.hosts_allowed(["index.invalid"])  # it did without
    assert await sh(pushed, "wc -l < ~/runs") == "2"


async def test_a_rerun_that_waited_for_a_host_runs_again_once_it_is_allowed(thread, push):
    team = Team()
    push({"requirements.txt": "more"}, "feature")
    workspace = await thread(NEEDS_A_HOST, "feature", permit=team.permit)
    result = await call(workspace, "bash", command="wc -l < ~/runs")
    assert result.content.startswith("2") and "index.invalid is pending" in result.content
    [told] = workspace.told
    assert "once the hosts are allowed" in told

    workspace.hosts_allowed(["other.invalid"])
    assert await sh(workspace, "wc -l < ~/runs") == "2"
    team.verdict = "allow"
    workspace.hosts_allowed(["index.invalid"])
    result = await call(workspace, "bash", command="wc -l < ~/runs")
    assert result.content.startswith("3") and "worked this time" in result.content
    assert (await call(workspace, "bash", command="wc -l < ~/runs")).content.strip() == "3"


async def test_an_allow_that_comes_before_the_rerun_has_failed_counts(thread, push, barrier):
    team = Team()
    push({"requirements.txt": "more"}, "feature")
    setup = f"{NEEDS_A_HOST.strip()} || {{ {barrier.command}; false; }}"
    workspace = await thread(setup, "feature", permit=team.permit, allow_hosts=[barrier.host])
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(workspace.prepare)
        await until(lambda: barrier.arrivals)
        team.verdict = "allow"
        workspace.hosts_allowed(["index.invalid"])
        barrier.lifted.set()
    assert await sh(workspace, "wc -l < ~/runs") == "3"


async def test_a_failure_is_told_once_and_leaves_a_plain_clone(thread):
    workspace = await thread(f"{RUN_ID}; touch half; seq 100; exit 3")
    result = await call(workspace, "bash", command="ls . ~")
    assert result.content.partition("[")[0].split() == [".:", "app.py", "/home/sandbox:"]
    assert "exit code 3" in result.content and "seq 100" in result.content
    [told] = workspace.told
    assert "\n99\n100\n" in told and "\n50\n" not in told and "plain clone" in told

    await workspace.close()
    assert (await call(workspace, "bash", command="ls ~")).content == "[No output.]"
    assert len(workspace.told) == 1


async def test_the_log_is_what_a_terminal_would_show(thread):
    command = r'printf "WARNING\n$TOKEN\rok\n"; printf "\r\033[1m%d" $(seq 30000); exit 1'
    workspace = await thread(SetupCommand(command, {"TOKEN": TOKEN}))
    await workspace.prepare()
    assert "```\nWARNING\nok\n30000\n```" in workspace.told[0]


async def test_a_failure_is_shared_for_a_while_and_then_tried_again(thread, push):
    async def failure(**how):
        workspace = await thread(SetupCommand(f"{RUN_ID}; cat ~/run; false", **how))
        await workspace.prepare()
        return workspace.told[0]

    first = await failure()
    assert await failure() == first
    second = await failure(retry_seconds=0)
    push({"app.py": "mended"})
    assert len({first, second, await failure()}) == 3


async def test_a_setup_that_runs_too_long_is_stopped(thread):
    workspace = await thread(SetupCommand("sleep 600", seconds=0.2))
    assert await sh(workspace, "echo works") == "works"
    assert "time limit of 0.2 s" in workspace.told[0]


async def test_waiting_for_setup_does_not_count_against_a_tools_time_out(thread):
    result = await call(await thread("sleep 8.5"), "bash", command="echo in time", timeout=8)
    assert result.content.strip() == "in time"


async def test_a_setup_that_wrecks_the_clone_leaves_a_plain_one(thread):
    workspace = await thread("rm -rf .git")
    assert await sh(workspace, "git branch --show-current") == "main"
    assert "cannot be copied" in workspace.told[0]


async def test_a_setup_that_leaves_a_secret_fails_and_nothing_of_it_is_kept(thread, data_dir):
    command = """
    echo "using $TOKEN"; git config http.token "$TOKEN"; mkdir -p "name-$TOKEN"
    ln -s "/$TOKEN" link; echo "$TOKEN" > ~/.netrc; chmod 000 ~/.netrc
    truncate -s $((8 * 1024 * 1024 - 5)) big; echo "$TOKEN" >> big
    """
    workspace = await thread(SetupCommand(command, {"TOKEN": TOKEN, "SHORT": "1"}))
    result = await call(workspace, "bash", command="ls . ~")
    [told] = workspace.told
    assert "`.git/config`, `big`, `link`, `name-[secret]`, `~/.netrc`" in told
    assert "s3cret" not in repr([told, workspace.shown, result])
    assert not list(data_dir.glob("environments/*/workspace"))
    assert not list(data_dir.glob("mirrors/*/prepared/objects/pack/*"))
    files = [path for path in data_dir.rglob("*") if path.is_file()]
    assert not [path for path in files if b"s3cret" in path.read_bytes()]


@pytest.mark.parametrize(
    ("body", "details", "shown"),
    [
        (f"token {TOKEN}\n", {"code": 1}, "token [secret]"),
        (f"token {TOKEN[:9]}", {}, "token"),
        (f"{'.' * 34}{TOKEN[2:]}{'-' * 16}\nx", {"code": 1, "skipped": 9}, f"{'-' * 14}\nx"),
        ("\x1b[31mred\x1b[0m ```", {"code": 1}, "red '''"),
    ],
)
def test_a_log_shows_no_part_of_a_secret(body, details, shown):
    printed = Printed(type="finished", size=0, body=body.encode(), **{"skipped": 0} | details)
    assert last_lines(printed, [TOKEN], 5) == shown


async def test_a_password_in_an_address_is_a_secret_of_its_own(thread):
    index = {"INDEX": "https://ci:pass%2Fword-1234@index.example.com/simple"}
    workspace = await thread(SetupCommand("echo ci pass/word-1234 | tee ~/.netrc", index))
    assert await sh(workspace, "ls -A ~") == ""
    assert "/.netrc`" in workspace.told[0]


async def test_a_value_that_the_commit_holds_is_no_leak_but_another_beside_it_is(thread, push):
    env = {"INDEX": "https://index.example.com/simple", "TOKEN": TOKEN}
    push({"uv.lock": env["INDEX"]})
    clean = await thread(SetupCommand("echo $INDEX > ~/used", env))
    assert await sh(clean, "cat ~/used") == env["INDEX"] and clean.told == []
    leaky = await thread(SetupCommand("echo $TOKEN >> uv.lock", env))
    assert await sh(leaky, "cat uv.lock") == env["INDEX"] and "uv.lock" in leaky.told[0]


async def test_a_mended_token_is_tried_at_once(thread):
    for token in ("wrong-token", "right-token"):
        workspace = await thread(SetupCommand("test ${TOKEN%-*} = right", {"TOKEN": token}))
        await workspace.prepare()
        assert bool(workspace.told) == (token == "wrong-token")


async def test_a_file_that_the_requirements_include_renews_the_environment(thread, push):
    push({"requirements.txt": "-r pins/base.txt\r\n", "pins/base.txt": "--constraint=../top.txt"})
    for version in ("1", "2"):
        push({"top.txt": version})
        assert await sh(await thread("cat top* > ~/installed"), "cat ~/installed") == version


async def test_every_copy_of_a_start_that_lacked_a_host_is_set_up_once_it_is_allowed(thread, push):
    team = Team()
    push({"requirements.txt": "more"}, "feature")
    first = await thread(NEEDS_A_HOST, "feature", permit=team.permit)
    await first.prepare()
    racer = await thread(NEEDS_A_HOST, of=first, permit=team.permit)
    assert await sh(racer, "wc -l < ~/runs") == "2"
    assert team.asked == ["index.invalid"] * 2

    team.verdict = "allow"
    later = await thread(NEEDS_A_HOST, of=first, permit=team.permit)
    for workspace in (racer, later) * 2:
        racer.hosts_allowed(["index.invalid"])
        assert await sh(workspace, "wc -l < ~/runs") == "3"
