"""Keeps forkbot's proof apart from the rest of a pull request's body, on any forge.

The proof is one line of HTML behind a comment that names its commit. One line needs no end marker
that a person could delete, and survives an editor that changes line ends. `bot.render.pull_request`
breaks up the comment's opening wherever a model has written it.
"""

import re

from bot.forge.items import ProofPart

_PART = re.compile(
    r"(?:\r?\n){0,2}^<!-- forkbot-proof ([0-9a-f]{40}) -->([^\r\n]*?</table>|[^\r\n]*)", re.M
)


def split_body(body: str) -> tuple[str, ProofPart | None]:
    """Return a body without its proof, and that proof. Of several copies, the last one counts."""
    found = _PART.findall(body)
    return _PART.sub("", body), ProofPart(*found[-1]) if found else None


def join_body(text: str, proof: ProofPart | None) -> str:
    """Return the body that has the proof under the text."""
    return f"{text}\n\n<!-- forkbot-proof {proof.commit} -->{proof.table}" if proof else text
