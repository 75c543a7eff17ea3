"""Detection of a text table's delimiter and decimal mark."""

import csv
import re
from dataclasses import dataclass

_NUMBER = r"[+-]?(?:(?:\d+{mark}\d+|\d+\.?|{mark}\d+)(?:[eE][+-]?\d+)?|nan|inf|infinity)"
_NUMBER_PATTERNS = {mark: re.compile(_NUMBER.format(mark=re.escape(mark)), re.IGNORECASE | re.ASCII) for mark in ".,"}
# Spreadsheets and old C libraries write missing values with a #, which does not start a comment.
_MISSING = r"|na|n/a|null|none|-?nan\(ind\)|-?1\.#[a-z]+0*|#(?:n/a|[a-z/0]+[!?])"
_COMMENT_PATTERN = re.compile(r"^\s*//.*|(?<!1\.)#(?!n/a|[a-z/0]+[!?]).*", re.IGNORECASE | re.DOTALL)


def is_missing(cell: str) -> bool:
    return re.fullmatch(_MISSING, cell, re.IGNORECASE) is not None


@dataclass(frozen=True)
class Dialect:
    delimiter: str | None  # None: any run of whitespace
    decimal_mark: str

    def split_cells(self, line: str) -> list[str]:
        """Split `line` into cells, excluding any comment."""
        line = _COMMENT_PATTERN.sub("", line)
        if self.delimiter is None:
            return [cell.strip('"') for cell in line.split()]
        if '"' not in line:
            return [cell.strip() for cell in line.split(self.delimiter)]
        return [cell.strip() for cell in next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))]

    def is_number(self, cell: str) -> bool:
        return _NUMBER_PATTERNS[self.decimal_mark].fullmatch(cell) is not None

    def count_numbers(self, line: str) -> int:
        """Return the number of numeric cells in `line`."""
        return sum(map(self.is_number, self.split_cells(line)))


# Ties are resolved in this order.
_DIALECTS = [Dialect(delimiter, decimal_mark) for decimal_mark in ".," for delimiter in (";", "\t", "|", ",", None)]


def find_dialect(lines: list[str]) -> Dialect | None:
    """Return the dialect that parses the most numbers in rows of three or more, or None if there are no such rows."""
    sample = lines[:: max(1, len(lines) // 100)] + lines[-5:]
    scores = [sum(count for count in map(dialect.count_numbers, sample) if count >= 3) for dialect in _DIALECTS]
    return _DIALECTS[scores.index(max(scores))] if any(scores) else None
