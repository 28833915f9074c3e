"""Real package managers install from `[sandbox.mirrors]`, which is at a private address."""

import pytest
from pydantic import ValidationError

from bot.workspace.package_mirrors import MirrorSettings
from tests.bot.workspace.fixtures import sh
from tests.bot.workspace.proxy import indexes
from tests.bot.workspace.proxy.servers import ADDRESS
from tests.bot.workspace.proxy.test_toolchains import IMPORT, INDEX, REQUIRE, by_name, toolchains
from tests.bot.workspace.sandbox.test_developer_tools import require

PARENT = "<groupId>com.example</groupId><artifactId>greeting</artifactId><version>1.0</version>"
MANAGERS = {  # the setting, the index, and a script that names no address
    "pip": ("pip", indexes.python, f"python3 -m pip install -q --target . greeting; {IMPORT}"),
    "uv": ("pip", indexes.python, f"uv init; uv add greeting; uv run {IMPORT}"),
    "npm": ("npm", indexes.node, f"npm install --no-audit greeting; {REQUIRE}"),
    "pnpm": ("npm", indexes.node, f"pnpm add greeting; {REQUIRE}"),
    "yarn": (
        "npm",
        indexes.node,
        f"echo {{}} > package.json; YARN_NODE_LINKER=node-modules yarn add greeting; {REQUIRE}",
    ),
    "mvn": (
        "maven",
        indexes.java,
        f"""
        echo '{indexes.POM.format(name="app", more=f"<parent>{PARENT}</parent>")}' > pom.xml
        mvn --batch-mode --quiet validate; grep -rho installed ~/.m2
        """,
    ),
    "gradle": (
        "maven",
        indexes.java,
        """
        cat > build.gradle <<END
        repositories { mavenCentral() }
        configurations { wanted }
        dependencies { wanted 'com.example:greeting:1.0@pom' }
        println(configurations.wanted.singleFile.text.find('installed'))\nEND
        touch settings.gradle; gradle --quiet --no-daemon help | grep -x installed
        """,
    ),
    "cargo": (
        "cargo",
        indexes.rust,
        """
        cargo init --quiet --name app; echo 'greeting = "1"' >> Cargo.toml
        cargo fetch --quiet; grep -rho installed ~/.cargo/registry/src
        """,
    ),
    "go": (
        "go",
        indexes.go,
        """
        go mod init app; GOSUMDB=off go mod download example.com/greeting@v1.0.0
        grep -rho installed ~/go/pkg/mod/example.com
        """,
    ),
    "gem": ("gem", indexes.ruby, "gem install -N greeting; ruby -rgreeting -e 'puts TEXT'"),
    "bundle": (
        "gem",
        indexes.ruby,
        """
        bundle init; echo 'gem "greeting"' >> Gemfile
        bundle install; bundle exec ruby -rgreeting -e 'puts TEXT'
        """,
    ),
}


async def installs(configured, index, program, mirrors=None, **sandbox):
    key, make_pages, script = MANAGERS[program]
    url = by_name(index)
    index.pages = make_pages(url)
    mirrors = {key: f"sparse+{url}/" if key == "cargo" else url, **(mirrors or {})}
    settings = {"toolchains": toolchains(), "mirrors": mirrors, **sandbox}
    workspace = await configured(names={INDEX: ADDRESS}, sandbox=settings)
    await require(workspace, "python3" if program == "pip" else program)
    return (await sh(workspace, script)).endswith("installed") and not workspace.take_notes()


@pytest.mark.slow
@pytest.mark.parametrize("program", MANAGERS)
async def test_a_package_manager_uses_its_mirror_even_over_plain_http(configured, site, program):
    assert await installs(configured, site, program)


@pytest.mark.slow
async def test_bundler_takes_only_the_named_source_from_its_mirror(configured):
    mirrors = {"gem": "https://a.example.com/", "gem_for": "my-gems.example.com"}
    workspace = await configured(sandbox={"mirrors": mirrors})
    await require(workspace, "bundle")
    sources = "https://my-gems.example.com/ https://own.example.com/"
    script = f"ruby -rbundler -e 'ARGV.each {{ puts Bundler.settings.mirror_for(_1) }}' {sources}"
    assert await sh(workspace, script) == "https://a.example.com/\nhttps://own.example.com/"


@pytest.mark.slow
async def test_a_mirror_may_have_an_authority_of_its_own(configured, serve, certificate):
    assert await installs(configured, serve(certificate), "npm", ca_files=[certificate])


@pytest.mark.slow
@pytest.mark.parametrize("program", ["pip", "npm"])
async def test_a_mirror_may_go_unverified(configured, serve, certificate, program):
    index = serve(certificate)
    host = by_name(index).removeprefix("https://")
    assert await installs(configured, index, program, {"unverified": [host]})


async def test_a_project_and_the_operator_overrule_a_mirror(configured):
    mirrors = {"npm": "https://a.example.com", "npm_scopes": {"@acme": "https://b.example.com"}}
    settings = {"mirrors": mirrors | {"go": "https://a.example.com"}, "env": {"GOPROXY": "off"}}
    workspace = await configured(sandbox=settings)
    await require(workspace, "npm")
    script = """
        echo {} > package.json; echo registry=https://own.example.com > .npmrc
        npm config get registry; npm config get @acme:registry; echo $GOPROXY
    """
    lines = [line.rstrip("/") for line in (await sh(workspace, script)).split()]
    assert lines == ["https://own.example.com", "https://b.example.com", "off"]


@pytest.mark.parametrize(
    "url",
    [
        "https://ada:hunter2@example.com/simple",
        "https://example.com/simple?token=hunter2",
        "https://example.com/'+hunter2+'",
        "https://example.com/\nhunter2",
        "file:///hunter2",
    ],
)
def test_an_address_with_a_secret_or_markup_is_refused_without_being_quoted(url):
    with pytest.raises(ValidationError) as raised:
        MirrorSettings(pip=url)
    assert "hunter2" not in raised.value.errors()[0]["msg"]
