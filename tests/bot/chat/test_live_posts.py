from dataclasses import dataclass
from types import SimpleNamespace

import anyio
import pytest

from bot.chat.events import Place
from bot.chat.live_posts import LivePosts, PostLog
from bot.chat.platform import Urgency
from bot.chat.sender import Sender
from bot.render.page import Page
from bot.telemetry import Meter

HERE = Place("C", "1")
NOTICE = Page("Answer 1 is ready.", mention="alice")


@dataclass
class EndedSubject:
    shown: list[Page]
    urgency: Urgency = Urgency.FINAL

    def pages(self):
        return self.shown


@pytest.mark.parametrize("later_pages", [[], [NOTICE]])
async def test_a_footer_that_changes_while_the_answer_is_sent_never_posts_it_twice(later_pages):
    answer, with_size = Page("Done.", "answer 1"), Page("Done.", "answer 1 · 1 file")
    subject, calls = EndedSubject([answer, *later_pages]), []

    async def post(place, page, key, tried):
        calls.append(("post", page))
        subject.shown = [with_size, *later_pages]
        posts.finish()
        return key

    async def edit(place, post, page):
        calls.append(("edit", page))

    async def delete(place, post):
        calls.append(("delete", post))

    platform = SimpleNamespace(
        name="chat", limits=(), frame_seconds=1, post=post, edit=edit, delete=delete
    )
    sender, branch = Sender(platform, Meter()), SimpleNamespace(record=lambda record: "key")
    posts = LivePosts(sender, HERE, subject, PostLog(branch, "run"))
    sender.scheduler.pause("edit", HERE, 300)
    async with anyio.create_task_group() as background:
        background.start_soon(sender.scheduler.run)
        async with anyio.create_task_group() as delivery:
            delivery.start_soon(posts.deliver)
            await anyio.wait_all_tasks_blocked()
            assert calls == [("post", page) for page in (answer, *later_pages)]
            sender.scheduler.pause("edit", HERE, 0)
        background.cancel_scope.cancel()
    assert calls[1 + len(later_pages) :] == [("edit", with_size)]
