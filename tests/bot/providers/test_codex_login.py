import anyio
import pytest

from bot.logins import LoginFile
from bot.problem import Problem
from bot.providers import codex_login
from bot.providers.catalog import Catalog
from bot.providers.codex_login import OwnCodexLogin
from bot.providers.settings import ProviderSettings
from bot.secrets import IssuedTokens
from tests.bot.agent.scripted import Watched, user
from tests.fsyncs import fsyncs as fsyncs
from tests.standins.model import logins
from tests.standins.oauth import OpenAiSignIn, sign_in


@pytest.fixture
async def openai(monkeypatch):
    async with OpenAiSignIn() as openai:
        monkeypatch.setattr(codex_login, "_OAUTH_URL", f"{openai.url}/oauth")
        yield openai


@pytest.fixture
def file(server, tmp_path):
    return LoginFile(tmp_path / "data", "codex", f"{server.url}/codex")


@pytest.fixture
def issued():
    return IssuedTokens()


@pytest.fixture
def login(openai, file, client, issued):
    return OwnCodexLogin(file, client, issued)


@pytest.fixture
async def expired(openai, login):
    openai.lifetime = -1
    await login.log_in(sign_in)
    openai.lifetime = 3600
    return login


@pytest.fixture
def provider(server, client, file, tmp_path):
    """Return the provider at an address, with a login of the Codex CLI at hand too."""
    (tmp_path / "auth.json").write_text(server.codex_login)

    def provider(url=file.url):
        tables, variables = {"codex": ProviderSettings(base_url=url)}, {"CODEX_HOME": str(tmp_path)}
        catalog = Catalog(tables, variables, client, personal=True, data_dir=file.data_dir)
        model = catalog.find("codex/test-model")
        assert model.by_subscription
        return model.provider

    return provider


async def test_the_own_login_wins_and_only_at_its_address(server, openai, login, provider):
    await login.log_in(sign_in)
    credential = await provider().auth.read()
    assert credential.secret == openai.access_token
    assert credential.headers == {"chatgpt-account-id": logins.ACCOUNT}
    assert (await provider(f"{server.url}/other").auth.read()).secret == logins.CODEX_TOKEN
    assert await login.log_out()
    assert openai.refresh_token is None
    assert (await provider().auth.read()).secret == logins.CODEX_TOKEN


async def test_a_refused_token_is_renewed_and_the_run_goes_on(openai, login, provider, monkeypatch):
    await login.log_in(sign_in)
    monkeypatch.setattr(openai, "_new_access_token", lambda: logins.CODEX_TOKEN)
    assert await Watched(provider=provider(), model="test-model").run(user("Go.")) == "finished"
    assert openai.renewals == 1


async def test_many_readers_cause_one_renewal(openai, expired, file, client, issued):
    async def read():
        assert (await OwnCodexLogin(file, client, issued).read()).secret == openai.access_token

    async with anyio.create_task_group() as readers:
        for _ in range(5):
            readers.start_soon(read)
    assert openai.renewals == 1
    assert set(openai.issued) <= set(issued.values)


async def test_a_cancellation_loses_no_refresh_token(openai, expired, file):
    openai.may_answer.clear()
    async with anyio.create_task_group() as reader:
        reader.start_soon(expired.read)
        await openai.renewing.wait()
        reader.cancel_scope.cancel()
        openai.may_answer.set()
    assert file.read()["refresh_token"] == openai.refresh_token


async def test_an_outage_keeps_the_login(openai, expired):
    openai.is_down = True
    with pytest.raises(Problem, match=r"HTTP 503\. It is kept"):
        await expired.read()
    openai.is_down = False
    assert (await expired.read()).secret == openai.access_token


async def test_a_token_near_its_end_serves_through_an_outage(openai, login, caplog):
    openai.lifetime = 290
    await login.log_in(sign_in)
    openai.is_down = True
    assert (await login.read()).secret == openai.access_token
    assert "could not be renewed" in caplog.text


async def test_a_revoked_login_names_the_command(openai, expired):
    openai.refresh_token = None
    with pytest.raises(Problem, match=r"expired.*refresh_token_reused.*`forkbot login codex`"):
        await expired.read()


async def test_a_declined_sign_in_leaves_the_older_login(openai, login):
    await login.log_in(sign_in)
    openai.declines = True
    with pytest.raises(Problem, match="did not sign you in: Ask your administrator"):
        await login.log_in(sign_in)
    assert (await login.read()).secret == openai.access_token


async def test_the_file_is_private_and_on_the_disk(login, file, fsyncs):
    await login.log_in(sign_in)
    paths = file.path, file.path.parent, file.data_dir
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o600, 0o700, 0o700]
    assert {path.stat().st_ino for path in paths} <= fsyncs


async def test_a_damaged_file_is_not_quoted_and_a_new_login_replaces_it(openai, login, file):
    await login.log_in(sign_in)
    file.path.write_text(file.path.read_text()[:-5])
    with pytest.raises(Problem, match=r"codex.json is damaged\. Run `forkbot login codex`\.$"):
        await login.read()
    await login.log_in(sign_in)
    assert (await login.read()).secret == openai.access_token
