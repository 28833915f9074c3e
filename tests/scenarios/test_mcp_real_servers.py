"""Their makers' MCP servers, through the installed command. `.ci/run` installs them."""

import json
import os
import re
import shutil

import pytest

from bot.mcp import servers
from tests.scenarios.team import SHOP_TABLE, one_platform
from tests.scenarios.test_mcp import call
from tests.standins.model import Call, Say

TOOLCHAINS = [folder for folder in os.environ.get("FORKBOT_TOOLCHAINS", "").split(":") if folder]

pytestmark = [pytest.mark.slow, one_platform]


async def thread_with(team, name, command, extra="", **secrets):
    """Start the bot with one server, and return a thread and the names of the server's tools."""
    if not shutil.which(command[0], path=":".join(f"{folder}/bin" for folder in TOOLCHAINS)):
        pytest.skip(f"{command[0]} is in no folder of FORKBOT_TOOLCHAINS")
    sandbox = f"[sandbox]\ntoolchains = {json.dumps(TOOLCHAINS)}\n"
    table = f"[mcp.{name}]\ncommand = {json.dumps(command)}\n{extra}"
    team.bot.override(servers, "FIRST_REQUEST_SECONDS", 60)
    await team.start(repos=SHOP_TABLE + sandbox + table, **secrets)
    thread = await team.answered("hello")
    [tools] = re.findall(rf"- {name}: (.*)\.", team.model.requests[0].prompts[0])
    return thread, tools.split(", ")


async def test_everything_in_a_sandbox_of_its_own(team):
    command, key = ["mcp-server-everything"], "everything-key-51c7"
    thread, tools = await thread_with(team, "all", command, 'env = ["KEY"]', KEY=key)
    assert {"echo", "get-env", "get-tiny-image"} <= set(tools)
    assert "42" in await team.look(thread, 2, call("all", "get-sum", a=40, b=2))
    assert json.loads(await team.look(thread, 3, call("all", "get-env")))["KEY"] == "[secret]"
    assert "demo://" in await team.look(thread, 4, call("all", "get-resource-links", count=2))
    [picture] = re.findall(
        r"Saved (\S+)", await team.look(thread, 5, call("all", "get-tiny-image"))
    )
    assert "PNG" in await team.look(thread, 6, f"head -c 4 {picture} | tail -c 3")


async def test_git_reads_the_clone_and_commits_once_that_is_approved(team):
    command = ["mcp-server-git", "--repository", "/workspace"]
    thread, tools = await thread_with(team, "git", command)
    assert "git_commit" in tools
    status = call("git", "git_status", repo_path="/workspace")
    assert "new file:   note" in await team.look(thread, 2, f"touch note; git add .; {status}")
    commit = call("git", "git_commit", repo_path="/workspace", message="Add a note")
    assert "pending" in await team.look(thread, 3, commit)
    question = await team.post_with_button(thread, "Run once")
    await team.chat.click(team.chat.alice, question, "Run once")
    await team.answer(thread, 4)
    assert await team.look(thread, 5, "git log --format=%s") == "Add a note\nStart\n"


async def test_time(team):
    thread, tools = await thread_with(team, "time", ["mcp-server-time"])
    assert tools == ["get_current_time", "convert_time"]
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    seen = await team.look(thread, 2, call("time", "convert_time", time="09:00", **zones))
    assert "T18:00:00+09:00" in json.loads(seen)["target"]["datetime"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
async def test_playwright_drives_a_page_of_the_threads_own_server(team):
    options = "--headless --isolated --executable-path /usr/bin/chromium --output-dir /tmp/browser"
    command = ["playwright-mcp", *options.split()]
    thread, _ = await thread_with(team, "browser", command, 'allow = ["*"]')
    page = "echo '<title>Till</title><button>Pay</button>' > ~/index.html"
    serve = "python3 -m http.server -d ~ 8000 >/dev/null 2>&1 &"
    wait = "until curl -so /dev/null localhost:8000; do sleep 0.1; done"
    visit = call("browser", "browser_navigate", url="http://localhost:8000/")
    assert "Page Title: Till" in await team.look(thread, 2, f"{page}; {serve} {wait}; {visit}")
    assert 'button "Pay"' in await team.look(thread, 3, call("browser", "browser_snapshot"))

    seen = await team.look(thread, 4, call("browser", "browser_take_screenshot"))
    team.model.script(Say(Call("read", path=re.findall(r"Saved (\S+)", seen)[0])))
    await team.reply(thread, "look at it")
    await team.answer(thread, 5)
    assert "1280" in team.model.requests[-1].results[-1]
    assert await team.look(thread, 6, "git status --short; echo clean") == "clean\n"
    assert not [post for post in team.chat.posts(thread) if "May the sandbox" in post.text]
