"""Finding references to GitHub in a text, and quoting what they point to."""

import time

import pytest

from bot.forge.errors import NotFound
from bot.forge.forges import Forges
from bot.forge.github.settings import GitHubSettings
from bot.forge.references import links
from bot.forge.settings import leads_into
from bot.problem import Problem

URL = "https://github.com/acme/shop"
SHOP = Forges([GitHubSettings()], {}, None).repository(URL)
END = "##[error]Process completed with exit code 1."


async def quoted(shop, text):
    [reference] = shop.references(text)
    return [(each.about, each.author, each.text) for each in await shop.quote(reference)]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Fix #123.", "#123"),
        ("#12 is back, see (#3), GH-4 and gh-12", "#12 #3 #4"),
        ("Acme/Shop#5 but not acme/shop2#6, evil-acme/shop#7 or PR other/shop#8", "#5"),
        ("issue 12, PR 13, pr#14, pull request #15, issue #123456", "#12 #13 #14 #15 #123456"),
        ("#1/#2, *#3* and _#4_", "#1 #2 #3 #4"),
        (f"<{URL}/issues/9|the bug> and {URL}/pull/10/files.", "#9 #10"),
        (f"{URL}/pull/10#issuecomment-77 github.com/ACME/shop/issues/11", "#10 #11"),
        (f"{URL}/actions/runs/345?pr=1 {URL}/actions/runs/345", "run 345"),
        (f"{URL}/actions/runs/345/attempts/2", "run 345, attempt 2"),
        (f"{URL}/actions/runs/345/job/67#step:3:1 {URL}/runs/67", "job 67"),
        (f"{URL}/pull/3/checks?check_run_id=68", "job 68"),
        (f"[#4]({URL}/issues/4) [#5](https://github.com/other/shop/issues/5)", "#4"),
        (f"{URL}ping/issues/1 https://example.com/acme/shop/issues/2 {URL}/pull/new/3", ""),
        ("#123456 #fff #000 #12345678 #1a2b3c color: #333; &#123; <#123>", ""),
        ("https://example.com/#12 example.com/page/#13 https://example.com/acme/shop#14", ""),
        ("tissue 12, PR 1.5, issue 2026-01-01, #12th, C#7", ""),
        ("#0 0x00007f in raise ()\n#1 main (file:///a.dart:3)\nas in #7", "#7"),
        ("#1 /var/www/a.php(3): f()\n#2 {main}\n#3  0x0040 in f\n#8 [build 2/5] RUN make", ""),
        ("see ```#1``` then #2\n~~~\n#3\n~~~\n```\n#4", "#2"),
    ],
)
def test_references_come_in_order_and_once(text, found):
    assert " ".join(map(str, SHOP.references(text))) == found


def test_a_huge_paste_is_read_quickly():
    started = time.process_time()
    for piece in ("a", "a.", "a/", "[", "#1 a (", "color ", "> ", "`"):
        SHOP.references(piece * 20_000)
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    ("text", "remote", "is_linked"),
    [
        ("see https://github.com/acme/shop/issues/1.", "git@github.com:acme/shop.git", True),
        ("[it](https://www.github.com/ACME/Shop/pull/1/files)", f"{URL}/", True),
        ("github.com/acme/shop/actions/runs/5", "ssh://git@ssh.github.com:443/acme/shop", True),
        ("fix acme/shop#12", URL, True),
        ("<https://github.com/acme/shop/blob/main/a.py#L3>", URL, True),
        ("https://github.com/acme/shop.git", "https://me:pass@github.com/acme/shop", True),
        ("https://example.com/a/b/c/-/merge_requests/3", "ssh://example.com:22/a/b/c.git", True),
        ("https://github.com/acme/shop-api/issues/1", URL, False),
        ("https://github.com.example.com/acme/shop/issues/1", URL, False),
        ("https://github.com:8443/acme/shop/issues/1", URL, False),
        ("https://github.com:port/acme/shop/issues/1", URL, False),
        ("https://example.com/?to=https://github.com/acme/shop/issues/1", URL, False),
        ("at github.com/acme/shop/cart.Total", URL, False),
        ("```https://github.com/acme/shop/issues/1```", URL, False),
        ("fix #12", URL, False),
        ("https://example.com/srv/shop", "/srv/shop", False),
    ],
)
def test_which_links_lead_into_a_repository(text, remote, is_linked):
    assert any(leads_into(link, remote) for link in links(text, [GitHubSettings()])) == is_linked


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
        "Changed files (1): cart.py (added, +1 -0)\nFailed checks: tests\n\nIt was off by one."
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
    with pytest.raises(NotFound, match="moved #1 out of acme/shop"):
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
