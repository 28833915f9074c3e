"""The patterns of the control sequences in a command's output."""

import re

_FOLLOWED = r"(?:[0-9;]*[A-HJKPX`dfsu]|\?1049[hl])"
"""The control sequences that move the cursor, erase, or switch screens."""
# Titles, links and pictures; colours and modes; character sets; and controls that show nothing.
# A string that is never closed ends with its line, so that a stray escape cannot hide the rest.
INVISIBLE = re.compile(
    r"\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)?"
    rf"|\x1b\[(?!{_FOLLOWED})[0-?]*[ -/]*[@-~]"
    r"|\x1b(?![\[78DEMc])[ -/]*[0-~]"
    r"|[\x01-\x07\x0e-\x1a\x1c-\x1f\x7f]"
)
MOVEMENT = re.compile(rf"(\x1b\[{_FOLLOWED}|\x1b[78DEMc]?|[\r\b\v\f])")
UNFINISHED = re.compile(r"\x1b(?:[\]PX^_][^\x07\x1b\n]*\x1b?|\[[0-?]*[ -/]*|[ -/]*)\Z")
