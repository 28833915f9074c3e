"""`!search`, within what the asker's channel may see."""

from functools import partial

from bot.chat.intake.request import Request
from bot.chat.records import Bound, address
from bot.problem import Problem
from bot.render.replies.finds import Find, find_blocks

_SHOWN = 8
_CANDIDATES = 40  # each may cost a call to learn that it is private
_LONGEST = 200  # characters


async def search(request: Request) -> None:
    if not request.text or len(request.text) > _LONGEST:
        raise Problem("Write it as `!search WORDS`, with a few words that one message has.")
    desk, here = request.desk, request.act.place
    channel = address(desk.platform.name, here.channel, "")
    hits = await desk.services.store.index.search(request.text, Bound, channel, _CANDIDATES)
    finds: list[Find] = []
    for hit in hits:
        place = hit.record.place
        if place == here or not await desk.outbox.read(partial(desk.platform.is_private, place)):
            finds.append(Find(hit.title, hit.updated, hit.excerpt, desk.platform.link(place)))
        if len(finds) > _SHOWN:
            break
    blocks = find_blocks(finds[:_SHOWN], desk.services.secrets.mask, more=len(finds) > _SHOWN)
    request.show(desk.outbox.pages_of(blocks))
