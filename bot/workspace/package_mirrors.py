"""The `[sandbox.mirrors]` table, and the files that point each package manager at its mirror.

The files are the package managers' machine-wide settings, so a project's own settings still win.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from html import escape
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, StringConstraints

from bot.settings import Table
from bot.workspace.inside.tool_server.files import GRADLE_INIT_SCRIPT
from bot.workspace.proxy.hosts import ProxyTarget
from bot.workspace.sandbox.backend import SandboxSpec
from bot.workspace.sandbox.rootfs import PROGRAMS

_NPMRC = f"{PROGRAMS}/mirrors/npmrc"
_YARNRC = f"{PROGRAMS}/mirrors/yarnrc"
_MAVEN_SETTINGS = f"{PROGRAMS}/mirrors/settings.xml"
_MAVEN_TEMPLATE = """\
<settings><mirrors><mirror>
  <id>forkbot</id><mirrorOf>{of}</mirrorOf><url>{url}</url>
</mirror></mirrors></settings>
"""
# The mirror replaces Maven Central, and is tried before the plugin portal.
_GRADLE_TEMPLATE = """\
def aim = {{ repository ->
    repository.url = '{url}'
    if (repository.hasProperty('allowInsecureProtocol')) repository.allowInsecureProtocol = true
}}
def redirect = {{ repositories ->
    repositories.withType(MavenArtifactRepository) {{ if (it.name == 'MavenRepo') aim(it) }}
}}
allprojects {{
    redirect(buildscript.repositories)
    redirect(repositories)
}}
settingsEvaluated {{ settings ->
    def plugins = settings.pluginManagement.repositories
    if (plugins.isEmpty()) {{
        plugins.maven {{ aim(it) }}
        plugins.gradlePluginPortal()
    }}
    redirect(plugins)
    if (settings.hasProperty('dependencyResolutionManagement')) {{
        redirect(settings.dependencyResolutionManagement.repositories)
    }}
}}
"""


def target_of(url: str) -> ProxyTarget:
    """Return the server of a web address. Raise `ValueError` for anything else."""
    parts = urlsplit(url.removeprefix("sparse+"))
    if parts.scheme not in ("http", "https"):
        raise ValueError("must begin with https:// or http://")
    return ProxyTarget.parse(parts.netloc, 443 if parts.scheme == "https" else 80)


def checked_address(url: str) -> str:
    """Return a valid mirror address. The `ValueError` omits the address, which may hold a token."""
    if re.search(r"://[^/]*@|\?", url):
        raise ValueError("must have no login and no query, because the model can read it")
    if not re.fullmatch(r"[\w.:/@%+~=\[\]-]+", url, re.ASCII):
        raise ValueError("is not a plain web address")
    target_of(url)
    return url


_Url = Annotated[str, AfterValidator(checked_address)]
_NpmScope = Annotated[str, StringConstraints(pattern=r"^@[\w.~-]+$")]
_Host = Annotated[str, StringConstraints(pattern=r"^[\w.:\[\]-]+$")]


class MirrorSettings(Table):
    pip: _Url | None = None
    """Also for uv, Pipenv and PDM."""
    pip_extra: tuple[_Url, ...] = ()
    npm: _Url | None = None
    """Also for Yarn, pnpm and Corepack."""
    npm_scopes: dict[_NpmScope, _Url] = {}  # noqa: RUF012
    go: tuple[_Url, ...] = ()
    cargo: _Url | None = None
    maven: _Url | None = None
    """Also for Gradle."""
    maven_for: str = "*"
    """The repositories that the Maven mirror replaces, as in Maven's `mirrorOf`."""
    gem: _Url | None = None
    """Also for Bundler."""
    gem_for: _Host = "all"
    """The host of the source that the gem mirror replaces in Bundler."""
    conda: _Url | None = None
    unverified: tuple[_Host, ...] = ()
    """The hosts whose certificates pip, uv, npm and Yarn do not check."""

    @property
    def addresses(self) -> list[str]:
        single = [self.pip, self.npm, self.cargo, self.maven, self.gem, self.conda]
        return [*filter(None, single), *self.pip_extra, *self.npm_scopes.values(), *self.go]

    @property
    def hosts(self) -> list[str]:
        """The mirrors' hosts, as entries of `allow_hosts`."""
        return sorted({target_of(url).entry for url in self.addresses})

    def is_unverified(self, url: str) -> bool:
        """Return whether the operator has turned off certificate checks for a URL's host."""
        target = target_of(url)
        return target.host in self.unverified or str(target) in self.unverified

    def configured(self, spec: SandboxSpec) -> SandboxSpec:
        """Return the spec with the mirrors' files and variables. Its own variables win."""
        files = dict(spec.files)
        for path, text in (*self._python_files(), *self._node_files(), *self._other_files()):
            files[path] = files.get(path, b"") + text.encode()
        gem_source = self.gem_for.upper().replace(".", "__").replace("-", "___")
        variables = {
            "PIPENV_PYPI_MIRROR": self.pip,
            "PDM_PYPI_URL": self.pip,
            "NPM_CONFIG_GLOBALCONFIG": _NPMRC in files and _NPMRC,
            "COREPACK_NPM_REGISTRY": self.npm and self.npm.rstrip("/"),
            "GOPROXY": self.go and ",".join([*self.go, "direct"]),
            f"BUNDLE_MIRROR__{gem_source}": self.gem,
        }
        env = {name: value for name, value in variables.items() if value}
        return replace(spec, files=files, env={**env, **spec.env})

    def _python_files(self) -> Iterator[tuple[str, str]]:
        if not (indexes := [*filter(None, [self.pip]), *self.pip_extra]):
            return
        trusted = [*self.unverified, *(urlsplit(url).netloc for url in _plain_http(indexes))]
        pip = {
            "index-url": self.pip,
            "extra-index-url": " ".join(self.pip_extra),
            "trusted-host": " ".join(trusted),
        }
        lines = (f"{key} = {value}\n" for key, value in pip.items() if value)
        yield "/etc/pip.conf", "[global]\n" + "".join(lines)
        uv = {
            "index-url": self.pip,
            "extra-index-url": self.pip_extra,
            "allow-insecure-host": self.unverified,
        }
        yield "/etc/uv/uv.toml", _format_settings("{} = {}", uv)

    def _node_files(self) -> Iterator[tuple[str, str]]:
        if not (registries := [*filter(None, [self.npm]), *self.npm_scopes.values()]):
            return
        skips_verification = any(map(self.is_unverified, registries))
        npm = {"registry": self.npm, "strict-ssl": False if skips_verification else None}
        npm |= {f"{scope}:registry": url for scope, url in self.npm_scopes.items()}
        yield _NPMRC, _format_settings("{}={}", npm)
        # Yarn 1 takes only options from this file, and one of them names a file of settings.
        yield "/etc/yarnrc", f'--use-yarnrc "{_YARNRC}"\n'
        yield _YARNRC, _format_settings('"{}" {}', npm)
        scopes = {scope[1:]: {"npmRegistryServer": url} for scope, url in self.npm_scopes.items()}
        yarn = {
            "npmRegistryServer": self.npm,
            "npmScopes": scopes,
            "unsafeHttpWhitelist": [urlsplit(url).hostname for url in _plain_http(registries)],
            "enableStrictSsl": npm["strict-ssl"],
        }
        yield (
            "/.yarnrc.yml",
            _format_settings("{}: {}", yarn),
        )  # Yarn 2 and later look in every folder above

    def _other_files(self) -> Iterator[tuple[str, str]]:
        if self.cargo:  # cargo looks in every folder above the project
            replacing = '[source.crates-io]\nreplace-with = "forkbot"\n'
            yield "/.cargo/config.toml", f'{replacing}[source.forkbot]\nregistry = "{self.cargo}"\n'
        if self.maven:
            yield _MAVEN_SETTINGS, _MAVEN_TEMPLATE.format(of=escape(self.maven_for), url=self.maven)
            yield "/etc/mavenrc", f'set -- "$@" --global-settings {_MAVEN_SETTINGS}\n'
            yield GRADLE_INIT_SCRIPT, _GRADLE_TEMPLATE.format(url=self.maven)
        if self.gem:
            yield "/etc/gemrc", f':sources: ["{self.gem}"]\n'
        if self.conda:
            yield "/etc/conda/.condarc", f'channel_alias: "{self.conda}"\n'


def _plain_http(urls: Sequence[str]) -> list[str]:
    return [url for url in urls if url.startswith("http:")]


def _format_settings(layout: str, settings: Mapping[str, object]) -> str:
    """Lay out the settings that have a value. TOML, YAML and npm all read a value in JSON."""
    given = {key: value for key, value in settings.items() if value or value is False}
    return "".join(f"{layout.format(key, json.dumps(value))}\n" for key, value in given.items())
