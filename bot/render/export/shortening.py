"""Ever shorter versions of an account, for an upload that has to fit."""

from collections.abc import Iterator
from dataclasses import replace

from bot.render.export.account import Account, Aside, Item, Passage, Reply, Said, Step

ROOMS = (1_000_000, 10_000, 1_000)
"""In characters, for each output, file or diff. The first costs little but the images."""
_PROSE = 20  # how many times more room a prompt or a reply gets


def versions(account: Account) -> Iterator[Account]:
    """The whole one comes first."""
    yield account
    whole = account.chapters
    for room in ROOMS:
        chapters = tuple(
            replace(chapter, passages=tuple(_passage(each, room) for each in chapter.passages))
            for chapter in whole
        )
        lost = f"images are left out, and tool calls and diffs are cut at {room:,} characters"
        account = replace(account, chapters=chapters, shortened=lost)
        yield account
    while any(passage.items for chapter in account.chapters for passage in chapter.passages):
        chapters = tuple(
            replace(chapter, passages=_later_half(chapter.passages)) for chapter in account.chapters
        )
        account = replace(account, chapters=chapters)
        yield replace(account, shortened=f"the conversation's start is missing, {lost}")


def cut(text: str, room: int) -> str:
    """Both ends stay: one says what it is, and the other how it went."""
    if len(text) <= room:
        return text
    start, end = text[: room // 2], text[-room // 2 :]
    return f"{start}\n[… {len(text) - room:,} characters left out …]\n{end}"


def cut_hunks(hunks: str, room: int) -> str:
    """A line that starts with a backslash is a remark, in a diff."""
    if len(hunks) <= room:
        return hunks
    kept = hunks[: hunks.rfind("\n", 0, room) + 1]
    return f"{kept}\\ The rest is left out."


def _passage(passage: Passage, room: int) -> Passage:
    ending = passage.ending
    if ending:
        files = tuple(replace(f, hunks=cut_hunks(f.hunks, room)) for f in ending.change.files)
        ending = replace(ending, change=replace(ending.change, files=files))
    return Passage(tuple(_item(item, room) for item in passage.items), ending)


def _item(item: Item, room: int) -> Item:
    match item:
        case Said():
            return replace(item, text=cut(item.text, room * _PROSE), images=())
        case Reply():
            return Reply(cut(item.text, room * _PROSE))
        case Aside():
            return replace(item, text=cut(item.text, room))
        case Step():
            panes = (
                replace(pane, text=(cut_hunks if pane.is_diff else cut)(pane.text, room))
                for pane in item.panes
            )
            return replace(item, panes=tuple(panes), images=())
    return item


def _later_half(passages: tuple[Passage, ...]) -> tuple[Passage, ...]:
    if len(passages) != 1:
        return passages[len(passages) // 2 :]
    items = passages[0].items
    return (replace(passages[0], items=items[(len(items) + 1) // 2 :]),)
