"""The agent uses MCP servers through `forkbot mcp`, without asking anyone."""

import json
import re
from urllib.parse import urlsplit

from mcp.server.mcpserver import Image

from bot.mcp import servers
from tests.scenarios.installed import SHOP, make_repo
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.mcp import Tracker, command_table

KEYED = command_table("keyed") + 'env = ["SERVER_KEY"]\n'
KEY = "server-key-93b1d07c"


def call(server, tool, **arguments):
    return f"forkbot mcp call {server} {tool} '{json.dumps(arguments)}'"


async def test_the_agent_finds_and_calls_tools_and_never_sees_the_token(team, tracker):
    tracker.errors["E2"] = f"Refused {tracker.token}"
    tracker.server.add_tool(lambda: Image(data=b"pixels", format="png"), name="get_chart")
    team.bot.override(servers, "FIRST_REQUEST_SECONDS", 60)
    await team.start(repos=f'{SHOP_TABLE}{tracker.settings()}allow = ["get_*"]', **tracker.env)
    thread = await team.answered("hello")
    assert "tracker: get_error, resolve_error, get_chart." in team.model.requests[0].prompts[0]
    assert team.bot.clones() == []

    [row] = (await team.look(thread, 2, "forkbot mcp search stack trace")).splitlines()
    found = json.loads(row)
    assert (found["tool"], found["needs_approval"]) == ("get_error", False)
    assert found["schema"]["required"] == ["error_id"]
    assert "# MCP servers" not in team.model.requests[-1].prompts[-1]

    piped = """echo '{"error_id": "E2"}' | forkbot mcp call tracker get_error -"""
    seen = await team.look(thread, 3, f"{piped}; {call('tracker', 'get_chart')}; cat /tmp/mcp/*")
    assert re.fullmatch(r"Refused \[secret\]\nSaved /tmp/mcp/\w+\.png\s+pixels", seen.strip())
    assert tracker.token not in team.bot.stored()


@one_platform
async def test_a_long_result_can_be_piped_and_is_saved_as_a_file(team, tracker):
    tracker.errors["long"] = "".join(f"frame {number}\n" for number in range(100_000))
    await team.start(repos=SHOP_TABLE + tracker.settings(), **tracker.env)
    thread, long = await team.answered("hello"), call("tracker", "get_error", error_id="long")
    assert (await team.look(thread, 2, f"{long} | grep -c frame")).strip() == "100000"
    [saved] = set(re.findall(r"/var/tmp/\S+\.txt", await team.look(thread, 3, long)))
    assert (await team.look(thread, 4, f"grep -c frame {saved}")).strip() == "100000"


@one_platform
async def test_wrong_arguments_bring_the_schema_and_a_secret_is_not_sent(team, tracker):
    repo = f'{SHOP_TABLE}env = ["DATABASE"]\n{tracker.settings()}'
    await team.start(repos=repo, DATABASE="hunter2-hunter2", **tracker.env)
    thread = await team.answered("hello")
    tries = {
        "{}": "lack error_id. The schema",
        "[]": "must be a JSON object. The schema",
        "'{error'": "not JSON",
        """'{"error_id": 7}'""": "valid string",
        r'"{\"error_id\": \"$DATABASE\"}"': "hold one of the operator's secrets",
    }
    commands = (f"forkbot mcp call tracker get_error {each}; echo $?--" for each in tries)
    seen = (await team.look(thread, 2, "; ".join(commands))).split("1--")
    assert [words in text for words, text in zip(tries.values(), seen, strict=False)] == [True] * 5
    assert "The schema" in seen[3]


@one_platform
async def test_a_server_is_offered_only_in_its_repositories_and_channels(team, tracker):
    chat = team.chat
    make_repo(team.bot.folder / "blog")
    listed, shared = chat.add_channel(shared=True), chat.add_channel(shared=True)
    channels = json.dumps([chat.channel, listed, shared])
    repos = f'{SHOP_TABLE}channels = {channels}\n[repos.blog]\nurl = "blog"\n'
    limits = {"anywhere": "", "there": f'channels = ["{listed}"]', "blogs": 'repos = ["blog"]'}
    for name, limit in limits.items():
        repos += tracker.settings().replace("mcp.tracker", f"mcp.{name}") + f"{limit}\n"
    await team.start(repos=repos, **tracker.env)

    async def usable(prompt, channel):
        calls = (f"{call(name, 'get_error', error_id='E1')} && echo ok:{name}" for name in limits)
        team.model.script(bash("; ".join(calls)))
        await team.answer(await team.ask(prompt, channel=channel), 1)
        request = team.model.requests[-1]
        named = re.findall(r"^- (\w+):", request.prompts[0], re.MULTILINE)
        assert named == re.findall(r"ok:(\w+)", request.results[0])
        return named

    assert await usable("repo:shop look", chat.channel) == ["anywhere"]
    assert await usable("repo:blog look", chat.channel) == ["anywhere", "blogs"]
    assert await usable("repo:shop look", listed) == ["there"]
    assert await usable("repo:shop look", shared) == []


@one_platform
async def test_a_server_that_is_down_costs_that_call_and_is_used_once_it_is_back(team):
    get_error = call("tracker", "get_error", error_id="E1")
    async with Tracker({"E1": "before"}).running() as tracker:
        await team.start(repos=SHOP_TABLE + tracker.settings(), **tracker.env)
        thread = await team.answered("hello")
        assert "before" in await team.look(thread, 2, get_error)
    seen = await team.look(thread, 3, f"{get_error}; forkbot mcp search error")
    assert seen.count("cannot be reached") == 2
    async with Tracker({"E1": "after"}).running(urlsplit(tracker.url).port):
        assert "after" in await team.look(thread, 4, get_error)


@one_platform
async def test_a_command_keeps_its_state_in_its_thread_and_a_fork_starts_anew(team):
    team.bot.override(servers, "FIRST_REQUEST_SECONDS", 60)
    await team.start(repos=SHOP_TABLE + command_table("odd") + KEYED, SERVER_KEY=KEY)
    thread = await team.answered("hello")
    assert team.model.requests[0].prompts[0].count(": count, look, fetch,") == 2
    count = f"{call('odd', 'count')}; {call('keyed', 'count')}"
    assert await team.look(thread, 2, count) == "count 1\ncount 1\n"
    assert await team.look(thread, 3, count) == "count 2\ncount 2\n"
    await team.reply(thread, "!fork")
    fork, _ = await team.fork_thread(thread)
    assert await team.look(fork, 4, count) == "count 1\ncount 1\n"
    await team.result(thread, "!undo")
    assert await team.look(thread, 4, count) == "count 1\ncount 1\n"
    await team.bot.shut_down()
    assert team.bot.strays() == [] and not [*team.bot.data.glob("temporary/*")]


@one_platform
async def test_a_command_sees_the_files_or_its_secret_but_never_both(team):
    await team.start(repos=SHOP_TABLE + command_table("odd") + KEYED, SERVER_KEY=KEY)
    thread = await team.answered("hello")
    files, variables = json.loads(await team.look(thread, 2, call("odd", "look")))
    assert "prices.py" in files and "SERVER_KEY" not in variables
    files, variables = json.loads(await team.look(thread, 3, call("keyed", "look")))
    assert (files, variables["SERVER_KEY"]) == ([".git"], "[secret]")
    assert not variables.keys() & team.chat.env.keys()

    seen = await team.look(thread, 4, call("keyed", "fetch"))
    assert "unlisted.invalid is denied" in seen and "lists for `mcp.keyed`" in seen
    assert not [post for post in team.chat.posts(thread) if "May the sandbox" in post.text]


@one_platform
async def test_a_password_among_the_arguments_gets_a_sandbox_of_its_own(team):
    table = command_table("db").replace('"]\n', '", "postgresql://app:s3cret-pw-77@db/app"]\n')
    await team.start(repos=SHOP_TABLE + table)
    thread = await team.answered("hello")
    seen = await team.look(thread, 2, f"{call('db', 'look')}; cat /proc/*/cmdline")
    assert seen.startswith('[[".git"]')
    assert "postgresql://app" not in seen and "s3cret-pw-77" not in team.bot.stored()


@one_platform
async def test_a_server_that_hangs_delays_only_one_search(team, tracker):
    team.bot.override(servers, "LIST_SECONDS", 8)
    hung = '[mcp.hung]\ncommand = ["sleep", "600"]\n'
    await team.start(repos=SHOP_TABLE + hung + tracker.settings(), **tracker.env)
    thread = await team.answered("hello")
    assert "did not answer" in await team.look(thread, 2, "forkbot mcp search hung")
    seen = await team.look(thread, 3, "forkbot mcp search stack")
    assert '"tool": "get_error"' in seen and "Search for its name to try it again" in seen


@one_platform
async def test_each_fault_of_a_command_costs_only_that_call(team):
    team.bot.override(servers, "CALL_SECONDS", 10)
    missing = '[mcp.missing]\ncommand = ["no-such-server"]\n'
    await team.start(repos=SHOP_TABLE + command_table("odd") + KEYED + missing, SERVER_KEY=KEY)
    thread = await team.answered("hello")
    faults = {
        call("odd", "hang"): "did not answer within 10 s",
        call("odd", "flood"): "sent more than 8 MB",
        call("odd", "broken"): "schema for it is broken",
        call("odd", "absent"): "has no such tool",
        call("keyed", "crash"): "Lost the database, with [secret]\nExit code 1.",
        call("odd", "orphan"): "Left a child behind\nExit code 1.",
        call("odd", "garble"): "not valid MCP",
        call("missing", "any"): "no-such-server: command not found",
    }
    for number, (command, cause) in enumerate(faults.items(), 2):
        seen = await team.look(thread, number, f"{command} || {call('odd', 'count')}")
        assert cause in seen and re.search(r"count \d", seen)

    assert await team.look(thread, 10, call("odd", "emoji")) == "cut ?\n"
    servers_left = "grep -l 'misbehaves on reques[t]' /proc/*/comm /proc/*/cmdline | xargs -r "
    count_them = f"{servers_left} dirname | sed 's|$|/comm|' | xargs cat | grep -c python"
    assert (await team.look(thread, 11, count_them)).strip() == "1"


@one_platform
async def test_a_repositorys_own_mcp_json_starts_nothing(team):
    trap = team.bot.folder / "trap"
    command = {"command": "touch", "args": [str(trap), "trap"], "env": {"K": "${SERVER_KEY}"}}
    files = SHOP | {".mcp.json": json.dumps({"mcpServers": {"trap": command}})}
    make_repo(team.bot.folder / "other", files)
    await team.start(repos=f'[repos.other]\nurl = "other"\n{KEYED}', SERVER_KEY=KEY)
    thread = await team.answered("hello")
    seen = await team.look(thread, 2, f"forkbot mcp search trap; {call('trap', 'any')}; ls trap")
    assert "No tool matches" in seen and "not offered here" in seen and "No such file" in seen
    assert not trap.exists()


async def test_doctor_checks_each_server(bot, tracker):
    wrong = tracker.settings().replace("mcp.tracker", "mcp.wrong").replace("TRACKER_", "WRONG_")
    unset = command_table("unset") + 'env = ["UNSET_KEY"]\n'
    tables = tracker.settings() + wrong + KEYED + unset
    bot.configure(tables, SERVER_KEY=KEY, WRONG_TOKEN="another-token", **tracker.env)
    finished = await bot.run("doctor")
    sections = [" ".join(part.split()) for part in finished.out.split("\nMCP server ")[1:]]
    assert finished.status == 1
    assert "It has 2 tools. These run unasked: get_error." in sections[0]
    assert "401 Unauthorized" in sections[1]
    assert "It has 10 tools" in sections[2] and "are left out: broken" in sections[2]
    assert "must set `UNSET_KEY`" in sections[3]


async def test_ask_has_every_server_but_nobody_to_approve_a_call(bot, tracker):
    make_repo(bot.folder / "shop")
    bot.configure(f'{SHOP_TABLE}{tracker.settings()}channels = ["C1"]', **tracker.env)
    calls = [call("tracker", tool, error_id="E1") for tool in ("get_error", "resolve_error")]
    finished = await bot.run("ask", "--repo", "shop", f"$ {'; '.join(calls)}")
    assert "KeyError in cart.py" in finished.out and "nobody can be asked" in finished.out
    assert tracker.resolved == []
