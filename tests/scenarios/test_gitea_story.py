"""A teammate's pull request on a real Gitea, from a mention to the merge."""

import re

import pytest

from tests.scenarios.installed import git
from tests.scenarios.team import bash
from tests.scenarios.test_forge_triggers import start, threads_of
from tests.scenarios.test_proof import UNITTEST
from tests.standins.model import Say

PRICES = "def total(prices):\n    return sum(set(prices))\n"
TWICE = "python3 -c 'from prices import total; assert total([2, 2]) == 4'"
TEST = """import unittest
from prices import total

class Total(unittest.TestCase):
    def test_one_price(self):
        self.assertEqual(total([2]), 2)
"""


@pytest.mark.parametrize("forge", ["gitea"], indirect=True)
async def test_a_mention_a_review_two_fixes_and_the_merge(forge, team):
    chat, model = team.chat, team.model
    (team.repo / "prices.py").write_text(PRICES.replace("set(prices)", "prices"))
    git(team.repo, "commit", "-qam", "Count every price")
    await start(team, forge, f"check = '{UNITTEST}'")
    first = forge.commit("sets", {"prices.py": PRICES, "test_total.py": TEST})
    number = forge.add_pull("sets", "Use a set", author="carol")

    def own_words(on_line):
        said = forge.said(number)
        return [s.text for s in said if s.author == forge.login and bool(s.path) == on_line]

    finding = f"forkbot finding prices.py:2 'Equal prices count once.' --reproduce \"{TWICE}\""
    model.script(bash(finding), Say("I found one defect."))
    forge.comment(number, "carol", f"@{forge.login} please review")
    await team.until(lambda: own_words(on_line=False))
    [inline] = [each for each in forge.said(number) if each.path]
    assert (inline.author, inline.path, inline.line) == (forge.login, "prices.py", 2)
    assert inline.text.startswith("**Reproduced.**") and "Equal prices count once." in inline.text
    assert "check passed" in own_words(on_line=False)[0]

    [thread] = threads_of(team)
    forge.review(number, "carol", "You are right. Keep them all.", "prices.py", 2)
    comment = await team.post_with_button(thread, "Fix")
    [*_, line] = re.findall(r"id (\S+): the comment at prices.py:2", team.bot.stored())
    fix = "sed -i 's/set(prices)/list(prices)/' prices.py"
    answer = f"forkbot propose-comment --reply-to {line} 'It keeps equal prices.'"
    model.script(bash(f"{fix} && {answer}"), Say("Fixed."))
    await chat.click(chat.alice, comment, "Fix")
    await team.post(thread, "I replied on pull request")
    fixed = forge.git("rev-parse", "sets").strip()
    assert "list(prices)" in forge.git("show", "sets:prices.py")
    [_, reply] = own_words(on_line=True)
    assert "It keeps equal prices." in reply and fixed in reply

    await team.until(lambda: forge.pull_views()[0].commit == fixed)
    forge.add_status(number, "lint", "failure", "prices.py:2: needless list()")
    failure = await team.post_with_button(thread, "Fix", comment)
    model.script(bash("forkbot checks; sed -i 's/list(prices)/prices/' prices.py"), Say("Tidied."))
    await chat.click(chat.alice, failure, "Fix")
    await team.until(lambda: forge.pull_views()[0].commit != fixed)
    await team.jobs_done()
    assert any("Failed (1): lint" in request.text for request in model.requests)
    assert forge.git("rev-list", "sets").split()[1:3] == [fixed, first]

    assert forge.pull_views()[0].state == "open"
    forge.merge(number)
    await team.post(thread, "merged")
    assert "return sum(prices)" in forge.git("show", "main:prices.py")
    assert threads_of(team) == [thread] and len(team.bot.recorded("answer")) == 3
