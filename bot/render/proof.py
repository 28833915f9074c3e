"""Words a proof for posts, pull requests and the terminal, and shows a check in progress."""

from collections.abc import Iterator

from bot.coding.proof import CheckProgress, Proof
from bot.phrases import paths_named, plain
from bot.render.page import Button
from bot.render.phrases import clip, dotted, duration, one_line, output_tail, running_time
from bot.render.text.blocks import Block, Paragraph, Span

_CHECK = {
    "passed": "check passed",
    "failed": "check failed",
    "already_failing": "check failed, and was failing before",
    "flaky": "check is flaky",
    "timed_out": "check timed out",
    "needs_host": "check needs a host",
    "not_checked": "not checked",
}
_WITHOUT_CHANGE = {
    "failed": "tests fail without the change",
    "passed": "tests also pass without the change",
    None: None,
}


def verdict(proof: Proof) -> str:
    """Return the verdict in a few words. A post has it in its footer, where no model can write."""
    return dotted(_WITHOUT_CHANGE[proof.without_change], _CHECK[proof.check])


def remarks(proof: Proof) -> list[str]:
    """Return the sentences without which the verdict could mislead."""
    lines = [proof.trouble] if proof.trouble else []
    if proof.check == "flaky":
        lines.append("The check failed and then passed on the same files.")
    elif proof.check == "timed_out":
        lines.append(f"The check was stopped after {duration(proof.seconds)}.")
    elif proof.check == "needs_host":
        lines.append(f"The check failed, and was refused {paths_named(proof.hosts)}.")
    elif proof.without_change == "passed":
        lines.append("⚠️ The tests do not prove the change, since they pass without it too.")
    elif proof.fails_without_tests:
        lines.append("⚠️ The check was failing already, so the new tests may prove nothing.")
    if proof.needs_ignored_files:
        lines.append(
            "⚠️ The check does not pass on the commit with only what `setup` installs. "
            "It may need a package or a file that git ignores."
        )
    cautions = (
        ("edits the check's script or configuration", proof.check_files),
        ("removes or renames tests", proof.removed_tests),
        ("skips tests in", proof.skipping),
    )
    return lines + [
        f"⚠️ The change {what}: {paths_named(names)}." for what, names in cautions if names
    ]


def proof_report(proof: Proof) -> list[str]:
    """Return the lines of a verdict that stands alone, with its command and all its reasons."""
    heading = f"`{plain(one_line(proof.command))}`: {verdict(proof)}."
    return [heading, *remarks(proof), *filter(None, [proof.unproven])]


def proof_buttons(proof: Proof) -> tuple[Button, ...]:
    return (failing_lines_button(proof.failure),) if proof.failure else ()


def failing_lines_button(run: str, label: str = "Failing lines") -> Button:
    """Return the button that shows the output of the failed run with this entry."""
    return Button(label, f"lines:{run}")


def check_progress_blocks(progress: CheckProgress, now: float) -> Iterator[Block]:
    """Show a check as a step in progress, with the end of its output."""
    state = (
        "waiting for a turn" if progress.started is None else running_time(progress.started, now)
    )
    command = Span(clip(one_line(progress.command), 80), code=True)
    yield Paragraph((Span(f"⏳ {progress.label}: "), command, Span(f" · {state}" if state else "")))
    yield output_tail(progress.output)
