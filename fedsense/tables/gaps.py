"""Numbers that are no readings: loggers' codes, and those that a column of flags calls invalid."""

from collections import Counter

import numpy as np
import pandas as pd

from fedsense.arrays import Flags, Floats
from fedsense.readings.cells import CODES, flag_subject, says_invalid
from fedsense.tables import names
from fedsense.tables.options import ReadingOptions, each
from fedsense.tables.table import Table


def codes_in(values: Floats) -> list[float]:
    """The usual codes among a quantity's `values` that stand apart from its real readings.

    So -99 is a code among temperatures and not among radio signal strengths, and 999 is one among
    wind directions and not among pressures.
    """
    is_code = np.isin(values, list(CODES))
    readings, found = values[~is_code & np.isfinite(values)], []
    if not readings.size:
        return [float(code) for code in np.unique(values[is_code])]
    for code, count in zip(*np.unique(values[is_code], return_counts=True), strict=True):
        ratios = readings / code
        near = np.sum((ratios > 0.5) & (ratios < 10))
        # One reading of 99 may well be a spike, unless nothing else comes a third of the way.
        is_apart = not near and (count > 1 or code >= 999 or ratios.max() < 1 / 3)
        if count > near if code < 0 else is_apart:
            found.append(float(code))
    return found


def is_flag(table: Table, column: int, options: ReadingOptions) -> bool:
    """Whether a column is named as flags are, and has few values, as a sensor's has not."""
    if any(column in table.named(name) for name, _ in _stated(options)):
        return True
    subject = flag_subject(names.meaning(table.header[column]))
    is_named = subject is not None and (not subject or subject in table.meanings)
    return is_named and len(table.distinct(column)) <= 30


def flag_columns(table: Table, columns: list[int], options: ReadingOptions) -> dict[int, list[int]]:
    """Each column of flags, and the places in `columns` of those that it speaks of: the column
    that it is named after, or the one before it if each has its own, or else all.
    """
    flags = [n for n in range(len(table.header)) if is_flag(table, n, options)]
    uses = Counter(table.header[n] for n in flags)
    found = {}
    for flag in flags:
        owner = flag_subject(names.meaning(table.header[flag]))
        if owner and owner in table.meanings:
            found[flag] = [at for at, n in enumerate(columns) if table.meanings[n] == owner]
        elif uses[table.header[flag]] > 1:
            found[flag] = [at for at, n in enumerate(columns) if n == flag - 1]
        else:
            found[flag] = list(range(len(columns)))
    return {flag: places for flag, places in found.items() if places and flag not in columns}


def invalid_rows(table: Table, flags: int, options: ReadingOptions) -> Flags:
    """Where a column of flags says that the reading is invalid."""
    stated = {flag for column, flag in _stated(options) if flags in table.named(column)}
    codes, cells = pd.factorize(table.cells[:, flags])
    invalid = [c.casefold() in stated or says_invalid(table.header[flags], c) for c in cells]
    return np.asarray(np.array(invalid, bool)[codes])


def check_stated(table: Table, options: ReadingOptions) -> None:
    for column, _ in _stated(options):
        table.only(column, "--missing", table.named(column)[:1])


def _stated(options: ReadingOptions) -> list[tuple[str, str]]:
    """Each COLUMN=FLAG that the user gave as missing."""
    pairs = (text.rpartition("=") for text in each(options.missing) if "=" in text)
    return [(column, flag.strip().casefold()) for column, _, flag in pairs]
