"""Every link that forkbot writes has a title."""

import re

from tests.scenarios.team import bash
from tests.standins.model import Say

_TITLED = {
    "slack": r"<https?://[^|>]+\|(?P<title>[^>]+)>",
    "discord": r"\[(?P<title>[^\]]+)\]\(<https?://[^>]+>\)",
}


async def test_links_to_threads_pull_requests_and_checks_have_titles(github, team):
    def titles(post):
        assert "://" not in re.sub(_TITLED[team.chat.name], "", post.text), post.text
        return re.findall(_TITLED[team.chat.name], post.text)

    await team.start_on(github)
    team.model.title = "Fix the total"
    team.model.script(bash("echo one > prices.py"), Say("Done."))
    parent = await team.answered("Fix the total")
    await team.reply(parent, "!fork")
    child, root = await team.fork_thread(parent)
    assert titles(root) == ["Fix the total"]
    assert titles(await team.post(parent, "forked answer 1")) == ["Fork: Fix the total"]
    assert titles(await team.result(child, "!tree")) == ["Fix the total"]
    assert "Fix the total" in titles(await team.result(child, "!search total"))

    team.model.script(Say("Title: Count every price\nCommit: Count every price\n\nIt skipped one."))
    await team.reply(parent, "!pr")
    assert titles(await team.post(parent, "opened draft")) == ["Count every price"]
    github.fail_check(github.pulls[0].number, "lint", "missing docstring\n")
    failure = await team.post_with_button(parent, "Fix")
    assert len(titles(failure)) == 1 and "details on " in failure.text
    await team.until(lambda: not any("Pushing" in post.text for post in team.chat.posts(parent)))
