"""Handles what workspaces send to the bot: shows their notices, and answers their questions."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from functools import partial

import anyio

from bot.branches.branch import Branch, Branches
from bot.branches.eviction import make_room_for
from bot.branches.files import url_of
from bot.branches.grants import describe_refusal, permit
from bot.branches.push import observe_remote
from bot.branches.secrets import record_committed
from bot.branches.setup_proposals import describe_suggestion
from bot.notices import Cloning, HostRefused, Note, SettingUp
from bot.problem import Problem, explain
from bot.tasks import BackgroundTask, BackgroundTasks
from bot.telemetry import log_context
from bot.workspace.api import (
    CloneProgress,
    Fetch,
    FetchLfs,
    MakeRoom,
    MayReach,
    McpCall,
    McpSearch,
    NoticeBody,
    Owner,
    Propose,
    ProposeComment,
    ProposeSetup,
    ProposeThread,
    QuestionAnswer,
    QuestionBody,
    QuestionFailed,
    QuestionWithdrawn,
    ReadForge,
    Remember,
    ReportFinding,
    SandboxTrouble,
    Send,
    SetupProgress,
    SuggestSetup,
    WorkspaceEvent,
    WorkspaceNotice,
    WorkspaceQuestion,
    Workspaces,
)

log = logging.getLogger(__name__)

ForgeReader = Callable[[Branch, ReadForge], Awaitable[str]]
"""Answers `forkbot pr` and its like. Branches know no forge, so a higher layer supplies it."""


def handling_workspace_events(
    branches: Branches, read_forge: ForgeReader
) -> AbstractAsyncContextManager[None]:
    """Handle the events of every branch's workspace for the length of the block."""

    def on_notice(owner: Owner, notice: NoticeBody) -> None:
        branch = branches.in_memory(owner.session, owner.branch)
        if branch and (trial := branch.trials.get(owner.trial or "")):
            trial.notify(notice)
        elif branch and not owner.is_temporary:  # whoever uses such a workspace reports on it
            _show(branch, notice)

    async def on_question(owner: Owner, question: QuestionBody) -> QuestionAnswer:
        branch = branches.in_memory(owner.session, owner.branch)
        if branch and owner.trial:
            trial = branch.trials.get(owner.trial)
            return await trial.answer(question) if trial else None
        return await _answer(branch, owner, question, read_forge) if branch else None

    return subscribed(branches.services.workspaces, on_notice, on_question)


def _show(branch: Branch, notice: NoticeBody) -> None:
    match notice:
        case CloneProgress(progress):
            branch.notify(Cloning(progress))
        case SetupProgress(output):
            branch.notify(SettingUp(output))
        case SandboxTrouble(text, consequence):
            branch.notify(Note(f"{text}\n{consequence}" if consequence else text))
        case _:
            branch.notify(HostRefused(describe_refusal(branch, notice)))


async def _answer(
    branch: Branch, owner: Owner, question: QuestionBody, read_forge: ForgeReader
) -> QuestionAnswer:
    workspaces, secrets, base = branch.services.workspaces, branch.secrets, branch.base
    assert base, "only a branch that has run has a workspace"
    url = url_of(branch, base)
    match question:
        case MayReach(host):
            return await permit(branch, base, host, may_ask=not owner.is_temporary)
        case MakeRoom():
            return await make_room_for(branch)
        case Fetch(pull):
            await workspaces.refresh(url, pull)
            await observe_remote(branch)
            # These branches may have gained one of the operator's values since the start.
            for commit in await workspaces.latest_commits(url, base.git_branch):
                await record_committed(branch, url, commit)
            return ""
        case FetchLfs(pointers):
            why = await workspaces.fetch_lfs(url, pointers)
            return secrets.mask(f"The reason: {why}.") if why else ""
        case SuggestSetup():
            return await describe_suggestion(branch)
        case _ if owner.is_temporary:
            raise Problem("That does not work in a check.")
        case ReadForge():
            return await read_forge(branch, question)
        case McpSearch() | McpCall():
            from bot.branches import mcp_calls

            return await mcp_calls.answer(branch, question)
        case Send(name, data):
            if any(value.encode() in data for value in secrets.values):
                raise Problem("That file holds one of the operator's secrets, so it was not sent.")
            return await branch.observer.accept_offer(Send(secrets.mask(name, "secret"), data))
        case Propose(title, description):
            masked = Propose(secrets.mask(title), secrets.mask(description))
            return await branch.observer.accept_offer(masked)
        case ProposeComment(text=text):
            return await branch.observer.accept_offer(replace(question, text=secrets.mask(text)))
        case ReportFinding(path, line, text, command):
            finding = ReportFinding(secrets.mask(path), line, *map(secrets.mask, (text, command)))
            return await branch.observer.accept_offer(finding)
        case ProposeSetup() | ProposeThread() | Remember():
            # One that holds a secret is refused, and not masked.
            return await branch.observer.accept_offer(question)


@asynccontextmanager
async def subscribed(
    workspaces: Workspaces,
    on_notice: Callable[[Owner, NoticeBody], None],
    on_question: Callable[[Owner, QuestionBody], Awaitable[QuestionAnswer]],
) -> AsyncIterator[None]:
    """Pass on each event for the length of the block.

    Notices are handled in order. Each question gets a task, which is cancelled if the question is
    withdrawn. Whatever that task raises fails the asker.
    """
    tasks, is_subscribed = BackgroundTasks(), anyio.Event()
    answering: dict[int, BackgroundTask] = {}

    async def reply(question: WorkspaceQuestion) -> None:
        answer: QuestionAnswer = None
        with log_context(session=question.owner.session):
            try:
                answer = await on_question(question.owner, question.body)
            except Exception as error:
                answer = QuestionFailed(explain(error))
            finally:
                del answering[question.id]
                workspaces.answer(question.id, answer)

    async def dispatch(events: AsyncIterator[WorkspaceEvent]) -> None:
        async for event in events:
            match event:
                case WorkspaceNotice():
                    try:
                        on_notice(event.owner, event.body)
                    except Exception:  # every workspace would wait for a loop that had ended
                        log.exception("A workspace's notice could not be shown")
                case WorkspaceQuestion():
                    answering[event.id] = tasks.start(partial(reply, event), "workspace question")
                case QuestionWithdrawn() if event.id in answering:
                    answering[event.id].cancel()

    async def listen() -> None:
        # The subscription ends with this task, so no workspace waits for a reader that is gone.
        async with workspaces.events() as events:
            is_subscribed.set()
            await dispatch(events)

    async with tasks.running():
        tasks.start(listen, "workspace events")
        await is_subscribed.wait()
        yield
