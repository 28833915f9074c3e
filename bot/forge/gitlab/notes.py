"""Reads and posts notes, which are GitLab's comments, reviews and replies alike.

An internal note is never returned: a thread may have more readers than the note has.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cachetools import LRUCache

from bot.forge.errors import InvalidRequest
from bot.forge.gitlab import merge_requests, payloads
from bot.forge.gitlab.project import ProjectClient
from bot.forge.gitlab.quick_actions import restore
from bot.forge.items import Comment, LineComment, NewLineComment, PullRequest, Topic, Verdict
from bot.forge.text import last_lines, mark_in

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_MAX_HUNK_CHARACTERS = 2000
_MAX_NOTES = 10_000  # GitLab lets people write 5,000 on a topic, and adds notes of its own
_VERDICTS: dict[str, Verdict] = {
    "approved this merge request": "approved",
    "requested changes": "changes_requested",
}
"""The system notes that record a reviewer's verdict."""
_UNAPPROVED = "unapproved this merge request"


class Notes:
    """The notes on one project's issues and merge requests."""

    def __init__(self, project: ProjectClient) -> None:
        self._project = project
        self._hunks = LRUCache[payloads.Position, str](256)

    async def comments(self, topic: Topic) -> list[Comment]:
        """Return what people wrote on no line, oldest first."""
        path, what = f"{_path_of(topic)}/notes", f"the comments on {_name_of(topic)}"
        # If there are too many, the newest must be among them, or a post would be repeated.
        query = {"order_by": "created_at", "sort": "desc"}
        notes = await self._project.get_all(payloads.Note, path, what, query, _MAX_NOTES)
        return [
            _comment(note, topic.url)
            for note in reversed(notes)
            if not (note.system or note.is_internal or note.position)
        ]

    async def discussions(self, path: str, name: str) -> list[payloads.Discussion]:
        """Return the discussions of the issue or merge request at an API path."""
        model, what = payloads.Discussion, f"the discussions on {name}"
        found = await self._project.get_all(model, f"{path}/discussions", what, limit=_MAX_NOTES)
        return [each for each in found if not any(note.is_internal for note in each.notes)]

    async def reviews(self, number: int) -> list[Comment]:
        """Return each verdict and each note on a line as a review, since the API groups none."""
        discussions = await self.discussions(f"merge_requests/{number}", f"!{number}")
        notes = [note for discussion in discussions for note in discussion.notes]
        if not any(note.position or (note.system and note.body in _VERDICTS) for note in notes):
            return []
        request = await merge_requests.read(self._project, number)
        lines = await self.line_comments(request, discussions)
        on_lines = [
            replace(_comment(note, request.web_url), body="", verdict="commented", lines=(line,))
            for note in notes
            if (line := lines.get(note.id))
        ]
        return sorted([*on_lines, *_verdicts(notes, request.web_url)], key=lambda each: each.time)

    async def line_comments(
        self, request: payloads.MergeRequest, discussions: Sequence[payloads.Discussion]
    ) -> dict[int, LineComment]:
        """Return the notes that are on a line or a file, by their ids."""
        placed = [
            (each, at) for each in discussions if each.notes and (at := each.notes[0].position)
        ]
        current = {at for _, at in placed if at.head_sha == request.sha}
        hunks = await self._hunks_at(request.iid, current)
        return {
            note.id: replace(
                _line_comment(note, at, request), hunk=hunks.get(at, ""), conversation=discussion.id
            )
            for discussion, at in placed
            for note in discussion.notes
            if not note.system
        }

    async def post(self, topic: Topic, body: str, discussion: str | None = None) -> str:
        """Add a note, alone or to a discussion, and return its web address."""
        below = f"discussions/{discussion}/notes" if discussion else "notes"
        path, what = f"{_path_of(topic)}/{below}", f"a comment on {_name_of(topic)}"
        note = await self._project.write(payloads.Note, "POST", path, what, {"body": body})
        return note_url(topic.url, note)

    async def post_on_lines(
        self, number: int, commit: str, comments: Sequence[NewLineComment]
    ) -> None:
        """Publish comments on lines together. Publish none if GitLab cannot place one of them.

        A try that failed may have left drafts, and may have published some of them as well.
        """
        project, what = self._project, f"a review of !{number}"
        drafts = f"merge_requests/{number}/draft_notes"
        has_foreign_drafts = False
        for draft in await project.get(list[payloads.DraftNote], drafts, what):
            if mark_in(draft.note):
                await project.act("DELETE", f"{drafts}/{draft.id}", what)
            else:
                has_foreign_drafts = True
        posted = [line for review in await self.reviews(number) for line in review.lines]
        if not (missing := [each for each in comments if not _is_among(each, posted)]):
            return
        refs = (await merge_requests.read(project, number)).diff_refs
        if refs is None or refs.head_sha != commit:
            raise InvalidRequest(f"GitLab's diff of !{number} is not of the reviewed commit.")
        made: list[payloads.DraftNote] = []
        try:
            for comment in missing:
                data = {"note": comment.body, "position": _position(comment, refs)}
                made.append(await project.write(payloads.DraftNote, "POST", drafts, what, data))
                if made[-1].line_code is None:  # GitLab itself would fail only in mid-publishing
                    raise InvalidRequest(f"GitLab's diff lacks {comment.path}:{comment.line}.")
        except InvalidRequest:
            for draft in made:
                await project.act("DELETE", f"{drafts}/{draft.id}", what)
            raise
        if has_foreign_drafts:  # the token's owner is writing a review, which must stay private
            for draft in made:
                await project.act("PUT", f"{drafts}/{draft.id}/publish", what)
        else:
            await project.act("POST", f"{drafts}/bulk_publish", what)

    async def _hunks_at(
        self, number: int, positions: set[payloads.Position]
    ) -> dict[payloads.Position, str]:
        """Return the hunk at each position in the present diff. GitLab sends none with a note."""
        hunks = {at: self._hunks[at] for at in positions if at in self._hunks}
        if unknown := positions - hunks.keys():
            patches = {f.path: f.patch for f in await merge_requests.files(self._project, number)}
            for at in unknown:
                hunks[at] = self._hunks[at] = _hunk_up_to(at, patches.get(at.new_path, ""))
        return hunks


def note_url(topic_url: str, note: payloads.Note) -> str:
    return f"{topic_url}#note_{note.id}"


def _path_of(topic: Topic) -> str:
    return f"{'merge_requests' if isinstance(topic, PullRequest) else 'issues'}/{topic.number}"


def _name_of(topic: Topic) -> str:
    return f"{'!' if isinstance(topic, PullRequest) else '#'}{topic.number}"


def _comment(note: payloads.Note, topic_url: str) -> Comment:
    return Comment(
        key=f"note:{note.id}",
        url=note_url(topic_url, note),
        author=note.author.username,
        by_bot=note.author.is_bot,
        time=note.created_at,
        body=note.body,
    )


def _verdicts(notes: Sequence[payloads.Note], topic_url: str) -> Iterator[Comment]:
    """Yield the approvals and requests for changes. An approval that was revoked is dismissed."""
    system = [note for note in notes if note.system]
    revoked = {note.author.id: note.id for note in system if note.body == _UNAPPROVED}
    for note in system:
        if verdict := _VERDICTS.get(note.body):
            if verdict == "approved" and revoked.get(note.author.id, 0) > note.id:
                verdict = "dismissed"
            yield replace(_comment(note, topic_url), body="", verdict=verdict)


def _line_comment(
    note: payloads.Note, at: payloads.Position, request: payloads.MergeRequest
) -> LineComment:
    line, is_on_old_side = at.new_line or at.old_line, bool(at.old_line and not at.new_line)
    start = (at.line_range and at.line_range.start) or at
    first = start.old_line if is_on_old_side else start.new_line
    return LineComment(
        id=str(note.id),
        url=note_url(request.web_url, note),
        body=note.body,
        path=at.new_path or at.old_path,
        line=line,
        start_line=first if first and line and first < line else None,
        is_on_old_side=is_on_old_side,
        # After a push, GitLab moves each position to the new diff, unless its line has changed.
        is_outdated=at.head_sha != request.sha,
    )


def _hunk_up_to(at: payloads.Position, patch: str) -> str:
    """Return the part of a patch that leads up to a line, or nothing if that is outside it."""
    header, lines, old, new = "", list[str](), 0, 0
    for line in patch.split("\n"):
        if hunk := _HUNK.match(line):
            header, lines, old, new = line, [], int(hunk[1]), int(hunk[2])
        elif line.startswith((" ", "+", "-")):
            lines.append(line)
            is_old, is_new = line[0] != "+", line[0] != "-"
            if (is_new and new == at.new_line) if at.new_line else (is_old and old == at.old_line):
                return "\n".join([header, last_lines("\n".join(lines), _MAX_HUNK_CHARACTERS)])
            old, new = old + is_old, new + is_new
    return ""


def _position(comment: NewLineComment, refs: payloads.DiffRefs) -> dict[str, object]:
    """Return a comment's place. A line that did not change needs its number in both files."""
    paths = {"old_path": comment.old_path or comment.path, "new_path": comment.path}
    lines = {"new_line": comment.line} | ({"old_line": n} if (n := comment.old_line) else {})
    return {"position_type": "text", **refs.model_dump(), **paths, **lines}


def _is_among(comment: NewLineComment, posted: Sequence[LineComment]) -> bool:
    """Return whether a comment was published before. Its mark ties it to one review."""
    wanted = (comment.path, comment.line, restore(comment.body).split())
    return any((each.path, each.line, each.body.split()) == wanted for each in posted)
