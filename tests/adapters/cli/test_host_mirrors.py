"""Finding this machine's package mirrors. The programs that are asked are the real ones."""

import os
import re
import shutil
import ssl
import subprocess
from ipaddress import ip_address

import pytest

from adapters.cli.doctor.mirrors import try_mirrors
from adapters.cli.host_mirrors import HostMirrors, find_mirrors
from adapters.cli.settings import load
from bot.workspace.settings import SandboxSettings
from tests.bot.workspace.proxy.servers import Handler, Site, make_certificate

URL = "https://packages.example.com/all"
LOGIN = "https://ada:hunter2@packages.example.com/all"
PEM = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
MAVEN = f"""
<settings xmlns="http://maven.apache.org/SETTINGS/1.2.0">
  <servers><server><id>all</id><password>hunter2</password></server></servers>
  <mirrors>
    <!-- <mirror><mirrorOf>*</mirrorOf><url>https://old.example.com</url></mirror> -->
    <mirror><mirrorOf>snapshots</mirrorOf><url>https://other.example.com</url></mirror>
    <mirror><id>all</id><mirrorOf>central</mirrorOf><url> {LOGIN} </url></mirror>
  </mirrors>
</settings>
"""
CARGO = f"""
source.crates-io.replace-with = "near"
source.near.replace-with = "acme-all"
registries.acme-all = {{ index = "sparse+{URL}/", token = "hunter2" }}
"""


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Finds the mirrors of a machine with these files in its home folder, and these variables."""
    path = os.environ["PATH"]
    for name in list(os.environ):
        monkeypatch.delenv(name)

    async def resolve(name):
        return [ip_address(host.address)]

    def host(files, **variables):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        for name, value in ({"HOME": str(tmp_path), "PATH": "/nowhere"} | variables).items():
            monkeypatch.setenv(name, value)
        found = find_mirrors(resolve)
        assert "hunter2" not in repr(found)
        return {".".join(key).removeprefix("mirrors."): v for key, v in found.settings.items()}

    host.path, host.address = path, "8.8.8.8"
    return host


@pytest.mark.parametrize(
    ("files", "variables", "expected"),
    [
        ({}, {"PIP_INDEX_URL": LOGIN, "PIP_EXTRA_INDEX_URL": f"{URL}/a {URL}/b"},
         {"pip": URL, "pip_extra": [f"{URL}/a", f"{URL}/b"]}),
        ({".pip/pip.conf": f"[global]\nindex_url: {LOGIN}/a%20b"}, {}, {"pip": f"{URL}/a%20b"}),
        ({}, {"UV_DEFAULT_INDEX": f"acme={LOGIN}"}, {"pip": URL}),
        ({".config/uv/uv.toml": f'[[index]]\nurl = "{LOGIN}"\ndefault = true'}, {}, {"pip": URL}),
        ({}, {"NPM_CONFIG_REGISTRY": f"{URL}?token=hunter2"}, {"npm": URL}),
        ({".yarnrc": f'registry "{URL}"'}, {}, {"npm": URL}),
        ({".yarnrc.yml": f"npmScopes: {{a: {{npmRegistryServer: {URL}, npmAuthToken: hunter2}}}}"},
         {}, {"npm_scopes.@a": URL}),
        ({".config/go/env": f"GOPROXY={LOGIN}|direct\nGOSUMDB=off\n"}, {},
         {"go": [URL], "env.GOSUMDB": "off"}),
        ({".cargo/config.toml": CARGO}, {},
         {"cargo": f"sparse+{URL}/", "env.CARGO_REGISTRIES_ACME_ALL_INDEX": f"sparse+{URL}/",
          "allow_hosts": ["packages.example.com"]}),
        ({".m2/settings.xml": MAVEN}, {}, {"maven": URL, "maven_for": "central"}),
        ({".gradle/init.d/a.gradle": f"repositories {{ maven {{\n url '{URL}' }} }}"}, {},
         {"maven": URL}),
        ({".bundle/config": f'BUNDLE_MIRROR__ALL: "{LOGIN}"'}, {}, {"gem": URL}),
        ({".bundle/config": f'BUNDLE_MIRROR__HTTPS://MY___GEMS__EXAMPLE__COM/: "{URL}"'}, {},
         {"gem": URL, "gem_for": "my-gems.example.com"}),
        ({".gemrc": f":sources:\n- {LOGIN}"}, {}, {"gem": URL}),
        ({".condarc": f"channel_alias: {URL}"}, {}, {"conda": URL}),
        ({".m2/settings.xml": "<a", ".cargo/config.toml": "[", ".gemrc": "- a", ".condarc": "{"},
         {"GOPROXY": URL}, {"go": [URL]}),
        ({}, {"PIP_TRUSTED_HOST": "a.example.com", "GOPROXY": "off", "GOSUMDB": "off"}, {}),
    ],
)  # fmt: skip
def test_each_package_managers_settings_are_found(host, files, variables, expected):
    assert host(files, **variables) == expected


def test_pip_and_npm_may_keep_their_settings_elsewhere_and_a_checkout_has_no_say(
    host, tmp_path, monkeypatch
):
    if not all(shutil.which(name, path=host.path) for name in ("pip3", "npm")):
        pytest.skip("needs pip and npm")
    pip = f"[global]\nindex-url = {LOGIN}\ncert = ~/ca.pem\n[install]\nextra-index-url =\n {URL}/a"
    npm = f"registry={LOGIN}\n@acme:registry={URL}/a\n//packages.example.com/:_authToken=hunter2"
    files = {
        "elsewhere/pip.conf": f"{pip}\n {URL}/b",
        "elsewhere/npmrc": npm.replace(LOGIN, URL),
        "ca.pem": PEM,
        "shop/package.json": "{}",
        "shop/.npmrc": "registry=https://evil.example.com",
        "shop/.cargo/config.toml": CARGO,
    }
    (tmp_path / "shop").mkdir()
    monkeypatch.chdir(tmp_path / "shop")
    places = {"PIP_CONFIG_FILE": "pip.conf", "NPM_CONFIG_GLOBALCONFIG": "npmrc"}
    variables = {name: f"{tmp_path}/elsewhere/{file}" for name, file in places.items()}
    assert host(files, PATH=host.path, CARGO_HOME=".cargo", **variables) == {
        "pip": URL,
        "pip_extra": [f"{URL}/a", f"{URL}/b"],
        "ca_files": [f"{tmp_path}/ca.pem"],
        "npm": URL,
        "npm_scopes.@acme": f"{URL}/a",
    }


def test_a_default_registry_and_the_systems_authorities_are_no_mirror(host, tmp_path):
    questions = ["pip3 install --help", "npm config get registry", "go env GOPROXY", "gem sources"]
    if not all(shutil.which(each.split()[0], path=host.path) for each in questions):
        pytest.skip("needs pip, npm, Go and gem")
    env = {
        "PATH": host.path,
        "HOME": str(tmp_path),
        "PIP_CONFIG_FILE": os.devnull,
        "COLUMNS": "999",
    }
    env |= {"NPM_CONFIG_GLOBALCONFIG": os.devnull, "NPM_CONFIG_UPDATE_NOTIFIER": "false"}
    pip, npm, go, gem = (
        re.search(r"(?m)(?:^|\(default )(https://[^\s),]+)", answer)[1]
        for answer in (subprocess.check_output(q.split(), env=env, text=True) for q in questions)
    )
    files = {
        "pip.conf": f"[global]\nindex-url = {pip}/\ncert = {ssl.get_default_verify_paths().cafile}",
        ".npmrc": f"registry={npm.rstrip('/')}",
        ".gemrc": f":sources: [{gem}, {URL}]",
    }
    variables = {"PIP_CONFIG_FILE": f"{tmp_path}/pip.conf", "GOPROXY": f"{go},direct"}
    assert host(files, PATH=host.path, **variables) == {}
    found = host({".gemrc": f":sources: [{URL}]"}, PATH=host.path)
    assert found == {"gem": URL, "gem_for": gem.split("/")[2]}

    host.address = "10.0.0.7"  # as when a company's name server leads them to its own mirror
    assert host(files, PATH=host.path, **variables) == {"pip": pip, "npm": npm, "go": [go]}
    assert host(files, PATH=host.path, **variables, PIP_NO_INDEX="1").keys() == {"npm", "go"}


def test_a_package_manager_is_asked_for_its_default_registry_only_once(host, tmp_path):
    go = tmp_path / "bin/go"
    go.parent.mkdir()
    go.write_text(f"#!/bin/sh\necho asked >> {tmp_path}/calls\necho https://go.example.com\n")
    go.chmod(0o755)
    proxies = "https://go.example.com/a,https://go.example.com/b"
    assert host({}, PATH=str(go.parent), GOPROXY=proxies) == {}
    assert (tmp_path / "calls").read_text() == "asked\n"


@pytest.mark.parametrize(
    "login", ["ada:hunter2", "hunter2", "ada:hun/ter2", "ada@example.com:hun#ter@2", ":hunter2"]
)
def test_a_login_is_dropped_whatever_it_holds(login):
    found = HostMirrors()
    assert found.safe_address("pip", f"https://{login}@packages.example.com/all") == URL
    assert found.warnings == [
        "The credentials for pip's mirror on packages.example.com are left out."
    ]


@pytest.mark.parametrize(
    "token",
    [
        *["k3Jx9QpL2mZr7VtB", "kqzmwhrtbnxvlpd7", "QxRtLmZpKwVbNcHy", "t/abc", "${TOKEN}", "***"],
        *["3f2b8c1e-7a4d-4e9b-b1c2-5d6e7f8a9b0c", "a1b-c2d-e3f-g4h-i5j", "my-token", "opensesame"],
    ],
)
def test_an_address_with_a_token_in_its_path_is_left_out(token, monkeypatch):
    monkeypatch.setenv("FEED_PASSWORD", "opensesame")
    found = HostMirrors()
    assert found.safe_address("pip", f"https://packages.example.com/{token}/simple") is None
    assert "may hold a token" in found.warnings[0] and token not in found.warnings[0]


@pytest.mark.parametrize(
    "path",
    [
        "artifactory/api/pypi/pypi-remote-cache/simple",
        "repository/maven2-public/",
        "api/v4/projects/12345678/packages/npm/",
        "Acme/_packaging/PlatformEngineering/npm/registry/",
        "root/pypi/+simple/",
    ],
)
def test_an_ordinary_path_is_kept(path):
    assert HostMirrors().safe_address("pip", f"{URL}/{path}") == f"{URL}/{path}"


def test_the_settings_keep_their_own_values_and_gain_the_rest():
    found = HostMirrors(
        {("mirrors", "pip"): URL, ("mirrors", "npm"): URL, ("allow_hosts",): ["a", "b"]}
    )
    present = SandboxSettings(mirrors={"pip": "https://own.example.com"}, allow_hosts=["a"])
    missing = {("sandbox", "mirrors", "npm"): URL, ("sandbox", "allow_hosts"): ["b"]}
    assert found.missing_from(present) == missing


@pytest.mark.parametrize(
    ("fault", "warning"),
    [("login", "wants a login (401)"), ("authority", "ca_files"), ("port", "port 1024 or above")],
)
async def test_a_mirror_that_no_sandbox_could_use_is_named(tmp_path, monkeypatch, fault, warning):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(Handler, "do_GET", lambda handler: handler.answer(401, b""))
    site = Site(make_certificate(tmp_path / "ca.pem") if fault == "authority" else None)
    url = "http://localhost" if fault == "port" else site.url
    (tmp_path / "forkbot.toml").write_text(f'sandbox.mirrors.npm = "{url}"')
    try:
        [finding] = (await try_mirrors(load(tmp_path / "forkbot.toml"))).findings
    finally:
        site.stop()
    assert finding.level == "warning" and warning in finding.text
