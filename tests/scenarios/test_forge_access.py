"""Who can start a run from the forge, and with what. Each forge is asked the whole table."""

import pytest

from bot.forge.text import with_mark
from tests.scenarios.team import one_platform
from tests.scenarios.test_forge_triggers import (
    add_pull,
    answered,
    answers,
    mention,
    said_in_chat,
    start,
)

DEEDS = ("description", "comment", "line comment", "label", "opens", "opens from a fork")
STARTS = {
    # None stands for a deed that cannot happen, or that another cell covers.
    "writer": (True, True, True, True, True, False),
    "reader": (False, False, False, None, False, False),
    "bot": (False, False, False, False, False, None),
    "forkbot": (False, False, False, None, False, None),
    "the token's owner": (None, True, None, None, None, None),
}


def act(forge, who, deed, words, pull):
    """Do a deed, and return its issue or pull request, if it has one to itself."""
    authors = {"writer": "carol", "reader": "alice", "bot": forge.bot_login}
    author, text = authors.get(who, forge.login), f"@{forge.login} {words}"
    branch = f"forkbot/{words}" if who == "forkbot" else words
    comment = with_mark(text, "key") if who == "forkbot" else text
    match deed:
        case "description" if who == "forkbot":  # it writes only those of its pull requests
            return f"pull {add_pull(forge, branch, body=text, author=author)}"
        case "description":
            return f"issue {forge.add_issue('Slow', text, author)}"
        case "comment":
            forge.comment(pull, author, comment)
        case "line comment":
            forge.review(pull, author, comment, "cart.py", 1)
        case "label":
            forge.label(number := forge.add_issue("Slow", ""), author, "forkbot", issue=True)
            return f"issue {number}"
        case _:
            fork = "mallory/shop" if deed == "opens from a fork" else None
            return f"pull {add_pull(forge, branch, author=author, fork=fork)}"
    return None


@one_platform
@pytest.mark.slow
async def test_only_a_person_with_write_access_starts_a_run(forge, team):
    if forge.kind == "github":  # on the other two, these accounts are members already
        forge.writers |= {forge.login, forge.bot_login}
    await start(team, forge, "review_new_pulls = true")
    await team.bot.shut_down()  # so that the edit below comes before the first reading
    forge.fork("acme/shop", "mallory/shop")
    pull, expected, topics, words = add_pull(forge), {}, {}, {}
    forge.comment(pull, "carol", "Looks fine.")
    forge.edit_comments(pull, "carol", f"@{forge.login} edited-in", by="carol")
    for who, row in STARTS.items():
        for deed, starts in zip(DEEDS, row, strict=True):
            if starts is not None and (who != "bot" or forge.bot_login):
                expected[who, deed], words[who, deed] = starts, f"cell-{len(expected):02}"
                topics[who, deed] = act(forge, who, deed, words[who, deed], pull)
    mention(forge, last := forge.add_issue("The last", ""), "done?", issue=True)

    await team.resume()
    await answered(team, forge, last, issue=True)
    await team.until(lambda: len(team.bot.recorded("forge_triggered")) > sum(expected.values()))
    await team.jobs_done()  # events of the same second may come in any order
    triggered = [entry["data"]["topic"] for entry in team.bot.recorded("forge_triggered")]
    said = (entry["data"] for entry in team.bot.recorded("accepted"))
    prompts = " ".join(each["text"] for each in said if not each["background"])
    started = {
        cell: any(f" {topic} " in each for each in triggered) if topic else words[cell] in prompts
        for cell, topic in topics.items()
    }
    assert started == expected
    assert len(triggered) == sum(expected.values()) + 1 and "edited-in" not in prompts
    assert sum("was edited" in each.text for each in answers(forge, pull)) == 1
    assert [each.line for each in answers(forge, pull) if "OK." in each.text].count(1) == 1

    # The follow-up offers a fix for the comment that started nothing, and for no other.
    await team.until(lambda: said_in_chat(team, "edited-in"))
    assert not any("cell-" in post.text for post in team.chat.all_posts if "Fix" in post.buttons)
