from bot.branches.history import fork, undo
from bot.branches.session_start import session_tools
from bot.sessions.entries import Compaction
from tests.bot.branches.project import SECRET, Link, call, project, work
from tests.pictures import screenshot

__all__ = ["project"]

API = {"AGENTS.md": "Root rule.", "api/AGENTS.md": "Api rule.", "api/v2/app.py": "one\n"}


async def test_each_tool_brings_a_folders_instructions_once_and_the_outer_ones_first(project):
    rules = {f"{name}/AGENTS.md": f"Rule of {name}." for name in ("web", "db", "my docs", "real")}
    branch = await project.start(
        API | rules | {"api/v2/CLAUDE.md": "V2 rule.", "db/a": "one", "alias": Link("real")}
    )
    assert "rule" not in await call(branch, "bash", command="ls; echo 'the api'")
    first = await call(branch, "read", path="/workspace/api/v2/app.py")
    assert first.startswith("one\n") and first.index("Api rule.") < first.index("V2 rule.")
    assert await call(branch, "read", path="api/v2/app.py") == "one\n"

    assert "Rule of web." in await call(branch, "write", path="web/new/a.js", content="")
    edits = [{"oldText": "one", "newText": "two"}]
    assert "Rule of db." in await call(branch, "edit", path="db/a", edits=edits)
    assert "Rule of my docs." in await call(branch, "bash", command="cd 'my docs' && false")
    assert "Rule of real." in await call(branch, "read", path="alias/missing")


async def test_a_subfolder_may_keep_them_where_other_agents_look(project):
    rules = {"a/.claude/CLAUDE.md": "A rule.", "b/.cursor/rules/b.mdc": "B rule."}
    branch = await project.start(rules | {".claude/CLAUDE.md": "Root rule.", "AGENTS.md": "One."})
    result = await call(branch, "bash", command="ls a b .claude")
    assert "A rule." in result and "B rule." in result and "Root rule." not in result


async def test_once_holds_for_a_history_across_restarts_forks_undos_and_compactions(project):
    async def is_told(branch):
        return "Api rule." in await work(branch, "ls api")

    branch = await project.start(API)
    await work(branch, "true")
    assert await is_told(branch)
    branch = await project.restart(branch)
    assert not await is_told(branch)
    assert not await is_told(await fork(branch, 2))
    assert await is_told(await fork(branch, 1))
    await undo(branch, 1)
    assert await is_told(branch)

    branch.log.append(branch.name, Compaction(summary="So far."))
    assert await is_told(branch)
    assert not await is_told(branch)


async def test_a_result_that_a_stop_drops_does_not_count(project):
    branch = await project.start(API)
    read = session_tools(branch, branch.base)[0].execute({"path": "api/v2/app.py"})
    await anext(read)
    await read.aclose()
    assert "Api rule." in await call(branch, "read", path="api/v2/app.py")


async def test_what_is_no_news_or_not_the_projects_own_is_left_out(project):
    branch = await project.start(
        API
        | {
            "same/CLAUDE.md": "@../AGENTS.md",
            "node_modules/pad/AGENTS.md": "Their rule.",
            "wide/AGENTS.md": screenshot((9, 9)),
        }
    )
    for _ in range(2):
        command = "test -d same -a -d node_modules/pad -a -d wide -a -d . -a -d .."
        assert await call(branch, "bash", command=command) == "[No output.]"
    [note] = branch.observer.notes
    assert note.startswith("Skipped `wide/AGENTS.md`: it is not text")


async def test_long_instructions_are_masked_cut_and_spread_over_calls(project):
    branch = await project.start({"a/AGENTS.md": f"{SECRET}\n" * 9000, "a/b/AGENTS.md": "B rule."})
    first, second = [await call(branch, "bash", command="ls a/b") for _ in range(2)]
    assert "a/AGENTS.md goes on" in first and len(first) < 31_000 and SECRET not in first
    assert "B rule." in second and "B rule." not in first
