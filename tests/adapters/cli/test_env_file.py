"""`.env` as people type, paste and save it."""

import re
from pathlib import Path

import pytest

from adapters.cli.settings import environment_variables, read_env_file
from bot.problem import Problem


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / ".env").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_env_file(tmp_path / ".env")

    return read


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffA_TOKEN=s3cr3t\r\n",
        "# note\rA_TOKEN=s3cr3t\r",
        "# joined with cat\n\ufeffA_TOKEN=s3cr3t",
        "  export A_TOKEN = s3cr3t  # note",
        'A_TOKEN="s3cr3t"',
        "A_TOKEN=' s3cr3t '",
        "A_TOKEN=“s3cr3t” # note",
        "A_TOKEN=‘s3cr3t’",
        "A_TOKEN=„s3cr3t“",
        "A_TOKEN=«\xa0s3cr3t\xa0»",
        'A_TOKEN=“s3cr3t"',
        'A_TOKEN="“s3cr3t”"',
        "A_TOKEN=`s3cr3t`",
        "A_TOKEN=<s3cr3t>",
        "A_TOKEN=\xa0s3cr3t\u200b",
        "A_TOKEN=s3cr3t\nA_TOKEN=s3cr3t",
        "A_TOKEN=\nA_TOKEN=s3cr3t",
        "# clé\nA_TOKEN=s3cr3t".encode("cp1252"),
    ],
)
def test_however_it_was_saved_the_token_is_the_same(read, caplog, saved):
    assert read(saved) == {"A_TOKEN": "s3cr3t"}
    assert caplog.messages == []


def test_other_values_stay_as_they_are(read, caplog):
    saved = 'A=p#ss$X\\n\nB=\'"json"\'\nC=<b>\nD=~/x\nE=“two words”\nA_KEY="one two\nthree"'
    values = ["p#ss$X\\n", '"json"', "<b>", "~/x", "two words", "one two\nthree"]
    assert list(read(saved).values()) == values
    assert caplog.messages == []


def test_a_bundle_of_certificates_may_be_at_home(read, monkeypatch):
    monkeypatch.delenv("PIP_CERT", raising=False)
    assert read("PIP_CERT=~/ca.pem") == {"PIP_CERT": str(Path.home() / "ca.pem")}


def test_quotes_that_docker_leaves_round_a_token_are_dropped(monkeypatch):
    monkeypatch.setenv("A_TOKEN", '"s3cr3t"')
    assert environment_variables()["A_TOKEN"] == "s3cr3t"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('A_TOKEN="s3cr3t', "quote is not closed"),
        ('A_TOKEN="s3cr3t”', "quote is not closed"),
        ('A_TOKEN="s3cr3t\nC="d"', "the lines up to the next quote"),
        ("A_TOKEN: s3cr3t", "NAME=value"),
        ("s3cr3t", "NAME=value"),
        ("set A_TOKEN=s3cr3t", "NAME=value"),
        ('$env:A_TOKEN = "s3cr3t"', "NAME=value"),
        ("A_TOKEN=s3cr3t\xe9", "not UTF-8"),
    ],
)
def test_a_line_that_cannot_be_read_is_named_and_the_rest_is_kept(read, caplog, line, cause):
    saved = f"A=1\r\n\r\n{line}\nB=2".encode().replace("\xe9".encode(), b"\xe9")
    assert read(saved) == {"A": "1", "B": "2"}
    [warning] = caplog.messages
    assert re.match(f"Line 3 of .* is skipped: .*{cause}", warning) and "s3cr3t" not in warning


@pytest.mark.parametrize(
    ("saved", "value", "cause"),
    [
        ("A_TOKEN=0ld\nA_TOKEN=s3cr3t", "s3cr3t", "a second time. The later line counts"),
        ("\nA_TOKEN=Bot s3cr3t", "Bot s3cr3t", "stray character"),
        ("\nA_TOKEN=s3cr3t;", "s3cr3t;", "stray character"),
        ("\nA_TOKEN=$(cat s3cr3t)", "$(cat s3cr3t)", "not expanded"),
    ],
)
def test_a_doubtful_value_is_kept_and_its_line_named(read, caplog, saved, value, cause):
    assert read(saved) == {"A_TOKEN": value}
    [warning] = caplog.messages
    assert re.match(f"Line 2 of .*{cause}", warning) and not re.search("s3cr3t|0ld", warning)


def test_a_line_that_powershell_appended_is_not_misread(read):
    with pytest.raises(Problem, match="not UTF-8 text at line 2"):
        read(b"A=1\r\n" + "B=2\r\n".encode("utf-16-le"))


def test_a_file_that_notepad_renamed_is_not_read(tmp_path):
    (tmp_path / ".env.txt").write_text("A_TOKEN=s3cr3t")
    assert read_env_file(tmp_path / ".env") == {}


def test_a_later_empty_line_switches_a_token_off_and_says_so(read, caplog):
    assert read("A_TOKEN=s3cr3t\nA_TOKEN=") == {}
    assert re.match("Line 2 of .*a second time", caplog.messages[0])
