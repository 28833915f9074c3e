"""Ask, watch the agent work on a real clone, and go on."""

import asyncio
import re

from tests.scenarios.installed import SHOP, git, make_repo
from tests.scenarios.team import SHOP_TABLE, bash
from tests.standins.mcp import Tracker, command_table
from tests.standins.model import Call, Say


async def test_a_failing_test_is_fixed_in_that_threads_clone_alone(team):
    await team.start()
    team.model.script(bash("ls"), Say("A shop."))
    bystander = await team.answered("what is this?")

    rest = asyncio.Event()
    fix = {"oldText": "prices[1:]", "newText": "prices"}
    team.model.script(
        Say("Let me look.", Call("read", path="prices.py")),
        Say(Call("edit", path="prices.py", edits=[fix])),
        bash("python3 -m unittest"),
        Say("The sum skipped the first price. ", rest, "The test passes now."),
    )
    thread = await team.ask("fix the failing test")
    streaming = await team.post(thread, "The sum skipped")
    assert "passes now" not in streaming.text
    assert "✓ bash" in streaming.text
    assert streaming.buttons == ["Stop"]
    rest.set()

    answer = await team.answer(thread, 1)
    assert team.chat.posts(thread) == [streaming] == [answer]
    assert answer.text.startswith("The sum skipped the first price. The test passes now.")
    assert "3 steps" in answer.text
    await team.until(lambda: answer.buttons == ["Fork", "Diff", "Undo", "Pull request"])

    request = team.model.requests[-1]
    assert "sum(prices[1:])" in request.results[0]
    assert "Ran 1 test" in request.results[2] and "OK" in request.results[2]
    assert "Prices are in cents." in request.system
    assert re.fullmatch(r"\[.* UTC, alice\]\nfix the failing test", request.prompts[0], re.I)
    assert "OK" in await team.look(thread, 2, "python3 -m unittest")
    assert "FAILED" in await team.look(bystander, 2, "python3 -m unittest")
    assert (team.repo / "prices.py").read_text() == SHOP["prices.py"]
    assert team.chat.refused == team.model.refused == team.chat.pings == []


async def test_a_suite_with_a_server_on_localhost_runs_and_the_work_can_be_committed(team):
    suite = """
import http.server, threading, unittest, urllib.request

class Site(unittest.TestCase):
    def test_serves_the_menu(self):
        site = http.server.HTTPServer(("localhost", 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=site.serve_forever, daemon=True).start()
        with urllib.request.urlopen(f"http://localhost:{site.server_port}/menu") as page:
            self.assertEqual(page.read(), b"tea")
"""
    site = make_repo(team.bot.folder / "site", {"test_site.py": suite, "menu": "coffee"})
    await team.start(repos='[repos.site]\nurl = "site"')
    team.model.script(
        bash("printf tea > menu && python3 -m unittest && git commit -am Tea && git log --oneline")
    )
    await team.answered("serve tea")
    [result] = team.model.requests[-1].results
    assert re.search(r"Ran 1 test.*OK.* Tea\n\w+ Start", result, re.DOTALL)
    assert git(site, "log", "--format=%s") == "Start"


async def test_a_long_code_block_arrives_whole_once_and_in_order(team):
    lines = [
        f"row_{number:03} = table[{number}] if a < b and c & d else None" for number in range(300)
    ]
    midway = asyncio.Event()
    head, tail = "\n".join(lines[:150]), "\n".join(lines[150:])
    team.model.script(Say(f"Here:\n```python\n{head}\n", midway, f"{tail}\n```\nThat is all."))
    await team.start()
    thread = await team.ask("print the table")
    await team.post(thread, "row_149")
    midway.set()
    last = await team.answer(thread, 1)

    posts = [post for post in team.chat.posts(thread) if "is ready" not in post.text]
    shown = "\n".join(post.text for post in posts).replace("&lt;", "<").replace("&amp;", "&")
    assert re.findall(r"row_\d+.*None", shown) == lines
    assert all(post.text.count("```") == 2 for post in posts if "row_" in post.text)
    assert last is posts[-1] and "That is all." in last.text
    assert [post for post in posts if post.buttons] == [last]
    assert team.chat.refused == []


async def test_text_from_a_person_a_model_or_a_tool_pings_nobody(team, barrier):
    loud = f"@everyone @here <!channel> <!here> {team.chat.mention(team.chat.bob)} https://example.com/x"
    team.model.script(
        Say(loud, Call("bash", command=f"echo '{loud}'; {barrier.command}")),
        Say(f"{loud}\n```\n{loud}\n```\n`{loud}`"),
    )
    await team.start(repos=f'{SHOP_TABLE}allow_hosts = ["{barrier.host}"]')
    await team.chat.slash(team.chat.alice, "tell @everyone and <!channel>")
    thread = await team.new_thread()
    await team.post(thread, "```")
    barrier.lifted.set()
    answer = await team.answer(thread, 1)
    assert "everyone" in answer.text and "!channel" in answer.text
    to_follow = [team.chat.alice] if team.chat.name == "slack" else []
    assert (team.chat.pings, team.chat.refused) == (to_follow, [])


async def test_a_tool_call_cannot_read_the_bots_secrets_or_another_threads_files(team, tracker):
    team.bot.env["FROM_THE_SHELL"] = "canary-in-environment"
    servers = f'{tracker.settings()}{command_table("keyed")}env = ["SERVER_KEY"]'
    secrets = tracker.env | {"FROM_THE_FILE": "canary-in-dotenv", "SERVER_KEY": "canary-in-server"}
    secrets |= {name: f"canary-in-{name}" for name in ("GITHUB_TOKEN", "GITEA_TOKEN")}
    team.bot.env |= {name: f"canary-in-{name}" for name in ("GITHUB_APP_KEY", "GITLAB_TOKEN")}
    await team.start(repos=SHOP_TABLE + servers, **secrets)
    team.model.script(bash("echo canary-in-$((6*7)) | tee note ~/note /tmp/note"))
    await team.answered("leave a note")
    assert team.model.requests[-1].results == ["canary-in-42\n"]

    # With pods the notes are on another machine, where only the sweep below could find them.
    notes = [*team.bot.data.glob("workspaces/*/*/*/note")]
    assert len(notes) == (0 if team.bot.cluster else 2)
    paths = [team.bot.folder / ".env", *notes]
    calls = """forkbot mcp call tracker get_error '{"error_id": "E1"}'"""
    calls += "; forkbot mcp call keyed count"  # this server has its key, and goes on running
    sweep = "grep -rsh canary-in /workspace /home /tmp /mirror /etc /var /run"
    team.model.script(
        Say(*(Call("read", path=str(path)) for path in paths)),
        bash(
            f"{calls}; env; cat /proc/*/environ {' '.join(map(str, paths))}; {sweep}; echo looked"
        ),
        bash(f"ln -s {paths[-1]} link; cat link ../*/workspace/note; echo looked"),
    )
    await team.answered("look around")
    results = team.model.requests[-1].results
    swept, linked = results[len(paths) :]
    assert "looked" in swept and "looked" in linked
    assert "HOME=" in swept and "KeyError" in swept and "count 1" in swept
    tokens = (*team.chat.env.values(), *team.model.env.values(), Tracker.token)
    for unseen in ("canary-in-", "[secret]", *tokens):
        assert unseen not in "".join(results)


async def test_a_pasted_token_reaches_neither_the_model_nor_the_log(team):
    token = next(iter(team.chat.env.values()))
    await team.start()
    await team.answered(f"is {token} valid?")
    assert "is [secret] valid?" in team.model.requests[0].text
    assert token not in team.bot.stored()


async def test_a_thread_goes_on_after_a_restart_even_without_its_index(team):
    await team.start()
    team.model.script(bash("echo kept > note"), Say("Noted."))
    first = await team.chat.say(team.chat.alice, "take a note", mention=True)
    answer = await team.answer(first.id, 1)
    await team.bot.shut_down()
    (team.bot.data / "index.db").unlink()
    await team.resume()

    await team.chat.redeliver(first)
    team.model.script(bash("cat note"))
    await team.reply(first.id, "read it back")
    await team.answer(first.id, 2)
    request = team.model.requests[-1]
    assert [prompt.split("\n")[-1] for prompt in request.prompts] == ["take a note", "read it back"]
    assert "Noted." in request.answers and "kept" in request.results[-1]
    assert len(team.chat.posts(first.id)) == 2
    assert answer.id in team.bot.stored()

    await team.chat.click(team.chat.alice, answer, "Fork")
    await team.fork_thread()


async def test_threads_run_side_by_side(team):
    await team.start()
    team.model.when("slow", Say("Thinking ", asyncio.Event()))
    slow = await team.ask("slow one")
    await team.answered("quick one")
    assert team.chat.posts(slow)[0].buttons == ["Stop"]


async def test_the_slash_command_opens_a_thread_under_the_bots_own_post(team):
    await team.start()
    await team.chat.slash(team.chat.alice, "what is a < b && c?")
    thread = await team.new_thread()
    await team.answer(thread, 1)
    assert any("what is a" in post.text for post in team.chat.all_posts)
    assert team.model.requests[0].prompts[0].endswith("\nwhat is a < b && c?")
    await team.reply(thread, "and then?")
    await team.answer(thread, 2)


async def test_a_first_prompt_picks_its_repository_branch_and_model(team):
    blog = make_repo(team.bot.folder / "blog", SHOP | {"post": "old"})
    git(blog, "switch", "-qc", "draft")
    (blog / "post").write_text("from the draft")
    git(blog, "commit", "-qam", "Draft")
    git(blog, "switch", "-q", "main")
    await team.start(repos='[repos.shop]\nurl = "shop"\n[repos.blog]\nurl = "blog"')
    thread = await team.ask("Repo:blog branch:draft model:fake/offline $ cat post")
    answer = await team.answer(thread, 1)
    assert "from the draft" in answer.text and "not a real model" in answer.text
    assert team.model.requests == []


async def test_with_a_choice_of_repositories_the_bot_asks_and_keeps_the_prompt(team):
    make_repo(team.bot.folder / "blog")
    await team.start(repos='[repos.shop]\nurl = "shop"\n[repos.blog]\nurl = "blog"')
    thread = await team.ask("fix the typo")
    question = await team.post(thread, "Which repository?")
    assert question.buttons == ["shop", "blog"] and team.model.requests == []
    await team.chat.click(team.chat.alice, question, "blog")
    await team.answer(thread, 1)
    [request] = team.model.requests
    assert "repository blog" in request.system and "fix the typo" in request.text
    await team.until(lambda: not question.buttons)
