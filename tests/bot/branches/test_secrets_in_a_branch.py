"""Where a branch's secrets come from, and which of them its repository makes plain text."""

import shutil

import pytest

from adapters.cli.settings import load
from adapters.cli.wiring import secrets_of
from bot.branches.records import SessionTarget
from bot.branches.secrets import check_before_masking
from tests.bot.branches.project import SECRET, SETTINGS, call, project, put, work
from tests.bot.workspace.fixtures import Repository

__all__ = ["project"]

ADDRESS = "https://ada:tr0ub4dor%26three@example.com/v1"


def give_variables(project, **variables):
    settings = SETTINGS.replace('url = "shop"', f'url = "shop"\nenv = {[*variables]}')
    lines = [f"GITHUB_TOKEN={SECRET}", *(f"{name}={value}" for name, value in variables.items())]
    settings += '[repos.blog]\nurl = "blog"\n'
    put(project.folder, {"forkbot.toml": settings, ".env": "\n".join(lines)})


@pytest.mark.parametrize(
    ("settings", "variable"),
    [
        ('[repos.a]\nurl = "a"\nenv = ["LENT"]', "LENT"),
        ('[repos.a]\nurl = "a"\nsetup_env = ["LENT"]', "LENT"),
        (f'[repos.a]\nurl = "{ADDRESS}"', None),
        (f'[repos.a]\nurl = "a"\npush_url = "{ADDRESS}"', None),
        (f'[repos.a]\nurl = "a"\nsubmodules = ["{ADDRESS}"]', None),
        (f'[providers.a]\nbase_url = "{ADDRESS}"', None),
        ('[providers.a]\nbase_url = "https://example.com/v1?api-key=tr0ub4dor%26three"', None),
        ("", "HTTPS_PROXY"),
        ("", "all_proxy"),
    ],
)
def test_a_password_is_masked_whatever_its_source(tmp_path, monkeypatch, settings, variable):
    if variable:
        monkeypatch.setenv(variable, ADDRESS)
    (tmp_path / "forkbot.toml").write_text(settings)
    mask = secrets_of(load(tmp_path / "forkbot.toml")).mask
    assert mask("tr0ub4dor%26three tr0ub4dor&three example.com") == "[secret] [secret] example.com"


async def test_only_the_fetched_commit_makes_a_value_plain_and_only_in_its_repository(project):
    give_variables(project, PGPASSWORD="postgres", KEY="tr0ub4dor-three")
    branch = await project.start({"settings.py": "backends.postgresql\n"})
    assert await call(branch, "read", path="settings.py") == "backends.postgresql\n"
    await work(branch, "echo $KEY > key; git add key; git commit -qm Key")
    assert await work(branch, "echo $PGPASSWORD; cat key") == "postgres\n[secret]\n"

    Repository.create(project.folder / "blog").commit({"index.html": ""})
    other = project.branches.create()
    other.record(SessionTarget(repo="blog"))
    assert await work(other, "printf post%s gres") == "[secret]"


async def test_a_variable_that_is_lent_later_is_looked_for_too(project):
    branch = await project.start({"postgres/init.sql": ""})
    give_variables(project, PGPASSWORD="postgres")
    assert await work(await project.restart(branch), "ls -d post*") == "postgres\n"


async def test_what_is_plain_is_known_after_a_restart_without_the_mirror(project):
    give_variables(project, PGPASSWORD="postgres")
    branch = await project.start({"settings.py": "backends.postgresql\n"})
    shutil.rmtree(project.folder / "data/mirrors")
    assert (await project.restart(branch)).secrets.mask("postgres") == "postgres"


async def test_a_committed_token_of_the_bot_stays_masked_and_cannot_be_overwritten(project):
    branch = await project.start({"ci.env": f"TOKEN={SECRET}\n"})
    shown = await call(branch, "read", path="ci.env")
    assert shown == "TOKEN=[secret]\n"
    assert "is unchanged" in await call(branch, "write", path="ci.env", content=shown)


async def test_a_value_becomes_plain_once_the_agent_has_fetched_it(project):
    give_variables(project, PGPASSWORD="postgres")
    branch = await project.start({"app.py": ""})
    project.repository.commit({"settings.py": "backends.postgresql\n"})
    assert await work(branch, "git pull -q; cat settings.py") == "backends.postgresql\n"
    assert await work(branch, "cat settings.py") == "backends.postgresql\n"


async def test_a_line_that_was_shown_masked_is_not_written_back_in_a_later_run(project):
    give_variables(project, KEY="tr0ub4dor-three")
    branch = await project.start({"app.py": ""})
    assert await work(branch, "echo key = $KEY | tee settings") == "key = [secret]\n"
    branch = await project.restart(branch)
    refusal = await call(branch, "bash", command="echo 'key = [secret]' > settings")
    assert "in place of a value" in refusal
    assert await work(branch, "grep -c $KEY settings") == "1\n"


async def test_a_first_prompt_is_checked_against_the_mirror_while_the_remote_is_down(project):
    give_variables(project, PGPASSWORD="postgres")
    await project.start({"settings.py": "backends.postgresql\n"})
    shutil.rmtree(project.repository.path)
    branch = project.branches.create()
    branch.record(SessionTarget(repo="shop"))
    await check_before_masking(branch, "use postgresql")
    assert branch.secrets.mask("use postgresql") == "use postgresql"
