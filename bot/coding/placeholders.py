"""Keeps the `[secret]` that a model was shown in place of a value from going back into a file."""

from collections.abc import Callable, Iterable

from bot.coding.output import Mask
from bot.problem import Problem
from bot.secrets import PLACEHOLDER

EXPLANATION = (
    f"In what you are shown, {PLACEHOLDER} stands for a hidden value, and the file holds the real "
    "one. Use edit on the text beside it, or bash with cp, sed or the value's variable."
)
_TAKEN_AS_TEXT = (
    f"[The word {PLACEHOLDER} was taken as plain text. If you copied it from masked text, "
    "it is not the real value: put that right with bash and the value's variable.]"
)


class PlaceholderGuard:
    """Masks what the tools report, and remembers the lines that masking has changed."""

    def __init__(
        self,
        mask: Mask,
        tell_model: Callable[[str], None],
        masked_lines: Iterable[str] = (),
        remember: Callable[[set[str]], object] = lambda lines: None,
    ) -> None:
        """`masked_lines` are those of earlier runs, and `remember` gets the new ones."""
        self.mask_for_people = mask
        """Masks what only people see, which need not be remembered."""
        self._tell_model = tell_model
        self._masked_lines = set(masked_lines)
        self._remember = remember

    def mask(self, text: str) -> str:
        masked = self.mask_for_people(text)
        if masked != text:
            lines = _lines_with_placeholder(masked) - _lines_with_placeholder(text)
            if new := lines - self._masked_lines:
                self._masked_lines |= new
                self._remember(new)
        return masked

    def check(self, new: str, old: str = "") -> None:
        """Raise a `Problem` if `new` has a placeholder that masking made, and `old` does not."""
        if PLACEHOLDER not in new:
            return
        holds_secret = self.mask(old) != old
        has_more = new.count(PLACEHOLDER) > old.count(PLACEHOLDER)
        copied = (line for line in self._masked_lines if line in new and line not in old)
        if (holds_secret and has_more) or any(copied):
            raise Problem(f"That would put {PLACEHOLDER} in place of a value. {EXPLANATION}")
        if has_more:
            self._tell_model(_TAKEN_AS_TEXT)


def _lines_with_placeholder(text: str) -> set[str]:
    """A placeholder that stands alone is left out, since any mention of the word would match it."""
    return {line.strip() for line in text.split("\n") if PLACEHOLDER in line} - {PLACEHOLDER}
