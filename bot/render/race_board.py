"""Lays out the board of a race or a comparison: a row for each contender, and why one is first."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from bot.coding.ranking import Contender, Ranking, TrialOutcome, rank
from bot.phrases import paths_named
from bot.render.page import Button, Page
from bot.render.phrases import (
    clip,
    count,
    describe_size,
    dollars,
    dotted,
    duration,
    one_line,
    strip_controls,
)
from bot.render.posts import as_pages
from bot.render.proof import failing_lines_button, remarks, verdict
from bot.render.text.blocks import Block, Dialect, Paragraph, Span, as_line
from bot.render.text.markdown import parse_markdown, parse_plain
from bot.render.text.paging import paginate
from bot.render.view import View

MOST_ROWS = 12
"""Each row has two buttons, and a post has room for 25."""

_MOST_BUTTONS = 25
_MAX_REPLY = 1000  # characters that are parsed for a racer's one-line summary
_MAX_QUOTE = 200
_MOST_DIFFERENCES = 8
_TRIALS: dict[TrialOutcome, str] = {
    "failed": "Fails the tests of {}.",
    "timed_out": "Times out on the tests of {}.",
    "unclear": "No clear result from the tests of {}.",
    "passed": "Passes the tests of {}.",
}
_OWN_TESTS = {
    "failed": "Its tests fail without its change.",
    "passed": "Its tests also pass without its change.",
    None: "",
}


@dataclass(frozen=True)
class Row:
    """What the board shows of one contender, beside its results. All its texts are masked."""

    contender: Contender
    name: Span
    state: str | None = None
    """What stands in place of the verdict, such as that the racer is still working."""
    quotes: Sequence[str] = ()
    answer: str | None = None
    """The entry of the answer that is judged, once there is one."""
    may_open: bool = False
    may_adopt: bool = False


@dataclass(frozen=True)
class Board:
    heading: str
    rows: Sequence[Row]
    has_check: bool
    job: str | None = None
    """The id for the Stop button, or None once the work is over."""
    unranked: str | None = None
    """Why the work has ended with no ranking."""
    is_paused: bool = False
    shows_differences: bool = False


def board_pages(board: Board, dialect: Dialect) -> list[Page]:
    """Return the board's posts. Its rows move into the order of their rank only at the end."""
    rows, contenders = board.rows, [row.contender for row in board.rows]
    conclusion = board.unranked or ""
    if not (board.job or board.unranked):
        ranking = rank(contenders)
        rows = sorted(rows, key=lambda row: ranking.order.index(row.contender))
        conclusion = why_first(ranking, has_check=board.has_check)
    blocks = [*parse_plain(board.heading), *parse_plain(conclusion)]
    blocks += (block for row in rows for block in _row_blocks(row, board))
    if board.shows_differences and not board.job:
        blocks += parse_plain("\n".join(differences(contenders)))
    texts = paginate(blocks, dialect)
    if board.is_paused:
        return as_pages(texts)
    buttons = [button for row in board.rows for button in _row_buttons(row)]
    if board.job:
        return as_pages(texts, buttons=(*buttons, Button("Stop", f"stop:{board.job}")))
    lines = tuple(filter(None, map(_failing_lines_button, contenders)))
    if len(buttons) + len(lines) <= _MOST_BUTTONS:
        return as_pages(texts, buttons=(*buttons, *lines))
    more = Page(dialect.escape("What failed:"), buttons=lines)
    return [*as_pages(texts, buttons=tuple(buttons)), more]


# Rows


def racer_row(
    contender: Contender, model: str, view: View, awaited: Collection[str], *, is_paused: bool
) -> Row:
    """Return the row of a racer. `awaited` are the hosts that it has asked to reach."""
    reply = view.texts[-1][:_MAX_REPLY] if view.outcome and view.texts else ""
    gist = view.error or as_line(parse_markdown(reply))
    note = as_line(parse_plain(view.notes[-1])) if view.notes else ""
    return Row(
        contender,
        Span(clip(model, 60), code=True),
        state="paused" if is_paused else _racer_state(view, awaited),
        quotes=(gist, note),
        answer=view.answer.entry if view.answer else None,
        may_open=True,
        may_adopt=contender.is_finished or bool(contender.size and contender.size.files),
    )


def _racer_state(view: View, awaited: Collection[str]) -> str | None:
    steps = count(len(view.steps), "step") if view.steps else None
    match view.outcome:
        case None if view.place:
            return f"⏳ number {view.place} in line"
        case None:
            return dotted("⏳ working" if view.setup is None else "⏳ setting up", steps)
        case "failed":
            return "⚠️ failed"
        case "stopped":
            return "stopped"
    return "⏳ waiting to hear about a host" if awaited else None


def _row_blocks(row: Row, board: Board) -> Iterator[Block]:
    contender, figures = row.contender, []
    if contender.size:
        figures.append(describe_size(contender.size))
    if row.answer:
        figures += [duration(contender.seconds), dollars(*contender.costs)]
    summary = dotted(row.state or _check_state(contender, board), *figures)
    yield Paragraph((Span(f"{contender.number}: "), row.name, Span(f" {summary}")))
    for block in parse_plain("\n".join(filter(None, _findings(contender)))):
        assert isinstance(block, Paragraph)
        yield Paragraph(block.spans, tight=True)
    for quote in filter(None, row.quotes):
        text = clip(one_line(strip_controls(quote)), _MAX_QUOTE)
        yield Paragraph((Span(text),), quote=True, tight=True)


def _check_state(contender: Contender, board: Board) -> str:
    if (proof := contender.proof) is None:
        is_due = board.job and board.has_check and not contender.trouble
        return "⏳ checking" if is_due else "not checked"
    mark = {"passed": "✓ ", "not_checked": ""}.get(proof.check, "✗ ")
    return mark + verdict(proof.model_copy(update={"without_change": None}))


def _findings(contender: Contender) -> list[str | None]:
    """Return the lines on how tests went, and those without which the verdict could mislead."""
    if (proof := contender.proof) is None:
        return [contender.trouble]
    tests = [
        sentence.format(_numbers(authors))
        for outcome, sentence in _TRIALS.items()
        if (authors := contender.tried_by(outcome))
    ]
    tests.append(_OWN_TESTS[proof.without_change])
    if contender.has_mixed_tests:
        tests.append("Its tests share a file with its source, so they were run on no other code.")
    return [" ".join(filter(None, tests)), *remarks(proof), contender.trouble]


def _row_buttons(row: Row) -> Iterator[Button]:
    if row.answer and row.may_open:
        yield Button(f"Open {row.contender.number}", f"open:{row.answer}")
    if row.answer and row.may_adopt:
        yield Button(f"Adopt {row.contender.number}", f"adopt:{row.answer}")


def _failing_lines_button(contender: Contender) -> Button | None:
    """Return the button for the first run that the contender's code did not pass, if any."""
    own = contender.proof.failure if contender.proof and not contender.passed else None
    authors = [*contender.tried_by("failed", "timed_out"), *contender.tried_by("unclear")]
    run = next(filter(None, [own, *(contender.trials[each].failure for each in authors)]), None)
    return failing_lines_button(run, f"Failing lines {contender.number}") if run else None


# Why the first is first


def why_first(ranking: Ranking, *, has_check: bool) -> str:
    """Return one line on what puts the first before the second, and what to know about it."""
    first = ranking.order[0]
    if not first.is_finished:
        return "No racer finished, so none is first."
    sentences = []
    if not has_check:
        sentences.append("The repository has no `check`, so nothing was tested.")
    elif not first.passed:
        has_run = any(each.proof and each.proof.check != "not_checked" for each in ranking.order)
        sentences.append("Nobody passed the check." if has_run else "No check could be run.")
    if ranking.decided_by is None:
        sentences.append(f"{_numbers(ranking.tied)} tie for first.")
    else:
        sentences.append(f"{first.number} is first{_reason(ranking)}.")
    if first.is_unchanged:
        sentences.append(f"{first.number} changed nothing.")
    if failed := first.tried_by("failed", "timed_out"):
        sentences.append(f"⚠️ {first.number} does not pass the tests of {_numbers(failed)}.")
    if (proof := first.proof) and (proof.check_files or proof.removed_tests or proof.skipping):
        sentences.append(f"⚠️ {first.number} may have weakened the check.")
    return " ".join(sentences)


def _reason(ranking: Ranking) -> str:
    second = ranking.order[1]
    rival = second.number
    match ranking.decided_by:
        case "finished":
            return ": it alone finished"
        case "check":
            return ": it alone passes the check"
        case "trials" if not ranking.order[0].tried_by("passed") and (
            failed := second.tried_by("failed", "timed_out")
        ):
            return f": {rival} does not pass the tests of {_numbers(failed)}"
        case "trials":
            failed = second.tried_by("failed")
            which = f", which fails those of {_numbers(failed)}" if failed else ""
            return f": it does better on the others' tests than {rival}{which}"
        case "proven":
            return f": its tests fail without its change, which {rival} has not shown"
        case "change":
            return f": {rival} changed {'nothing' if second.is_unchanged else 'no source file'}"
        case "size":
            return f" only by size: it changes fewer lines outside tests than {rival}"
    return f" only by cost: it spent less than {rival}"


# How they differ


def differences(contenders: Sequence[Contender]) -> list[str]:
    """Return sentences on which files only one changes, and which several change alike or not."""
    paths: defaultdict[tuple[tuple[int, ...], ...], list[str]] = defaultdict(list)
    for path in sorted({path for each in contenders for path in each.contents}):
        alike: defaultdict[str | None, list[int]] = defaultdict(list)
        for each in contenders:
            if path in each.contents:
                alike[each.contents[path]].append(each.number)
        paths[tuple(map(tuple, alike.values()))].append(path)
    # Files on which they disagree matter most, so those come first.
    kinds = sorted(paths, key=lambda groups: (-len(groups), groups))
    lines = [_difference(groups, paths[groups]) for groups in kinds[:_MOST_DIFFERENCES]]
    if more := sum(len(paths[groups]) for groups in kinds[_MOST_DIFFERENCES:]):
        lines.append(f"That leaves out {count(more, 'file')}.")
    return lines


def _difference(groups: Sequence[Sequence[int]], paths: Sequence[str]) -> str:
    """Describe some files. Each group holds the contenders that gave them the same content."""
    numbers, names = sorted(number for group in groups for number in group), paths_named(paths, 3)
    if len(numbers) == 1:
        return f"Only {numbers[0]} changes {names}."
    if len(groups) == 1:
        return f"{_numbers(numbers)} change {names} alike."
    agreeing = "".join(f" {_numbers(group)} agree." for group in groups if len(group) > 1)
    return f"{_numbers(numbers)} change {names} differently.{agreeing}"


def _numbers(numbers: Sequence[int]) -> str:
    """Return a list such as "1, 2 and 4"."""
    *most, last = map(str, numbers)
    return f"{', '.join(most)} and {last}" if most else last
