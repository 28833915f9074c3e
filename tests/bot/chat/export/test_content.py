"""What an export holds, and what it must not."""

import shutil
import subprocess

import pytest

from bot.agent.messages import Thinking, ToolCall
from bot.branches import files
from bot.branches.agent_run import AgentRun
from bot.branches.history import fork
from bot.branches.records import AcceptedMessage, Answer, AttachedFile
from bot.branches.shell_run import ShellRun
from bot.branches.titles import retitle
from bot.chat.export import export_branch
from bot.chat.records import RunEnded
from bot.problem import Problem
from bot.render.export.formats import ExportFormat
from tests.bot.branches.project import SECRET, work
from tests.bot.chat.export.logs import PICTURE, add_prompt, add_reply, add_tool_call, export_text
from tests.scenarios.installed import git


async def test_a_fork_holds_its_past_and_nothing_of_its_parent_or_its_sibling_since(project):
    parent = await project.start({})
    parent.accept(AcceptedMessage(speaker="alice", text="$ echo shared > note"))
    await AgentRun(parent).execute(lambda event: None)
    parent.accept(AcceptedMessage(speaker="bob", text="PRIVATE, said before the files were saved"))
    child, sibling = await fork(parent, 1), await fork(parent, 1)
    for other in (parent, sibling):
        retitle(other, "PRIVATE title")
        add_prompt(other, "PRIVATE prompt")
    await work(child, "echo own > other")
    for form in ExportFormat:
        text = await export_text(child, form)
        assert "shared" in text and "own" in text
        assert not any(word in text for word in ("PRIVATE", sibling.name, parent.name))


async def test_the_patch_gives_the_same_files_whatever_their_bytes(project, tmp_path):
    branch = await project.start({".gitignore": "*.log\n", "old": "kept\n" * 9, "dos": "a\r\n"})
    await work(
        branch,
        r"printf 'caf\351\n' > latin; printf '\0\377' > logo.bin; printf 'b\r\n' >> dos; "
        r"mv old 'né w'; echo 1 > $'t\tab\377'; ln -s dos link; chmod +x dos; echo junk > out.log",
    )
    made = await export_branch(branch, ExportFormat.PATCH)
    git(tmp_path, "clone", "-q", str(project.repository.path), "copy")
    subprocess.run(["git", "apply"], cwd=tmp_path / "copy", input=made.data, check=True)
    clone = files.workspace_of(branch).folders.root / "workspace"
    compared = subprocess.run(["diff", "-r", "-x.git", clone, tmp_path / "copy"], stdout=-1)
    assert compared.stdout.decode() == f"Only in {clone}: out.log\n"

    text = await export_text(branch)
    assert [line for line in text.split("\n") if line.startswith("Changed: ")] == [
        "Changed: dos · executable · +1 −0",
        "Changed: latin · new · +1 −0",
        "Changed: link · new · link · +1 −0",
        "Changed: logo.bin · new · binary · +0 −0",
        "Changed: né w · was old · +0 −0",
        r"Changed: t ab\\xff · new · +1 −0",
    ]
    assert "\n+caf\ufffd\n" in text and "\n+b␍\n" in text and "\n+junk" not in text


async def test_no_format_shows_a_secret(project):
    branch = await project.start({})
    await work(branch, f"printf %s {SECRET[:6]} {SECRET[6:]} | tee key; touch $(cat key)")
    add_prompt(branch, "look", speaker=SECRET)
    add_reply(branch, Thinking(text=SECRET), f"It is {SECRET}.")
    add_tool_call(branch, "bash", SECRET, command=f"{'x' * 65} {SECRET}", more={SECRET: [SECRET]})
    for form in ("html", "markdown", "tau"):
        text = await export_text(branch, form)
        assert "[secret]" in text and SECRET[:8] not in text
        assert ("holds a secret" in text) == (form != "tau")
    with pytest.raises(Problem, match="holds a secret"):
        await export_text(branch, "patch")


async def test_diffs_need_only_the_snapshots_and_the_transcript_not_even_those(project):
    branch = await project.start({})
    said = AcceptedMessage(speaker="alice", text="echo tea | tee menu")
    await ShellRun(branch, said, payer=None).execute(lambda event: None)
    assert "The changes at answer 1 have not been recorded" in await export_text(branch)
    await files.save_answer(branch)
    await files.close(branch)
    for folder in ("workspaces", "checkpoints"):
        shutil.rmtree(project.branches.services.data_dir / folder)
    text = await export_text(branch)
    assert "UTC\n\n> !sh echo tea | tee menu\n" in text and "\n+tea\n" in text

    shutil.rmtree(project.branches.services.data_dir / "changes")
    text = await export_text(branch)
    assert "> tea\n" in text and "There is no diff" in text and "1 file +1 −0" in text


async def test_a_run_is_told_as_it_went(project):
    branch = await project.start({})
    branch.record(RunEnded(run="first", outcome="failed", error="No key."))
    add_prompt(branch, "chatter", background=True)
    add_prompt(
        branch, "begin", files=(AttachedFile(name="till.png"),), images={"till.png": PICTURE}
    )
    add_reply(branch, "Hal", Thinking(text="", opaque={"signature": "SIGNED"}), "f", stop="length")
    add_tool_call(branch, "bash", "\x1b[31mred\x1b[0m", ok=False, command="one")
    add_prompt(branch, "no, two")
    add_reply(branch, ToolCall(id="call", name="write", arguments=None), stop="error")
    branch.record(Answer(number=1, run="second", outcome="failed"))
    branch.record(RunEnded(run="second", outcome="failed", error="Overloaded."))
    branch.accept(AcceptedMessage(speaker="bob", text="held"))

    text, at = await export_text(branch), 0
    for words in [
        *("Answer 1 · failed", "could not begin. No key.", "background\n\n> chatter", "till.png"),
        *("> Half\n", "output limit", "✗ **bash**", "\nred\n", "during the run\n\n> no, two"),
        *("… **write**", "Overloaded.", "not yet passed to the model\n\n> held"),
    ]:
        at = text.index(words, at)
    page = await export_text(branch, "html")
    assert PICTURE.data in page and "Thinking" not in page and "SIGNED" not in page


@pytest.mark.parametrize("form", [pytest.param("html", marks=pytest.mark.slow), "markdown", "tau"])
async def test_an_upload_is_shortened_until_it_fits_and_says_so(project, form):
    branch = await project.start({})
    for number in range(1, 9):
        add_prompt(branch, f"wish {number}")
        add_tool_call(branch, "read", f"TOP{'x' * 20_000}END", path="long", images=(PICTURE,))
        branch.record(Answer(number=number, run="run", outcome="finished"))
    whole = await export_branch(branch, ExportFormat(form))
    assert whole == await export_branch(branch, ExportFormat(form), len(whole.data))
    assert not any("Shortened" in note for note in whole.notes)

    short = await export_branch(branch, ExportFormat(form), 60_000)
    text = short.data.decode()
    assert len(short.data) <= 60_000 and f"--branch {branch.name}" in short.notes[-1]
    assert text.count("TOPx") == text.count("xEND") == text.count("characters left out") == 8
    assert PICTURE.data not in text and ("Shortened" in text) == (form != "tau")
    if form != "tau":
        text = await export_text(branch, form, len(short.data) - 1)
        assert "wish 8" in text and "wish 2" not in text and "start is missing" in text
    with pytest.raises(Problem, match="Even shortened"):
        await export_text(branch, form, 100)


async def test_before_the_first_answer_there_is_a_page_and_no_more(project):
    branch = await project.start({})
    assert "Nothing has been asked" in await export_text(branch, "html")
    for form, words in [("patch", "no answer here yet"), ("tau", "nothing to carry on")]:
        with pytest.raises(Problem, match=words):
            await export_text(branch, form)
