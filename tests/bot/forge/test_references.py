import time

import pytest

from bot.forge.github.references import links
from bot.forge.github.repository import GitHub
from bot.forge.github.settings import GitHubSettings, leads_into

URL = "https://github.com/acme/shop"
SHOP = GitHub(GitHubSettings(), None, None).repository(URL)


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
    assert any(leads_into(link, remote) for link in links(text, GitHubSettings())) == is_linked
