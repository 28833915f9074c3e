from pathlib import Path

import pytest

from bot.chat.commands.runs import parse_shell_command
from bot.chat.commands.table import COMMANDS, Invoked, Mistyped, parse_command
from bot.chat.prompts import PromptOptions, split_options

ROWS = {command.name: command for command in COMMANDS}


@pytest.mark.parametrize(
    ("text", "name", "rest"),
    [("!stop", "stop", ""), ("  !STOP!", "stop", ""), ("!Fork 2\na\nb", "fork", "2\na\nb")],
)
def test_a_command_is_a_whole_first_word_in_any_case(text, name, rest):
    assert parse_command(text) == Invoked(ROWS[name], rest)


@pytest.mark.parametrize("word", ["sotp", "stpo", "tsop", "sto", "top", "stopp", "stap", "astop"])
def test_a_word_one_typo_from_a_command_gets_a_hint(word):
    assert parse_command(f"!{word} now") == Mistyped(ROWS["stop"])


@pytest.mark.parametrize(
    "text", ["!important", "!stopped it", "please !stop", "!stop_flag is set", "!", "!= why", "!a"]
)
def test_anything_else_is_a_prompt(text):
    assert parse_command(text) is None


def test_the_manual_lists_each_command_as_the_table_has_it():
    manual = (Path(__file__).parents[3] / "docs/using.md").read_text()
    assert [
        row.name for row in COMMANDS if f"| `{row.usage}` | {row.summary} |" not in manual
    ] == []


def test_options_are_read_only_from_the_start():
    assert split_options("Model:ollama/qwen:7b repo:shop, fix branch:x") == (
        PromptOptions(repo="shop", model="ollama/qwen:7b"),
        "fix branch:x",
    )
    assert split_options("model: which is best?") == (PromptOptions(), "model: which is best?")


@pytest.mark.parametrize(
    "option", ["pr:12", "PR:#12", "branch:#12", "pr:https://github.com/acme/shop/pull/12/files,"]
)
def test_a_pull_request_is_named_by_its_number_or_its_link(option):
    repository = "https://github.com/acme/shop" if "http" in option else None
    options = PromptOptions(branch="refs/pull/12/head", pull_of=repository)
    assert split_options(f"{option} review") == (options, "review")


@pytest.mark.parametrize(
    ("option", "repository"),
    [
        ("pr:!12", None),
        (
            "pr:https://example.com/a/b/shop/-/merge_requests/12/diffs",
            "https://example.com/a/b/shop",
        ),
        (
            "pr:https://example.com/acme/shop/pulls/12#issuecomment-3",
            "https://example.com/acme/shop",
        ),
    ],
)
def test_a_pull_request_is_named_as_gitlab_and_gitea_name_it(option, repository):
    options = PromptOptions(branch="refs/pull/12/head", pull_of=repository)
    assert split_options(f"{option} review") == (options, "review")


def test_a_number_is_still_a_branch_and_pr_is_still_a_word():
    assert split_options("branch:1234 go") == (PromptOptions(branch="1234"), "go")
    for text in ("PR:title is wrong", "pr:12abc is wrong", "repo:, branch and so on"):
        assert split_options(text) == (PromptOptions(), text)


@pytest.mark.parametrize(
    ("typed", "command"),
    [
        ("git log —oneline | grep “it’s”", 'git log --oneline | grep "it\'s"'),
        ("`echo “kept”`", "echo “kept”"),
        ("```bash\necho `date`\nls\n```", "echo `date`\nls"),
        ("```ls\npwd```", "ls\npwd"),
        ("`which python` -c `cat x`", "`which python` -c `cat x`"),
    ],
)
def test_a_shell_command_is_what_was_meant(typed, command):
    assert parse_shell_command(typed) == command
