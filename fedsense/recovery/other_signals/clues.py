"""What is known about a gap besides the solver's estimate. All of it is on `Scale`s.

The main clue from another signal is its surprise: how far it lay, during the gap, from what the
neighbouring stations and its own values at the gap's two ends would have suggested. If NO2 was
unexpectedly high at this station then, so was CO, most likely.
"""

from typing import Any, NamedTuple

import numpy as np

from fedsense.arrays import Flags, Floats
from fedsense.recovery.series import (
    Cells,
    Scale,
    from_neighbours,
    roughly_filled,
)
from fedsense.timeline.window import Window

KNEE = 0.3  # of the median, for a skewed signal's scale
_CLOSEST_SIGNALS = 3  # give further clues than their surprise
_CLOSEST_STATIONS = 3  # a bound on the cost
_DAY = 86_400


class Other(NamedTuple):
    """Another signal: its `values` (stations, slots), and those roughly `filled`."""

    values: Floats
    filled: Floats
    scale: Scale

    @classmethod
    def of(cls, values: Floats) -> "Other":
        scale = Scale.of(values, KNEE)
        return cls(values, scale.undo(roughly_filled(scale.apply(values))), scale)

    def without(self, hidden: Flags) -> "Other":
        """As if the `hidden` values were missing too."""
        if not hidden.any():
            return self
        start = self.scale.apply(self.filled)
        refilled = roughly_filled(np.where(hidden, np.nan, start), start)
        filled = self.filled.copy()
        filled[hidden] = self.scale.undo(refilled[hidden])
        return Other(np.where(hidden, np.nan, self.values), filled, self.scale)


class Clues(NamedTuple):
    """A row for each cell. `terms` are for the linear model. `features`, for trees, may be NaN."""

    terms: Floats
    features: Floats


def gather_clues(
    values: Floats,
    estimate: Floats,
    cells: Cells,
    others: list[tuple[Other, Scale]],
    weights: Floats,
    scale: Scale,
    window: Window,
) -> Clues:
    """`values` and `estimate` (3, stations, slots) are scaled. `others` come closest first."""
    known = np.isfinite(values)
    filled = np.where(known, values, estimate[0])
    neighbours = from_neighbours(filled, weights, known)
    terms, features = _own(filled, known, neighbours, cells, window)
    features += [cells.at(estimate[2] - estimate[1]), cells.at(weights @ known), *terms]
    for closest in np.argsort(-weights, axis=1)[:, : min(_CLOSEST_STATIONS, len(weights) - 1)].T:
        apart, heard = filled - filled[closest], known[closest[cells.rows], cells.slots]
        implied, (before, after) = cells.off_line(apart), cells.ends(apart)
        terms.append(implied * heard)
        features += [*np.where(heard, [implied, cells.at(apart)], np.nan), abs(before) + abs(after)]
    for rank, (other, its_scale) in enumerate(others):
        series = its_scale.apply(other.filled)
        departures = series - from_neighbours(series, weights, known)
        surprise, reading = cells.surprise(departures), cells.at(other.values)
        heard = np.isfinite(reading)
        terms += [surprise * heard, surprise * ~heard]
        features += [surprise, cells.at(series)]
        if rank < _CLOSEST_SIGNALS:
            bend, departure = cells.off_line(series), cells.at(departures)
            terms += [bend * heard, departure, cells.at(departures, -1) + cells.at(departures, 1)]
            # Signals in one unit may bound each other, as PM10 does PM2.5.
            excess, apart = scale.apply(reading) - cells.at(filled), filled - series
            implied = np.where(heard, cells.off_line(apart), np.nan)
            features += [implied, bend, departure, excess, *cells.ends(apart)]
    return Clues(np.array(terms).T, np.array(features, np.float32).T)


def _own(
    filled: Floats, known: Flags, neighbours: Floats, cells: Cells, window: Window
) -> tuple[list[Floats], list[Floats]]:
    """Terms and features from the signal itself. The first feature is the station."""
    departures, here = filled - neighbours, cells.at(filled)
    day = max(1, round(_DAY / window.step_seconds))
    lately = cells.local_mean(departures, known, 60)
    heard, days = np.where(known, departures, 0), [day * n for n in (-3, -2, -1, 1, 2, 3)]
    count = np.sum([cells.at(known, shift) for shift in days], axis=0)
    at_this_hour = np.sum([cells.at(heard, shift) for shift in days], axis=0) / np.maximum(count, 1)
    depth = 1 - cells.fading[0] - cells.fading[1]
    terms = [
        cells.off_line(filled),
        cells.surprise(departures),
        cells.at(departures),
        depth * (lately - cells.at(departures)),
        depth * (at_this_hour - lately),
    ]
    ends, slots = np.array(cells.ends(filled)), window.start + cells.slots
    features: list[Any] = [
        *(cells.rows, slots % day, slots, here, cells.off_line(neighbours)),
        *(cells.since, cells.until),
        *(ends - here),
        *(cells.ends(filled, beyond=1) - ends),
        *cells.ends(departures),
    ]
    return terms, features
