"""Stores each repository's memory: the facts that people keep for its later threads.

The file is read at each use, so every process on the data folder sees a change at once.
"""

from pathlib import Path

from pydantic import ValidationError

from bot.agent.messages import Frozen
from bot.branches.repo_files import RepoFiles
from bot.coding.memory import Fact
from bot.git_urls import public_url
from bot.phrases import plain
from bot.problem import Problem

_MOST_FACTS = 50
_MOST_CHARACTERS = 10_000  # of all facts together, which every request to a model carries
_LONGEST_NAME = 80


class Memory(Frozen):
    """A repository's facts, as its file holds them."""

    repo: str
    url: str
    """The address, without a password."""
    last_number: int
    """The highest number that was ever given, so that a forgotten fact's is not used again."""
    facts: tuple[Fact, ...]

    def require_room(self, text: str) -> None:
        """Raise a `Problem` if a further fact with this text would not fit."""
        size = sum(len(fact.text) for fact in self.facts)
        if len(self.facts) >= _MOST_FACTS or size + len(text) > _MOST_CHARACTERS:
            raise Problem(
                f"The memory of `{self.repo}` is full, so that was not kept. It has "
                f"{len(self.facts)} of {_MOST_FACTS} facts, and {size:,} of {_MOST_CHARACTERS:,} "
                "characters. `!memory` lists them, and `!forget N` makes room."
            )


class MemoryStore:
    """The memory of one repository, which belongs to its name together with its address."""

    def __init__(self, data_dir: Path, repo: str, url: str) -> None:
        self._files = RepoFiles(data_dir / "memory", "the memory")
        self._repo = repo
        self._url = public_url(url)

    def read(self) -> Memory:
        """Return the memory, or raise a `Problem` if its file is unreadable."""
        file = self._files.path(self._repo, self._url)
        try:
            return Memory.model_validate_json(file.read_bytes())
        except FileNotFoundError:
            return Memory(repo=self._repo, url=self._url, last_number=0, facts=())
        except (ValidationError, OSError):
            raise Problem(
                f"The memory of `{self._repo}` cannot be read. The operator can restore "
                f"`memory/{file.name}` in the data folder from a backup, or move it away."
            ) from None

    async def add(
        self, text: str, *, by: str, origin: str, proposed: bool = False
    ) -> tuple[Fact, bool]:
        """Keep a checked text, and return its fact and whether that is new.

        If a fact has this text or this origin already, return that one and change nothing.
        """
        async with self._files.changing():
            memory = self.read()
            for fact in memory.facts:
                if text == fact.text or origin == fact.origin:
                    return fact, False
            memory.require_room(text)
            number, name = memory.last_number + 1, plain(by)[:_LONGEST_NAME]
            fact = Fact(number=number, text=text, by=name, proposed=proposed, origin=origin)
            await self._write(number, (*memory.facts, fact))
        return fact, True

    async def remove(self, number: int) -> Fact:
        """Remove a fact and return it, or raise a `Problem` if none has this number."""
        async with self._files.changing():
            memory = self.read()
            fact = next((each for each in memory.facts if each.number == number), None)
            if fact is None:
                raise Problem(f"`{self._repo}` has no fact {number}. `!memory` lists its facts.")
            others = tuple(each for each in memory.facts if each is not fact)
            await self._write(memory.last_number, others)
        return fact

    async def _write(self, last_number: int, facts: tuple[Fact, ...]) -> None:
        memory = Memory(repo=self._repo, url=self._url, last_number=last_number, facts=facts)
        await self._files.replace(self._repo, self._url, memory.model_dump_json(indent=2))
