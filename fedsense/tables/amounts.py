"""Sums of an amount, such as rain, over slots that lack some of a sensor's regular readings."""

from collections.abc import Mapping

import numpy as np

from fedsense.arrays import Floats, Integers
from fedsense.tables.names import counted
from fedsense.tables.slotting import Slots

_ENOUGH = 0.75  # of a slot's readings, as air-quality law asks of a mean
_REGULAR = 0.5  # of the times. A logger that writes only while it rains has far fewer


def coverage(times: Integers, slots: Slots, first: int, count: int) -> Floats:
    """(slots,): the share of a sensor's regular readings that are among its `times`.

    It is 1 if they are not regular. Nothing is missed before the first or after the last.
    """
    gaps = np.diff(times)
    spacing = max(float(np.median(gaps)), 1)
    due = np.maximum(np.rint(gaps / spacing), 1).astype(int)
    is_even = np.mean(np.abs(gaps / spacing - due) < 0.1) > 0.9
    if not is_even or len(gaps) < _REGULAR * due.sum():
        return np.ones(count)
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
    if scaled := int(np.sum((shares >= _ENOUGH) & (shares < 1))):
        notes.append(f"scaled up {counted(scaled, 'sum')} for a few missing readings")
    if dropped := int(np.sum(shares < _ENOUGH)):
        notes.append(
            f"{counted(dropped, 'sum')} lacked over a quarter of the readings: read as gaps"
        )
    return np.where(shares < _ENOUGH, np.nan, sums / shares)
