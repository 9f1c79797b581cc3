"""A table's cells as numbers. `fedsense.readings.cells` reads each distinct text once."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedsense.arrays import Flags, Floats, Integers
from fedsense.readings.cells import CellReader, Content
from fedsense.tables.options import ReadingOptions, each
from fedsense.tables.table import Table

_POINTS = "N NNE NE ENE E ESE SE SSE S SSW SW WSW W WNW NW NNW"
_COMPASS = {point: 22.5 * n for n, point in enumerate(_POINTS.split())}
_DRY = dict.fromkeys(("NR", "T", "TR", "TRACE"), 0.0)  # no rain, or too little to measure
WORDS = {"angle": _COMPASS, "amount": _DRY}
"""Words that are readings, for each kind of quantity that has any."""

# Making gaps of readings below a limit would bias the rest upward, so that is never advised.
_ADVICE = {
    r"[<>≤≥].*": "Put a number in its place, such as the limit, or half of a detection limit",
    r"\d\d?[-. ][A-Z][a-z]{2}|[A-Z][a-z]{2}[- ]\d\d?": "A spreadsheet may have made a date of it",
    r"[A-Za-z]+[-_]?\d+": "If it means no reading, name it with --missing",
    r"-?[\d.,]+[A-Z]": "If the letter is a flag that means invalid, name it with --missing",
    r".*": "Correct it, or leave the cell empty",
}


class Numbers(NamedTuple):
    """(rows, columns): the values, NaN in gaps, and each cell's `Content`."""

    values: Floats
    contents: Integers

    @property
    def numeric(self) -> Flags:
        """(columns,): those that hold numbers, or nothing."""
        garbled, words = (self.contents == content for content in (Content.GARBLED, Content.WORD))
        count = (np.isfinite(self.values) | (self.contents == Content.DOUBTFUL)).sum(axis=0)
        return np.asarray((count >= garbled.sum(axis=0).clip(1)) | ~(words | garbled).any(0))


def read_numbers(
    table: Table, columns: Sequence[int], options: ReadingOptions, kind: str | None = None
) -> Numbers:
    """The usual codes stay numbers here, since only all of a quantity's readings show them up."""
    codes, texts = pd.factorize(table.cells.T[list(columns)].ravel())
    missing = tuple(text for text in each(options.missing) if "=" not in text)
    reader = CellReader(options.decimal, missing, (-math.inf, math.inf))
    settled = reader.settled_by(texts, typed=table.typed)
    if settled.decimal is None and not table.typed and any("." in t or "," in t for t in texts):
        settled = _by_other_columns(table, reader, settled)
    words = WORDS.get(kind or "", {})
    cells = [(words[t.upper()], 0) if t.upper() in words else settled.read(t) for t in texts]
    values, contents = np.array(cells, float).reshape(-1, 2).T
    codes = codes.reshape(len(columns), len(table.cells))
    return Numbers(values[codes].T, contents.astype(np.int8)[codes].T)


def strict(
    table: Table, columns: Sequence[int], options: ReadingOptions, kind: str | None = None
) -> Numbers:
    """As `read_numbers`, but a cell that may be a misread reading is an error."""
    numbers = read_numbers(table, columns, options, kind)
    for row, column in np.argwhere(numbers.contents == Content.DOUBTFUL)[:1]:
        problem = "may have a decimal mark or a thousands mark. Give --decimal . or ,"
        raise table.fault(row, columns[column], problem)
    garbled = numbers.contents == Content.GARBLED
    for row, column in np.argwhere(garbled)[:1]:
        if (count := garbled[:, column].sum()) > np.isfinite(numbers.values[:, column]).sum():
            advice = f"nor are {count - 1:,} more. Keep units and other text out of the readings"
            raise table.fault(row, columns[column], f"is not a number, {advice}")
        cell = table.cells[row, columns[column]]
        advice = next(text for look, text in _ADVICE.items() if re.fullmatch(look, cell))
        raise table.fault(row, columns[column], f"is not a number. {advice}")
    return numbers


def _by_other_columns(table: Table, reader: CellReader, settled: CellReader) -> CellReader:
    """A column of cells like 3.529 is in doubt if the rest of the table has decimal commas."""
    others = [cell for n in range(min(len(table.header), 50)) for cell in table.sample(n)]
    if reader.settled_by(others).decimal != ",":
        return settled
    return replace(settled, doubts_points=True)
