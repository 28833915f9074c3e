"""Fetches people's files from the platform, and keeps them beside the log.

All that comes with a message: its files, what it quotes, and the discussion before it.

Fetches the issues, pull requests and CI runs that a prompt names, as quoted background.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import anyio

from bot.branches import attachments
from bot.branches.branch import Branch
from bot.branches.push import starting_pull
from bot.branches.records import Accepted, Attached
from bot.chat.events import Attachment, MessageEvent, QuotedMessage
from bot.chat.platform import PlatformRefused
from bot.chat.records import Muted, ThreadBound, address
from bot.chat.request import Request
from bot.chat.sender import Sender
from bot.coding.usage import abridged, text_tokens
from bot.forge.github.references import Reference, repositories_referred_to
from bot.forge.github.repository import GitHub
from bot.forge.items import Quotation
from bot.problem import Problem
from bot.render.phrases import list_names
from bot.render.text.blocks import URL_PATTERN


async def download_all(branch: Branch, wanted: Sequence[Attachment]) -> dict[int, Attached]:
    """By the identity of each, since two may have one name and one size."""
    kept: dict[int, Attached] = {}
    limit, at_once = branch.services.limits.attachment_mb, anyio.CapacityLimiter(4)
    most = int(limit * 2**20)

    async def download(file: Attachment) -> None:
        name = attachments.plain_name(branch, file.name)
        try:
            async with at_once:
                if (file.size or 0) > most or len(data := await file.fetch(most)) > most:
                    raise Problem(f"it is over the limit of {limit:g} MB")
                kept[id(file)] = await attachments.store_attachment(branch, name, data)
        except Problem as problem:
            cause = branch.secrets.mask(str(problem)).removesuffix(".")
            kept[id(file)] = Attached(name=name, trouble=f"could not be read: {cause}")

    async with anyio.create_task_group() as downloads:
        for file in wanted:
            downloads.start_soon(download, file)
    return {id(file): kept[id(file)] for file in wanted}


def left_out(branch: Branch, file: Attachment) -> Attached:
    name = attachments.plain_name(branch, file.name)
    return Attached(name=name, trouble="was left out, as there are too many files")


_MOST_REMARKS = 100
_REMARK_TOKENS = 2000
_DISCUSSION_TOKENS = 12_000
_MOST_FILES = 10  # of a discussion, and as many again of the message itself
_MENTIONS_ONLY = (
    "In this thread I answer only mentions, and your next message after I have answered you. "
    "`!unmute` changes that."
)


@dataclass
class PromptContext:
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


async def collect_context(
    request: Request, branch: Branch, text: str, *, with_quotes: bool = True
) -> PromptContext:
    """Gather a message's files, its quotes and the discussion before it, but accept nothing yet.

    Whatever cannot be read is named, and the rest goes through.
    """
    event, context = request.event, PromptContext(request.as_accepted(text))
    if not isinstance(event, MessageEvent):
        return context
    is_new = not (branch.forked or branch.own(ThreadBound))
    earlier = await _discussion(request.sender, branch, event, context) if is_new else []
    known = {each.post for each in earlier}
    quotes = [quote for quote in event.quotes if with_quotes and quote.post not in known]
    remarks = _within_bounds([*earlier, *quotes], context)

    # The first message is the report, and the latest say where it stands.
    first = remarks[0].attachments if remarks else ()
    later = [file for remark in reversed(remarks[1:]) for file in remark.attachments]
    discussed, own = [*first, *later][:_MOST_FILES], event.attachments[:_MOST_FILES]
    kept = await download_all(branch, [*discussed, *own])
    context.notes += [f"`{file.name}` {file.trouble}." for file in kept.values() if file.trouble]
    if left := len(first) + len(later) + len(event.attachments) - len(kept):
        context.notes.append(f"There are too many files, so I left out {left} of them.")

    def files_of(message: MessageEvent | QuotedMessage) -> tuple[Attached, ...]:
        return tuple(kept.get(id(file)) or left_out(branch, file) for file in message.attachments)

    context.said = context.said.model_copy(update={"files": files_of(event)})
    context.background += [_quoted(request, remark, files_of(remark)) for remark in remarks]
    if is_new:
        context.discussion, context.background = context.background, []
    return context


async def collect_background(request: Request, branch: Branch, text: str) -> PromptContext:
    """Like `collect_context`, for a message that starts no run."""
    # The model either has, or must not have, what a message to another person replies to.
    to_other = isinstance(request.event, MessageEvent) and request.event.to_other
    text = abridged(text, _REMARK_TOKENS)
    return await collect_context(request, branch, text, with_quotes=not to_other)


async def store_background(request: Request, branch: Branch, text: str) -> None:
    """Keep a message that starts no run. Only the model learns of a file that could not be read."""
    context = await collect_background(request, branch, text)
    with branch.log.together():
        for said in (*context.discussion, *context.background):
            branch.accept(said)
        if text.strip() or context.said.files:
            branch.accept(context.said.model_copy(update={"background": True}))


async def _discussion(
    sender: Sender, branch: Branch, said: MessageEvent, context: PromptContext
) -> list[QuotedMessage]:
    try:
        remarks = await sender.read(lambda: sender.platform.discussion(said, _MOST_REMARKS))
        if not remarks:
            return []
    except PlatformRefused as refusal:
        context.notes.append(f"I could not read what was said before. {refusal}")
        context.background.append(_note("What was said before this could not be read."))
        remarks = []
    if said.place.thread and not said.direct:
        branch.record(Muted(on=True))
        context.notes.append(_MENTIONS_ONLY)
    return remarks


def _within_bounds(remarks: Sequence[QuotedMessage], context: PromptContext) -> list[QuotedMessage]:
    """The first says what it is all about, and the latest where it stands."""
    cut = [replace(each, text=abridged(each.text, _REMARK_TOKENS)) for each in remarks]
    kept = [each for each in cut if each.text.strip() or each.attachments]
    whole = len(kept)
    while sum(text_tokens(each.text) for each in kept) > _DISCUSSION_TOKENS:
        del kept[1]
    if len(kept) < whole or len(remarks) > _MOST_REMARKS:
        context.background.append(_note("This is the first message of the thread and the latest."))
    return kept


def _quoted(request: Request, remark: QuotedMessage, files: tuple[Attached, ...]) -> Accepted:
    author = remark.author
    return Accepted(
        speaker=author.name,
        speaker_id=author.id,
        text=remark.text,
        background=True,
        source="app" if author.bot else "user" if request.access.admits(author) else "stranger",
        files=files,
        time=remark.time,
        copy_of=address(request.platform.name, request.event.place.channel, remark.post),
    )


def _note(text: str) -> Accepted:
    return Accepted(speaker=None, text=text, background=True)


_MOST = 5
_PATIENCE = 30  # seconds for them all


async def look_up(
    github: GitHub, branch: Branch, context: PromptContext, *, newly_aimed: bool
) -> None:
    """Add what the prompt and its background name on GitHub to what was heard.

    What the discussion links to, and the pull request of `pr:`, join the discussion, so that they
    are given again with it. What waited for a repository to be picked is looked up once one is.
    """
    repo = branch.repo
    if not (repo and (repository := github.repository(repo.url))):
        return

    def named_in(texts: Iterable[str]) -> list[Reference]:
        return [*dict.fromkeys(each for text in texts for each in repository.references(text))]

    said = [context.said, *reversed([*context.discussion, *context.background])]
    discussed, origin = [*context.discussion], []
    if newly_aimed:
        said += branch.pending.values()
        discussed += branch.discussion.values()
        origin = [f"#{number}"] if (number := starting_pull(branch)) else []
    references = named_in([*origin, *pointing_texts(said)])
    of_discussion = named_in([*origin, *pointing_texts(discussed)])
    prompts = [each.text for each in said if not each.background]
    requested = named_in([*origin, *prompts])
    _tell_of_other_repositories(github, repository.name, prompts, context)
    deadline = anyio.current_time() + _PATIENCE
    for reference in references[:_MOST]:
        background = context.discussion if reference in of_discussion else context.background
        try:
            with anyio.move_on_after(deadline - anyio.current_time()):
                for passage in await repository.quote(reference):
                    # Anyone can comment on a public issue, and nobody here asked for that.
                    is_task = reference in requested and (
                        not passage.by_bystander or await repository.is_known_writer(passage.author)
                    )
                    background.append(from_github(passage, requested=is_task))
                continue
            raise Problem("GitHub did not answer in time.")
        except Problem as problem:
            note = f"{reference} could not be read. {problem}"
            context.notes.append(f"From GitHub, {note}")
            background.append(Accepted(speaker=None, text=note, background=True))
    if more := references[_MOST:]:
        context.notes.append(f"I read {_MOST} things on GitHub for one prompt, so not {more[0]}.")


def _tell_of_other_repositories(
    github: GitHub, own: str, prompts: list[str], context: PromptContext
) -> None:
    """Tell the thread and the model of linked issues and the like that are not read."""
    linked = repositories_referred_to("\n".join(prompts), github.settings)
    if others := [name for name in linked if name.lower() != own.lower()]:
        note = f"This thread works on `{own}`, so links into {list_names(others)} are not read."
        context.notes.append(note)
        context.background.append(Accepted(speaker=None, text=note, background=True))


def from_github(passage: Quotation, *, requested: bool = False) -> Accepted:
    return Accepted(
        speaker=passage.author,
        text=passage.text,
        background=True,
        source="github",
        about=passage.about,
        requested=requested,
        time=passage.time,
    )


def pointing_texts(said: Iterable[Accepted]) -> Iterator[str]:
    """Yield the texts that may point forkbot to something on a forge.

    In talk, a number may be anything, so only links count. A stranger's do not.
    """
    for each in said:
        if not each.background:
            yield each.text
        elif each.speaker and each.source in ("user", "app"):
            yield " ".join(link[0] for link in URL_PATTERN.finditer(each.text))
