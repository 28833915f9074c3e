"""Turns what the person at the keyboard does into acts for the bot."""

import math
from collections.abc import Awaitable, Callable

import anyio

from adapters.terminal.channel import Channel
from adapters.terminal.dialect import as_page
from adapters.terminal.posts import LOBBY, Post
from bot.chat.incoming import Clicked, Incoming, Person, Place, Said
from bot.render.page import Button, Page
from bot.render.text.blocks import Paragraph, Span
from bot.secrets import Secrets
from bot.sessions.entries import new_id


class Seat:
    def __init__(self, channel: Channel, user: str, secrets: Secrets) -> None:
        self._channel = channel
        self._person = Person(user, user, member=True)
        self._mask = secrets.mask
        self._sender, self.acts = anyio.create_memory_object_stream[Incoming](math.inf)

    def say(self, thread: str, text: str) -> None:
        """All that is typed here is for the bot, as in a direct message."""
        page = as_page([Paragraph((Span(self._mask(text)),))])
        post = Post(new_id(), thread, page, self._person.name)
        self._channel.show(post)
        self._sender.send_nowait(
            Said(
                place=self._place(post),
                author=self._person,
                whisper=self._answer_to(post),
                post=post.id,
                text=text,
                to_bot=True,
                direct=True,
            )
        )

    def press(self, post: Post, button: Button) -> None:
        self._sender.send_nowait(
            Clicked(
                place=self._place(post),
                author=self._person,
                whisper=self._answer_to(post),
                id=new_id(),
                post=post.id,
                action=button.action,
            )
        )

    def _place(self, post: Post) -> Place:
        return Place(self._channel.archive.channel, None if post.thread == LOBBY else post.thread)

    def _answer_to(self, post: Post) -> Callable[[Page], Awaitable[None]]:
        async def whisper(page: Page) -> None:
            now = self._channel.archive.find(post.id) or post  # it may have begun a thread
            self._channel.show(Post(new_id(), now.thread, page))

        return whisper
