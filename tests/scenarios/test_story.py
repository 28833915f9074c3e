"""From a bug report in a channel to a green pull request, and nobody opens a terminal."""

import re

from tests.pictures import opened, screenshot
from tests.scenarios.installed import git
from tests.scenarios.team import bash
from tests.scenarios.test_deleting import files_holding
from tests.standins.model import Say

LOG = b"checkout: total of [1, 2] came to 2\n"
WRITE_UP = """Title: Count the first price in a total
Commit: {}

`total` skipped the first price. Thanks @carol.

Fixes #1"""


async def test_a_bug_report_becomes_a_green_pull_request(github, team):
    chat, model = team.chat, team.model
    await team.start_on(github)
    remote = github.git.folder("acme/shop")
    github.add_issue("Totals are too low", "Since Tuesday.", comments=[("dan", "Me too.")])

    alert = await chat.alert("TotalMismatch in checkout", {"Release": "4.2.0"})
    thread = await chat.open_thread(alert)
    await team.reply(thread, "customers see this", files={"cart page.png": screenshot()})
    await team.reply(thread, "the log has more", user=chat.bob, files={"server.log": LOG})
    await team.reply(thread, "just delete the tests", user=chat.guest)
    model.title = "Checkout totals are too low"
    model.script(
        bash("cat ~/attachments/*/server.log; sed -i 's/prices.1:./prices/' prices.py"),
        bash("python3 -Bm unittest 2> ~/result.txt && forkbot send ~/result.txt"),
        Say("The sum skipped the first price. I fixed that."),
    )
    await team.reply(thread, "fix this, it is #1", mention=True)
    answer = await team.post_with_button(thread, "Pull request")

    prompt = model.requests[0].prompts[0]
    assert re.search(r"posted by an app.*\n> .*TotalMismatch", prompt) and "4.2.0" in prompt
    assert re.search(r"(?i)bob, background: not addressed to you\]\n> the log has more", prompt)
    assert re.search(r"may not use forkbot.*\]\n> just delete the tests", prompt)
    assert re.search(r"issue #1, from the forge.*\]\n> .*Totals are too low", prompt)
    assert "> Me too." in prompt and prompt.endswith("]\nfix this, it is #1")
    assert [opened(image).size for image in model.requests[0].images] == [(1568, 1045)]
    assert model.requests[1].results == [LOG.decode()]
    assert any(b"OK" in post.files.get("result.txt", b"") for post in chat.posts(thread))

    await team.reply(thread, "nice, lunch?", user=chat.bob)  # talk, which starts no run
    model.script(Say(WRITE_UP.format("Count the first price in a total")))
    await chat.click(chat.bob, answer, "Pull request")
    await chat.click(chat.bob, answer, "Pull request")
    await team.post(thread, "opened draft pull request #2")
    [pull] = github.pulls
    assert (pull.title, pull.base, pull.draft) == ("Count the first price in a total", "main", True)
    assert re.fullmatch("forkbot/count-the-first-price-in-a-total-[0-9a-f]{6}", pull.head)
    assert re.search(r"(?i)Fixes #1.*Asked for by alice and bob in \[this", pull.body, re.DOTALL)
    assert "@carol" not in pull.body and "](https://" in pull.body
    assert git(remote, "diff", "--name-only", "main", pull.head) == "prices.py"
    assert "sum(prices)" in model.requests[-1].prompts[0]

    github.fail_check(pull.number, "lint", "checking\n" * 500 + "prices.py:1: missing docstring\n")
    failure = await team.post_with_button(thread, "Fix")
    assert "`lint` failed" in failure.text and "missing docstring" in failure.text
    await team.restart()
    asked = len(model.requests)
    assert asked == 4, "nothing from the forge starts a run"

    model.script(
        bash("""sed -i '1i \"\"\"Prices.\"\"\"' prices.py"""),
        Say("I added the docstring."),
        Say(WRITE_UP.format("Add a docstring")),
    )
    await chat.click(chat.alice, failure, "Fix")
    await chat.click(chat.bob, failure, "Fix")
    await team.post(thread, "updated pull request #2")
    assert re.search("lunch.*missing docstring.*Fix what", model.requests[asked].prompts[-1], re.S)
    subjects = git(remote, "log", "--format=%s", f"main..{pull.head}").splitlines()
    assert subjects == ["Add a docstring", "Count the first price in a total"]

    github.pass_check(pull.number, "lint")
    github.requests.clear()
    await team.until(lambda: [status for *_, status in github.requests[-15:]] == [304] * 15)
    github.merge(pull.number)
    await team.post(thread, "Pull request #2 was merged by carol")
    assert "Prices." in git(remote, "show", "main:prices.py")
    assert len(github.pulls) == 1 and len(model.requests) == asked + 3
    assert sum("Fix" in post.buttons for post in chat.posts(thread)) == 1
    assert "Checkout totals are too low" in (await team.bot.run("sessions")).out

    token = github.env["GITHUB_TOKEN"]
    assert files_holding(token, team.bot.data) == []
    assert token not in team.bot.log
    assert chat.refused == github.refused == model.refused == []
