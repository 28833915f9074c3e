"""Posts comments, replies and reviews, each once however often it is tried.

Each text ends in a hidden mark with the caller's key. A try first looks for that mark. The mark
also keeps forkbot from taking its own words for news, even under a person's token.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from bot.forge.api import Forge
from bot.forge.errors import InvalidRequest, NotFound
from bot.forge.items import ChangedFile, Comment, NewLineComment, PullRequest, Topic
from bot.forge.patches import find_line
from bot.forge.text import mark_in, shortened, with_mark

_MAX_TEXT = 65_000  # with its mark, that fits on every forge


async def comment_once(forge: Forge, topic: Topic, body: str, key: str) -> str:
    """Comment on an issue or a pull request, and return the comment's address."""
    found = await _address_of(forge, key, await forge.comments(topic))
    return found or await forge.post_comment(topic, _marked(body, key))


async def reply_once(forge: Forge, pull: PullRequest, to: str, body: str, key: str) -> str:
    """Answer the comment on a line that has the id `to`. Raise `NotFound` if that is gone."""
    reviews = await forge.reviews(pull.number)
    if found := await _address_of(forge, key, reviews):
        return found
    lines = (line for review in reviews for line in review.lines)
    if (comment := next((line for line in lines if line.id == to), None)) is None:
        raise NotFound("The comment to answer has been deleted.")
    return await forge.post_reply(pull, comment, _marked(body, key))


async def review_once(
    forge: Forge,
    pull: PullRequest,
    commit: str,
    body: str,
    comments: Sequence[NewLineComment],
    key: str,
) -> str:
    """Post a review of a commit, and return its address.

    A forge refuses a whole review for one line outside the diff, so such a comment joins the body.
    If the head has moved, or the forge still refuses, all of the review becomes one plain comment.
    """
    pull = await forge.pull(pull.number)
    posted = [*await forge.reviews(pull.number), *await forge.comments(pull)]
    if found := await _address_of(forge, key, posted):
        return found
    if pull.commit == commit:
        with suppress(InvalidRequest):
            return await _post_on_lines(forge, pull, body, comments, key)
        pull = await forge.pull(pull.number)
    if pull.commit != commit:
        body = f"The branch has changed since this review of commit `{commit[:7]}`.\n\n{body}"
    return await forge.post_comment(pull, _marked(_with_comments(body, comments), key))


async def _post_on_lines(
    forge: Forge, pull: PullRequest, body: str, comments: Sequence[NewLineComment], key: str
) -> str:
    """Post a review of the head, with each comment on its line if the diff shows that line."""
    files = await forge.files(pull.number) if comments else []
    anchored = [(comment, _anchored(comment, files)) for comment in comments]
    inline = [replace(each, body=_marked(each.body, f"{key}.line")) for _, each in anchored if each]
    text = _with_comments(body, (comment for comment, each in anchored if not each))
    return await forge.post_review(pull, pull.commit, _marked(text, key), inline)


def _anchored(comment: NewLineComment, files: Sequence[ChangedFile]) -> NewLineComment | None:
    """Return a comment with its place in the old file too, or None if the diff lacks its line."""
    for file in files:
        if file.path == comment.path and (line := find_line(file.patch, comment.line)):
            return replace(comment, old_path=file.old_path or file.path, old_line=line.old)
    return None


def _with_comments(body: str, comments: Iterable[NewLineComment]) -> str:
    def place(comment: NewLineComment) -> str:
        return " ".join(f"{comment.path}:{comment.line}".replace("`", "'").split())

    return "\n\n".join([body, *(f"At `{place(each)}`:\n\n{each.body}" for each in comments)])


def _marked(text: str, key: str) -> str:
    return with_mark(shortened(text, _MAX_TEXT), key)


async def _address_of(forge: Forge, key: str, posted: Iterable[Comment]) -> str | None:
    """Return the address of forkbot's own text with a key, if it is among those posted."""
    marked = [(each.author, url) for each in posted if (url := _marked_part(each, key))]
    # Anyone can type a mark, which must not silence forkbot or pass for its answer.
    account = await forge.account() if marked else None
    own = (url for author, url in marked if not account or author.lower() == account.login.lower())
    return next(own, None)


def _marked_part(comment: Comment, key: str) -> str | None:
    """Return the address of a comment, or of one of its lines, if that has the key's mark."""
    if mark_in(comment.body) == key:
        return comment.url
    return next((line.url for line in comment.lines if mark_in(line.body) == key), None)
