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

from adapters.cli.settings import SettingKey, SettingValue
from bot.secrets import MIN_SECRET_LENGTH
from bot.workspace.diagnostics import (
    Resolve,
    adds_authority,
    checked_address,
    has_private_address,
    look_up,
    target_of,
)
from bot.workspace.settings import SandboxSettings

_COMMAND_TIMEOUT_SECONDS = 20
_SECRET_NAME = re.compile("TOKEN|SECRET|PASS|KEY|AUTH", re.IGNORECASE)
# What suggests that the path of a mirror's address holds a token.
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
_PARSE_ERRORS = (
    *(RuntimeError, ValueError, TypeError, AttributeError, LookupError, SyntaxError),
    *(yaml.YAMLError, configparser.Error),
)
_DEFAULT_REGISTRY_COMMANDS = {
    "pip": "pip3 --isolated install --help",
    "npm": f"npm config get registry --userconfig {os.devnull} --globalconfig {os.devnull}/none",
    "go": "go env GOPROXY",
    "gem": "ruby -e puts(Gem.default_sources)",
}
"""The commands by which package managers name the registry that they use with no settings."""
_OFFLINE_VARIABLES = {
    "pip": ("PIP_NO_INDEX", "1"),
    "npm": ("npm_config_offline", "true"),
    "go": ("GOPROXY", "off"),
}
"""With such a variable, a package manager uses no registry."""


@dataclass
class HostMirrors:
    """The mirror settings that were found. For each key, the first tool that has one wins."""

    settings: dict[SettingKey, SettingValue] = field(default_factory=dict)
    """The settings, with keys that are relative to `[sandbox]`."""
    warnings: list[str] = field(default_factory=list)
    """A sentence for each address or credential that was left out."""
    _default_urls: dict[str, str | None] = field(default_factory=dict, init=False, repr=False)

    def set_mirror(self, tool: str, url: str | None, *key: str) -> None:
        """Set a key of `[sandbox.mirrors]`, unless it is set or `url` is the default registry."""
        if not url or ("mirrors", *key) in self.settings or self.is_default(url, key[0]):
            return
        if address := self.safe_address(tool, url):
            self.settings["mirrors", *key] = address

    def add_mirrors(self, tool: str, urls: Iterable[str], key: str) -> None:
        """Add addresses to a list in `[sandbox.mirrors]`."""
        self.add(("mirrors", key), [self.safe_address(tool, url) for url in urls])

    def add_ca_file(self, path: str | None) -> None:
        """Add a PEM file to `ca_files`, if it has an authority that the system lacks."""
        if path and adds_authority(_read_text(file := Path(path).expanduser()).encode()):
            self.add(("ca_files",), [str(Path("/", file))])

    def add(self, key: SettingKey, values: Iterable[str | None]) -> None:
        """Extend a list setting, leaving out repeats and empty values."""
        if listed := [*dict.fromkeys(filter(None, [*self.settings.get(key, ()), *values]))]:
            self.settings[key] = listed

    def safe_address(self, tool: str, url: str | None) -> str | None:
        """Return the address without its credentials, or None if it is unfit for a sandbox."""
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
            self.warnings.append(f"One of {tool}'s sources is left out, as it is no web address.")
            return None
        if has_token:
            self.warnings.append(
                f"{tool}'s mirror on {server} is left out, because its path may hold a token. "
                "If it does not, put it under [sandbox.mirrors] yourself."
            )
        elif bare != url.strip():
            self.warnings.append(f"The credentials for {tool}'s mirror on {server} are left out.")
        return address

    def default_url(self, key: str) -> str | None:
        """Return a package manager's default registry, if known. Its program is run only once."""
        if key in _DEFAULT_REGISTRY_COMMANDS and key not in self._default_urls:
            self._default_urls[key] = _ask_default_url(key)
        return self._default_urls.get(key)

    def default_host(self, key: str) -> str | None:
        url = self.default_url(key)
        return url and target_of(url).host

    def is_default(self, url: str, key: str) -> bool:
        """Return whether an address is only the registry that its tool would use anyway."""
        host = self.default_host(key)
        return bool(host and re.match(rf"https://{re.escape(host)}(/|$)", url))

    def missing_from(self, sandbox: SandboxSettings) -> dict[SettingKey, SettingValue]:
        """Return the settings that `sandbox` lacks, by their full keys. It keeps its own values."""
        present, missing = sandbox.model_dump(mode="json", exclude_unset=True), {}
        for key, value in self.settings.items():
            have: Any = present
            for name in key:
                have = (have or {}).get(name)
            if have is None:
                missing["sandbox", *key] = value
            elif len(key) == 1 and (more := [each for each in value if each not in have]):
                missing["sandbox", *key] = more
        return missing


def find_mirrors(resolve: Resolve = look_up) -> HostMirrors:
    """Read each package manager's settings. Some programs are run, so this takes a moment."""
    found = HostMirrors()
    for read in (
        _read_pip,
        _read_npm,
        _read_uv,
        _read_yarn,
        _read_go,
        _read_cargo,
        _read_maven,
        _read_gradle,
        _read_ruby,
        _read_conda,
    ):
        with suppress(*_PARSE_ERRORS):  # The file's own tool could not use it either.
            read(found)
    _add_private_defaults(found, resolve)
    # Variables, certificates and unverified hosts matter only together with a mirror.
    groups = {key[0] for key in found.settings if key != _UNVERIFIED}
    if groups.isdisjoint({"mirrors", "allow_hosts"}):
        found.settings.clear()
    if "https://" not in str(found.settings):
        found.settings.pop(("ca_files",), None)
    found.warnings = [*dict.fromkeys(found.warnings)]
    return found


def _add_private_defaults(found: HostMirrors, resolve: Resolve) -> None:
    """Add each default registry whose name leads to a private address, which sandboxes refuse.

    That is how a company puts a mirror in its place with no setting on any machine.
    """
    for key, (name, value) in _OFFLINE_VARIABLES.items():
        is_offline = os.environ.get(name) == value
        if is_offline or ("mirrors", key) in found.settings or not (url := found.default_url(key)):
            continue
        if anyio.run(has_private_address, target_of(url).host, resolve):
            found.settings["mirrors", key] = [url] if key == "go" else url


def _read_pip(found: HostMirrors) -> None:
    """Read pip's files in its own order, since a host may have pip only in virtual environments."""
    own = _path_from_env("PIP_CONFIG_FILE", "")
    folders = [*reversed(list(platformdirs.PlatformDirs("pip").iter_config_paths()))]
    folders[-1:-1] = Path("/etc"), Path("~/.pip").expanduser()
    if own.is_file():
        del folders[-2:]  # That file replaces the user's own.
    if program := shutil.which("pip3"):
        folders.append(Path(program).parent.parent)
    values: dict[str, str] = {}
    parser = configparser.RawConfigParser()
    for file in () if own == Path(os.devnull) else (*(each / "pip.conf" for each in folders), own):
        parser.read_string(_read_text(file))
    for section in filter(parser.has_section, ("global", "install")):
        values |= {key.replace("_", "-"): value for key, value in parser.items(section)}
    for key in ("index-url", "extra-index-url", "trusted-host", "cert"):
        values[key] = os.environ.get(f"PIP_{key.upper().replace('-', '_')}") or values.get(key, "")
    found.set_mirror("pip", values["index-url"], "pip")
    found.add_mirrors("pip", values["extra-index-url"].split(), "pip_extra")
    found.add(_UNVERIFIED, re.findall(r"(?<!\S)[\w.:-]+(?!\S)", values["trusted-host"]))
    found.add_ca_file(values["cert"])


def _read_uv(found: HostMirrors) -> None:
    """Read uv's files and variables, and the variables of Pipenv and PDM."""

    def url_of(named: str) -> str:
        return re.sub(r"^[\w.-]+=", "", named)

    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIPENV_PYPI_MIRROR", "PDM_PYPI_URL"):
        found.set_mirror("uv", url_of(os.environ.get(name, "")), "pip")
    for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL"):
        found.add_mirrors("uv", map(url_of, os.environ.get(name, "").split()), "pip_extra")
    own = _path_from_env("UV_CONFIG_FILE", platformdirs.user_config_path("uv") / "uv.toml")
    for file in own, Path("/etc/uv/uv.toml"):
        settings = tomllib.loads(_read_text(file))
        for index in settings.get("index", ()):
            if index.get("default"):
                found.set_mirror("uv", index["url"], "pip")
            elif not index.get("explicit"):
                found.add_mirrors("uv", [index["url"]], "pip_extra")
        for table in settings, settings.get("pip", {}):
            found.set_mirror("uv", table.get("index-url"), "pip")
            found.add_mirrors("uv", table.get("extra-index-url", ()), "pip_extra")


def _read_npm(found: HostMirrors) -> None:
    """Read npm's settings, which pnpm and Yarn 1 use too, even on a machine with no npm."""
    files = Path("~/.npmrc").expanduser(), platformdirs.user_config_path("pnpm") / "rc"
    values = {
        key: value.strip("\"'")
        for text in (*map(_read_text, files), _command_output("npm config list", os.environ))
        for key, value in re.findall(r"(?m)^[ \t]*([\w@.:~-]+)[ \t]*=[ \t]*(\S+)", text)
    }
    for name, value in os.environ.items():
        if name.lower().startswith("npm_config_") and value:
            values[name.lower().removeprefix("npm_config_").replace("_", "-")] = value
    _add_node_registries(found, "npm", values)
    found.add_ca_file(values.get("cafile"))
    found.set_mirror("Corepack", os.environ.get("COREPACK_NPM_REGISTRY"), "npm")


def _read_yarn(found: HostMirrors) -> None:
    for name in ("YARN_NPM_REGISTRY_SERVER", "YARN_REGISTRY"):
        found.set_mirror("Yarn", os.environ.get(name), "npm")
    yarnrc = _read_text(Path("~/.yarnrc").expanduser())
    classic = dict(re.findall(r'(?m)^"?([^"\s]+)"? +"?([^"\s]+)', yarnrc))
    _add_node_registries(found, "Yarn", classic)
    settings = _read_yaml(Path("~/.yarnrc.yml").expanduser())
    values = {"registry": settings.get("npmRegistryServer")}
    for scope, table in settings.get("npmScopes", {}).items():
        values[f"@{scope}:registry"] = table.get("npmRegistryServer")
    _add_node_registries(found, "Yarn", values)
    found.add_ca_file(settings.get("httpsCaFilePath") or classic.get("cafile"))


def _add_node_registries(found: HostMirrors, tool: str, values: dict[str, Any]) -> None:
    """Add the main registry and the scoped ones, from settings with npm's names."""
    found.set_mirror(tool, values.get("registry"), "npm")
    for key, url in values.items():
        if scope := re.fullmatch(r"(@[\w.~-]+):registry", key):
            found.set_mirror(tool, url, "npm_scopes", scope[1])
    if values.get("strict-ssl") == "false" and (url := found.settings.get(("mirrors", "npm"))):
        found.add(_UNVERIFIED, [urlsplit(str(url)).netloc])


def _read_go(found: HostMirrors) -> None:
    saved = _read_text(_path_from_env("GOENV", platformdirs.user_config_path("go") / "env"))
    values = dict(re.findall(r"(?m)^(\w+)=(.*)", saved)) | dict(os.environ)
    proxies = [each for each in re.split("[,|]", values.get("GOPROXY", "")) if "://" in each]
    if not all(found.is_default(url, "go") for url in proxies):
        found.add_mirrors("Go", proxies, "go")
    for name in _GO_VARIABLES:
        if (value := values.get(name)) and "://" not in value:
            found.settings["env", name] = value


def _read_cargo(found: HostMirrors) -> None:
    """Read what replaces crates.io, and pass each named registry on as a variable."""
    home = _path_from_env("CARGO_HOME", "~/.cargo")
    settings = tomllib.loads(_read_text(home / "config") or _read_text(home / "config.toml"))
    sources, name = settings.get("source", {}), "crates-io"
    indexes = {name: table.get("index") for name, table in settings.get("registries", {}).items()}
    for _ in sources:  # A replacement may be replaced in turn.
        name = sources.get(name, {}).get("replace-with", name)
    found.set_mirror("cargo", sources.get(name, {}).get("registry") or indexes.get(name), "cargo")
    variables = {
        f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_INDEX": url
        for name, url in indexes.items()
    }
    for variable, url in (variables | dict(os.environ)).items():
        is_index = re.fullmatch(r"CARGO_REGISTRIES_\w+_INDEX", variable)
        if is_index and (address := found.safe_address("cargo", url)):
            found.settings["env", variable] = address
            found.add(("allow_hosts",), [target_of(address).entry])
    found.add_ca_file(settings.get("http", {}).get("cainfo"))


def _read_maven(found: HostMirrors) -> None:
    """Read the first mirror that stands for Maven Central."""
    files = [Path("~/.m2/settings.xml").expanduser()]
    if program := shutil.which("mvn"):
        files.append(Path(program).resolve().parents[1] / "conf/settings.xml")
    for text in filter(None, map(_read_text, files)):
        for mirror in ElementTree.fromstring(text.strip()).findall("{*}mirrors/{*}mirror"):
            stands_for = re.sub(r"\s", "", mirror.findtext("{*}mirrorOf", ""))
            is_for_central = {"*", "external:*", "central"} & {*stands_for.split(",")}
            if is_for_central and ("mirrors", "maven") not in found.settings:
                url = _expand_maven_variables(mirror.findtext("{*}url", ""))
                found.set_mirror("Maven", url, "maven")
                if stands_for != "*" and ("mirrors", "maven") in found.settings:
                    found.settings["mirrors", "maven_for"] = stands_for


def _read_gradle(found: HostMirrors) -> None:
    """Read the first `maven { url … }` in Gradle's init scripts, without running them."""
    home = _path_from_env("GRADLE_USER_HOME", "~/.gradle")
    for script in sorted([*home.glob("init.gradle*"), *home.glob("init.d/*.gradle*")]):
        code = re.sub(r"(?m)^\s*//.*", "", _read_text(script))
        if url := re.search(r"""\bmaven\s*[{(][^}]*?["'](https?://[^"']+)""", code):
            found.set_mirror("Gradle", url[1], "maven")


def _read_ruby(found: HostMirrors) -> None:
    """Read Bundler's mirror for the default source, or gem's sources if they lack that source."""
    bundler_file = _path_from_env("BUNDLE_USER_CONFIG", "~/.bundle/config")
    bundler = _read_yaml(bundler_file) | dict(os.environ)
    for name, url in bundler.items():
        if source := re.fullmatch(r"BUNDLE_MIRROR__(?:HTTPS?://)?(\w+)/?", name):
            host = source[1].lower().replace("___", "-").replace("__", ".")
            if host in ("all", found.default_host("gem") or host):
                _set_gem_mirror(found, url, host)
    found.add_ca_file(bundler.get("BUNDLE_SSL_CA_CERT"))
    own = _path_from_env("GEMRC", "~/.gemrc"), platformdirs.user_config_path("gem") / "gemrc"
    for settings in map(_read_yaml, [*own, Path("/etc/gemrc")]):
        sources = settings.get(":sources")
        if sources and not any(found.is_default(url, "gem") for url in sources):
            _set_gem_mirror(found, sources[0], found.default_host("gem") or "all")


def _set_gem_mirror(found: HostMirrors, url: str, replaced: str) -> None:
    """Set the first gem mirror that is found, with the host that it stands for."""
    if ("mirrors", "gem") not in found.settings:
        found.set_mirror("gem", url, "gem")
        if replaced != "all" and ("mirrors", "gem") in found.settings:
            found.settings["mirrors", "gem_for"] = replaced


def _read_conda(found: HostMirrors) -> None:
    settings = _read_yaml(_path_from_env("CONDARC", "~/.condarc"))
    alias = os.environ.get("CONDA_CHANNEL_ALIAS") or settings.get("channel_alias")
    found.set_mirror("conda", alias, "conda")
    if isinstance(authority := settings.get("ssl_verify"), str):
        found.add_ca_file(authority)


def _holds_token(path: str) -> bool:
    """Return whether a URL's path holds a secret of the environment, or what looks like one."""
    secrets = {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    is_known = any(value in unquote(path) for value in secrets if len(value) >= MIN_SECRET_LENGTH)
    return is_known or _TOKEN_IN_PATH.search(path) is not None


def _expand_maven_variables(text: str) -> str:
    """Replace Maven's `${env.NAME}`."""
    return re.sub(r"\$\{env\.(\w+)\}", lambda name: os.environ.get(name[1], name[0]), text)


def _ask_default_url(key: str) -> str | None:
    """Ask a package manager for the address of its default registry, if it is installed."""
    env = {n: v for n, v in os.environ.items() if not re.match("(?i)npm_config_|GOPROXY", n)}
    env |= {"PIP_CONFIG_FILE": os.devnull, "COLUMNS": "999", "GOENV": "off"}
    output = _command_output(_DEFAULT_REGISTRY_COMMANDS[key], env)
    named = re.search(r"(?:^|\(default )(https://[^\s),]+)", output)
    return named[1] if named else None


def _command_output(command: str, env: Mapping[str, str]) -> str:
    """Return a program's output, or "" if it cannot run. It runs in `/`, to find no project."""
    name, *arguments = command.split()
    program = shutil.which(name)
    if program is None or not Path(program).is_absolute():
        return ""
    with suppress(OSError, subprocess.TimeoutExpired), TemporaryDirectory() as cache:
        # npm would look for updates, and write a log into the user's cache.
        quiet = {"npm_config_update_notifier": "false", "npm_config_cache": cache}
        return subprocess.run(
            [program, *arguments],
            cwd="/",
            env={**env, **quiet},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_COMMAND_TIMEOUT_SECONDS,
        ).stdout
    return ""


def _path_from_env(variable: str, usual: str | Path) -> Path:
    """Return the path in a variable, or the usual one. A relative path starts at `/`, not here."""
    return Path("/", Path(os.environ.get(variable) or usual).expanduser())


def _read_text(file: Path) -> str:
    with suppress(OSError):
        return Path("/", file).read_text("utf-8-sig", errors="replace")
    return ""


def _read_yaml(file: Path) -> dict[str, Any]:
    return yaml.safe_load(_read_text(file)) or {}
