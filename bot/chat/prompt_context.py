"""Collects what comes with a message, so that the model gets it as background.

That is the message's files, the messages that it quotes, the discussion before it, and the issues,
pull requests and CI runs that it names on the forge.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import anyio

from bot.branches import attachments
from bot.branches.branch import Branch
from bot.branches.push import starting_pull
from bot.branches.records import AcceptedMessage, AttachedFile
from bot.chat.events import Attachment, MessageEvent, QuotedMessage
from bot.chat.platform import PlatformRefused
from bot.chat.records import Muted, ThreadBound, address
from bot.chat.request import Request
from bot.chat.sender import Sender
from bot.coding.usage import abridged, text_tokens
from bot.forge.forges import Forges
from bot.forge.items import Quotation
from bot.forge.references import Reference, repositories_referred_to
from bot.forge.settings import ForgeSettings
from bot.problem import Problem
from bot.render.phrases import list_names
from bot.render.text.blocks import URL_PATTERN

_MOST_MESSAGES = 100  # of a discussion
_MESSAGE_TOKENS = 2000  # of one message in the background
_DISCUSSION_TOKENS = 12_000
_ALERT_TOKENS = 6000  # of the post that a watch starts a run for
_MOST_FILES = 10  # of a discussion, and as many again of the message itself
_MOST_REFERENCES = 5
_FORGE_SECONDS = 30  # for all of a prompt's references together
_MENTIONS_ONLY = (
    "In this thread I answer only mentions, and your next message after I have answered you. "
    "`!unmute` changes that."
)


@dataclass
class PromptContext:
    """A message and all that comes with it, before any of it is in the log."""

    said: AcceptedMessage
    discussion: list[AcceptedMessage] = field(default_factory=list)
    """The discussion that a new session starts in, and what it links to on the forge."""
    background: list[AcceptedMessage] = field(default_factory=list)
    """What belongs to this message alone, such as the messages and issues that it quotes."""
    notes: list[str] = field(default_factory=list)
    """Lines to post in the thread, such as the name of a file that could not be read."""

    def accept_discussion(self, branch: Branch) -> None:
        """Put the discussion in the log. A second call adds nothing."""
        while self.discussion:
            branch.accept(self.discussion.pop(0))

    def accept_background(self, branch: Branch) -> tuple[str, ...]:
        """Put the discussion and the background in the log, and return the background's entries."""
        self.accept_discussion(branch)
        own = (said.model_copy(update={"belongs_to": "prompt"}) for said in self.background)
        return tuple(map(branch.accept, own))


async def collect_context(
    request: Request, branch: Branch, text: str, *, with_quotes: bool = True
) -> PromptContext:
    """Collect a message's files, its quotes and the discussion before it, but accept none yet.

    Whatever cannot be read is named in a note, and the rest goes through.
    """
    event, context = request.event, PromptContext(request.as_accepted(text))
    if not isinstance(event, MessageEvent):
        return context
    is_new = not (branch.forked or branch.own(ThreadBound))
    earlier = await _fetch_discussion(request.sender, branch, event, context) if is_new else []
    known = {each.post for each in earlier}
    quotes = [quote for quote in event.quotes if with_quotes and quote.post not in known]
    messages = _trim([*earlier, *quotes], context)

    # The files of the first message come first, since it states the topic, and then the newest.
    first = messages[0].attachments if messages else ()
    later = [file for message in reversed(messages[1:]) for file in message.attachments]
    discussed, own = [*first, *later][:_MOST_FILES], event.attachments[:_MOST_FILES]
    kept = await _download_all(branch, [*discussed, *own])
    context.notes += [f"`{file.name}` {file.trouble}." for file in kept.values() if file.trouble]
    if left := len(first) + len(later) + len(event.attachments) - len(kept):
        context.notes.append(f"There are too many files, so I left out {left} of them.")

    def files_of(message: MessageEvent | QuotedMessage) -> tuple[AttachedFile, ...]:
        return tuple(kept.get(id(file)) or _left_out(branch, file) for file in message.attachments)

    context.said = context.said.model_copy(update={"files": files_of(event)})
    context.background += [_as_background(request, each, files_of(each)) for each in messages]
    if is_new:
        context.discussion, context.background = context.background, []
    return context


async def collect_background(request: Request, branch: Branch, text: str) -> PromptContext:
    """Like `collect_context`, for a message that starts no run."""
    # The model either has, or must not have, what a message to another person replies to.
    to_other = isinstance(request.event, MessageEvent) and request.event.to_other
    text = abridged(text, _MESSAGE_TOKENS)
    return await collect_context(request, branch, text, with_quotes=not to_other)


async def store_background(request: Request, branch: Branch, text: str) -> None:
    """Keep a message that starts no run. Only the model learns of a file that could not be read."""
    context = await collect_background(request, branch, text)
    with branch.log.together():
        for said in (*context.discussion, *context.background):
            branch.accept(said)
        if text.strip() or context.said.files:
            branch.accept(context.said.model_copy(update={"background": True}))


# The discussion and quoted messages


async def _fetch_discussion(
    sender: Sender, branch: Branch, event: MessageEvent, context: PromptContext
) -> list[QuotedMessage]:
    """Return what was said before a first prompt. In people's own thread, mute the bot too."""
    try:
        messages = await sender.read(lambda: sender.platform.discussion(event, _MOST_MESSAGES))
        if not messages:
            return []
    except PlatformRefused as refusal:
        context.notes.append(f"I could not read what was said before. {refusal}")
        context.background.append(_note("What was said before this could not be read."))
        messages = []
    if event.place.thread and not event.direct:
        branch.record(Muted(on=True))
        context.notes.append(_MENTIONS_ONLY)
    return messages


def _trim(messages: Sequence[QuotedMessage], context: PromptContext) -> list[QuotedMessage]:
    """Trim messages to the token limits, keeping the first one and the newest."""
    cut = [replace(each, text=abridged(each.text, _MESSAGE_TOKENS)) for each in messages]
    kept = [each for each in cut if each.text.strip() or each.attachments]
    whole = len(kept)
    while sum(text_tokens(each.text) for each in kept) > _DISCUSSION_TOKENS:
        del kept[1]
    if len(kept) < whole or len(messages) > _MOST_MESSAGES:
        context.background.append(_note("This is the first message of the thread and the latest."))
    return kept


def _as_background(
    request: Request, message: QuotedMessage, files: tuple[AttachedFile, ...]
) -> AcceptedMessage:
    author = message.author
    return AcceptedMessage(
        speaker=author.name,
        speaker_id=author.id,
        text=message.text,
        background=True,
        source="app" if author.bot else "user" if request.access.admits(author) else "stranger",
        files=files,
        time=message.time,
        copy_of=address(request.platform.name, request.event.place.channel, message.post),
    )


def app_post_as_background(
    post: QuotedMessage, files: tuple[AttachedFile, ...] = ()
) -> AcceptedMessage:
    """Return a post from a watched channel as background. It stays if the post is deleted."""
    return AcceptedMessage(
        speaker=post.author.name,
        speaker_id=post.author.id,
        text=abridged(post.text, _ALERT_TOKENS),
        background=True,
        source="app",
        files=files,
        time=post.time,
    )


def _note(text: str) -> AcceptedMessage:
    """Return a note from forkbot to the model."""
    return AcceptedMessage(speaker=None, text=text, background=True)


# Attachments


async def download_files(branch: Branch, post: QuotedMessage) -> tuple[AttachedFile, ...]:
    """Download and store a post's files. One that cannot be read comes with the reason."""
    kept = await _download_all(branch, post.attachments[:_MOST_FILES])
    return tuple(kept.get(id(file)) or _left_out(branch, file) for file in post.attachments)


async def _download_all(branch: Branch, wanted: Sequence[Attachment]) -> dict[int, AttachedFile]:
    """Download and store files. The result's keys are `id(file)`, since two files may be equal."""
    kept: dict[int, AttachedFile] = {}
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
            # `Branch.record` masks a message's text, but not the description of its files.
            cause = branch.secrets.mask(str(problem)).removesuffix(".")
            kept[id(file)] = AttachedFile(name=name, trouble=f"could not be read: {cause}")

    async with anyio.create_task_group() as downloads:
        for file in wanted:
            downloads.start_soon(download, file)
    return {id(file): kept[id(file)] for file in wanted}


def _left_out(branch: Branch, file: Attachment) -> AttachedFile:
    name = attachments.plain_name(branch, file.name)
    return AttachedFile(name=name, trouble="was left out, as there are too many files")


# References to the forge


async def quote_references(
    forges: Forges, branch: Branch, context: PromptContext, *, is_new_target: bool
) -> None:
    """Add the issues, pull requests and CI runs that a prompt or its background names.

    What the discussion links to, and the pull request of `pr:`, join the discussion, so that they
    are given again with it. If the repository or the ref has only now been chosen
    (`is_new_target`), the references in earlier messages are quoted too.
    """
    repo = branch.repo
    if not (repo and (repository := forges.repository(repo.url))):
        return

    def named_in(texts: Iterable[str]) -> list[Reference]:
        return [*dict.fromkeys(each for text in texts for each in repository.references(text))]

    said = [context.said, *reversed([*context.discussion, *context.background])]
    discussed, own_pull = [*context.discussion], []
    if is_new_target:
        said += branch.pending.values()
        discussed += branch.discussion.values()
        own_pull = [f"pull request {number}"] if (number := starting_pull(branch)) else []
    references = named_in([*own_pull, *referring_texts(said)])
    of_discussion = named_in([*own_pull, *referring_texts(discussed)])
    prompts = [each.text for each in said if not each.background]
    requested = named_in([*own_pull, *prompts])
    _note_other_repositories(repository.settings, repository.name, prompts, context)
    deadline, title = anyio.current_time() + _FORGE_SECONDS, repository.settings.TITLE
    for reference in references[:_MOST_REFERENCES]:
        background = context.discussion if reference in of_discussion else context.background
        try:
            with anyio.move_on_after(deadline - anyio.current_time()):
                for quotation in await repository.quote(reference):
                    # Anyone can comment on a public issue, and nobody here asked for that.
                    is_task = reference in requested and (
                        not quotation.by_bystander
                        or await repository.is_known_writer(quotation.author)
                    )
                    background.append(from_forge(quotation, requested=is_task))
                continue
            raise Problem(f"{title} did not answer in time.")
        except Problem as problem:
            note = f"{reference} could not be read. {problem}"
            context.notes.append(f"From {title}, {note}")
            background.append(_note(note))
    if more := references[_MOST_REFERENCES:]:
        context.notes.append(
            f"I read {_MOST_REFERENCES} things on {title} for one prompt, so not {more[0]}."
        )


def _note_other_repositories(
    settings: ForgeSettings, own: str, prompts: list[str], context: PromptContext
) -> None:
    """Tell the thread and the model of linked issues and the like that are not read."""
    linked = repositories_referred_to("\n".join(prompts), settings)
    if others := [name for name in linked if name.lower() != own.lower()]:
        note = f"This thread works on `{own}`, so links into {list_names(others)} are not read."
        context.notes.append(note)
        context.background.append(_note(note))


def from_forge(quotation: Quotation, *, requested: bool = False) -> AcceptedMessage:
    """Return a text from the forge as background. `requested` means that a prompt asks about it."""
    return AcceptedMessage(
        speaker=quotation.author,
        text=quotation.text,
        background=True,
        source="github",
        about=quotation.about,
        requested=requested,
        time=quotation.time,
    )


def referring_texts(said: Iterable[AcceptedMessage]) -> Iterator[str]:
    """Yield the texts that may point forkbot to something on a forge.

    A prompt counts whole. In background, a number may mean anything, so only links count, and a
    stranger's links do not.
    """
    for each in said:
        if not each.background:
            yield each.text
        elif each.speaker and each.source in ("user", "app"):
            yield " ".join(link[0] for link in URL_PATTERN.finditer(each.text))
