"""What real models send, and what real commands print."""

from tests.scenarios.team import bash, one_platform
from tests.standins.model import Call, Say

PATCH = "*** Begin Patch\n*** Update File: notes\n@@\n-two\n+three\n*** End Patch"
FRAMES = (
    r"for n in $(seq 3000); do printf '\r\033[32m%4d/3000 %060d\033[0m' $n 0; "
    r"[ $n = 1500 ] && printf '\r\033[KWARNING: low disk\n'; done; echo"
)


async def test_other_agents_calls_run_and_their_results_read_right(team):
    await team.start()
    calls = [
        Call("Write", file_path="notes", content="one\n"),
        Call("edit", path="notes", edits='[{"oldText": "one", "newText": "two", "id": 1}]'),
        Call("apply_patch", input=PATCH),
        Call("read", file_path="notes", offset=0),
        Call("shell", command=["bash", "-lc", "echo 3 passed; exit 1"], timeout_ms=60_000),
    ]
    team.model.script(Say(*calls), Say("Done."))
    thread = await team.answered("take notes")
    _, edited, patched, read, failed = team.model.requests[1].results
    assert "-one\n+two" in edited
    assert "M notes" in patched
    assert read == "three\n"
    assert failed.startswith("3 passed\n\n[Exit code 1.]")

    team.model.script(Say(Call("Bash", command="sleep 600", timeout=600_000)))
    await team.reply(thread, "now wait")
    await team.until(lambda: any("⏳ bash" in post.text for post in team.chat.posts(thread)))
    await team.reply(thread, "!stop")
    await team.jobs_done()


@one_platform
async def test_output_is_what_a_terminal_would_show_and_a_cut_one_is_kept(team):
    await team.start(repos='[repos.shop]\nurl = "shop"\nenv = ["KEY"]\n', KEY="tr0ub4dor-three")
    secrets = r'printf "${KEY:0:4}\033[1m${KEY:4}\n$KEY\rok\n"'
    team.model.script(bash(FRAMES), bash(secrets), bash("seq 50000"), Say("Done."))
    thread = await team.answered("build it")
    frames, masked, cut = (request.results[-1] for request in team.model.requests[1:4])
    assert frames == f"WARNING: low disk\n3000/3000 {'0' * 60}\n"
    assert masked == "[secret]\nok\n"

    path = cut.partition("All of it is in ")[2].split()[0]
    shown = (await team.result(thread, f"!sh grep -x 25000 {path}; {FRAMES}")).text
    assert "25000\nWARNING: low disk\n3000/3000" in shown


@one_platform
async def test_a_model_that_repeats_itself_is_told_and_then_stopped(team):
    await team.start()
    team.model.script(*[bash("ls")] * 12)
    thread = await team.ask("find it")
    await team.post(thread, "the same call 12 times in a row")
    await team.jobs_done()
    assert "the same call 3 times in a row" in team.model.requests[3].results[-1]
