"""One sensor's means over hours, days and months, under the 75% rule."""

from collections.abc import Iterable
from datetime import tzinfo
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from aggregator.archive.calendar import Calendar
from aggregator.archive.reader import SeriesRun
from fedsense.arrays import Floats, Integers
from fedsense.timeline.slots import HOUR, Step

ENOUGH = 0.75
"""The share of a period that must have values for its mean to count, in the EU and the US."""

Z90 = 1.6449  # half of a 90% interval, in standard deviations
# How far the errors of a day's slots go together, where there was no reading and where there was a
# noisy one. With these, daily means' 90% intervals hold about 90% on beijing-co and chongqing-so2.
_SHARED_IN_GAPS, _SHARED_IN_READINGS = 0.35, 0.07
_DIGITS = 9  # of a mean, so that readings which average exactly to a limit don't pass it


class Averages(NamedTuple):
    """Values of the periods that start at `times` and last about `seconds`. NaN marks too few.

    `measured` comes from readings alone, and `filled` from the whole series. `capture` is the share
    of slots with a reading that isn't suspect. The standard deviation of `filled` is in two parts:
    the error that neighbouring periods have in common, and each one's own.
    """

    times: Integers
    seconds: int
    measured: Floats
    filled: Floats
    capture: Floats
    common_error: Floats
    own_error: Floats

    @classmethod
    def of_slots(cls, runs: Iterable[SeriesRun], step: Step) -> "Averages":
        times, tables = [np.zeros(0, np.int64)], [np.zeros((5, 0))]
        for run in runs:
            believed = (np.array(run.reported) > 0) & (np.array(run.quality, object) != "suspect")
            error = (np.array(run.high) - np.array(run.low)) / (2 * Z90)
            shared = np.where(believed, _SHARED_IN_READINGS, _SHARED_IN_GAPS)
            measured = np.where(believed, np.array(run.observed, float), np.nan)
            errors = error * np.sqrt(shared), error * np.sqrt(1 - shared)
            times.append(np.array(run.time))
            tables.append(np.array([measured, run.value, believed, *errors]))
        return cls(np.concatenate(times), step.seconds, *np.concatenate(tables, axis=1))

    @property
    def error(self) -> Floats:
        return np.hypot(self.common_error, self.own_error)

    def between(self, start: int, stop: int) -> "Averages":
        kept = slice(*np.searchsorted(self.times, [start, stop]))
        return Averages(self.times[kept], self.seconds, *(column[kept] for column in self[2:]))

    def over(self, edges: Integers, seconds: int, enough: float = ENOUGH) -> "Averages":
        """The means between each two `edges`, which must span `times`."""
        period, count = np.searchsorted(edges, self.times, "right") - 1, len(edges) - 1
        expected = np.maximum(np.rint(np.diff(edges) / self.seconds), 1)
        valid = ~np.isnan(self.filled)

        def total(values: Floats) -> Floats:
            return np.asarray(np.bincount(period, _zeroed(values), count), float)

        def known(values: Floats) -> Floats:
            found = np.bincount(period, ~np.isnan(values), count)
            return np.where((found >= enough * expected) & (found > 0), found, np.nan)

        filled = known(self.filled)
        return Averages(
            edges[:-1],
            seconds,
            np.round(total(self.measured) / known(self.measured), _DIGITS),
            np.round(total(self.filled) / filled, _DIGITS),
            np.minimum(total(self.capture) / expected, 1),
            total(self.common_error * valid) / filled,
            np.sqrt(total(self.own_error**2 * valid)) / filled,
        )

    def rolling(self, length: int) -> "Averages":
        """The mean of each period and the `length - 1` before it. `times` must skip none."""

        def total(values: Floats) -> Floats:
            sums = np.cumsum(_zeroed(values), dtype=np.longdouble)
            sums[length:] -= sums[:-length].copy()
            return sums.astype(float)

        def known(values: Floats) -> Floats:
            found = total(np.where(np.isnan(values), 0.0, 1.0))
            return np.where(found >= ENOUGH * length, found, np.nan)

        filled = known(self.filled)
        return self._replace(
            measured=np.round(total(self.measured) / known(self.measured), _DIGITS),
            filled=np.round(total(self.filled) / filled, _DIGITS),
            capture=total(self.capture) / length,
            common_error=total(self.common_error) / filled,
            own_error=np.sqrt(total(self.own_error**2)) / filled,
        )

    def highest(self, edges: Integers, seconds: int) -> "Averages":
        """As `over`, with each period's highest value in place of its mean."""
        means, period = self.over(edges, seconds), np.searchsorted(edges, self.times, "right") - 1
        last = np.searchsorted(period, np.arange(len(edges) - 1), "right") - 1

        def peaks(values: Floats) -> Integers:
            return np.lexsort((np.where(np.isnan(values), -np.inf, values), period))[last]

        measured, filled = peaks(self.measured), peaks(self.filled)
        return means._replace(
            measured=np.where(np.isnan(means.measured), np.nan, self.measured[measured]),
            filled=np.where(np.isnan(means.filled), np.nan, self.filled[filled]),
            common_error=self.common_error[filled],
            own_error=self.own_error[filled],
        )


@lru_cache(16)
def edges(every: Step, zone: tzinfo, start: int, stop: int) -> Integers:
    return np.array(Calendar(every, zone).edges(start, stop))


def hourly(slots: Averages, zone: tzinfo, start: int, stop: int) -> Averages:
    """Every hour from `start` to `stop`. Standards build their longer means from hours."""
    return slots.over(edges(HOUR, zone, start, stop), HOUR.seconds)


def _zeroed(values: Floats) -> Floats:
    """As `np.nan_to_num`, which takes five times as long on a short series."""
    return np.where(np.isnan(values), 0.0, values)
