"""A user name and a password for git over HTTP, and the one server that may learn them.

What a repository's address says, and how it is shown without its login.

Another repository, and the credentials with which git on the host talks to it.

Git gets a password from a helper that reads it from the environment. For that server the helper
replaces the user's own, which would otherwise be told to store it.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from bot.problem import Problem
from bot.secrets import secrets_in
from bot.workspace.git.command import GitFailed, Report, git

_SERVER = re.compile(r"(https?)://([\w.-]+|\[[0-9a-f:.]+\])(?::(\d+))?(?:/|$)")
_USUAL_PORTS = {"http": "80", "https": "443"}


@dataclass(frozen=True)
class Login:
    server: str
    """Such as `https://github.com`. The scheme, the host and the port must all match."""
    user: str = field(repr=False)
    password: str = field(repr=False)


def server_of(url: str) -> str | None:
    """In one spelling. None unless this is an HTTP or HTTPS address without credentials."""
    if not (found := _SERVER.match(url.lower())):
        return None
    scheme, host, port = found.groups()
    return f"{scheme}://{host}" + ("" if port in (None, _USUAL_PORTS[scheme]) else f":{port}")


_CREDENTIALS = re.compile(r"(?P<scheme>\w+://)(?P<user>[^/:]*)(?::(?!\d+/)(?P<password>.*))?@")


def is_local(url: str) -> bool:
    """By git's own rule: no colon comes before the first slash."""
    return ":" not in url.partition("/")[0]


def public_url(url: str) -> str:
    """The URL without its password. Over HTTP the user name goes too, as it is often a token."""
    if not (found := _CREDENTIALS.match(url)):
        return url
    user = "" if url.startswith("http") else f"{found['user']}@"
    return found["scheme"] + user + url[found.end() :]


def credentials_in(url: str) -> tuple[str, str]:
    """The user name and the password, decoded. Either may be empty."""
    found = _CREDENTIALS.match(url)
    return (unquote(found["user"]), unquote(found["password"] or "")) if found else ("", "")


def without_credentials(complaint: str, url: str) -> str:
    complaint = complaint.replace(url, public_url(url))
    # Git cuts a password at a slash or an @ that should have been escaped, and quotes a part.
    parts = {part for secret in secrets_in(url) for part in re.split("[/@]", secret) if part}
    for part in sorted(parts, key=len, reverse=True):
        complaint = complaint.replace(part, "***")
    return complaint


TRANSFER_SECONDS = 900
"""The longest that a fetch or a push may take."""

_HELPER = (
    '!f() { test "$1" != get || '
    'printf "username=%s\\npassword=%s\\n" "$FORKBOT_GIT_USER" "$FORKBOT_GIT_PASSWORD"; }; f'
)
# GitHub answers 404 for a private repository that the token does not cover.
_REFUSAL = re.compile(
    r"^fatal: (Authentication failed|repository '.*' not found|.* returned error: 40[134])"
    r"|^batch response: (Auth|Bad credentials|Repository or object not found)",  # git-lfs
    re.M,
)
_NO_LOGIN = "fatal: could not read "
_MOST_QUOTED = 1200


class LoginRefused(GitFailed):
    advice = "The token is expired or lacks access to this repository. Renew it, or grant that."


class Remote:
    def __init__(self, url: str, logins: Sequence[Login] = ()) -> None:
        self._given = str(Path(url).expanduser().resolve()) if is_local(url) else url
        self.url = public_url(self._given)
        """Without credentials, and so fit for a command line and a message."""
        self._server = server = server_of(self.url)
        self._user, password = credentials_in(url)
        # A name without a password may be a token, or a hint for the user's credential helper.
        own = [Login(server, self._user, password)] if server and (self._user or password) else []
        listed = [login for login in logins if server and server_of(login.server) == server]
        self._logins = own if password else [*own, *listed[:1]]

    async def read(
        self, repository: Path, *arguments: str, timeout: float = 60, report: Report | None = None
    ) -> bytes:
        """Run a git command that names `url`. The user's own credentials are the last resort."""
        return await self._try([*self._logins, None], repository, arguments, timeout, report)

    async def write(self, repository: Path, *arguments: str, timeout: float) -> bytes:
        """A push never goes out in the user's name because the bot's token was refused."""
        has_token = any(login.password for login in self._logins)
        logins = [*self._logins] if has_token else [*self._logins, None]
        return await self._try(logins, repository, arguments, timeout)

    async def _try(
        self,
        logins: Sequence[Login | None],
        repository: Path,
        arguments: Sequence[str],
        timeout: float,
        report: Report | None = None,
    ) -> bytes:
        failures: list[GitFailed] = []
        for login in logins:
            env = self._env(login)
            try:
                return await git(repository, *arguments, timeout=timeout, env=env, report=report)
            except GitFailed as failure:
                said = self._masked(failure.said)
            if not _REFUSAL.search(said):
                raise failures[0] if failures and _NO_LOGIN in said else GitFailed(said)
            failures.append(LoginRefused(said) if login else GitFailed(said))
        raise failures[0]

    def _env(self, login: Login | None) -> dict[str, str]:
        scope = f"credential.{self._server}"
        if login:
            settings = _settings((f"{scope}.helper", ""), (f"{scope}.helper", _HELPER))
            return settings | {
                "FORKBOT_GIT_USER": login.user,
                "FORKBOT_GIT_PASSWORD": login.password,
            }
        return _settings((f"{scope}.username", self._user)) if self._server and self._user else {}

    def _masked(self, said: str) -> str:
        for password in filter(None, (login.password for login in self._logins)):
            said = said.replace(password, "***")
        return without_credentials(said, self._given)


@contextmanager
def explained_as(what: str, mask: Callable[[str], str]) -> Iterator[None]:
    """Turns a failure into a `Problem` that quotes the remote."""
    try:
        yield
    except GitFailed as error:
        lines = (line.strip() for line in mask(error.said).splitlines())
        said = "\n".join(line for line in lines if line and not line.startswith(("hint:", "To ")))
        if len(said) > _MOST_QUOTED:
            said = f"{said[: _MOST_QUOTED // 2]}\n…\n{said[-_MOST_QUOTED // 2 :]}"
        said = re.sub(r"[\0-\t\v-\x1f\x7f]", " ", said).replace("```", "'" * 3)
        advice = f"{error.advice} " if isinstance(error, LoginRefused) else ""
        raise Problem(f"{what}:\n```\n{said}\n```\n{advice}Nothing is lost.") from None


def _settings(*pairs: tuple[str, str]) -> dict[str, str]:
    """As variables, after any settings that the operator gave git in the same way."""
    given = os.environ.get("GIT_CONFIG_COUNT", "")
    first = int(given) if given.isdecimal() else 0
    variables = {"GIT_CONFIG_COUNT": str(first + len(pairs))}
    for number, (key, value) in enumerate(pairs, first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables
