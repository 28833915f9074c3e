"""A branch of a session's tree, and the registry of the branches that are in memory."""

from collections.abc import AsyncIterator, Container, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio

from bot.agent.messages import AssistantMessage, Frozen, Message
from bot.branches.observer import BranchObserver, NullObserver
from bot.branches.records import (
    Accepted,
    Answer,
    Base,
    Committed,
    Forked,
    Target,
    Titled,
    Withdrawn,
    masked_fields,
)
from bot.branches.services import Services
from bot.branches.settings import RepoSettings
from bot.branches.user_message import title_of
from bot.notices import Cloning, Note, Notice, SettingUp
from bot.secrets import Secrets
from bot.sessions.entries import (
    Entry,
    Label,
    MessageEntry,
    ModelChange,
    Record,
    ThinkingLevelChange,
    new_id,
)
from bot.sessions.log import SessionLog
from bot.sessions.tree import EntryList
from bot.workspace.api import Workspace

R = TypeVar("R", bound=Record)
M = TypeVar("M", bound=Frozen)


class Branch:
    """One path through a session's tree. It reads its state from the log each time."""

    def __init__(self, registry: "Branches", log: SessionLog, name: str) -> None:
        """Use `Branches`, so that a process has only one object for each branch."""
        self.registry = registry
        self.services = registry.services
        self.log = log
        self.name = name
        self.observer: BranchObserver = NullObserver()
        self.workspace: Workspace | None = None
        """Opened and closed by `files`."""
        self.busy = anyio.Lock()
        """Held by whatever changes the files: a run, an undo, an adoption or an eviction."""
        self.saving = anyio.Lock()

    def relative(self, name: str) -> "Branch":
        """Return another branch of the same session."""
        return self.registry.of(self.log, name)

    @property
    def path(self) -> EntryList:
        return self.log.tree.path(self.name)

    @property
    def own_entries(self) -> EntryList:
        return self.log.tree.written_by(self.name)

    @cached_property
    def inheritance(self) -> EntryList:
        """The path to where it was forked off."""
        fork_point = next(iter(self.own_entries)).parent_id
        return EntryList(self.log.tree.path_to(fork_point) if fork_point else ())

    def own(self, kind: type[R]) -> dict[str, R]:
        """This branch's records of a kind, without those that it inherits, by entry id."""
        return self.own_entries.records(kind)

    def record(self, record: Record) -> str:
        """Append a record, with the secrets in its free text masked. Return its entry's id."""
        return self.log.append(self.name, self.masked(record).as_entry()).id

    def masked(self, model: M) -> M:
        """Return a record, or a part of one, with the secrets in its `MASKED` fields replaced."""
        update: dict[str, str | tuple[str, ...]] = {}
        for name in masked_fields(type(model)):
            if text := getattr(model, name):
                mask = self.secrets.mask
                update[name] = tuple(map(mask, text)) if isinstance(text, tuple) else mask(text)
        return model.model_copy(update=update) if update else model

    def notify(self, notice: Notice) -> None:
        """Show a notice to the branch's observer, with any secret in it masked."""
        if isinstance(notice, Note | Cloning | SettingUp) and notice.text:
            notice = replace(notice, text=self.secrets.mask(notice.text))
        self.observer.notify(notice)

    async def commit(self) -> None:
        await self.services.store.commit(self.log)

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        """Waits for a run in progress, then keeps out other tasks and other processes."""
        async with self.busy:
            with self.log.writing():
                yield

    @property
    def target(self) -> Target:
        return self.path.latest(Target) or Target()

    @property
    def repo(self) -> RepoSettings | None:
        """Its repository, if one is picked and the settings still have it."""
        return self.services.repos.get(self.target.repo or "")

    @property
    def discussion(self) -> dict[str, Accepted]:
        """Return the background that the session began in. Every path leads through it."""
        before_start = EntryList(takewhile(lambda entry: not Base.is_kind_of(entry), self.path))
        withdrawn = {each.entry for each in self.log.tree.everything.records(Withdrawn).values()}
        said = _in_order(before_start.records(Accepted), without=withdrawn).items()
        return {key: each for key, each in said if each.background and each.belongs_to == "thread"}

    @property
    def base(self) -> Base | None:
        return self.path.latest(Base)

    @property
    def secrets(self) -> Secrets:
        """What is masked here: the operator's secrets, unless the repository holds them."""
        secrets, committed = self.services.secrets, self.path.latest(Committed)
        return committed.remove_from(secrets) if committed else secrets

    @property
    def forked(self) -> Forked | None:
        return self.own_entries.latest(Forked)

    @property
    def title(self) -> str:
        label = self.own_entries.last(Label) or self.inheritance.last(Label)
        return label.label if label else ""

    @property
    def model(self) -> str | None:
        change = self.path.last(ModelChange)
        return change.model if change else None

    @property
    def thinking(self) -> str | None:
        change = self.path.last(ThinkingLevelChange)
        return change.level if change else None

    def use_model(self, model: str | None) -> None:
        if model and model != self.model:
            self.log.append(self.name, ModelChange(model=model))

    def use_thinking(self, level: str | None) -> None:
        if level and level != self.thinking:
            self.log.append(self.name, ThinkingLevelChange(level=level))

    @property
    def answers(self) -> dict[str, Answer]:
        """Those that lead here, by entry id."""
        return self.path.records(Answer)

    @property
    def all_answers(self) -> dict[str, Answer]:
        """The undone ones too. No two have the same number."""
        return self.inheritance.records(Answer) | self.own(Answer)

    def answer_to(self, run: str) -> str | None:
        """The entry of a run's answer."""
        return next((key for key, answer in self.own(Answer).items() if answer.run == run), None)

    @property
    def latest_answer(self) -> str | None:
        """The entry of the last answer that leads here."""
        return next(reversed(self.answers), None)

    @property
    def latest_number(self) -> int:
        answer = self.path.latest(Answer)
        return answer.number if answer else 0

    @property
    def next_number(self) -> int:
        return max((answer.number for answer in self.all_answers.values()), default=0) + 1

    @property
    def prompted(self) -> bool:
        withdrawn = {each.entry for each in self.own(Withdrawn).values()}
        said = self.own(Accepted).items()
        return any(not each.background and key not in withdrawn for key, each in said)

    @property
    def under_way(self) -> bool:
        """Whether a model has replied on this branch itself."""
        return has_reply(self.own_entries)

    @property
    def pending(self) -> dict[str, Accepted]:
        """Return what was said that no model has been given yet.

        It outlasts an undo, unless it corrects a message that the undo took back.
        """
        done = self.own_entries.sources | {each.entry for each in self.own(Withdrawn).values()}
        said = _in_order(self.own(Accepted), without=done).items()
        return {
            key: each
            for key, each in said
            if each.belongs_to != "files"
            and (each.original is None or each.original in self.path.sources)
        }

    @property
    def pending_notes(self) -> dict[str, Accepted]:
        """Return the notes about the files that the model lacks. They rewind with the files."""
        told, said = self.path.sources, self.path.records(Accepted).items()
        return {key: each for key, each in said if each.belongs_to == "files" and key not in told}

    def accept(self, said: Accepted) -> str:
        text = said.text.encode(errors="replace").decode()
        first_prompt = not (said.background or self.prompted or self.own(Titled))
        entry = self.record(said.model_copy(update={"text": text}))
        if first_prompt:
            self.name_after(text or " ".join(file.name for file in said.files))
        return entry

    def name_after(self, text: str) -> None:
        self.log.append(self.name, Label(label=title_of(self.secrets.mask(text))))


class Branches:
    """The branches of one data folder that are in memory, and the way to open others."""

    def __init__(self, services: Services) -> None:
        self.services = services
        self.index = services.store.index
        self.awake: dict[Branch, float] = {}
        """The branches that may have a sandbox running, with the time of their last use."""
        self.making_room = anyio.Lock()
        """Held while a workspace is evicted because the disk is short of room."""
        self.being_evicted: Branch | None = None
        """The branch that the holder of that lock is saving and removing."""
        self._live: WeakValueDictionary[tuple[str, str], Branch] = WeakValueDictionary()
        services.meter.watch("sandboxes", lambda: len(self.awake))

    def create(self) -> Branch:
        """Start a session, and return its first branch."""
        name = new_id()
        return self.of(self.services.store.create(name), name)

    async def open(self, session: str, name: str) -> Branch:
        return self.of(await self.services.store.open(session), name)

    async def open_log(self, id_prefix: str) -> SessionLog:
        """Open the log of the one session whose id starts like this."""
        store = self.services.store
        return await store.open(store.resolve(id_prefix))

    def of(self, log: SessionLog, name: str) -> Branch:
        return self._live.setdefault((log.id, name), Branch(self, log, name))

    def in_memory(self, session: str, name: str) -> Branch | None:
        return self._live.get((session, name))


def _in_order(said: dict[str, Accepted], *, without: Container[str]) -> dict[str, Accepted]:
    """Leave out some entries, and put each edited message in the place of its first wording."""
    places = {key: key for key in said}
    places |= {each.replaces: key for key, each in said.items() if each.replaces}
    return {key: said[key] for key in places.values() if key not in without}


def has_reply(entries: Iterable[Entry]) -> bool:
    return any(isinstance(entry, MessageEntry) and is_reply(entry.message) for entry in entries)


def is_reply(message: Message) -> bool:
    """Whether a model wrote it, which shows that the model works."""
    return isinstance(message, AssistantMessage) and message.stop_reason != "error"
