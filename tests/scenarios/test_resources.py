"""A bot that has served many threads holds no more than one that has served a few."""

import sys
from contextlib import suppress
from pathlib import Path

from tests.scenarios.team import SHOP_TABLE, bash, one_platform
from tests.standins.model import Say

WITH_A_COUNT_OF_LOGS = """
import gc, threading, time
from pathlib import Path
from adapters.cli import serve
from adapters.cli.entry import main

def count_logs():
    while True:
        time.sleep(0.5)
        logs = sum(type(each).__name__ == "SessionLog" for each in gc.get_objects())
        Path("count").write_text(f"{logs} logs")

threading.Thread(target=count_logs, daemon=True).start()
gc.set_threshold(0)  # as in an idle process, where Python never starts a collection
serve._COLLECTION_SECONDS = 1
main()
"""


def open_logs(bot):
    found = []
    for descriptor in Path(f"/proc/{bot.server.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found.append(descriptor.readlink())
    return [path for path in found if path.suffix == ".jsonl"]


@one_platform
async def test_a_post_that_waits_for_the_rate_limit_keeps_no_log_open(team):
    await team.start()
    team.model.respond = lambda request: Say("Done.") if request.results else bash("touch new")
    team.chat.fail_next("post", 429, retry_after=300)
    for _ in range(3):
        await team.chat.say(team.chat.alice, "add a file", mention=True)
    await team.until(lambda: len(team.bot.recorded("checkpoint")) == 3)

    await team.until(lambda: not open_logs(team.bot))
    assert team.bot.unfinished_jobs()
    await team.crash()
    await team.resume()
    await team.jobs_done()
    assert sum("1 file" in post.text for post in team.chat.all_posts) == 3


@one_platform
async def test_a_thread_leaves_memory_once_its_sandbox_has_stopped(team):
    bot, count = team.bot, team.bot.folder / "count"
    await team.start(repos=f"{SHOP_TABLE}[limits]\nidle_sandbox_minutes = 0.005\n")
    await bot.shut_down()
    await bot.serve(program=[sys.executable, "-c", WITH_A_COUNT_OF_LOGS])
    await team.until(lambda: bot.log.count("Connected to") == 2)
    team.model.respond = lambda request: Say("Done.") if request.results else bash("touch new")
    for _ in range(3):
        await team.answered("add a file")
    await team.jobs_done()
    count.write_text("not yet counted")
    await team.until(lambda: count.read_text() == "0 logs")
