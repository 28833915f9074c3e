"""GitHub's refusals and rate limits, and the cache of its responses."""

import time

import anyio
import httpx
import pytest

from bot.forge.errors import AccessDenied, NotFound, TransientError
from bot.forge.forges import Forges
from bot.forge.github.api import ResponseCache
from bot.forge.github.settings import GitHubSettings
from bot.problem import Problem
from tests.standins.git import TOKEN


async def _silent(request):
    await anyio.sleep_forever()


def _unreachable(request):
    raise httpx.ConnectError("No route")


async def test_each_refusal_names_cause_and_remedy(github, shop):
    sso = "required; url=https://github.com/orgs/acme/sso?authorization_request=A"
    scopes = {"X-OAuth-Scopes": "gist", "X-Accepted-OAuth-Scopes": "repo, public_repo"}
    either = {"X-Accepted-GitHub-Permissions": "pull_requests=read,contents=read; issues=read"}
    for status, headers, kind, words in [
        (401, {}, Problem, "Put a new one in GITHUB_TOKEN"),
        (403, {"X-GitHub-SSO": sso}, AccessDenied, "for acme's single sign-on"),
        (403, scopes, AccessDenied, "scope `public_repo` or `repo`"),
        (403, either, AccessDenied, '"Pull requests: read" and "Contents: read" or "Issues: read"'),
        (404, {"X-OAuth-Scopes": ""}, NotFound, "scope `repo`"),
        (404, {"X-OAuth-Scopes": "repo"}, NotFound, "pull request #7 in acme/shop, or hides it"),
        (410, {}, NotFound, "no longer has"),
        (502, {}, TransientError, "502: No [secret]"),
    ]:
        github.fail_once(status, f"No {TOKEN}", headers)
        with pytest.raises(Problem) as raised:
            await shop.pull(7)
        assert type(raised.value) is kind
        assert words in str(raised.value)
        assert TOKEN not in str(raised.value)


async def test_a_renewed_token_works_again(github, shop, number):
    github.expire_token()
    with pytest.raises(Problem, match=r"Bad credentials.*expired"):
        await (await shop.poll(number)).news(())
    github.renew_token()
    assert await (await shop.poll(number)).news(()) == []


async def test_a_token_that_only_reads_is_told_what_it_lacks(github, shop, number):
    github.deny("pull_requests=write")
    with pytest.raises(AccessDenied, match='"Pull requests: write"'):
        await shop.update_pull(number, title="New")


@pytest.mark.parametrize(
    ("secondary", "seconds", "words"),
    [(None, 570, "10 minutes"), ({"Retry-After": "90"}, 90, "2 minutes"), ({}, 60, "a minute")],
)
async def test_nothing_is_asked_until_a_rate_limit_ends(
    github, shop, number, monkeypatch, secondary, seconds, words
):
    if secondary is None:
        github.exhaust_rate_limit(seconds)
    else:
        github.fail_once(403, "You have exceeded a secondary rate limit.", secondary)
    with pytest.raises(TransientError, match=rf"until \d\d:\d\d:\d\d UTC. Try again in {words}"):
        await shop.pull(number)
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + seconds - 10)
    with pytest.raises(TransientError):
        await shop.pull(number)
    assert len(github.requests) == 1
    monkeypatch.setattr(time, "time", lambda: now + seconds + 2)
    assert (await shop.pull(number)).number == number


async def test_without_a_token_only_public_things_are_read(github, connect, number):
    forge = connect(" ")
    shop = forge.repository(github.repo.url)
    assert not forge.repository(github.repo.url).has_credentials
    with pytest.raises(NotFound, match="If it is private: Set GITHUB_TOKEN"):
        await shop.pull(number)
    github.repo.public = True
    assert (await shop.pull(number)).title == "Mend the total"
    with pytest.raises(Problem, match="needs a GitHub token"):
        await shop.update_pull(number, title="New")


async def test_a_mangled_token_is_neither_sent_nor_shown(github, connect):
    with pytest.raises(Problem, match=r"^GITHUB_TOKEN holds characters that no token has"):
        await connect("ghp_one\ntwo").repository(github.repo.url).pull(1)
    assert github.requests == []


async def test_a_redirect_to_another_host_is_not_followed(github, shop):
    for _ in range(2):
        github.fail_once(301, "Moved Permanently", {"Location": f"{github.storage_url}/1"})
    with pytest.raises(Problem, match="the token goes nowhere else"):
        await shop.pull(1)


@pytest.mark.parametrize(
    ("server", "words"),
    [
        (_silent, "could not be reached.*TimeoutError"),
        (_unreachable, "could not be reached.*No route"),
        (lambda request: httpx.Response(200, html="<p>Sign in"), "could not be read"),
        (lambda request: httpx.Response(200, json={"number": "x"}), "could not be read"),
        (lambda request: httpx.Response(503, html="<p>Unicorn"), "503: Service Unavailable"),
    ],
)
async def test_a_broken_way_to_github_may_pass(monkeypatch, server, words):
    monkeypatch.setattr("bot.forge.github.api.TIMEOUT_SECONDS", 0.05)
    async with httpx.AsyncClient(transport=httpx.MockTransport(server)) as client:
        github = Forges(
            [GitHubSettings(url="https://github.invalid")], {"GITHUB_TOKEN": TOKEN}, client
        )
        with pytest.raises(TransientError, match=words):
            await github.repository("git@github.invalid:acme/shop").pull(1)


def test_the_cache_drops_what_was_used_longest_ago():
    cache, entry = ResponseCache(max_bytes=80), ("etag", None, {"a": 1}, None)
    cache["a"] = cache["b"] = cache["b"] = entry
    assert cache["a"] == entry
    cache["c"] = entry
    assert list(cache) == ["a", "c"]


def test_a_response_larger_than_the_cache_is_left_out():
    cache = ResponseCache(max_bytes=100)
    cache["small"] = ("etag", None, {"a": 1}, None)
    cache["large"] = ("etag", None, list(range(1000)), None)
    assert list(cache) == ["small"]
