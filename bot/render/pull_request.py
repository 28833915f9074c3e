"""Writes a pull request's title, its body and its proof.

Like a post, the text pings nobody, loads nothing and hides nothing. The proof is a table under the
credit. A description can hold neither a table nor a rule, and the credit always follows it.
"""

import html
import re
from collections.abc import Collection, Sequence

from bot.coding.proof import Proof
from bot.render.forge_text import ForgeDialect, inert_description, inert_plain
from bot.render.phrases import clip, one_line, strip_controls
from bot.render.proof import proof_report
from bot.render.text.blocks import URL_SCHEME, ZERO_WIDTH_SPACE

_MAX_TITLE_LENGTH = 200
_RULE = "---\n\n"  # between the description and the credit
_SIGNATURE = ", and written by forkbot."
_DISCLAIMER = "The text above is no proof: a model wrote it, and forkbot has not verified it."
_PROOF_MARKER = re.compile("(?<=<!-- )(?=forkbot-proof)")  # of `bot.forge.proof_part`
_UNFINISHED = "The proof was not finished, so a verdict or a caution may be missing."


def pull_title(text: str, may_close: Collection[str] = ()) -> str:
    """Return the text as a title: one short line that mentions nobody.

    Like a description, it closes only the issues in `may_close`, as `issues_named` gives them.
    """
    return inert_plain(clip(one_line(strip_controls(text)), _MAX_TITLE_LENGTH), may_close)


def pull_body(
    description: str,
    askers: Sequence[str],
    platform: str,
    link: str,
    may_close: Collection[str] = (),
) -> str:
    """Return the description as safe Markdown, above a line that credits the people who asked.

    `link` is the address of the thread on `platform`.
    """
    shown = _PROOF_MARKER.sub(ZERO_WIDTH_SPACE, inert_description(description, may_close))
    return "\n\n".join(filter(None, [shown, f"{_RULE}{_credit(askers, platform, link)}"]))


def with_credit(body: str, askers: Sequence[str], platform: str, link: str) -> str:
    """Return a body that `pull_body` wrote, with its last line brought up to date."""
    return f"{body.rpartition(_RULE)[0]}{_RULE}{_credit(askers, platform, link)}"


def description_in(body: str) -> str:
    """Return a body without the credit that `pull_body` puts under the description."""
    description, _, credit = body.rpartition(_RULE)
    return description.strip() if credit.endswith(_SIGNATURE) else body


def _credit(askers: Sequence[str], platform: str, link: str) -> str:
    dialect = ForgeDialect()
    names = " and ".join(filter(None, [", ".join(askers[:-1]), *askers[-1:]]))
    credit = dialect.escape(one_line(f"Asked for by {names}"))
    where = f" in [this {platform} thread]({link})" if URL_SCHEME.match(link) else ""
    return f"{_DISCLAIMER} {credit}{where}{_SIGNATURE}"


def proof_table(proof: Proof, commit: str, start: str) -> str:
    """Return the proof of a commit as one line of HTML. `start` is the thread's first commit.

    A pull request may have more readers than its thread, so this holds no output and no error.
    """
    lines = proof_report(proof.model_copy(update={"trouble": proof.trouble and _UNFINISHED}))
    if proof.check == "already_failing":
        lines.append(f"It also failed at {start}, where this work began.")
    scope = "It ran in the thread's sandbox, with its ignored files and installed packages."
    return (
        f"<table><tr><th>forkbot ran the check on commit {commit}</th></tr>"
        f"<tr><td>{'<br>'.join(map(_line_as_html, lines))}<br><sub>{scope}</sub></td></tr></table>"
    )


def _line_as_html(line: str) -> str:
    """Write a line whose names are between backticks. A forge reads nothing into code."""
    pieces = enumerate(html.escape(one_line(line), quote=False).split("`"))
    return "".join(f"<code>{piece}</code>" if at % 2 else piece for at, piece in pieces)
