"""forkbot.toml as people type and save it."""

from pathlib import Path

import pytest

from adapters.cli.doctor.checks import check_fetch, trial_workspace
from adapters.cli.settings import load
from bot.problem import Problem

SECRET = "ghp_" + "s3cr3tS3CR" * 4
SHOP = '[repos.shop]\nurl = "shop"\n'


@pytest.fixture
def read(tmp_path):
    def read(toml):
        (tmp_path / "forkbot.toml").write_bytes(toml if isinstance(toml, bytes) else toml.encode())
        return load(tmp_path / "forkbot.toml")

    return read


def test_a_script_saved_on_windows_reaches_the_shell_with_plain_line_ends(read):
    config = read('\ufeff[repos.a]\r\nurl = "a"\r\nstart = """\r\none\r\ntwo"""')
    assert config.repos["a"].start == "one\ntwo"


def test_one_entry_stands_for_its_list(read):
    settings = read(
        '[slack]\nallow_users = "U1"\n[discord]\nallow_roles = 1234567890123456789\n'
        f'{SHOP}channels = 987654321098765432\nallow_hosts = "example.com"'
    ).settings
    assert settings.slack.allow_users == ("U1",)
    assert settings.discord.allow_roles == ("1234567890123456789",)
    assert settings.repos["shop"].channels == ("987654321098765432",)
    assert settings.repos["shop"].allow_hosts == ("example.com",)


def test_a_number_keeps_its_digits_as_text_and_its_value_as_a_number(read):
    settings = read(
        "[sandbox]\nenv = { PYTHON = 3.10, CI = 1 }\n[limits]\nrun_dollars = 2.50\nracers = 3.0\n"
        '[models."a/b"]\nimages = false'
    ).settings
    assert settings.sandbox.env == {"PYTHON": "3.10", "CI": "1"}
    assert (settings.limits.run_dollars + 0.25, settings.limits.racers) == (2.75, 3)
    assert settings.models["a/b"].images is False


def test_every_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "my.toml").write_text(
        'data_dir = "~/d"\n[knowledge]\ninstructions = "~/i"\nskills = "~/k"\n'
        '[repos.a]\nurl = "~/u"\npush_url = "~/p"\nsubmodules = ["~/s"]'
    )
    config = load(Path("~/my.toml"))
    repo, operator = config.repos["a"], config.operator_files
    paths = [config.data_dir, operator.instructions_file, operator.skills_folder]
    paths += [repo.url, repo.push_url, *repo.submodules]
    assert list(map(Path, paths)) == [tmp_path / name for name in "dikups"]


def test_an_odd_path_that_exists_is_taken_as_it_stands(read, tmp_path):
    (tmp_path / "$HOME").mkdir()
    assert read('data_dir = "$HOME"').data_dir == tmp_path / "$HOME"


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("\nmodel = “a/b”", "not valid TOML: Invalid value .at line 2, column 9"),
        ('model\xa0= "a/b"', "not valid TOML: Expected '=' after a key.*line 1, column 6"),
        ('data_dir = "C:\\Users\\ada"', "not valid TOML: Invalid hex value .at line 1"),
        ('model = "a/b"\nmodel = "c/d"\n', "Cannot overwrite a value .at line 2"),
        (SHOP + SHOP, "Cannot declare .* twice .at line 3"),
        ("model: a/b", "Expected '=' after a key.*line 1"),
        ("// note\n", "Invalid statement .at line 1"),
        ("```toml\n", "Invalid statement .at line 1"),
        ("[models.a/b]\n", "Expected ']'.*line 1, column 10"),
        ("model = a/b # it’s quick\n", "Invalid value .at line 1, column 9"),
        ('allow_models = ["a/b",\n', "not valid TOML: .*at end of document"),
        ("\n# caf\xe9".encode("cp1252"), "not UTF-8 text at line 2"),
        ('model = "a/b"'.encode("utf-16"), "not UTF-8 text at line 1"),
        (b"\n" + 'model = "a/b"'.encode("utf-16-le"), "not valid TOML: .*line 2"),
        ('data_dir = "C:\\temp"', "`data_dir` would be the new folder .*a Linux path"),
        ('data_dir = "data\\new"', "`data_dir` would be the new folder .*a Linux path"),
        ('data_dir = "$HOME/data"', "`data_dir` would be the new folder .*no variable"),
        ('data_dir = "~data"', "`data_dir` would be the new folder .*~/ for the home"),
        ("[discord]\n\nallow_users = [\n1,\n1.2e17,\n]", "discord.allow_users: .*digits"),
        (SHOP + "channels = [123456789012345678.0]", "repos.shop.channels: .*not a channel's id"),
        (SHOP + 'channels = ["#general"]', "`#general` is not a channel's id"),
        ('[slack]\nmaintainers = ["@ada"]', "slack.maintainers: `@ada` is not a member id"),
        ('[slack]\nallow_users = ""', r"must be a \[list\]"),
        ("[limits]\ndaily_dollars = true", "limits.daily_dollars: cannot be true or false"),
        ('[limits]\nrun_dollars = "$5"', "limits.run_dollars: .*valid number"),
        ("[limits]\ncheckpoint_mb = inf", "finite"),
        ("[sandbox]\nenv = { CI = true }", "sandbox.env.CI: .*valid string"),
        (
            SHOP + '\n# The model\nmodel = "a/b"',
            "repos.shop: unknown key `model`; the valid ones are `url`",
        ),
        ('[repos.shop.js]\nurl = "a"', "repos.shop: unknown key `js`"),
        ('[[repos]]\nurl = "a"', "repos: must be a table"),
        ('[repos.a]\nurl = ""', "repos.a.url: .*at least 1 character"),
        ("[SLACK]", "nearest valid one is `slack`"),
    ],
)
def test_a_mistake_gets_its_cause_and_its_line_or_key(read, toml, message):
    with pytest.raises(Problem, match=message):
        read(toml)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        (f"GITHUB_TOKEN={SECRET}", "not valid TOML"),
        (f'[github]\ntoken = "{SECRET}"', "github: unknown key `token`"),
        (f"{SECRET} = 1", "unknown key"),
        (f'[providers.a]\napi_key_env = "sk-{SECRET}"', "The value goes in .env"),
        (f'{SHOP}env = ["{SECRET}"]', "asks for .44 characters, not shown"),
        (f'{SHOP}env = ["KEY={SECRET}"]', "The value goes in .env"),
        (f'{SHOP}allow_hosts = ["https://ada:{SECRET}@example.com"]', "allow_hosts"),
        (f'[discord]\nallow_users = ["{SECRET}"]', "not an id"),
        (f'[github]\nurl = "https://ada:{SECRET}"', "github.url"),
    ],
)
def test_a_misplaced_secret_is_not_shown(read, toml, message):
    with pytest.raises(Problem, match=message) as raised:
        read(toml)
    assert "s3cr3t" not in str(raised.value)


def test_a_file_that_notepad_renamed_is_reported_as_missing(tmp_path):
    (tmp_path / "forkbot.toml.txt").touch()
    with pytest.raises(Problem, match=r"There is no settings file at .*/forkbot.toml\.$"):
        load(tmp_path / "forkbot.toml")


async def test_a_path_written_for_windows_or_a_shell_is_named_where_it_is_used(read):
    with pytest.raises(Problem, match=r"`knowledge.skills` names .*\.\.\\skills, which is not a"):
        read("[knowledge]\nskills = '..\\skills'").operator_files.check()
    with pytest.raises(Problem, match=r"\$HOME/go"):
        trial_workspace(read('[sandbox]\ntoolchains = ["$HOME/go"]'))
    config = read("[repos.a]\nurl = '..\\code\\a'")
    with pytest.raises(Problem, match=r"Cannot fetch .*\.\.\\code\\a"):
        await check_fetch(config, config.repos["a"].url)


@pytest.mark.parametrize(("given", "message"), [(".", "is a folder"), ("~typo/a", "no settings")])
def test_a_config_option_that_names_no_file_says_so(given, message):
    with pytest.raises(Problem, match=message):
        load(Path(given))


def test_a_long_name_in_mixed_case_is_a_variable_and_a_backslash_may_be_in_an_address(
    read, monkeypatch
):
    monkeypatch.setenv(name := "ORG_GRADLE_PROJECT_s3SecretAccessKey", "set")
    repo = read(f"[repos.a]\nurl = 'git@example.com:a\\b'\nsetup_env = ['{name}']").repos["a"]
    assert (repo.url, repo.setup_env) == ("git@example.com:a\\b", (name,))
