"""The files that a repository has outside the sessions keep their names and their format."""

import shutil
from pathlib import Path

from bot.branches.adopted_setups import AdoptedSetups
from bot.branches.memory_store import MemoryStore

HERE, URL = Path(__file__).parent, "https://git.example.com/acme/shop.git"


async def test_a_stored_memory_opens_and_its_numbers_go_on(tmp_path):
    store = MemoryStore(shutil.copytree(HERE / "repo-memory", tmp_path / "data"), "shop", URL)
    assert [(f.number, f.text, f.by, f.proposed) for f in store.read().facts] == [
        (1, "Prices are in cents.", "alice", False),
        (2, "The tests need Redis.", "bob", True),
    ]
    fact, _ = await store.add("New.", by="alice", origin="new")
    assert fact.number == 4


def test_a_stored_adopted_setup_opens():
    adopted = AdoptedSetups(HERE / "adopted-setup").find("shop", URL)
    assert (adopted.by, adopted.proposal.hosts) == ("alice", ("packages.example.com",))
    assert adopted.proposal.commands == {
        "setup": "npm ci",
        "start": "redis-server --daemonize yes",
        "check": "npm test",
    }
