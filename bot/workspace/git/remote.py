"""Remote repositories: their addresses, and the credentials that git on the host uses for them.

Git gets a password from a credential helper that reads it from the environment. For that server the
helper replaces the user's own, which git would otherwise tell to store the password.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bot.git_urls import Login, credentials_in, is_local, public_url
from bot.problem import Problem
from bot.secrets import secrets_in
from bot.workspace.git.command import GitFailed, ProgressReport, git

_SERVER = re.compile(r"(https?)://([\w.-]+|\[[0-9a-f:.]+\])(?::(\d+))?(?:/|$)")
_DEFAULT_PORTS = {"http": "80", "https": "443"}

TRANSFER_SECONDS = 900
"""The longest that a fetch or a push may take."""

_CREDENTIAL_HELPER = (
    '!f() { test "$1" != get || '
    'printf "username=%s\\npassword=%s\\n" "$FORKBOT_GIT_USER" "$FORKBOT_GIT_PASSWORD"; }; f'
)
# GitHub answers 404 for a private repository that the token does not cover.
_LOGIN_REFUSAL = re.compile(
    r"^fatal: (Authentication failed|repository '.*' not found|.* returned error: 40[134])"
    r"|^batch response: (Auth|Bad credentials|Repository or object not found)",  # git-lfs
    re.M,
)
_NO_LOGIN = "fatal: could not read "
_MAX_QUOTED_CHARACTERS = 1200


class LoginRefused(GitFailed):
    """The server rejected a login, or hid the repository from it."""

    advice = "The token is expired or lacks access to this repository. Renew it, or grant that."


class Remote:
    """A remote repository, with the logins that git may try for it."""

    def __init__(self, url: str, logins: Sequence[Login] = ()) -> None:
        self._full_url = str(Path(url).expanduser().resolve()) if is_local(url) else url
        self.url = public_url(self._full_url)
        """The address without credentials, which is safe in a command line or a message."""
        self._server = server = server_of(self.url)
        self._user, password = credentials_in(url)
        # A name without a password may be a token, or a hint for the user's credential helper.
        in_url = (
            [Login(server, self._user, password)] if server and (self._user or password) else []
        )
        configured = [login for login in logins if server and server_of(login.server) == server]
        self._logins = in_url if password else [*in_url, *configured[:1]]

    async def read(
        self,
        repository: Path,
        *arguments: str,
        timeout: float = 60,
        report: ProgressReport | None = None,
    ) -> bytes:
        """Run a git command that reads from `url`. The user's own credentials are tried last."""
        return await self._run_with_logins(
            [*self._logins, None], repository, arguments, timeout, report
        )

    async def write(self, repository: Path, *arguments: str, timeout: float) -> bytes:
        """Run a git command that writes to `url`.

        If the bot has a token, the user's own credentials are not tried. So a push never goes out
        in the user's name because the token was refused.
        """
        has_token = any(login.password for login in self._logins)
        logins = [*self._logins] if has_token else [*self._logins, None]
        return await self._run_with_logins(logins, repository, arguments, timeout)

    async def _run_with_logins(
        self,
        logins: Sequence[Login | None],
        repository: Path,
        arguments: Sequence[str],
        timeout: float,
        report: ProgressReport | None = None,
    ) -> bytes:
        """Try each login until one is not refused. None stands for the user's own credentials."""
        failures: list[GitFailed] = []
        for login in logins:
            env = self._env(login)
            try:
                return await git(repository, *arguments, timeout=timeout, env=env, report=report)
            except GitFailed as failure:
                said = self._masked(failure.said)
            if not _LOGIN_REFUSAL.search(said):
                raise failures[0] if failures and _NO_LOGIN in said else GitFailed(said)
            failures.append(LoginRefused(said) if login else GitFailed(said))
        raise failures[0]

    def _env(self, login: Login | None) -> dict[str, str]:
        scope = f"credential.{self._server}"
        if login:
            settings = _config_variables(
                (f"{scope}.helper", ""), (f"{scope}.helper", _CREDENTIAL_HELPER)
            )
            return settings | {
                "FORKBOT_GIT_USER": login.user,
                "FORKBOT_GIT_PASSWORD": login.password,
            }
        return (
            _config_variables((f"{scope}.username", self._user))
            if self._server and self._user
            else {}
        )

    def _masked(self, said: str) -> str:
        for password in filter(None, (login.password for login in self._logins)):
            said = said.replace(password, "***")
        return _without_credentials(said, self._full_url)


@contextmanager
def explaining_git_failure(what: str, mask: Callable[[str], str]) -> Iterator[None]:
    """Turn a `GitFailed` in the block into a `Problem` that starts with `what` and quotes git."""
    try:
        yield
    except GitFailed as error:
        lines = (line.strip() for line in mask(error.said).splitlines())
        said = "\n".join(line for line in lines if line and not line.startswith(("hint:", "To ")))
        if len(said) > _MAX_QUOTED_CHARACTERS:
            said = (
                f"{said[: _MAX_QUOTED_CHARACTERS // 2]}\n…\n{said[-_MAX_QUOTED_CHARACTERS // 2 :]}"
            )
        said = re.sub(r"[\0-\t\v-\x1f\x7f]", " ", said).replace("```", "'" * 3)
        advice = f"{error.advice} " if isinstance(error, LoginRefused) else ""
        raise Problem(f"{what}:\n```\n{said}\n```\n{advice}Nothing is lost.") from None


def server_of(url: str) -> str | None:
    """Return a URL's server in canonical form, or None unless it is HTTP(S) without credentials."""
    if not (found := _SERVER.match(url.lower())):
        return None
    scheme, host, port = found.groups()
    return f"{scheme}://{host}" + ("" if port in (None, _DEFAULT_PORTS[scheme]) else f":{port}")


def _without_credentials(text: str, url: str) -> str:
    """Return the text with the URL's credentials removed or masked."""
    text = text.replace(url, public_url(url))
    # Git cuts a password at a slash or an @ that should have been escaped, and quotes a part.
    parts = {part for secret in secrets_in(url) for part in re.split("[/@]", secret) if part}
    for part in sorted(parts, key=len, reverse=True):
        text = text.replace(part, "***")
    return text


def _config_variables(*pairs: tuple[str, str]) -> dict[str, str]:
    """Return git settings as environment variables, numbered after any that the operator set."""
    given = os.environ.get("GIT_CONFIG_COUNT", "")
    first = int(given) if given.isdecimal() else 0
    variables = {"GIT_CONFIG_COUNT": str(first + len(pairs))}
    for number, (key, value) in enumerate(pairs, first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables
