"""A grid of text under a header, whatever kind of file it came from."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fedsense.arrays import Flags, Integers
from fedsense.errors import InputError
from fedsense.readings.cells import tidy
from fedsense.storage.spreadsheet import from_cell
from fedsense.tables import names

Cells = NDArray[np.object_]

_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    r"|(sept?|nov|dec)(ember)?|oct(ober)?)\.?"
)
DATE = re.compile(
    r"\d{4}([-/.]\d\d?[-/.]\d|[-/][01]\d$|-W\d\d$|年\d|\d{4}T\d\d|\d{6}:\d\d)|\d\d?[-/.]\d\d?[-/.]\d\d"
    rf"|(\w{{3,9}},? )?(\d\d?[-/ ]{_MONTH}[-/ ]\d\d|{_MONTH}[- ](\d\d?,? )?\d{{4}})",
    re.IGNORECASE,
)
# `Mar-01` and `3/2001` are months in a column of times, but may be names in a header.
DATE_OR_MONTH = re.compile(rf"{DATE.pattern}|{_MONTH}-\d\d$|[01]?\d/(19|20)\d\d$", re.IGNORECASE)
_HEADER_WITHIN = 100  # rows


@dataclass(frozen=True)
class Table:
    """A file or a sheet, as text under a header.

    `cells` is (rows, columns). `lines` numbers the rows as an editor does.
    """

    source: str
    header: list[str]
    cells: Cells
    lines: Integers
    preamble: list[list[str]] = field(default_factory=list)
    typed: bool = False  # whether its numbers were stored as numbers

    @cached_property
    def meanings(self) -> list[str]:
        """Brackets hold a unit, unless they tell columns apart: `Sensor (1)`, `Sensor (2)`."""
        short = [names.meaning(name) for name in self.header]
        uses = Counter(short)
        return [
            m if uses[m] == 1 else names.plain(n) for m, n in zip(short, self.header, strict=True)
        ]

    def column(self, meanings: Sequence[str]) -> int | None:
        """The column with the first of these meanings that any has."""
        return next((self.meanings.index(m) for m in meanings if m in self.meanings), None)

    def named(self, name: str) -> list[int]:
        """The columns of this name, spelled as nearly like it as any is."""
        for spell in (tidy, names.plain, names.meaning):
            if found := [n for n, own in enumerate(self.header) if spell(own) == spell(name)]:
                return found
        return []

    def only(self, name: str, option: str, found: list[int] | None = None) -> int:
        """The one column that an option names, or the one that was `found` for it."""
        found = self.named(name) if found is None else found
        if len(found) != 1:
            among = names.listed([self.header[n] for n in found] or self.header)
            problem = "fits several columns" if found else "is none of the columns"
            raise InputError(f"{self.source}: {option} {name!r} {problem}: {among}")
        return found[0]

    def distinct(self, column: int) -> list[str]:
        return [cell for cell in pd.unique(self.cells[:, column]) if cell]

    def rows(self, keep: Flags) -> "Table":
        return self if keep.all() else replace(self, cells=self.cells[keep], lines=self.lines[keep])

    def sample(self, column: int) -> list[str]:
        """Up to 20 of a column's filled cells, from all over it."""
        cells = self.cells[:, column]
        spread = cells[:: 1 + len(cells) // 200]
        if len(filled := spread[spread != ""]) < 20:
            filled = cells[cells != ""]
        return list(filled[:: max(1, len(filled) // 20)][:20])

    def above(self, meanings: Sequence[str], column: int) -> str:
        """What a line above the header, such as `Latitude,,56.4`, says of `column`."""
        for label, *values in self.preamble:
            if names.meaning(label) in meanings:
                return next((value for value in reversed(values[: max(1, column)]) if value), "")
        return ""

    def fault(self, row: int, column: int, problem: str) -> InputError:
        cell = self.cells[row, column]
        return InputError(
            f"{self.source}, line {self.lines[row]}, column {self.header[column]!r}: "
            f"{repr(cell[:60]) if cell else 'the cell'} {problem}"
        )


def from_grid(source: str, grid: Cells, *, typed: bool = False) -> Table:
    """Find the table in a file's cells, among titles and empty rows."""
    cells = _as_text(grid, typed=typed)
    used = (cells != "").any(axis=1) & ~np.isin(cells[:, 0], ["```", "```csv"])
    cells, lines = cells if used.all() else cells[used], np.flatnonzero(used) + 1
    if not len(cells):
        raise InputError(f"{source} is empty")
    top = _header_row(source, cells)
    width = np.flatnonzero(cells[top] != "")[-1] + 1
    body, lines = cells[top + 1 :], lines[top + 1 :]
    for row, column in np.argwhere(body[:, width:] != ""):
        # Words in the margin are a note, unless a stray separator could have pushed them there.
        if not (body[row, width + column][0].isalpha() and (typed or not body[row, width])):
            advice = "Is a separator inside a value with no quotes?"
            if typed or np.mean(body[:, width] != "") > 0.95:
                advice = (
                    "Name each column" if typed else "Name each column, and quote decimal commas"
                )
            raise InputError(
                f"{source}, line {lines[row]}: there are more cells than column names. {advice}"
            )
    repeats = body[:, 0] == cells[top, 0]  # files that were joined end to end repeat the header
    repeats[repeats] = (body[repeats] == cells[top]).all(axis=1)
    header = [from_cell(name) for name in cells[top, :width]]
    return Table(source, header, body[:, :width], lines, cells[:top].tolist(), typed).rows(~repeats)


def from_frame(source: str, frame: pd.DataFrame) -> Table:
    """A pandas table, whose index is a column too unless it only counts the rows."""
    if frame.index.names != [None] or not pd.api.types.is_integer_dtype(frame.index):
        unnamed = frame.index.names == [None]
        frame = frame.reset_index(names="" if unnamed else None, allow_duplicates=True)
    header = [tidy(str(name)) for name in frame.columns]
    cells = np.empty(frame.shape, object)
    for n, (_, column) in enumerate(frame.items()):
        cells[:, n] = _column_as_text(column)
    return Table(source, header, cells, np.arange(len(frame)) + 1, typed=True)


def _header_row(source: str, cells: Cells) -> int:
    dated = [n for n, row in enumerate(cells[: 2 * _HEADER_WITHIN]) if _holds_a_date(row)]
    width = int((cells[dated[-1] :] != "").any(axis=0).sum()) if len(dated) > 1 else cells.shape[1]
    scores = [_header_score(row, width) for row in cells[:_HEADER_WITHIN]]
    top = scores.index(max(scores))
    is_footer = len(dated) > 2 and top > dated[-1] and len(cells) - top <= 3
    if not scores[top][0] or is_footer:
        raise InputError(f"{source} has no row of column names. Add one above the readings")
    return top


def _holds_a_date(row: Cells) -> bool:
    return bool(DATE_OR_MONTH.match(row[0])) or any(map(DATE.match, row[row != ""][:50]))


def _header_score(row: Cells, width: int) -> tuple[int, int, int]:
    """A header holds no date, is as full as the rows are wide, and has known and distinct names."""
    if _holds_a_date(row):
        return 0, 0, 0
    filled = [cell for cell in row if cell]
    known = sum(names.meaning(cell) in names.KNOWN for cell in filled[:50] + filled[50:][-5:])
    score = min(len(filled), width) + 2 * known
    return score, min(len(set(filled)), width) if known else 0, -abs(len(filled) - width)


def _as_text(grid: Cells, *, typed: bool) -> Cells:
    if typed:  # True equals 1.0, and would be given the same text
        grid = np.frompyfunc(lambda cell: str(cell) if type(cell) is bool else cell, 1, 1)(grid)
    codes, distinct = pd.factorize(grid.ravel("F"))  # pandas keeps each column together
    texts = np.array([*map(_text, distinct), ""], object)  # an absent cell has the code -1
    cells: Cells = texts[codes].reshape(grid.shape, order="F")
    return cells


def _column_as_text(column: pd.Series) -> Cells:
    if column.dtype == object:
        return _as_text(column.to_numpy(), typed=True)
    codes, distinct = pd.factorize(column)
    if column.dtype == np.float32:  # 0.1 would otherwise gain the digits of 0.10000000149
        distinct = np.asarray(distinct).astype(str).astype(float)
    if isinstance(distinct, pd.DatetimeIndex) and distinct.tz is None:
        distinct = distinct.astype(str)  # many times faster than each by itself
    texts: Cells = np.array([*map(_text, distinct.tolist()), ""], object)[codes]
    return texts


def _text(cell: Any) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else tidy(str(cell))
