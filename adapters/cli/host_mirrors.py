"""Finds the package mirrors that this machine is set up to use, as settings for forkbot.toml.

Only the user's and the machine's settings are read, never a project's. No credential is kept.
"""

import configparser
import os
import re
import shutil
import subprocess
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote, urlsplit, urlunsplit
from xml.etree import ElementTree

import anyio
import platformdirs
import yaml

from adapters.cli.init.writing import Key, Value
from bot.secrets import SHORTEST
from bot.workspace.package_mirrors import checked_address, target_of
from bot.workspace.proxy import upstream as trust
from bot.workspace.proxy.rules import Resolve, has_private_address, look_up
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
_MALFORMED = (
    *(RuntimeError, ValueError, TypeError, AttributeError, LookupError, SyntaxError),
    *(yaml.YAMLError, configparser.Error),
)
_DEFAULT_QUESTIONS = {
    "pip": "pip3 --isolated install --help",
    "npm": f"npm config get registry --userconfig {os.devnull} --globalconfig {os.devnull}/none",
    "go": "go env GOPROXY",
    "gem": "ruby -e puts(Gem.default_sources)",
}
"""The commands by which package managers name the registry that they use with no settings."""
_OFFLINE = {"pip": "PIP_NO_INDEX=1", "npm": "npm_config_offline=true", "go": "GOPROXY=off"}
"""With such a variable, a package manager uses no registry."""


@dataclass
class HostMirrors:
    settings: dict[Key, Value] = field(default_factory=dict)
    """By their keys under `[sandbox]`."""
    remarks: list[str] = field(default_factory=list)
    """What was left out, as sentences."""

    def mirror(self, tool: str, url: str | None, *key: str) -> None:
        """Note the mirror for a key of `[sandbox.mirrors]`, unless that has one already."""
        if not url or ("mirrors", *key) in self.settings or _is_default(url, key[0]):
            return
        if address := self.address(tool, url):
            self.settings["mirrors", *key] = address

    def mirrors(self, tool: str, urls: Iterable[str], key: str) -> None:
        self.add(("mirrors", key), [self.address(tool, url) for url in urls])

    def authority(self, path: str | None) -> None:
        if path and trust.adds_authority(_text(file := Path(path).expanduser()).encode()):
            self.add(("ca_files",), [str(Path("/", file))])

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

    def missing_from(self, sandbox: SandboxSettings) -> dict[Key, Value]:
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


def find_mirrors(resolve: Resolve = look_up) -> HostMirrors:
    """Read each package manager's settings. Some programs are run, so this takes a moment."""
    found = HostMirrors()
    for read in _pip, _npm, _uv, _yarn, _go, _cargo, _maven, _gradle, _ruby, _conda:
        with suppress(*_MALFORMED):  # its own tool could not use it either
            read(found)
    _add_private_defaults(found, resolve)
    if not any(
        key[0] in ("mirrors", "allow_hosts") for key in found.settings if key != _UNVERIFIED
    ):
        found.settings.clear()
    if "https://" not in str(found.settings):
        found.settings.pop(("ca_files",), None)
    found.remarks = [*dict.fromkeys(found.remarks)]
    return found


def _add_private_defaults(found: HostMirrors, resolve: Resolve) -> None:
    """Add each default registry whose name leads to a private address, which sandboxes refuse.

    That is how a company puts a mirror in its place with no setting on any machine.
    """
    for key, switch in _OFFLINE.items():
        name, value = switch.split("=")
        is_offline = os.environ.get(name) == value
        if is_offline or ("mirrors", key) in found.settings or not (url := _default_url(key)):
            continue
        if anyio.run(has_private_address, target_of(url).host, resolve):
            found.settings["mirrors", key] = [url] if key == "go" else url


def _pip(found: HostMirrors) -> None:
    """Read pip's files in its own order, since a host may have pip only in virtual environments."""
    own = _path("PIP_CONFIG_FILE", "")
    folders = [*reversed(list(platformdirs.PlatformDirs("pip").iter_config_paths()))]
    folders[-1:-1] = Path("/etc"), Path("~/.pip").expanduser()
    if own.is_file():
        del folders[-2:]  # it replaces the user's
    if program := shutil.which("pip3"):
        folders.append(Path(program).parent.parent)
    values: dict[str, str] = {}
    parser = configparser.RawConfigParser()
    for file in () if own == Path(os.devnull) else (*(each / "pip.conf" for each in folders), own):
        parser.read_string(_text(file))
    for section in filter(parser.has_section, ("global", "install")):
        values |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    for key in ("index-url", "extra-index-url", "trusted-host", "cert"):
        values[key] = os.environ.get(f"PIP_{key.upper().replace('-', '_')}") or values.get(key, "")
    found.mirror("pip", values["index-url"], "pip")
    found.mirrors("pip", values["extra-index-url"].split(), "pip_extra")
    found.add(_UNVERIFIED, re.findall(r"(?<!\S)[\w.:-]+(?!\S)", values["trusted-host"]))
    found.authority(values["cert"])


def _uv(found: HostMirrors) -> None:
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


def _npm(found: HostMirrors) -> None:
    """pnpm and Yarn 1 read npm's settings too, also on a machine that has no npm."""
    files = Path("~/.npmrc").expanduser(), platformdirs.user_config_path("pnpm") / "rc"
    values = {
        key: value.strip("\"'")
        for text in (*map(_text, files), _ask("npm config list", os.environ))
        for key, value in re.findall(r"(?m)^[ \t]*([\w@.:~-]+)[ \t]*=[ \t]*(\S+)", text)
    }
    for name, value in os.environ.items():
        if name.lower().startswith("npm_config_") and value:
            values[name.lower().removeprefix("npm_config_").replace("_", "-")] = value
    _node_registries(found, "npm", values)
    found.authority(values.get("cafile"))
    found.mirror("Corepack", os.environ.get("COREPACK_NPM_REGISTRY"), "npm")


def _yarn(found: HostMirrors) -> None:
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


def _node_registries(found: HostMirrors, tool: str, values: dict[str, Any]) -> None:
    found.mirror(tool, values.get("registry"), "npm")
    for key, url in values.items():
        if scope := re.fullmatch(r"(@[\w.~-]+):registry", key):
            found.mirror(tool, url, "npm_scopes", scope[1])
    if values.get("strict-ssl") == "false" and (url := found.settings.get(("mirrors", "npm"))):
        found.add(_UNVERIFIED, [urlsplit(str(url)).netloc])


def _go(found: HostMirrors) -> None:
    saved = _text(_path("GOENV", platformdirs.user_config_path("go") / "env"))
    values = dict(re.findall(r"(?m)^(\w+)=(.*)", saved)) | dict(os.environ)
    proxies = [each for each in re.split("[,|]", values.get("GOPROXY", "")) if "://" in each]
    if not all(_is_default(url, "go") for url in proxies):
        found.mirrors("Go", proxies, "go")
    for name in _GO_VARIABLES:
        if (value := values.get(name)) and "://" not in value:
            found.settings["env", name] = value


def _cargo(found: HostMirrors) -> None:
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


def _maven(found: HostMirrors) -> None:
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


def _gradle(found: HostMirrors) -> None:
    """Its init scripts are programs, so this takes the first `maven { url … }` in them."""
    home = _path("GRADLE_USER_HOME", "~/.gradle")
    for script in sorted([*home.glob("init.gradle*"), *home.glob("init.d/*.gradle*")]):
        code = re.sub(r"(?m)^\s*//.*", "", _text(script))
        if url := re.search(r"""\bmaven\s*[{(][^}]*?["'](https?://[^"']+)""", code):
            found.mirror("Gradle", url[1], "maven")


def _ruby(found: HostMirrors) -> None:
    """gem has a mirror if its sources lack the default one. Bundler names what is replaced."""
    bundler = _yaml(_path("BUNDLE_USER_CONFIG", "~/.bundle/config")) | dict(os.environ)
    default = _default_host("gem")
    for name, url in bundler.items():
        if source := re.fullmatch(r"BUNDLE_MIRROR__(?:HTTPS?://)?(\w+)/?", name):
            host = source[1].lower().replace("___", "-").replace("__", ".")
            if host in ("all", default or host):
                _gem_mirror(found, url, host)
    found.authority(bundler.get("BUNDLE_SSL_CA_CERT"))
    own = _path("GEMRC", "~/.gemrc"), platformdirs.user_config_path("gem") / "gemrc"
    for settings in map(_yaml, [*own, Path("/etc/gemrc")]):
        sources = settings.get(":sources")
        if sources and not any(_is_default(url, "gem") for url in sources):
            _gem_mirror(found, sources[0], default or "all")


def _gem_mirror(found: HostMirrors, url: str, replaced: str) -> None:
    if ("mirrors", "gem") not in found.settings:
        found.mirror("gem", url, "gem")
        if replaced != "all" and ("mirrors", "gem") in found.settings:
            found.settings["mirrors", "gem_for"] = replaced


def _conda(found: HostMirrors) -> None:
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


def _is_default(url: str, key: str) -> bool:
    """Return whether an address is only the registry that its tool would use anyway."""
    host = key in _DEFAULT_QUESTIONS and _default_host(key)
    return bool(host and re.match(rf"https://{re.escape(host)}(/|$)", url))


def _default_host(key: str) -> str | None:
    url = _default_url(key)
    return url and target_of(url).host


def _default_url(key: str) -> str | None:
    """Ask a package manager for the address of its default registry, if it is installed."""
    env = {n: v for n, v in os.environ.items() if not re.match("(?i)npm_config_|GOPROXY", n)}
    env |= {"PIP_CONFIG_FILE": os.devnull, "COLUMNS": "999", "GOENV": "off"}
    named = re.search(r"(?:^|\(default )(https://[^\s),]+)", _ask(_DEFAULT_QUESTIONS[key], env))
    return named[1] if named else None


def _ask(command: str, env: Mapping[str, str]) -> str:
    """Return a program's output, if it is installed. In the root folder it finds no project."""
    name, *arguments = command.split()
    program = shutil.which(name)
    if program is None or not Path(program).is_absolute():
        return ""
    with suppress(OSError, subprocess.TimeoutExpired), TemporaryDirectory() as cache:
        quiet = {"npm_config_update_notifier": "false", "npm_config_cache": cache}  # for its log
        return subprocess.run(
            [program, *arguments],
            cwd="/",
            env={**env, **quiet},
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
