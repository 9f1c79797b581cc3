"""Sums of an amount, such as rain, over slots that lack some of a sensor's regular readings."""

from collections.abc import Mapping

import numpy as np

from fedsense.arrays import Floats, Integers
from fedsense.readings.regularity import ENOUGH, readings_due, spacing
from fedsense.tables.names import counted
from fedsense.tables.slotting import Slots


def coverage(times: Integers, slots: Slots, first: int, count: int) -> Floats:
    """(slots,): the share of a sensor's regular readings that are among its `times`.

    It is 1 if they are not regular. Nothing is missed before the first or after the last.
    """
    if (seconds := spacing(times)) is None:
        return np.ones(count)
    due = readings_due(np.diff(times), seconds)
    expected = np.interp(np.arange(due.sum() + 1), np.append(0, due.cumsum()), times - times[0])
    there, wanted = (
        np.bincount(slots.of(own) - first, minlength=count)
        for own in (times, times[0] + np.rint(expected).astype(np.int64))
    )
    shares: Floats = there / np.maximum(wanted, 1)
    return shares


def completed(sums: Floats, coverages: Mapping[int, Floats], notes: list[str]) -> Floats:
    """`sums` (sensors, slots), scaled up or made gaps by the `coverages` of some of its rows."""
    shares = np.ones(sums.shape)
    for row, own in coverages.items():
        shares[row] = np.where(np.isnan(sums[row]), 1, own)
    if scaled := int(np.sum((shares >= ENOUGH) & (shares < 1))):
        notes.append(f"scaled up {counted(scaled, 'sum')} for a few missing readings")
    if dropped := int(np.sum(shares < ENOUGH)):
        notes.append(
            f"{counted(dropped, 'sum')} lacked over a quarter of the readings: read as gaps"
        )
    return np.where(shares < ENOUGH, np.nan, sums / shares)
