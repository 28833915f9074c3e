"""An alert lands at night, and in the morning a proven fix waits under it."""

from tests.scenarios.installed import make_repo
from tests.scenarios.team import bash
from tests.scenarios.test_mcp import call
from tests.scenarios.test_proof import FIX, UNITTEST, new_test
from tests.standins.model import Say

REPORT = "TotalMismatch in total() of prices.py: charged 0 for the basket from web/checkout.js"
WEB = {"checkout.js": 'post("/total", { prices: [499] });\n'}


async def test_an_alert_is_looked_into_with_the_teams_tools_and_leaves_a_proven_fix(
    github, tracker, team
):
    chat, model = team.chat, team.model
    tracker.errors["SHOP-7"] = REPORT
    make_repo(team.bot.folder / "web", WEB)
    url = github.host("acme/shop", team.repo)
    tables = f"""
        {github.settings()}
        {tracker.settings()}
        [repos.shop]
        url = "{url}"
        check = "{UNITTEST} test_one_price"
        related = ["web"]
        [repos.web]
        url = "web"
        {team.watch_table(more='repo = "shop"')}
    """
    await team.start(repos=tables, **github.env, **tracker.env)

    test = new_test("one_price", "self.assertEqual(total([499]), 499)")
    model.script(
        bash(call("tracker", "get_error", error_id="SHOP-7")),
        bash("cat /repos/web/checkout.js; touch /repos/web/note"),
        bash(f"{test}\n{UNITTEST} test_one_price"),
        bash(f"{FIX}; rm -r __pycache__; {UNITTEST} test_one_price"),
        bash(call("tracker", "resolve_error", error_id="SHOP-7")),
        bash("forkbot propose-pr 'Count the first price' 'The total skipped it.'"),
        Say("The total skipped the first price, so a basket of one cost nothing."),
    )
    alert = await chat.alert("TotalMismatch", {"Error": "SHOP-7"})
    answer = await team.answer(alert.id, 1)
    await team.jobs_done()

    request = model.requests[-1]
    report, client, before, after, resolving, _ = request.results
    assert "SHOP-7" in request.prompts[0] and "- tracker:" in request.prompts[0]
    assert "/repos/web" in request.system
    assert REPORT in report and "prices: [499]" in client and "Read-only file system" in client
    assert "0 != 499" in before and "OK" in after and "pending" in resolving
    assert answer.text.endswith("· tests fail without the change · check passed")
    assert (tracker.resolved, github.pulls, chat.pings) == ([], [], [])

    # In the morning, and after a deploy:
    await team.restart()
    proposal = await team.post_with_button(alert.id, "Open pull request")
    await chat.click(chat.alice, proposal, "Open pull request")
    await team.post(alert.id, "opened draft")
    await team.jobs_done()
    [pull] = github.pulls
    assert pull.title == "Count the first price"
    await team.until(lambda: "fail without the change" in pull.body)
    await chat.click(chat.alice, await team.post_with_button(alert.id, "Run once"), "Run once")
    await team.answer(alert.id, 2)
    assert tracker.resolved == ["SHOP-7"]
