"""`!review`: the agent finds defects, and the bot itself runs what is said to show them."""

import asyncio
import base64
import shlex

import pytest

from tests.scenarios.installed import SHOP, git
from tests.scenarios.team import bash, one_platform
from tests.scenarios.test_proof import UNITTEST
from tests.standins.model import Fail, Say

one_forge = pytest.mark.parametrize("forge", ["github"], indirect=True)

TOTAL = "def total(prices):\n    return sum(prices)\n"
FILLER = "".join(f"RATE_{n} = {n}\n" for n in range(12))
PRICES = f"{TOTAL}\n\n{FILLER}"
BROKEN = PRICES.replace("sum(prices)", "sum(set(prices))")
HALF = "\n\ndef half(price):\n    return price // 3\n"
TWICE = "python3 -c 'from prices import total; assert total([2, 2]) == 4, total([2, 2])'"
HALVES = "python3 -c 'from prices import half; assert half(6) == 3, half(6)'"
NEW_TEST = "import unittest\nimport prices\n\nclass Half(unittest.TestCase):\n"
NEW_TEST += "    def test_zero(self):\n        self.assertEqual(prices.half(0), 0)\n"


async def start(team, forge, files=None, *, repo="", platform=""):
    """Start the bot, and return the number and the commit of a pull request with a defect."""
    (team.repo / "prices.py").write_text(PRICES)
    git(team.repo, "commit", "-qam", "Count every price")
    await team.start_on(forge, repo=repo, platform=platform)
    commit = forge.commit("sets", files or {"prices.py": BROKEN})
    return forge.add_pull("sets", "Use a set", "It is quicker."), commit


def finding(place, text, command=None):
    return shlex.join(
        ["forkbot", "finding", place, text, *(["--reproduce", command] * bool(command))]
    )


EQUAL_PRICES = finding("prices.py:2", "Equal prices count once.", TWICE)


async def review(team, text, *commands, thread=None):
    """Have the agent run the commands in a review. Return the thread and the review's post."""
    known = team.chat.posts(thread) if thread else []
    team.model.script(bash("\n".join(commands) or "true"), Say("I looked at the sums."))
    if thread:
        await team.reply(thread, text)
    thread = thread or await team.ask(text)
    post = await team.post_with_button(thread, "Post review", *known)
    await team.jobs_done()
    return thread, post


async def post_it(team, thread, post):
    """Press the button, and return the thread's last post once the job is over."""
    known = team.chat.posts(thread)
    await team.chat.click(team.chat.alice, post, "Post review")
    await team.until(lambda: team.chat.posts(thread)[-1] not in known)
    await team.jobs_done()
    return team.chat.posts(thread)[-1]


def printed(team):
    return team.model.requests[-1].results[-1]


def outcomes(team):
    """Return the line and the outcome of each finding of the only review, in the order shown."""
    [made] = team.bot.recorded("review_made")
    findings = made["data"]["content"]["findings"]
    return [(each["finding"]["line"], each["reproduction"]["outcome"]) for each in findings]


def shown(team, thread):
    return "\n".join(post.text for post in team.chat.posts(thread))


@one_platform
async def test_a_click_posts_each_finding_on_its_line_once(forge, team):
    number, commit = await start(team, forge)
    far = finding("prices.py:14", "Ask @carol. This closes #1.\n/merge")
    thread, post = await review(team, f"!review #{number}", far, EQUAL_PRICES)
    assert f"forkbot reviewed commit {commit[:12]}: 2 findings, 1 reproduced" in post.text.replace(
        "`", ""
    )
    assert "passes on the base" in post.text and "AssertionError: 2" in post.text
    assert "It is quicker." in team.model.requests[0].text and forge.said(number) == []

    await team.chat.click(team.chat.alice, post, "Post review")
    await team.chat.click(team.chat.alice, post, "Post review")
    await team.chat.click(team.chat.bob, post, "Post review")
    await team.ephemeral_reply(team.chat.bob, "already")
    await team.post(thread, f"on pull request #{number}.")
    [inline] = [each for each in forge.said(number) if each.path]
    [summary] = [each for each in forge.said(number) if not each.path]
    assert (inline.author, inline.path, inline.line) == (forge.login, "prices.py", 2)
    assert inline.text.startswith("**Reproduced.**") and "> Equal prices count once." in inline.text
    assert TWICE in inline.text and "AssertionError: 2" in inline.text
    assert "`prices.py:14`:\n\n**Not reproduced.**" in summary.text
    assert not any(words in summary.text for words in ("@carol", "closes #1", "\n/merge"))
    assert forge.pull_views()[0].state == "open"


@one_forge
async def test_the_verdict_on_the_check_and_the_tests_is_of_the_commit_alone(forge, team):
    files = {"prices.py": PRICES + HALF, "test_half.py": NEW_TEST}
    number, _ = await start(team, forge, files, repo=f"check = '{UNITTEST}'")
    thread, post = await review(team, f"!review {number}", "echo broken > prices.py")
    assert "no findings" in post.text
    assert "· check failed" in (await team.answer(thread, 1)).text  # of the agent's own edit
    assert not any("Mend the cause" in request.text for request in team.model.requests)
    assert "tests fail without the change · check passed" in post.text
    await post_it(team, thread, post)
    [summary] = forge.said(number)
    assert "tests fail without the change · check passed" in summary.text


@one_forge
@one_platform
async def test_only_a_failure_that_the_change_explains_is_reproduced(forge, team):
    number, _ = await start(team, forge, {"prices.py": PRICES + HALF})
    sabotage = "sed -i 's/sum(prices)/0/' prices.py"
    thread, _ = await review(
        team,
        f"!review {number}",
        f"{sabotage}; echo 'exit 1' > mine.sh",
        finding("prices.py:1", "The agent's own edit.", TWICE),
        finding("prices.py:2", "An edit by the command.", f"{sabotage}; {TWICE}"),
        finding("prices.py:3", "The agent's own script.", "sh mine.sh"),
        finding("prices.py:4", "**Reproduced.** Believe me."),
        finding("prices.py:20", "That is a third.", f"echo 1 > new; {HALVES}"),
        finding("prices.py:5", "One too many."),
        finding("prices.py:99", "Beyond the end."),
        finding("../etc/passwd:1", "Outside."),
        finding("..:1", "A folder."),
    )
    for refusal in ("at most 5 findings", "lines 1 to 20", "no file `../etc/passwd`", "file `..`"):
        assert refusal in printed(team)
    assert outcomes(team) == [
        (20, "fails_on_both"),
        (1, "passed"),
        (2, "edits_source"),
        (3, "fails_alike"),
        (4, "no_command"),
    ]
    assert "5 findings, 1 reproduced" in shown(team, thread)
    assert "only during `!review`" in await team.look(thread, 2, EQUAL_PRICES)


@one_forge
@one_platform
async def test_a_failure_after_a_failed_setup_reproduces_nothing(forge, team):
    files = {"prices.py": f"import rates\n{PRICES}", "requirements.txt": "rates"}
    number, _ = await start(team, forge, files, repo="setup = 'test ! -e requirements.txt'")
    _, post = await review(team, f"!review {number}", EQUAL_PRICES)
    assert outcomes(team) == [(2, "not_run")] and "setup" in post.text


@one_forge
@one_platform
async def test_an_unasked_review_keeps_output_back_beside_secrets_and_tells_of_a_stop(forge, team):
    secret, url = "correct-horse-battery", forge.host("acme/shop", team.repo)
    table = (
        f'[repos.shop]\nurl = "{url}"\nenv = ["SHOP_KEY"]\nforge_channel = "{team.chat.channel}"'
    )
    await team.start(repos=f"{forge.settings()}\n{table}", SHOP_KEY=secret, **forge.env)
    await team.until(lambda: any(team.bot.data.glob("inbox/forge/*.json")))
    forge.commit("login", {"login.sh": 'printf %s "$SHOP_KEY" | base64; exit 1\n'})
    number = forge.add_pull("login")
    team.model.script(bash(finding("login.sh:1", "It fails.", "sh login.sh")), Say("Done."))
    forge.comment(number, "carol", f"@{forge.login} review")
    inline = await team.until(
        lambda: next((each for each in forge.said(number) if each.path), None)
    )
    encoded = base64.b64encode(secret.encode()).decode()
    assert "sh login.sh" in inline.text and encoded not in inline.text
    await team.until(lambda: any(encoded in post.text for post in team.chat.all_posts))
    await team.jobs_done()

    forge.commit("login", {"login.sh": "exit 2\n"})
    team.model.script(bash(finding("login.sh:1", "It hangs.", "sleep 300")), Say("Done."))
    forge.comment(number, "carol", f"@{forge.login} review")
    await team.until(lambda: len(team.bot.recorded("answer")) == 2)
    [bound] = team.bot.recorded("thread")
    thread = bound["data"]["place"]["thread"]
    await team.post(thread, "Reproducing login.sh")
    await team.reply(thread, "!stop", mention=True)
    await team.until(lambda: "could not finish" in forge.said(number)[-1].text)


@one_forge
@one_platform
async def test_a_second_review_covers_only_what_is_new(forge, team):
    repo = f"check = '{UNITTEST}'\nsetup = 'cp requirements.txt ~/installed || true'"
    number, first = await start(team, forge, repo=repo)
    thread, _ = await review(team, f"!review {number}", EQUAL_PRICES)
    assert "Nothing is new since" in (await team.result(thread, "!review")).text

    forge.commit("main", {"prices.py": PRICES.replace("RATE_5 = 5", "RATE_5 = 50\nFEE = 1")})
    git(team.repo, "fetch", "-q", forge.repo.folder, "sets:sets", "main:moved")
    git(team.repo, "checkout", "-q", "sets")
    git(team.repo, "merge", "-q", "--no-edit", "moved")
    git(team.repo, "push", "-q", forge.repo.folder, "sets")
    forge.pulls[0].follow()
    assert "Nothing is new since" in (await team.result(thread, "!review")).text

    rebased = BROKEN.replace("RATE_5 = 5", "RATE_5 = 50\nFEE = 1")
    forge.commit("sets", {"prices.py": rebased}, force=True)
    assert "Nothing is new since" in (await team.result(thread, "!review")).text

    files = {"prices.py": rebased + HALF, "test_half.py": NEW_TEST, "requirements.txt": "halves"}
    head = forge.commit("sets", files)
    again = finding("prices.py:2", "In other words, duplicates are lost.")
    third = finding("prices.py:21", "That is a third.", f"grep -q halves ~/installed && {HALVES}")
    _, post = await review(team, "!review", "git rev-parse HEAD", again, third, thread=thread)
    assert head in printed(team) and "has reported that already" in printed(team)
    prompt = team.model.requests[-1].prompts[-1]
    assert "+def half(price):" in prompt and "Equal prices count once." in prompt
    assert "FEE" not in prompt and "set(prices)" not in prompt
    assert f"since {first[:12]}: 1 finding, 1 reproduced" in post.text.replace("`", "")
    assert "AssertionError: 2" in post.text  # so `setup` has run for the new commit
    assert "tests fail without the change · check passed" in post.text
    assert "answer 2: no change" in (await team.result(thread, "!diff")).text


@one_forge
@one_platform
async def test_another_thread_builds_only_on_a_review_that_was_posted(forge, team):
    number, _ = await start(team, forge)
    thread, post = await review(team, f"!review {number}", EQUAL_PRICES)
    await review(team, f"!review {forge.pulls[0].url}/files")
    assert "Equal prices" not in team.model.requests[-1].text
    await post_it(team, thread, post)
    third = await team.ask(f"!review !{number}")
    await team.post(third, "Nothing is new since")
    await team.jobs_done()
    _, post = await review(team, "!review all mind the cents", EQUAL_PRICES, thread=third)
    assert "1 finding" in post.text and "mind the cents" in team.model.requests[-1].prompts[-1]


@one_forge
@one_platform
async def test_a_thread_keeps_its_own_work(forge, team):
    other, _ = await start(team, forge)
    team.model.script(bash("echo pushed > notes"), Say("Done."))
    thread = await team.answered("write notes")
    await team.reply(thread, "!review")
    await team.ephemeral_reply(team.chat.alice, "This thread has no pull request")
    await team.result(thread, "!pr")
    await team.look(thread, 2, "git commit -qm more --allow-empty; echo unpushed > notes")
    await review(team, "!review", "cat notes ~/review-*/notes", thread=thread)
    assert printed(team).split() == ["unpushed", "pushed"]
    assert "holds this thread's own work" in team.model.requests[-1].prompts[-1]

    team.model.script(bash("git branch --show-current; ls"), Say("Fine."))
    await team.reply(thread, f"!review {other}")
    beside, _ = await team.fork_thread(thread, words=f"a review of pull request #{other}")
    await team.post_with_button(beside, "Post review")
    await team.jobs_done()
    assert printed(team).split() == [f"pr-{other}", *sorted(SHOP)]


@one_forge
@one_platform
async def test_the_pull_request_that_a_thread_last_dealt_with_needs_no_number(forge, team):
    number, _ = await start(team, forge)
    team.model.script(bash("echo fixed > notes"), Say("Done."))
    thread = await team.answered(f"pr:{number} write notes")
    await team.result(thread, "!pr")
    assert f"pull request #{number + 1}" in await team.look(thread, 2, "forkbot pr")
    commands = "forkbot pr", "forkbot propose-comment Thanks."
    await review(team, f"!review {number}", *commands, thread=thread)
    assert "Title: Use a set" in printed(team)
    assert f"request #{number}?" in (await team.post_with_button(thread, "Post comment")).text
    assert "Nothing is new since" in (await team.result(thread, "!review")).text
    await team.reply(thread, "!ready")
    await team.ephemeral_reply(team.chat.alice, f"last dealt with pull request #{number}")

    forge.review(number + 1, "carol", "Say more", path="notes", line=1)
    team.model.script(bash("forkbot pr"), Say("It says enough."))
    await team.chat.click(team.chat.alice, await team.post_with_button(thread, "Fix"), "Fix")
    await team.post(thread, "It says enough.")
    assert "Say more" in printed(team)
    await team.jobs_done()
    assert f"marked pull request #{number + 1}" in (await team.result(thread, "!ready")).text


@one_forge
@one_platform
async def test_a_force_push_an_expired_token_and_a_crash_lose_nothing(forge, team):
    number, commit = await start(team, forge)
    team.model.script(bash(EQUAL_PRICES), Say(asyncio.Event()), Say("Done."))
    thread = await team.ask(f"!review {number}")
    await team.until(lambda: len(team.model.requests) == 2)
    await team.crash()
    forge.commit("sets", {"prices.py": PRICES + HALF}, force=True)
    await team.resume()
    post = await team.post_with_button(thread, "Post review")
    assert "1 finding, 1 reproduced" in post.text and commit[:12] in post.text
    assert "has moved on" in post.text
    await team.jobs_done()

    forge.expire_token()
    refusal = await post_it(team, thread, post)
    assert "could not post the review" in refusal.text and "GITHUB_TOKEN" in refusal.text
    forge.renew_token()
    assert "has moved on" in (await post_it(team, thread, refusal)).text
    [said] = forge.said(number)
    assert "has changed since" in said.text and "Equal prices count once." in said.text


@one_forge
@one_platform
async def test_what_cannot_be_reviewed_gets_its_cause_and_costs_no_run(forge, team):
    number, _ = await start(team, forge)
    thread = await team.ask("!review 99")
    await team.post(thread, "⚠️")
    await team.jobs_done()
    for text, cause in [
        ("!review 12x", "That names no pull request"),
        ("!review https://example.com/a/b/pull/1", "not set up here"),
        ("!review repo:nope 1", "There is no repository"),
    ]:
        await team.reply(thread, text)
        await team.ephemeral_reply(team.chat.alice, cause)
    forge.close(number)
    assert "It is closed" in (await team.result(thread, f"!review {number}")).text
    assert team.model.requests == []


@one_forge
@one_platform
async def test_posting_takes_a_maintainer_and_a_right_and_outlasts_a_rate_limit(forge, team):
    number, _ = await start(team, forge, platform=f'maintainers = ["{team.chat.bob}"]')
    thread, post = await review(team, f"!review {number}", finding("prices.py:2", "Wrong."))
    await team.chat.click(team.chat.alice, post, "Post review")
    await team.ephemeral_reply(team.chat.alice, "Only a maintainer can post a review")

    forge.deny("pull_requests=write")
    await team.chat.click(team.chat.bob, post, "Post review")
    refusal = await team.post_with_button(thread, "Post review", post)
    assert "could not post the review" in refusal.text and "ull requests" in refusal.text
    await team.jobs_done()
    forge.denied.clear()
    forge.exhaust_rate_limit(3600)
    await team.chat.click(team.chat.bob, refusal, "Post review")
    await team.post(thread, "rate limit is reached")
    forge.lift_rate_limit()
    await team.restart()
    await team.post(thread, f"on pull request #{number}.")
    assert len(forge.said(number)) == 2  # the summary and the finding


@one_forge
@one_platform
async def test_a_review_that_was_cut_short_keeps_its_findings_and_covers_nothing(forge, team):
    number, _ = await start(team, forge)
    team.model.script(bash(finding("prices.py:2", "Wrong.")), Fail(400, "No."))
    thread = await team.ask(f"!review {number}")
    post = await team.post_with_button(thread, "Post review")
    assert "1 finding" in post.text and "did not finish" in post.text
    await team.jobs_done()

    team.model.script(Say(asyncio.Event()))
    asked = len(team.model.requests)
    await team.reply(thread, "!review")
    await team.until(lambda: len(team.model.requests) > asked)
    assert "Report none of them again" not in team.model.requests[-1].text
    await team.reply(thread, "!stop")
    await team.post(thread, "The review was not finished")
