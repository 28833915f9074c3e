"""All that comes with a message: its files, what it quotes, and the discussion before it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from bot.branches.branch import Branch
from bot.branches.records import Accepted, Attached
from bot.chat.desk import Desk
from bot.chat.incoming import Incoming, Remark, Said
from bot.chat.platform import Refused
from bot.chat.prompts.downloads import download_all, left_out
from bot.chat.records import Bound, Muted, address
from bot.coding.tokens import abridged, text_tokens

_MOST_REMARKS = 100
_REMARK_TOKENS = 2000
_DISCUSSION_TOKENS = 12_000
_MOST_FILES = 10  # of a discussion, and as many again of the message itself
_MENTIONS_ONLY = (
    "In this thread I answer only mentions, and your next message after I have answered you. "
    "`!unmute` changes that."
)


@dataclass
class Heard:
    said: Accepted
    discussion: list[Accepted] = field(default_factory=list)
    """What a new session begins in, with what that links to on GitHub."""
    background: list[Accepted] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the thread must learn."""

    def accept_discussion(self, branch: Branch) -> None:
        while self.discussion:
            branch.accept(self.discussion.pop(0))

    def accept_background(self, branch: Branch) -> tuple[str, ...]:
        """Returns the entries that belong to this message alone."""
        self.accept_discussion(branch)
        own = (said.model_copy(update={"belongs_to": "prompt"}) for said in self.background)
        return tuple(map(branch.accept, own))


def accepted(desk: Desk, act: Incoming, text: str, *, background: bool = False) -> Accepted:
    said = act if isinstance(act, Said) else None
    lead = said.text.removesuffix(text) if said and said.text.endswith(text) else ""
    return Accepted(
        origin=desk.origin(act),
        speaker=act.author.name,
        speaker_id=act.author.id,
        text=text,
        background=background,
        lead=lead,
        edited=said.edited if said else None,
    )


async def hear(desk: Desk, branch: Branch, act: Incoming, text: str) -> Heard:
    """Nothing is accepted yet. Whatever cannot be read is named, and the rest goes through."""
    heard = Heard(accepted(desk, act, text))
    if not isinstance(act, Said):
        return heard
    is_new = not (branch.forked or branch.own(Bound))
    earlier = await _discussion(desk, branch, act, heard) if is_new else []
    quotes = [quote for quote in act.quotes if quote.post not in {each.post for each in earlier}]
    remarks = _within_bounds([*earlier, *quotes], heard)

    # The first message is the report, and the latest say where it stands.
    first = remarks[0].attachments if remarks else ()
    later = [file for remark in reversed(remarks[1:]) for file in remark.attachments]
    discussed, own = [*first, *later][:_MOST_FILES], act.attachments[:_MOST_FILES]
    kept = await download_all(branch, [*discussed, *own])
    heard.notes += [f"`{file.name}` {file.trouble}." for file in kept.values() if file.trouble]
    if left := len(first) + len(later) + len(act.attachments) - len(kept):
        heard.notes.append(f"There are too many files, so I left out {left} of them.")

    def files_of(message: Said | Remark) -> tuple[Attached, ...]:
        return tuple(kept.get(id(file)) or left_out(branch, file) for file in message.attachments)

    heard.said = heard.said.model_copy(update={"files": files_of(act)})
    heard.background += [_quoted(desk, act, remark, files_of(remark)) for remark in remarks]
    if is_new:
        heard.discussion, heard.background = heard.background, []
    return heard


async def hear_talk(desk: Desk, branch: Branch, act: Incoming, text: str) -> Heard:
    """Like `hear`, for a message that starts no run."""
    if isinstance(act, Said) and act.to_other:  # the model has, or must not have, what they answer
        act = replace(act, quotes=())
    return await hear(desk, branch, act, abridged(text, _REMARK_TOKENS))


async def overhear(desk: Desk, branch: Branch, act: Incoming, text: str) -> None:
    """Keep a message that starts no run. Only the model learns of a file that could not be read."""
    heard = await hear_talk(desk, branch, act, text)
    with branch.log.together():
        for said in (*heard.discussion, *heard.background):
            branch.accept(said)
        if text.strip() or heard.said.files:
            branch.accept(heard.said.model_copy(update={"background": True}))


async def _discussion(desk: Desk, branch: Branch, said: Said, heard: Heard) -> list[Remark]:
    try:
        remarks = await desk.outbox.read(lambda: desk.platform.discussion(said, _MOST_REMARKS))
        if not remarks:
            return []
    except Refused as refusal:
        heard.notes.append(f"I could not read what was said before. {refusal}")
        heard.background.append(_note("What was said before this could not be read."))
        remarks = []
    if said.place.thread and not said.direct:
        branch.record(Muted(on=True))
        heard.notes.append(_MENTIONS_ONLY)
    return remarks


def _within_bounds(remarks: Sequence[Remark], heard: Heard) -> list[Remark]:
    """The first says what it is all about, and the latest where it stands."""
    cut = [replace(each, text=abridged(each.text, _REMARK_TOKENS)) for each in remarks]
    kept = [each for each in cut if each.text.strip() or each.attachments]
    whole = len(kept)
    while sum(text_tokens(each.text) for each in kept) > _DISCUSSION_TOKENS:
        del kept[1]
    if len(kept) < whole or len(remarks) > _MOST_REMARKS:
        heard.background.append(_note("This is the first message of the thread and the latest."))
    return kept


def _quoted(desk: Desk, said: Said, remark: Remark, files: tuple[Attached, ...]) -> Accepted:
    author = remark.author
    return Accepted(
        speaker=author.name,
        speaker_id=author.id,
        text=remark.text,
        background=True,
        source="app" if author.bot else "user" if desk.access.admits(author) else "stranger",
        files=files,
        time=remark.time,
        copy_of=address(desk.platform.name, said.place.channel, remark.post),
    )


def _note(text: str) -> Accepted:
    return Accepted(speaker=None, text=text, background=True)
