import shutil

import anyio
import pytest

from bot.agent.signal import CancelSignal
from bot.branches import instructions as knowledge
from bot.branches import instructions as skills
from bot.branches.compaction import compact_between_runs
from bot.branches.history import fork, redo, undo
from bot.branches.instructions import reload
from bot.problem import Problem
from tests.bot.branches.project import SECRET, Link, call, notes, project, put, skill_file, work
from tests.bot.branches.vendors import ask, first_branch
from tests.standins.model import ModelStandin

__all__ = ["project"]

START = {
    "AGENTS.md": "Old rule.",
    ".agents/skills/kept/SKILL.md": skill_file("kept"),
    ".agents/skills/lint/SKILL.md": skill_file("lint"),
    ".agents/skills/old/SKILL.md": skill_file("old"),
    ".claude/skills": Link("../.agents/skills"),
}


async def test_the_model_is_told_only_what_changed_and_the_system_prompt_stays(project):
    branch = await project.start(START, house={"rules.md": "Be brief."})
    system = branch.base.system
    assert (await reload(branch)).changes == [] and notes(branch) == []

    await work(branch, "cd .agents/skills; rm -r old; echo More. >> lint/SKILL.md; mkdir bad")
    await call(branch, "write", path="AGENTS.md", content=f"New rule, {SECRET}.")
    await call(branch, "write", path=".agents/skills/bad/SKILL.md", content="Broken.")
    put(project.house, {"rules.md": "", "skills/ship/SKILL.md": skill_file("ship")})
    found = await reload(branch)

    assert [(change.how, change.what.path) for change in found.changes] == [
        ("gone", "knowledge.instructions"),
        ("changed", "AGENTS.md"),
        ("changed", "/workspace/.agents/skills/lint/SKILL.md"),
        ("gone", "/workspace/.agents/skills/old/SKILL.md"),
        ("new", "/skills/ship/SKILL.md"),
    ]
    assert [fault.path for fault in found.faults] == [".agents/skills/bad/SKILL.md"]
    [note] = notes(branch)
    for words in ("operator's instructions are gone", "New rule, [secret].", "- ship (", ": old"):
        assert words in note
    assert "kept" not in note and branch.base.system == system
    assert "name: ship" in await call(branch, "read", path="/skills/ship/SKILL.md")
    lint = await skills.with_body(
        branch, skills.find_skill(knowledge.current_context(branch), "lint")
    )
    assert lint.body == "Steps.\nMore."
    assert (await reload(branch)).changes == [] and notes(branch) == [note]


async def test_what_stands_is_the_difference_from_the_system_prompt(project):
    branch = await project.start(START)
    assert knowledge.context_updates(branch) == ""
    for command in ("echo Second rule. > AGENTS.md; rm -r .agents", "echo Third rule. > AGENTS.md"):
        await call(branch, "bash", command=command)
        await reload(branch)
    branch = await project.restart(branch)
    standing = knowledge.context_updates(branch)
    assert "Third rule." in standing and "kept, lint, old" in standing and "Second" not in standing

    await call(branch, "bash", command="git checkout .")
    await reload(branch)
    assert "Old rule." in notes(branch)[-1] and knowledge.context_updates(branch) == ""


async def test_a_reload_belongs_to_the_history_that_an_undo_and_a_fork_go_by(project):
    branch = await project.start(START)
    await work(branch, "echo New rule. > AGENTS.md")
    await reload(branch)
    await work(branch, "echo Bad rule. > AGENTS.md")
    await reload(branch)
    await work(branch, "true")
    child = await fork(branch, 2)
    assert len(notes(child)) == 1 and "New rule." in knowledge.context_updates(child)
    await reload(child)
    assert "Bad rule." in notes(child)[-1]

    await undo(branch, 0)
    await work(branch, "true")
    assert notes(branch) == [] and knowledge.context_updates(branch) == ""
    assert (await reload(branch)).changes == []


async def test_a_changed_nested_file_is_given_again(project):
    branch = await project.start({"api/AGENTS.md": "Old rule.", "web/AGENTS.md": "Web rule."})
    await call(branch, "bash", command="ls api web")
    await call(branch, "write", path="api/AGENTS.md", content="New rule.")
    assert (await reload(branch)).folders == ["api"] and notes(branch)[0].endswith("there: api]")
    result = await call(branch, "bash", command="ls api web")
    assert "New rule." in result and "Web rule." not in result


async def test_the_sandbox_restarts_only_if_the_operators_folders_are_others(project):
    branch = await project.start({}, house={"skills/ship/SKILL.md": skill_file("ship")})
    await call(branch, "bash", command="touch /tmp/mark")
    put(project.house, {"skills/ship/SKILL.md": skill_file("ship", body="Edited.")})
    await reload(branch)
    assert "Edited." in await call(branch, "bash", command="cat /tmp/mark && cat /skills/*/*")

    (project.house / "skills/ship").rename(project.house / "attic")
    put(project.house, {"skills/ship/SKILL.md": skill_file("ship", body="Replaced.")})
    await reload(branch)
    assert "Replaced." in await call(branch, "read", path="/skills/ship/SKILL.md")

    shutil.rmtree(project.house)
    with pytest.raises(Problem, match="it is not there"):
        await skills.with_body(branch, knowledge.current_context(branch).skills[0])
    assert [fault.path for fault in (await reload(branch)).faults] == [
        "knowledge.instructions",
        "/skills",
    ]


async def test_it_waits_for_the_run_and_has_nothing_to_do_before_the_first(project):
    branch = await project.start(START)
    async with anyio.create_task_group() as tasks, branch.busy:
        tasks.start_soon(reload, branch)
        await work(branch, "echo New rule. > AGENTS.md")
        assert notes(branch) == []
    assert "New rule." in notes(branch)[0]
    with pytest.raises(Problem, match="nothing to reload yet"):
        await reload(project.branches.create())


async def test_a_reload_outlives_a_compaction_and_a_fork_of_the_latest_answer(tmp_path):
    async with ModelStandin() as server, first_branch(tmp_path, server, "anthropic") as branch:
        await ask(branch, "hello")
        await call(branch, "write", path="AGENTS.md", content="Prices are in euros.")
        await reload(branch)
        await ask(await fork(branch, 1), "which currency?")
        assert "Prices are in euros." in server.requests[-1].text

        await ask(branch, "a long wish " * 100)
        await compact_between_runs(branch, CancelSignal())
        await ask(branch, "which currency?")
        assert server.requests[-1].text.count("Prices are in euros.") == 1


async def test_a_reload_after_an_undo_does_not_stand_in_the_way_of_redo(project):
    branch = await project.start(START)
    await work(branch, "touch made")
    await undo(branch)
    put(project.house, {"rules.md": "Be brief."})
    await reload(branch)
    await redo(branch)
    assert await work(branch, "ls made") == "made\n"


async def test_a_fork_of_the_latest_answer_learns_of_a_reloaded_subfolder(project):
    branch = await project.start({"api/AGENTS.md": "Use tabs."})
    await work(branch, "ls api; echo Use spaces. > rule")
    await work(branch, "mv rule api/AGENTS.md")
    await reload(branch)
    assert "Use spaces." in await work(await fork(branch, 2), "ls api")
