"""`init`'s step for a GitHub App: registers one or takes an existing one, and has it installed.

GitHub registers an App when a browser posts a manifest to it. The browser then comes back with a
code, which is exchanged for the App's key. So the only address that is needed is localhost.
"""

import json
import secrets
from base64 import b64encode
from functools import partial
from html import escape
from pathlib import Path
from urllib.parse import parse_qs, quote, urlsplit

import anyio
import httpx

from adapters.cli.console import Console
from adapters.cli.doctor.checks import check_app_key, check_forge
from adapters.cli.init.questions import Interview
from adapters.cli.init.writing import ConfigDraft, require_safe_for_secrets, save
from adapters.cli.login_redirect import receiving_redirect
from adapters.cli.settings import environment_variables, read_text
from adapters.findings import Finding
from bot.forge.errors import TransientError
from bot.forge.github.api import ApiClient
from bot.forge.github.app import APP_PERMISSIONS, AppDetails
from bot.forge.github.app_key import KEY_VARIABLE, key_body, key_secrets, signed_jwt
from bot.forge.github.settings import GitHubSettings
from bot.problem import Problem

_APP_ID = ("github", "app_id")
_MAX_APP_NAME = 34


class _RegisteredApp(AppDetails):
    pem: str


def set_up_app(interview: Interview, urls: list[str]) -> None:
    """Make sure of an App and its key, and lead the person to install it on these repositories."""
    options, settings = interview.options, interview.draft.to_config().settings.github
    if options.github_app and (options.github_app_id or options.github_app_key):
        raise Problem("--github-app registers a new App, so give it no id and no key.")
    is_named = settings.app_id or options.github_app_id or options.github_app_key
    has_key = KEY_VARIABLE in interview.draft.secrets  # from before an address was corrected
    if not has_key and (options.github_app or not is_named):
        _register(interview, settings, settings.repository_name(urls[0]) or "")
    elif not has_key:
        _take_existing(interview, settings)
    for url in urls:
        _have_installed(interview, url)


def manifest(settings: GitHubSettings, name: str, redirect_url: str) -> dict[str, object]:
    """Return the App to register for a repository. With no `hook_attributes`, it has no webhook."""
    return {
        "name": f"forkbot-{name.partition('/')[0]}"[:_MAX_APP_NAME].rstrip("-"),
        "url": f"{settings.url}/{name}",
        "redirect_url": redirect_url,
        "public": False,
        "default_permissions": APP_PERMISSIONS,
    }


def _registration_page(settings: GitHubSettings, name: str, redirect_url: str, state: str) -> str:
    """Return a form that posts the manifest. Only the person knows what kind the owner is."""
    owner = name.partition("/")[0]
    buttons = {
        f"/organizations/{owner}": f"{owner} is an organisation",
        "": f"{owner} is my personal account",
    }
    content = escape(json.dumps(manifest(settings, name, redirect_url)), quote=False)
    return (
        "<!doctype html><title>forkbot</title><h1>Register forkbot's GitHub App</h1>"
        f"<form method=post><textarea name=manifest hidden>{content}</textarea>"
    ) + "".join(
        f'<p><button formaction="{escape(settings.url)}{path}/settings/apps/new?state={state}">'
        f"{label}</button>"
        for path, label in buttons.items()
    )


def _register(interview: Interview, settings: GitHubSettings, name: str) -> None:
    """Register an App, and save it at once, because GitHub hands out its key only this one time."""
    draft, console = interview.draft, interview.console
    require_safe_for_secrets(draft.original.env_file)
    if KEY_VARIABLE in environment_variables():
        raise Problem(f"The environment's {KEY_VARIABLE} would win over a new key. Unset it first.")
    has_app = settings.app_id or KEY_VARIABLE in draft.original.variables
    if has_app and not interview.may_replace("the GitHub App and its key"):
        _take_existing(interview, settings)
        return
    app = anyio.run(_run_manifest_flow, settings, name, console)
    interview.mask(*key_secrets(app.pem))
    draft.set(_APP_ID, app.id)
    draft.secrets[KEY_VARIABLE] = key = key_body(app.pem)
    table = {setting: value for setting, value in draft.settings.items() if setting[0] == "github"}
    console.print_finding(Finding("ok", f"Registered the GitHub App `{app.slug}`, id {app.id}."))
    for report in save(ConfigDraft(draft.original, table, {KEY_VARIABLE: key})):
        console.print(report)
    interview.has_saved_app = True
    console.print(f"Install it on {name}:\n\n{app.install_url}\n")
    if interview.can_ask:
        interview.ask("Press Enter when that is done", "", "")


async def _run_manifest_flow(
    settings: GitHubSettings, name: str, console: Console
) -> _RegisteredApp:
    state = secrets.token_urlsafe(24)
    async with receiving_redirect(0, console) as redirect:
        page = _registration_page(settings, name, f"http://localhost:{redirect.port}/app", state)
        console.print(
            f"Open this address in a browser, and register the App:\n\n{redirect.serve(page)}\n"
        )
        console.print(
            "If the browser is on another machine, paste this into its address bar instead:\n\n"
            f"data:text/html;base64,{b64encode(page.encode()).decode()}\n"
        )
        address = await redirect.final_address(state)
    code = parse_qs(urlsplit(address).query).get("code", [""])[0]
    path = f"/app-manifests/{quote(code, safe='')}/conversions"
    recovery = (
        "If GitHub lists the App in its developer settings, generate a private key there and run "
        "`forkbot init --github-app-id ID --github-app-key FILE`. Otherwise run `init` again."
    )
    async with httpx.AsyncClient() as client:
        api = ApiClient(settings.api, None, client)
        api.has_token = True  # the code is all the login that this request takes
        try:
            return await api.request(_RegisteredApp, "POST", path, "the new App", b"")
        except TransientError as problem:
            cause = str(problem)
        except Problem:
            cause = "GitHub refused the code, which is good once and for an hour."
    raise Problem(f"{cause} {recovery}")


def _take_existing(interview: Interview, settings: GitHubSettings) -> None:
    """Get the id and the key of an App that is registered already, until GitHub accepts them."""
    options, draft = interview.options, interview.draft
    app_id = options.github_app_id or settings.app_id
    while not app_id:
        answer = interview.ask("The App's id, from its settings page", "--github-app-id")
        app_id = int(answer) if answer.isdecimal() else None
    if not interview.set(_APP_ID, app_id):
        return
    settings, file = draft.to_config().settings.github, options.github_app_key
    key, was_refused = "" if file else interview.find_secret(KEY_VARIABLE), False
    while True:
        try:
            key = key or _read_key(interview, file)
            interview.mask(*key_secrets(key))
            signed_jwt(app_id, key, 0)
        except Problem as problem:
            interview.reject_answer(problem)
        else:
            check = partial(check_app_key, settings, key, draft.original.issued_tokens)
            if interview.verify("the App's key", check):
                interview.set_secret(KEY_VARIABLE, key, after_refusal=was_refused)
                return
        key, file, was_refused = "", None, True


def _read_key(interview: Interview, file: Path | None) -> str:
    """Return the key in a .pem file. No message quotes the path, which may be a pasted key."""
    file = file or Path(interview.ask("The path of its .pem file", "--github-app-key").strip("'\""))
    try:
        return key_body(read_text(file.expanduser()))
    except (Problem, RuntimeError):
        raise Problem("The App's key must be a .pem file that forkbot's user can read.") from None


def _have_installed(interview: Interview, url: str) -> None:
    """Report whether the App can work in a repository, for as long as the person wants to retry."""
    is_installed = True

    async def check() -> list[Finding]:
        nonlocal is_installed
        finding = await check_forge(interview.draft.to_config(), url)
        is_installed = finding.level == "ok"
        return [finding]

    while interview.verify("the App", check) and not is_installed and interview.can_ask:
        if not interview.confirm("Check again?", default=True):
            return
