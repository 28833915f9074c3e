"""Writes a review for its thread and for the forge. The thread shows all that a click would post.

Each mark is forkbot's own sentence, and the agent's words are always a quotation under it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from bot.coding.review import CheckedFinding, Reproduction, Review
from bot.phrases import paths_named, plain
from bot.render.forge_text import ForgeDialect, inert_markdown
from bot.render.page import Button
from bot.render.phrases import count, mask_and_strip
from bot.render.proof import proof_report
from bot.render.text.blocks import Block, Code, Paragraph, Span
from bot.render.text.markdown import parse_plain

Mask = Callable[[str], str]

_NOT = "Not reproduced."
_MARKS = {
    "reproduced": ("Reproduced.", "The command fails at this commit, and passes on the base."),
    "fails_on_both": (
        "Reproduced, cause unconfirmed.",
        "The command fails at this commit. On the base, which may lack the code that it uses, it "
        "fails in another way. So judge by its output.",
    ),
    "fails_alike": (_NOT, "The command fails in the same way on the base."),
    "passed": (_NOT, "The command passes at this commit."),
    "timed_out": (_NOT, "The command ran out of time."),
    "needs_host": (_NOT, "The command may have failed for want of a host."),
    "edits_source": (_NOT, "The command fails only after it has changed the source."),
    "not_run": (_NOT, "forkbot could not run the command to its end on both commits."),
    "no_command": (_NOT, "The agent gave no command that shows it."),
}
_NO_CHECK = "This repository has no `check`, so forkbot ran no tests."
_UNFINISHED_PROOF = "The check was not finished, so a verdict or a caution may be missing."
_INCOMPLETE = "⚠️ The agent did not finish, so it may have missed more."
_MOVED = "⚠️ The pull request has moved on from that commit, so lines may differ."
_OUTPUT_IN_CHAT = "Its output is in the team's chat."
_CREDIT = (
    "A model wrote the findings. forkbot itself ran the commands and the check, in fresh clones. "
    "This review approves nothing."
)


def post_button(review: str) -> Button:
    return Button("Post review", f"review:{review}")


def describe_subject(commit: str, since: str | None) -> str:
    """Return what a review covers, as the object of a sentence."""
    subject = f"commit `{commit[:12]}`"
    return f"what is new in {subject} since `{since[:12]}`" if since else subject


def review_blocks(review: Review, mask: Mask, *, has_moved: bool) -> list[Block]:
    """Show a review in its thread. Here the agent's words are literal, so that none is hidden."""
    lines = _summary(review)
    if has_moved:
        lines += [_MOVED, f"`!review {review.number}` reviews what is new."]
    blocks = parse_plain(mask("\n".join([f"Pull request #{review.number}", *lines])))
    for each in review.findings:
        blocks += _finding_blocks(each, mask)
    return blocks


def summary_markdown(review: Review, mask: Mask) -> str:
    """Return a review's body. The forge may have more readers, so it gets no error and no host."""
    if review.proof and review.proof.trouble:
        proof = review.proof.model_copy(update={"trouble": _UNFINISHED_PROOF})
        review = review.model_copy(update={"proof": proof})
    lines = [*_summary(review), _CREDIT]
    if review.proof and review.proof.hosts:
        lines = [line.replace(paths_named(review.proof.hosts), "a host") for line in lines]
    return "\n\n".join(
        ForgeDialect().prose(block) for line in lines for block in _prose(mask(line))
    )


def finding_markdown(checked: CheckedFinding, mask: Mask, *, with_output: bool) -> str:
    """Return the comment on a finding's line."""
    mark, reason = _MARKS[checked.reproduction.outcome]
    text = inert_markdown(mask_and_strip(checked.finding.text, mask))
    quotation = "\n".join(f"> {line}".rstrip() for line in text.split("\n"))
    evidence = [*map(ForgeDialect().code, _evidence(checked, mask))]
    if not with_output:
        evidence[1:] = [_OUTPUT_IN_CHAT for _ in evidence[1:]]
    return "\n\n".join([f"**{mark}** {reason}", quotation, *evidence])


def _summary(review: Review) -> list[str]:
    found = len(review.findings)
    reproduced = sum(each.reproduction.is_reproduced for each in review.findings)
    result = f"{count(found, 'finding')}, {reproduced or 'none'} reproduced"
    if not found:
        result = "no new findings" if review.since else "no findings"
    lines = [f"forkbot reviewed {describe_subject(review.commit, review.since)}: {result}."]
    lines += proof_report(review.proof) if review.proof else [_NO_CHECK]
    return lines + [_INCOMPLETE] * (not review.is_complete)


def _prose(line: str) -> Iterator[Paragraph]:
    return (block for block in parse_plain(line) if isinstance(block, Paragraph))


def _finding_blocks(checked: CheckedFinding, mask: Mask) -> list[Block]:
    finding = checked.finding
    place = Span(mask(f"{plain(finding.path)}:{finding.line}"), code=True)
    text = _prose(mask_and_strip(finding.text, mask))
    return [
        Paragraph((place, Span(" "), *_mark_spans(checked.reproduction, mask))),
        *(replace(block, quote=True) for block in text),
        *_evidence(checked, mask),
    ]


def _mark_spans(reproduction: Reproduction, mask: Mask) -> Iterator[Span]:
    mark, reason = _MARKS[reproduction.outcome]
    yield from (Span(mark, bold=True), Span(" "))
    for block in _prose(mask(f"{reason} {reproduction.trouble or ''}".strip())):
        yield from block.spans


def _evidence(checked: CheckedFinding, mask: Mask) -> list[Code]:
    """Return the command, and the end of its output."""
    parts = (checked.finding.command, "sh"), (checked.reproduction.output, "")
    return [Code(mask_and_strip(text, mask), language) for text, language in parts if text.strip()]
