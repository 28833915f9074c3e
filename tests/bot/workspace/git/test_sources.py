from ipaddress import ip_address

import pytest

from bot.workspace.git.submodules import Forbidden, Source, absolute, source_for

TOP = "https://git.corp/acme/shop"
NAMES = {"example.com": ["93.184.216.34"], "mixed.example.com": ["93.184.216.34", "10.0.0.1"]}


async def decide(url, holder=TOP, listed=()):
    async def resolve(name):
        return [ip_address(address) for address in NAMES.get(name, [])]

    return await source_for(url, holder=holder, top=TOP, listed=listed, resolve=resolve)


@pytest.mark.parametrize(
    ("url", "holder", "expected"),
    [
        ("../lib.git", TOP, "https://git.corp/acme/lib.git"),
        ("./lib", f"{TOP}/", f"{TOP}/lib"),
        ("../../../../example.com/lib", TOP, "https://git.corp/example.com/lib"),
        ("../../other/lib", "git@git.corp:acme/shop", "git@git.corp:other/lib"),
        ("../lib", "/srv/shop", "/srv/lib"),
        ("../lib", "file:///srv/shop", "file:///srv/lib"),
        ("https://token@example.com/lib", TOP, "https://example.com/lib"),
    ],
)
def test_an_address_is_relative_to_its_holder_and_never_leaves_that_server(url, holder, expected):
    assert absolute(url, holder) == expected


@pytest.mark.parametrize(
    "url",
    [
        "https://example.com/lib",
        "http://example.com/lib",
        "git://example.com/lib",
        "git@example.com:lib",
        "ssh://git@example.com/lib",
    ],
)
async def test_a_public_host_is_asked_over_https_at_the_checked_address(url):
    assert await decide(url) == Source(
        "https://example.com/lib", anonymous=True, pinned="example.com:443:93.184.216.34"
    )


@pytest.mark.parametrize(
    "url",
    [
        "/srv/secret",
        "secret",
        "file:///srv/secret",
        "ext::sh -c true",
        "fd::3",
        "--upload-pack=true",
        "ftp://example.com/lib",
        "https://example.com:8443/lib",
        "https://git.corp:8443/lib",
        "http://git.corp/lib",
        "https://localhost/lib",
        "https://10.0.0.1/lib",
        "https://0x7f.1/lib",
        "https://[::1]/lib",
        "https://mixed.example.com/lib",
        "https://unknown.example.com/lib",
        "https://git.corp\\@example.com/lib",
    ],
)
async def test_anything_else_is_forbidden(url):
    with pytest.raises(Forbidden):
        await decide(url)


async def test_credentials_go_only_to_what_the_operator_lists():
    url = "https://git.corp/acme/payroll"
    assert await decide(url) == Source(url, anonymous=True)
    assert await decide(url, listed=[url]) == Source(url, anonymous=False)


async def test_a_local_repository_may_name_only_its_neighbours():
    assert (await decide("/srv/lib", holder="/srv/shop")).url == "/srv/lib"
    for url in ("/srv/data/mirrors/other.git", "/srv/../etc", "/srv/.."):
        with pytest.raises(Forbidden):
            await decide(url, holder="/srv/shop")
