import re

import pytest

from bot.agent.signal import CancelSignal
from bot.agent.tools import Output, Progress


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("echo out; echo err >&2; echo out", Output("out\nerr\nout\n")),
        ("cat", Output("[No output.]")),
        ("echo failed; exit 3", Output("failed\n\n[Exit code 3.]", ok=False)),
        ("kill -KILL $$", Output("[Exit code 137.]", ok=False)),
        ("yes | head -1", Output("y\n")),
        (r"printf 'a\0\xff'", Output(r"a\x00\xff")),
        ("sleep 600 & echo started", Output("started\n")),
        ("exec >&- 2>&-; sleep 0.05; exit 4", Output("[Exit code 4.]", ok=False)),
    ],
)
async def test_a_command_gives_its_output_and_how_it_ended(call, command, result):
    assert await call("bash", command=command) == result


async def test_a_command_that_cannot_start_leaves_the_sandbox_running(call):
    await call("bash", command="cd /tmp; touch same")
    for command in ("echo \0", "#" * 3_000_000):
        assert (await call("bash", command=command)).content.startswith("Cannot run the command")
    assert await call("bash", command="pwd; ls /tmp") == Output("/workspace\nsame\n")


async def test_the_latest_lines_show_while_it_runs(tools, folder, secret):
    command = f"seq 20; echo {secret}; until test -e seen; do sleep 0.01; done"
    async for item in tools["bash"].execute({"command": command}):
        if item == Progress("17\n18\n19\n20\n[secret]"):
            (folder / "seen").touch()
    assert item.ok


async def test_a_time_out_kills_only_that_command_and_keeps_its_output(call):
    earlier = (await call("bash", command="sleep 600 & echo $!")).content
    result = await call("bash", command="sleep 600 & echo $!; wait", timeout=1)
    assert not result.ok
    child = re.fullmatch(r"(\d+)\n\n\[Timed out after 1 s.*", result.content)[1]
    check = f"while test -e /proc/{child}; do sleep 0.01; done; kill -0 {earlier}"
    assert (await call("bash", command=check)).ok


@pytest.mark.parametrize("last", [15_000, 1_000_000])
async def test_long_output_keeps_its_head_and_tail(call, last):
    content = (await call("bash", command=f"seq {last}")).content
    total = sum(len(str(number)) + 1 for number in range(1, last + 1))
    assert content.startswith("1\n2\n")
    assert content.endswith(f"\n{last}\n")
    assert f"The middle is cut: the command printed {total:,} bytes" in content
    assert 45_000 < len(content.encode()) <= 50_000


async def test_output_that_grows_when_decoded_still_fits(call):
    content = (await call("bash", command=r"head -c 40000 /dev/zero | tr '\0' '\377'")).content
    assert len(content.encode()) <= 50_000


async def test_a_flood_is_throttled_and_takes_no_memory(tools, call):
    items = [item async for item in tools["bash"].execute({"command": "yes", "timeout": 0.5})]
    assert len(items) <= 4
    assert "Timed out" in items[-1].content
    await call("bash", command="head -c 200M /dev/zero")
    peak = await call("bash", command="awk '/VmHWM/ { print $2 }' /proc/1/status")
    assert int(peak.content) < 100_000


@pytest.mark.parametrize("size", [130_000, 1_000_001])
async def test_no_cut_leaves_part_of_a_secret(call, secret, size):
    command = f"yes '{secret} and some more words than that' | head -c {size} | head -n -1"
    content = (await call("bash", command=command)).content
    assert "[secret]" in content
    assert "The middle is cut" in content
    assert not re.search("hu|z", content)


async def test_stopping_kills_the_sandbox_and_the_next_call_gets_a_new_one(tools, call):
    signal = CancelSignal()
    command = "touch /tmp/old kept; echo started; sleep 600"
    async for item in signal.guard(tools["bash"].execute({"command": command})):
        assert item == Progress("started")
        signal.cancel()
    assert await call("bash", command="ls /tmp; ls kept") == Output("kept\n")


async def test_a_progress_bar_crowds_out_nothing(call):
    frame = r"printf '\r\033[32m%5d %080d\033[0m' $n 0"
    warning = r"[ $n = 1500 ] && printf '\r\033[KWARNING: low disk\n'"
    result = await call("bash", command=f"for n in $(seq 3000); do {frame}; {warning}; done; echo")
    assert result == Output(f"WARNING: low disk\n 3000 {'0' * 80}\n")


async def test_a_secret_that_escapes_split_is_masked(call, secret):
    command = rf"printf '{secret[:9]}\033[1m{secret[9:20]}?\b{secret[20:]}'"
    assert await call("bash", command=command) == Output("[secret]")


async def test_cut_output_is_whole_in_the_file_that_the_result_names(call):
    content = (await call("bash", command="seq 100000")).content
    path, line = re.search(r"All of it is in (\S+) .* offset=(\d+)", content).groups()
    assert (await call("read", path=path, offset=int(line))).content.startswith(f"{line}\n")
    assert await call("bash", command=f"seq 100000 | cmp - {path} && git status -s") == Output(
        "[No output.]"
    )
    assert (await call("bash", command="seq 100000")).content == content


async def test_saved_output_is_bounded_and_the_newest_is_kept(call):
    for number in range(5):
        content = (await call("bash", command=f"yes {number}{'x' * 99} | head -c 17M")).content
    path = re.search(r"Only the first 16,777,211 are in (\S+)", content)[1]
    listed = (await call("bash", command="ls /var/tmp/forkbot-output/*")).content.split()
    assert len(listed) == 4
    assert path in listed


async def test_output_that_cannot_be_saved_names_no_file(call):
    content = (await call("bash", command="touch /var/tmp/forkbot-output; seq 100000")).content
    assert "send the output to a file" in content
