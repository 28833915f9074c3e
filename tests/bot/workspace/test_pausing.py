"""A checkpoint shows one instant, whatever the background processes are writing."""

import anyio
import pytest

from tests.bot.workspace.fixtures import save, sh

BANK = """
import random, sqlite3, time
db = sqlite3.connect("bank.db", isolation_level=None)
db.executescript('''
    PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 50;
    CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance, filler);
    CREATE INDEX by_balance ON accounts (balance);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 45000)
    INSERT INTO accounts SELECT i, 0, randomblob(900) FROM n;
''')
open("begun", "w").close()
while True:
    db.execute("BEGIN")
    for sign in (1, -1) * 5:
        move = "UPDATE accounts SET balance = balance + ? WHERE id = ?"
        db.execute(move, (sign, random.randint(1, 45000)))
    db.execute("COMMIT")
    time.sleep(0.005)
"""
AUDIT = """
import sqlite3
db = sqlite3.connect("bank.db")
print(*db.execute("PRAGMA integrity_check").fetchone())
print(*db.execute("SELECT sum(balance), count(*) FROM accounts").fetchone())
"""
# Far apart in the walk. The first file is never behind the last, nor more than one ahead.
COUNTER = """
import itertools, os, threading
def count():
    files = [os.open(name, os.O_WRONLY | os.O_CREAT) for name in ("a", "z")]
    for number in itertools.count():
        for file in files:
            os.pwrite(file, b"%12d" % number, 0)
        if number == 1:
            open("begun", "w").close()
threading.Thread(target=count).start()
"""
MAPPER = """
import mmap, os, time
with open("mapped", "r+b") as file:
    memory = mmap.mmap(file.fileno(), 0)
memory[:] = b"one"
open("begun", "w").close()
while not os.path.exists("/tmp/go"):
    time.sleep(0.01)
memory[:] = b"two"
open("/tmp/done", "w").close()
time.sleep(600)
"""


async def until_sleeping(workspace, count):
    """Wait for the programs to begin. `&` returns while its process still has the shell's name."""
    await sh(workspace, f'until [ "$(pgrep -cx sleep)" = {count} ]; do :; done')


async def start(workspace, program):
    await workspace.write("program.py", program.encode())
    await sh(workspace, "setsid python3 program.py & until [ -e begun ]; do sleep 0.02; done")


@pytest.mark.slow
async def test_a_database_that_is_being_written_is_whole_in_each_fork(workspace, open_branch):
    await workspace.write("audit.py", AUDIT.encode())
    await start(workspace, BANK)
    checkpoints = [await save(workspace) for _ in range(3)]
    assert len(set(checkpoints)) == 3, "the writer goes on after each pause"
    await workspace.close()
    for number, checkpoint in enumerate(checkpoints):
        fork = await open_branch(f"fork{number}", checkpoint)
        assert await sh(fork, "python3 audit.py") == "ok\n0 45000"


async def test_all_files_are_from_the_same_instant(workspace, open_branch):
    await sh(workspace, "mkdir m; head -c 3000000 /dev/urandom > m/between")
    await start(workspace, COUNTER)
    fork = await open_branch("fork", await save(workspace))
    first, last = map(int, (await sh(fork, "cat a z")).split())
    assert first - last in (0, 1)
    assert await sh(fork, "cksum m/between") == await sh(workspace, "cksum m/between")


async def test_a_write_through_memory_is_saved_though_no_time_changes(workspace, open_branch):
    await workspace.write("mapped", b"...")
    await start(workspace, MAPPER)
    await save(workspace)
    await sh(workspace, "touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.02; done")
    assert await sh(await open_branch("fork", await save(workspace)), "cat mapped") == "two"


async def test_each_process_is_left_as_it_was_found(workspace):
    """A shell with job control would report a job that it saw stopped, and go on without it."""
    await workspace.write("jobs.sh", b"set -m; sleep 601; touch /tmp/abandoned; sleep 600")
    await sh(workspace, "setsid bash jobs.sh & setsid sleep 602 &")
    await until_sleeping(workspace, 2)
    await sh(workspace, "pkill -STOP -xf 'sleep 602'; until pgrep -r T sleep; do :; done")
    states = "ps -C sleep -o state=,args= | sort; test ! -e /tmp/abandoned"
    for _ in range(5):
        await save(workspace)
        assert (await sh(workspace, states)).replace("R", "S") == "S sleep 601\nT sleep 602"


async def test_processes_go_on_when_a_checkpoint_is_cancelled(workspace):
    await sh(workspace, "sleep 600 &")
    await until_sleeping(workspace, 1)
    with anyio.CancelScope() as scope:
        async with workspace.sandbox.background.paused():
            assert await sh(workspace, "ps -C sleep -o state=") == "T"
            scope.cancel()
            await anyio.sleep_forever()
    assert await sh(workspace, "ps -C sleep -o state=") in ("S", "R")
