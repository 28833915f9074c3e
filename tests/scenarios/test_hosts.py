"""The question about hosts. No test here lets a connection to an allowed host be tried."""

import pytest

from bot.chat import host_questions
from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Say

_GET = """
import sys, urllib.request
for host in sys.argv[1:]:
    try: urllib.request.urlopen('http://' + host)
    except OSError as error: print(error)
"""
FETCH = f'python3 -c "{_GET}" {{}}'
COMPANY_DNS = """
import socket
real = socket.getaddrinfo
def getaddrinfo(name, *rest, **options):
    return real("127.0.0.2" if name == "packages.example.com" else name, *rest, **options)
socket.getaddrinfo = getaddrinfo
"""


async def asked(team, hosts):
    team.model.script(bash(FETCH.format(hosts)), Say("I need approval."))
    thread = await team.answered("install it")
    return thread, await team.post(thread, "May the sandbox reach")


async def test_hosts_that_come_together_share_a_question_and_allow_lets_the_agent_go_on(team):
    chat = team.chat
    team.bot.override(host_questions, "_TOGETHER", 10)
    await team.start(platform=f'maintainers = ["{chat.bob}"]')
    thread, question = await asked(team, "a.invalid b.invalid a.invalid")
    assert "pending" in team.model.requests[-1].results[0]
    assert "`a.invalid`, `b.invalid`?" in question.text and chat.pings == [chat.alice]
    assert question.buttons == ["Allow for this session", "Always for this repository", "Deny"]

    await chat.click(chat.alice, question, "Allow for this session")
    await team.ephemeral_reply(chat.alice, "Only a maintainer")
    await chat.click(chat.bob, question, "Allow for this session")
    await team.answer(thread, 2)
    assert "I allowed `a.invalid`, `b.invalid`" in team.model.requests[-1].prompts[-1]
    await team.until(lambda: "allowed" in question.text and question.buttons == ["Revoke"])


@one_platform
async def test_a_denied_host_is_not_asked_about_again(team):
    await team.start()
    thread, question = await asked(team, "a.invalid")
    await team.chat.click(team.chat.alice, question, "Deny")
    await team.until(lambda: question.buttons == ["Allow for this session"])
    seen = await team.look(thread, 2, FETCH.format("a.invalid"))
    assert "403" in seen and "pending" not in seen
    assert "denied `a.invalid`" in team.model.requests[-1].prompts[-1]


@pytest.mark.slow
async def test_a_racer_waits_for_its_host_and_goes_on_while_the_parent_is_left_alone(team):
    await team.start()
    thread = await team.answered("hello")
    team.model.script(bash(f"touch one; {FETCH.format('a.invalid')}"), Say("I need approval."))
    team.model.script(bash("touch two"), Say("Installed."))
    await team.reply(thread, "!race test/test-model fake/offline -- install it")
    board = await team.post(thread, "waiting to hear about a host")
    question = await team.post(thread, "May the sandbox reach")
    await team.chat.click(team.chat.alice, question, "Allow for this session")
    await team.until(lambda: "Stop" not in board.buttons)
    assert "Installed." in board.text and "2 files" in board.text
    assert len(team.model.requests) == 5
    await team.chat.click(team.chat.alice, board, "Adopt 1")
    await team.answer(thread, 2)
    assert await team.look(thread, 3, "ls one two") == "one\ntwo\n"


@pytest.mark.slow
@one_platform
async def test_a_host_that_racers_are_refused_gets_one_post_with_the_whole_setting(team):
    await team.start()
    thread = await team.answered("hello")
    command = "curl -s -o /dev/null http://wiki.internal"
    team.model.script(bash(command), Say("It is refused."))
    await team.reply(thread, f"!race test/test-model fake/offline -- $ {command}")
    board = await team.post(thread, "It is refused.")
    await team.until(lambda: "Stop" not in board.buttons)
    told = await team.post(thread, "and restart forkbot")
    assert '`allow_hosts = ["wiki.internal"]`' in told.text
    assert [post for post in team.chat.posts(thread) if "was refused" in post.text] == [told]


async def test_a_private_host_is_never_called_allowed_and_the_thread_gets_the_setting(team):
    names = team.bot.folder / "names"
    names.mkdir()
    (names / "sitecustomize.py").write_text(COMPANY_DNS)
    team.bot.env["PYTHONPATH"] = str(names)
    await team.start(repos=f'{SHOP_TABLE}allow_hosts = ["gone.invalid"]')
    thread, question = await asked(team, "packages.example.com wiki.internal:8080 gone.invalid")
    answer = await team.answer(thread, 1)
    assert '`allow_hosts = ["gone.invalid", "wiki.internal:8080"]` under' in answer.text
    assert "`gone.invalid` is allowed, but the sandbox cannot reach it" in answer.text

    await team.chat.click(team.chat.alice, question, "Allow for this session")
    await team.until(lambda: "cannot allow `packages.example.com`" in question.text)
    setting = '`allow_hosts = ["gone.invalid", "packages.example.com"]` under `[repos.shop]`'
    assert setting in question.text and "allowed" not in question.text
    assert "`forkbot init --mirrors` writes" in question.text
    assert "403" in await team.look(thread, 2, FETCH.format("packages.example.com"))
    assert setting in (await team.answer(thread, 2)).text
    assert "I allowed" not in "".join(team.model.requests[-1].prompts)


@one_platform
async def test_the_thread_hears_of_hosts_beyond_its_last_question(team):
    await team.start()
    thread, _ = await asked(team, " ".join(f"h{number}.invalid" for number in range(26)))
    await team.post(thread, "and any further ones are refused")
