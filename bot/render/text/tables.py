"""A markdown table as lines of text."""

import re
from collections.abc import Callable
from unicodedata import combining, east_asian_width

_MAX_PADDED_WIDTH = 60
_CELL_BORDER = re.compile(r"(?<!\\)\|")


def align(table: str, cell_text: Callable[[str], str]) -> str:
    """Neither platform has tables, but both have a font in which columns line up."""
    head, rules, *body = (_cells(line) for line in table.strip().split("\n"))
    rows = [[cell_text(cell) for cell in row] for row in (head, *body)]
    widths = [1] * max(map(len, rows))
    for row in rows:
        for column, cell in enumerate(row):
            widths[column] = max(widths[column], min(_width(cell), _MAX_PADDED_WIDTH))
    rows.insert(1, ["-" * width for width in widths])
    rules += [""] * (len(widths) - len(rules))
    return "\n".join(" | ".join(map(_pad, row, widths, rules)).rstrip() for row in rows)


def _cells(row: str) -> list[str]:
    cells = _CELL_BORDER.split(row.strip().removeprefix("|"))
    if len(cells) > 1 and not cells[-1]:
        cells.pop()
    return [cell.strip().replace("\\|", "|") for cell in cells]


def _pad(cell: str, width: int, rule: str) -> str:
    spare = max(width - _width(cell), 0)
    left = 0 if not rule.endswith(":") else spare // 2 if rule.startswith(":") else spare
    return " " * left + cell + " " * (spare - left)


def _width(text: str) -> int:
    return sum(2 if east_asian_width(c) in "WF" else 1 for c in text if not combining(c))
