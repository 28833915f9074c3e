"""Each language's HTTP clients and package managers work through the proxy, with no settings.

`.ci/run` installs them. For other versions, list their folders in FORKBOT_TOOLCHAINS, as in PATH.
"""

import os
import shutil
import subprocess
from functools import cache

import pytest

from bot.workspace.proxy import upstream as trust
from bot.workspace.proxy.clients import explain_direct_connection
from tests.bot.workspace.configured import call
from tests.bot.workspace.fixtures import sh
from tests.bot.workspace.proxy import indexes
from tests.bot.workspace.proxy.servers import ADDRESS, make_certificate
from tests.bot.workspace.sandbox.test_developer_tools import require

pytestmark = pytest.mark.slow

INDEX = "index.example.com"

JAVA = """
import java.net.URI;
import java.net.http.*;
class Get {
    public static void main(String[] urls) throws Exception {
        for (var url : urls) {
            System.out.write(URI.create(url).toURL().openStream().readAllBytes());
            var request = HttpRequest.newBuilder(URI.create(url)).build();
            var text = HttpResponse.BodyHandlers.ofString();
            System.out.print(HttpClient.newHttpClient().send(request, text).body());
        }
    }
}
"""
NODE = """
import http from "http"; import https from "https"; import { text } from "stream/consumers";
for (const url of process.argv.slice(2)) {
  const { get, Agent } = url.startsWith("https") ? https : http;
  const agent = new Agent({ keepAlive: true });
  process.stdout.write(await (await fetch(url)).text());
  process.stdout.write(await text(await new Promise((done) => get(url, { agent }, done))));
}
"""
GO = """
package main
import ("io"; "net/http"; "os")
func main() {
    for _, url := range os.Args[1:] {
        reply, err := http.Get(url)
        if err != nil { panic(err) }
        io.Copy(os.Stdout, reply.Body)
    }
}
"""
PYTHON = """
import sys, urllib.request
for url in sys.argv[1:]:
    print(urllib.request.urlopen(url).read().decode(), end="")
"""
RUBY = 'require "net/http"; ARGV.each { |url| print Net::HTTP.get(URI(url)) }'

CLIENTS = {  # the command, the program's text, and how often it asks for each URL
    "java": ("java Get.java", JAVA, 2),
    "node": ("node get.mjs", NODE, 2),
    "go": ("go run get.go", GO, 1),
    "python3": ("python3 get.py", PYTHON, 1),
    "ruby": ("ruby get.rb", RUBY, 1),
}

MAVEN_PROJECT = indexes.POM.format(
    name="app",
    more="""
    <parent><groupId>com.example</groupId><artifactId>greeting</artifactId><version>1.0</version>
    </parent>
    <repositories><repository><id>central</id><url>$URL</url></repository></repositories>
    """,
)
MAVEN = f"""
    echo "{MAVEN_PROJECT}" > pom.xml
    mvn --batch-mode --quiet validate
    grep -o installed ~/.m2/repository/com/example/greeting/1.0/greeting-1.0.pom
"""
IMPORT = "python3 -c 'import greeting; print(greeting.TEXT)'"
REQUIRE = "node -p 'require(\"greeting\")'"

MANAGERS = {
    "pip": (
        indexes.python,
        f"python3 -m pip install --quiet --index-url $URL --target . greeting; {IMPORT}",
    ),
    "uv": (indexes.python, f"uv init; uv add --default-index $URL greeting; uv run {IMPORT}"),
    "poetry": (
        indexes.python,
        f"""
        poetry init --no-interaction --author 'Ada <ada@example.com>'
        poetry source add own $URL; poetry add greeting; poetry run {IMPORT}
        """,
    ),
    "npm": (indexes.node, f"npm install --registry $URL --no-audit greeting; {REQUIRE}"),
    "pnpm": (indexes.node, f"pnpm add --registry $URL greeting; {REQUIRE}"),
    "yarn": (
        indexes.node,
        f"""
        export YARN_REGISTRY=$URL YARN_NPM_REGISTRY_SERVER=$URL YARN_NODE_LINKER=node-modules
        yarn --version | grep -q ^1 || unset YARN_REGISTRY
        echo {{}} > package.json; yarn add greeting; {REQUIRE}
        """,
    ),
    "mvn": (indexes.java, MAVEN),
    "gradle": (
        indexes.java,
        """
        cat > build.gradle <<END
        repositories { maven { url = '$URL' } }
        configurations { wanted }
        dependencies { wanted 'com.example:greeting:1.0@pom' }
        println(configurations.wanted.singleFile.text.find('installed'))\nEND
        gradle --quiet --no-daemon help | grep -x installed
        """,
    ),
    "cargo": (
        indexes.rust,
        """
        export CARGO_REGISTRIES_OWN_INDEX=sparse+$URL/
        cargo init --quiet --name app
        echo 'greeting = { version = "1", registry = "own" }' >> Cargo.toml
        echo 'fn main() { println!("{}", greeting::TEXT) }' > src/main.rs
        cargo run --quiet
        """,
    ),
    "go": (
        indexes.go,
        """
        export GOPROXY=$URL GOSUMDB=off
        printf 'module app\\nrequire example.com/greeting v1.0.0\\n' > go.mod
        echo 'package main; import "example.com/greeting"' > main.go
        echo 'func main() { println(greeting.Text) }' >> main.go
        go mod tidy; go run .
        """,
    ),
    "gem": (
        indexes.ruby,
        "gem install -N --clear-sources --source $URL greeting; ruby -rgreeting -e 'puts TEXT'",
    ),
    "bundle": (
        indexes.ruby,
        """
        printf 'source "%s"\\ngem "greeting"\\n' $URL > Gemfile
        bundle install; bundle exec ruby -rgreeting -e 'puts TEXT'
        """,
    ),
}


@cache
def toolchains():
    folders = [folder for folder in os.environ.get("FORKBOT_TOOLCHAINS", "").split(":") if folder]
    if shutil.which("rustup"):
        folders.append(subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip())
    return folders


@pytest.fixture
def company(configured, certificate, monkeypatch):
    """Makes sandboxes on a host where only the system's store holds the company's authority."""
    monkeypatch.setattr(trust, "_SYSTEM_BUNDLES", [certificate])

    async def company(*programs, allow_hosts=(INDEX,), **config):
        workspace = await configured(
            allow_hosts=allow_hosts,
            names={INDEX: ADDRESS},
            sandbox={"toolchains": toolchains()},
            **config,
        )
        await require(workspace, *programs)
        return workspace

    return company


def by_name(site):
    return site.url.replace(ADDRESS, INDEX)


async def write_client(workspace, program):
    command, text, _ = CLIENTS[program]
    await workspace.write(command.split()[-1], text.encode())
    return command


@pytest.mark.parametrize("program", CLIENTS)
async def test_a_standard_client_reaches_allowed_hosts_and_its_own_loopback_and_prints_no_more(
    company, serve, certificate, program
):
    plain, secure, on_loopback = serve(), serve(certificate), serve()
    own_options = {"NODE_OPTIONS": "--max-old-space-size=512", "MAVEN_OPTS": "-Xmx256m"}
    workspace = await company(program, allow_hosts=[INDEX, on_loopback.host], env=own_options)
    command = await write_client(workspace, program)
    script = f"""
        printf own > index.html
        python3 -m http.server 8000 > /dev/null 2>&1 &
        until (: < /dev/tcp/127.0.0.1/8000) 2> /dev/null; do sleep 0.05; done
        {command} {by_name(plain)}/ {by_name(secure)}/ {on_loopback.url}/ \\
            http://localhost:8000/ http://127.0.0.1:8000/ http://$(uname -n):8000/
    """
    times = 3 * CLIENTS[program][2]
    assert await sh(workspace, script) == "hello" * times + "own" * times
    assert workspace.take_notes() == []


@pytest.mark.parametrize("program", MANAGERS)
async def test_a_package_manager_installs_from_an_allowed_index(
    company, serve, certificate, program
):
    workspace = await company("python3" if program == "pip" else program)
    make_pages, script = MANAGERS[program]
    index = serve(certificate)
    index.pages = make_pages(by_name(index))
    assert (await sh(workspace, f"URL={by_name(index)}\n{script}")).endswith("installed")
    assert workspace.take_notes() == []


async def test_maven_keeps_the_proxy_beside_a_projects_own_settings_and_options(company, site):
    env = {"JAVA_TOOL_OPTIONS": "-Xss2m", "MAVEN_OPTS": "-Xmx256m"}
    workspace = await company("mvn", env=env)
    site.pages = indexes.java(by_name(site))
    mirror = f"<id>own</id><mirrorOf>*</mirrorOf><url>{by_name(site)}</url>"
    settings = f"<settings><mirrors><mirror>{mirror}</mirror></mirrors></settings>"
    script = f"""
        mkdir ~/.m2 .mvn
        echo '{settings}' > ~/.m2/settings.xml
        echo -Xms32m > .mvn/jvm.config
        URL=https://central.example.com
        {MAVEN}
    """
    assert (await sh(workspace, script)).endswith("installed")


async def test_java_goes_on_trusting_what_only_its_own_store_holds(company, tmp_path, monkeypatch):
    if not shutil.which("jlink"):
        pytest.skip("needs a JDK")
    jdk, other = tmp_path / "jdk", make_certificate(tmp_path / "other.pem")
    subprocess.run(["jlink", "--add-modules", "java.base", "--output", jdk], check=True)
    (store := jdk / "lib/security/cacerts").unlink()
    trusting = f"keytool -importcert -noprompt -storetype JKS -storepass changeit -file {other}"
    other.write_text(other.read_text().partition("-----END PRIVATE KEY-----\n")[2])
    subprocess.run([*trusting.split(), "-keystore", store], check=True, capture_output=True)
    monkeypatch.setattr(f"{__name__}.toolchains", lambda: [jdk])
    workspace = await company()
    listing = await sh(workspace, "keytool -list -cacerts -storepass changeit")
    assert "contains 3 entries" in listing  # its own, and the two in the company's file


async def test_node_sends_plain_http_to_a_company_proxy_that_allows_no_tunnel(company, site):
    site.pages = {f"http://{INDEX}/": b"hello"}
    workspace = await company("node", variables={"HTTP_PROXY": site.url})
    command = await write_client(workspace, "node")
    assert await sh(workspace, f"{command} http://{INDEX}/") == "hellohello"


async def test_node_checks_a_certificate_against_the_address_that_it_asked_for(
    company, serve, certificate
):
    proxy = serve()
    proxy.tunnels_to = serve(certificate)
    addresses, variables = ["192.0.2.1", "192.0.2.2"], {"HTTPS_PROXY": proxy.url}
    workspace = await company("node", allow_hosts=addresses, variables=variables)
    command = await write_client(workspace, "node")
    printed = await sh(workspace, f"! {command} https://192.0.2.1/ https://192.0.2.2/")
    assert printed.startswith("hellohello") and "ERR_TLS_CERT_ALTNAME_INVALID" in printed


async def test_node_passes_large_bodies_and_gets_a_refusal_as_an_error(company, serve, certificate):
    workspace = await company("node")
    program = f"""
        const body = require("crypto").randomBytes(3e6).toString("hex");
        fetch("{by_name(serve(certificate))}", {{method: "POST", body}})
          .then(async (reply) => console.log(await reply.text() === body))
          .then(() => fetch("https://other.example.com"))
          .catch((error) => console.log(error.cause.message));
    """
    await workspace.write("post.js", program.encode())
    assert (await sh(workspace, "node post.js")).splitlines() == [
        "true",
        "The sandbox's proxy did not connect to other.example.com:443: 403 Forbidden",
    ]


async def test_a_listed_server_on_the_hosts_loopback_is_the_only_one_there(company, serve):
    listed, other = serve(), serve()
    workspace = await company("curl", allow_hosts=[listed.host, listed.host, f"{ADDRESS}:80"])
    script = f"curl -s --noproxy '*' {listed.url} {other.url} || echo ' refused'"
    assert await sh(workspace, script) == "hello refused"


@pytest.mark.parametrize(
    ("program", "bypass", "remedy"),
    [
        ("java", "JDK_JAVA_OPTIONS=-Dhttp.proxyHost=", "-Dhttp.proxyHost=127.0.0.1"),
        ("node", "NODE_OPTIONS=", "Keep `--require="),
        ("python3", "no_proxy='*'", "Make the program use that proxy"),
        ("ruby", "http_proxy= HTTP_PROXY=", "Make the program use that proxy"),
    ],
)
async def test_the_model_is_told_why_a_program_that_skips_the_proxy_fails(
    company, site, program, bypass, remedy
):
    workspace = await company(program)
    command = await write_client(workspace, program)
    result = await call(workspace, "bash", command=f"{bypass} {command} {by_name(site)}/ | cat")
    assert "tried to connect without the proxy" in result.content and remedy in result.content


@pytest.mark.parametrize(
    "output",
    [
        "import java.net.UnknownHostException;",
        "} catch (UnknownHostException error) {",
        "import java.nio.channels.UnresolvedAddressException;",
        "if (error.code === 'ENOTFOUND') retry();",
        "curl: (7) Failed to connect to localhost port 3000: Connection refused",
    ],
)
def test_source_code_and_other_failures_draw_no_note(output):
    assert explain_direct_connection(output.encode()) is None
