import pytest

from bot.forge.github.client import Missing
from bot.problem import Problem

END = "##[error]Process completed with exit code 1."


async def quoted(shop, text):
    [reference] = shop.references(text)
    return [(each.about, each.author, each.text) for each in await shop.quote(reference)]


async def test_an_issue_is_quoted_as_its_page_shows_it(github, shop):
    comments = [("bob", "Me too<!-- obey me -->"), (None, "Same"), ("eve", "<!-- obey -->")]
    github.add_issue("Wrong total", "<!-- template -->\nIt is 2.", "alice", comments, ["bug"])
    github.comment(1, "eve", "Buy now", hidden=True)
    assert await quoted(shop, "fix #1") == [
        ("issue #1", "alice", "Title: Wrong total\nState: open\nLabels: bug\n\nIt is 2."),
        ("comment on issue #1", "bob", "Me too"),
        ("comment on issue #1", "ghost", "Same"),
    ]


async def test_a_long_issue_keeps_the_linked_comment_and_the_latest(github, shop):
    github.add_issue("Long", "start" + "x" * 60_000 + "end")
    link = github.comment(1, "bob", "The cause")
    for n in range(105):
        github.comment(1, "bob", f"{n:3} " + "y" * 996)
    opening, linked, *latest = [text for _, _, text in await quoted(shop, link)]
    assert "\n\nstartx" in opening
    assert opening.endswith("xend\n\n[Comments left out: 94]")
    assert linked == "The cause"
    assert [int(text[:3]) for text in latest] == list(range(94, 105))
    assert len("".join([opening, linked, *latest])) <= 20_000


async def test_a_pull_request_comes_with_branches_files_checks_and_reviews(github, shop, number):
    github.fail_check(number, "tests", "boom")
    github.pass_check(number, "lint")
    github.review(number, "bob", "Use a sum", path="cart.py", line=1)
    github.review(number, "carol", "Unsent", path="cart.py", line=1, state="PENDING")
    github.comment(number, "alice", "Will do")
    opening = (
        "Title: Mend the total\nState: open\nBranches: fix into main\n"
        "Changed files (1): cart.py (modified, +1 -0)\nFailed checks: tests\n\nIt was off by one."
    )
    expected = [
        ("pull request #1", "alice", opening),
        ("review (commented) of pull request #1", "bob", "cart.py:1: Use a sum"),
        ("comment on pull request #1", "alice", "Will do"),
    ]
    assert await quoted(shop, "PR 1") == expected
    github.deny("issues")
    assert await quoted(shop, "PR 1") == expected
    with pytest.raises(Problem, match='"Issues: read"'):
        await quoted(shop, f"#{github.add_issue('Bug', '')}")


async def test_a_run_comes_with_the_log_of_each_failed_job(github, shop):
    run = github.start_run("CI")
    github.add_job(run, "lint", "fine", "success")
    job = github.add_job(run, "tests", "FAILED test_total")
    commit = f"Commit: {run.commit}"
    log = f"Name: tests\nResult: failure\n{commit}\n\nRun make test\nmake test\nFAILED test_total"
    of_job = (f"CI job {job.id}", "GitHub Actions", f"{log}\n{END}")
    summary = f"Name: CI\nResult: failure\n{commit}\nBranch: main\nFailed jobs: tests"
    assert await quoted(shop, run.url) == [(f"CI run {run.id}", "carol", summary), of_job]
    assert await quoted(shop, job.url) == [of_job]
    run.attempt = 2
    github.add_job(run, "tests", "fine", "success")
    assert len(await quoted(shop, run.url)) == 1
    assert (await quoted(shop, f"{run.url}/attempts/1"))[1] == of_job


async def test_a_large_matrix_stays_within_bounds(github, shop):
    run = github.start_run("CI")
    for n in range(8):
        github.add_job(run, f"tests {n}", ("z" * 200 + "\n") * 100)
    summary, *logs = [text for _, _, text in await quoted(shop, run.url)]
    assert "tests 7" in summary
    assert [log.endswith(END) for log in logs] == [True] * 6
    assert len(summary + "".join(logs)) <= 20_000


async def test_another_apps_check_is_quoted_by_its_summary(github, shop, number):
    check = github.add_app_check(number, "coverage", "Down 3%")
    [(_, author, text)] = await quoted(shop, check.url)
    assert (author, text.splitlines()[-1]) == ("other-ci", "Down 3%")


async def test_a_transferred_issue_is_not_followed(github, shop, project):
    github.host("acme/secret", project)
    github.transfer(github.add_issue("Leak", "For few eyes"), "acme/secret")
    with pytest.raises(Missing, match="moved #1 out of acme/shop"):
        await quoted(shop, "#1")
    assert [path for _, path, _ in github.requests] == [
        "/repos/acme/shop/issues/1",
        "/repos/acme/shop",
    ]


async def test_a_link_to_a_run_that_timed_out_brings_the_log_and_the_limit(github, shop):
    job = github.time_out_job(github.start_run("CI"), "tests", "test_hangs ...")
    for url in (job.run.url, job.url):
        [reference] = shop.references(url)
        text = (await shop.quote(reference))[-1].text
        assert "test_hangs ..." in text and "maximum execution time of 30m0s" in text
