"""Package indexes for six languages. Each holds one package, `greeting`, that says "installed"."""

import hashlib
import io
import json
import subprocess
import tarfile
import zipfile
from tempfile import TemporaryDirectory

POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>com.example</groupId><artifactId>{name}</artifactId><version>1.0</version>{more}</project>
"""

_BUILD_GEM = """
require "rubygems/package"
File.write("greeting.rb", "TEXT = 'installed'")
spec = Gem::Specification.new("greeting", "1.0") do |gem|
  gem.summary, gem.authors, gem.files, gem.require_paths = "Greets", ["Ada"], ["greeting.rb"], ["."]
end
Gem::DefaultUserInteraction.use_ui(Gem::SilentUI.new) { Gem::Package.build(spec) }
listing = Zlib.gzip(Marshal.dump([[spec.name, spec.version, "ruby"]]))
pages = {
  "/gems/greeting-1.0.gem" => File.binread(spec.file_name),
  "/quick/Marshal.4.8/greeting-1.0.gemspec.rz" => Zlib.deflate(Marshal.dump(spec)),
  "/specs.4.8.gz" => listing,
  "/latest_specs.4.8.gz" => listing,
  "/prerelease_specs.4.8.gz" => Zlib.gzip(Marshal.dump([])),
}
pages.each { |path, page| puts "#{path} #{page.unpack1('H*')}" }
"""


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def tarball(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def python(url):
    info = "greeting-1.0.dist-info"
    wheel = {
        "greeting.py": "TEXT = 'installed'",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    name = "greeting-1.0-py3-none-any.whl"
    return {"/greeting/": f'<a href="{url}/{name}">{name}</a>'.encode(), f"/{name}": zipped(wheel)}


def node(url):
    manifest = {"name": "greeting", "version": "1.0.0"}
    files = {"package.json": json.dumps(manifest), "index.js": "module.exports = 'installed'"}
    package = tarball({f"package/{name}": text for name, text in files.items()})
    path = "/greeting/-/greeting-1.0.0.tgz"
    dist = {"tarball": url + path, "shasum": hashlib.sha1(package).hexdigest()}
    listing = {
        "name": "greeting",
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {**manifest, "dist": dist}},
        "time": {"1.0.0": "2020-01-01T00:00:00.000Z"},
    }
    return {"/greeting": json.dumps(listing).encode(), path: package}


def java(url):
    more = "<packaging>pom</packaging><name>installed</name>"
    pom = POM.format(name="greeting", more=more).encode()
    path = "/com/example/greeting/1.0/greeting-1.0.pom"
    return {path: pom, f"{path}.sha1": hashlib.sha1(pom).hexdigest().encode()}


def rust(url):
    files = {
        "Cargo.toml": '[package]\nname = "greeting"\nversion = "1.0.0"\nedition = "2021"\n',
        "src/lib.rs": 'pub const TEXT: &str = "installed";',
    }
    crate = tarball({f"greeting-1.0.0/{name}": text for name, text in files.items()})
    checksum = hashlib.sha256(crate).hexdigest()
    entry = {"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    return {
        "/config.json": json.dumps({"dl": f"{url}/crates"}).encode(),
        "/gr/ee/greeting": json.dumps(entry).encode(),
        "/crates/greeting/1.0.0/download": crate,
    }


def go(url):
    module = "example.com/greeting"
    files = {"go.mod": f"module {module}\n", "a.go": 'package greeting\nconst Text = "installed"\n'}
    return {
        f"/{module}/@v/v1.0.0.info": b'{"Version": "v1.0.0"}',
        f"/{module}/@v/v1.0.0.mod": files["go.mod"].encode(),
        f"/{module}/@v/v1.0.0.zip": zipped({f"{module}@v1.0.0/{n}": t for n, t in files.items()}),
    }


def ruby(url):
    with TemporaryDirectory() as folder:
        printed = subprocess.check_output(["ruby", "-e", _BUILD_GEM], cwd=folder, text=True)
    return {path: bytes.fromhex(page) for path, page in map(str.split, printed.splitlines())}
