"""Which values are secrets in a thread, from its first prompt to its push."""

from tests.scenarios.installed import git
from tests.scenarios.team import bash, one_platform
from tests.standins.model import Call, Say

SETTINGS = 'ENGINE = "django.db.backends.postgresql"\n'


def commit(team, name, text):
    (team.repo / name).write_text(text)
    git(team.repo, "add", ".")
    git(team.repo, "commit", "-qm", f"Add {name}")


async def start(team, github, **variables):
    url = github.host("acme/shop", team.repo)
    repos = f'{github.settings()}\n[repos.shop]\nurl = "{url}"\nenv = {[*variables]}\n'
    await team.start(repos=repos, **github.env, **variables)


@one_platform
async def test_the_password_in_a_variables_address_reaches_no_model_log_or_remote(github, team):
    url = "postgresql+psycopg://app:tr0ub4dor%26three@db.example.com/shop"
    await start(team, github, DATABASE_URL=url)
    variants = 'u=${DATABASE_URL%/*}/test; echo "$u" "${u/\\%26/\\&}" | tee test.env'
    team.model.script(bash(variants), Say("Done."))
    thread = await team.answered("make a test database")
    assert team.model.requests[-1].results[-1].count("app:[secret]@db.example.com") == 2
    assert "holds a secret" in (await team.result(thread, "!diff")).text
    assert "holds a secret value" in (await team.result(thread, "!pr Test")).text
    assert "tr0ub4dor" not in team.bot.stored() + team.bot.log


@one_platform
async def test_a_value_that_the_repository_holds_is_plain_text_from_prompt_to_push(github, team):
    commit(team, "settings.py", SETTINGS)
    commit(team, "AGENTS.md", "We use postgres 16.\n")
    await start(team, github, PGPASSWORD="postgres")
    write = Call("write", path="testing.py", content=SETTINGS)
    team.model.script(Say(Call("read", path="settings.py")), Say(write), Say("It is postgres."))
    thread = await team.answered("test on postgres too")
    assert "test on postgres too" in team.model.requests[0].text
    assert team.model.requests[1].results == [SETTINGS]

    await team.restart()
    await team.reply(thread, "!sh echo postgres | tee engine")
    await team.answer(thread, 2)
    await team.result(thread, "!diff")
    await team.jobs_done()
    assert not any("holds a secret" in post.text for post in team.chat.posts(thread))
    assert "opened draft" in (await team.result(thread, "!pr Test on postgres")).text
    [pull], remote = github.pulls, github.git.folder("acme/shop")
    assert pull.title == "Test on postgres"
    assert git(remote, "show", f"{pull.head}:testing.py") == SETTINGS.strip()
    assert git(remote, "show", f"{pull.head}:engine") == "postgres"
    assert "[secret]" not in team.bot.stored() + pull.body


@one_platform
async def test_a_shell_command_is_not_run_with_a_secret_masked_in_it(team):
    await team.start(repos='[repos.shop]\nurl = "shop"\nenv = ["KEY"]\n', KEY="tr0ub4dor-three")
    thread = await team.answered("hello")
    await team.reply(thread, "!sh echo tr0ub4dor-three > key")
    await team.ephemeral_reply(team.chat.alice, "holds a secret")
    assert "No such file" in await team.look(thread, 2, "cat key")
