"""Asks the people in a thread whether its sandbox may reach hosts that are not yet allowed."""

from dataclasses import replace
from functools import partial

import anyio

from bot.branches.branch import Branch
from bot.chat.events import ChatEvent
from bot.chat.job_records import PostMessage
from bot.chat.jobs import JobRunner
from bot.chat.records import HostQuestion
from bot.chat.sender import Sender
from bot.chat.tasks import ChatTasks
from bot.render.page import Button
from bot.render.phrases import list_names

_TOGETHER = 1.5  # hosts that are wanted within this many seconds share a question
_MOST_HOSTS = 5  # in one question: people should be able to read what they allow
_MOST_QUESTIONS = 5  # in one run


class HostQuestions:
    """One thread's questions about hosts. It groups the hosts, and limits a run's questions."""

    def __init__(self, branch: Branch, sender: Sender, tasks: ChatTasks, jobs: JobRunner) -> None:
        self._sender = sender
        self._tasks = tasks
        self._jobs = jobs
        self._branch = branch
        self._questions: list[list[str]] = []
        self._is_collecting = False
        """Whether the last question is not yet posted, so that more hosts can join it."""
        self._has_overflowed = False
        self._reported_refusals: set[str] = set()
        self.wanted_here: set[str] = set()
        """The hosts that the thread's own branch has asked for, as opposed to only its racers."""

    def reset(self) -> None:
        """Forget the posted questions, so that a new run asks the unanswered ones again."""
        self._questions = self._questions[-1:] if self._is_collecting else []
        self._reported_refusals.clear()
        self._has_overflowed = False

    def ask(self, host: str, event: ChatEvent) -> bool:
        """Put a host in a question for the event's author. Return False if the run may not ask."""
        if any(host in question for question in self._questions):
            return True
        if not self._is_collecting or len(self._questions[-1]) == _MOST_HOSTS:
            if len(self._questions) == _MOST_QUESTIONS:
                self._report_overflow(host, event)
                return False
            self._questions.append([])
            self._is_collecting = True
            self._tasks.spawn(event, partial(self._post, self._questions[-1], event))
        self._questions[-1].append(host)
        return True

    def report_refusal(self, text: str, event: ChatEvent) -> None:
        """Post a refusal once, however many racers meet it."""
        if text not in self._reported_refusals:
            self._reported_refusals.add(text)
            self._jobs.post_message(self._branch, event, text)

    def _report_overflow(self, host: str, event: ChatEvent) -> None:
        if not self._has_overflowed:
            self._has_overflowed = True
            text = (
                f"This run has asked its {_MOST_QUESTIONS} questions about hosts, so "
                f"{list_names([host])} and any further ones are refused. The next run asks again."
            )
            self._jobs.post_message(self._branch, event, text)

    async def _post(self, question: list[str], event: ChatEvent) -> None:
        """Wait briefly for more hosts to join the question, then post it."""
        await anyio.sleep(_TOGETHER)
        if self._questions and question is self._questions[-1]:
            self._is_collecting = False
        for_race = self.wanted_here.isdisjoint(question)
        entry = self._branch.record(HostQuestion(hosts=tuple(question), for_race=for_race))
        text = (
            f"May the sandbox reach {list_names(question)}? "
            "It could then send anything in this repository there."
        )
        buttons = (
            allow_button(entry),
            Button("Always for this repository", f"always:{entry}"),
            deny_button(entry, "Deny"),
        )
        [page] = self._sender.pages(self._branch.secrets, text, *buttons)
        post = PostMessage(pages=(replace(page, mention=event.author.id),))
        self._jobs.enqueue(self._branch, event, post)


def deny_button(question: str, label: str) -> Button:
    return Button(label, f"deny:{question}")


def allow_button(question: str) -> Button:
    return Button("Allow for this session", f"session:{question}")
