"""The REST client that GitLab and Gitea share, against a transport that opens no socket."""

import time
from email.utils import formatdate

import httpx
import pytest

from bot.forge import rest
from bot.forge.errors import (
    AccessDenied,
    ForgeRateLimited,
    InvalidRequest,
    NotFound,
    TransientError,
)
from bot.forge.gitea.settings import GiteaSettings
from bot.forge.rest import Moved, RestClient
from bot.problem import Problem

TOKEN = "0123456789abcdef0123456789abcdef01234567"
API = "https://git.example.com/api/v1"


def connect(answer, token=TOKEN, **options):
    """Return a client whose requests `answer` serves, and the list of those that it has sent."""

    def handle(request):
        sent.append(request)
        return answer(request)

    sent = []
    # The shared HTTP client's own habits must not decide where the token goes.
    client = httpx.AsyncClient(transport=httpx.MockTransport(handle), follow_redirects=True)
    return RestClient(GiteaSettings(url="https://git.example.com"), token, client, **options), sent


def always(status, **response):
    return lambda request: httpx.Response(status, **response)


async def test_short_pages_are_walked_on_this_server_whatever_their_links_say():
    def answer(request):
        page = int(request.url.params["page"])
        link = {"Link": '<https://other.example.com/list>; rel="next"'} if page < 3 else {}
        return httpx.Response(200, json=[page], headers=link)

    client, sent = connect(answer)
    assert await client.get_all(int, "list", "a list", {"limit": 50}) == [1, 2, 3]
    assert [str(each.url) for each in sent] == [f"{API}/list?limit=50&page={n}" for n in (1, 2, 3)]
    assert {each.headers["authorization"] for each in sent} == {f"Bearer {TOKEN}"}


@pytest.mark.parametrize(
    ("page", "items", "requests"), [("null", 0, 1), ("[]", 0, 1), (str([1] * 300), 1000, 4)]
)
async def test_a_list_that_always_links_on_still_ends(page, items, requests):
    client, sent = connect(always(200, text=page, headers={"Link": f'<{API}/list>; rel="next"'}))
    assert (len(await client.get_all(int, "list", "a list")), len(sent)) == (items, requests)


@pytest.mark.parametrize(
    ("status", "kind", "words"),
    [
        (401, Problem, r"refused the token \(No way\): it has expired.*GITEA_TOKEN"),
        (403, AccessDenied, r"denied access to the cart \(No way\)\. Check the token's scopes"),
        (404, NotFound, "did not find the cart, or hides it"),
        (422, InvalidRequest, r"the cart \(422: No way\)"),
        (502, TransientError, r"\(502: No way\)\. Try again"),
    ],
)
async def test_a_refusal_gives_its_cause_and_is_not_repeated(status, kind, words):
    client, sent = connect(always(status, json={"message": "No\nway."}))
    with pytest.raises(Problem, match=words) as refusal:
        await client.request(dict, "POST", "cart", "the cart", {})
    assert (type(refusal.value), len(sent)) == (kind, 1)


@pytest.mark.parametrize(("status", "kind"), [(401, AccessDenied), (404, NotFound)])
async def test_without_a_token_it_asks_for_one_and_writes_nothing(status, kind):
    client, sent = connect(always(status), token=None)
    with pytest.raises(kind, match=r"without a token\. Set GITEA_TOKEN"):
        await client.get(dict, "cart", "the cart")
    with pytest.raises(Problem, match="needs a Gitea token"):
        await client.request(dict, "POST", "cart", "the cart", {})
    assert [(each.method, "authorization" in each.headers) for each in sent] == [("GET", False)]


async def test_a_token_with_a_line_break_is_not_sent():
    client, sent = connect(always(200), token="first\nsecond")
    with pytest.raises(Problem, match="GITEA_TOKEN holds characters"):
        await client.get(dict, "cart", "the cart")
    assert sent == []


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("120", 120),
        (formatdate(1_000_300, usegmt=True), 300),
        (formatdate(999_000, usegmt=True), 1),  # the server's clock is behind
        ("soon", 60),
        ("9" * 30, 3600),
    ],
)
async def test_nothing_is_sent_until_a_rate_limit_ends(monkeypatch, header, seconds):
    monkeypatch.setattr(time, "time", lambda: now)
    now = 1_000_000
    answers = [httpx.Response(429, headers={"Retry-After": header}), httpx.Response(200, json=7)]
    client, sent = connect(lambda request: answers.pop(0))
    for step in (seconds - 1, 1):
        with pytest.raises(ForgeRateLimited) as limit:
            await client.get(int, "total", "the total")
        assert (limit.value.until, len(sent)) == (1_000_000 + seconds, 1)
        now += step
    assert await client.get(int, "total", "the total") == 7


@pytest.mark.parametrize(
    "location",
    [
        "https://other.example.com/api/v1/cart",
        "//other.example.com/api/v1/cart",
        "https://git.example.com:8443/api/v1/cart",
        "http://git.example.com/api/v1/cart",
        "/api/v1/../../login",
        "/api/v10/cart",
    ],
)
async def test_a_redirect_out_of_the_api_is_not_followed(location):
    client, sent = connect(always(302, headers={"Location": location}))
    with pytest.raises(Moved, match="has moved the cart"):
        await client.get(dict, "cart", "the cart")
    assert [str(each.url) for each in sent] == [f"{API}/cart"]


async def test_only_a_read_follows_a_redirect_within_the_api():
    def answer(request):
        if request.url.path.endswith("/new"):
            return httpx.Response(200, json=request.headers["authorization"] == f"Bearer {TOKEN}")
        return httpx.Response(301, headers={"Location": "/api/v1/new"})

    assert await connect(answer)[0].get(bool, "old", "the cart") is True
    for method, options in (("POST", {}), ("GET", {"follows_moves": False})):
        client, sent = connect(answer, **options)
        with pytest.raises(Moved) as moved:
            await client.request(bool, method, "old", "the cart")
        assert (moved.value.location, len(sent)) == ("/api/v1/new", 1)

    client, sent = connect(always(301, headers={"Location": "/api/v1/loop"}))
    with pytest.raises(Moved):
        await client.get(bool, "loop", "the cart")
    assert len(sent) == 4


async def test_the_token_is_masked_in_whatever_comes_back():
    def fail(request):
        raise httpx.ConnectError(f"no route for {TOKEN}")

    assert TOKEN not in await connect(always(200, json=f"It is {TOKEN}"))[0].get(str, "a", "a")
    for answer, cause in ((always(403, json={"error": f"bad {TOKEN}"}), "bad"), (fail, "no route")):
        with pytest.raises(Problem, match=cause) as problem:
            await connect(answer)[0].get(str, "cart", "the cart")
        assert TOKEN not in str(problem.value)


async def test_a_reply_that_is_empty_strange_or_huge(monkeypatch):
    assert await connect(always(204))[0].request(type(None), "DELETE", "cart", "the cart") is None
    with pytest.raises(TransientError, match=r"could not be read.*`api_url` in \[gitea\]"):
        await connect(always(200, text="<html>Sign in</html>"))[0].get(dict, "cart", "the cart")
    monkeypatch.setattr(rest, "_MAX_REPLY", 1 << 20)
    with pytest.raises(Problem, match="sent over 1 MB for the cart"):
        await connect(always(200, json="x" * (1 << 20)))[0].get(str, "cart", "the cart")
