"""Turns what the person at the keyboard does into acts for the bot."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import replace

import anyio

from adapters.terminal.channel import Channel
from adapters.terminal.dialect import as_page
from adapters.terminal.posts import LOBBY, Post
from bot.chat.incoming import Clicked, Incoming, Person, Place, Said
from bot.chat.platform import Receive
from bot.render.page import Button, Page
from bot.render.text.blocks import Paragraph, Span
from bot.secrets import Secrets
from bot.sessions.entries import new_id


class Seat:
    def __init__(self, channel: Channel, user: str, secrets: Secrets) -> None:
        self._channel = channel
        self._person = Person(user, user, member=True)
        self._mask = secrets.mask
        self._in_hand = 0
        self._sender, self._acts = anyio.create_memory_object_stream[Incoming](math.inf)

    async def pass_on(self, receive: Receive) -> None:
        """Until cancelled."""

        async def hand_over(act: Incoming) -> None:
            await receive(act)
            self._in_hand -= 1

        async with anyio.create_task_group() as tasks:
            async for act in self._acts:
                tasks.start_soon(hand_over, act)

    async def all_heard(self) -> None:
        while self._in_hand:
            await anyio.sleep(0.05)

    def say(self, thread: str, text: str, footer: str = "") -> None:
        """All that is typed here is for the bot, as in a direct message."""
        page = replace(as_page([Paragraph((Span(self._mask(text)),))]), footer=footer)
        post = Post(new_id(), thread, page, self._person.name)
        self._channel.show(post)
        self._send(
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
        self._send(
            Clicked(
                place=self._place(post),
                author=self._person,
                whisper=self._answer_to(post),
                id=new_id(),
                post=post.id,
                action=button.action,
            )
        )

    def _send(self, act: Incoming) -> None:
        self._in_hand += 1
        self._sender.send_nowait(act)

    def _place(self, post: Post) -> Place:
        return Place(self._channel.archive.channel, None if post.thread == LOBBY else post.thread)

    def _answer_to(self, post: Post) -> Callable[[Page], Awaitable[None]]:
        async def whisper(page: Page) -> None:
            now = self._channel.archive.find(post.id) or post  # it may have begun a thread
            self._channel.show(Post(new_id(), now.thread, page))

        return whisper
