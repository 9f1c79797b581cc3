"""The errors of a trial fit, on the readings that were held back from it."""

from typing import NamedTuple

import numpy as np

from fedsense.arrays import Floats
from fedsense.readings.kinds import difference
from fedsense.readings.signals import Kind


class HeldBack(NamedTuple):
    """Errors on `readings` that a trial fit didn't see, and how many its 90% intervals held."""

    readings: int
    mae: float
    rmse: float
    coverage: float
    interpolation_mae: float


def score(kind: Kind, truth: Floats, estimate: Floats, lines: Floats) -> HeldBack:
    """`truth` and `lines` are (cells,). `estimate` is (3, cells): value, low and high."""
    value, low, high = estimate
    errors = difference(kind, truth, value)
    return HeldBack(
        readings=len(truth),
        mae=float(np.abs(errors).mean()),
        rmse=float(np.sqrt(np.mean(errors**2))),
        coverage=float(np.mean((low - value <= errors) & (errors <= high - value))),
        interpolation_mae=float(np.abs(difference(kind, truth, lines)).mean()),
    )


def pooled(one: HeldBack | None, other: HeldBack | None) -> HeldBack | None:
    """The errors of two trials, as if they were one."""
    if one is None or other is None:
        return one or other
    powers, counts = np.array([1, 2, 1, 1]), [one.readings, other.readings]
    means = np.average(np.array([one[1:], other[1:]]) ** powers, axis=0, weights=counts)
    return HeldBack(sum(counts), *(means ** (1 / powers)).tolist())
