import re

from bot.chat.commands.table import COMMANDS
from bot.coding.instructions import Instructions
from bot.coding.project_context import ProjectContext
from bot.coding.prompt import system_prompt
from bot.coding.skills import Skill


def prompt(check=None, **fields):
    context = ProjectContext(**fields)
    facts = {"repo": "shop", "branch": "main", "commit": "0", "machine": "", "in_thread": True}
    return system_prompt(**facts, check=check, context=context)


def test_every_command_that_the_model_is_told_of_exists():
    named = set(re.findall(r"`!(\w+)`", prompt()))
    assert "undo" in named and named <= {command.name for command in COMMANDS}


def skill(name, description, listed=True):
    path = f"/skills/{name}/SKILL.md"
    return Skill(name=name, description=description, path=path, listed=listed, digest="", body="")


def test_the_projects_instructions_and_check_are_given_as_written():
    project = Instructions(path="AGENTS.md", text="Use {braces}.", digest="")
    text = prompt(project=project, check="make {test}")
    assert text.endswith("AGENTS.md\nUse {braces}.") and "`make {test}`" in text


def test_with_no_skill_for_the_model_there_is_no_section_on_skills():
    assert prompt(skills=[skill("deploy", "Ships it.", listed=False)]) == prompt()
    assert "# Skills" not in prompt()


def test_of_many_skills_only_the_long_descriptions_are_shortened():
    brief = "Short. " * 20
    text = prompt(skills=[*(skill(f"s{n}", "word " * 200) for n in range(199)), skill("z", brief)])
    assert len(text) < 55_000 and text.count("SKILL.md): ") == 200 and text.endswith(brief)
