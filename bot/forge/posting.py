"""Posts comments, replies and reviews, each once however often it is tried.

Each text ends in a hidden mark with the caller's key. A try first looks for that mark. The mark
also keeps forkbot from taking its own words for news, even under a person's token.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from bot.forge.api import Forge
from bot.forge.errors import InvalidRequest, NotFound
from bot.forge.items import ChangedFile, Comment, LineComment, NewLineComment, PullRequest, Topic
from bot.forge.text import mark_in, with_mark

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")


async def comment_once(forge: Forge, topic: Topic, body: str, key: str) -> str:
    """Comment on an issue or a pull request, and return the comment's address."""
    found = _address_of(key, await forge.comments(topic))
    return found or await forge.post_comment(topic, with_mark(body, key))


async def reply_once(forge: Forge, pull: PullRequest, to: str, body: str, key: str) -> str:
    """Answer the comment on a line that has the id `to`. Raise `NotFound` if that is gone."""
    lines = [line for review in await forge.reviews(pull.number) for line in review.lines]
    if found := _address_of(key, lines):
        return found
    if (comment := next((line for line in lines if line.id == to), None)) is None:
        raise NotFound("The comment to answer has been deleted.")
    return await forge.post_reply(pull, comment, with_mark(body, key))


async def review_once(
    forge: Forge,
    pull: PullRequest,
    commit: str,
    body: str,
    comments: Sequence[NewLineComment],
    key: str,
) -> str:
    """Post a review of a commit, and return its address.

    A forge refuses a whole review for one line outside the diff. Such a comment joins the body, and
    so do all if the head has moved or the forge still refuses.
    """
    if found := _address_of(key, [*await forge.reviews(pull.number), *await forge.comments(pull)]):
        return found
    files = await forge.files(pull.number) if comments and pull.commit == commit else []
    anchored = [(comment, _anchored(comment, files)) for comment in comments]
    inline = [
        replace(each, body=with_mark(each.body, f"{key}.line")) for _, each in anchored if each
    ]
    if inline:
        text = _with_comments(body, (comment for comment, each in anchored if not each))
        try:
            return await forge.post_review(pull, commit, with_mark(text, key), inline)
        except InvalidRequest:
            pass
    whole = with_mark(_with_comments(body, comments), key)
    if pull.commit == commit:
        return await forge.post_review(pull, commit, whole, ())
    return await forge.post_comment(pull, whole)  # the commit may no longer be one of its own


def _anchored(comment: NewLineComment, files: Sequence[ChangedFile]) -> NewLineComment | None:
    """Return a comment with its place in the old file too, or None if the diff lacks its line."""
    if (file := next((each for each in files if each.path == comment.path), None)) is None:
        return None
    old = new = 0
    for line in file.patch.split("\n"):
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
        elif new and line.startswith((" ", "+", "-")):
            if new == comment.line and line[0] != "-":
                old_line = old if line[0] == " " else None
                return replace(comment, old_path=file.old_path or file.path, old_line=old_line)
            old, new = old + (line[0] != "+"), new + (line[0] != "-")
    return None


def _with_comments(body: str, comments: Iterable[NewLineComment]) -> str:
    def place(comment: NewLineComment) -> str:
        return " ".join(f"{comment.path}:{comment.line}".replace("`", "'").split())

    return "\n\n".join([body, *(f"At `{place(each)}`:\n\n{each.body}" for each in comments)])


def _address_of(key: str, posted: Iterable[Comment | LineComment]) -> str | None:
    return next((each.url for each in posted if mark_in(each.body) == key), None)
