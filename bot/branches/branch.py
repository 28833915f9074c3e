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
from bot.branches.adopted_setups import AdoptedSetupUsed
from bot.branches.observer import BranchObserver, NullObserver, TrialObserver
from bot.branches.records import (
    AcceptedMessage,
    Answer,
    CommittedSecrets,
    Forked,
    MessageWithdrawn,
    PinnedRepo,
    ReposPinned,
    SessionBase,
    SessionTarget,
    TitleChosen,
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
    """One path through a session's tree. Its state is read from the log each time.

    `path` is the conversation as it stands: it begins in the branches that this one was forked
    from, and an undo rewinds it. `own_entries` is all that this branch wrote, and never rewinds.
    Every dictionary of records here is keyed by entry id.
    """

    def __init__(self, registry: "Branches", log: SessionLog, name: str) -> None:
        """Only `Branches` calls this, so that a process has one object for each branch."""
        self.registry = registry
        self.services = registry.services
        self.log = log
        self.name = name
        self.observer: BranchObserver = NullObserver()
        self.trials: dict[str, TrialObserver] = {}
        """The trials of setups that are going on, by the name in their workspace's `Owner`."""
        self.workspace: Workspace | None = None
        """The open workspace, if any. The `files` module opens and closes it."""
        self.busy = anyio.Lock()
        """Held by whatever changes the files: a run, an undo, an adoption or an eviction."""
        self.saving = anyio.Lock()
        """Held while a checkpoint is taken."""
        self.is_model_working = False
        """Whether the agent's loop is going on."""

    @property
    def has_sandbox(self) -> bool:
        return bool(self.workspace and self.workspace.running)

    # Reading the log

    @property
    def path(self) -> EntryList:
        """The entries from the session's root to this branch's head."""
        return self.log.tree.path(self.name)

    @property
    def own_entries(self) -> EntryList:
        """The entries that this branch wrote itself, including those that were undone."""
        return self.log.tree.written_by(self.name)

    @cached_property
    def inherited_entries(self) -> EntryList:
        """The path to the entry that this branch was forked from. A first branch's is empty."""
        fork_point = next(iter(self.own_entries)).parent_id
        return EntryList(self.log.tree.path_to(fork_point) if fork_point else ())

    def own(self, kind: type[R]) -> dict[str, R]:
        """Return the records of a kind that this branch wrote itself."""
        return self.own_entries.records(kind)

    def in_same_session(self, name: str) -> "Branch":
        """Return the branch of this session that has this name."""
        return self.registry.of(self.log, name)

    # Writing the log, and showing notices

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
        """Wait until the log is on disk, and bring the index up to date."""
        await self.services.store.commit(self.log)

    @asynccontextmanager
    async def locked_for_change(self) -> AsyncIterator[None]:
        """Wait for any run in progress, then keep other tasks and processes out of the branch."""
        async with self.busy:
            with self.log.writing():
                yield

    # What the branch works on, and its choices

    @property
    def target(self) -> SessionTarget:
        return self.path.latest(SessionTarget) or SessionTarget()

    @property
    def repo(self) -> RepoSettings | None:
        """The session's repository, if one is picked and the settings still have it.

        It includes the adopted commands that the session uses. No undo takes those back.
        """
        repo = self.services.repos.get(self.target.repo or "")
        used = self.log.tree.everything.latest(AdoptedSetupUsed)
        return repo.with_adopted(used.proposal) if repo and used else repo

    @property
    def other_repos(self) -> tuple[PinnedRepo, ...]:
        """The other repositories that the session reads. It has none before its first run."""
        pinned = self.path.latest(ReposPinned)
        return pinned.repos if pinned else ()

    @property
    def base(self) -> SessionBase | None:
        """What the session started from, or None before its first run."""
        return self.path.latest(SessionBase)

    @property
    def secrets(self) -> Secrets:
        """The values to mask here: the operator's secrets, but for those in the repository."""
        secrets, committed = self.services.secrets, self.path.latest(CommittedSecrets)
        return committed.remove_from(secrets) if committed else secrets

    @property
    def forked(self) -> Forked | None:
        """Where this branch was forked from, or None for a session's first branch."""
        return self.own_entries.latest(Forked)

    @property
    def title(self) -> str:
        label = self.own_entries.last(Label) or self.inherited_entries.last(Label)
        return label.label if label else ""

    def set_title_from(self, text: str) -> None:
        """Give the branch a title that is made of the start of a text."""
        self.log.append(self.name, Label(label=title_of(self.secrets.mask(text))))

    @property
    def model(self) -> str | None:
        """The model that was last chosen on the path, if any."""
        change = self.path.last(ModelChange)
        return change.model if change else None

    @property
    def thinking(self) -> str | None:
        """The thinking level that was last chosen on the path, if any."""
        change = self.path.last(ThinkingLevelChange)
        return change.level if change else None

    def use_model(self, model: str | None) -> None:
        if model and model != self.model:
            self.log.append(self.name, ModelChange(model=model))

    def use_thinking(self, level: str | None) -> None:
        if level and level != self.thinking:
            self.log.append(self.name, ThinkingLevelChange(level=level))

    # Answers

    @property
    def answers(self) -> dict[str, Answer]:
        """The answers on the path."""
        return self.path.records(Answer)

    @property
    def all_answers(self) -> dict[str, Answer]:
        """The inherited answers and the branch's own, undone ones too. Each has its own number."""
        return self.inherited_entries.records(Answer) | self.own(Answer)

    def answer_to(self, run: str) -> str | None:
        """Return the entry of a run's answer, or None if the run has none."""
        return next((key for key, answer in self.own(Answer).items() if answer.run == run), None)

    @property
    def latest_answer(self) -> str | None:
        """The entry of the last answer on the path."""
        return next(reversed(self.answers), None)

    @property
    def latest_number(self) -> int:
        """The number of the last answer on the path. The session's start is 0."""
        answer = self.path.latest(Answer)
        return answer.number if answer else 0

    @property
    def next_number(self) -> int:
        """The number for the next answer. That of an undone answer is not used again."""
        return max((answer.number for answer in self.all_answers.values()), default=0) + 1

    @property
    def has_model_reply(self) -> bool:
        """Whether a model has replied on this branch itself."""
        return has_reply(self.own_entries)

    # What was said

    def accept(self, said: AcceptedMessage) -> str:
        """Record what was said, and return its entry. The first prompt gives the title."""
        # A copy made with `model_copy` is not validated, so it may still hold a lone surrogate.
        text = said.text.encode(errors="replace").decode()
        first_prompt = not (said.background or self.was_prompted or self.own(TitleChosen))
        entry = self.record(said.model_copy(update={"text": text}))
        if first_prompt:
            self.set_title_from(text or " ".join(file.name for file in said.files))
        return entry

    @property
    def was_prompted(self) -> bool:
        """Whether this branch has accepted a prompt that has not been withdrawn."""
        withdrawn = {each.entry for each in self.own(MessageWithdrawn).values()}
        said = self.own(AcceptedMessage).items()
        return any(not each.background and key not in withdrawn for key, each in said)

    @property
    def discussion(self) -> dict[str, AcceptedMessage]:
        """The background that the session began in. Every path leads through it."""
        before_start = EntryList(
            takewhile(lambda entry: not SessionBase.is_kind_of(entry), self.path)
        )
        withdrawn = {
            each.entry for each in self.log.tree.everything.records(MessageWithdrawn).values()
        }
        said = _in_order(before_start.records(AcceptedMessage), without=withdrawn).items()
        return {key: each for key, each in said if each.background and each.belongs_to == "thread"}

    @property
    def pending(self) -> dict[str, AcceptedMessage]:
        """The accepted messages that no model has been given yet.

        They outlast an undo, unless they correct a message that the undo took back.
        """
        done = self.own_entries.sources | {
            each.entry for each in self.own(MessageWithdrawn).values()
        }
        said = _in_order(self.own(AcceptedMessage), without=done).items()
        return {
            key: each
            for key, each in said
            if each.belongs_to != "files"
            and (each.original is None or each.original in self.path.sources)
        }

    @property
    def pending_notes(self) -> dict[str, AcceptedMessage]:
        """The notes about the files that the model has not been given. An undo rewinds them."""
        told, said = self.path.sources, self.path.records(AcceptedMessage).items()
        return {key: each for key, each in said if each.belongs_to == "files" and key not in told}


class Branches:
    """Creates and opens the branches of one data folder, and knows those that are in memory."""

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
        services.meter.watch("sandboxes", lambda: sum(each.has_sandbox for each in self.awake))

    def create(self) -> Branch:
        """Start a session, and return its first branch."""
        name = new_id()
        return self.of(self.services.store.create(name), name)

    async def open(self, session: str, name: str) -> Branch:
        """Return a branch, after reading its session's log if that is not in memory."""
        return self.of(await self.services.store.open(session), name)

    async def open_log(self, id_prefix: str) -> SessionLog:
        """Open the log of the one session whose id starts like this."""
        store = self.services.store
        return await store.open(store.resolve(id_prefix))

    def of(self, log: SessionLog, name: str) -> Branch:
        """Return the one object for a branch of a log that is already open."""
        return self._live.setdefault((log.id, name), Branch(self, log, name))

    def in_memory(self, session: str, name: str) -> Branch | None:
        return self._live.get((session, name))


def has_reply(entries: Iterable[Entry]) -> bool:
    """Return whether a model wrote any of these entries."""
    return any(isinstance(entry, MessageEntry) and is_reply(entry.message) for entry in entries)


def is_reply(message: Message) -> bool:
    """Return whether a model wrote the message, which shows that the model works."""
    return isinstance(message, AssistantMessage) and message.stop_reason != "error"


def _in_order(
    said: dict[str, AcceptedMessage], *, without: Container[str]
) -> dict[str, AcceptedMessage]:
    """Leave out some entries, and put each edited message in the place of its first wording."""
    places = {key: key for key in said}
    places |= {each.replaces: key for key, each in said.items() if each.replaces}
    return {key: said[key] for key in places.values() if key not in without}
