"""`ask`, `sessions` and `reindex`, and what `make run` starts."""

import asyncio
import json
import re
import signal
import sys

import pytest

from tests.scenarios.installed import PATIENCE, git, make_repo
from tests.scenarios.team import SHOP_TABLE, bash
from tests.standins.discord import DiscordStandin
from tests.standins.model import Call, Fail, Say


@pytest.fixture
def shop(bot, model):
    bot.configure(
        f'model = "test/test-model"\n{model.settings("anthropic")}{SHOP_TABLE}', **model.env
    )
    return make_repo(bot.folder / "shop")


def listing(model):
    model.script(Say("Looking.", Call("bash", command="ls *.md")), Say("One \x1b[2Jfile\u2028☕."))


async def test_text_output_is_the_answer_alone(bot, model, shop):
    listing(model)
    result = await bot.run("ask", "list it")
    assert (result.status, result.out) == (0, "One file\u2028☕.\n")


async def test_transcript_output_shows_each_step(bot, model, shop):
    listing(model)
    result = await bot.run("ask", "--output", "transcript", "list it")
    assert result.out == "Looking.\n→ bash ls *.md\n  │ AGENTS.md\nOne file\u2028☕.\n"


async def test_json_output_is_one_event_a_line_and_nothing_else(bot, model, shop):
    listing(model)
    result = await bot.run("ask", "--output", "json", "list it")
    events = [json.loads(line) for line in result.out.splitlines()]
    kinds = [event["type"] for event in events]
    assert kinds[0] == "agent_start" and kinds.count("agent_start") == kinds.count("agent_end") == 1
    assert events[-1] == {"type": "agent_end", "outcome": "finished"}
    assert events[kinds.index("tool_execution_start")]["tool_call"]["name"] == "bash"
    assert "".join(event.get("delta", "") for event in events).endswith("file\u2028☕.")
    assert (result.status, result.err) == (0, "")


@pytest.mark.parametrize("output", ["text", "json", "transcript"])
@pytest.mark.parametrize("reply", [Fail(400), Say("Cut", stop="length"), Say("", stop="refusal")])
async def test_a_run_that_fails_is_cut_off_or_is_refused_exits_with_1(
    bot, model, shop, output, reply
):
    model.script(reply)
    result = await bot.run("ask", "--output", output, "hello")
    assert result.status == 1
    assert '"type":"error"' in result.out if output == "json" else result.err.strip()


@pytest.mark.parametrize(
    ("text", "cause"), [("", "empty"), ('<tool_call>{"name": "bash"}</tool_call>', "as text")]
)
async def test_a_second_reply_that_is_no_answer_exits_with_1(bot, model, shop, text, cause):
    model.respond = lambda request: Say(text)
    result = await bot.run("ask", "hello")
    assert (result.status, len(model.requests)) == (1, 2)
    assert cause in result.err


@pytest.mark.slow
async def test_a_session_goes_on_by_the_start_of_its_id_and_can_be_found(bot, model, shop):
    model.script(bash("echo kept > note"), Say("Noted."), bash("cat note"))
    first = await bot.run("ask", "note the teapots")
    [session] = re.findall(r"--session (\w+)", first.err)
    assert (await bot.run("ask", "--session", session[:5], "read it")).status == 0
    assert "teapots" in model.requests[-1].text and "kept" in model.requests[-1].results[-1]

    await bot.run("ask", "something else")
    assert len((await bot.run("sessions")).out.splitlines()) == 3
    _, found = (await bot.run("sessions", "--search", "teapots")).out.splitlines()
    assert found.startswith(session) and found.endswith("note the teapots")


@pytest.mark.slow
async def test_an_interrupt_stops_the_run_and_leaves_the_session_usable(bot, model, shop):
    model.script(bash("sleep 100"))
    process = await bot.spawn("ask", "--output", "transcript", "wait")
    await asyncio.wait_for(process.stdout.readuntil(b"sleep 100"), PATIENCE)
    [log] = bot.data.glob("sessions/*")
    busy = await bot.run("ask", "--session", log.stem, "me too")
    assert busy.status == 1 and "Another forkbot process" in busy.err
    process.send_signal(signal.SIGINT)
    _, err = await asyncio.wait_for(process.communicate(), PATIENCE)
    assert process.returncode == 1 and err.startswith(b"Stopped.")
    assert (await bot.run("ask", "--session", log.stem, "go on")).status == 0
    assert model.refused == []


async def test_with_no_settings_ask_works_on_the_repository_that_it_is_in(bot):
    repo = make_repo(bot.folder / "a shop")
    (repo / "sub").mkdir()
    result = await bot.run("ask", "$ cat AGENTS.md; touch new", cwd=repo / "sub")
    assert "Prices are in cents." in result.out and "not a real model" in result.out
    assert git(repo, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["ask", "  "], "The prompt is empty"),
        (["ask", "--model", "gpt", "hi"], "PROVIDER/MODEL"),
        (["ask", "--model", "openai/any", "hi"], "OPENAI_API_KEY"),
        (["ask", "--repo", "shpo", "hi"], "one of shop"),
        (["ask", "--session", "zzz", "hi"], "forkbot sessions"),
        (["--config", "absent.toml", "sessions"], "no settings file"),
        (["serve"], "SLACK_BOT_TOKEN"),
    ],
)
async def test_bad_input_gets_one_line_with_the_remedy(bot, model, shop, arguments, remedy):
    result = await bot.run(*arguments)
    [line] = result.err.splitlines()
    assert (result.status, result.out) == (1, "") and remedy in line
    assert bot.stored() == ""


async def test_discord_without_a_list_of_who_may_use_it_does_not_start(bot):
    async with DiscordStandin() as discord:
        bot.configure(SHOP_TABLE + re.sub("allow_roles.*", "", discord.settings()), **discord.env)
        result = await bot.run("serve")
    assert discord.calls == []
    assert result.status == 1 and "allow_roles" in result.err


async def test_without_chat_tokens_make_run_shows_a_clone_a_tool_an_answer_and_a_fork(bot):
    result = await bot.run("-m", "adapters.cli.tour", program=[sys.executable])
    first, second, fork = (re.findall("│ (.*)", part) for part in result.out.split("── ")[1:])
    assert (first, second, fork) == (
        ["coffee", "tea"],
        ["coffee", "tea", "cake"],
        ["coffee", "tea"],
    )
    assert result.status == 0 and "forkbot init" in result.out


@pytest.mark.parametrize("codex_home", ["~nobodyhere/codex", "/" + "n" * 300], ids=["typo", "long"])
async def test_a_codex_folder_that_cannot_be_looked_at_stops_nothing(bot, codex_home):
    bot.env["CODEX_HOME"] = codex_home
    result = await bot.run("ask", "$ expr 6 '*' 7", cwd=make_repo(bot.folder / "elsewhere"))
    assert result.status == 0 and "42" in result.out
