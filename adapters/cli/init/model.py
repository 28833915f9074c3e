"""The step for the model: its name, its server and its key."""

import re
from dataclasses import replace
from functools import partial

from adapters.cli.doctor.model import check_model
from adapters.cli.init.credentials import at_hand, keep, pasted
from adapters.cli.init.interview import Interview
from adapters.cli.settings.loading import Setup
from adapters.cli.wiring import in_use
from adapters.findings import Finding
from bot.problem import Problem
from bot.providers.built_in import BUILT_IN
from bot.providers.catalog import OFFLINE_MODEL, with_built_in

_FLAG = "--model with PROVIDER/MODEL, or a provider such as anthropic"


def set_up(interview: Interview) -> None:
    draft, given, url = interview.draft, interview.flags.model, interview.flags.base_url
    settings, secrets = dict(draft.settings), dict(draft.secrets)
    while True:
        try:
            provider = _choose(interview, given or _ask(interview), url)
        except Problem as problem:
            interview.object_to(problem)
        else:
            if _is_usable(interview, provider):
                return
        given = url = None  # or another vendor's key would go to that address
        draft.settings, draft.secrets = dict(settings), dict(secrets)


def _ask(interview: Interview) -> str:
    base = interview.draft.base
    tables = with_built_in(base.settings.providers)
    with_key = (
        f"{name}/{provider.default_model}"
        for name, provider in BUILT_IN.items()
        if tables[name].api_key_command or tables[name].api_key_env in base.variables
    )
    default = base.settings.model or next(with_key, None)
    if interview.can_ask:
        interview.screen.say(
            f"Providers: {', '.join(tables)}. Any other name is for a server with OpenAI's chat "
            "API, and `fake` needs no account."
        )
    return interview.ask("Provider, or PROVIDER/MODEL", _FLAG, default)


def _choose(interview: Interview, answer: str, url: str | None) -> str:
    """Returns the provider of the model that the settings now have."""
    provider, _, model = answer.partition("/")
    tables = with_built_in(interview.draft.base.settings.providers)
    provider = provider if provider in tables else provider.lower()
    if provider not in tables and not re.fullmatch(r"[a-z][a-z0-9_-]*", provider):
        raise Problem(f"`{provider}` is no provider. Give {_FLAG}.")
    if provider == "fake":
        model = model or OFFLINE_MODEL.partition("/")[2]
    elif url := url or ("" if provider in tables else _url(interview, provider)):
        interview.set(("providers", provider, "base_url"), url)
    usual = BUILT_IN[provider].default_model if provider in BUILT_IN else None
    model = model or usual or interview.ask("The model's name there", f"--model {provider}/MODEL")
    interview.set(("model",), f"{provider}/{model}")
    return (interview.draft.setup.settings.model or "").partition("/")[0]


def _url(interview: Interview, provider: str) -> str:
    question = f"`{provider}` is not built in. Its address, up to /v1 (Enter to go back)"
    if url := interview.ask(question, "--base-url", ""):
        return url
    raise Problem(
        f"There is no provider `{provider}`. Name one of those built in, or give --base-url."
    )


def _is_usable(interview: Interview, provider: str) -> bool:
    """Returns False if the person wants another model."""
    setup = interview.draft.setup
    table = with_built_in(setup.settings.providers).get(provider)
    is_new = provider not in with_built_in(interview.draft.base.settings.providers)
    name = table and table.api_key_env
    if table and is_new:
        name = f"{provider.upper().replace('-', '_')}_API_KEY"
    key, is_refused = at_hand(interview, name) if name else "", False
    while True:
        if name and not key:
            optional, instead = is_new or interview.can_ask, "none" if is_new else "another model"
            key = pasted(interview, name, "", optional=optional, instead=instead)
            if not (key or is_new):
                return False
        if name and key and is_new:
            interview.set(("providers", provider, "api_key_env"), name)
        setup = interview.draft.setup
        if name and key:
            setup = replace(setup, variables={**setup.variables, name: key})
        choice = "keep"
        if not interview.passes("the model", partial(_try, setup)):
            choices = ("key", "model", "keep") if name else ("model", "keep")
            choice = interview.choose("Change something, or keep it", "", choices, choices[0])
        if choice != "key":
            break
        key, is_refused = "", True
        interview.draft.settings.pop(("providers", provider, "api_key_env"), None)
    if choice == "keep" and name and key:
        keep(interview, name, key, after_refusal=is_refused)
    return choice == "keep"


async def _try(setup: Setup) -> list[Finding]:
    return [finding async for finding in check_model(setup, personal=not in_use(setup))]
