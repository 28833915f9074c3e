"""What forkbot says on a forge: proposed comments, and the replies that follow a fix."""

import asyncio
import re
import shlex

import pytest

from tests.scenarios.team import bash, one_platform
from tests.standins.model import Say

pytestmark = one_platform
one_forge = pytest.mark.parametrize("forge", ["github"], indirect=True)


def own_words(forge, number, **how):
    return [each for each in forge.said(number, **how) if each.author == forge.login and each.text]


def proposing(text, options=""):
    return f"forkbot propose-comment {options} {shlex.quote(text)}"


async def reviewed(team, forge):
    """Return a thread, its pull request's number, and the post of a comment on a line."""
    team.model.script(bash("echo 1 > one"), Say("I changed it."))
    thread = await team.answered("change it")
    await team.result(thread, "!pr")
    [pull] = forge.pull_views()
    forge.review(pull.number, "carol", "Make it 2", path="one", line=1)
    return thread, pull.number, await team.post_with_button(thread, "Fix")


def replying(team, text):
    """Return a command that answers the comment on a line, by the id that the thread stored."""
    [*_, line] = re.findall(r"id (\S+): the comment at one:1", team.bot.stored())
    return proposing(text, f"--reply-to {line}")


async def test_a_fix_answers_its_comment_once_it_is_pushed(forge, team):
    await team.start_on(forge)
    thread, number, review = await reviewed(team, forge)
    reply = replying(team, "It is 2 now, @carol. Closes #1.\n\n/close")
    team.model.script(bash(f"echo 2 > one && {reply}"), Say("Done."))
    await team.chat.click(team.chat.alice, review, "Fix")
    await team.post(thread, "I replied on pull request")

    [pull], [said] = forge.pull_views(), own_words(forge, number)
    assert (said.path, pull.state) == ("one", "open") and pull.commit in said.text
    assert "It is 2 now" in said.text and not re.search("@carol|Closes", said.text)
    assert forge.git("show", f"{pull.commit}:one").strip() == "2"

    forge.comment(number, "carol", "Thanks")
    thanks = await team.post_with_button(thread, "Fix", review)
    assert "Thanks" in thanks.text and "It is 2 now" not in thanks.text


@one_forge
async def test_replies_wait_for_a_push_that_failed_and_outlast_a_deleted_comment(forge, team):
    await team.start_on(forge)
    thread, number, review = await reviewed(team, forge)
    rest = asyncio.Event()
    team.model.script(bash(f"echo 2 > one && {replying(team, 'It is 2.')}"), Say("Done", rest))
    await team.chat.click(team.chat.alice, review, "Fix")
    await team.post(thread, "Done")
    forge.expire_token()
    rest.set()
    await team.post(thread, "I did not push")
    forge.renew_token()
    await team.jobs_done()
    assert own_words(forge, number) == []

    forge.delete_comments(number, "carol")
    await team.reply(thread, "!pr")
    await team.post(thread, "has been deleted, so its reply stands alone")
    await team.result(thread, "!pr")
    await team.jobs_done()
    [said] = own_words(forge, number)
    assert "It is 2." in said.text and forge.pull_views()[0].commit in said.text


@one_forge
async def test_a_fix_claims_only_what_was_pushed(forge, team):
    await team.start_on(forge)
    thread, number, review = await reviewed(team, forge)
    team.model.script(bash(replying(team, "1 is right.")), Say("I disagree."))
    await team.chat.click(team.chat.alice, review, "Fix")
    offer = await team.post_with_button(thread, "Post comment")
    assert "1 is right." in offer.text and own_words(forge, number) == []
    await team.chat.click(team.chat.alice, offer, "Post comment")
    await team.post(thread, "I replied")
    assert "pushed" not in own_words(forge, number)[0].text

    url = forge.comment(number, "carol", "Please, 2")
    team.model.script(bash("echo 2 > one"), Say("Done, with no reply."))
    await team.chat.click(
        team.chat.alice, await team.post_with_button(thread, "Fix", review), "Fix"
    )
    await team.post(thread, "I commented")
    text = own_words(forge, number)[1].text
    assert text.startswith(f"forkbot pushed {forge.pull_views()[0].commit}") and url in text


@one_forge
async def test_a_proposed_comment_needs_a_maintainer_and_is_posted_once(forge, team):
    chat = team.chat
    await team.start_on(forge, platform=f'maintainers = ["{chat.alice}"]')
    number = forge.add_issue("Totals", "They are wrong.")
    wrong = [proposing("Hi"), proposing("Hi", f"--issue {number} --reply-to 99999")]
    team.model.script(bash("; ".join([*wrong, proposing("See `a_b`.", f"--issue {number}")])))
    thread = await team.answered("answer it")
    printed = team.model.requests[-1].results[-1]
    assert "has no pull request" in printed and "no comment with that id" in printed

    offer = await team.post_with_button(thread, "Post comment")
    assert f"issue #{number}" in offer.text and "See `a_b`." in offer.text
    await chat.click(chat.bob, offer, "Post comment")
    await team.ephemeral_reply(chat.bob, "Only a maintainer")
    forge.expire_token()
    await chat.click(chat.alice, offer, "Post comment")
    failure = await team.post_with_button(thread, "Try again")
    assert next(iter(forge.env)) in failure.text
    forge.renew_token()
    await chat.click(chat.alice, failure, "Try again")
    await team.post(thread, f"I commented on issue #{number}")
    [said] = own_words(forge, number, issue=True)
    assert said.text.startswith("See `a_b`.\n")

    await team.restart()  # or the next click could count as half of a double click
    await chat.click(chat.alice, offer, "Post comment")
    await team.ephemeral_reply(chat.alice, "already posted")


@one_forge
async def test_a_rate_limit_a_crash_and_an_outage_post_no_reply_twice(forge, team):
    await team.start_on(forge)
    thread, number, review = await reviewed(team, forge)
    [*_, whole] = re.findall(r"review of pull request #\d+, id ([^\s\"]+)", team.bot.stored())
    replies = [proposing("All done.", f"--reply-to {whole}"), replying(team, "It is 2.")]
    team.model.script(bash(" && ".join(["echo 2 > one", *replies])), Say("Done."))
    forge.fail_once(429, "Slow down", {"retry-after": "600"}, at="/replies")
    await team.chat.click(team.chat.alice, review, "Fix")
    assert "rate limit" in (await team.post(thread, "try again by myself")).text
    assert len(own_words(forge, number)) == 1

    await team.crash()
    forge.fail_once(502, "Bad gateway", at="/replies")
    await team.resume()
    await team.post(thread, "I replied on pull request")
    first, second = own_words(forge, number)
    assert "All done." in first.text and "It is 2." in second.text and not forge.mishaps


@one_forge
async def test_a_pull_request_closes_only_the_issues_that_people_named(forge, team):
    await team.start_on(forge)
    named, other = forge.add_issue("One", "Do it."), forge.add_issue("Other", "Not this.")
    proposal = f"forkbot propose-pr 'Fix #{other}' 'Fixes #{named}. Fixes #{other}.'"
    commit = f"echo 1 > one && git add . && git commit -qm 'Closes #{other}, says @carol of @cache'"
    team.model.script(bash(f"{commit} && echo 2 > two && {proposal}"))
    thread = await team.answered(f"do #{named}")
    question = await team.result(thread, "!pr")
    assert f"would close `#{other}`" in question.text and "carol`" in question.text
    assert "cache" not in question.text
    assert forge.pull_views() == []

    await team.chat.click(team.chat.alice, question, "Push it")
    assert f"Nobody here has named `#{other}`" in (await team.post(thread, "opened draft")).text
    [pull] = forge.pull_views()
    texts = "\n".join([pull.title, pull.body, forge.git("log", "-1", "--format=%B", pull.commit)])
    assert re.findall(r"Fix(?:es)? #(\d+)", texts) == [str(named)]
    assert texts.count(f"#{other}") == 3


@one_forge
async def test_an_issue_that_the_discussion_links_to_is_closed_without_a_click(forge, team):
    await team.start_on(forge)
    number = forge.add_issue("Totals", "They are wrong.")
    link = await team.chat.say(team.chat.bob, f"See {forge.repo.url}/issues/{number}")
    commit = f"echo 1 > one && git add . && git commit -qm 'Add @cache, which fixes #{number}'"
    team.model.script(bash(f"{commit} && forkbot propose-pr Totals 'Fixes #{number}.'"))
    await team.reply(link.id, "fix this", mention=True)
    await team.answer(link.id, 1)
    assert "opened draft" in (await team.result(link.id, "!pr", mention=True)).text
    assert forge.pull_views()[0].body.startswith(f"Fixes #{number}.")
