import subprocess
import sys

import pytest

from bot.branches import instructions as knowledge
from bot.branches import instructions as skills
from bot.problem import Problem
from bot.workspace.git import commit_files
from tests.bot.branches.project import SECRET, SETTINGS, Link, call, project, put, skill_file
from tests.pictures import screenshot

__all__ = ["project"]


@pytest.mark.parametrize(
    ("contents", "ending"),
    [
        ({"AGENTS.md": "\ufeffOne.\r\nTwo.\r\n"}, "AGENTS.md\nOne.\nTwo."),
        ({"AGENTS.md": "One.", "CLAUDE.md": "One.\n", "GEMINI.md": "@./AGENTS.md"}, "md\nOne."),
        ({".claude/CLAUDE.md": "One."}, "from .claude/CLAUDE.md\nOne."),
        ({".github/copilot-instructions.md": "One."}, "copilot-instructions.md\nOne."),
        ({".cursorrules": "One."}, "from .cursorrules\nOne."),
        ({".clinerules": "One."}, "from .clinerules\nOne."),
        ({"GEMINI.md": "One."}, "from GEMINI.md\nOne."),
        (
            {"CLAUDE.md": "One.", ".claude/CLAUDE.md": "@../a.md\n@b.md", "a.md": "A", "b.md": "B"},
            "CLAUDE.md\nOne.\n\n## From .claude/CLAUDE.md\nA\nB",
        ),
        ({"AGENTS.md": "One.", "CLAUDE.md": "@AGENTS.md\n"}, "AGENTS.md\nOne."),
        ({"AGENTS.md": "One.", ".claude/skills": Link("../.agents/skills")}, "AGENTS.md\nOne."),
        ({"AGENTS.md": " \n", "CLAUDE.md": "One."}, "CLAUDE.md\nOne."),
        ({"AGENTS.md": Link("CLAUDE.md"), "CLAUDE.md": "One."}, "AGENTS.md\nOne."),
        (
            {"CLAUDE.md": "@docs/a.md\nThree.", "docs/a.md": "One.\n@./b.md", "docs/b.md": "Two."},
            "CLAUDE.md\nOne.\nTwo.\nThree.",
        ),
        ({"AGENTS.md": "@CLAUDE.md", "CLAUDE.md": "One.\n@AGENTS.md"}, "md\nOne.\n@AGENTS.md"),
        ({"AGENTS.md": "@ada\n@../x\n```\n@a\n```", "a": "No."}, "\n@ada\n@../x\n```\n@a\n```"),
        ({"AGENTS.md": "```make test```\n@a.md", "a.md": "One."}, "```\nOne."),
        ({"agents.md": "One."}, "agents.md\nOne."),
        ({"CLAUDE.md": "@docs\\a.md\r\n", "docs/a.md": "One."}, "md\nOne."),
        ({"AGENTS.md": "é" + "€" * 200_000}, "[AGENTS.md goes on. Read the rest with `read`.]"),
        ({"AGENTS.md": "rule\n" * 200_000}, "[AGENTS.md goes on. Read the rest with `read`.]"),
    ],
)
async def test_the_projects_instructions_end_the_system_prompt(project, contents, ending):
    branch = await project.start(contents)
    assert branch.base.system.endswith(ending) and len(branch.base.system) < 110_000
    assert branch.observer.notes == []


async def test_an_import_within_a_sentence_follows_the_text(project):
    imports = {
        "a.md": "Follow @docs/a.md.",
        "b.md": "- Style: @docs/b.md",
        "c.md": "1. (see @./docs/c.md), always",
        "d.md": "Read **@docs/d.md#naming** and @docs/d.md again",
        "e f.md": r"> @/docs/e\ f.md, too",
        "g.md": "Uses @types/node, " + " ".join(f"@user{n}" for n in range(99)) + " @docs/g.md!",
    }
    text = "\n".join([*imports.values(), "Not `@docs/no.md`, ada@docs/no.md or @~/docs/no.md."])
    files = {f"docs/{name}": f"Rule of {name}." for name in imports}
    files |= {"docs/a.md": "And so @deep.md says.", "docs/deep.md": "Deep.", "docs/no.md": "No!"}
    branch = await project.start({"CLAUDE.md": text, **files})
    own, *imported = branch.base.system.partition("from CLAUDE.md\n")[2].split("\n\n## From ")
    order = [*imports, "deep.md"]
    assert own == text and imported == [f"docs/{name}\n{files[f'docs/{name}']}" for name in order]
    assert branch.observer.notes == []


async def test_the_thread_hears_of_an_import_past_the_limit(project):
    files = {f"{n:02}.md": f"Rule {n}." for n in range(51)}
    branch = await project.start({"AGENTS.md": " ".join(f"@{name}" for name in files), **files})
    assert branch.base.system.endswith("Rule 49.")
    assert branch.observer.notes == ["Skipped `50.md`: it is past the limit of 50 imports."]


async def test_rules_that_always_hold_are_given_and_the_others_are_named(project):
    always = {
        ".claude/rules/api/errors.md": "{}",
        ".claude/rules/odd.md": "---\nnever closed\n{}",
        ".cursor/rules/core.mdc": "---\ndescription:\nglobs: *.ts\nalwaysApply: true\n---\n{}",
        ".github/instructions/all.instructions.md": '---\napplyTo: "**"\n---\n{}',
        ".windsurf/rules/core.md": "---\r\ntrigger: always_on\r\n---\r\n{}",
        ".clinerules/01.md": "{}",
    }
    sometimes = {
        ".claude/rules/db.md": '---\npaths:\n  - "db/**"\n  - "*.sql"\n---\nUnread 1.',
        ".cursor/rules/ts.mdc": "---\nglobs: *.ts,*.tsx\nalwaysApply: false\n---\nUnread 2.",
        ".cursor/rules/x.mdc": "---\ndescription: Releases\nalwaysApply: false\n---\nUnread 3.",
        ".github/instructions/py.instructions.md": "---\napplyTo: '**/*.py'\n---\nUnread 4.",
        ".kiro/steering/ops.md": "---\ninclusion: manual\n---\nUnread 5.",
        "CLAUDE.md": "Unread 6.",
        ".claude/rules/logo.png": screenshot((9, 9)),
    }
    files = {path: text.format(f"Rule of {path}.") for path, text in always.items()}
    branch = await project.start({"AGENTS.md": "One.", **files, **sometimes})
    system = branch.base.system
    assert all(f"Rule of {path}." in system for path in always) and "Unread" not in system
    assert "alwaysApply" not in system and branch.observer.notes == []
    assert system.partition("that it applies to.\n")[2].splitlines() == [
        "- CLAUDE.md: for another agent, so it may repeat the above",
        "- .claude/rules/db.md: for db/**, *.sql",
        "- .cursor/rules/ts.mdc: for *.ts,*.tsx",
        "- .cursor/rules/x.mdc: Releases",
        "- .github/instructions/py.instructions.md: for **/*.py",
        "- .kiro/steering/ops.md: when someone names it",
    ]


async def test_rules_that_find_no_room_are_named(project):
    branch = await project.start({"AGENTS.md": "rule\n" * 30_000, ".claude/rules/a.md": "Unread."})
    assert "- .claude/rules/a.md: always" in branch.base.system
    assert branch.base.system.endswith("[AGENTS.md goes on. Read the rest with `read`.]")


async def test_skills_are_found_through_links_and_the_first_of_a_name_wins(project):
    branch = await project.start(
        {
            ".agents/skills/lint/SKILL.md": skill_file("lint", "The first."),
            ".agents/skills/README.md": Link("../../tools/db/SKILL.md"),
            ".agents/skills/db": Link("../../tools/db"),
            ".agents/skills/web/forms/skill.md": skill_file("fill-forms"),
            ".agents/skills/web/forms/examples/SKILL.md": skill_file("example"),
            ".claude/skills": Link("../.agents/skills"),
            ".tau/skills/other/SKILL.md": skill_file("Lint", "The second."),
            ".github/skills/audit/SKILL.md": skill_file("audit"),
            "tools/db/SKILL.md": skill_file("db"),
        },
        house={
            "rules.md": "Be brief.",
            "skills/lint/SKILL.md": skill_file("lint", "The third."),
            "skills/ship/SKILL.md": skill_file("ship", extra="disable-model-invocation: true\n"),
        },
    )
    system, known = branch.base.system, knowledge.current_context(branch)
    assert "# The operator's instructions\nBe brief." in system
    assert system.splitlines()[-4:] == [
        "- audit (/workspace/.github/skills/audit/SKILL.md): Does a thing.",
        "- db (/workspace/.agents/skills/db/SKILL.md): Does a thing.",
        "- fill-forms (/workspace/.agents/skills/web/forms/skill.md): Does a thing.",
        "- lint (/workspace/.agents/skills/lint/SKILL.md): The first.",
    ]
    assert [f.path for f in known.outranked] == [
        ".tau/skills/other/SKILL.md",
        "/skills/lint/SKILL.md",
    ]
    assert skills.find_skill(known, "Forms").name == "fill-forms"
    assert (await skills.with_body(branch, skills.find_skill(known, "ship"))).body == "Steps."
    assert (await skills.with_body(branch, skills.find_skill(known, "db"))).body == "Steps."
    assert "Steps." not in branch.log.path.read_text()
    assert branch.observer.notes == [] and not (project.folder / "data/workspaces").exists()
    with pytest.raises(Problem, match=r"no skill `lnt` here\. Did you mean `lint`"):
        skills.find_skill(known, "lnt")


async def test_what_is_broken_is_named_once_and_skipped(project):
    branch = await project.start(
        {
            "AGENTS.md": screenshot((9, 9)),
            "CLAUDE.md": "Two.",
            ".agents/skills/bad/SKILL.md": "---\nname: bad\n---\n",
            ".agents/skills/good/SKILL.md": skill_file("good"),
            ".claude/skills": Link("../.agents/skills"),
            ".tau/skills/away": Link("/home/ada/away"),
        },
        house={"skills/lost": Link("nowhere")},
    )
    assert branch.observer.notes[0].splitlines() == [
        "Skipped `AGENTS.md`: it is not text.",
        "Skipped `.tau/skills/away`: it is a link that leads out of the repository.",
        "Skipped `/skills/lost`: it is a link that leads nowhere.",
        "Skipped `.agents/skills/bad/SKILL.md`: its front matter has no `description`.",
    ]
    assert "- good (" in branch.base.system and branch.base.system.endswith("Two.")
    for name, cause in [("bad", "no `description`"), ("lost", "leads nowhere")]:
        with pytest.raises(Problem, match=cause):
            skills.find_skill(knowledge.current_context(branch), name)


async def test_other_encodings_are_read_and_what_is_garbled_or_renamed_is_named(project):
    branch = await project.start(
        {
            "AGENTS.md": "@wide.md\n@stray.md\nDon’t guess.".encode("cp1252"),
            "stray.md": "Größe, Maße.\n".encode() + b"\xff Two.",
            "wide.md": "Één.".encode("utf-16"),
            ".agents/skills/a/SKILL.md.txt": skill_file("a"),
            ".agents/skills/b/SKILL.md": skill_file("b", "Café.").encode("cp1252"),
        }
    )
    assert branch.observer.notes[0].splitlines() == [
        "Skipped `stray.md`: only its bytes that are not text, first in line 2. Save it as UTF-8.",
        "Skipped `.agents/skills/a/SKILL.md.txt`: take the `.txt` off its name.",
    ]
    assert "Café." in branch.base.system
    assert branch.base.system.endswith("Één.\nGröße, Maße.\n\ufffd Two.\nDon’t guess.")


async def test_instructions_that_notepad_renamed_are_named(project):
    branch = await project.start({"AGENTS.md.txt": "Unread."})
    assert branch.observer.notes == ["Skipped `AGENTS.md.txt`: take the `.txt` off its name."]
    assert "Unread." not in branch.base.system


async def test_many_skills_take_few_git_processes_and_have_a_limit(project, monkeypatch):
    commands, git = [], commit_files.git

    def counted(repository, *arguments, **options):
        commands.append(arguments)
        return git(repository, *arguments, **options)

    monkeypatch.setattr(commit_files, "git", counted)
    many = {f".claude/skills/s{n:03}/SKILL.md": skill_file(f"s{n}") for n in range(205)}
    branch = await project.start(many)
    assert len(commands) == 4 and len(knowledge.current_context(branch).skills) == 200
    assert "s200/SKILL.md`: it and those after it are past" in branch.observer.notes[0]


async def test_the_sandbox_sees_the_operators_skills_and_nothing_beside_them(project):
    put(project.folder, {"far/pdf/SKILL.md": skill_file("pdf"), "far/private": "No."})
    put(project.folder, {"data/inner/SKILL.md": skill_file("inner")})
    branch = await project.start(
        {},
        house={
            "skills/.git/config": "No.",
            "skills/ship/SKILL.md": skill_file("ship"),
            "skills/ship/scripts/go.sh": "echo shipped",
            "skills/ship/leak": Link(project.folder / "far/private"),
            "skills/pdf": Link(project.folder / "far/pdf"),
            "skills/inner": Link(project.folder / "data/inner"),
            "skills/half/SKILL.md": Link(project.folder / "far/pdf/SKILL.md"),
        },
    )
    assert "name: pdf" in await call(branch, "read", path="/skills/pdf/SKILL.md")
    command = "sh /skills/ship/scripts/go.sh; ls -A /skills; cat /skills/ship/leak 2>&-; true"
    assert (await call(branch, "bash", command=command)).split() == ["shipped", "pdf", "ship"]
    assert "Read-only" in await call(branch, "write", path="/skills/ship/SKILL.md", content="")
    half, inner = branch.observer.notes[0].splitlines()
    assert "Link the whole folder" in half and "overlaps" in inner


async def test_no_secret_enters_the_log_even_where_a_text_is_cut(project):
    branch = await project.start(
        {
            "AGENTS.md": "x" * 99_990 + SECRET,
            ".agents/skills/a/SKILL.md": skill_file("a", "x" * 1014 + SECRET),
            f".agents/skills/{SECRET}/SKILL.md": "Broken.",
        },
        house={"rules.md": f"Use {SECRET}."},
    )
    assert "Use [secret]." in branch.base.system
    assert SECRET[:8] not in branch.log.path.read_text() + branch.observer.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (
            "house/rules.md",
            "house",
            r"`knowledge.instructions` names .*/house, which is not a file",
        ),
        ("house/skills", "~/skils", r"`knowledge.skills` names /.*/house/skils, which is not a"),
        ("house/skills", ".", r"overlaps .*forkbot.toml"),
    ],
)
async def test_an_unusable_path_stops_the_start(project, monkeypatch, old, new, complaint):
    monkeypatch.setenv("HOME", str(project.house))
    put(project.folder, {"forkbot.toml": SETTINGS.replace(old, new)})
    with pytest.raises(Problem, match=complaint):
        await project.boot()


def test_the_yaml_library_waits_for_a_skill():
    code = "import sys, bot.branches.session_start; print('yaml' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
