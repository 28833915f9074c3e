"""Finds the package mirrors that this machine is set up to use, as settings for forkbot.toml.

Only the user's and the machine's settings are read, never a project's. No credential is kept.
"""

import os
import re
import shutil
import subprocess
import tomllib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote, urlsplit, urlunsplit
from xml.etree import ElementTree

import platformdirs
import yaml

from adapters.cli.init.draft import Draft
from adapters.cli.init.editing import Key, Value
from adapters.cli.settings.loading import Setup
from bot.secrets import SHORTEST
from bot.workspace.package_mirrors import checked_address, target_of
from bot.workspace.settings import SandboxSettings

_ASKING_SECONDS = 20
_SECRET_NAME = re.compile("TOKEN|SECRET|PASS|KEY|AUTH", re.IGNORECASE)
_TOKEN_IN_PATH = re.compile(
    r"""/(t|token|priv)/                          # as conda's servers and packagecloud mark one
    | (?i:token|secret) | /(gh[a-z]_|glpat-|npm_\w{20}|pypi-\w{20})
    | (?<=/)(?=[^/]{16})[^/]*([a-zA-Z]\d+[a-zA-Z][^/]*){2}
    | [0-9a-f]{8}(-[0-9a-f]{4}){3}-               # a UUID
    | (?<![^\W_])(?=[^\W_]{12})                   # or a long word, which has
      (([a-zA-Z]*\d+[a-zA-Z]){2}                  #   digits among its letters,
      | (?=[^\W_]{16})[a-zA-Z]*\d                 #   or is longer still and has any,
      | ([a-z\d]*[A-Z]){5})                       #   or has many capitals
    | \$ | \*\*\*                                 # a variable, or what npm has masked
    """,
    re.VERBOSE,
)
_UNVERIFIED = ("mirrors", "unverified")
_GO_VARIABLES = ("GOSUMDB", "GONOSUMDB", "GOPRIVATE", "GONOPROXY", "GOINSECURE")
_MALFORMED = (RuntimeError, ValueError, TypeError, AttributeError, LookupError, SyntaxError)


@dataclass
class Found:
    settings: dict[Key, Value] = field(default_factory=dict)
    """By their keys under `[sandbox]`."""
    remarks: list[str] = field(default_factory=list)
    """What was left out, as sentences."""

    def mirror(self, tool: str, url: str | None, *key: str) -> None:
        """Note the mirror for a key of `[sandbox.mirrors]`, unless that has one already."""
        if ("mirrors", *key) not in self.settings and (address := self.address(tool, url)):
            self.settings["mirrors", *key] = address

    def mirrors(self, tool: str, urls: Iterable[str], key: str) -> None:
        self.add(("mirrors", key), [self.address(tool, url) for url in urls])

    def authority(self, path: str | None) -> None:
        if path and b"-----BEGIN CERTIFICATE-----" in _text(Path(path).expanduser()).encode():
            self.add(("ca_files",), [str(Path("/", Path(path).expanduser()))])

    def add(self, key: Key, values: Iterable[str | None]) -> None:
        if listed := [*dict.fromkeys(filter(None, [*self.settings.get(key, ()), *values]))]:
            self.settings[key] = listed

    def address(self, tool: str, url: str | None) -> str | None:
        """Return the address without its credentials, or None if it cannot be carried in."""
        if not url or "://" not in url:
            return None
        try:
            # A password may hold a slash, a `#` or an `@` that should have been escaped.
            parts = urlsplit(re.sub(r"://([^/]*|[^/:]*:(?!\d+/).*)@", "://", url.strip()))
            bare = urlunsplit(parts._replace(query="", fragment=""))
            server = target_of(bare).entry
            has_token = _holds_token(parts.path)
            address = None if has_token else checked_address(bare)
        except ValueError:
            self.remarks.append(f"One of {tool}'s sources is left out, as it is no web address.")
            return None
        if has_token:
            self.remarks.append(
                f"{tool}'s mirror on {server} is left out, because its path may hold a token. "
                "If it does not, put it under [sandbox.mirrors] yourself."
            )
        elif bare != url.strip():
            self.remarks.append(f"The credentials for {tool}'s mirror on {server} are left out.")
        return address

    def beyond(self, sandbox: SandboxSettings) -> dict[Key, Value]:
        """Return the settings that forkbot.toml lacks, by their whole keys. Its own values stay."""
        present, lacking = sandbox.model_dump(mode="json", exclude_unset=True), {}
        for key, value in self.settings.items():
            have: Any = present
            for name in key:
                have = (have or {}).get(name)
            if have is None:
                lacking["sandbox", *key] = value
            elif len(key) == 1 and (more := [each for each in value if each not in have]):
                lacking["sandbox", *key] = more
        return lacking


def find_mirrors() -> Found:
    """pip and npm are asked, since they have many places for settings. That takes a moment."""
    with ThreadPoolExecutor() as pool:
        pip = pool.submit(_ask, ["pip3", "pip"], "config", "list")
        npm = pool.submit(_ask, ["npm"], "config", "list")
    found = Found()
    readers: list[Callable[[Found], None]] = [
        lambda found: _pip(found, pip.result()),
        lambda found: _npm(found, npm.result()),
        *(_uv, _yarn, _go, _cargo, _maven, _gradle, _bundler, _gem, _conda),
    ]
    for read in readers:
        with suppress(*_MALFORMED, yaml.YAMLError):  # its own tool could not use it either
            read(found)
    if not any(
        key[0] in ("mirrors", "allow_hosts") for key in found.settings if key != _UNVERIFIED
    ):
        found.settings.clear()
    if "https://" not in str(found.settings):
        found.settings.pop(("ca_files",), None)
    found.remarks = [*dict.fromkeys(found.remarks)]
    return found


def with_host_mirrors(setup: Setup) -> Setup:
    """For the operator's own terminal: with no settings file, this machine's mirrors are used."""
    if setup.file.exists():
        return setup
    found = find_mirrors()
    lacking = found.beyond(setup.settings.sandbox)
    settings = Draft(setup, lacking).setup.settings if lacking else setup.settings
    if hosts := settings.sandbox.listed_hosts:
        found.remarks.insert(
            0, f"The sandbox uses this machine's package mirrors: {', '.join(hosts)}."
        )
    return replace(setup, settings=settings, mirrors_note=" ".join(found.remarks))


def _pip(found: Found, listing: str) -> None:
    rows = re.findall(r"(?m)^(\S+?)\.([\w-]+)=['\"](.*)['\"]$", listing)
    values = {
        key: value.replace("\\n", " ").strip()
        for wanted in ("global", "install")
        for section, key, value in rows
        if section == wanted
    }
    for key in ("index-url", "extra-index-url", "trusted-host", "cert"):
        values[key] = os.environ.get(f"PIP_{key.upper().replace('-', '_')}") or values.get(key, "")
    found.mirror("pip", values["index-url"], "pip")
    found.mirrors("pip", values["extra-index-url"].split(), "pip_extra")
    found.add(_UNVERIFIED, re.findall(r"(?<!\S)[\w.:-]+(?!\S)", values["trusted-host"]))
    found.authority(values["cert"])


def _uv(found: Found) -> None:
    def url_of(named: str) -> str:
        return re.sub(r"^[\w.-]+=", "", named)

    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIPENV_PYPI_MIRROR", "PDM_PYPI_URL"):
        found.mirror("uv", url_of(os.environ.get(name, "")), "pip")
    for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL"):
        found.mirrors("uv", map(url_of, os.environ.get(name, "").split()), "pip_extra")
    own = _path("UV_CONFIG_FILE", platformdirs.user_config_path("uv") / "uv.toml")
    for file in own, Path("/etc/uv/uv.toml"):
        settings = tomllib.loads(_text(file))
        for index in settings.get("index", ()):
            if index.get("default"):
                found.mirror("uv", index["url"], "pip")
            elif not index.get("explicit"):
                found.mirrors("uv", [index["url"]], "pip_extra")
        for table in settings, settings.get("pip", {}):
            found.mirror("uv", table.get("index-url"), "pip")
            found.mirrors("uv", table.get("extra-index-url", ()), "pip_extra")


def _npm(found: Found, listing: str) -> None:
    """pnpm and Yarn 1 read npm's settings too, also on a machine that has no npm."""
    files = Path("~/.npmrc").expanduser(), platformdirs.user_config_path("pnpm") / "rc"
    values = {
        key: value.strip("\"'")
        for text in (*map(_text, files), listing)
        for key, value in re.findall(r"(?m)^[ \t]*([\w@.:~-]+)[ \t]*=[ \t]*(\S+)", text)
    }
    for name, value in os.environ.items():
        if name.lower().startswith("npm_config_") and value:
            values[name.lower().removeprefix("npm_config_").replace("_", "-")] = value
    _node_registries(found, "npm", values)
    found.authority(values.get("cafile"))
    found.mirror("Corepack", os.environ.get("COREPACK_NPM_REGISTRY"), "npm")


def _yarn(found: Found) -> None:
    for name in ("YARN_NPM_REGISTRY_SERVER", "YARN_REGISTRY"):
        found.mirror("Yarn", os.environ.get(name), "npm")
    classic = re.findall(r'(?m)^"?([^"\s]+)"? +"?([^"\s]+)', _text(Path("~/.yarnrc").expanduser()))
    _node_registries(found, "Yarn", dict(classic))
    settings = _yaml(Path("~/.yarnrc.yml").expanduser())
    values = {"registry": settings.get("npmRegistryServer")}
    for scope, table in settings.get("npmScopes", {}).items():
        values[f"@{scope}:registry"] = table.get("npmRegistryServer")
    _node_registries(found, "Yarn", values)
    found.authority(settings.get("httpsCaFilePath") or dict(classic).get("cafile"))


def _node_registries(found: Found, tool: str, values: dict[str, Any]) -> None:
    found.mirror(tool, values.get("registry"), "npm")
    for key, url in values.items():
        if scope := re.fullmatch(r"(@[\w.~-]+):registry", key):
            found.mirror(tool, url, "npm_scopes", scope[1])
    if values.get("strict-ssl") == "false" and (url := found.settings.get(("mirrors", "npm"))):
        found.add(_UNVERIFIED, [urlsplit(str(url)).netloc])


def _go(found: Found) -> None:
    saved = _text(_path("GOENV", platformdirs.user_config_path("go") / "env"))
    values = dict(re.findall(r"(?m)^(\w+)=(.*)", saved)) | dict(os.environ)
    found.mirrors("Go", re.split("[,|]", values.get("GOPROXY", "")), "go")
    for name in _GO_VARIABLES:
        if (value := values.get(name)) and "://" not in value:
            found.settings["env", name] = value


def _cargo(found: Found) -> None:
    home = _path("CARGO_HOME", "~/.cargo")
    settings = tomllib.loads(_text(home / "config") or _text(home / "config.toml"))
    sources, name = settings.get("source", {}), "crates-io"
    indexes = {name: table.get("index") for name, table in settings.get("registries", {}).items()}
    for _ in sources:  # a replacement may be replaced in turn
        name = sources.get(name, {}).get("replace-with", name)
    found.mirror("cargo", sources.get(name, {}).get("registry") or indexes.get(name), "cargo")
    variables = {
        f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_INDEX": url
        for name, url in indexes.items()
    }
    for variable, url in (variables | dict(os.environ)).items():
        is_index = re.fullmatch(r"CARGO_REGISTRIES_\w+_INDEX", variable)
        if is_index and (address := found.address("cargo", url)):
            found.settings["env", variable] = address
            found.add(("allow_hosts",), [target_of(address).entry])
    found.authority(settings.get("http", {}).get("cainfo"))


def _maven(found: Found) -> None:
    files = [Path("~/.m2/settings.xml").expanduser()]
    if program := shutil.which("mvn"):
        files.append(Path(program).resolve().parents[1] / "conf/settings.xml")
    for text in filter(None, map(_text, files)):
        for mirror in ElementTree.fromstring(text.strip()).findall("{*}mirrors/{*}mirror"):
            stands_for = re.sub(r"\s", "", mirror.findtext("{*}mirrorOf", ""))
            is_for_central = {"*", "external:*", "central"} & {*stands_for.split(",")}
            if is_for_central and ("mirrors", "maven") not in found.settings:
                found.mirror("Maven", _expanded(mirror.findtext("{*}url", "")), "maven")
                if stands_for != "*" and ("mirrors", "maven") in found.settings:
                    found.settings["mirrors", "maven_for"] = stands_for


def _gradle(found: Found) -> None:
    """Its init scripts are programs, so this takes the first `maven { url … }` in them."""
    home = _path("GRADLE_USER_HOME", "~/.gradle")
    for script in sorted([*home.glob("init.gradle*"), *home.glob("init.d/*.gradle*")]):
        code = re.sub(r"(?m)^\s*//.*", "", _text(script))
        if url := re.search(r"""\bmaven\s*[{(][^}]*?["'](https?://[^"']+)""", code):
            found.mirror("Gradle", url[1], "maven")


def _bundler(found: Found) -> None:
    settings = _yaml(_path("BUNDLE_USER_CONFIG", "~/.bundle/config")) | dict(os.environ)
    for name, url in settings.items():
        if re.fullmatch(r"BUNDLE_MIRROR__(ALL|(HTTPS?://)?RUBYGEMS__ORG/?)", name):
            found.mirror("Bundler", url, "gem")
    found.authority(settings.get("BUNDLE_SSL_CA_CERT"))


def _gem(found: Found) -> None:
    own = _path("GEMRC", "~/.gemrc"), platformdirs.user_config_path("gem") / "gemrc"
    for settings in map(_yaml, [*own, Path("/etc/gemrc")]):
        for url in settings.get(":sources", ()):
            if "//rubygems.org" not in url:
                found.mirror("gem", url, "gem")


def _conda(found: Found) -> None:
    settings = _yaml(_path("CONDARC", "~/.condarc"))
    alias = os.environ.get("CONDA_CHANNEL_ALIAS") or settings.get("channel_alias")
    found.mirror("conda", alias, "conda")
    if isinstance(authority := settings.get("ssl_verify"), str):
        found.authority(authority)


def _holds_token(path: str) -> bool:
    secrets = {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    is_known = any(value in unquote(path) for value in secrets if len(value) >= SHORTEST)
    return is_known or _TOKEN_IN_PATH.search(path) is not None


def _expanded(text: str) -> str:
    """Replace Maven's `${env.NAME}`."""
    return re.sub(r"\$\{env\.(\w+)\}", lambda name: os.environ.get(name[1], name[0]), text)


def _ask(programs: list[str], *arguments: str) -> str:
    """Run the first program that is installed. In the root folder it finds no project."""
    program = next(filter(None, map(shutil.which, programs)), None)
    if program is None or not Path(program).is_absolute():
        return ""
    with suppress(OSError, subprocess.TimeoutExpired), TemporaryDirectory() as cache:
        quiet = {"npm_config_update_notifier": "false", "npm_config_cache": cache}  # for its log
        return subprocess.run(
            [program, *arguments],
            cwd="/",
            env=os.environ | quiet,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ASKING_SECONDS,
        ).stdout
    return ""


def _path(variable: str, usual: str | Path) -> Path:
    """A relative path is taken from the root folder, and so never from a checkout."""
    return Path("/", Path(os.environ.get(variable) or usual).expanduser())


def _text(file: Path) -> str:
    with suppress(OSError):
        return Path("/", file).read_text("utf-8-sig", errors="replace")
    return ""


def _yaml(file: Path) -> dict[str, Any]:
    return yaml.safe_load(_text(file)) or {}
