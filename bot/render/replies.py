"""The one post that compares the models in a race.

A diff as a list of files.

What a search found.

The list of skills, and what a reload found, as plain text for people.

Failed checks and reviews, in short.

A session's branches as a tree.

The question that shows what a proposed pull request, or an update of one, will change.

Where a thread stands.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from bot.agent.messages import Usage
from bot.coding.instructions import Fault
from bot.coding.project_context import Change, ProjectContext, naming_faults
from bot.coding.skills import FOLDERS, Skill
from bot.coding.usage import Cost
from bot.render.page import Button, Page
from bot.render.phrases import (
    clip,
    count,
    dollars,
    dotted,
    duration,
    extent,
    inert,
    naming,
    one_line,
    point,
    tokens,
)
from bot.render.posts import LONG_RUN, as_pages, tail
from bot.render.text.blocks import (
    Block,
    Code,
    Dialect,
    Link,
    Paragraph,
    Span,
    Text,
    as_line,
    masked,
)
from bot.render.text.markdown import link_span, parse_markdown, parse_plain
from bot.render.text.paging import paginate
from bot.render.view import View
from bot.workspace.diffs import Diff, Size

_GIST_SOURCE = 1000  # characters


@dataclass
class Lane:
    model: str
    awaited: Collection[str]
    """The hosts that it has asked for."""
    view: View = field(default_factory=View)
    done: bool = False
    """The check is over too."""
    paused: bool = False
    """A shutdown has cut it off, and it goes on after the restart."""
    passed: bool | None = None
    check_output: str = ""


def board_pages(
    title: str, lanes: Sequence[Lane], dialect: Dialect, *, race: str, asker: str, seconds: float
) -> list[Page]:
    blocks: list[Block] = [*parse_plain(f"Race: {title}")]
    buttons = []
    for number, lane in enumerate(lanes, 1):
        blocks += _lane(number, lane)
        if lane.done and not lane.paused and (answer := lane.view.answer):
            buttons.append(Button(f"Open {number}", f"open:{answer.entry}"))
            if lane.view.outcome == "finished" or (answer.change and answer.change.files):
                buttons.append(Button(f"Adopt {number}", f"adopt:{answer.entry}"))
    over = all(lane.done for lane in lanes)
    if not over:
        buttons.append(Button("Stop", f"stop:{race}"))
    pages = as_pages(paginate(blocks, dialect), buttons=tuple(buttons))
    if over and seconds > LONG_RUN and not any(lane.paused for lane in lanes):
        pages.append(Page(dialect.escape("The race is over."), mention=asker))
    return pages


def _lane(number: int, lane: Lane) -> Iterator[Block]:
    view, answer = lane.view, lane.view.answer
    figures = [count(len(view.steps), "step")] if view.steps and not answer else []
    if answer:
        size = extent(answer.change) if answer.change else ""
        figures = [size, duration(answer.seconds), dollars(*answer.costs)]
    summary = f" {dotted(_standing(lane), *figures)}"
    yield Paragraph((Span(f"{number}: "), Span(clip(lane.model, 60), code=True), Span(summary)))
    said = view.texts[-1][:_GIST_SOURCE] if view.outcome and view.texts else ""
    gist = view.error or as_line(parse_markdown(said))
    note = as_line(parse_plain(view.notes[-1])) if view.notes else ""
    for line in filter(None, [gist, note]):
        yield Paragraph((Span(clip(one_line(line), 200)),), quote=True, tight=True)
    if lane.passed is False:
        yield tail(lane.check_output)


def _standing(lane: Lane) -> str:
    if lane.paused:
        return "paused"
    match lane.view.outcome:
        case None if lane.view.place:
            return f"⏳ number {lane.view.place} in line"
        case None:
            return "⏳ working" if lane.view.setup is None else "⏳ setting up"
        case "failed":
            return "⚠️ failed"
        case "stopped":
            return "stopped"
        case "finished" if not lane.done:
            return "⏳ waiting to hear about a host" if lane.awaited else "⏳ checking"
    return {True: "✓ check passed", False: "✗ check failed", None: "not checked"}[lane.passed]


_FILES_LISTED = 20


def diff_blocks(diff: Diff, old: int, new: int, mask: Callable[[str], str]) -> list[Block]:
    span = f"From {point(old)} to {point(new)}: {extent(diff.size)}."
    rows = [
        ("binary" if file.binary else f"+{file.added} −{file.removed}", mask(file.path))
        for file in diff.files[:_FILES_LISTED]
    ]
    width = max((len(size) for size, _ in rows), default=0)
    lines = [f"{size:{width}}  {clip(inert(one_line(path)), 100)}" for size, path in rows]
    if more := diff.size.files - len(rows):
        lines.append(f"and {count(more, 'more file')}")
    blocks = [*parse_plain(span), Code("\n".join(lines))]
    if diff.upstream:
        blocks += parse_plain(
            f"Upstream's changes are left out. The work now builds on {patch_base(diff.upstream)}."
        )
    if diff.left_out:
        blocks += parse_plain(
            f"Changed, but not fit for a patch: {naming([*map(mask, diff.left_out)])}."
        )
    if diff.patch is None:
        blocks += parse_plain("The patch is over 8 MB, too big to attach.")
    return blocks


def patch_base(commits: Sequence[str]) -> str:
    """Name the commit, or the merge of commits, that a patch applies to."""
    names = " and ".join(commit[:12] for commit in commits)
    return f"the merge of commits {names}" if len(commits) > 1 else f"commit {names}"


@dataclass(frozen=True)
class Find:
    title: str
    updated: datetime
    excerpt: str
    link: str


def find_blocks(finds: Sequence[Find], mask: Callable[[str], str], *, more: bool) -> list[Block]:
    if not finds:
        return parse_plain("No thread of mine in this channel has those words in one message.")
    blocks: list[Block] = []
    for find in finds:
        title = replace(link_span(Link(mask(find.title), find.link)), bold=True)
        blocks.append(Paragraph((title, Span(f" · {find.updated:%Y-%m-%d}"))))
        if (excerpt := one_line(find.excerpt)) != find.title:
            shown = Span(clip(inert(mask(excerpt)), 200))
            blocks.append(Paragraph((shown,), quote=True, tight=True))
    return blocks + parse_plain("There are more. Add a word to narrow it down." if more else "")


_DESCRIBED = 30
_DESCRIPTION_WIDTH = 120


def skill_list(knowledge: ProjectContext) -> str:
    first, rest = knowledge.skills[:_DESCRIBED], knowledge.skills[_DESCRIBED:]
    lines = [
        "Run a skill with `!skill NAME [TEXT]`."
        if first
        else f"There is no skill here. One is a `NAME/SKILL.md` in any of {naming(FOLDERS)}.",
        *(f"`{skill.name}` {clip(skill.description, _DESCRIPTION_WIDTH)}" for skill in first),
    ]
    if rest:
        lines.append(f"Also: {', '.join(f'`{skill.name}`' for skill in rest)}.")
    return inert("\n".join([*lines, *naming_faults([*knowledge.faults, *knowledge.outranked])]))


def reload_report(
    person: str, changes: Sequence[Change], folders: Sequence[str], faults: Sequence[Fault]
) -> str:
    lines = []
    for how in ("new", "changed", "gone"):
        things = [change.what for change in changes if change.how == how]
        if paths := [thing.path for thing in things if not isinstance(thing, Skill)]:
            lines.append(f"Instructions {how}: {naming(paths)}.")
        if names := [thing.name for thing in things if isinstance(thing, Skill)]:
            lines.append(f"Skills {how}: {naming(names)}.")
    if folders:
        lines.append(f"Instructions changed in: {naming([f'{folder}/' for folder in folders])}.")
    outcome = "This holds from the next run on." if lines else "Nothing has changed."
    heading = f"{person} reloaded the instructions and skills. {outcome}"
    return inert("\n".join([heading, *lines, *naming_faults(faults)]))


_WITH_TEXT = 2
_LISTED = 8
_LOG_LINES = 12
_QUOTE = 600  # characters
_SPACES = re.compile(r"\s+")


@dataclass(frozen=True)
class Item:
    heading: Text
    text: str = ""
    is_log: bool = False


def news_blocks(items: Sequence[Item], mask: Callable[[str], str]) -> list[Block]:
    blocks: list[Block] = []
    for number, item in enumerate(items[:_LISTED]):
        blocks += parse_plain(masked(item.heading, lambda part: _SPACES.sub(" ", mask(part))))
        text = inert(mask(item.text)).strip() if number < _WITH_TEXT else ""
        if item.is_log:
            lines = text.splitlines()[-_LOG_LINES:]
            blocks.append(Code("\n".join(clip(line, 110) for line in lines)))
        elif text:
            blocks.append(Paragraph((Span(clip(text, _QUOTE)),), quote=True, tight=True))
    more = len(items) - _LISTED
    return blocks + parse_plain(f"And {more} more." if more > 0 else "")


@dataclass(frozen=True)
class Twig:
    name: str
    parent: str | None
    forked_at: int
    title: str
    model: str | None
    """Only where it differs from the parent's."""
    at: int
    size: Size | None
    costs: Sequence[Cost]
    link: str | None


def tree_blocks(twigs: Sequence[Twig], here: str) -> list[Block]:
    def grow(parent: str | None, indent: str) -> Iterator[Block]:
        children = [twig for twig in twigs if twig.parent == parent]
        for twig in children:
            joint, onward = ("└ ", "\u2003") if twig is children[-1] else ("├ ", "│\u2002")
            if parent is None:
                joint = onward = ""
            yield Paragraph((Span(indent + joint), *_describe(twig, here)), tight=True)
            yield from grow(twig.name, indent + onward)

    return list(grow(None, ""))


def _describe(twig: Twig, here: str) -> list[Span]:
    origin = f"from {point(twig.forked_at)}: " if twig.parent else ""
    title, is_here = clip(twig.title, 40), twig.name == here
    name = link_span(Link(title, twig.link)) if twig.link and not is_here else Span(f"“{title}”")
    facts = dotted(
        twig.model,
        f"at {point(twig.at)}",
        extent(twig.size) if twig.size else None,
        dollars(*twig.costs),
        "← here" if is_here else None if twig.link else "no thread",
    )
    return [Span(origin), name, Span(f" · {facts}")]


LONGEST_SHOWN = 6000  # characters of a description

_CLOSING_KEYWORD = re.compile(
    r"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +"
    r"((?:[\w.-]+/[\w.-]+)?#\d+|https?://\S+/issues/\d+)",
    re.IGNORECASE,
)


def opening_blocks(title: str, description: str, beside: int | None) -> list[Block]:
    """Show a new pull request. `beside` is the one that the thread started from."""
    lines = [f"The agent proposes a pull request{f': “{title}”' if title else '.'}"]
    if beside:
        lines.append(f"It is a separate one, and #{beside} stays as it is.")
    return [_literal("\n".join(lines)), *_quoted(clip(description, LONGEST_SHOWN))]


def update_blocks(
    number: int, titles: tuple[str, str], descriptions: tuple[str, str], notes: Sequence[str]
) -> list[Block]:
    """Show an update. Each pair is the present text and its replacement, which may be empty."""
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
        blocks += replacement_blocks(lead, old_description, description)
    return blocks


def replacement_blocks(lead: str, old: str, new: str) -> list[Block]:
    """Show a description whole, and name the issues that a merge would no longer close."""
    still_closed = {match[1] for match in _CLOSING_KEYWORD.finditer(new)}
    dropped = [match[0] for match in _CLOSING_KEYWORD.finditer(old) if match[1] not in still_closed]
    warning = f"⚠️ That text drops {naming(dropped)}." if dropped else ""
    return [_literal(lead), *_quoted(new), *parse_plain(warning)]


def _literal(text: str) -> Paragraph:
    return Paragraph((Span(inert(text)),))


def _quoted(text: str) -> list[Block]:
    text = inert(text).strip()
    return [Paragraph((Span(text),), quote=True, tight=True)] if text else []


@dataclass(frozen=True)
class Spending:
    usage: Usage
    costs: Sequence[Cost]


@dataclass(frozen=True)
class Status:
    repo: str | None
    start: tuple[str, str] | None
    """The git branch and the commit. None before the first run."""
    answer: int
    running: bool
    model: str
    thinking: str
    context: int
    window: int | None
    thread: Spending
    session: Spending
    branches: int
    asker: str
    today: Cost
    """What the asker has spent, in all threads."""
    budget: float


def status_text(status: Status) -> str:
    repo = f"`{status.repo}`" if status.repo else "not picked yet"
    if status.start:
        repo += f", from `{status.start[0]}` at `{status.start[1][:7]}`"
    used = f"about {tokens(status.context)} tokens; the window is unknown"
    if window := status.window:
        used = f"about {tokens(status.context)} of {tokens(window)} tokens"
        used += f" ({status.context / window:.0%})"
    lines = [
        f"Repository: {repo}",
        dotted(f"At {point(status.answer)}", "running" if status.running else None),
        dotted(f"Model: `{status.model}`", f"thinking {status.thinking}"),
        f"Context: {used}",
        f"This thread: {_spent(status.thread)}",
        f"The session, with {count(status.branches - 1, 'fork')}: {_spent(status.session)}",
        f"{status.asker} today: {dollars(status.today)} of {dollars(status.budget)}",
    ]
    return "\n".join(lines)


def _spent(spending: Spending) -> str:
    usage = spending.usage
    share = usage.cache_read_tokens / usage.input_tokens if usage.input_tokens else 0
    return dotted(
        f"{tokens(usage.input_tokens)} tokens in, {share:.0%} from the cache",
        f"{tokens(usage.output_tokens)} out",
        dollars(*spending.costs),
    )
