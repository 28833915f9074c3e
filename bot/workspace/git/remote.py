"""Remote repositories: their addresses, and the credentials that git on the host uses for them.

Git gets a password from a credential helper that reads it from the environment. For that server the
helper replaces the user's own, which git would otherwise tell to store the password.
"""

import os
import posixpath
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from bot.git_urls import Login, TokenIssuer, credentials_in, is_local, public_url
from bot.problem import Problem
from bot.secrets import secrets_in
from bot.workspace.git.command import GitFailed, ProgressReport, git

_Command = Callable[..., Awaitable[bytes]]
"""A git command that lacks only its `env`."""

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
_RENEW_THE_TOKEN = (
    "The token is expired or lacks access to this repository. Renew it, or grant that."
)
_WORKFLOWS_REFUSAL = "refusing to allow a GitHub App to create or update workflow"
_GRANT_WORKFLOWS = (
    'To push workflows, give the App the permission "Workflows: write" in its settings, and then '
    "accept the change in its installation."
)
_MAX_QUOTED_CHARACTERS = 1200


class LoginRefused(GitFailed):
    """The server rejected a login or hid the repository from it, or no token could be had."""

    def __init__(self, said: str, advice: str | None = None) -> None:
        super().__init__(said)
        self.is_for_issued_token = advice is not None
        self.advice = advice or _RENEW_THE_TOKEN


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
        configured = [login for login in logins if _is_on(self.url, login.server)]
        configured.sort(key=lambda login: len(login.server), reverse=True)
        self._logins = in_url if password else [*in_url, *configured[:1]]

    async def read(
        self,
        repository: Path,
        *arguments: str,
        timeout: float = 60,
        report: ProgressReport | None = None,
    ) -> bytes:
        """Run a git command that reads from `url`. The user's own credentials are tried last."""
        run = partial(git, repository, *arguments, timeout=timeout, report=report)
        return await self._run_with_logins([*self._logins, None], run, writes=False)

    async def write(self, repository: Path, *arguments: str, timeout: float) -> bytes:
        """Run a git command that writes to `url`.

        If the bot has a token, the user's own credentials are not tried. So a push never goes out
        in the user's name because the token was refused.
        """
        has_token = any(login.password for login in self._logins)
        logins = [*self._logins] if has_token else [*self._logins, None]
        run = partial(git, repository, *arguments, timeout=timeout)
        return await self._run_with_logins(logins, run, writes=True)

    async def _run_with_logins(
        self, logins: Sequence[Login | None], run: _Command, *, writes: bool
    ) -> bytes:
        """Try each login until one is not refused. None stands for the user's own credentials."""
        failures: list[GitFailed] = []
        for login in logins:
            try:
                if login is None:
                    return await self._run(run, None, "")
                if isinstance(login.password, str):
                    return await self._run(run, login.user, login.password)
                return await self._run_with_issued_token(run, login.user, login.password, writes)
            except LoginRefused as refusal:
                failures.append(refusal if login else GitFailed(refusal.said))
            except GitFailed as failure:
                raise failures[0] if failures and _NO_LOGIN in failure.said else failure from None
        raise failures[0]

    async def _run_with_issued_token(
        self, run: _Command, user: str, issuer: TokenIssuer, writes: bool
    ) -> bytes:
        """Run a command and, since a token can be revoked at any time, once more if refused."""
        for _ in range(2):
            try:
                token = await issuer.token(self.url, writes=writes)
            except Problem as problem:
                raise LoginRefused("git got no token", str(problem)) from None
            try:
                return await self._run(run, user, token)
            except LoginRefused as refusal:
                issuer.discard(token)
                said = refusal.said
        raise LoginRefused(said, issuer.advice)

    async def _run(self, run: _Command, user: str | None, password: str) -> bytes:
        """Run a command with one login, or with the user's own credentials if `user` is None."""
        try:
            return await run(env=self._env(user, password))
        except GitFailed as failure:
            said = self._masked(failure.said, password)
        raise LoginRefused(said) if _LOGIN_REFUSAL.search(said) else GitFailed(said)

    def _env(self, user: str | None, password: str) -> dict[str, str]:
        scope = f"credential.{self._server}"
        if user is not None:
            settings = _config_variables(
                (f"{scope}.helper", ""), (f"{scope}.helper", _CREDENTIAL_HELPER)
            )
            return settings | {"FORKBOT_GIT_USER": user, "FORKBOT_GIT_PASSWORD": password}
        return (
            _config_variables((f"{scope}.username", self._user))
            if self._server and self._user
            else {}
        )

    def _masked(self, said: str, used: str) -> str:
        for password in (used, *(login.password for login in self._logins)):
            if password and isinstance(password, str):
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
        if _WORKFLOWS_REFUSAL in error.said:
            advice = f"{_GRANT_WORKFLOWS} "
        raise Problem(f"{what}:\n```\n{said}\n```\n{advice}Nothing is lost.") from None


def server_of(url: str) -> str | None:
    """Return a URL's server in canonical form, or None unless it is HTTP(S) without credentials."""
    if not (found := _SERVER.match(url.lower())):
        return None
    scheme, host, port = found.groups()
    return f"{scheme}://{host}" + ("" if port in (None, _DEFAULT_PORTS[scheme]) else f":{port}")


def _is_on(url: str, server: str) -> bool:
    """Return whether an address is on a server, which may share its host with others."""
    if not server_of(url) or server_of(url) != server_of(server):
        return False
    path, root = ("".join(each.split("/", 3)[3:]).rstrip("/") for each in (url, server))
    return not root or posixpath.normpath(unquote(path)).startswith(f"{root}/")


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
