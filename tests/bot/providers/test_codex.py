import json
from base64 import urlsafe_b64encode

import pytest

from bot.agent.provider import Overflow
from bot.problem import Problem
from bot.providers.auth import CodexLogin
from bot.providers.catalog import Catalog
from bot.providers.settings import ModelSettings, ProviderSettings
from tests.bot.agent.scripted import Watched, user
from tests.standins.model import Call, Fail, Say, Think

NAME = "codex/test-model"


def login(expires):
    claims = urlsafe_b64encode(json.dumps({"exp": expires}).encode()).decode().rstrip("=")
    return json.dumps({"tokens": {"access_token": f"head.{claims}.secret", "account_id": "a"}})


@pytest.fixture
def file(server, tmp_path):
    (tmp_path / "auth.json").write_text(server.codex_login)
    return tmp_path / "auth.json"


@pytest.fixture
def catalog(server, client, file):
    def catalog(personal=True):
        tables = {"codex": ProviderSettings(base_url=f"{server.url}/codex")}
        models = {NAME: ModelSettings(max_output_tokens=99)}  # which Codex would refuse
        variables = {"CODEX_HOME": str(file.parent)}
        return Catalog(tables, variables, client, models=models, personal=personal)

    return catalog


@pytest.fixture
def agent(catalog):
    return Watched(provider=catalog().find(NAME, cache_key="s1").provider, model="test-model")


async def test_the_stored_login_is_used_and_left_as_it_is(server, file, agent):
    server.script(Say(Think("Hm."), Call("echo", n=1), Call("echo", n=2)))
    assert await agent.run(user("Go.")) == "finished"
    assert server.requests[-1].results == ["echo 1", "echo 2"]
    assert server.requests[-1].headers["session-id"] == "s1"
    assert server.refused == []
    assert (list(file.parent.iterdir()), file.read_text()) == ([file], server.codex_login)


async def test_the_account_may_be_named_only_in_the_token(server, file, agent):
    token = json.loads(server.codex_login)["tokens"]["access_token"]
    file.write_text(json.dumps({"tokens": {"access_token": token}}))
    assert await agent.run(user("Go.")) == "finished"


async def test_the_login_is_in_the_home_folder_by_default(server, client, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    catalog = Catalog({}, {}, client, personal=True)
    assert catalog.suggestions() == ["fake/offline"]
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/auth.json").write_text(server.codex_login)
    assert catalog.suggestions() == ["fake/offline", "codex/gpt-6.2-sol"]


async def test_a_team_is_refused_and_told_why(catalog):
    with pytest.raises(Problem, match="one person's ChatGPT subscription"):
        catalog(personal=False).find(NAME)
    assert "codex/gpt-6.2-sol" not in catalog(personal=False).suggestions()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no Codex login"),
        ('{"tokens": {"access_token": "secret', "damaged"),
        ('{"tokens": {"access_token": ["secret"]}}', "damaged"),
        ('{"tokens": {"access_token": "secret\\nx"}}', "damaged"),
        ('{"OPENAI_API_KEY": "secret", "tokens": null}', "not signed in with ChatGPT"),
        (login(expires=1), "expired"),
    ],
)
async def test_a_login_that_cannot_work_gives_the_remedy(catalog, file, text, cause):
    file.write_text(text) if text else file.unlink()
    with pytest.raises(Problem, match=f"{cause}.*`codex login`") as problem:
        catalog().find(NAME)
    assert "secret" not in str(problem.value)


async def test_the_login_is_read_for_each_request(server, file, agent):
    file.write_text(login(expires=1))
    assert await agent.run(user("Go.")) == "failed"
    assert "expired" in agent.of("error")[0].message
    file.write_text(server.codex_login)
    assert await agent.run(user("Again.")) == "finished"


async def test_a_refused_token_is_never_shown(file, agent):
    file.write_text(login(expires=2**40))
    assert await agent.run(user("Go.")) == "failed"
    assert agent.of("error")[0].message.endswith("(HTTP 401). Run `codex login`, and ask again.")
    assert "secret" not in repr(agent.events) + repr(await agent.provider.auth.read())


def test_every_token_is_a_secret_even_in_a_login_that_has_expired(tmp_path):
    file, stored = tmp_path / "auth.json", json.loads(login(expires=1))
    assert CodexLogin(file).secrets() == []
    stored["tokens"] |= {"refresh_token": "to-refresh", "id_token": "to-identify"}
    file.write_text(json.dumps(stored))
    access = stored["tokens"]["access_token"]
    assert CodexLogin(file).secrets() == [access, "to-refresh", "to-identify"]


async def test_a_used_up_plan_is_not_retried(server, agent):
    server.script(Fail(429, "The usage limit has been reached", code="usage_limit_reached"))
    assert await agent.run(user("Go.")) == "failed"
    assert agent.of("retry") == []


async def test_an_overflow_may_follow_a_200(server, agent):
    server.window = 5
    await agent.run(user("Go."))
    assert isinstance(agent.of("error")[0], Overflow)
