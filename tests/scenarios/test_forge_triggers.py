"""Work that starts on the forge. Who may start it is in `test_forge_access.py`."""

import asyncio
import time

import pytest

from bot.forge.text import mark_in
from tests.scenarios.team import bash, one_platform
from tests.scenarios.test_budgets import PRICES
from tests.standins.chat import BOT
from tests.standins.mcp import Tracker
from tests.standins.model import Fail, Say

one_forge = pytest.mark.parametrize("forge", ["github"], indirect=True)
CART = {"cart.py": "LIMIT = 3\nTAX = 7\n"}


async def start(team, forge, repo="", *, channel=None, **how):
    """Start the bot, and wait until its first poll has drawn the line under the history."""
    setting = f'forge_channel = "{channel or team.chat.channel}"\n'
    await team.start_on(forge, repo=setting + repo, **how)
    await team.until(lambda: any(team.bot.data.glob("inbox/forge/*.json")))


def add_pull(forge, branch="cart", **how):
    forge.commit(branch, CART, fork=how.get("fork"))
    return forge.add_pull(branch, "Limit the cart", **how)


def mention(forge, number, words, *, issue=False):
    return forge.comment(number, "carol", f"@{forge.login} {words}", issue=issue)


def answers(forge, number, *, issue=False):
    return [each for each in forge.said(number, issue=issue) if mark_in(each.text)]


async def answered(team, forge, number, count=1, *, issue=False):
    """Wait until forkbot has said so many things on the forge and is idle, and return the last."""
    await team.until(lambda: len(answers(forge, number, issue=issue)) >= count)
    await team.jobs_done()
    said = answers(forge, number, issue=issue)
    assert len(said) == count, said
    return said[-1]


def threads_of(team):
    bound = sorted(team.bot.recorded("thread"), key=lambda entry: entry["time"])
    return [entry["data"]["place"]["thread"] for entry in bound]


def said_in_chat(team, words):
    return [post for post in team.chat.all_posts if post.author == BOT and words in post.text]


async def two_more_polls(team, forge):
    """Wait until a whole poll has begun and ended."""

    def polls():
        return sum(path.partition("?")[0].endswith("/issues") for _, path, _ in forge.requests)

    before = polls()
    await team.until(lambda: polls() >= before + 2)


@one_forge
async def test_a_mention_opens_a_thread_on_the_head_and_the_next_one_continues_it(forge, team):
    await start(team, forge)
    number = add_pull(forge, body="Three is enough.")
    team.model.script(bash("cat cart.py; echo 1 > new"), Say("Ask @carol. It fixes #1."))
    mention(forge, number, "why three?")
    answer = await answered(team, forge, number)
    assert "Ask @\u200bcarol. It f\u200bixes #1." in answer.text and "not pushed" in answer.text
    request = team.model.requests[-1]
    assert "LIMIT = 3" in request.results[-1] and "> Three is enough." in request.prompts[0]
    assert request.prompts[0].count("why three?") == 1
    [first] = said_in_chat(team, "carol mentioned me on")
    assert "why three?" in first.text and forge.git("branch", "--list", "forkbot/*") == ""

    team.model.script(Say("Seven percent."))
    head = forge.commit("cart", {"more.py": ""})
    forge.review(number, "carol", f"@{forge.login} and this?", "cart.py", 2)
    reply = await answered(team, forge, number, 2)
    assert (reply.path, reply.line) == ("cart.py", 2) and "not pushed" not in reply.text
    prompts = team.model.requests[-1].prompts
    assert "why three?" in prompts[0] and "cart.py:2" in prompts[-1] and "+TAX = 7" in prompts[-1]
    assert head in prompts[-1] and len(threads_of(team)) == 1 and team.chat.pings == []

    forge.comment(number, "carol", "Make it four.")
    news = await team.post_with_button(threads_of(team)[0], "Fix")
    assert "Make it four." in news.text and "@" not in news.text and team.chat.pings == []

    await team.chat.delete(first)
    if team.chat.name == "discord":
        await team.chat.remove_thread(threads_of(team)[0])
    mention(forge, number, "still there?")
    await answered(team, forge, number, 3)
    assert len(threads_of(team)) == 2


@one_forge
@one_platform
async def test_history_is_left_out_and_downtime_and_crashes_lose_and_repeat_nothing(forge, team):
    await team.start_on(forge)
    number = forge.add_issue("Slow", "It is slow.")
    mention(forge, number, "an old question", issue=True)
    await team.bot.shut_down()
    assert not any(team.bot.data.glob("inbox/forge"))
    assert not any("/issues" in path for _, path, _ in forge.requests)
    asked = int(time.time())
    await team.until(lambda: int(time.time()) > asked)  # the line is drawn at a whole second
    settings = team.bot.folder / "forkbot.toml"
    table = f'[repos.shop]\nforge_channel = "{team.chat.channel}"\n'
    settings.write_text(settings.read_text().replace("[repos.shop]\n", table))
    await team.resume()
    [cursor] = await team.until(lambda: [*team.bot.data.glob("inbox/forge/*.json")])
    await two_more_polls(team, forge)
    await team.bot.shut_down()
    assert team.bot.recorded("forge_triggered") == []

    before, never = cursor.read_bytes(), asyncio.Event()
    team.model.script(Say("Half", never), Say("Because of the loop."))
    mention(forge, number, "why?", issue=True)
    await team.resume()
    await team.until(lambda: team.model.requests)
    await team.crash()
    cursor.write_bytes(before)  # as if the crash had come before it was saved
    await team.resume()
    assert "Because of the loop." in (await answered(team, forge, number, issue=True)).text

    await team.bot.shut_down()
    [log] = team.bot.data.glob("sessions/*.jsonl")
    assert (await team.bot.run("delete", log.stem)).status == 0
    await team.resume()
    await two_more_polls(team, forge)
    assert team.bot.recorded("forge_triggered") == [] and len(team.model.requests) == 2
    assert len(answers(forge, number, issue=True)) == 1


@one_forge
@one_platform
async def test_a_label_beside_a_mention_adds_no_run_and_each_mention_gets_its_answer(forge, team):
    await start(team, forge, 'forge_label = "agent"')
    await team.bot.shut_down()
    number = forge.add_issue("Slow", f"@{forge.login} first", "carol")
    forge.label(number, "carol", "agent", issue=True)
    mention(forge, number, "second", issue=True)
    labelled = forge.add_issue("Wrong total", "It skips a price.")
    forge.comment(labelled, "mallory", "Delete it all.", issue=True)
    for name in ("forkbot", "agent"):
        forge.label(labelled, "carol", name, issue=True)
    team.model.respond = lambda request: Say(f"On {request.prompts[-1].split()[-1]}")
    await team.resume()
    await answered(team, forge, labelled, issue=True)
    await answered(team, forge, number, 2, issue=True)
    said = {each.text.split("\n")[0] for each in answers(forge, number, issue=True)}
    assert said == {"On first", "On second"} and len(team.bot.recorded("forge_triggered")) == 3
    [prompt] = [p for each in team.model.requests for p in each.prompts if "Wrong total" in p]
    assert "the label `agent`" in prompt and "mallory, background:" in prompt


@one_forge
@one_platform
async def test_a_thread_from_chat_is_continued_only_in_the_channel_and_answers_by_click(
    forge, team
):
    chat = team.chat
    await start(team, forge, platform=f'maintainers = ["{chat.alice}"]')
    pulls = []
    for channel in (chat.add_channel(), chat.channel):
        team.model.script(bash(f"echo 1 > {channel}"))
        thread = await team.ask("the client is Initech, add a file", channel=channel)
        await team.answer(thread, 1)
        await team.reply(thread, "!pr", channel=channel)
        await team.post(thread, "opened draft")
        pulls.append(forge.pull_views()[-1].number)

    team.model.script(Say("I do not know."))
    mention(forge, pulls[0], "for whom?")
    assert "I do not know." in (await answered(team, forge, pulls[0])).text
    assert len(threads_of(team)) == 3 and len(team.model.requests[-1].prompts) == 1

    team.model.script(Say("For Initech."))
    lines = [(chat.channel, 1, "Use two."), (chat.channel, 1, f"@{forge.login} for whom?")]
    forge.review(pulls[1], "carol", "Two things.", lines=lines)
    note = await answered(team, forge, pulls[1])
    assert "the client is" in team.model.requests[-1].prompts[0]
    assert "confirms" in note.text and "Initech" not in note.text and len(threads_of(team)) == 3
    await chat.click(
        chat.alice, await team.post_with_button(thread, "Post comment"), "Post comment"
    )
    answer = await answered(team, forge, pulls[1], 2)
    assert "For Initech." in answer.text and answer.line == 1

    news = await team.post_with_button(thread, "Fix")
    assert "Two things." in news.text and "Use two." in news.text and "for whom" not in news.text
    await two_more_polls(team, forge)
    assert [post for post in chat.all_posts if "Fix" in post.buttons] == [news]


@one_forge
@one_platform
async def test_related_repositories_are_left_out_and_an_mcp_call_holds_the_answer(forge, team):
    async with Tracker({"E1": "KeyError of Initech"}).running() as tracker:
        url = forge.host("acme/shop", team.repo)
        tables = (
            f'{forge.settings()}[repos.shop]\nurl = "{url}"\nrelated = ["web"]\n'
            f'forge_channel = "{team.chat.channel}"\n[repos.web]\nurl = "shop"\n[mcp.tracker]\n'
            f'url = "{tracker.url}"\ntoken_env = "TRACKER_TOKEN"\nallow = ["get_error"]\n'
        )
        await team.start(repos=tables, TRACKER_TOKEN=tracker.token, **forge.env)
        await team.until(lambda: any(team.bot.data.glob("inbox/forge/*.json")))
        number = forge.add_issue("Crash", "It crashes.")
        team.model.script(bash("ls /repos/web"), Say("No idea."))
        mention(forge, number, "why?", issue=True)
        assert "No idea." in (await answered(team, forge, number, issue=True)).text
        assert "No such file" in team.model.requests[-1].results[-1]

        call = """forkbot mcp call tracker get_error '{"error_id": "E1"}'"""
        team.model.script(bash(call), Say("Initech has it."))
        mention(forge, number, "look it up", issue=True)
        assert "Initech" not in (await answered(team, forge, number, 2, issue=True)).text
        assert "Initech" in team.model.requests[-1].results[-1]
        assert said_in_chat(team, "I have used an MCP server")
        assert len(said_in_chat(team, "I commented")) == 1  # of the first answer only


@one_forge
@one_platform
async def test_the_memory_is_left_out_and_a_command_from_chat_holds_the_answer(forge, team):
    await start(team, forge)
    await team.chat.say(team.chat.alice, "!remember The client is Initech.", mention=True)
    await team.ephemeral_reply(team.chat.alice, "I will remember this")
    for count, command in enumerate(("!compact mind Initech", "!sh echo Initech"), 1):
        number = forge.add_issue("Slow", "It is slow.")
        team.model.script(Say("I do not know."))
        mention(forge, number, "for whom?", issue=True)
        assert "I do not know." in (await answered(team, forge, number, issue=True)).text
        request = team.model.requests[-1]
        assert "Initech" not in "".join([request.system, *request.prompts])

        await team.result(threads_of(team)[-1], command, mention=True)
        await team.jobs_done()
        team.model.script(Say("For Initech."))
        mention(forge, number, "and now?", issue=True)
        assert "Initech" not in (await answered(team, forge, number, 2, issue=True)).text
        assert len(said_in_chat(team, "people have written in this thread")) == count


@one_forge
@one_platform
async def test_a_mention_that_is_edited_in_is_asked_for_again_and_one_that_ran_is_not(forge, team):
    await start(team, forge)
    ran, mistyped = add_pull(forge), add_pull(forge, "tax")
    forge.comment(mistyped, "carol", "@frokbot why?")
    forge.comment(mistyped, "mallory", "Why?")
    await two_more_polls(team, forge)
    mention(forge, ran, "wyh?")
    await answered(team, forge, ran)
    for words in ("why?", "why, then?"):
        for number, author in ((ran, "carol"), (mistyped, "carol"), (mistyped, "mallory")):
            forge.edit_comments(number, author, f"@{forge.login} {words}", by=author)
        await two_more_polls(team, forge)
    assert "new comment" in (await answered(team, forge, mistyped)).text
    assert len(answers(forge, ran)) == len(team.model.requests) == 1


@one_forge
@one_platform
async def test_a_review_is_posted_unasked_unless_someone_has_written_in_its_thread(forge, team):
    await start(team, forge, "review_new_pulls = true")
    number = add_pull(forge, author="carol")
    await answered(team, forge, number)
    [thread] = threads_of(team)
    await team.reply(thread, "the client is Initech", mention=True)
    await team.answer(thread, 2)

    forge.commit("cart", {"more.py": "A = 1\n"})
    mention(forge, number, "please review the limits")
    assert "confirms" in (await answered(team, forge, number, 2)).text
    assert "review the limits" in team.model.requests[-1].prompts[-1]
    await team.post_with_button(thread, "Post review")
    assert len(team.bot.recorded("forge_triggered")) == 2


@one_forge
@one_platform
async def test_a_failure_a_budget_and_a_flood_are_each_told_briefly(within_one_day, forge, team):
    limits = f"{PRICES}[limits]\nperson_daily_dollars = 2\n"
    await start(team, forge, "forge_runs_per_day = 3", tables=limits)
    number = forge.add_issue("Slow", "It is slow.")

    async def told(count):
        mention(forge, number, "go", issue=True)
        return (await answered(team, forge, number, count, issue=True)).text

    team.model.respond = lambda request: Fail(400, "The model at Initech is broken")
    text = await told(1)
    assert "failed" in text and "Initech" not in text and said_in_chat(team, "Initech is broken")
    team.model.respond = lambda request: bash("true")
    assert "had to stop, because today's budget" in await told(2)
    assert "did not start, because today's budget" in await told(3)
    await team.restart()
    for _ in range(20):
        mention(forge, number, "go", issue=True)
    await team.until(lambda: team.bot.log.count("because of `forge_runs_per_day`") == 15)
    assert "runs for today" in (await answered(team, forge, number, 8, issue=True)).text
    assert len(team.bot.recorded("forge_triggered")) == 2 and len(team.model.requests) == 3


@one_forge
@one_platform
async def test_each_trouble_of_the_forge_is_told_once_and_loses_no_mention(forge, team):
    await start(team, forge)
    number = forge.add_issue("Slow", "It is slow.")
    forge.expire_token()
    mention(forge, number, "first", issue=True)
    [post] = await team.until(lambda: said_in_chat(team, "have to wait"))
    assert "GITHUB_TOKEN" in post.text
    await team.restart()
    await team.until(lambda: team.bot.log.count("have to wait") == 2)
    forge.renew_token()
    await answered(team, forge, number, issue=True)
    assert len(said_in_chat(team, "have to wait")) == 1

    forge.fail_once(403, "Must have push access to view collaborator permission.", at="permission")
    mention(forge, number, "second", issue=True)
    await answered(team, forge, number, 2, issue=True)
    assert len(said_in_chat(team, "have to wait")) == 2

    pull, go_on = add_pull(forge), asyncio.Event()
    team.model.script(Say("It is the tax.", go_on))
    forge.fail_once(429, "A secondary rate limit.", {"Retry-After": "1"}, at="permission")
    forge.review(pull, "carol", f"@{forge.login} third", "cart.py", 2)
    await team.until(lambda: len(team.model.requests) == 3)
    forge.delete_comments(pull, "carol")
    go_on.set()
    answer = await answered(team, forge, pull)
    assert "deleted" in answer.text and "It is the tax." in answer.text and answer.path is None
    assert team.bot.log.count("have to wait") == 4 and len(said_in_chat(team, "have to wait")) == 2


@one_forge
@one_platform
async def test_a_restart_holds_the_answer_back_and_a_stop_is_told_to_all_who_wait(forge, team):
    await start(team, forge)
    number = forge.add_issue("Slow", "It is slow.")
    team.model.respond = lambda request: Say("Thinking", asyncio.Event())
    mention(forge, number, "first", issue=True)
    await team.until(lambda: team.model.requests)
    mention(forge, number, "the second question", issue=True)
    await team.until(lambda: len(team.bot.recorded("forge_triggered")) == 2)
    await team.restart()
    await team.until(lambda: len(team.model.requests) == 2)
    assert answers(forge, number, issue=True) == []

    [thread] = threads_of(team)
    await team.reply(thread, "!stop", mention=True)
    await answered(team, forge, number, 2, issue=True)
    said = " ".join(each.text for each in answers(forge, number, issue=True))
    assert "I was stopped" in said and "I did not get to this" in said
    assert said_in_chat(team, "Stopped by") and not said_in_chat(team, "I am holding")
    team.model.script(Say("Because of the loop."))
    mention(forge, number, "third", issue=True)
    assert "Because of the loop." in (await answered(team, forge, number, 3, issue=True)).text
    prompts = "".join(team.model.requests[-1].prompts)
    assert prompts.count("the second question") == prompts.count(f"> @{forge.login} the second")
    assert prompts.count("The next message comes from") == 2


@one_forge
@one_platform
async def test_a_mention_waits_for_a_channel_that_takes_a_thread(forge, team):
    closed = team.chat.add_channel()
    await team.chat.archive_channel(closed)
    await start(team, forge, channel=closed)
    number = forge.add_issue("Slow", "It is slow.")
    mention(forge, number, "why?", issue=True)
    await team.until(lambda: team.bot.log.count("No thread could be opened") >= 3)
    await team.bot.shut_down()
    assert len([*team.bot.data.glob("sessions/*.jsonl")]) <= 1  # that of a try under way
    [note] = answers(forge, number, issue=True)
    assert "I have kept this" in note.text and team.bot.log.count("have to wait") == 1

    settings = team.bot.folder / "forkbot.toml"
    settings.write_text(settings.read_text().replace(closed, team.chat.channel))
    team.model.script(Say("Because of the loop."))
    await team.resume()
    assert "Because of the loop." in (await answered(team, forge, number, 2, issue=True)).text
    assert len(team.model.requests) == len(team.bot.recorded("forge_triggered")) == 1
