"""Checking a site's records against a schema, for the site's owner alone.

Nothing here is private, so none of it may be sent. A finding quotes a value only if several
records hold it, since findings are logged.
"""

from array import array
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedsense.arrays import Floats
from fedsense.training.mapping import SiteMapping
from fedsense.training.records.source import FEWEST_PATIENTS, Record, Skipped
from fedsense.training.schema import Column, Schema, canonical

_MUCH = 0.1  # of the records, or of a column's cells: to lose more is serious
_MUCH_OF_OTHERS = 0.4  # where the schema expects unlisted categories, which are a quarter at most
_FAR = 5.0  # times the edge of a typical span; the common clinical units differ by 10 or more
_SLACK = 0.5  # by which a median may pass a typical span: patients differ, but Fahrenheit shows
_LISTED = 20  # skipped records
_ENOUGH_NUMBERS = 20  # for their middle to say something of the unit


class DataProblem(NamedTuple):
    text: str
    serious: bool = False  # the records must not be used as they are


class Review:
    """Give it every record, and then ask for its `findings`."""

    def __init__(self, schema: Schema, mapping: SiteMapping) -> None:
        self._schema, self._mapping = schema, mapping
        self.used = 0
        self.skipped: list[Skipped] = []
        self._values = array("f")
        self._depths: Counter[int] = Counter()
        self._columns = *schema.columns, *schema.outcomes
        self._unknown: list[Counter[str]] = [Counter() for _ in self._columns]

    def add(self, record: Record | Skipped) -> None:
        if isinstance(record, Skipped):
            self.skipped.append(record)
            return
        self.used += 1
        if record.depth:
            self._depths[record.depth] += 1
        if self._schema.columns:
            self._values.frombytes(record.values.tobytes())
        self._values.extend(record.outcomes or [np.nan] * len(self._schema.outcomes))
        for column, cell in record.unknown:
            self._unknown[column][cell] += 1

    def losses(self) -> list[DataProblem]:
        """The records that were skipped."""
        lost, total = len(self.skipped), len(self.skipped) + self.used
        found = [DataProblem(f"skipped {record}") for record in self.skipped[:_LISTED]]
        if lost:
            reason, _ = Counter(record.reason for record in self.skipped).most_common(1)[0]
            text = f"{lost:,} of {total:,} records can't be used. The commonest cause: {reason}"
            found.append(DataProblem(text, serious=lost > _MUCH * total))
        return found

    def misfits(self) -> list[DataProblem]:
        """What may have been misread: columns that don't fit the schema, and images' depths."""
        schema = self._schema
        known = {canonical(name) for name in (schema.label, *(c.name for c in self._columns))}
        found = [
            DataProblem(f"the mapping's column '{name}' is not one of this model's")
            for name in self._mapping.columns
            if canonical(name) not in known
        ]
        if len(self._depths) > 1 and not self._mapping.mixed_bits:
            seen = ", ".join(f"{n:,} of {bits} bits" for bits, n in sorted(self._depths.items()))
            text = (
                f"the 16-bit images seem to differ in depth: {seen}. If some are only dark, set "
                "`bits` to the true depth. If the scanners differ, set `mixed_bits: true`"
            )
            found.append(DataProblem(text, serious=True))
        table = np.frombuffer(self._values, np.float32).reshape(self.used, len(self._columns))
        for column, values, unknown in zip(self._columns, table.T, self._unknown, strict=True):
            own, filled = self._mapping.column(column.name), values[~np.isnan(values)]
            if unknown:
                found.append(_unknown_values(column, filled, unknown))
            elif not (len(filled) or own.absent or column in schema.outcomes):
                found.append(DataProblem(f"{column.name} is empty in every record"))
            if len(filled) and not own.unusual:
                found += _far_numbers(column, filled)
        return found


def quoted(values: Counter[str]) -> str:
    """The commonest of `values`, and never one that only a few records hold."""
    named = [f"'{value}' ({n:,})" for value, n in values.most_common(5) if n >= FEWEST_PATIENTS]
    return f", such as {', '.join(named)}" if named else ""


def _unknown_values(column: Column, filled: Floats, unknown: Counter[str]) -> DataProblem:
    count = unknown.total()
    if column.categories:
        wanted, cells = f"none of {list(column.categories)}", len(filled)
        # An unknown word where a known one never occurs is that category, spelt another way.
        renamed = not set(range(len(column.categories))) <= set(filled.tolist())
        renamed &= not column.others and max(unknown.values()) >= FEWEST_PATIENTS
    else:
        wanted, cells, renamed = "not numbers", len(filled) + count, False
    much = count > (_MUCH_OF_OTHERS if column.others else _MUCH) * cells
    return DataProblem(
        f"{column.name}: {count:,} of {cells:,} cells are {wanted}{quoted(unknown)}. Say what they "
        f"mean with `columns: {{{column.name}: {{values: ...}}}}`",
        serious=renamed or (much and count >= FEWEST_PATIENTS),
    )


def _far_numbers(column: Column, values: Floats) -> Iterator[DataProblem]:
    for span, what in ((column.limits, "range"), (column.typical, "typical span")):
        if span is None:
            continue
        low, high = span
        reach = (high - low) * (1 if what == "range" else _FAR)
        tiny = (values > 0) & (values < low / _FAR)
        far = int(np.sum((values < low - reach) | (values > high + reach) | tiny))
        middle = float(np.median(values))
        slack = 0 if what == "range" else _SLACK
        inside = low - slack * abs(low) / (1 + slack) <= middle <= high + slack * abs(high)
        shifted = len(values) >= _ENOUGH_NUMBERS and not inside
        expected = f"the model's {what}, {low:g} to {high:g}"
        advice = (
            f"If its unit is not {column.unit or 'the same'}, convert it with `columns: "
            f"{{{column.name}: {{scale: ...}}}}`. If they are right, set `unusual: true` there"
        )
        if shifted:
            text = f"{column.name}: the median is {middle:.2g}, outside {expected}. {advice}"
            yield DataProblem(text, serious=True)
            return
        # A long tail is nothing unusual beyond a typical span, and is beyond a stated range.
        if far > (0 if what == "range" else _MUCH * len(values)):
            text = f"{column.name}: {far:,} of {len(values):,} numbers are far outside {expected}"
            yield DataProblem(
                f"{text}. {advice}", far > _MUCH * len(values) and far >= FEWEST_PATIENTS
            )
            return
