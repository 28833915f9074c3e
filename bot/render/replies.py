"""Words forkbot's own replies: for commands, and about pull requests.

Each function takes plain data, and returns text or blocks.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from bot.agent.messages import Usage
from bot.coding.instructions import SkippedFile
from bot.coding.project_context import ContextChange, ProjectContext, describe_faults
from bot.coding.skills import SKILL_FOLDERS, Skill
from bot.coding.usage import Cost
from bot.render.phrases import (
    answer_label,
    clip,
    count,
    describe_size,
    dollars,
    dotted,
    list_names,
    one_line,
    strip_controls,
    tokens,
)
from bot.render.text.blocks import (
    Block,
    Code,
    Link,
    MessageText,
    Paragraph,
    Span,
    mask_message,
)
from bot.render.text.markdown import link_span, parse_plain
from bot.workspace.api import Diff, Size

MAX_DESCRIPTION_SHOWN = 6000  # characters of a description

_MAX_DIFF_FILES = 20
_MAX_SKILLS_DESCRIBED = 30
_MAX_SKILL_DESCRIPTION = 120
_MAX_NEWS_ITEMS = 8
_MAX_NEWS_WITH_TEXT = 2
_MAX_LOG_LINES = 12
_MAX_QUOTE = 600  # characters
_SPACES = re.compile(r"\s+")
_CLOSING_KEYWORD = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +"
    r"((?:[\w.-]+/[\w.-]+)?#\d+|https?://\S+/issues/\d+)",
    re.IGNORECASE,
)


# Commands


@dataclass(frozen=True)
class Spending:
    usage: Usage
    costs: Sequence[Cost]


@dataclass(frozen=True)
class ThreadStatus:
    """What `!status` shows of a thread."""

    repo: str | None
    start: tuple[str, str] | None
    """The git branch and the commit that the session started on. None before the first run."""
    answer: int
    running: bool
    model: str
    thinking: str
    context: int
    """The size of the conversation, in tokens."""
    window: int | None
    thread: Spending
    session: Spending
    branches: int
    asker: str
    today: Cost
    """What the asker has spent today, in all threads."""
    budget: float
    others: Sequence[tuple[str, str]] = ()
    """The name and the commit of each other repository that the session reads."""


def status_text(status: ThreadStatus) -> str:
    repo = f"`{status.repo}`" if status.repo else "not picked yet"
    if status.start:
        repo += f", from `{status.start[0]}` at `{status.start[1][:7]}`"
    used = f"about {tokens(status.context)} tokens; the window is unknown"
    if window := status.window:
        used = f"about {tokens(status.context)} of {tokens(window)} tokens"
        used += f" ({status.context / window:.0%})"
    lines = [
        f"Repository: {repo}",
        *(f"Reads `{name}` at `{commit[:7]}`, in /repos/{name}" for name, commit in status.others),
        dotted(f"At {answer_label(status.answer)}", "running" if status.running else None),
        dotted(f"Model: `{status.model}`", f"thinking {status.thinking}"),
        f"Context: {used}",
        f"This thread: {_spending_text(status.thread)}",
        f"The session, with {count(status.branches - 1, 'fork')}: {_spending_text(status.session)}",
        f"{status.asker} today: {dollars(status.today)} of {dollars(status.budget)}",
    ]
    return "\n".join(lines)


def _spending_text(spending: Spending) -> str:
    usage = spending.usage
    share = usage.cache_read_tokens / usage.input_tokens if usage.input_tokens else 0
    return dotted(
        f"{tokens(usage.input_tokens)} tokens in, {share:.0%} from the cache",
        f"{tokens(usage.output_tokens)} out",
        dollars(*spending.costs),
    )


@dataclass(frozen=True)
class TreeNode:
    """One branch in the tree of a session."""

    name: str
    parent: str | None
    forked_at: int
    """The number of the parent's answer at which the branch starts."""
    title: str
    model: str | None
    """The branch's model, if it differs from the parent's."""
    at: int
    """The number of the branch's latest answer."""
    size: Size | None
    costs: Sequence[Cost]
    link: str | None
    """The address of the branch's thread, if it has one."""


def tree_blocks(nodes: Sequence[TreeNode], here: str) -> list[Block]:
    """Draw a session's branches as a tree, and mark the one named `here`."""

    def subtree(parent: str | None, indent: str) -> Iterator[Block]:
        children = [node for node in nodes if node.parent == parent]
        for node in children:
            connector, child_indent = (
                ("└ ", "\u2003") if node is children[-1] else ("├ ", "│\u2002")
            )
            if parent is None:
                connector = child_indent = ""
            yield Paragraph((Span(indent + connector), *_node_spans(node, here)), tight=True)
            yield from subtree(node.name, indent + child_indent)

    return list(subtree(None, ""))


def _node_spans(node: TreeNode, here: str) -> list[Span]:
    origin = f"from {answer_label(node.forked_at)}: " if node.parent else ""
    title, is_here = clip(node.title, 40), node.name == here
    name = link_span(Link(title, node.link)) if node.link and not is_here else Span(f"“{title}”")
    facts = dotted(
        node.model,
        f"at {answer_label(node.at)}",
        describe_size(node.size) if node.size else None,
        dollars(*node.costs),
        "← here" if is_here else None if node.link else "no thread",
    )
    return [Span(origin), name, Span(f" · {facts}")]


def diff_blocks(diff: Diff, old: int, new: int, mask: Callable[[str], str]) -> list[Block]:
    """List the files that changed from answer `old` to answer `new`, for `!diff`."""
    heading = f"From {answer_label(old)} to {answer_label(new)}: {describe_size(diff.size)}."
    rows = [
        ("binary" if file.binary else f"+{file.added} −{file.removed}", mask(file.path))
        for file in diff.files[:_MAX_DIFF_FILES]
    ]
    width = max((len(size) for size, _ in rows), default=0)
    lines = [f"{size:{width}}  {clip(strip_controls(one_line(path)), 100)}" for size, path in rows]
    if more := diff.size.files - len(rows):
        lines.append(f"and {count(more, 'more file')}")
    blocks = [*parse_plain(heading), Code("\n".join(lines))]
    if diff.upstream:
        blocks += parse_plain(
            f"Upstream's changes are left out. The work now builds on {patch_base(diff.upstream)}."
        )
    if diff.left_out:
        blocks += parse_plain(
            f"Changed, but not fit for a patch: {list_names([*map(mask, diff.left_out)])}."
        )
    if diff.patch is None:
        blocks += parse_plain("The patch is over 8 MB, too big to attach.")
    return blocks


def patch_base(commits: Sequence[str]) -> str:
    """Name the commit, or the merge of commits, that a patch applies to."""
    names = " and ".join(commit[:12] for commit in commits)
    return f"the merge of commits {names}" if len(commits) > 1 else f"commit {names}"


@dataclass(frozen=True)
class SearchResult:
    """A thread that a search found."""

    title: str
    updated: datetime
    excerpt: str
    link: str


def search_result_blocks(
    results: Sequence[SearchResult], mask: Callable[[str], str], *, more: bool
) -> list[Block]:
    """List the threads that a search found. `more` says that there are others."""
    if not results:
        return parse_plain("No thread of mine in this channel has those words in one message.")
    blocks: list[Block] = []
    for result in results:
        title = replace(link_span(Link(mask(result.title), result.link)), bold=True)
        blocks.append(Paragraph((title, Span(f" · {result.updated:%Y-%m-%d}"))))
        if (excerpt := one_line(result.excerpt)) != result.title:
            shown = Span(clip(strip_controls(mask(excerpt)), 200))
            blocks.append(Paragraph((shown,), quote=True, tight=True))
    return blocks + parse_plain("There are more. Add a word to narrow it down." if more else "")


def skill_list(context: ProjectContext) -> str:
    """List the skills, and the files that were skipped."""
    first, rest = context.skills[:_MAX_SKILLS_DESCRIBED], context.skills[_MAX_SKILLS_DESCRIBED:]
    lines = [
        "Run a skill with `!skill NAME [TEXT]`."
        if first
        else "There is no skill here. One is a `NAME/SKILL.md` in any of "
        f"{list_names(SKILL_FOLDERS)}.",
        *(f"`{skill.name}` {clip(skill.description, _MAX_SKILL_DESCRIPTION)}" for skill in first),
    ]
    if rest:
        lines.append(f"Also: {', '.join(f'`{skill.name}`' for skill in rest)}.")
    return strip_controls(
        "\n".join([*lines, *describe_faults([*context.faults, *context.outranked])])
    )


def reload_report(
    person: str,
    changes: Sequence[ContextChange],
    folders: Sequence[str],
    faults: Sequence[SkippedFile],
) -> str:
    """Report what `!reload` found. `folders` are the subfolders whose instructions changed."""
    lines = []
    for how in ("new", "changed", "gone"):
        items = [change.what for change in changes if change.how == how]
        if paths := [item.path for item in items if not isinstance(item, Skill)]:
            lines.append(f"Instructions {how}: {list_names(paths)}.")
        if names := [item.name for item in items if isinstance(item, Skill)]:
            lines.append(f"Skills {how}: {list_names(names)}.")
    if folders:
        lines.append(
            f"Instructions changed in: {list_names([f'{folder}/' for folder in folders])}."
        )
    outcome = "This holds from the next run on." if lines else "Nothing has changed."
    heading = f"{person} reloaded the instructions and skills. {outcome}"
    return strip_controls("\n".join([heading, *lines, *describe_faults(faults)]))


# Pull requests


@dataclass(frozen=True)
class NewsItem:
    """One piece of news about a pull request, such as a failed check or a review."""

    heading: MessageText
    text: str = ""
    is_log: bool = False
    """Whether `text` is a log, which is shown by its last lines."""


def news_blocks(items: Sequence[NewsItem], mask: Callable[[str], str]) -> list[Block]:
    """List news about a pull request. Only the first items show their text."""
    blocks: list[Block] = []
    for number, item in enumerate(items[:_MAX_NEWS_ITEMS]):
        blocks += parse_plain(mask_message(item.heading, lambda part: _SPACES.sub(" ", mask(part))))
        text = strip_controls(mask(item.text)).strip() if number < _MAX_NEWS_WITH_TEXT else ""
        if item.is_log:
            lines = text.splitlines()[-_MAX_LOG_LINES:]
            blocks.append(Code("\n".join(clip(line, 110) for line in lines)))
        elif text:
            blocks.append(Paragraph((Span(clip(text, _MAX_QUOTE)),), quote=True, tight=True))
    more = len(items) - _MAX_NEWS_ITEMS
    return blocks + parse_plain(f"And {more} more." if more > 0 else "")


def new_pull_blocks(title: str, description: str, beside: int | None) -> list[Block]:
    """Show a proposed new pull request. `beside` is the one that the thread started from."""
    lines = [f"The agent proposes a pull request{f': “{title}”' if title else '.'}"]
    if beside:
        lines.append(f"It is a separate one, and #{beside} stays as it is.")
    return [_literal("\n".join(lines)), *_quoted(clip(description, MAX_DESCRIPTION_SHOWN))]


def pull_update_blocks(
    number: int, titles: tuple[str, str], descriptions: tuple[str, str], notes: Sequence[str]
) -> list[Block]:
    """Show a proposed update of a pull request.

    Each pair is the present text and its replacement. An empty replacement leaves the text as it
    is.
    """
    (old_title, title), (old_description, description) = titles, descriptions
    lines = [f"The agent proposes to push its work to pull request #{number}, “{old_title}”."]
    if title:
        lines.append(f"It would also replace the title with “{title}”.")
    kept = [name for name, new in (("title", title), ("description", description)) if not new]
    if kept:
        lines.append(f"The {' and the '.join(kept)} {'stay' if kept[1:] else 'stays'} unchanged.")
    blocks: list[Block] = [_literal("\n".join([*lines, *notes]))]
    if description:
        lead = "It would also replace the whole description with this:"
        blocks += new_description_blocks(lead, old_description, description)
    return blocks


def new_description_blocks(lead: str, old: str, new: str) -> list[Block]:
    """Show a description whole, and name the issues that a merge would no longer close."""
    still_closed = {match[1] for match in _CLOSING_KEYWORD.finditer(new)}
    dropped = [match[0] for match in _CLOSING_KEYWORD.finditer(old) if match[1] not in still_closed]
    warning = f"⚠️ That text drops {list_names(dropped)}." if dropped else ""
    return [_literal(lead), *_quoted(new), *parse_plain(warning)]


def _literal(text: str) -> Paragraph:
    return Paragraph((Span(strip_controls(text)),))


def _quoted(text: str) -> list[Block]:
    text = strip_controls(text).strip()
    return [Paragraph((Span(text),), quote=True, tight=True)] if text else []
