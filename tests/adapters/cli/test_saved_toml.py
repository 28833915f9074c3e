from pathlib import Path

import pytest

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
    setup = read('\ufeff[repos.a]\r\nurl = "a"\r\nstart = """\r\none\r\ntwo"""')
    assert setup.repos["a"].start == "one\ntwo"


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
    setup = load(Path("~/my.toml"))
    repo, operator = setup.repos["a"], setup.operator_files
    paths = [setup.data_dir, operator.instructions_file, operator.skills_folder]
    paths += [repo.url, repo.push_url, *repo.submodules]
    assert list(map(Path, paths)) == [tmp_path / name for name in "dikups"]


def test_an_odd_path_that_exists_is_taken_as_it_stands(read, tmp_path):
    (tmp_path / "$HOME").mkdir()
    assert read('data_dir = "$HOME"').data_dir == tmp_path / "$HOME"


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("\nmodel = “a/b”", "line 2.*typographic quotes"),
        ('model\xa0= "a/b"', "line 1.*invisible character"),
        ('data_dir = "C:\\Users\\ada"', "line 1.*backslash starts an escape"),
        ('model = "a/b"\nmodel = "c/d"\n', "line 2.*only once"),
        (SHOP + SHOP, "line 3.*only once"),
        ("model: a/b", 'line 1.*key = "value"'),
        ("// note\n", "line 1.*starts with #"),
        ("```toml\n", "line 1.*code fence"),
        ("[models.a/b]\n", 'line 1.*"quotes" round a name'),
        ("model = a/b # it’s quick\n", 'line 1.*needs "quotes"'),
        ('allow_models = ["a/b",\n', "Close the quote or the bracket"),
        ("\n# caf\xe9".encode("cp1252"), "not UTF-8 text at line 2"),
        ('model = "a/b"'.encode("utf-16"), "not UTF-8 text at line 1"),
        (b"\n" + 'model = "a/b"'.encode("utf-16-le"), "not UTF-8 text at line 2"),
        ('data_dir = "C:\\temp"', "line 1, data_dir: is a Windows path.*/mnt/c/"),
        ("[repos.a]\nurl = 'C:/code/a'", "line 2, repos.a.url: is a Windows path"),
        ("[knowledge]\nskills = '..\\skills'", "line 2, knowledge.skills: has a backslash"),
        ('data_dir = "data\\new"', "data_dir: has a backslash"),
        ('[sandbox]\ntoolchains = ["$HOME/go"]', "line 2, sandbox.toolchains: .*Use ~"),
        ('data_dir = "~data"', "no user's home folder"),
        ("[discord]\n\nallow_users = [\n1,\n1.2e17,\n]", "line 3, discord.allow_users: .*digits"),
        (SHOP + "channels = [123456789012345678.0]", "line 3.*not a channel's id"),
        (SHOP + 'channels = ["#general"]', "`#general` is not a channel's id"),
        ('[slack]\nmaintainers = ["@ada"]', "line 2.*`@ada` is not a member id"),
        ('[slack]\nallow_users = ""', r"must be a \[list\]"),
        ("[limits]\ndaily_dollars = true", "line 2.*cannot be true or false"),
        ('[limits]\nrun_dollars = "$5"', "without a unit"),
        ("[limits]\ncheckpoint_mb = inf", "finite"),
        ("[sandbox]\nenv = { CI = true }", 'line 2, sandbox.env.CI: .*"quotes"'),
        (SHOP + '\n# The model\nmodel = "a/b"', "line 5.*above the first"),
        ('[repos.shop.js]\nurl = "a"', r'\[repos."one.two"\]'),
        ('[[repos]]\nurl = "a"', r"line 1, repos: must be a table"),
        ('[repos.a]\nurl = ""', "line 2, repos.a.url: is empty"),
        ("[SLACK]", "nearest valid one is `slack`"),
    ],
)
def test_the_ambiguous_gets_its_line_its_cause_and_its_remedy(read, toml, message):
    with pytest.raises(Problem, match=message):
        read(toml)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        (f"GITHUB_TOKEN={SECRET}", "not valid TOML"),
        (f'[github]\ntoken = "{SECRET}"', "A secret goes in .env"),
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


@pytest.mark.parametrize("given", [None, Path("forkbot.toml")])
def test_a_name_that_notepad_lengthened_is_pointed_out(tmp_path, monkeypatch, given):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "forkbot.toml.txt").touch()
    with pytest.raises(Problem, match=r"forkbot.toml.txt is not read.*named forkbot.toml\.$"):
        load(given)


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
