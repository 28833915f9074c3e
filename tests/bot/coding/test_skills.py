import pytest

from bot.coding.prompt import skill_prompt
from bot.coding.skills import parse_skill
from bot.problem import Problem
from tests.pictures import screenshot

PLAIN = "---\nname: pdf\ndescription: Fills in forms.\n---\n\n# Steps\n\n---\nOpen it.\n"


def parse(content):
    data = content if isinstance(content, bytes) else content.encode()
    return parse_skill("/skills/folder/SKILL.md", data, lambda text: text)


def with_header(*lines):
    return parse("\n".join(["---", *lines, "---", "Body"]))


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        "\n\n" + PLAIN.rstrip(),
        PLAIN.replace("---\nname", "--- \nname").replace("forms.\n---", "forms.  \n---\t"),
        PLAIN.replace(": ", ":\t"),
        PLAIN.replace("name: pdf", "Name: “pdf”").replace("description", "Description"),
        PLAIN.replace(": ", ":\xa0"),
    ],
)
def test_however_an_editor_saved_it_the_skill_is_the_same(saved):
    skill = parse(saved)
    assert (skill.name, skill.description) == ("pdf", "Fills in forms.")
    assert skill.body == "# Steps\n\n---\nOpen it."


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (">-\n  Fills in:\n  forms.\n\n  More.", "Fills in: forms. More."),
        ("|\n  One #1.\n  Two.", "One #1. Two."),
        ('"Say \\"hi\\": twice"  # a remark', 'Say "hi": twice'),
        ("'It''s fine'", "It's fine"),
        ("Use when: a form\n  has fields: any 🙂", "Use when: a form has fields: any 🙂"),
        ("\n  Use when: asked", "Use when: asked"),
        ("Triggers:", "Triggers:"),
        ("Fixes issue #12 in C:\\new", "Fixes issue #12 in C:\\new"),
        ("Fills in forms. # a remark", "Fills in forms."),
        ("[Beta] Fills in forms", "[Beta] Fills in forms"),
        ('"Fill" means type', '"Fill" means type'),
        ("`pdf` and @forms", "`pdf` and @forms"),
        ("**Always** use it", "**Always** use it"),
        ("!important: use it", "!important: use it"),
        ("&more for forms", "&more for forms"),
        ("yes", "yes"),
        ("long " * 300, ("long " * 300)[:1024]),
    ],
)
def test_a_description_is_read_as_its_author_meant_it(written, meant):
    assert with_header(f"description: {written}", "license: MIT").description == meant


def test_other_keys_are_passed_over_even_if_they_are_not_valid_yaml():
    skill = with_header(
        "# a remark",
        "argument-hint: [file] [page]",
        "allowed-tools: Bash(git add:*), Read",
        "paths:\n- src/**",
        "metadata:\n  date: 2025-13-45\n  name: other",
        "description: Fine.",
    )
    assert (skill.name, skill.description, skill.listed) == ("folder", "Fine.", True)


@pytest.mark.parametrize(
    ("written", "name"),
    [("2048", "2048"), ("PDF Tools", "PDF-Tools"), ("", "folder"), ("größe", "größe")],
)
def test_a_name_is_one_word_that_people_can_type(written, name):
    assert with_header(f"name: {written}", "description: Fine.").name == name


@pytest.mark.parametrize(("value", "listed"), [("true", False), ('"True"', False), ("false", True)])
def test_a_skill_may_be_kept_from_the_model(value, listed):
    assert with_header("description: Fine.", f"disable-model-invocation: {value}").listed is listed


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "does not start with front matter"),
        ("# Just a heading\n", "does not start with front matter"),
        ("---\nname: pdf\n", "no closing line"),
        ("---\n---\n", "no `description`"),
        ("---\nname: pdf\ndescription:\n---\n", "no `description`"),
        ("---\nJust words\n---\n", "`key: value`"),
        ("---\nname: a: b\ndescription: [oops\n---\n", "not valid YAML at line 3"),
        ('\n---\ndescription: "oops\n---\n', "not valid YAML at line 3"),
        ("---\na: " + "[" * 600 + "]" * 600 + "\n---\n", "not valid YAML"),
        ('---\ndescription: "C:\\UFFFFFFFF"\n---\n', "not valid YAML"),
        ("---\n" + "a: b\n" * 5000 + "---\n", "over 20,000 characters"),
        (PLAIN.replace("pdf", "pdf\x1b[0m"), "control character"),
        (screenshot((9, 9)), "it is not text"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_broken_file_is_refused_with_the_cause(content, cause):
    with pytest.raises(Problem, match=cause):
        parse(content)


def test_arguments_go_in_whole_or_word_by_word():
    skill = parse(f"{PLAIN}Move $ARGUMENTS[0] to $ARGUMENTS[1]$ARGUMENTS[2]: $ARGUMENTS")
    assert "Move Bar to \\1: Bar \\1" in skill_prompt(skill, "Bar \\1")
