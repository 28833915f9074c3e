"""Entries for the tests to store."""

from bot.agent.messages import AssistantMessage, Text, Thinking, UserMessage
from bot.sessions.entries import MessageEntry, Record
from bot.sessions.log import SessionLog
from bot.sessions.replay import replay


class Bound(Record):
    kind = "bound"
    thread: str

    def key(self):
        return self.thread


def prompt(text):
    return MessageEntry(message=UserMessage(content=text))


def answer(text):
    content = (Thinking(text="hm", opaque={"signature": "s"}), Text(text=text))
    return MessageEntry(message=AssistantMessage(content=content, stop_reason="stop"))


def reread(session):
    """Return the session as another process would read it."""
    other = SessionLog(session.path)
    other.refresh()
    return other


def replayed_texts(session, branch="main"):
    messages = replay(session.tree.path(branch)).messages
    return [m.text if m.role == "assistant" else m.content for m in messages]
