"""Words the outcome of `!bisect`."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from bot.coding.bisect import MOST_CANDIDATES, Candidate, Cause, Finding, Outcome
from bot.phrases import first_few, paths_named, plain
from bot.render.phrases import answer_label, clip, count, dotted, mask_and_strip, one_line
from bot.render.text.blocks import Block, Code, Paragraph, Span
from bot.render.text.markdown import parse_plain

_OUTCOMES: dict[Outcome, str] = {
    "passed": "Passed",
    "failed": "Failed",
    "timed_out": "Timed out",
    "not_run": "Could not be run",
    "not_saved": "Not saved",
    "too_big": "Too big for a checkpoint",
}
_MOST_NUMBERS = 20
_MOST_PROMPTS = 3
_LONGEST_QUOTE = 400


def command_named(command: str) -> str:
    """Return a masked command on one short line, between backticks."""
    return f"`{plain(clip(one_line(command), 200))}`"


def bisect_blocks(
    command: str,
    candidates: Sequence[Candidate],
    finding: Finding,
    causes: Sequence[Cause],
    mask: Callable[[str], str],
) -> list[Block]:
    """Return the verdict, what the answer to blame came from, and all that was observed."""
    verdict = f"{command_named(command)} {_verdict(candidates, finding)}"
    remarks = mask("\n".join(_remarks(candidates, finding)))
    return [*parse_plain(verdict), *_cause_blocks(causes, mask), *parse_plain(remarks)]


def _verdict(candidates: Sequence[Candidate], finding: Finding) -> str:
    """Return the rest of a sentence that begins with the command."""
    where = answer_label(finding.at.answers[-1])
    match finding.kind:
        case "breaks" if len(finding.suspects) == 1:
            return f"first fails at answer {finding.suspects[0]}."
        case "breaks":
            first, *_, last = finding.suspects
            return f"first fails somewhere from answer {first} to answer {last}."
        case "flaky":
            first_run, second_run = (attempt.outcome for attempt in finding.at.attempts)
            return f"is flaky: at {where} it {first_run}, and then {second_run} on the same files."
        case "passes" if finding.at is candidates[-1]:
            return f"does not fail now: it passes at {where}."
        case "passes":
            return f"passes at {where}, and no later answer could be tested."
        case "fails" if all(each.outcome == "failed" for each in candidates):
            return "fails at the start and at every answer."
        case "fails":
            return "passed nowhere that I tried it, so I cannot name an answer that broke it."
        case "timed_out":
            return f"timed out at {where}. To search for a hang, put `timeout SECONDS` before it."
        case "untested":
            return "could not be tested."


def _remarks(candidates: Sequence[Candidate], finding: Finding) -> Iterator[str]:
    if finding.hosts:
        yield f"It was refused {paths_named(finding.hosts)}, which may be why it did not pass."
    if finding.last_pass and not (finding.last_pass.is_confirmed and finding.at.is_confirmed):
        yield "A second run did not get to its end, so the command may be flaky."
    if finding.is_cut_short:
        yield f"I stopped at my limit of {MOST_CANDIDATES} checkpoints."
    is_told_in_full = finding.kind in ("passes", "timed_out") and finding.at is candidates[-1]
    if finding.kind != "flaky" and not is_told_in_full:
        yield dotted(*_answers_by_outcome(candidates))
    troubles = (attempt.trouble for each in candidates for attempt in each.attempts)
    yield from dict.fromkeys(filter(None, troubles))


def _answers_by_outcome(candidates: Sequence[Candidate]) -> Iterator[str]:
    for outcome, label in _OUTCOMES.items():
        if numbers := [n for each in candidates if each.outcome == outcome for n in each.answers]:
            yield f"{label}: {_numbers(numbers)}"


def _numbers(numbers: Iterable[int]) -> str:
    return first_few([str(number or "the start") for number in numbers], _MOST_NUMBERS)


def _cause_blocks(causes: Sequence[Cause], mask: Callable[[str], str]) -> Iterator[Block]:
    """Quote the causes. Their texts and names are people's own, and so never become markup."""
    for cause in causes[:_MOST_PROMPTS]:
        who = one_line(mask_and_strip(cause.speaker or "forkbot", mask))
        text = clip(mask_and_strip(cause.text, mask), _LONGEST_QUOTE)
        match cause.kind:
            case "prompt":
                yield Paragraph((Span(f"{who} asked:"),))
                yield Paragraph((Span(one_line(text)),), quote=True, tight=True)
            case "shell":
                yield Paragraph((Span(f"{who} ran this with "), Span("!sh", code=True), Span(":")))
                yield Code(text)
            case "adoption":
                yield Paragraph((Span(f"That answer adopted the fork “{one_line(text)}”."),))
    if later := causes[_MOST_PROMPTS:]:
        yield Paragraph((Span(f"That run also got {count(len(later), 'later prompt')}."),))
