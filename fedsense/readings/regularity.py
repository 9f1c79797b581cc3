"""Whether a sensor reads at regular times. If it does, a sum that lacks readings falls short."""

import numpy as np

from fedsense.arrays import Floats, Integers

ENOUGH = 0.75
"""Of a slot's regular readings, as air-quality law asks of a mean. With fewer, a sum is a gap."""
_REGULAR = 0.5  # of the times. A logger that writes only while it rains has far fewer


def spacing(times: Floats | Integers) -> float | None:
    """The seconds from one reading to the next, for `times` in order, or None if they vary."""
    gaps = np.diff(times)
    usual = max(float(np.median(gaps)), 1)
    due = readings_due(gaps, usual)
    is_even = np.mean(np.abs(gaps / usual - due) < 0.1) > 0.9
    return usual if is_even and len(gaps) >= _REGULAR * due.sum() else None


def readings_due(gaps: Floats | Integers, spacing: float) -> Integers:
    """How many regular readings each gap between two readings should have ended in."""
    return np.maximum(np.rint(gaps / spacing), 1).astype(int)
